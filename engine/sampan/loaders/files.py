"""Finds and maps the files of a model."""

import mmap
import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..errors import ModelError, printable

SAVED_MAGIC = b"\x89SAMPAN\n"
MAPPED_BYTES = 1 << 22  # smaller files are read, so that overwriting them later cannot harm a predictor

_FOREIGN = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the model itself",
    b"<!doctype html": "an HTML page. Download the model itself, not the page that links to it",
    b"<html": "an HTML page. Download the model itself, not the page that links to it",
    b"pk\x03\x04": "a ZIP archive, as PyTorch checkpoints are. Export the model with torch.onnx.export",
    b"\x80\x02": "a Python pickle, as old PyTorch checkpoints are. Export the model with torch.onnx.export",
    b"\x93numpy": "a NumPy array",
    b"\x89png": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"\x89hdf": "an HDF5 file, as Keras models are. Convert the model to ONNX",
    b"gguf": "a GGUF file. Use an ONNX export of the model",
}


class ModelFile(NamedTuple):
    label: str  # for messages
    data: memoryview
    beside: Callable[[str], memoryview]  # opens another file that the model names


def open_model(source: object, buffer_label: str = "the model") -> ModelFile:
    if isinstance(source, bytes | bytearray | memoryview):
        file = ModelFile(buffer_label, memoryview(bytes(source)), _refuse_beside)
    elif not isinstance(source, str | os.PathLike):
        raise ModelError(f"A model is a path, bytes or hf://repo/file, not {type(source).__name__}.")
    elif os.fspath(source).startswith("hf://"):
        file = _open_from_hub(os.fspath(source))
    else:
        path = Path(source).expanduser()
        file = ModelFile(f"'{path}'", map_file(path), lambda name: map_file(path.parent / _inside(name)))
    if not file.data:
        raise ModelError(f"{file.label} is empty.")
    start = bytes(file.data[:64]).lower()
    for magic, description in _FOREIGN.items():
        # Only HTML may follow white space: a Paddle program starts with the byte of a line feed, and then any length.
        if (start.lstrip() if magic.startswith(b"<") else start).startswith(magic):
            raise ModelError(f"{file.label} is not a model that sampan reads: it is {description}.")
    return file


def map_file(path: Path) -> memoryview:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size < MAPPED_BYTES:
                return memoryview(file.read())
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError) as error:
        raise ModelError(printable(f"Cannot read '{path}': {getattr(error, 'strerror', None) or error}.")) from None


def _inside(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise ModelError(f"The model names the file {name!r}, which is outside its folder.")
    return path


def _refuse_beside(name: str) -> memoryview:
    raise ModelError(f"The model keeps weights in the file {name!r}, so it must be loaded by its path.")


def download_from_hub(address: str) -> Path:
    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ModelError(f"'{address}' must have the form hf://owner/repository/file.")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ModelError("hf:// needs the hub extra: pip install huggingface_hub") from None
    repository, name = "/".join(parts[:2]), str(PurePosixPath(parts[2]))
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # its errors differ between versions and HTTP libraries
        raise ModelError(f"Cannot fetch '{name}' from '{repository}': {str(error).strip()}") from error


def _open_from_hub(address: str) -> ModelFile:
    data, folder = map_file(download_from_hub(address)), address.rpartition("/")[0]
    return ModelFile(f"'{address}'", data, lambda name: map_file(download_from_hub(f"{folder}/{_inside(name)}")))
