"""Reading and writing single elements or slices by index. Negative indices count from the end."""

import math
from typing import Annotated, Any, ClassVar

import numpy as np

from ... import native
from ...errors import OperandError
from ...graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from ...graph.fields import Axis
from ...graph.shapes import Shape, normalize_axis, replace, show
from ...graph.value import Value
from ..base import Operator
from ..flow import Flow, along, from_end
from ..steps import Steps, dtype_code

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


class Indexing(Operator, abstract=True):
    """A way to pick parts of the first operand by the second."""

    whole_elements: ClassVar[bool] = False  # no slices are picked, so the data may lie in any order

    def output_dtypes(self, data: DType, indices: DType, updates: DType | None = None) -> list[DType]:
        if indices not in (INT32, INT64):
            raise OperandError(f"indices must be int32 or int64, not {indices}")
        if updates is not None and updates != data:
            raise OperandError(f"the updates must be {data}, not {updates}")
        return [data]

    def picked_shape(self, data: Value, indices: Value) -> Shape:
        raise NotImplementedError

    def addressing(self, steps: Steps, table: Value, indices: Value) -> dict[str, Any]:
        """The kernel arguments that say where the parts lie."""
        raise NotImplementedError

    def coordinates(self, shape: Shape, indices: Array) -> tuple[Array, ...]:
        """The same as an index for NumPy."""
        raise NotImplementedError

    def arguments(self, steps: Steps, table: Value, indices: Value, rows: Value) -> dict[str, Any]:
        own = self.addressing(steps, table, indices)
        sizes = {"rank": len(own["shape"]), "components": len(own["limits"])}
        widths = {"index_bytes": indices.dtype.itemsize, "item_bytes": table.dtype.itemsize}
        return {"table": table, "rows": rows, "at": own | sizes | widths}


def _checked(indices: Array, limit: int) -> Array:
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not -limit <= index < limit:
            raise OperandError(f"index {index} is out of range for an axis of size {limit}")
    return indices


class _ByElements(Indexing, abstract=True):
    """Each index replaces one coordinate of its own position."""

    whole_elements = True
    axis: Axis = 0

    def picked_shape(self, data: Value, indices: Value) -> Shape:
        axis = normalize_axis(self.axis, data.rank)
        others = zip(replace(indices.shape, axis), replace(data.shape, axis), strict=False)
        if indices.rank != data.rank or any(count > size for count, size in others):
            raise OperandError(f"the indices may exceed the data only along axis {axis}, and must have its rank")
        return indices.shape

    def addressing(self, steps: Steps, table: Value, indices: Value) -> dict[str, Any]:
        axis = self.axis % table.rank
        return {
            "indices": indices,
            "shape": indices.shape,
            "index_strides": indices.strides,
            "table_strides": replace(table.strides, axis, 0),
            "limits": [table.shape[axis]],
            "steps": [table.strides[axis]],
            "row_items": 1,
        }

    def coordinates(self, shape: Shape, indices: Array) -> tuple[Array, ...]:
        coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
        coordinates[self.axis] = _checked(indices, shape[self.axis])
        return tuple(coordinates)


class _ByTuples(Indexing, abstract=True):
    """The last axis of the indices holds coordinates, for the axes that follow the batch's."""

    batch_axes: int = 0

    def picked_shape(self, data: Value, indices: Value) -> Shape:
        batch = self.batch_axes
        if not 0 <= batch < indices.rank or indices.shape[:batch] != data.shape[:batch]:
            raise OperandError(f"the data and the indices must share {batch} axes, and the indices need one more")
        if batch + indices.shape[-1] > data.rank:
            raise OperandError(f"{indices.shape[-1]} coordinates are too many for {show(data.shape[batch:])}")
        return indices.shape[:-1] + data.shape[batch + indices.shape[-1] :]

    def addressing(self, steps: Steps, table: Value, indices: Value) -> dict[str, Any]:
        batch, components = self.batch_axes, int(indices.shape[-1])
        tuples = math.prod(indices.shape[batch:-1])
        return {
            "indices": steps.arranged(indices),
            "shape": [math.prod(indices.shape[:batch]), tuples],
            "index_strides": [tuples * components, components],
            "table_strides": [math.prod(table.shape[batch:]), 0],
            "limits": table.shape[batch : batch + components],
            "steps": table.strides[batch : batch + components],
            "row_items": math.prod(table.shape[batch + components :]),
        }

    def coordinates(self, shape: Shape, indices: Array) -> tuple[Array, ...]:
        batch = np.indices(indices.shape[:-1], sparse=True)[: self.batch_axes]
        return *batch, *map(_checked, np.moveaxis(indices, -1, 0), shape[self.batch_axes :])


