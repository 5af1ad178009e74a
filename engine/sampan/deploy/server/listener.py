"""The socket, and the server's life from its start to its drain."""

import math
import signal
import socket

import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...errors import ConfigError

IDLE_SECONDS = 75  # longer than the usual load balancers keep a connection
MOST_HEADER_BYTES = 1 << 16


class _LimitedHeaders(HttpToolsProtocol):
    """httptools is faster than h11, but would gather headers without end."""

    _header_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MOST_HEADER_BYTES:
            self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()


def bound_socket(host: str, port: int) -> socket.socket:
    """Bound at once, so that a busy port shows before the models load."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind, protocol) as bound:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind(address)
            return bound.dup()
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}.") from None


def make_server(app: Starlette, drain_seconds: float) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            http=_LimitedHeaders,
            ws="none",
            lifespan="off",
            proxy_headers=False,
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=math.ceil(drain_seconds),
        )
    )


def drain_on_signals(server: uvicorn.Server) -> None:
    """uvicorn takes these signals only while it runs, and raises them again after its drain."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
