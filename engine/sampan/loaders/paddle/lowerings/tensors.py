"""Lowerings of the operators that convert and rearrange tensors."""

from ....graph.dtypes import BOOL, FLOAT32, INT32, INT64, is_container
from ....ops.host.containers import SequenceAt
from ....ops.movement.axes import DropUnitAxes, InsertAxes, MergeAxes, Partition
from ....ops.movement.copies import Concat, Gather, Pad, Tile
from ....ops.movement.patterns import MoveBlocks, Trilu
from ....ops.movement.sizes import ShapeOf, Size
from ....ops.movement.views import Expand, Flatten, Reshape, Slice, Squeeze
from ...builder import GraphBuilder
from ..node import PaddleNode, lowers
from .compose import (
    END,
    broadcast_all,
    from_channels_first,
    is_channels_last,
    old_scalar,
    reshaped,
    shaped_like,
    size_of,
    sliced,
    spread_like,
    to_channels_first,
    transposed,
    unsqueezed,
    vector,
)


def axis_of(node: PaddleNode, slot: str = "AxisTensor") -> int:
    return node.get(slot if node.input(slot) else "axis", 0)


@lowers("assign(X)", "assign_out(X)", "share_data(X)", "memcpy(X)", "memcpy_d2h(X)", "memcpy_h2d(X)")
def _assign(g: GraphBuilder, node: PaddleNode) -> str:
    return node["X"]


@lowers("cast(X dtype=out_dtype)")
def _cast(g: GraphBuilder, node: PaddleNode) -> str:
    return g.cast(node["X"], node.dtype("out_dtype", FLOAT32))


@lowers("shape(Input)", "shape64(Input)")
def _shape(g: GraphBuilder, node: PaddleNode) -> str:
    return g.cast(g.add(ShapeOf(), node["Input"]), INT32 if node.type == "shape" else INT64)


@lowers("size", "numel(Input)")
def _size(g: GraphBuilder, node: PaddleNode) -> str:
    return old_scalar(g, node, g.add(Size(), node["Input"]))


@lowers("reshape2", "reshape(X shape)")
def _reshape(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Reshape(), node["X"], node.sizes("shape", "ShapeTensor", "Shape"))


@lowers("flatten_contiguous_range", "flatten2", "flatten(X)")
def _flatten(g: GraphBuilder, node: PaddleNode) -> str:
    if node.type == "flatten2":
        return g.add(Flatten(axis=node.get("axis", 1)), node["X"])
    return g.add(MergeAxes(first=node.get("start_axis", 1), last=node.get("stop_axis", 1)), node["X"])


@lowers("squeeze2", "squeeze(X axes)")
def _squeeze(g: GraphBuilder, node: PaddleNode) -> str:
    return old_scalar(g, node, g.add(DropUnitAxes(), node["X"], node.sizes("axes")))


