"""What the two routes for inference do with a body: decode it, run it, and encode the answer."""

import asyncio
import time
import warnings
from collections.abc import Callable, Mapping
from email.message import Message
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response

from ...errors import ConfigError, InputError
from ...feeds import FeedChecker
from ...json_values import json_safe
from ...predictor import Outputs, Predictor
from ..batching import Batcher, batch_key
from ..deployment import Deployment, Prepared
from ..isolation import run_apart
from ..steps.base import Sample
from . import bodies
from .metrics import Metrics
from .protocol import HEADER_LENGTH, InferRequest, Signature, parsed_json
from .workers import Job, Workers

T = TypeVar("T")

JSON = "application/json"
# Bodies of up to this many bytes, and answers of this many values, cost the event loop less than a thread would.
SMALL = 4096
LONGEST_TEXT = 1 << 18  # bytes; tokenising holds the GIL and has no timeout, so a long text would stall the server


class Limits(NamedTuple):
    workers: int
    batch_delay: float | None  # None turns batching off
    batch_size: int
    queue: int
    body: int
    timeout: float


class Model:
    def __init__(self, name: str, predictor: Predictor, batcher: Batcher) -> None:
        self.signature = Signature(name, predictor.inputs, predictor.outputs)
        self.predictor, self.batcher, self.checker = predictor, batcher, FeedChecker(predictor.inputs, ())


class Service:
    def __init__(self, predictors: Mapping[str, Predictor], deployment: Deployment | None, limits: Limits) -> None:
        batchers = deployment.batchers if deployment else {name: Batcher(p) for name, p in predictors.items()}
        self.models = {name: Model(name, predictor, batchers[name]) for name, predictor in predictors.items()}
        self.limits, self.metrics = limits, Metrics()
        self._deployment, self._batching = deployment, limits.batch_delay is not None
        self._coders = Workers(limits.workers)
        self._runners = Workers(limits.workers, limits.batch_size, limits.batch_delay or 0)
        self._why_no_items = "This server was given a model, not a deployment file."
        if deployment:
            self._runners.on_each(deployment.warm_up)
            try:
                _ = deployment.takes
            except ConfigError as error:
                self._deployment, self._why_no_items = None, str(error)
                warnings.warn(f"/run is off. {error}", stacklevel=1)
        for batcher in batchers.values():
            batcher.timeout = limits.timeout

    async def infer(self, model: Model, body: bytes, headers: Headers) -> Response:
        small = len(body) <= SMALL and "content-encoding" not in headers
        request, sample = await self._code(small, self._decode_tensors, model, body, headers)
        name, key = model.signature.name, batch_key(sample) if self._batching else None
        run = partial(self._run_batch, ("infer", name), model.batcher.run)
        try:
            async with asyncio.timeout(request.timeout):
                outputs = await self._runners.run(Job(run, sample, None if key is None else (name, key)))
        except TimeoutError:
            raise HTTPException(504, "No result was ready within the request's timeout parameter.") from None
        small = sum(outputs[name].size for name in request.outputs) <= SMALL
        return await self._code(small, _encode_tensors, model.signature, request, outputs, headers)

    async def process(self, body: bytes, headers: Headers) -> Response:
        if not (deployment := self._deployment):
            raise HTTPException(404, f"/run is off. {self._why_no_items}")
        run = partial(self._run_batch, ("run", ""), partial(self._run_items, deployment))
        text = await self._runners.run(Job(run, (body, headers), "run" if self._batching else None))
        return await self._code(len(text) <= 4 * SMALL, _response, text, JSON, {}, headers)

    async def _code(self, small: bool, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments) if small else await self._coders.call(function, *arguments)

    def _run_batch(self, labels: tuple[str, str], run: Callable[[list[Any]], T], batch: list[Any]) -> T:
        for model in self.models.values():
            model.predictor.context.share_cores(self._runners.busy)
        start = time.perf_counter()
        results = run(batch)
        self.metrics.run_seconds.labels(*labels).observe(time.perf_counter() - start)
        self.metrics.batch_size.labels(*labels).observe(len(batch))
        return results

    def _plain(self, body: bytes, headers: Headers) -> bytes:
        return bodies.decompressed(body, headers.get("content-encoding", ""), self.limits.body)

    def _decode_tensors(self, model: Model, body: bytes, headers: Headers) -> tuple[InferRequest, Sample]:
        request = model.signature.parse_request(self._plain(body, headers), headers.get(HEADER_LENGTH))
        return request, Sample(None, model.checker.arrays(request.feeds), request.lods)

    def _run_items(self, deployment: Deployment, requests: list[tuple[bytes, Headers]]) -> list[bytes | Exception]:
        """An item is decoded only when its turn has come, since a few bytes can hold a large picture."""
        done = run_apart(deployment, lambda request: self._decode_item(deployment, *request), requests)
        return [outcome if isinstance(outcome, Exception) else to_json(json_safe(outcome)) for outcome in done]

    def _decode_item(self, deployment: Deployment, body: bytes, headers: Headers) -> Prepared:
        """The deployment is never given a string that it could take for a path."""
        body, (media_type, charset) = self._plain(body, headers), _parsed_type(headers.get("content-type", ""))
        if media_type == "multipart/form-data":
            raise HTTPException(415, "Send the item itself as the body, not as a form: curl --data-binary @FILE.")
        is_json = media_type == JSON
        if deployment.takes == "text":
            if len(body) > LONGEST_TEXT:
                raise bodies.too_large("The text", LONGEST_TEXT)
            return deployment.prepare(_json_text(body) if is_json else _text(body, charset))
        if deployment.takes == "arrays" and is_json:
            arrays = parsed_json(body)
            if not isinstance(arrays, dict | list):
                raise InputError("The JSON must be an object that holds an array for each input.")
            return deployment.prepare(arrays)
        if deployment.takes == "arrays":
            bodies.check_archive(body, self.limits.body)
        return deployment.prepare(body)


@lru_cache(16)
def _parsed_type(content_type: str) -> tuple[str, str | None]:
    message = Message()
    message["content-type"] = content_type
    return message.get_content_type(), message.get_content_charset()


def _text(body: bytes, charset: str | None) -> str | bytes:
    try:
        return body if charset in (None, "utf-8") else body.decode(charset)
    except LookupError:
        raise HTTPException(415, f"The charset {charset!r:.40} is unknown.") from None
    except ValueError:
        raise InputError(f"The text is not valid {charset}.") from None


def _json_text(body: bytes) -> str:
    value = parsed_json(body)
    text = value.get("text") if isinstance(value, dict) else value
    if not isinstance(text, str):
        raise InputError('The JSON must be a string, or {"text": "..."}.')
    return text


def _encode_tensors(signature: Signature, request: InferRequest, outputs: Outputs, headers: Headers) -> Response:
    body, json_length = signature.encode_response(request, outputs)
    if json_length is None:
        return _response(body, JSON, {}, headers)
    return _response(body, "application/octet-stream", {HEADER_LENGTH: str(json_length)}, headers)


def _response(body: bytes, media_type: str, fields: dict[str, str], request_headers: Headers) -> Response:
    if encoding := bodies.chosen_encoding(request_headers.get("accept-encoding", "")):
        body, fields = bodies.compressed(body, encoding), fields | {"Content-Encoding": encoding}
    return Response(body, 200, fields, media_type)
