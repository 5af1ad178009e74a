"""The files that a deployment file names: beside it, or on Hugging Face."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo

from ..errors import ConfigError
from ..extras import import_extra
from .fields import beside_file


def _resolved(text: str, info: ValidationInfo) -> str:
    return text if text.startswith("hf://") else str(beside_file(Path(text), info))


Address = Annotated[str, Field(min_length=1), AfterValidator(_resolved)]


def fetch(address: str) -> Path:
    return _from_hub(address) if address.startswith("hf://") else Path(address)


def _from_hub(address: str) -> Path:
    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ConfigError(f"'{address}' must have the form hf://owner/repository/file.")
    hub = import_extra("huggingface_hub", "huggingface_hub", "hf://")
    try:
        return Path(hub.hf_hub_download("/".join(parts[:2]), parts[2]))
    except Exception as error:  # its errors differ between versions and HTTP libraries
        raise ConfigError(f"Cannot fetch '{address}': {str(error).strip()}") from error


def read_text(address: str) -> str:
    path = fetch(address)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"'{path}' must be saved as UTF-8.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read '{path}': {getattr(error, 'strerror', None) or error}.") from None
