"""The layout of the file: a header, the graph as JSON, and the weights."""

import struct
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import native
from ...errors import ModelError
from ...graph.dtypes import Array
from ..files import SAVED_MAGIC, ModelFile

VERSION = 2
ALIGNMENT = 64

_LEAD = struct.Struct("<8sII")  # the magic, the version, and the checksum of all between here and the weights
_SIZES = struct.Struct("<QQI")  # the graph's bytes, the weights' bytes, and the weights' checksum
_HEADER_BYTES = _LEAD.size + _SIZES.size


class Container(NamedTuple):
    label: str  # for messages
    version: int
    graph: bytes
    weights: Array
    weights_checksum: int

    def verify_weights(self) -> None:
        """Loading leaves this out, to start sooner."""
        if (found := zlib.crc32(self.weights.data)) != self.weights_checksum:
            raise ModelError(
                f"{self.label} is damaged: the checksum of its weights is {found:08x}, not {self.weights_checksum:08x}."
            )


def open_container(file: ModelFile) -> Container:
    data, label = file.data, file.label
    if len(data) < _HEADER_BYTES:
        raise ModelError(f"{label} is truncated: it ends within its header.")
    _, version, checksum = _LEAD.unpack_from(data)
    if version > VERSION:
        raise ModelError(
            f"{label} has format version {version}, which is newer than this sampan's version {VERSION}. "
            "Upgrade sampan, or save the model again with this release."
        )
    graph_bytes, weights_bytes, weights_checksum = _SIZES.unpack_from(data, _LEAD.size)
    start = _HEADER_BYTES + graph_bytes
    if len(data) < start + weights_bytes:
        raise ModelError(f"{label} is truncated or damaged: it has {len(data):,} of {start + weights_bytes:,} bytes.")
    if version < 1 or start % ALIGNMENT or zlib.crc32(data[_LEAD.size : start]) != checksum:
        raise ModelError(f"{label} is damaged: its header and graph do not match their checksum.")
    if len(data) > start + weights_bytes:
        raise ModelError(f"{label} is damaged: {len(data) - start - weights_bytes:,} bytes follow its end.")
    return Container(label, version, bytes(data[_HEADER_BYTES:start]), _aligned(data[start:]), weights_checksum)


def _aligned(data: memoryview) -> Array:
    """A mapped file is aligned as it is. One that was read, or given as bytes, mostly is not."""
    given = np.frombuffer(data, np.uint8)
    if native.address_of(given) % ALIGNMENT == 0:
        return given
    copy = native.allocate(len(given))[: len(given)]
    copy[:] = given
    copy.flags.writeable = False
    return copy


def container_parts(graph: bytes, weights: Sequence[Any]) -> list[Any]:
    """The buffers that make a file when they are laid end to end. `weights` are buffers of bytes."""
    graph += b" " * (-(_HEADER_BYTES + len(graph)) % ALIGNMENT)
    checksum = 0
    for part in weights:
        checksum = zlib.crc32(part, checksum)
    covered = _SIZES.pack(len(graph), sum(map(len, weights)), checksum) + graph
    return [_LEAD.pack(SAVED_MAGIC, VERSION, zlib.crc32(covered)), covered, *weights]
