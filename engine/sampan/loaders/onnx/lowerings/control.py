"""Lowerings of control flow."""

from ....errors import OperandError
from ....graph.dtypes import BOOL, INT64, content_of, is_container
from ....graph.graph import TensorInfo
from ....ops.control import If, Loop, Scan, SequenceMap
from ....ops.host.containers import Forward
from ....ops.movement.copies import Concat, Pad
from ....ops.movement.sizes import ShapeOf
from ....ops.movement.views import Reshape, Slice
from ...builder import GraphBuilder
from ..node import OnnxNode, lowers
from ..proto import GraphProto


@lowers("If")
def _if(g: GraphBuilder, node: OnnxNode) -> list[str]:
    then, captured = node.read_graph(node.required("then_branch", GraphProto), [])
    otherwise, more = node.read_graph(node.required("else_branch", GraphProto), [])
    inputs = [node.inputs[0], *dict.fromkeys(captured + more)]
    return g.add_many(If(branches=(then, otherwise)), inputs, len(then.outputs))


@lowers("Loop")
def _loop(g: GraphBuilder, node: OnnxNode) -> list[str]:
    carried = node.inputs[2:]
    body, captured = node.read_graph(node.required("body", GraphProto), [INT64, BOOL, *map(g.dtype, carried)])
    inputs = [node.input(0), node.input(1), *carried, *captured]
    results = g.add_many(Loop(body=body, carried=len(carried)), inputs, len(body.outputs) - 1)
    # The standard types each result as the body does, so a value may go in as an optional and come out plain.
    return [
        name if g.dtype(name) == info.dtype else g.add(Forward(dtype=info.dtype), name)
        for name, info in zip(results, body.outputs[1:], strict=True)
    ]


@lowers("Scan")
def _scan(g: GraphBuilder, node: OnnxNode) -> list[str]:
    def axes(side: str, count: int) -> tuple[tuple[int, bool], ...]:
        given, directions = (node.ints(f"scan_{side}_{name}") or (0,) * count for name in ("axes", "directions"))
        if not len(given) == len(directions) == count:
            raise OperandError(f"it needs {count} {side} axes and directions")
        return tuple(zip(given, map(bool, directions), strict=True))

    if not 0 < (scanned := node.required("num_scan_inputs", int)) <= len(node.inputs):
        raise OperandError(f"it cannot scan {scanned} of its {len(node.inputs)} inputs")
    if node.opset < 9:
        return _scan_batches(g, node, scanned)
    carried = len(node.inputs) - scanned
    body, captured = node.read_graph(node.required("body", GraphProto), list(map(g.dtype, node.inputs)))
    op = Scan(
        body=body,
        carried=carried,
        input_axes=axes("input", scanned),
        output_axes=axes("output", len(body.outputs) - carried),
    )
    return g.add_many(op, node.inputs + captured, len(body.outputs))


def _scan_batches(g: GraphBuilder, node: OnnxNode, scanned: int) -> list[str]:
    """Opset 8 scans each entry of a batch on its own, which is a scan over scans."""
    lengths, inputs = node.input(0), node.inputs[1:]
    forwards = ((0, False),)
    body, captured = node.read_graph(node.required("body", GraphProto), list(map(g.dtype, inputs)))
    carried, count = len(inputs) - scanned, len(body.outputs)
    directions = tuple((0, bool(backwards)) for backwards in node.ints("directions")) or forwards * scanned
    entry = GraphBuilder(g.graph.dtypes)
    entry.node_name, entry.graph.inputs = g.node_name, [info._replace(shape=None) for info in body.inputs]
    inner = Scan(body=body, carried=carried, input_axes=directions, output_axes=forwards * (count - carried))
    operands, start = [info.name for info in body.inputs], entry.constant([0])
    if lengths:
        length = entry.graph.unused_name("length")
        entry.graph.dtypes[length] = g.dtype(lengths)
        entry.graph.inputs.insert(0, TensorInfo(length, g.dtype(lengths), None))
        own, longest = entry.add(Reshape(), length, entry.constant([1])), entry.add(ShapeOf(end=1), operands[carried])
        operands[carried : len(inputs)] = [entry.add(Slice(), x, start, own) for x in operands[carried : len(inputs)]]
        inputs = [lengths, *inputs]
    results = entry.add_many(inner, operands, count)
    if lengths:  # zeros follow a short entry's results
        pads = entry.add(Concat(), start, entry.apply("Sub", longest, own))
        results[carried:] = [entry.add(Pad(), y, pads, "", start) for y in results[carried:]]
    entry.graph.outputs = [TensorInfo(name, g.dtype(name), None) for name in results]
    outer = Scan(body=entry.graph, carried=0, input_axes=forwards * len(inputs), output_axes=forwards * count)
    return g.add_many(outer, inputs + captured, count)


@lowers("SequenceMap")
def _sequence_map(g: GraphBuilder, node: OnnxNode) -> list[str]:
    dtypes = [content_of(dtype) if is_container(dtype) else dtype for dtype in map(g.dtype, node.inputs)]
    body, captured = node.read_graph(node.required("body", GraphProto), dtypes)
    return g.add_many(SequenceMap(body=body), node.inputs + captured, len(body.outputs))
