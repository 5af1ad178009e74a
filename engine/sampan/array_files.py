"""Reads NumPy's .npy and .npz files, and never unpickles."""

import io
import os

import numpy as np

from .errors import InputError, printable
from .graph.dtypes import Array
from .writing import check_not_output

MOST_UNPACKED_BYTES = 1 << 28  # of an .npz given as bytes, which may be a stranger's upload


def read_arrays(source: str | os.PathLike[str] | bytes) -> Array | dict[str, Array]:
    if not isinstance(source, bytes):
        check_not_output(source)
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it is no .npy or .npz file. Pictures and text need a deployment file with their step")
            file.seek(0)
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return content
            unpacked = sum(member.file_size for member in content.zip.infolist())
            if isinstance(source, bytes) and unpacked > max(MOST_UNPACKED_BYTES, len(source)):
                raise ValueError(f"it unpacks to {unpacked:,} bytes, and the limit is {MOST_UNPACKED_BYTES:,}")
            return dict(content)
    except Exception as error:  # a damaged header or archive raises errors of many kinds
        subject = "the input" if isinstance(source, bytes) else f"'{os.fspath(source)}'"
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(printable(f"Cannot read {subject}: {reason}.")) from None
