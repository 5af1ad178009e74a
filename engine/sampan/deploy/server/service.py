"""What the routes for inference do with a body: decode it, run it, and encode the answer."""

import asyncio
import time
import warnings
from collections.abc import Callable, Mapping
from functools import partial, reduce
from operator import getitem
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
from .answers import Answer, Outbox
from .budget import Budget, Share
from .items import JSON, Items
from .json_reader import EXPANSION
from .json_writer import count_values, json_pieces, memory_of
from .metrics import Metrics
from .protocol import HEADER_LENGTH, InferRequest, ModelInterface
from .text_apis import TextRequest, TextResult
from .workers import Task, Workers

T = TypeVar("T")

# Bodies of up to this many bytes, and answers of this many values, cost the event loop less than a thread would.
SMALL = 4096
LEAST_MEMORY = 1 << 25  # for each worker, in each budget


class Limits(NamedTuple):
    workers: int
    batch_delay: float
    batch_size: int
    queue: int
    body: int
    timeout: float

    @property
    def memory(self) -> int:
        """The size of the budget for bodies, and of that for what they are decoded to."""
        return self.workers * max(self.body, LEAST_MEMORY)


class ServedModel:
    def __init__(self, name: str, predictor: Predictor, batcher: Batcher) -> None:
        self.interface = ModelInterface(name, predictor.inputs, predictor.outputs)
        self.predictor, self.batcher, self.checker = predictor, batcher, FeedChecker(predictor.inputs, ())


class Service:
    def __init__(self, predictors: Mapping[str, Predictor], deployment: Deployment | None, limits: Limits) -> None:
        batchers = deployment.batchers if deployment else {name: Batcher(p) for name, p in predictors.items()}
        self.models = {name: ServedModel(name, predictor, batchers[name]) for name, predictor in predictors.items()}
        self.limits, self.metrics, self._deployment = limits, Metrics(), deployment
        self._items, self._batching = None, limits.batch_size > 1
        self._coders = Workers(limits.workers)
        self._decoded, self._outbox = Budget(limits.memory), Outbox(2 * limits.memory, self._coders)
        self._runners = Workers(limits.workers, limits.batch_size, limits.batch_delay, self._outbox.make_room)
        self._why_no_items = "This server was given a model, not a deployment file."
        if deployment:
            self._runners.on_each(deployment.warm_up)
            try:
                self._items = Items(deployment, limits.body)
            except ConfigError as error:
                self._why_no_items = str(error)
                warnings.warn(f"/run is off. {error}", stacklevel=1)
        for batcher in batchers.values():
            batcher.timeout = limits.timeout

    async def infer(self, model: ServedModel, body: bytes, headers: Headers) -> Response:
        with Share(self._decoded) as share:
            body = await self._plain(body, headers, share)
            await share.resize(EXPANSION * len(body))
            request, sample = await self._code(len(body) <= SMALL, _decode_tensors, model, body, headers)
            name, key = model.interface.name, batch_key(sample) if self._batching else None
            run = partial(self._run_batch, ("infer", name), model.batcher.run)
            try:
                async with asyncio.timeout(request.timeout):
                    outputs = await self._runners.run(Task(run, sample, None if key is None else (name, key)))
            except TimeoutError:
                raise HTTPException(504, "No result was ready within the request's timeout parameter.") from None
            values = count_values([outputs.lods, *map(outputs.get, request.outputs)])
            make = partial(_tensors_answer, model.interface, request, outputs, values <= SMALL)
            return await self._respond(make, {"outputs": outputs, "lods": outputs.lods}, values, headers)

    async def process(self, body: bytes, headers: Headers) -> Response:
        if not (items := self._items):
            raise HTTPException(404, f"/run is off. {self._why_no_items}")
        with Share(self._decoded) as share:
            body, content_type = await self._plain(body, headers, share), headers.get("content-type", "")
            await share.resize(await self._code(not bodies.is_archive(body), items.memory_for, body, content_type))
            run = partial(self._run_batch, ("run", ""), items.run)
            results = await self._runners.run(Task(run, (body, content_type), "run" if self._batching else None))
            values = count_values(results)
            return await self._respond(partial(_results_answer, results, values <= SMALL), results, values, headers)

    async def texts(self, kind: type[TextRequest], route: str, body: bytes, headers: Headers) -> Response:
        """A request's texts wait a batch at a time, so that a long list holds up no other client."""
        deployment = self._deployment
        if not (self._items and deployment and deployment.takes == "text" and (path := deployment.path_to(kind.step))):
            raise HTTPException(404, f"This route needs a deployment file for texts, with one {kind.step} step.")
        with Share(self._decoded) as share:
            body = await self._plain(body, headers, share)
            await share.resize(EXPANSION * len(body))
            request = await self._code(len(body) <= SMALL, kind.parse, body)
            run = partial(self._run_batch, (route, ""), partial(_text_results, deployment, path))
            tasks = [Task(run, item, route if self._batching else None) for item in request.items()]
            results, turn = list[Any](), self.limits.workers * self.limits.batch_size
            for start in range(0, len(tasks), turn):
                results += await asyncio.gather(
                    *map(self._runners.run, tasks[start : start + turn]), return_exceptions=True
                )
                for index, error in enumerate(results[start:], start):
                    if isinstance(error, Exception):
                        raise InputError(f"Text {index}: {error}") if isinstance(error, InputError) else error
            answer = await self._code(len(results) <= turn, request.answer, results)
            values = count_values(answer)
            return await self._respond(partial(_results_answer, answer, values <= SMALL), answer, values, headers)

    async def _plain(self, body: bytes, headers: Headers, share: Share) -> bytes:
        if not (encoding := headers.get("content-encoding")):
            return body
        await share.resize(min(bodies.DEFLATE_RATIO * len(body), self.limits.body))
        plain: bytes = await self._coders.call(bodies.decompressed, body, encoding, self.limits.body)
        return plain

    async def _respond(self, make: Callable[[], Answer], results: Any, values: int, headers: Headers) -> Response:
        encoding = bodies.chosen_encoding(headers.get("accept-encoding", ""))
        if values <= SMALL:
            return make().compressed(encoding).whole()
        return await self._outbox.response(lambda: make().compressed(encoding), memory_of(results), values)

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


