"""What each input and output of a decoder is for, by the names that exporters give them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError, ModelError, suggestion
from ..feeds import FeedChecker
from ..graph.dtypes import Array, kind_of
from ..graph.graph import TensorInfo
from ..ops.base import OpGraph
from .caches import cache_key, is_cross_cache, pair_caches

IDS = ("decoder_input_ids", "input_ids", "ids", "tokens", "token_ids")
ROLES = {
    "mask": ("attention_mask", "attn_mask", "causal_mask", "mask"),
    "positions": ("position_ids", "cache_position", "positions", "input_pos"),
    "start": ("past_sequence_length", "start_pos", "offset"),
    "one": ("num_logits_to_keep", "logits_to_keep"),
    "branch": ("use_cache_branch",),
}
ENCODED = ("encoder_hidden_states", "encoder_outputs", "encoder_output", "last_hidden_state", "hidden_states")
_NO_LOGITS = re.compile(r"hidden|last_state|pooler|embed|attentions|present")
_SPARE_OUTPUTS = re.compile(r"present|logits|attentions|hidden|pooler")  # of an encoder or a first decoder


class DecoderLayout:
    """`roles` has the inputs that follow from the tokens, `pairs` the state, and `others` the inputs that stay."""

    def __init__(self, graph: OpGraph, unused_inputs: Sequence[str]) -> None:
        self.inputs, self._unused = {info.name: info for info in graph.inputs}, unused_inputs
        self.ids = _ids(self.inputs)
        # Beside `decoder_input_ids`, transformers gives the plain name to the encoder's mask.
        plain = self.inputs.get("attention_mask") if self.ids.name == "decoder_input_ids" else None
        self._encoder_mask = self.inputs.get("encoder_attention_mask", plain)
        own = [name for name, info in self.inputs.items() if info is not self._encoder_mask]
        self.roles = {self.ids.name: "ids"}
        for role, names in ROLES.items():
            self.roles |= {name: role for name in own if name.removeprefix("decoder_") in names}
        free = [name for name in self.inputs if name not in self.roles and name not in ENCODED]
        pairs = pair_caches(graph, free)
        self.logits = _logits([info for info in graph.outputs if info.name not in pairs])
        self.pairs = {output: name for output, name in pairs.items() if not is_cross_cache(name)}
        self.branch = next((name for name, role in self.roles.items() if role == "branch"), None)
        # A merged decoder computes these in its first run, and returns placeholders for them afterwards.
        self.cross_pairs = {output: name for output, name in pairs.items() if self.branch and is_cross_cache(name)}
        taken = {*self.roles, *self.pairs.values(), *self.cross_pairs.values()}
        self.others = {name: info for name, info in self.inputs.items() if name not in taken}

    def checked_feeds(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """A value for each of the `others`."""
        if not isinstance(feeds, Mapping):
            raise InputError(f"feeds must map input names to arrays, and cannot be a {type(feeds).__name__}.")
        names = {name: self._input_for(name) for name in feeds}
        has_encoder = any(name in ENCODED or is_cross_cache(name) for name in self.others)
        for name in [name for name, found in names.items() if not found and name not in self._unused]:
            if name in self.inputs:
                hint = f" The encoder's mask is '{self._encoder_mask.name}'." if self._encoder_mask else ""
                raise InputError(f"generate sets the input {name!r} itself, so feeds must not have it.{hint}")
            if not has_encoder or not (name in ENCODED or _SPARE_OUTPUTS.search(str(name))):
                hint = suggestion(name, self.others) if self.others else "It needs no feeds."
                raise InputError(f"The model has no input {name!r}. {hint}")
        given = {found: feeds[name] for name, found in names.items() if found}
        arrays = FeedChecker([self.others[name] for name in given], ()).arrays(given)
        self._add_encoder_mask(arrays)
        self._check_complete(arrays)
        return arrays

    def _input_for(self, name: Any) -> str | None:
        """An encoder's outputs keep their own names."""
        if name in self.others or not isinstance(name, str):
            return name if name in self.others else None
        if name in ENCODED:
            return next((other for other in ENCODED if other in self.others), None)
        same = (other for other in self.others if cache_key(other) == cache_key(name))
        return next(same, None) if is_cross_cache(name) else None

    def _add_encoder_mask(self, arrays: dict[str, Array]) -> None:
        """All ones, unless it is given."""
        mask, lengths = self._encoder_mask, {}
        for name, array in arrays.items():
            is_ids = name.endswith("input_ids") or (mask is not None and name == mask.name)
            rank, axis = (2, 1) if is_ids else (3, 1) if name in ENCODED else (4, 2) if is_cross_cache(name) else (0, 0)
            if rank and array.ndim == rank:
                if len(array) != 1:
                    raise InputError(f"generate makes one sequence, but {name!r} holds a batch of {len(array)}.")
                lengths[name] = array.shape[axis]
        if mask is None or not lengths:
            return
        first, length = next(iter(lengths.items()))
        for name in (name for name in lengths if lengths[name] != length):
            raise InputError(f"{first!r} has {length} positions of the encoder, but {name!r} has {lengths[name]}.")
        arrays.setdefault(mask.name, np.ones((1, length), mask.dtype))

    def _check_complete(self, arrays: Mapping[str, Array]) -> None:
        missing = [name for name in self.others if name not in arrays]
        for name in sorted(missing, key=lambda name: (not is_cross_cache(name), name not in ENCODED))[:1]:
            if is_cross_cache(name):
                way_out = (
                    "It is a cross-attention cache, which this file does not compute. Load the merged decoder, or "
                    "pass as feeds what the encoder or the decoder without a past has returned."
                )
            elif name in ENCODED:
                way_out = "Run the encoder, and pass its outputs as feeds."
            else:
                way_out = "Pass it in feeds. If it changes from token to token, write the loop with predictor.stream."
            raise InputError(f"No value is given for the input {name!r} ({self.others[name].describe()}). {way_out}")


def _ids(inputs: Mapping[str, TensorInfo]) -> TensorInfo:
    reserved = {"encoder_attention_mask", *(name for names in ROLES.values() for name in names)}
    integers = [name for name, info in inputs.items() if info.dtype.kind in "iu" and name not in reserved]
    for name in [name for name in IDS if name in integers] or integers * (len(integers) == 1):
        return inputs[name]
    raise ModelError(f"generate needs an integer input for token ids, such as 'input_ids'. {_listed(inputs, 'takes')}")


def _logits(outputs: Sequence[TensorInfo]) -> TensorInfo:
    real = [info for info in outputs if kind_of(info.dtype) == "f"]
    named = sorted((info for info in real if "logits" in info.name.lower()), key=lambda info: info.name != "logits")
    for info in named or real[:1]:
        if named or not _NO_LOGITS.search(info.name):
            return info
    has = _listed([info.name for info in outputs], "gives")
    raise ModelError(f"generate needs the output 'logits', so export the model with its language-model head. {has}")


def _listed(names: Iterable[str], verb: str) -> str:
    quoted = list(map(repr, names))
    return f"This one {verb} {', '.join(quoted[:4]) or 'nothing else'}{', ...' if len(quoted) > 4 else '.'}"
