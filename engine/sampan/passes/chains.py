"""Fuses neighbouring float32 elementwise operators into chains that pass over memory once."""

from collections import Counter

from .. import native
from ..graph.dtypes import BOOL, FLOAT32
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.maps import Chain, Elementwise, Instruction
from .matcher import Index


def fuse_chains(graph: OpGraph) -> None:
    index = Index(graph)
    positions = {op: position for position, op in enumerate(graph.nodes)}
    absorbed: set[Operator] = set()
    for last in reversed(graph.nodes):
        if last in absorbed or not isinstance(last, Elementwise) or not _joins_chains(last, graph):
            continue
        members = sorted(_grow(last, index), key=positions.__getitem__)
        if len(members) > 1:
            absorbed.update(members)
            graph.nodes[positions[last]] = _chain(members, index)


def _joins_chains(op: Elementwise, graph: OpGraph) -> bool:
    dtypes = [graph.dtypes[name] for name in op.inputs]
    real = FLOAT32 in dtypes and set(dtypes) <= {FLOAT32, BOOL}
    return (real or op.function == "Dequantize") and op.has_kernel(*dtypes)


def _grow(last: Elementwise, index: Index) -> list[Elementwise]:
    """Adds producers that only the chain reads, for as long as it fits the kernel."""
    members = [last]
    while len(members) < native.MAP_INSTRUCTIONS:
        reads = Counter(name for op in members for name in op.inputs)
        for name, count in reads.items():
            op = index.producers.get(name)
            if not isinstance(op, Elementwise) or op in members or count < index.readers[name]:
                continue
            if _joins_chains(op, index.graph) and len(_sources([*members, op], index)) <= native.MAP_INPUTS:
                members.append(op)
                break
        else:
            break
    return members


def _as_affine(op: Elementwise, index: Index) -> Elementwise:
    """A sum or product with a constant keeps it in the instruction, which rounds the same and saves an input."""
    for side in (1, 0) if op.function in ("Add", "Mul") else ():
        if (constant := index.scalar(op.inputs[side])) is not None:
            alpha, beta = (1.0, constant.item()) if op.function == "Add" else (constant.item(), -0.0)
            inputs = (op.inputs[1 - side],)
            return op.replaced(function="Affine", alpha=alpha, beta=beta, least_rank=constant.ndim, inputs=inputs)
    return op


def _sources(members: list[Elementwise], index: Index) -> list[str]:
    """From left to right in the expression, so that the same operand's LoD wins as without fusion."""
    written = {op.outputs[0]: _as_affine(op, index).inputs for op in members}
    pending, seen = list(written.keys() - {name for names in written.values() for name in names}), {}
    while pending:
        if (name := pending.pop()) not in seen:
            seen[name] = name not in written
            pending += reversed(written.get(name, ()))
    return [name for name, is_source in seen.items() if is_source]


def _chain(members: list[Elementwise], index: Index) -> Chain:
    sources, last = _sources(members, index), members[-1]
    registers = {name: number for number, name in enumerate(sources + [op.outputs[0] for op in members])}
    parts = [_as_affine(op, index) for op in members]
    program: list[Instruction] = [op.instruction([registers[name] for name in op.inputs]) for op in parts]
    return Chain(
        program=tuple(program),
        names=tuple(op.type for op in members),
        result=index.graph.dtypes[last.outputs[0]],
        least_rank=max(op.least_rank for op in parts),
        name=last.name,
        inputs=tuple(sources),
        outputs=last.outputs,
    )
