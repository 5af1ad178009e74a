"""Takes the first or last token before the layers that treat each token alone, where nothing reads the others.

A classifier keeps one token of its encoder, so the last feed-forward layer need not compute the rest. The selection
itself stays, and finds an axis of size 1. Generation needs the last token's logits alone, in the same way.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..graph.dtypes import FLOAT32, is_half
from ..graph.graph import TensorInfo
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.conversion import Convert
from ..ops.elementwise.maps import Cast, Chain, Elementwise
from ..ops.elementwise.quantization import DynamicQuantize
from ..ops.movement.axes import EndOfAxis, LastRow
from ..ops.movement.copies import Gather
from ..ops.movement.views import Identity, Slice, View
from ..ops.products.integer import IntegerMatMul
from ..ops.products.matmul import Linear
from ..ops.reductions.normalization import Normalize
from .matcher import Index
from .prune import prune

RowOperands: TypeAlias = Callable[[Operator, Index], dict[int, str]]
MOST_SOURCES = 8  # each is shown to all the others


def select_early(graph: OpGraph) -> None:
    index = Index(graph)
    rebuilt: dict[Operator, list[Operator]] = {}
    for op in graph.nodes:
        if (end := _end_taken_by(op, index)) and (nodes := _narrowed(op, end, index)):
            rebuilt[op] = nodes
    graph.nodes = [new for op in graph.nodes for new in rebuilt.get(op, [op])]


def keep_last_row(graph: OpGraph) -> None:
    """Cuts the first output down to its last row, and with it the row-wise operators that serve nothing else.

    Broadcasting takes a result's last row from each operand's last row, whatever their ranks.
    """
    index, output = Index(graph), graph.outputs[0]
    result = _behind_views(output, index)
    layers, sources = _layers_before(result, index, _last_row_operands)
    narrow, nodes = _on_fewer_rows(layers, sources, index, _last_row_operands)
    graph.nodes += [*[LastRow(name=name, inputs=(name,), outputs=(narrow[name],)) for name in sources], *nodes]
    graph.outputs[0] = TensorInfo(narrow[result], graph.dtypes[result], None)
    prune(graph)


def _behind_views(output: TensorInfo, index: Index) -> str:
    """The tensor of which an output is only a copy, a rounding to 16 bits, or the same rows in another shape."""
    name, reshaped = output.name, False
    found = name
    while (op := index.producers.get(name)) and index.readers[name] == 1:
        if reshaped and isinstance(op, Linear) and output.shape and op.inputs[1] in index.graph.constants:
            return name if index.graph.constants[op.inputs[1]].shape[-1] == output.shape[-1] else found
        rounds = isinstance(op, Cast | Convert) and is_half(op.to) and index.graph.dtypes[op.inputs[0]] == FLOAT32
        if not rounds and not isinstance(op, Identity | View):
            break
        name, reshaped = op.inputs[0], reshaped or isinstance(op, View)
        found = found if reshaped else name
    return found


def _last_row_operands(op: Operator, index: Index) -> dict[int, str]:
    """Besides `_row_operands`, those of the operators that later passes make."""
    if isinstance(op, IntegerMatMul):
        weights, zero = index.graph.constants.get(op.inputs[1]), op.operand(4)
        one_zero = not zero or isinstance(index.producers.get(zero), DynamicQuantize) or _is_single(zero, index)
        fits = weights is not None and len(weights.shape) == 2 and one_zero
        return {position: op.operand(position) for position in (0, 3) if fits and op.operand(position)}
    return dict(enumerate(op.inputs)) if isinstance(op, Chain | Cast | Identity) else _row_operands(op, index)


def _is_single(name: str, index: Index) -> bool:
    return (constant := index.constant(name)) is not None and constant.size == 1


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


def _row_operands(op: Operator, index: Index) -> dict[int, str]:
    """By position: the operands that broadcast to the result's rows. Empty if the operator mixes rows."""
    on_last_axis = isinstance(op, Normalize) and (op.axes == (-1,) if op.axes is not None else op.first_axis == -1)
    if isinstance(op, Linear):
        return {position: op.operand(position) for position in (0, 3) if op.operand(position)}
    if on_last_axis or isinstance(op, Elementwise):
        return {position: name for position, name in enumerate(op.inputs) if name}
    return {}


def _layers_before(selected: str, index: Index, row_operands: RowOperands) -> tuple[list[Operator], list[str]]:
    """In running order, the row-wise operators that serve the selection alone; and the rows that they start from."""
    layers: list[Operator] = []
    reads: Counter[str] = Counter()
    pending = [selected]
    for name in pending:
        reads[name] += 1
        op = index.producers.get(name)
        if op and reads[name] == index.readers[name] and (operands := row_operands(op, index)):
            layers.append(op)
            pending += operands.values()
            del reads[name]
    return layers[::-1], list(reads)


def _narrowed(selection: Operator, end: EndOfAxis, index: Index) -> list[Operator]:
    """The layers again, on one token. Nothing reads their originals any more."""
    layers, operands = _layers_before(selection.inputs[0], index, _row_operands)
    sources = [name for name in operands if (constant := index.constant(name)) is None or constant.ndim > 1]
    if len(sources) > MOST_SOURCES or not any(isinstance(op, Linear) for op in layers):
        return []
    end = end.replaced(name=selection.name, least_rank=max(getattr(op, "least_rank", 0) for op in layers))
    narrow, nodes = _on_fewer_rows(layers, sources, index, _row_operands)
    cuts = [end.replaced(inputs=(name, *sources), outputs=(narrow[name],)) for name in sources]
    return [*cuts, *nodes, selection.replaced(inputs=(narrow[selection.inputs[0]], *selection.inputs[1:]))]


def _on_fewer_rows(
    layers: Sequence[Operator], sources: Sequence[str], index: Index, row_operands: RowOperands
) -> tuple[dict[str, str], list[Operator]]:
    """New names for the sources and the layers' results, and copies of the layers that use them."""
    graph, narrow, nodes = index.graph, {}, []
    for name in [*sources, *[op.outputs[0] for op in layers]]:
        narrow[name] = graph.unused_name(name + ".selected")
        graph.dtypes[narrow[name]] = graph.dtypes[name]
    for op in layers:
        rows = row_operands(op, index)
        inputs = [narrow.get(name, name) if position in rows else name for position, name in enumerate(op.inputs)]
        nodes.append(op.replaced(inputs=tuple(inputs), outputs=(narrow[op.outputs[0]],)))
    return narrow, nodes