@lowers("unsqueeze2", "unsqueeze(X axes)")
def _unsqueeze(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(InsertAxes(), node["X"], node.sizes("axes", "AxesTensorList", "AxesTensor"))


@lowers("transpose2", "transpose(X perm=axis)")
def _transpose(g: GraphBuilder, node: PaddleNode) -> str:
    return transposed(g, node["X"], *node.ints("axis"))


@lowers("concat(X axis)")
def _concat(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(Concat(axis=axis_of(node)), *node.inputs("X"))


@lowers("stack(X)")
def _stack(g: GraphBuilder, node: PaddleNode) -> str:
    axis = node.get("axis", 0)
    return g.add(Concat(axis=axis), *[unsqueezed(g, part, axis) for part in node.inputs("X")])


@lowers("split(X sections axis)", "split_with_num(X axis)")
def _split(g: GraphBuilder, node: PaddleNode) -> list[str]:
    operands = [node["X"], node.sizes("sections", "SectionsTensorList")]
    return g.add_many(Partition(axis=axis_of(node)), operands, node.output_count("Out"))


@lowers("unstack(X)", "unbind(X)")
def _unstack(g: GraphBuilder, node: PaddleNode) -> list[str]:
    axis = node.get("axis", 0)
    parts = g.add_many(Partition(axis=axis), [node["X"]], node.output_count("Out") or node.output_count("Y"))
    return [g.add(Squeeze(), part, g.constant([axis])) for part in parts]


def slice_of(g: GraphBuilder, node: PaddleNode, x: str, steps: str, dropped: tuple[int, ...]) -> str:
    """Slices by the node's starts, ends and axes, and removes the `dropped` axes, of which one position is taken."""
    axes = node.ints("axes")
    starts = node.sizes("starts", "StartsTensor", "StartsTensorList")
    ends = node.sizes("ends", "EndsTensor", "EndsTensorList")
    if dropped and (g.known(ends) is None or 0 in g.known(ends)):  # the index -1 comes as the range from -1 to 0
        is_last = g.apply("And", g.apply("Equal", starts, -1), g.constant([a in dropped for a in axes], BOOL))
        ends = g.apply("Where", is_last, END, ends)
    if node.type.endswith("_v1"):  # going backwards, an end of -1 lay before the first position
        ends = g.apply("Where", g.apply("And", g.apply("Less", steps, 0), g.apply("Equal", ends, -1)), -END, ends)
    result = g.add(Slice(), x, starts, ends, g.constant(axes), steps)
    return g.add(Squeeze(), result, g.constant(dropped)) if dropped else result


@lowers("slice(Input starts ends)", "strided_slice_v1", "strided_slice(Input starts ends strides)")
def _slice(g: GraphBuilder, node: PaddleNode) -> str:
    if is_container(g.dtype(node["Input"])) and node.ints("decrease_axis"):
        return g.add(SequenceAt(), node["Input"], node.sizes("starts", "StartsTensor", "StartsTensorList"))
    steps = node.sizes("strides", "StridesTensor", "StridesTensorList") if node.type != "slice" else ""
    return old_scalar(g, node, slice_of(g, node, node["Input"], steps, node.ints("decrease_axis")))


@lowers("flip(X)", "reverse(X axis)")
def _flip(g: GraphBuilder, node: PaddleNode) -> str:
    axes = node.ints("axis")
    backwards = g.constant([-1] * len(axes))
    return g.add(Slice(), node["X"], backwards, g.constant([-END] * len(axes)), g.constant(axes), backwards)


@lowers("roll(X shifts)")
def _roll(g: GraphBuilder, node: PaddleNode) -> str:
    axes, shifts = node.ints("axis"), node.sizes("shifts", "ShiftsTensor")
    x = node["X"] if axes else reshaped(g, node["X"], -1)
    for position, axis in enumerate(axes or (0,)):
        back = g.apply("Neg", sliced(g, shifts, 0, position, position + 1))
        cut = g.apply("Mod", back, g.apply("Max", size_of(g, x, axis), 1))
        x = g.add(Concat(axis=axis), sliced(g, x, axis, cut), sliced(g, x, axis, 0, cut))
    return x if axes else shaped_like(g, x, node["X"])


@lowers("expand_v2", "expand(X shape)", "expand_as_v2", "expand_as(X Y target_shape=shape)")
def _expand(g: GraphBuilder, node: PaddleNode) -> str:
    if node.input("Y"):
        return spread_like(g, node["X"], node["Y"])
    sizes = node.sizes("target_shape" if node.type == "expand_as_v2" else "shape", "Shape", "expand_shapes_tensor")
    return g.add(Expand(), node["X"], g.apply("Where", g.apply("Less", sizes, 0), 1, sizes))


@lowers("broadcast_tensors(X)")
def _broadcast(g: GraphBuilder, node: PaddleNode) -> list[str]:
    return broadcast_all(g, node.inputs("X"))


@lowers("tile(X repeat_times)")
def _tile(g: GraphBuilder, node: PaddleNode) -> str:
    rank, repeats = node.rank("Out"), node.sizes("repeat_times", "RepeatTimes", "repeat_times_tensor")
    x = unsqueezed(g, node["X"], *range(rank - node.rank("X")))
    return g.add(Tile(), x, sliced(g, vector(g, *[1] * rank, repeats), 0, -rank)) if rank else x


@lowers("expand_v1", "expand_as_v1")
def _old_expand(g: GraphBuilder, node: PaddleNode) -> str:
    if target := node.input("target_tensor"):
        return g.add(Tile(), node["X"], g.apply("Div", g.add(ShapeOf(), target), g.add(ShapeOf(), node["X"])))
    return g.add(Tile(), node["X"], node.sizes("expand_times", "ExpandTimes", "expand_times_tensor"))


@lowers("meshgrid(X)")
def _meshgrid(g: GraphBuilder, node: PaddleNode) -> list[str]:
    lines = [reshaped(g, line, -1) for line in node.inputs("X")]
    shape = vector(g, *[g.add(ShapeOf(), line) for line in lines])
    return [g.add(Expand(), unsqueezed(g, x, *range(1, len(lines) - axis)), shape) for axis, x in enumerate(lines)]


@lowers("pad(X pad_value)", "pad2d", "pad3d(X paddings pad_value=value)")
def _pad(g: GraphBuilder, node: PaddleNode) -> str:
    """The amounts come in pairs: for all axes, for height and width, or for width, height and depth."""
    x, pairs = node["X"], {"pad": range(node.rank("X")), "pad2d": (0, 1), "pad3d": (2, 1, 0)}[node.type]
    before, after = ((0, 0), ()) if not is_channels_last(node) else ((0,), (0,))
    places = [[1 + 2 * pair + side for pair in pairs] for side in (0, 1)]
    places = places if node.type == "pad" else [[*before, *side, *after] for side in places]
    pads = g.add(Gather(), vector(g, 0, node.sizes("paddings", "Paddings")), g.constant(places[0] + places[1]))
    mode = node.choice("mode", "constant", "reflect", "edge", "replicate", "circular")
    fill = g.constant(node.get("value" if node.type == "pad3d" else "pad_value", 0.0), g.dtype(x))
    return g.add(Pad(mode={"replicate": "edge", "circular": "wrap"}.get(mode, mode)), x, pads, fill)


@lowers("tril_triu", "tril(X)", "triu(X)")
def _triangle(g: GraphBuilder, node: PaddleNode) -> str:
    op = Trilu(upper=not node.flag("lower", node.type == "tril"))
    return g.add(op, node["X"], g.constant(node.get("diagonal", 0)))


@lowers("pixel_shuffle(X)", "pixel_unshuffle(X)")
def _pixel_shuffle(g: GraphBuilder, node: PaddleNode) -> str:
    to_space = node.type == "pixel_shuffle"
    size = node.get("upscale_factor" if to_space else "downscale_factor", 1)
    op = MoveBlocks(size=size, to_space=to_space, channels_first=True)
    return from_channels_first(g, node, "X", g.add(op, to_channels_first(g, node, "X")))


@lowers("channel_shuffle(X)", "shuffle_channel(X)")
def _shuffle_channels(g: GraphBuilder, node: PaddleNode) -> str:
    x, groups = to_channels_first(g, node, "X"), node.get("groups", node.get("group", 1))
    pixels = transposed(g, x, 0, 2, 3, 1)  # the order in which convolutions want the result
    mixed = transposed(g, reshaped(g, pixels, 0, 0, 0, groups, -1), 0, 1, 2, 4, 3)
    return from_channels_first(g, node, "X", transposed(g, shaped_like(g, mixed, pixels), 0, 3, 1, 2))


@lowers("is_empty(X)")
def _is_empty(g: GraphBuilder, node: PaddleNode) -> str:
    return g.apply("Equal", g.add(Size(), node["X"]), 0)


@lowers("crop_tensor", "crop(X shape offsets)")
def _crop(g: GraphBuilder, node: PaddleNode) -> str:
    """A size of -1 reaches to the end."""
    starts, sizes = node.sizes("offsets", "OffsetsTensor", "Offsets"), node.sizes("shape", "ShapeTensor", "Shape")
    return g.add(
        Slice(), node["X"], starts, g.apply("Where", g.apply("Less", sizes, 0), END, g.apply("Add", starts, sizes))
    )
