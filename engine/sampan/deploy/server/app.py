"""The routes, and what stands before them: the token, the queue, and the errors' statuses."""

import asyncio
import hmac
import logging
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...errors import InputError, SampanError, printable, suggestion
from ...version import __version__
from .bodies import read_body
from .budget import Budget, Share
from .json_reader import TooLarge
from .protocol import VERSION
from .service import ServedModel, Service
from .text_apis import EmbeddingsRequest, RerankRequest

Handler = Callable[[bytes, Headers], Coroutine[Any, Any, Response]]

CLIENT_LEFT = 499  # as nginx logs it
LONGEST_MESSAGE = 2000


def _error_response(error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, ClientDisconnect):
        status, message = CLIENT_LEFT, "The client has left."
    elif isinstance(error, InputError):
        status, message = 413 if isinstance(error, TooLarge) else 400, str(error)
    elif isinstance(error, SampanError):  # the base class stands for a run's lack of time or memory
        status, message = 422 if type(error) is SampanError else 500, str(error)
    else:
        logging.getLogger("uvicorn.error").error("A request failed.", exc_info=error)
        status, message = 500, f"The server met a {type(error).__name__}. Its log has the details."
    return JSONResponse({"error": printable(message[:LONGEST_MESSAGE])}, status, headers)


async def _while_connected(request: Request, work: Coroutine[Any, Any, Response]) -> Response:
    """Once the body is read, the only message that can come is that the client has left."""
    answer, left = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((answer, left), return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ClientDisconnect
        return answer.result()
    finally:
        answer.cancel()
        left.cancel()
        del answer  # or an error's traceback closes a cycle, which keeps the request's memory


class _Routes:
    def __init__(self, service: Service, token: bytes | None) -> None:
        self._service, self._token, self._queued = service, token, 0
        self._uploads = Budget(service.limits.memory)
        service.metrics.queued.set_function(lambda: self._queued)

    async def live(self, request: Request) -> Response:
        return JSONResponse({"live": True})

    async def ready(self, request: Request) -> Response:
        """The port opens only when the models are loaded, and closes when the drain starts."""
        return JSONResponse({"live": True, "ready": True})

    async def server_metadata(self, request: Request) -> Response:
        self._authorize(request)
        return JSONResponse({"name": "sampan", "version": __version__, "extensions": ["binary_tensor_data"]})

    async def model_ready(self, request: Request) -> Response:
        return JSONResponse({"name": self._model(request).interface.name, "ready": True})

    async def model_metadata(self, request: Request) -> Response:
        return JSONResponse(self._model(request).interface.metadata())

    async def metrics(self, request: Request) -> Response:
        self._authorize(request)
        return Response(generate_latest(self._service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def infer(self, request: Request) -> Response:
        name = request.path_params["name"]
        labels = "infer", name if name in self._service.models else ""
        return await self._counted(request, labels, lambda: partial(self._service.infer, self._model(request)))

    async def run(self, request: Request) -> Response:
        return await self._counted(request, ("run", ""), lambda: self._service.process)

    async def embeddings(self, request: Request) -> Response:
        return await self._counted(
            request, ("embeddings", ""), lambda: partial(self._service.texts, EmbeddingsRequest, "embeddings")
        )

    async def rerank(self, request: Request) -> Response:
        return await self._counted(
            request, ("rerank", ""), lambda: partial(self._service.texts, RerankRequest, "rerank")
        )

    def _authorize(self, request: Request) -> None:
        if self._token is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip(" ").encode("latin-1"), self._token):
            message = "This server needs its token, in the header 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def _model(self, request: Request) -> ServedModel:
        self._authorize(request)
        models, name = self._service.models, request.path_params["name"]
        if name not in models:
            raise HTTPException(404, f"There is no model {name[:80]!r}. {suggestion(name[:80], models)}")
        if (version := request.path_params.get("version", VERSION)) != VERSION:
            raise HTTPException(404, f"The model '{name}' has only version {VERSION}, not {version[:80]!r}.")
        return models[name]

    async def _counted(self, request: Request, labels: tuple[str, str], find: Callable[[], Handler]) -> Response:
        start, metrics = time.perf_counter(), self._service.metrics
        try:
            self._authorize(request)
            response = await self._queued_answer(request, find())
        except Exception as error:
            response = _error_response(error)
        metrics.requests.labels(*labels, response.status_code).inc()
        metrics.request_seconds.labels(*labels).observe(time.perf_counter() - start)
        return response

    async def _queued_answer(self, request: Request, handler: Handler) -> Response:
        """A request takes its place before its body is read, so the queue also bounds the bodies in memory."""
        limits = self._service.limits
        if self._queued >= limits.queue:
            message = f"The server's queue of {limits.queue} requests is full. Try again later."
            raise HTTPException(429, message, {"Retry-After": "1"})
        self._queued += 1
        try:
            with Share(self._uploads) as share:
                body = await read_body(request, limits.body, limits.timeout, share)
                return await _while_connected(request, handler(body, request.headers))
        finally:
            self._queued -= 1


def make_app(service: Service, token: bytes | None) -> Starlette:
    routes = _Routes(service, token)
    table = [Route("/run", routes.run, methods=["POST"]), Route("/v1/embeddings", routes.embeddings, methods=["POST"])]
    table += [Route(f"/{version}/rerank", routes.rerank, methods=["POST"]) for version in ("v1", "v2")]
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        table += [
            Route(model + "/infer", routes.infer, methods=["POST"]),
            Route(model + "/ready", routes.model_ready),
            Route(model, routes.model_metadata),
        ]
    table += [
        Route("/v2", routes.server_metadata),
        Route("/v2/health/live", routes.live),
        Route("/v2/health/ready", routes.ready),
        Route("/metrics", routes.metrics),
    ]

    async def refuse(request: Request, error: Exception) -> Response:
        return _error_response(error)

    return Starlette(routes=table, exception_handlers={HTTPException: refuse})
