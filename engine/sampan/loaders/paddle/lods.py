"""Which outputs Paddle gives no LoD.

Inside the graph a LoD stays with its rows, as models of Paddle 1 expect. Later versions lose it in more operators, and
the outputs follow them.
"""

import re

from ...ops.movement.axes import WithoutLod
from ..builder import GraphBuilder
from .node import PaddleNode, lowers
from .program import Program

_LOSES = re.compile(r"reduce_.*|arg_m..|matmul_v2|transpose2?|one_hot_v2|(depthwise_)?conv\dd.*|.*_interp_v2")
_MAKES = re.compile(r"sequence_.*|lod_reset|im2sequence|multiclass_nms.*")


def variables_without_lod(program: Program) -> set[str]:
    if not any(variable.has_lod for variable in program.variables.values()):
        return set()
    plain = set(program.parameters)
    for op in program.main.operations:
        written = {variable for slot in op.outputs.values() for variable in slot}
        source = (op.inputs.get("X") or op.inputs.get("Input") or [""])[0]
        if _LOSES.fullmatch(op.type) or (source in plain and not _MAKES.fullmatch(op.type)):
            plain |= written
        else:
            plain -= written
    return plain


@lowers("forget_lod")
def _forget_lod(g: GraphBuilder, node: PaddleNode) -> str:
    return g.add(WithoutLod(), node["X"])
