"""HTTP bodies: their size limit, and compression."""

import asyncio
import io
import zipfile
import zlib

from starlette.exceptions import HTTPException
from starlette.requests import Request

_WINDOW_BITS = {"gzip": zlib.MAX_WBITS + 16, "deflate": zlib.MAX_WBITS}
_FASTEST = 1


def too_large(subject: str, limit: int) -> HTTPException:
    return HTTPException(413, f"{subject} is larger than the server's limit of {limit:,} bytes.")


async def read_body(request: Request, limit: int, seconds: float) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large("The body", limit)
    body = bytearray()
    try:
        async with asyncio.timeout(seconds):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large("The body", limit)
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {seconds:g} s.", {"Connection": "close"}) from None
    return bytes(body)


def decompressed(body: bytes, content_encoding: str, limit: int) -> bytes:
    """Never holds more than the limit, however far the body would expand."""
    encoding = content_encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in _WINDOW_BITS:
        raise HTTPException(415, f"Content-Encoding must be gzip or deflate, not {encoding!r:.40}.")
    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        plain = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise HTTPException(400, f"The body is not valid {encoding} data. {error}.") from None
    if len(plain) > limit:
        raise too_large("The decompressed body", limit)
    if not stream.eof or stream.unused_data:
        raise HTTPException(400, f"The body must be one whole {encoding} stream.")
    return plain


def check_archive(body: bytes, limit: int) -> None:
    """A .npz file is a zip archive, which can expand as far as a compressed body."""
    if not body.startswith(b"PK"):
        return
    try:
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(body)).infolist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise HTTPException(400, f"The body is not a valid .npz file: {error}.") from None
    if size > limit:
        raise too_large("The archive's content", limit)


def chosen_encoding(accept_encoding: str) -> str | None:
    for choice in accept_encoding.lower().replace(" ", "").split(","):
        name, weighted, weight = choice.partition(";q=")
        if name in _WINDOW_BITS and (not weighted or weight.strip("0.")):
            return name
    return None


def compressed(body: bytes, encoding: str) -> bytes:
    return zlib.compress(body, _FASTEST, _WINDOW_BITS[encoding])
