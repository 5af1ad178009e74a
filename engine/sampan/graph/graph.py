"""A model as a list of nodes in running order, over named tensors that are each written once."""

from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from .dtypes import Array, DType, dtype_name
from .fields import HasFields, Unsaved
from .shapes import show
from .value import Packed


class UsualSize(int):
    """A size that a model declares, but that its inputs need not have."""


class TensorInfo(NamedTuple):
    """What a model declares. A size is a number, a name or None; the shape is None if even the rank is open."""

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None

    def describe(self) -> str:
        return dtype_name(self.dtype) + ("" if self.shape is None else " " + show(self.shape))


class Node(HasFields, abstract=True):
    """An empty name stands for an optional input or output that is left out. The graph saves these three."""

    name: Unsaved[str] = ""
    inputs: Unsaved[tuple[str, ...]] = ()
    outputs: Unsaved[tuple[str, ...]] = ()


N = TypeVar("N", bound=Node)


@dataclass
class Graph(Generic[N]):
    inputs: list[TensorInfo] = field(default_factory=list)
    outputs: list[TensorInfo] = field(default_factory=list)
    nodes: list[N] = field(default_factory=list)
    constants: dict[str, Array | Packed] = field(default_factory=dict)
    dtypes: dict[str, DType] = field(default_factory=dict)  # of every tensor
    optional_inputs: list[TensorInfo] = field(default_factory=list)  # constants that the file lets a caller replace
    metadata: dict[str, str] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)  # what the file says of its maker, name and version

    def unused_name(self, stem: str) -> str:
        name, number = stem, len(self.dtypes)
        while name in self.dtypes:
            name, number = f"{stem}~{number}", number + 1
        return name

    def add_constant(self, stem: str, constant: Array | Packed) -> str:
        name = self.unused_name(stem)
        self.constants[name], self.dtypes[name] = constant, constant.dtype
        return name
