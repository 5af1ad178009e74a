"""Reads the metadata that Ultralytics puts into an ONNX export."""

from ast import literal_eval

from ...errors import ConfigError
from .draft import Draft
from .folder import ExportFolder


def from_ultralytics(folder: ExportFolder) -> Draft | None:
    if "config.json" in folder and {"architectures", "model_type"} & folder.settings("config.json").keys():
        return None
    graph = folder.graph(model := folder.model())
    about = graph.metadata
    if "names" not in about or "imgsz" not in about:
        return None
    names, size, reason = literal_eval(about["names"]), literal_eval(about["imgsz"]), "From the model's metadata"
    labels = [str(names[index]) for index in range(len(names))]
    if about["task"] == "classify":
        draft = Draft("Classifies pictures", folder.address(model), "photo.jpg")
        draft.before("image", reason, size=size, fit="crop")
        draft.after("top_k", "The model gives probabilities", labels=labels)
        return draft
    if about["task"] != "detect":
        raise ConfigError(
            f"No step reads the results of Ultralytics' task {about['task']!r}, only detect and classify."
        )
    draft = Draft("Finds objects", folder.address(model), "photo.jpg --draw found.png")
    draft.before("image", reason, size=size, fit="letterbox", bars=114, antialias=False, rounding="down")
    is_final = about.get("end2end") == "True" or literal_eval(about.get("args", "{}")).get("nms")
    is_final = is_final or (graph.outputs[0].shape or ())[-1:] == (6,)
    draft.after(
        "boxes", "With Ultralytics' thresholds", layout="corners" if is_final else "yolo", min_score=0.25, labels=labels
    )
    return draft
