"""The peak memory of `sampan serve` under large requests, large answers and clients that do not read."""

import gzip
import http.client
import json
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from support.models import model, node, noise
from support.servers import serving

from .shared.measuring import memory_mb
from .shared.terminal import row, table

INFER, BODY_BYTES = "/v2/models/m/infer", 30 << 20


class Load(NamedTuple):
    name: str
    path: str
    body: Callable[[], bytes]
    compressed: bool = False
    read: bool = True


def many(part: bytes) -> bytes:
    return b"[" + (part + b",") * (BODY_BYTES // (len(part) + 1)) + part + b"]"


def tensors(rows: int = 1, x: bytes = b"[0]", binary: bool = False) -> bytes:
    inputs = [
        {"name": "ids", "datatype": "INT64", "shape": [rows], "data": [1] * rows},
        {"name": "x", "datatype": "FP32", "shape": [x.count(b",") + 1] + [1] * x.startswith(b"[["), "data": None},
    ]
    return json.dumps({"inputs": inputs, "parameters": {"binary_data_output": binary}}).encode().replace(b"null", x)


def loads() -> Iterator[Load]:
    yield Load("A small request", INFER, tensors)
    yield Load("An answer of 10 million floats as JSON", INFER, lambda: tensors(10_000))
    yield Load("The same from `/run`", "/run", lambda: json.dumps({"ids": [1] * 10_000, "x": [0]}).encode())
    yield Load("A JSON tensor of 30 MB", INFER, lambda: tensors(x=many(b"0.5")))
    yield Load("The same, nested and compressed", INFER, lambda: tensors(x=many(b"[1]")), compressed=True)
    yield Load("30 MB of zeros to `/run`", "/run", lambda: b'{"ids": [1], "x": %s}' % many(b"0"))
    yield Load("30 MB of `{}`", INFER, lambda: b'{"inputs": %s}' % many(b"{}"))
    yield Load("30 MB of `[]` to `/run`, compressed", "/run", lambda: b'{"x": %s}' % many(b"[]"), compressed=True)
    yield Load("Answers of 40 MB that are never read", INFER, lambda: tensors(10_000, binary=True), read=False)


def measure(deployment: Path, load: Load, clients: int) -> tuple[set[int], int]:
    """The statuses, and the server's peak in MB."""
    body = gzip.compress(load.body(), 1) if load.compressed else load.body()
    headers = {"Content-Type": "application/json"} | ({"Content-Encoding": "gzip"} if load.compressed else {})

    def ask(connection: http.client.HTTPConnection) -> int:
        connection.request("POST", load.path, body, headers)
        response = connection.getresponse()
        while load.read and response.read(1 << 20):
            pass
        return response.status

    with serving(deployment, "--workers", "2") as server, ExitStack() as stack, ThreadPoolExecutor(clients) as threads:
        connections = [http.client.HTTPConnection(server.address, timeout=600) for _ in range(clients)]
        statuses = set(threads.map(ask, [stack.enter_context(closing(connection)) for connection in connections]))
        return statuses, int(memory_mb("VmHWM", server.process.pid))


def main(parser: ArgumentParser) -> None:
    parser.add_argument("clients", type=int, nargs="*", default=[1, 8], help="at a time; default: 1 8")
    counts = parser.parse_args().clients
    nodes = [node("Gather", "table ids", "rows"), node("ReduceMax", "x", "most", keepdims=0)]
    source = model(nodes, {"ids": ("int64", ["n"]), "x": ("float32", None)}, {"table": noise(2, 1000)}, "rows most")
    table("", "Status", *(f"Peak MB, {count} at a time" for count in counts))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.onnx").write_bytes(source)
        Path(folder, "m.yaml").write_text("model: m.onnx")
        for load in loads():
            statuses, peaks = zip(*(measure(Path(folder, "m.yaml"), load, count) for count in counts), strict=True)
            row(load.name, ", ".join(map(str, sorted(set().union(*statuses)))), *peaks)
