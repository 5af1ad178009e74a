"""One thread's copies of a model's operators, each with its own shape cache."""

import dataclasses
from functools import partial

from ..graph.tracing import replayed
from ..ops.base import Operator, OpGraph, ShapeCache, Signature
from .plans import Replay
from .schedule import Stage


class ThreadOperators(dict[Operator, Operator]):
    """Each copy is made when it is first needed, so a thread that finds its plans makes none."""

    def __init__(self) -> None:
        self.last_plans: dict[Stage, Replay] = {}

    def __missing__(self, op: Operator) -> Operator:
        return self.setdefault(op, op.replaced(shape_cache=ShapeCache()))

    def for_users(self, graph: OpGraph) -> list[Operator]:
        """Copies that also show the shapes of the plans that ran in their place."""
        shown = []
        for op in graph.nodes:
            subgraphs = [dataclasses.replace(inner, nodes=self.for_users(inner)) for inner in op.subgraphs]
            shown.append(self[op].with_subgraphs(subgraphs).replaced(planned_signature=partial(self._planned, op)))
        return shown

    def _planned(self, op: Operator) -> Signature | None:
        for plan in list(self.last_plans.values()):
            if op in plan.trace.operators:
                return Signature(*[replayed(part, plan.values) for part in plan.trace.operators[op].signature])
        return None
