"""A small pattern matcher over a graph's producers.

A pattern is an `Op`, a `Scalar`, a number (a constant of one element with that value), a string (any tensor, the
same one wherever the string repeats), or a list (any one of its patterns).
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..graph.dtypes import FLOAT32, Array
from ..ops.base import Operator, OpGraph

COMMUTATIVE = ("Add", "Mul")


class Scalar(NamedTuple):
    """Any float32 constant of one element."""

    label: str


class Op:
    """An operator of this type with exactly these operands."""

    def __init__(self, kind: str, *operands: Pattern, label: str = "") -> None:
        self.kind, self.operands, self.label = kind, operands, label


Pattern: TypeAlias = "Op | Scalar | float | str | list[Any]"


class Match(NamedTuple):
    found: dict[str, Any]  # by label: a tensor's name, a scalar's value or an operator
    ops: tuple[Operator, ...]
    rank: int  # the highest among the scalars, which broadcasting passes on to the result

    def bound(self, label: str, value: Any) -> Iterator[Match]:
        if self.found.get(label, value) == value:
            yield self._replace(found=self.found | {label: value})


class Index:
    """Who writes and who reads each tensor. A graph's output counts as a reader."""

    def __init__(self, graph: OpGraph) -> None:
        self.graph = graph
        self.producers = {name: op for op in graph.nodes for name in op.outputs}
        self.readers = Counter([name for op in graph.nodes for name in op.inputs] + [o.name for o in graph.outputs])

    def constant(self, name: str) -> Array | None:
        constant = self.graph.constants.get(name)
        return constant if isinstance(constant, np.ndarray) else None

    def scalar(self, name: str) -> Array | None:
        constant = self.constant(name)
        return constant if constant is not None and constant.size == 1 and constant.dtype == FLOAT32 else None

    def matches(self, pattern: Pattern, op: Operator) -> Iterator[Match]:
        """The matches that end in this operator, and whose inner results nothing else reads."""
        for match in self._match(pattern, op.outputs[0], Match({}, (), 0)):
            inner = Counter(name for member in set(match.ops) for name in member.inputs)
            if all(member is op or inner[member.outputs[0]] == self.readers[member.outputs[0]] for member in match.ops):
                yield match

    def _match(self, pattern: Pattern, name: str, match: Match) -> Iterator[Match]:
        if isinstance(pattern, str):
            yield from match.bound(pattern, name)
        elif isinstance(pattern, list):
            for alternative in pattern:
                yield from self._match(alternative, name, match)
        elif isinstance(pattern, Op):
            op = self.producers.get(name)
            if op and op.type == pattern.kind and len(op.inputs) == len(pattern.operands):
                match = match._replace(ops=(*match.ops, op), rank=max(match.rank, getattr(op, "least_rank", 0)))
                for labelled in match.bound(pattern.label, op) if pattern.label else [match]:
                    for operands in (op.inputs, op.inputs[::-1])[: 1 + (pattern.kind in COMMUTATIVE)]:
                        yield from self._match_all(pattern.operands, operands, labelled)
        elif (scalar := self.scalar(name)) is not None:
            match = match._replace(rank=max(match.rank, scalar.ndim))
            if isinstance(pattern, Scalar):
                yield from match.bound(pattern.label, scalar.item())
            elif math.isclose(scalar.item(), pattern, rel_tol=2e-7):
                yield match

    def _match_all(self, patterns: Sequence[Pattern], names: Sequence[str], match: Match) -> Iterator[Match]:
        if not patterns:
            yield match
            return
        for partial in self._match(patterns[0], names[0], match):
            yield from self._match_all(patterns[1:], names[1:], partial)


def rewrite(graph: OpGraph, rules: Sequence[tuple[Op, Callable[[Match], Operator | None]]]) -> None:
    """Replaces float32 patterns by the operators that their rules build, from the last node to the first."""
    types = [op.type for op in graph.nodes]
    present, by_type = set(types), defaultdict(list)
    for rule in rules:
        if _may_match(rule[0], present):
            by_type[rule[0].kind].append(rule)
    if not by_type:
        return
    index = Index(graph)
    absorbed: set[Operator] = set()
    for position in reversed(range(len(graph.nodes))):
        op, fitting = graph.nodes[position], by_type.get(types[position])
        if not fitting or op in absorbed or graph.dtypes[op.outputs[0]] != FLOAT32:
            continue
        built = ((build(match), match) for pattern, build in fitting for match in index.matches(pattern, op))
        for fused, match in built:
            if fused:
                graph.nodes[position] = fused.replaced(name=op.name, outputs=op.outputs)
                absorbed.update(match.ops)
                break


def _may_match(pattern: Pattern, types: set[str]) -> bool:
    """Most patterns need a type of operator that a given model lacks."""
    if isinstance(pattern, Op):
        return pattern.kind in types and all(_may_match(operand, types) for operand in pattern.operands)
    return not isinstance(pattern, list) or any(_may_match(alternative, types) for alternative in pattern)


def product(a: Pattern, b: Pattern, c: Pattern) -> list[Op]:
    """Three factors, in every grouping."""
    return [Op("Mul", Op("Mul", x, y), z) for x, y, z in ((a, b, c), (a, c, b), (b, c, a))]


def divided(operand: Pattern, divisor: float) -> list[Op]:
    return [Op("Div", operand, divisor), Op("Mul", operand, 1 / divisor)]
