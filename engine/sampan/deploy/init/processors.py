"""Turns the settings of transformers' image processors into the keys of the image step."""

from typing import Any

from ...errors import ConfigError

RESAMPLINGS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
CONVNEXT_SHARE = 224 / 256  # what its processor keeps, unless told
UNCROPPED_SIDE = 384  # from this size on, ConvNeXt's processor stretches a picture


def image_keys(given: dict[str, Any]) -> dict[str, Any]:
    kind = given.get("image_processor_type") or given.get("feature_extractor_type") or ""
    if (
        given.get("keep_aspect_ratio")
        or given.get("pad_size")
        or given.get("rescale_offset")
        or given.get("include_top")
    ):
        raise ConfigError(f"No step does what {kind} does with these settings.")
    keys = _sizes(given, kind) if given.get("do_resize", True) else {}
    if keys:
        keys["resample"] = RESAMPLINGS[given["resample"] if "resample" in given else _usual_resampling(kind)]
    factor = given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1
    keys["scale"] = "1/255" if abs(factor * 255 - 1) < 1e-9 else factor
    if given.get("do_normalize", "image_mean" in given):
        keys |= {"mean": given["image_mean"], "std": given["image_std"]}
    return keys | ({"color": "bgr"} if given.get("do_flip_channel_order") else {})


def kept_share(kept: int, side: int) -> float:
    """Rounded down, so that the image step finds `side` again."""
    return kept * 10**6 // side / 10**6


def _usual_resampling(kind: str) -> int:
    """Old files of these processors leave it to the class."""
    if not kind.startswith(("Detr", "Yolos", "ViT", "Segformer")):
        raise KeyError("resample")
    return 2


def _sizes(given: dict[str, Any], kind: str) -> dict[str, Any]:
    share = given.get("crop_pct") or (CONVNEXT_SHARE if kind.startswith("ConvNext") else None)
    size, crop = given["size"], given.get("crop_size") if given.get("do_center_crop") else None
    if isinstance(size, int):
        keeps_shape = share or "max_size" in given or kind.startswith(("CLIP", "Detr", "Yolos", "Mobile"))
        size = (
            {"shortest_edge": size, "longest_edge": given.get("max_size")}
            if keeps_shape
            else {"height": size, "width": size}
        )
    side = size.get("shortest_edge")
    if share:
        cropped = {"fit": "crop", "keep": share, "rounding": "down"}
        return {"size": side} | (cropped if size["shortest_edge"] < UNCROPPED_SIDE else {})
    kept = [crop, crop] if isinstance(crop, int) else crop and [crop["height"], crop["width"]]
    if side and kept and kept[0] == kept[1] <= side:
        return {"size": kept[0], "fit": "crop", "keep": kept_share(kept[0], side), "rounding": "down"}
    if side and not kept:
        multiple = {"Yolos": True}.get(kind[:5]) or given.get("size_divisor")
        if not multiple:
            return {"size": side, "fit": "shortest", "longest": size.get("longest_edge"), "rounding": "down"}
    if not side and kept in (None, [size["height"], size["width"]]):
        return {"size": [size["height"], size["width"]]}
    raise ConfigError(f"No step resizes and crops as {kind} does with these settings.")
