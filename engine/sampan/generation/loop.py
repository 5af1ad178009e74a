"""`generate`: the checks of its arguments, and the loop."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from ..errors import ConfigError, InputError
from ..feeds import as_array
from ..predictor import Feeds, Predictor
from .decoder import Decoder
from .reader import Reader
from .sampling import Chooser, chooser, is_count


def generate(
    predictor: Predictor,
    ids: Any,
    max_new_tokens: int | None = None,
    *,
    stop: int | Iterable[int] = (),
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    feeds: Feeds | None = None,
) -> Iterator[int]:
    """Yields the ids that follow the prompt `ids`, up to `max_new_tokens` of them, or up to and with one in `stop`.

    It takes the likeliest token, unless `temperature`, `top_k` or `top_p` asks for sampling. `feeds` has the model's
    other inputs, such as what an encoder's run has returned.
    """
    if not isinstance(predictor, Predictor):
        raise ConfigError(f"generate takes a predictor from sampan.load, not {type(predictor).__name__}.")
    if max_new_tokens is not None and not is_count(max_new_tokens):
        raise ConfigError(f"max_new_tokens must be a whole number of 0 or more, not {max_new_tokens!r}.")
    choose, stops, decoder = chooser(temperature, top_k, top_p, seed), _stops(stop), Decoder.of(predictor._model)
    prompt = _prompt(ids, decoder.vocabulary)
    decoder.check_length(len(prompt))
    reader = Reader(predictor, decoder, decoder.layout.checked_feeds({} if feeds is None else feeds))
    return _tokens(reader, prompt, max_new_tokens, stops, choose)


def _tokens(reader: Reader, unread: list[int], count: int | None, stops: set[int], choose: Chooser) -> Iterator[int]:
    for _ in itertools.count() if count is None else range(count):
        token = choose(reader.read(unread))
        yield token
        if token in stops:
            return
        unread = [token]


def _stops(stop: Any) -> set[int]:
    stop = stop.tolist() if hasattr(stop, "tolist") else stop
    given = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str | bytes) else [stop]
    for token in given:
        if not is_count(token):
            raise ConfigError(f"stop takes token ids, not {token!r}.")
    return set(map(int, given))


def _prompt(ids: Any, vocabulary: int | None) -> list[int]:
    array = as_array(ids, "ids")
    if array.size == 0:
        raise InputError("The prompt is empty. It needs at least the id with which the model starts a text.")
    if array.dtype.kind not in "iu":
        kind = type(ids).__name__ if array.ndim == 0 else f"values of type {type(array.item(0)).__name__}"
        raise InputError(f"The prompt must be a list of token ids, not {kind}. A tokenizer turns text into those.")
    if array.shape not in ((array.size,), (1, array.size)):
        raise InputError(f"generate takes one prompt, as a list of ids, but these have the shape {list(array.shape)}.")
    for token in (int(array.min()), int(array.max())):
        if not 0 <= token < (vocabulary or 1 << 31):
            known = f": the model has {vocabulary}" if vocabulary else ""
            raise InputError(f"The prompt holds {token}, which is the id of no token{known}.")
    return list(array.ravel().tolist())
