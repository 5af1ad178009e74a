"""A model made ready for generation. Its graphs are cut from the predictor's, and share its weights."""

from collections.abc import Sequence

import numpy as np

from ..compiler import CompiledModel
from ..errors import InputError, ModelError
from ..graph.graph import TensorInfo
from ..ops.base import OpGraph
from ..passes.selections import keep_last_row
from ..passes.variants import split_off_products, with_input_fixed, with_outputs
from ..state.pairs import StatePairs
from .caches import is_cross_cache, routes_to
from .layout import DecoderLayout
from .limits import configured_positions, follows_length, table_positions, vocabulary_size
from .token_inputs import TokenInput, fixed_length, token_input

PIECE = 256  # tokens of a prompt in one run: enough to hide the reading of the weights behind the arithmetic


class Decoder:
    """`step` reads tokens. Before it, `setup` computes what depends on the feeds alone, and a merged decoder's `first`
    reads the prompt. `piece` is the most tokens that one step may take, and None for any number.
    """

    @staticmethod
    def of(model: CompiledModel) -> "Decoder":
        found: Decoder = model.derived.get(Decoder) or model.derived.setdefault(Decoder, Decoder(model))
        return found

    def __init__(self, model: CompiledModel) -> None:
        layout = self.layout = DecoderLayout(model.graph, model.unused_inputs)
        # A model without a cache, and with a fixed length, has its tokens at the start of a padded row.
        self.padded = not layout.pairs and fixed_length(layout.ids) is not None
        first = self._cut(model.graph, False, [*layout.pairs, *layout.cross_pairs]) if layout.branch else None
        step = self._cut(model.graph, True, list(layout.pairs))
        setup, step = split_off_products(step, [*layout.others, *layout.cross_pairs.values()])
        self.first, self.setup = (graph and StatePairs(model, {}, graph) for graph in (first, setup))
        self.step = StatePairs(model, layout.pairs, step)
        self.token_inputs = self._token_inputs(step)
        self._positions = [info.name for info in self._inputs("positions")]
        self.piece = self._piece(step)
        self.vocabulary = vocabulary_size(step, layout.ids.name, layout.logits)
        self.context = self._context(step, model)
        if 2 * (fixed_length(layout.logits) or self.vocabulary or 0) < (self.vocabulary or 0):
            raise ModelError(
                f"This is no language model: it knows {self.vocabulary} tokens, but its output "
                f"{layout.logits.name!r} is {layout.logits.describe()}."
            )

    def check_length(self, length: int) -> None:
        if self.context is not None and length > self.context:
            raise InputError(
                f"The text has {length} tokens, but the model's context holds {self.context}. "
                "Shorten the prompt, or ask for fewer new tokens."
            )

    def _cut(self, graph: OpGraph, cached: bool, caches: Sequence[str]) -> OpGraph:
        """The graph that gives the logits and these caches. No more of the logits is computed than their last row."""
        if self.layout.branch:
            flag = self.layout.inputs[self.layout.branch]
            graph = with_input_fixed(graph, flag.name, np.full([1] * len(flag.shape or ()), cached, flag.dtype))
        graph = with_outputs(graph, [self.layout.logits.name, *caches])
        if not self.padded:
            keep_last_row(graph)
        return graph

    def _token_inputs(self, step: OpGraph) -> dict[str, TokenInput]:
        layout, producers = self.layout, {name: op for op in step.nodes for name in op.outputs}
        changes = [routes_to(output, producers).get(name, set()) for output, name in layout.pairs.items()]
        rolls = bool(changes) and all(change == {"append"} for change in changes)
        roles = {name: role for name, role in layout.roles.items() if role != "branch"}
        return {name: token_input(role, layout.inputs[name], layout.ids, rolls) for name, role in roles.items()}

    def _piece(self, step: OpGraph) -> int | None:
        layout = self.layout
        if layout.pairs and (length := fixed_length(layout.ids) or 1) > 1:
            raise ModelError(
                f"The input {layout.ids.name!r} takes exactly {length} tokens, so it cannot take one new token. "
                "Export the model with that axis open, or of size 1."
            )
        # The half of an encoder-decoder model that takes a past is traced with one token, and may lack a causal mask.
        if any(map(is_cross_cache, layout.others)) or 1 in map(fixed_length, self._inputs("ids", "positions")):
            return 1
        return None if follows_length(step, self._positions) else PIECE

    def _context(self, step: OpGraph, model: CompiledModel) -> int | None:
        sized = self._inputs("mask", "ids") if self.padded else self._inputs("mask")
        limits = [table_positions(step, self._positions), *map(fixed_length, sized)]
        if any(limits) or not model.sources:
            return min(filter(None, limits), default=None)
        return configured_positions(model.sources[0].path, self.vocabulary)

    def _inputs(self, *roles: str) -> list[TensorInfo]:
        return [self.layout.inputs[name] for name, role in self.layout.roles.items() if role in roles]
