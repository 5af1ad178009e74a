"""Writes a deployment file from what lies beside a model."""

from pathlib import Path

from ...errors import ConfigError
from .draft import Draft
from .folder import ExportFolder
from .hugging_face import from_hugging_face
from .paddle import from_paddle
from .ultralytics import from_ultralytics


def draft_deployment(source: str, model: str | None, home: Path) -> Draft:
    """`home` is the folder that the file's paths start from."""
    folder = ExportFolder(source, model, home)
    for read in (from_paddle, from_ultralytics, from_hugging_face):
        try:
            if draft := read(folder):
                return draft
        except (KeyError, TypeError, ValueError, AttributeError, IndexError, SyntaxError, ZeroDivisionError) as error:
            cause = f"lacks {error}" if isinstance(error, KeyError) else f"has an unexpected form ({error})"
            raise ConfigError(f"Cannot tell how to run '{source}': its description {cause}.") from None
    raise ConfigError(
        f"Cannot tell what the model in '{source}' does: it has no config.json, inference.yml or infer_cfg.yml beside "
        "it, and no metadata from Ultralytics. `sampan run` and `sampan serve` take the model itself, with arrays."
    )
