"""Reads parameters, which are records in one file each or end to end in a combined file."""

import math
from collections.abc import Sequence

import numpy as np

from ...errors import ModelError, printable
from ...graph.dtypes import Array
from ..builder import Unsupported
from ..files import MissingFile, ModelFile, open_model
from ..opened import OpenedFiles
from ..protobuf import WireError
from .program import Damaged, Program, element_type
from .proto import TensorDesc

COMBINED_NAMES = ("__params__", "params", "weights", "model.pdiparams", "inference.pdiparams")


class _Records:
    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self.rest):
            raise Damaged("it is cut short")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def tensor(self) -> Array:
        if self.number(4) != 0:
            raise Damaged("it is in another format, such as that of a training checkpoint")
        for _ in range(self.number(8)):  # a parameter's LoD means nothing
            self.take(self.number(8))
        self.take(4)
        description = TensorDesc(self.take(self.number(4)))
        dtype, shape = element_type(description.data_type), description.dims
        if min(shape, default=0) < 0:
            raise Damaged("it has a negative size")
        return np.frombuffer(self.take(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def _read(label: str, data: memoryview, names: Sequence[str], program: Program) -> dict[str, Array]:
    records, arrays = _Records(data), {}
    try:
        for name in names:
            array = arrays[name] = records.tensor()
            declared = program.variables[name].shape
            if min(declared, default=0) >= 0 and array.size != math.prod(declared) and array.size:
                raise Damaged(f"'{name}' has the shape {list(array.shape)}, not {list(declared)}")
        if records.rest:
            raise Damaged("it holds more tensors than the model names")
    except (Damaged, WireError, ValueError) as cause:
        raise ModelError(printable(f"{label} is damaged, or does not hold this model's parameters: {cause}.")) from None
    except Unsupported as reason:
        raise ModelError(f"{label} holds a parameter {reason}, which is not supported.") from None
    return arrays


def _read_combined(label: str, data: memoryview, program: Program) -> dict[str, Array]:
    """The records carry no names, and lie in the order of the names' bytes."""
    return _read(label, data, sorted(set(program.parameters), key=str.encode), program)


def read_parameters(source: object, program: Program, opened: OpenedFiles | None) -> dict[str, Array]:
    if not program.parameters:
        return {}
    file = open_model(source, opened, "the buffer of parameters")
    return _read_combined(file.label, file.data, program)


def find_parameters(file: ModelFile, stem: str, program: Program) -> dict[str, Array]:
    """Looks beside the model for STEM.pdiparams, then for one file a parameter, then for the usual combined files."""
    if not program.parameters:
        return {}
    own, first = f"{stem}.pdiparams", program.parameters[0]
    for candidate in (own, first, *COMBINED_NAMES):
        try:
            data = file.beside(candidate)
        except MissingFile:
            continue
        if candidate != first:
            return _read_combined(f"'{candidate}' beside {file.label}", data, program)
        files = {name: f"'{name}' beside {file.label}" for name in program.parameters}
        return {name: _read(label, file.beside(name), [name], program)[name] for name, label in files.items()}
    raise ModelError(
        printable(
            f"The parameters of {file.label} are missing: there is no '{own}' or '{first}' beside it. "
            "To give them yourself, load the pair (model, parameters)."
        )
    )
