"""Cuts an op list into stages. This needs no shapes, so it is done once, for all threads.

A stage is either a segment, which is planned as a whole and runs in one C call, or one operator that runs on NumPy.
A segment ends before such an operator, and before one whose shapes depend on values that the segment computes.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..graph.dtypes import BOOL, INT32, INT64, MOVABLE
from ..graph.graph import TensorInfo
from ..ops.base import Operator, OpGraph
from ..ops.control import If
from ..ops.elementwise.maps import ON_SIZES, Cast, Elementwise
from ..ops.movement.copies import Concat
from ..ops.movement.views import Identity, View

SMALL_INPUT = 16  # integer inputs of up to this many elements may steer planning


@dataclass(eq=False)
class Stage:
    native: bool
    nodes: list[int] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    shape_tensors: set[str] = field(default_factory=set)  # the tensors whose elements planning must know
    dead: list[str] = field(default_factory=list)  # the tensors that no later stage reads
    repeats: bool = False  # it lies in a loop's body


def has_kernel(op: Operator, graph: OpGraph) -> bool:
    return op.has_kernel(*[graph.dtypes[name] if name else None for name in op.inputs])


def shape_operands(op: Operator) -> list[str]:
    return [op.inputs[index] for index in op.shape_inputs if index < len(op.inputs) and op.inputs[index]]


def _is_small(info: TensorInfo) -> bool:
    if info.dtype.kind not in "iub" or info.shape is None:
        return False
    return math.prod(size if isinstance(size, int) else SMALL_INPUT + 1 for size in info.shape) <= SMALL_INPUT


class _Scheduler:
    def __init__(self, graph: OpGraph, repeats: bool) -> None:
        self.graph = graph
        self.changing = {info.name for info in graph.inputs if repeats}  # their elements may differ in each round
        self.stages = [Stage(native=True)]
        # The tensors that planning can work out, if it reads the small ones among the segment's inputs.
        self.derivable = {*graph.constants, *(info.name for info in graph.inputs if _is_small(info))}
        self.producers: dict[str, Operator] = {}  # within the current segment

    def add(self, index: int, op: Operator) -> None:
        needed = [name for name in shape_operands(op) if name not in self.derivable]
        if not all(map(self._derive_from_inputs, needed)):
            self._start(native=True)
            self.derivable.update(needed)
        if not self._can_plan(op, self.graph):
            self.derivable.difference_update(op.outputs)
            self._start(native=False)
        self.stages[-1].nodes.append(index)
        self.producers.update(dict.fromkeys(op.outputs, op))
        if not self.stages[-1].native:
            self._start(native=True)

    def _start(self, native: bool) -> None:
        self.stages.append(Stage(native))
        self.producers = {}

    def _derive_from_inputs(self, name: str) -> bool:
        """Whether a shape operand is one of the segment's inputs, or follows from integer ones no larger than it."""
        found, pending = set(), [name]
        while pending:
            source = pending.pop()
            if source in found or source in self.derivable or not source:
                continue
            found.add(source)
            op = self.producers.get(source)
            if op is None and source != name and self.graph.dtypes[source].kind not in "iu":
                return False
            if op and not (isinstance(op, View | Identity | Cast | Elementwise | Concat) and self._may_fold(op)):
                return False
            pending += op.inputs if op else ()
        self.derivable |= found
        return True

    def _may_fold(self, op: Operator) -> bool:
        """C replays only plain integer arithmetic. What else changes with the round is left to a kernel."""
        changing = [position for position, name in enumerate(op.inputs) if name in self.changing]
        if not changing or not has_kernel(op, self.graph):
            return True
        dtypes = [self.graph.dtypes[name] for name in (op.inputs[0], op.outputs[0])]
        if not {INT32, INT64, BOOL}.issuperset(dtypes):
            return False
        if isinstance(op, Elementwise):
            return op.function in ON_SIZES or dtypes[0] == BOOL
        if isinstance(op, Cast):
            return dtypes[0] == BOOL or dtypes[1] != BOOL
        return isinstance(op, Concat) or (op.moves_elements and changing == [0])

    def _can_plan(self, op: Operator, graph: OpGraph) -> bool:
        """Also notes whether the outputs are derivable."""
        if op.reads_elements and not self.changing.isdisjoint(op.inputs):
            self.changing.update(op.outputs)
        if not self.derivable.issuperset(shape_operands(op)):
            return False
        if isinstance(op, If):
            return self._can_inline(op)
        if not op.deterministic or op.data_dependent:
            return False
        known = not op.reads_elements or (self.derivable.issuperset(filter(None, op.inputs)) and self._may_fold(op))
        if known and op.computes and all(graph.dtypes[name] in MOVABLE for name in op.inputs + op.outputs if name):
            self.derivable.update(op.outputs)
            return True
        return has_kernel(op, graph)

    def _can_inline(self, op: If) -> bool:
        for branch in op.branches:
            self.derivable.update(branch.constants)
            movable = all(info.dtype in MOVABLE for info in branch.inputs + branch.outputs)
            if not movable or not all(self._can_plan(inner, branch) for inner in branch.nodes):
                return False
        for position, name in enumerate(op.outputs):
            if all(branch.outputs[position].name in self.derivable for branch in op.branches):
                self.derivable.add(name)
        return True


def _mark_shape_tensors(nodes: Iterable[Operator], graph: OpGraph, shape_tensors: set[str]) -> None:
    for op in reversed(list(nodes)):
        if isinstance(op, If):
            for branch in op.branches:
                pairs = zip(branch.outputs, op.outputs, strict=True)
                shape_tensors.update(inner.name for inner, outer in pairs if outer in shape_tensors)
                _mark_shape_tensors(branch.nodes, branch, shape_tensors)
        elif not has_kernel(op, graph) or not shape_tensors.isdisjoint(op.outputs):
            shape_tensors.update(op.outputs, filter(None, op.inputs) if op.reads_elements else ())
        shape_tensors.update(shape_operands(op))


def schedule(graph: OpGraph, repeats: bool = False) -> list[Stage]:
    """A graph `repeats` if it lies in a loop that runs on the CPU."""
    scheduler = _Scheduler(graph, repeats)
    for index, op in enumerate(graph.nodes):
        scheduler.add(index, op)
    for stage in scheduler.stages:
        stage.repeats = repeats
    return _connect([stage for stage in scheduler.stages if stage.nodes], graph)


def one_by_one(graph: OpGraph) -> list[Stage]:
    """The schedule without plans: each operator is a stage."""
    return _connect([Stage(native=False, nodes=[index]) for index in range(len(graph.nodes))], graph)


def _connect(stages: list[Stage], graph: OpGraph) -> list[Stage]:
    live = {info.name for info in graph.outputs}
    for stage in reversed(stages):
        nodes = [graph.nodes[index] for index in stage.nodes]
        written = dict.fromkeys(name for op in nodes for name in op.outputs if name)
        read = dict.fromkeys(name for op in nodes for name in op.inputs if name and name not in graph.constants)
        stage.inputs = [name for name in read if name not in written]
        stage.outputs = [name for name in written if name in live]
        stage.dead = [name for name in stage.inputs if name not in live]
        live.update(stage.inputs)
        if stage.native:
            _mark_shape_tensors(nodes, graph, stage.shape_tensors)
    return stages
