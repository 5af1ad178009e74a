"""Takes the first or last token before the layers that treat each token alone, where nothing reads the others.

A classifier keeps one token of its encoder, so the last feed-forward layer need not compute the rest. The selection
itself stays, and finds an axis of size 1.
"""

from collections import Counter

from ..ops.base import Operator, OpGraph
from ..ops.elementwise.maps import Elementwise
from ..ops.movement.axes import EndOfAxis
from ..ops.movement.copies import Gather
from ..ops.movement.views import Slice
from ..ops.products.matmul import Linear
from ..ops.reductions.normalization import Normalize
from .matcher import Index

MOST_SOURCES = 8  # each is shown to all the others


def select_early(graph: OpGraph) -> None:
    index = Index(graph)
    rebuilt: dict[Operator, list[Operator]] = {}
    for op in graph.nodes:
        if (end := _end_taken_by(op, index)) and (nodes := _narrowed(op, end, index)):
            rebuilt[op] = nodes
    graph.nodes = [new for op in graph.nodes for new in rebuilt.get(op, [op])]


def _end_taken_by(op: Operator, index: Index) -> EndOfAxis | None:
    if not isinstance(op, Gather | Slice):
        return None
    numbers = []
    for name in op.inputs[1:]:
        constant = index.constant(name)
        if constant is None or constant.size != 1 or constant.dtype.kind != "i":
            return None
        numbers.append(constant.item())
    match op, numbers:
        case Gather(axis=axis), [0 | -1 as start]:
            pass
        case Slice(), [0 as start, 1, axis] | [0 as start, 1, axis, 1]:
            pass
        case Slice(), [-1 as start, end, axis] | [-1 as start, end, axis, 1] if end >= Slice.BEYOND_ANY_SIZE:
            pass
        case _:
            return None
    return None if axis in (0, -1) else EndOfAxis(axis=axis, last=start < 0)


def _row_operands(op: Operator) -> dict[int, str]:
    """By position: the operands that broadcast to the result's rows. Empty if the operator mixes rows."""
    on_last_axis = isinstance(op, Normalize) and (op.axes == (-1,) if op.axes is not None else op.first_axis == -1)
    if isinstance(op, Linear):
        return {position: op.operand(position) for position in (0, 3) if op.operand(position)}
    if on_last_axis or isinstance(op, Elementwise):
        return {position: name for position, name in enumerate(op.inputs) if name}
    return {}


def _layers_before(selection: Operator, index: Index) -> tuple[list[Operator], list[str]]:
    """In running order, the row-wise operators that serve the selection alone; and the rows that they start from."""
    layers: list[Operator] = []
    reads: Counter[str] = Counter()
    pending = [selection.inputs[0]]
    for name in pending:
        reads[name] += 1
        op = index.producers.get(name)
        if op and reads[name] == index.readers[name] and (operands := _row_operands(op)):
            layers.append(op)
            pending += operands.values()
            del reads[name]
    return layers[::-1], list(reads)


def _narrowed(selection: Operator, end: EndOfAxis, index: Index) -> list[Operator]:
    """The layers again, on one token. Nothing reads their originals any more."""
    graph = index.graph
    layers, operands = _layers_before(selection, index)
    sources = [name for name in operands if (constant := index.constant(name)) is None or constant.ndim > 1]
    if len(sources) > MOST_SOURCES or not any(isinstance(op, Linear) for op in layers):
        return []
    end = end.replaced(name=selection.name, least_rank=max(getattr(op, "least_rank", 0) for op in layers))
    narrow: dict[str, str] = {}
    for name in [*sources, *[op.outputs[0] for op in layers]]:
        narrow[name] = graph.unused_name(name + ".selected")
        graph.dtypes[narrow[name]] = graph.dtypes[name]
    nodes: list[Operator] = [end.replaced(inputs=(name, *sources), outputs=(narrow[name],)) for name in sources]
    for op in layers:
        rows = _row_operands(op)
        inputs = [narrow.get(name, name) if position in rows else name for position, name in enumerate(op.inputs)]
        nodes.append(op.replaced(inputs=tuple(inputs), outputs=(narrow[op.outputs[0]],)))
    return [*nodes, selection.replaced(inputs=(narrow[selection.inputs[0]], *selection.inputs[1:]))]
