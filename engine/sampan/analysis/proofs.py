"""Proofs for a model's batches. Each is traced once, and replayed for all the sizes that pass its guards."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..errors import BUGS, OperandError, internal_error
from ..graph.dtypes import Array
from ..graph.lod import Level
from ..graph.shapes import Shape
from ..graph.tracing import Tape, replayed
from ..graph.value import Value
from ..runtime.schedule import schedule
from ..runtime.session import Model
from .bounds import Bounds
from .factors import ITEMS, SHARED, TOKENS, Factor, Factors, Unproved, merged, roles, shared, sizes
from .passage import Batch
from .tensors import TensorPair
from .walk import Walk

MOST_PROOFS = 32
ROWS_OF = "rows of "  # with an input's name, the role of its rows
_TURNS: dict[int, threading.Lock] = {}  # by process, since a fork may copy one that is held


class Padding(NamedTuple):
    filler: float  # math.nan stands for any values
    is_mask: bool  # every real token of the batch has a 1


class Extent(NamedTuple):
    """One input, of a batch or of an item."""

    shape: Shape
    offsets: Level | None = None  # its LoD, of one level
    padding: Padding | None = None  # of a batch's input, if shorter items are padded along the second axis

    @property
    def entries(self) -> int:
        """Its sequences if it has a LoD, and else its rows."""
        return self.shape[0] if self.offsets is None else len(self.offsets) - 1


class ItemSlice(NamedTuple):
    """Where an item's result lies in an output of the batch."""

    factors: list[Factor]
    shape: Shape
    lod_of: str | None  # the input whose LoD it has

    def take(self, output: Array, first: int, inputs: Mapping[str, Extent]) -> Array:
        """`first` counts the batch's entries before the item's."""
        index: Any = []
        for role, _, size in self.factors:
            offsets = inputs[role.removeprefix(ROWS_OF)].offsets if role.startswith(ROWS_OF) else None
            start = offsets[first] if offsets else first if role == ITEMS else 0
            index.append(slice(start, start + size))
        part = output.reshape([factor.whole for factor in self.factors])[(*index, ...)].reshape(self.shape)
        return part.copy() if roles(self.factors) <= {SHARED, TOKENS} else part  # no two items share memory


class Relation(NamedTuple):
    """What is proved of an item in its batch."""

    slices: dict[str, ItemSlice]  # of each output
    token_rows: frozenset[str]  # the tensors with a row for each token, whose padding may hold copies of real rows
    by_rows: bool  # each output's first axis counts the items, and no other depends on the batch


class _Proof(NamedTuple):
    key: Hashable
    tape: Tape
    relation: Relation | None


