"""Tokenises a text of any length in little memory, and cuts its tokens into overlapping stretches."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from ....errors import InputError

Token: TypeAlias = tuple[int, tuple[int, int]]  # its number, and its start and end in the text

# A tokenizer takes hundreds of bytes for each character that it is given at once.
PIECE = 1 << 14
MARGIN = 1 << 8  # characters; a token this far from a piece's edge is what it would be in the whole text


def tokenize(tokenizer: Any, text: str) -> Iterator[Token]:
    """The text's tokens without special ones, from pieces that overlap."""
    tokens, end = _encoded(tokenizer, text, 0), PIECE
    while end < len(text):
        latest = end - 3 * MARGIN
        restart = max((start for _, (start, _) in tokens if latest - MARGIN < start <= latest), default=latest)
        done, tokens = _spliced(tokens, _encoded(tokenizer, text, restart), restart)
        yield from done
        end = restart + PIECE
    yield from tokens


def _encoded(tokenizer: Any, text: str, start: int) -> list[Token]:
    try:
        encoding = tokenizer.encode(text[start : start + PIECE], add_special_tokens=False)
    except Exception as error:  # such as a word that it does not know, if it has no token for those
        raise InputError(f"The tokenizer refuses the text: {error}.") from None
    spans = [(start + first, start + last) for first, last in encoding.offsets] if start else encoding.offsets
    return list(zip(encoding.ids, spans, strict=True))


def _spliced(earlier: list[Token], later: list[Token], restart: int) -> tuple[list[Token], list[Token]]:
    """Cuts two overlapping pieces at a token on which they agree, or else where the later one begins."""
    shared = {token for token in earlier if token[1][0] >= restart + MARGIN}
    if seam := next((token for token in later if token in shared), None):
        return earlier[: earlier.index(seam)], later[later.index(seam) :]
    done = [token for token in earlier if token[1][0] < restart]
    if not done or done[-1][1][1] <= restart + MARGIN:
        return done, later
    # An unknown word that is longer than the overlap stays one token.
    number, (start, end) = done.pop()
    inside = [span for _, span in later if span[0] < end]
    return done, [(number, (start, max([end, *(last for _, last in inside)]))), *later[len(inside) :]]


class Stretch(NamedTuple):
    """Consecutive tokens. Those in `own` count here; the others are context, and count in a neighbour."""

    tokens: list[Token]
    own: range
    first: bool = True
    last: bool = True

    @classmethod
    def whole(cls, tokens: list[Token]) -> "Stretch":
        return cls(tokens, range(len(tokens)))


def stretches(tokens: Iterable[Token], size: int) -> Iterator[Stretch]:
    """Neighbours share a quarter of `size`, and each token is owned by the one that has it further from the edge."""
    context = (size + 5) // 8
    tokens = iter(tokens)
    ahead, first = list(islice(tokens, size + 1)), True
    while len(ahead) > size:
        yield Stretch(ahead[:size], range(0 if first else context, size - context), first, last=False)
        ahead, first = ahead[size - 2 * context :], False
        ahead += islice(tokens, size + 1 - len(ahead))
    yield Stretch(ahead, range(0 if first else context, len(ahead)), first)


def one_end(tokens: Iterable[Token], size: int, side: str) -> tuple[list[Token], int]:
    """What is left of the tokens if they are cut to `size` on the left or the right side, and how many there were."""
    if side == "left":
        kept = deque(enumerate(tokens, 1), size)
        return [token for _, token in kept], kept[-1][0] if kept else 0
    tokens = iter(tokens)
    head = list(islice(tokens, size))
    return head, len(head) + sum(1 for _ in tokens)
