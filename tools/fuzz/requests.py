"""The server's requests, with JSON and binary tensors. They go to its parser directly, not through a socket."""

import json
import random
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import sampan
from sampan.deploy.server import tensors
from sampan.deploy.server.protocol import InferRequest, ModelInterface
from sampan.deploy.server.text_apis import EmbeddingsRequest, RerankRequest
from sampan.graph.graph import TensorInfo
from support.models import model, node, noise
from support.servers import reading_in_pieces

from . import values
from .cases import MEMORY_LIMIT, TIMEOUT, refusal_allowed

FEEDS = {
    "x": noise(3, 4),
    "ids": np.array([2, 0]),
    "mask": np.array([True, False, True, True]),
    "half": np.float16([1, 2]),
    "bytes": np.uint8([[1, 255]]),
    "texts": np.array(["a", "é"], object),
}
WORDS = [*FEEDS, "y", "FP32", "FP16", "INT64", "UINT8", "BOOL", "BYTES", "NaN", "[[0, 1]]", "lod"]


@cache
def _served() -> tuple[sampan.Predictor, ModelInterface]:
    nodes = [node("Gather", "x ids", "rows"), node("Where", "mask rows rows"), node("Neg", "half", "minus")]
    source = model(nodes, {name: (x.dtype, None) for name, x in FEEDS.items()}, outputs="y minus bytes texts x")
    predictor = sampan.load(source, threads=1, memory_limit=MEMORY_LIMIT)
    return predictor, ModelInterface("fuzzed", predictor.inputs, predictor.outputs)


class RequestCase(NamedTuple):
    body: bytes
    header_length: str | None

    def _parsed(self, interface: ModelInterface) -> InferRequest:
        """A large request is read in pieces, which must give the tensors that it would give whole."""
        whole = in_pieces = None
        with refusal_allowed():
            whole = interface.parse_request(self.body, self.header_length)
        with refusal_allowed(), reading_in_pieces(1 + len(self.body) % 40):
            in_pieces = interface.parse_request(self.body, self.header_length)
        if whole and in_pieces:
            assert repr(whole) == repr(in_pieces), "the request depends on how it is cut"
        assert in_pieces or not whole, "a good request is refused in pieces"
        return whole or interface.parse_request(self.body, self.header_length)

    def attempt(self) -> Iterator[str]:
        predictor, interface = _served()
        request = self._parsed(interface)
        yield "loaded"
        outputs = predictor.run(request.feeds, request.lods, timeout=TIMEOUT)
        whole, in_pieces = (interface.encode_response(request, outputs, small)[0] for small in (True, False))
        assert b"".join(whole()) == b"".join(in_pieces()), "the answer depends on how it is cut"
        yield "ran"


def request_target(rng: random.Random) -> RequestCase:
    ways = rng.choices(["tensors", "tree", "binary", "header", "bytes"], [5, 8, 4, 1, 1], k=rng.choice([1, 1, 2, 3]))
    feeds, inputs, binary = dict(FEEDS), list[dict[str, Any]](), b""
    for _ in range(ways.count("tensors")):
        values.change_tensors(rng, feeds)
    for name, array in feeds.items():
        inputs.append({"name": name, "datatype": tensors.datatype_of(array.dtype), "shape": list(array.shape)})
        if rng.random() < 0.75:
            inputs[-1]["parameters"] = {"binary_data_size": len(data := b"".join(tensors.binary_pieces(array)))}
            binary += data
        else:
            inputs[-1]["data"] = (array if array.ndim and rng.random() < 0.5 else array.ravel()).tolist()
    lod = [[0, 1, 3]]
    parameters = rng.choice([{}, {"lod:x": lod}, {"lod:x": json.dumps(lod)}]) | {
        "binary_data_output": rng.random() < 0.5
    }
    request = {"id": "1", "parameters": parameters | {"timeout": 10**6}, "inputs": inputs}
    request |= rng.choice([{}, {"outputs": [{"name": "y", "parameters": {"binary_data": True}}, {"name": "texts"}]}])
    for _ in range(ways.count("tree")):
        values.change_tree(rng, request, WORDS)
    head = json.dumps(request).encode()
    body = head + (values.damaged(rng, binary) if "binary" in ways else binary)
    length = rng.choice([None, "²", str(values.integer(rng, len(head)))]) if "header" in ways else str(len(head))
    return RequestCase(values.damaged(rng, body) if "bytes" in ways else body, length)


class RawCase(NamedTuple):
    """A body that the model's one input gives a shape to, or one for the routes of texts."""

    body: bytes
    info: TensorInfo

    def attempt(self) -> Iterator[str]:
        for kind in (EmbeddingsRequest, RerankRequest):
            with refusal_allowed():
                assert all(isinstance(item["text"], str) for item in kind.parse(self.body).items())
        [array] = ModelInterface("raw", [self.info], []).parse_request(self.body, "0").feeds.values()
        assert self.body == (array.item().encode() if array.dtype == object else array.tobytes())
        yield "ran"


def raw_target(rng: random.Random) -> RawCase:
    request = {"input": ["a", "b"], "query": "a", "documents": ["a", {"text": "b"}], "top_n": 1, "prefix": "p"}
    for _ in range(rng.randrange(3)):
        values.change_tree(rng, request, [*WORDS, *request, "base64"])
    body, shape = json.dumps(request).encode(), tuple(rng.choices([None, "n", 0, 1, 2], k=rng.randrange(4)))
    info = TensorInfo("x", rng.choice(list(FEEDS.values())).dtype, rng.choice([None, shape]))
    return RawCase(values.damaged(rng, body) if rng.random() < 0.3 else body, info)