class BatchProofs:
    """Any number of threads may ask at once."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._declared = {info.name: info.shape or () for info in model.graph.inputs}
        self._proofs: list[_Proof] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchProofs, (self._model,)

    def relate(self, batch: Mapping[str, Extent], item: Mapping[str, Extent]) -> Relation | None:
        """None unless each of the item's results is proved to lie in the batch's.

        The batch's inputs are its items' inputs, joined along the first axis.
        """
        key, leaves = self._describe(batch, item)
        with _TURNS.setdefault(os.getpid(), threading.Lock()):  # or each worker would prove the first batch
            for proof in self._proofs:
                if proof.key == key and (values := proof.tape.replay(leaves)) is not None:
                    break
            else:
                proof = self._prove(key, leaves)
                self._proofs, values = [proof, *self._proofs[: MOST_PROOFS - 1]], proof.tape.values
        if not proof.relation:
            return None
        slices = {
            name: ItemSlice([Factor(*replayed(tuple(f), values)) for f in factors], replayed(shape, values), lod_of)
            for name, (factors, shape, lod_of) in proof.relation.slices.items()
        }
        return proof.relation._replace(slices=slices)

    def _describe(self, batch: Mapping[str, Extent], item: Mapping[str, Extent]) -> tuple[Any, list[Any]]:
        """What a proof holds fixed, and what it traces, in the order in which `_inputs` takes them."""
        key = []
        leaves: list[Any] = []
        for name, declared in self._declared.items():
            whole, alone = batch[name], item[name]
            leaves += whole.entries, alone.entries
            owner = next(
                (other for other in self._declared if whole.offsets and batch[other].offsets == whole.offsets), None
            )
            if owner:
                leaves += whole.shape[0], alone.shape[0], whole.offsets, alone.offsets
            axes: list[Any] = []
            for axis, (size, own) in enumerate(zip(whole.shape, alone.shape, strict=True)):
                if axis and size != own:
                    axes.append(whole.padding)
                    leaves += size, own
                elif axis:
                    fixed = size <= 1 or (axis < len(declared) and isinstance(declared[axis], int))
                    axes.append(size if fixed else None)
                    leaves += [] if fixed else [size]
            key.append((name, owner, axes))
        return key, leaves

    def _prove(self, key: Any, leaves: list[Any]) -> _Proof:
        graph, tape = self._model.graph, Tape()
        symbols = iter([tape.input(leaf) for leaf in leaves])
        deciding = {name for stage in schedule(graph) for name in stage.shape_tensors}
        try:
            batch, tensors = self._inputs(key, symbols)
            padded = [axis for tensor in tensors.values() for axis in tensor.axes or () if TOKENS in roles(axis)]
            with np.errstate(all="ignore"):
                outputs = Walk(batch, tensors, deciding).through(graph)
                token_rows = frozenset(name for name in tensors if padded and tensors[name].has_token_rows(padded[0]))
            slices = {info.name: _item_slice(out, batch) for info, out in zip(graph.outputs, outputs, strict=True)}
        except (Unproved, OperandError):
            return _Proof(key, tape, None)
        except BUGS as cause:
            raise internal_error("to prove what may share a batch", cause) from cause
        return _Proof(key, tape, Relation(slices, token_rows, all(out.has_item_rows for out in outputs)))

    def _inputs(self, key: Any, symbols: Iterator[Any]) -> tuple[Batch, dict[str, TensorPair]]:
        known: list[Factor] = []

        def factor(role: str, whole: int, alone: int) -> Factor:
            """Equal sizes get one symbol, so that their products are seen to be equal."""
            new = Factor(role, whole, alone)
            known.append(next((old for old in known if old == new), new))
            return known[-1]

        lods: dict[str, tuple[Factor, Level, Level]] = {}
        inputs = {}
        for name, owner, later_axes in key:
            axes: list[Factors] = [(factor(ITEMS, next(symbols), next(symbols)),)]
            bounds = None
            if axes[0] != (known[0],):
                raise Unproved
            if owner:
                rows = Factor(ROWS_OF + owner, next(symbols), next(symbols))
                rows, *levels = lods.setdefault(rows.role, (rows, next(symbols), next(symbols)))
                axes = [(rows,)]
            for size in later_axes:
                if isinstance(size, Padding):
                    axes.append((factor(TOKENS, next(symbols), next(symbols)),))
                    real = 1 if size.is_mask else np.nan
                    bounds = Bounds.of([real, size.filler], [real, size.filler])
                else:
                    axes.append(shared(size) if size is not None else (factor(SHARED, *[next(symbols)] * 2),))
            dtype = self._model.graph.dtypes[name]
            whole, alone = (Value(tuple(sizes(factors)[run] for factors in axes), dtype) for run in (0, 1))
            if owner:
                whole.lod, alone.lod = ((level,) for level in levels)
            if whole.size == 0 or alone.size == 0:
                raise Unproved
            inputs[name] = TensorPair(whole, alone, axes, True, bounds)
        return Batch(known[0], lods, TOKENS in roles(known)), inputs


def _item_slice(output: TensorPair, batch: Batch) -> ItemSlice:
    has_lod = bool(output.whole.lod or output.alone.lod)
    if not output.agrees or output.axes is None or (has_lod and not batch.has_own_lod(output)):
        raise Unproved
    lod_of = output.axes[0][0].role.removeprefix(ROWS_OF) if has_lod else None
    return ItemSlice(list(merged(output.axes)), output.alone.shape, lod_of)