def _text_results(deployment: Deployment, path: tuple[str, ...], items: list[Any]) -> list[Any]:
    prepared = {}

    def prepare(index: int) -> Prepared:
        prepared[index] = deployment.prepare(items[index])
        return prepared[index]

    def result(index: int, outcome: Any) -> TextResult:
        own = reduce(getitem, path[:-1], outcome)
        return TextResult(own[path[-1]], prepared[index].tokens, own.get("truncated"))

    done = run_apart(deployment, prepare, list(range(len(items))))
    return [outcome if isinstance(outcome, Exception) else result(index, outcome) for index, outcome in enumerate(done)]


def _decode_tensors(model: ServedModel, body: bytes, headers: Headers) -> tuple[InferRequest, Sample]:
    request = model.interface.parse_request(body, headers.get(HEADER_LENGTH))
    return request, Sample(None, model.checker.arrays(request.feeds), request.lods)


def _tensors_answer(interface: ModelInterface, request: InferRequest, outputs: Outputs, small: bool) -> Answer:
    pieces, json_length = interface.encode_response(request, outputs, small)
    if json_length is None:
        return Answer(pieces, JSON, {})
    return Answer(pieces, "application/octet-stream", {HEADER_LENGTH: str(json_length)})


def _results_answer(results: dict[str, Any], small: bool) -> Answer:
    return Answer((lambda: [_dumped(results)]) if small else partial(json_pieces, results, _dumped), JSON, {})


def _dumped(value: Any) -> bytes:
    return to_json(json_safe(value))
