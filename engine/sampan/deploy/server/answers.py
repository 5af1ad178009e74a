"""Answers on their way out. A large one is encoded as its client reads, and holds back further runs until then."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .bodies import WINDOW_BITS
from .connections import Connection
from .json_writer import Pieces
from .workers import Workers

CHUNK = 1 << 18  # bytes that are written at a time
LONGEST_KEPT = 1 << 23  # bytes; a longer answer is encoded twice, for its length and to be sent
LONGEST_VALUE = 24  # bytes of a number in JSON
_FASTEST = 1


class Answer(NamedTuple):
    pieces: Pieces
    media_type: str
    headers: dict[str, str]

    def compressed(self, encoding: str | None) -> "Answer":
        if not encoding:
            return self

        def pieces() -> Iterator[bytes]:
            stream = zlib.compressobj(_FASTEST, wbits=WINDOW_BITS[encoding])
            yield from map(stream.compress, self.pieces())
            yield stream.flush()

        return Answer(pieces, self.media_type, self.headers | {"Content-Encoding": encoding})

    def whole(self) -> Response:
        return Response(b"".join(self.pieces()), 200, self.headers, self.media_type)


class Outbox:
    """The memory that large answers hold, from the end of their run until their client has taken them."""

    def __init__(self, size: int, coders: Workers) -> None:
        self._size, self.coders = size, coders
        self.held: dict[_LargeResponse, int] = {}

    async def response(self, make: Callable[[], Answer], memory: int, values: int) -> Response:
        """`memory` is that of the results, which stay until they are sent, unless their text is short."""
        response = _LargeResponse(self)
        self.held[response] = memory + min(LONGEST_VALUE * values, LONGEST_KEPT)
        try:
            kept = await self.coders.call(response.encode, make)
        except BaseException:
            del self.held[response]
            raise
        self.held[response] = CHUNK + (memory if kept is None else kept)
        return response

    def make_room(self) -> bool:
        """Whether another run may start. While it may not, clients that dawdle lose their answers."""
        if not self._is_full():
            return True
        for response in list(self.held):
            if response.connection and response.connection.is_dawdling() and self._is_full():
                response.connection.drop()
                del self.held[response]
        return not self._is_full()

    def _is_full(self) -> bool:
        """The largest does not count, so that no single client can hold up the others."""
        return len(self.held) > 1 and sum(self.held.values()) - max(self.held.values()) > self._size


class _LargeResponse(Response):
    def __init__(self, outbox: Outbox) -> None:
        super().__init__()
        self._outbox, self._kept = outbox, False
        self.connection: Connection | None = None

    def encode(self, make: Callable[[], Answer]) -> int | None:
        """Finds the length for the header. Returns it if the bytes were few enough to keep."""
        answer, length, kept = make(), 0, []
        for chunk in _chunks(answer.pieces()):
            length += len(chunk)
            if length <= LONGEST_KEPT:
                kept.append(chunk)
        self.headers.update(answer.headers | {"Content-Length": str(length), "Content-Type": answer.media_type})
        self._kept = length <= LONGEST_KEPT
        self._chunks = iter(kept) if self._kept else _chunks(answer.pieces())
        return length if self._kept else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = self.connection = scope["state"]["connection"]
        take = partial(next, self._chunks, b"")
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while True:
                chunk = take() if self._kept else await self._outbox.coders.call(take)
                if connection.transport.is_closing():
                    await receive()  # which returns once uvicorn knows, so that it logs no unfinished answer
                    return
                await send({"type": "http.response.body", "body": chunk, "more_body": bool(chunk)})
                if not chunk:
                    return
        finally:
            self._outbox.held.pop(self, None)


def _chunks(pieces: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """The same bytes, CHUNK at a time."""
    parts, room = list[memoryview](), CHUNK
    for piece in pieces:
        rest = memoryview(piece)
        while len(rest) >= room:
            yield b"".join([*parts, rest[:room]])
            parts, rest, room = [], rest[room:], CHUNK
        if rest:
            parts.append(rest)
            room -= len(rest)
    if parts:
        yield b"".join(parts)