class _ByRuns(Indexing, abstract=True):
    """The indices are [batch, count], and name positions along an axis for all the other axes alike."""

    axis: Axis = -2

    def picked_shape(self, data: Value, indices: Value) -> Shape:
        axis = normalize_axis(self.axis, data.rank)
        if axis == 0 or indices.rank != 2 or indices.shape[0] not in (1, data.shape[0]):
            raise OperandError("it needs an axis other than the batch's, and a position for each entry of the batch")
        return replace(data.shape, axis, indices.shape[1])

    def addressing(self, steps: Steps, table: Value, indices: Value) -> dict[str, Any]:
        axis, indices = self.axis % table.rank, indices.expanded((table.shape[0], indices.shape[1]))
        return {
            "indices": indices,
            "shape": [table.shape[0], math.prod(table.shape[1:axis]), indices.shape[1]],
            "index_strides": [indices.strides[0], 0, indices.strides[1]],
            "table_strides": [table.strides[0], table.strides[axis - 1], 0],
            "limits": [table.shape[axis]],
            "steps": [table.strides[axis]],
            "row_items": table.strides[axis],
        }

    def coordinates(self, shape: Shape, indices: Array) -> tuple[Array, ...]:
        axis = self.axis % len(shape)
        spread = np.expand_dims(_checked(indices, shape[axis]), tuple(range(1, axis)))
        return *np.indices((*shape[:axis], 1), sparse=True)[:-1], spread


class _Gather(Indexing, abstract=True):
    moves_elements = True

    def output_shapes(self, data: Value, indices: Value) -> list[Shape]:
        return [self.picked_shape(data, indices)]

    def keeps_rows(self, data: Value, indices: Value) -> bool:
        return False

    def emit(self, steps: Steps, outs: list[Value], data: Value, indices: Value) -> list[Value]:
        out, table = steps.new(outs[0]), data if self.whole_elements else steps.arranged(data)
        steps.call("gather_at", **self.arguments(steps, table, indices, out))
        return [out]

    def compute(self, data: Array, indices: Array) -> list[Array]:
        shape = self.shape_for(data, indices)
        where: Any = *self.coordinates(data.shape, indices), ...  # the ellipsis keeps one element an array
        return [np.broadcast_to(data[where], shape)]


class _Scatter(Indexing, abstract=True):
    """Gives the data with the picked parts replaced by the updates, or combined with them."""

    reduction: Annotated[str, ("none", "mean", *_REDUCTIONS)] = "none"

    def output_shapes(self, data: Value, indices: Value, updates: Value) -> list[Shape]:
        if updates.shape != (wanted := self.picked_shape(data, indices)):
            raise OperandError(f"the updates must have the shape {show(wanted)}")
        return [data.shape]

    @property
    def real_only(self) -> bool:  # type: ignore[override]
        return self.reduction == "mean"

    def has_kernel(self, data: DType, *others: DType) -> bool:
        if self.reduction == "none":
            return super().has_kernel(data, *others)
        return self.reduction in _REDUCTIONS and data in (FLOAT32, INT32, INT64)

    def emit(self, steps: Steps, outs: list[Value], data: Value, indices: Value, updates: Value) -> list[Value]:
        if updates.size == 0:
            return [data]
        out = steps.new(outs[0])
        steps.copy(data, out)
        combining = {}
        if self.reduction != "none":
            combining = {"function": native.enum(self.reduction), "dtype": dtype_code(out.dtype)}
        steps.call("scatter_at", **self.arguments(steps, out, indices, steps.arranged(updates)), **combining)
        return [out]

    def compute(self, data: Array, indices: Array, updates: Array) -> list[Array]:
        # A leading axis gives NumPy something to index even if the tuples are empty.
        coordinates = self.coordinates(data.shape, indices)
        where: Any = np.zeros(() if coordinates else indices.shape[:-1], INT64), *coordinates
        if self.reduction == "mean":
            return [_mean_at(data[None], where, updates)[0]]
        result = data[None].copy()
        if self.reduction == "none":
            result[where] = updates
        else:
            _REDUCTIONS[self.reduction].at(result, where, updates)
        return [result[0]]


def _mean_at(data: Array, where: Any, updates: Array) -> Array:
    """No sum may overflow: integers are Python's, and floats are divided first."""
    counts = np.ones(data.shape, INT64)
    np.add.at(counts, where, 1)
    if data.dtype.kind in "iu":
        totals = data.astype(object)
        np.add.at(totals, where, updates.astype(object))
        return np.asarray(totals // counts.astype(object))
    means: Array = data.astype(FLOAT64) / counts
    np.add.at(means, where, updates.astype(FLOAT64) / counts[where])
    return means


class GatherElements(_ByElements, _Gather):
    def axis_flow(self, outs: list[Value], data: Value, indices: Value) -> Flow:
        return Flow([from_end(data, [self.axis % data.rank - data.rank]), from_end(indices)], [from_end(indices)])


class GatherND(_ByTuples, _Gather):
    def axis_flow(self, outs: list[Value], data: Value, indices: Value) -> Flow:
        indexed = int(indices.shape[-1])
        picked, kept = tuple(range(indices.rank - 1)), from_end(data)[self.batch_axes + indexed :]
        return Flow([(*picked[: self.batch_axes], *[None] * indexed, *kept), picked], [picked + kept])


class ScatterElements(_ByElements, _Scatter):
    def axis_flow(self, outs: list[Value], *inputs: Value) -> Flow | None:
        """Indices that are smaller than the data do not broadcast."""
        data, indices, axis = *inputs[:2], self.axis % inputs[0].rank
        return along([axis], outs, *inputs) if replace(data.shape, axis) == replace(indices.shape, axis) else None


class ScatterND(_ByTuples, _Scatter):
    pass


class ScatterRuns(_ByRuns, _Scatter):
    pass
