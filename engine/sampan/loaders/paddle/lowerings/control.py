"""Lowerings of control flow. The readers give both formats' branches and loops one form."""

import numpy as np

from ....graph.dtypes import BOOL, FLOAT32, INT64, DType, content_of, is_container
from ....ops.control import If, Loop
from ....ops.host.containers import SequenceConstruct
from ...builder import GraphBuilder
from ..node import PaddleNode, Scope, lowers


def _held(scope: Scope, variable: str, dtype: DType) -> str:
    """A variable that is not set yet is never read for its value, so an empty tensor stands in for it."""
    g, tensor = scope.builder, scope.find(variable)
    if is_container(dtype) and not (tensor and is_container(g.dtype(tensor))):
        return g.add(SequenceConstruct(element=content_of(dtype)))
    return g.cast(tensor, dtype) if tensor else g.constant(np.empty(0), dtype)


@lowers("if(Cond) *Out")
def _if(g: GraphBuilder, node: PaddleNode) -> list[str]:
    blocks = node.operation.blocks
    scopes = [node.scope.enter(block, []) for block in blocks]
    dtypes = []
    for variables in zip(*[block.results for block in blocks], strict=True):
        # Where one branch does not set a variable, Paddle leaves a float in its place.
        found = [g.dtype(tensor) for scope, v in zip(scopes, variables, strict=True) if (tensor := scope.find(v))]
        dtypes.append(min(found, key=lambda dtype: (dtype.kind == "f", dtype != FLOAT32), default=FLOAT32))
    then, otherwise = (
        scope.leave([_held(scope, variable, dtype) for variable, dtype in zip(block.results, dtypes, strict=True)])
        for scope, block in zip(scopes, blocks, strict=True)
    )
    captured = dict.fromkeys(name for scope in scopes for name in scope.captured)
    return g.add_many(If(branches=(then, otherwise)), [g.cast(node["Cond"], BOOL), *captured], len(dtypes))


@lowers("while(Condition *X) *Out")
def _while(g: GraphBuilder, node: PaddleNode) -> list[str]:
    [block], initial = node.operation.blocks, node.operation.inputs["X"]
    dtypes = [g.dtype(tensor) if (tensor := node.scope.find(variable)) else FLOAT32 for variable in initial]
    body = node.scope.enter(block, [INT64, BOOL, *dtypes])
    carried = block.results[1:]
    settled = [g.dtype(tensor) if (tensor := body.find(v)) else d for v, d in zip(carried, dtypes, strict=True)]
    if settled != dtypes:  # a variable that the body sets first starts as a float, whatever it will hold
        body = node.scope.enter(block, [INT64, BOOL, *settled])
    graph = body.leave([_held(body, v, dtype) for v, dtype in zip(block.results, [BOOL, *settled], strict=True)])
    values = [_held(node.scope, variable, dtype) for variable, dtype in zip(initial, settled, strict=True)]
    operands = ["", node["Condition"], *values, *body.captured]
    return g.add_many(Loop(body=graph, carried=len(carried)), operands, len(carried))
