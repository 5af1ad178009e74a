"""A copy of a graph whose layers run on the real tokens alone, which lie end to end."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from ..graph.dtypes import INT64, Array
from ..graph.graph import TensorInfo
from ..graph.value import Packed
from ..ops.base import Operator, OpGraph
from ..ops.elementwise.maps import Chain, Elementwise
from ..ops.movement.copies import Gather
from ..ops.movement.views import Flatten
from ..ops.products.matmul import Linear
from ..ops.reductions.normalization import Normalize
from ..runtime.session import Model

PADDING_COST = 0.12  # of a real token's, where only attention and the copies around it see the padding


class PackedGraph:
    """`token_rows` names the tensors of [items, tokens, channels] whose padding may hold copies of real rows.

    A linear layer packs its input to [1, real tokens, channels], and what works row by row keeps that form. Any other
    reader, such as attention, gets the padded form back.
    """

    segment_type = None  # the place's own

    def __init__(self, original: OpGraph, token_rows: Collection[str]) -> None:
        self.graph = graph = replace(original, nodes=[], dtypes=dict(original.dtypes))
        self._real, self._places = self._new_name("real_tokens", INT64), self._new_name("token_places", INT64)
        graph.inputs = [*graph.inputs, TensorInfo(self._real, INT64, None), TensorInfo(self._places, INT64, None)]
        self._packed: dict[str, str] = {}
        self._only_packed: set[str] = set()
        for op in original.nodes:
            if self._works_on_rows(op, token_rows):
                inputs = tuple(self._pack(name) if name in token_rows else name for name in op.inputs)
                self._packed[op.outputs[0]] = self._new_name(op.outputs[0])
                self._only_packed.add(op.outputs[0])
                graph.nodes.append(op.replaced(inputs=inputs, outputs=(self._packed[op.outputs[0]],)))
                continue
            self._unpack(op.inputs)
            graph.nodes.append(op.replaced())
        self._unpack([info.name for info in graph.outputs])

    @classmethod
    def for_lengths(cls, model: Model, token_rows: frozenset[str], lengths: Array) -> PackedGraph | None:
        """None if the copies would cost more than the padding."""
        if not token_rows or lengths.mean() > (1 - PADDING_COST / 2) * lengths.max():
            return None
        key = cls, token_rows
        found: PackedGraph = model.derived.get(key) or model.derived.setdefault(key, cls(model.graph, token_rows))
        return found

    def index_feeds(self, lengths: Array) -> dict[str, Array]:
        """An item's padding repeats its last token."""
        positions = np.arange(lengths.max())
        places = (lengths.cumsum() - lengths)[:, None] + np.minimum(positions, lengths[:, None] - 1)
        return {self._real: np.flatnonzero(positions < lengths[:, None])[None], self._places: places}

    def _works_on_rows(self, op: Operator, token_rows: Collection[str]) -> bool:
        if not isinstance(op, Linear | Normalize | Elementwise | Chain) or len(op.outputs) != 1:
            return False
        others = [self.graph.constants.get(name) for name in op.inputs if name and name not in token_rows]
        same_for_all = all(isinstance(each, Packed) or (each is not None and each.ndim <= 1) for each in others)
        gains = isinstance(op.inputs[1:] and self.graph.constants.get(op.inputs[1]), Packed)
        return op.outputs[0] in token_rows and same_for_all and (gains or not self._only_packed.isdisjoint(op.inputs))

    def _pack(self, name: str) -> str:
        if name not in self._packed:
            self._packed[name] = self._new_name(name)
            self._add_gather(name, self._real, self._packed[name])
        return self._packed[name]

    def _unpack(self, names: Iterable[str]) -> None:
        for name in filter(self._only_packed.__contains__, names):
            self._only_packed.remove(name)
            self._add_gather(self._packed[name], self._places, name)

    def _add_gather(self, source: str, indices: str, target: str) -> None:
        rows = self._new_name(source)
        self.graph.nodes.append(Flatten(axis=2, name=rows, inputs=(source,), outputs=(rows,)))
        self.graph.nodes.append(Gather(name=target, inputs=(rows, indices), outputs=(target,)))

    def _new_name(self, stem: str, dtype: np.dtype | None = None) -> str:
        name = self.graph.unused_name(stem)
        self.graph.dtypes[name] = self.graph.dtypes[stem] if dtype is None else dtype
        return name
