"""HTTP bodies: their size limit, and compression."""

import asyncio
import io
import zipfile
import zlib

from starlette.exceptions import HTTPException
from starlette.requests import Request

from .budget import NEGLIGIBLE, Share

WINDOW_BITS = {"gzip": zlib.MAX_WBITS + 16, "deflate": zlib.MAX_WBITS}
DEFLATE_RATIO = 1032  # at most
MOST_MEMBERS = 4096
_MEMBER_SIGNATURE = b"PK\1\2"


def too_large(subject: str, limit: int) -> HTTPException:
    return HTTPException(413, f"{subject} is larger than the server's limit of {limit:,} bytes.")


async def read_body(request: Request, limit: int, seconds: float, share: Share) -> bytes:
    """Reads no further than the share can grow. The wait for that is not the client's time."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large("The body", limit)
    body, clock = io.BytesIO(), asyncio.get_running_loop().time  # its value is had without a copy
    try:
        async with asyncio.timeout(seconds) as timeout:
            async for chunk in request.stream():
                body.write(chunk)
                if body.tell() > limit:
                    raise too_large("The body", limit)
                if body.tell() > NEGLIGIBLE:
                    left = (timeout.when() or 0) - clock()
                    timeout.reschedule(None)
                    await share.resize(body.tell())
                    timeout.reschedule(clock() + left)
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {seconds:g} s.", {"Connection": "close"}) from None
    return body.getvalue()


def decompressed(body: bytes, content_encoding: str, limit: int) -> bytes:
    """Never holds more than the limit, however far the body would expand."""
    encoding = content_encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in WINDOW_BITS:
        raise HTTPException(415, f"Content-Encoding must be gzip or deflate, not {encoding!r:.40}.")
    stream = zlib.decompressobj(WINDOW_BITS[encoding])
    try:
        plain = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise HTTPException(400, f"The body is not valid {encoding} data. {error}.") from None
    if len(plain) > limit:
        raise too_large("The decompressed body", limit)
    if not stream.eof or stream.unused_data:
        raise HTTPException(400, f"The body must be one whole {encoding} stream.")
    return plain


def is_archive(body: bytes) -> bool:
    return body.startswith(b"PK")


def unpacked_size(body: bytes, limit: int) -> int:
    """A .npz file is a zip archive, which can expand as far as a compressed body."""
    if not is_archive(body):
        return len(body)
    if body.count(_MEMBER_SIGNATURE) > MOST_MEMBERS:  # zipfile makes an object for each
        raise HTTPException(413, f"The archive holds more than {MOST_MEMBERS:,} arrays.")
    try:
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(body)).infolist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise HTTPException(400, f"The body is not a valid .npz file: {error}.") from None
    if size > limit:
        raise too_large("The archive's content", limit)
    return size


def chosen_encoding(accept_encoding: str) -> str | None:
    for choice in accept_encoding.lower().replace(" ", "").split(","):
        name, weighted, weight = choice.partition(";q=")
        if name in WINDOW_BITS and (not weighted or weight.strip("0.")):
            return name
    return None
