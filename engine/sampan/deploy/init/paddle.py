"""Reads the inference.yml of PaddleX, PaddleClas and PaddleOCR, and the infer_cfg.yml of PaddleDetection."""

from typing import Any

from ...errors import ConfigError
from .draft import Draft
from .folder import ExportFolder
from .processors import kept_share

INTERPOLATIONS = {0: "nearest", 1: "bilinear", 2: "bicubic", 4: "lanczos"}  # by OpenCV's numbers
ONLY_LAYOUT = {
    "Permute",
    "ToCHWImage",
    "DecodeImage",
    "KeepKeys",
    "DetLabelEncode",
    "MultiLabelEncode",
    "CTCLabelEncode",
}


def from_paddle(folder: ExportFolder) -> Draft | None:
    if not (name := next((name for name in ("infer_cfg.yml", "inference.yml") if name in folder), None)):
        return None
    settings, reason = folder.settings(name), f"From {name}"
    stems = [each.removesuffix(".pdiparams") for each in folder.names if each.endswith(".pdiparams")]
    model = folder.address(folder.model(*(stem + end for stem in stems for end in (".json", ".pdmodel"))))
    if "Preprocess" in settings:
        steps = {step["type"]: step for step in settings["Preprocess"]}
        draft = Draft("Finds objects", model, "photo.jpg --draw found.png")
        _detector(draft, steps, settings, reason)
    else:
        steps = {kind: keys or {} for step in settings["PreProcess"]["transform_ops"] for kind, keys in step.items()}
        draft, after = Draft("Reads pictures", model, "photo.jpg"), settings["PostProcess"]
        if not (read := _READERS.get(kind := after.get("name") or next(iter(after)))):
            raise ConfigError(f"No step does what '{kind}' in {name} does.")
        read(draft, steps, after, reason)
    for kind in sorted(steps.keys() - ONLY_LAYOUT):
        raise ConfigError(f"No step does what '{kind}' in {name} does.")
    return draft


def _resample(number: int) -> str:
    if number not in INTERPOLATIONS:
        raise ConfigError(f"The image step lacks OpenCV's interpolation {number}.")
    return INTERPOLATIONS[number]


def _detector(draft: Draft, steps: dict[str, Any], settings: dict[str, Any], reason: str) -> None:
    resize, levels = steps.pop("Resize"), steps.pop("NormalizeImage", {"is_scale": False, "norm_type": "none"})
    target = resize["target_size"] if isinstance(resize["target_size"], list) else [resize["target_size"]] * 2
    keys = (
        {"size": min(target), "fit": "shortest", "longest": max(target)}
        if resize.get("keep_ratio", True)
        else {"size": target}
    )
    keys |= {"resample": _resample(resize.get("interp", 1)), "antialias": False}
    keys |= {"scale": "1/255" if levels.get("is_scale", True) else 1}
    if levels.get("norm_type", "mean_std") == "mean_std":
        keys |= {"mean": levels["mean"], "std": levels["std"]}
    stride = steps.pop("PadStride", {}).get("stride", 0)
    draft.before("image", reason, **keys, multiple=stride if stride > 1 else None)
    labels = list(map(str, settings["label_list"]))
    draft.after("boxes", reason, layout="paddle", min_score=settings.get("draw_threshold", 0.5), labels=labels)
    if settings.get("mask"):
        draft.unknown.append("the model also gives masks, which no step reads.")


def _levels(steps: dict[str, Any]) -> dict[str, Any]:
    levels = steps.pop("NormalizeImage")
    return {"scale": levels.get("scale", "1/255"), "mean": levels["mean"], "std": levels["std"]}


def _classifier(draft: Draft, steps: dict[str, Any], after: dict[str, Any], reason: str) -> None:
    resize, best = steps.pop("ResizeImage"), after["Topk"]
    if "resize_short" in resize:
        side = steps.pop("CropImage")["size"]
        keys = {"size": side, "fit": "crop", "keep": kept_share(side, resize["resize_short"]), "rounding": "down"}
    else:
        keys = {"size": resize["size"][::-1] if isinstance(resize["size"], list) else resize["size"]}
    resample, antialias = str(resize.get("interpolation") or "bilinear").lower(), resize.get("backend") == "pil"
    resample = {"linear": "bilinear", "cubic": "bicubic"}.get(resample, resample)
    draft.before("image", reason, **keys, resample=resample, antialias=antialias, **_levels(steps))
    labels = best.get("label_list") and list(map(str, best["label_list"]))
    draft.after("top_k", reason, k=best.get("topk", 5), labels=labels or None)
    if not labels:
        draft.unknown.append("the files do not name the classes.")


def _line_reader(draft: Draft, steps: dict[str, Any], after: dict[str, Any], reason: str) -> None:
    _, height, width = steps.pop("RecResizeImg")["image_shape"]
    draft.before("text_line", reason, height=height, min_width=width)
    draft.after("ctc", reason, characters=list(map(str, after["character_dict"])))


def _line_finder(draft: Draft, steps: dict[str, Any], after: dict[str, Any], reason: str) -> None:
    steps.pop("DetResizeForTest")
    draft.before("page", reason, **_levels(steps))
    draft.after(
        "text_boxes", reason, threshold=after["thresh"], min_score=after["box_thresh"], expand=after["unclip_ratio"]
    )
    draft.unknown.append(
        "the page step chooses its own sizes, so that small text is found, and not DetResizeForTest's."
    )


_READERS = {"Topk": _classifier, "CTCLabelDecode": _line_reader, "DBPostProcess": _line_finder}
