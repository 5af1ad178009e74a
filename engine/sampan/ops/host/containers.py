"""Sequences, which run as lists of arrays that are never changed, and optionals, which run as their value or None."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import BOOL, INT64, Array, DType, container_of, content_of, dtype_name, is_container
from ...graph.fields import Axis
from ...graph.shapes import normalize_axis, replace, show
from ..base import Operator, OpGraph, only_element, require

Tensors: TypeAlias = list[Array]


class ContainerOperator(Operator, abstract=True):
    data_dependent = True
    takes_containers = True
    widens_halves = False


def element_of(sequence: DType) -> DType:
    if not is_container(sequence, "sequence"):
        raise OperandError(f"it needs a sequence, not {dtype_name(sequence)}")
    return content_of(sequence)


def present(dtype: DType) -> DType:
    """The type of a value that is there."""
    return content_of(dtype) if is_container(dtype, "optional") else dtype


class Forward(ContainerOperator):
    """Hands a value on as it is. That also wraps it into an optional, or unwraps it."""

    dtype: DType

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        return [self.dtype]

    def compute(self, value: Any = None) -> list[Any]:
        if value is None and not is_container(self.dtype, "optional"):
            raise OperandError("the optional value is empty")
        return [value]

    def check_saved(self, graph: OpGraph) -> None:
        given = [present(graph.dtypes[name]) for name in self.inputs if name]
        require(given in ([], [present(self.dtype)]), "it cannot change a type")


class OptionalHasElement(ContainerOperator):
    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        return [BOOL]

    def compute(self, value: Any = None) -> list[Array]:
        return [np.array(value is not None)]


class SequenceConstruct(ContainerOperator):
    element: DType

    def output_dtypes(self, *dtypes: DType) -> list[DType]:
        if any(dtype != self.element for dtype in dtypes):
            raise OperandError(f"all elements must be {dtype_name(self.element)}")
        return [container_of("sequence", self.element)]

    def compute(self, *tensors: Array) -> list[Any]:
        return [list(tensors)]


class SequenceLength(ContainerOperator):
    def output_dtypes(self, sequence: DType) -> list[DType]:
        element_of(sequence)
        return [INT64]

    def compute(self, tensors: Tensors) -> list[Array]:
        return [np.array(len(tensors))]


def _position(given: Array | None, tensors: Sequence[Array], last: int) -> int:
    position = last if given is None else only_element(given, "the position")
    if not isinstance(position, int) or not -len(tensors) <= position <= last:
        raise OperandError(f"position {position} is out of range for a sequence of {len(tensors)}")
    return position + len(tensors) if position < 0 else position


class SequenceAt(ContainerOperator):
    def output_dtypes(self, sequence: DType, position: DType) -> list[DType]:
        return [element_of(sequence)]

    def compute(self, tensors: Tensors, position: Array) -> list[Array]:
        return [tensors[_position(position, tensors, len(tensors) - 1)]]


class SequenceInsert(ContainerOperator):
    def output_dtypes(self, sequence: DType, tensor: DType, position: DType | None = None) -> list[DType]:
        if element_of(sequence) != tensor:
            raise OperandError(f"{dtype_name(tensor)} does not belong in a {dtype_name(sequence)}")
        return [sequence]

    def compute(self, tensors: Tensors, tensor: Array, position: Array | None = None) -> list[Any]:
        at = _position(position, tensors, len(tensors))
        return [[*tensors[:at], tensor, *tensors[at:]]]


class SequencePut(SequenceInsert):
    """Replaces the tensor at a position, or appends one."""

    def compute(self, tensors: Tensors, tensor: Array, position: Array | None = None) -> list[Any]:
        at = _position(position, tensors, len(tensors))
        return [[*tensors[:at], tensor, *tensors[at + 1 :]]]


class SequenceExtend(ContainerOperator):
    """Appends the tensors of another sequence. With positions, it puts one after the other as `SequencePut` does."""

    def output_dtypes(self, sequence: DType, tensors: DType, positions: DType | None = None) -> list[DType]:
        if element_of(sequence) != element_of(tensors):
            raise OperandError(f"a {dtype_name(tensors)} does not belong in a {dtype_name(sequence)}")
        if positions is not None:
            element_of(positions)
        return [sequence]

    def compute(self, first: Tensors, tensors: Tensors, positions: Tensors | None = None) -> list[Any]:
        if positions is None:
            return [[*first, *tensors]]
        require(len(positions) == len(tensors), "each tensor needs one position")
        result = list(first)
        for tensor, position in zip(tensors, positions, strict=True):
            at = _position(position, result, len(result))
            result[at : at + 1] = [tensor]
        return [result]


class SequenceErase(ContainerOperator):
    def output_dtypes(self, sequence: DType, position: DType | None = None) -> list[DType]:
        element_of(sequence)
        return [sequence]

    def compute(self, tensors: Tensors, position: Array | None = None) -> list[Any]:
        at = _position(position, tensors, len(tensors) - 1)
        return [tensors[:at] + tensors[at + 1 :]]


class SplitToSequence(ContainerOperator):
    """Cuts an axis into parts of one size, or of the listed sizes, or else into single slices."""

    axis: Axis = 0
    keep_dims: bool = True

    def output_dtypes(self, data: DType, sizes: DType | None = None) -> list[DType]:
        if data.names or (sizes is not None and sizes.kind not in "iu"):
            raise OperandError("it takes a tensor, and whole numbers as sizes")
        return [container_of("sequence", data)]

    def compute(self, data: Array, given: Array | None = None) -> list[Any]:
        axis = normalize_axis(self.axis, data.ndim)
        if given is not None and given.ndim > 1:
            raise OperandError(f"the sizes must be a number or a vector, not {show(given.shape)}")
        length, sizes = data.shape[axis], 1 if given is None else given.tolist()
        if isinstance(sizes, int):
            if sizes < 1:
                raise OperandError(f"parts cannot have the size {sizes}")
            sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
        if sum(sizes) != length or min(sizes, default=0) < 0:
            raise OperandError(f"an axis of {length} cannot be split into parts of {show(sizes)}")
        parts = np.split(data, np.cumsum(sizes, dtype=INT64), axis)[:-1]
        # The standard has any given size keep the axis, but PyTorch writes `unbind` with a size of 1 and must lose it.
        single = given is None or given.tolist() == 1
        return [[part.squeeze(axis) for part in parts] if single and not self.keep_dims else parts]


class ConcatFromSequence(ContainerOperator):
    axis: Axis = 0
    stacks: bool = False

    def output_dtypes(self, sequence: DType) -> list[DType]:
        return [element_of(sequence)]

    def compute(self, tensors: Tensors) -> list[Array]:
        if not tensors:
            raise OperandError("the sequence is empty")
        axis = normalize_axis(self.axis, tensors[0].ndim + self.stacks)
        if len({(part.ndim, *(part.shape if self.stacks else replace(part.shape, axis))) for part in tensors}) > 1:
            raise OperandError(
                f"tensors of {', '.join(dict.fromkeys(show(part.shape) for part in tensors[:8]))} do not fit"
            )
        return [np.stack(tensors, self.axis) if self.stacks else np.concatenate(tensors, self.axis)]
