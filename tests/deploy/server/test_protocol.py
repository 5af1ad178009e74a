"""The parser of inference requests, without a server."""

import gzip
import json
import random
import tracemalloc
import zlib
from contextlib import nullcontext

import numpy as np
import pytest
from starlette.exceptions import HTTPException

from sampan import InputError
from sampan.deploy.server import json_writer
from sampan.deploy.server.bodies import chosen_encoding, decompressed
from sampan.deploy.server.json_reader import TooLarge
from sampan.deploy.server.protocol import ModelInterface
from sampan.graph.dtypes import STRING, container_of
from sampan.graph.graph import TensorInfo
from sampan.json_values import json_safe
from support.servers import reading_in_pieces

INFOS = [
    TensorInfo(name, np.dtype(dtype), None)
    for name, dtype in {"FP16": "f2", "FP32": "f4", "UINT8": "u1", "INT64": "i8", "BOOL": "?", "BYTES": STRING}.items()
]
INTERFACE = ModelInterface("m", INFOS, INFOS)


def tensor(datatype="FP32", shape=(2,), data=(1, 2), **parameters):
    data = {} if "binary_data_size" in parameters else {"data": data}
    return {"name": datatype, "datatype": datatype, "shape": shape, "parameters": parameters, **data}


def parse(*inputs, binary=b"", **fields):
    text = json.dumps({"inputs": inputs, **fields}).encode()
    return INTERFACE.parse_request(text + binary, str(len(text)))


@pytest.fixture(params=[None, 1, 7, 1000], ids=lambda piece: f"pieces of {piece}" if piece else "whole")
def any_reading(request):
    with reading_in_pieces(request.param) if request.param else nullcontext():
        yield


def test_nested_scalar_empty_and_infinite_data(any_reading):
    assert parse(tensor(shape=[2, 1], data=[[1], [2.5]])).feeds["FP32"].tolist() == [[1], [2.5]]
    assert parse(tensor(shape=[], data=[3])).feeds["FP32"].shape == ()
    assert parse(tensor("BYTES", [0, 3], [])).feeds["BYTES"].shape == (0, 3)
    assert parse(tensor(data=[np.inf, "-Infinity"])).feeds["FP32"].tolist() == [np.inf, -np.inf]
    assert parse(tensor("INT64", [1], [2**63 - 1])).feeds["INT64"].tolist() == [2**63 - 1]


def test_an_output_overrides_binary_data_output():
    outputs = [{"name": "BOOL"}, {"name": "FP32", "parameters": {"binary_data": False}}]
    assert parse(outputs=outputs, parameters={"binary_data_output": True}).outputs == {"BOOL": True, "FP32": False}
    assert not any(parse().outputs.values())


def test_what_the_protocol_cannot_carry_is_left_out():
    infos = [INFOS[0], TensorInfo("list", container_of("sequence", np.dtype("f4")), None)]
    assert ModelInterface("m", INFOS, infos).metadata()["outputs"] == [
        {"name": "FP16", "datatype": "FP16", "shape": [-1]}
    ]


@pytest.mark.parametrize(
    ("given", "binary", "cause"),
    [
        (tensor(shape=[3]), b"", "needs 3 values, but there are 2"),
        (tensor(shape=[-1]), b"", "inputs.0.shape.0: must be greater"),
        (tensor(shape=[2.0]), b"", "must be a valid integer"),
        (tensor(shape=[1] * 65, data=[1]), b"", "at most 32"),
        (tensor(shape=[2**32, 2**32], binary_data_size=0), b"", "too large"),
        (tensor(shape=[0, 2**63], data=[]), b"", "too large"),
        (tensor(shape=[2, 2], data=[[1, 2, 3], [4]]), b"", "nested .* must .*have .* shape"),
        (tensor(shape=[2, 1], data=[[1, 2]]), b"", "nested data must have the shape"),
        (tensor(data=[1, None]), b"", "must be numbers, but holds None"),
        (tensor(data=[1, "2"]), b"", "must be numbers"),
        (tensor(data=[1, 10**400]), b"", "out of the range of FP32"),
        (tensor("FP16", data=[1, 1e5]), b"", "out of the range of FP16"),
        (tensor("UINT8", data=[1, 256]), b"", "out of the range of UINT8"),
        (tensor("INT64", data=[1, 1.5]), b"", "must be integers"),
        (tensor("INT64", data=[1, True]), b"", "must be integers"),
        (tensor() | {"datatype": "FP64"}, b"", "must be FP32, not 'FP64'"),
        (tensor() | {"name": "FP3"}, b"", "no input 'FP3'"),
        (tensor() | {"data": None}, b"", "either data or"),
        (tensor(binary_data_size=8) | {"data": [1, 2]}, bytes(8), "either data or"),
        (tensor(binary_data_size=-8), bytes(8), "must be greater"),
        (tensor(binary_data_size=8), bytes(7), "only 7 bytes are left"),
        (tensor(binary_data_size=7), bytes(7), "takes 8 bytes"),
        (tensor(binary_data_size=8), bytes(9), "1 more bytes"),
        (tensor("BOOL", binary_data_size=2), b"\1\2", "0 or 1"),
        (tensor("BYTES", [1], binary_data_size=5), b"\xff\xff\xff\xffa", "runs past"),
        (tensor("BYTES", [2**20], binary_data_size=8), bytes(8), "element 2 runs past"),
        (tensor("BYTES", [2**40], binary_data_size=8), bytes(8), "may hold 1,048,576 strings"),
        (tensor("BYTES", [1], binary_data_size=8), bytes(8), "take 4 bytes"),
        (tensor("BYTES", [1], binary_data_size=5), b"\1\0\0\0\xff", "UTF-8"),
        (tensor(lod=[[1, 1]]), b"", "looks like lengths"),
        (tensor(lod="[[0,"), b"", "must be JSON"),
        (tensor(shared_memory_region="r"), b"", "'shared_memory_region' is not supported"),
    ],
)
def test_a_bad_tensor_names_its_cause(any_reading, given, binary, cause):
    with pytest.raises(InputError, match=cause):
        parse(given, binary=binary)


@pytest.mark.parametrize(
    ("body", "length", "cause"),
    [
        (b"", None, "not valid JSON"),
        (b"[]", None, "must be an object"),
        (b"{}", None, "inputs: Field required"),
        (b'{"inputs": [], "id": "%s"}' % (b"a" * 5000), None, "id: String must have at most 4096"),
        (b"[" * 10_000, None, "recursion limit"),
        (b'{"inputs": [], "id": "\\ud800"}', None, "not valid JSON"),
        (json.dumps({"inputs": [tensor()] * 2}).encode(), None, "named twice"),
        (b'{"inputs": [], "parameters": {"lod:FP32": "[[0]]"}}', None, "no input to take a LoD"),
        *[(b"{}", length, "must be at most 2") for length in ("3", "-1", "x", "", "²", "9" * 5000)],
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_names_its_cause(body, length, cause):
    with pytest.raises(InputError, match=cause):
        INTERFACE.parse_request(body, length)


def with_data(text, shape, datatype="FP32"):
    return json.dumps({"inputs": [tensor(datatype, shape, "HERE")]}).encode().replace(b'"HERE"', text)


@pytest.mark.parametrize("shape", [(1,), (5,), (1, 1), (3, 1), (1, 3), (2, 3, 4), (2, 1, 1, 2), (3, 0), (2, 2, 0, 5)])
@pytest.mark.parametrize("indent", [None, 1])
def test_nested_strings_that_look_like_json(any_reading, shape, indent):
    texts = np.resize(np.array(['"', "\\", '\\"', "],[", '"data": [', "", "{舢}"], object), shape)
    body = with_data(json.dumps(texts.tolist(), indent=indent).encode(), shape, "BYTES")
    np.testing.assert_array_equal(INTERFACE.parse_request(body, None).feeds["BYTES"], texts, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        *b"[[1,2],[3]] [[1],[2,3,4]] [[1,2],3,4] [1,2,[3,4]] [[1,2],[3,[4]]] [[1,2],[3,4],[]] [[1,2],[[3,4]]]".split(),
        *b"[[1,2],3[,4]] [[1,2][3,4]] [[1,2],[3,]] [[,2],[3,4]] [1,2,3,] [,2,3,4] [1,,3,4] [1,2],[3,4]".split(),
        b"[1,2,3,4 5]",
        b"[1,2,3,{}]",
    ],
)
def test_irregular_or_broken_data_is_refused(any_reading, text):
    with pytest.raises(InputError):
        INTERFACE.parse_request(with_data(text, [2, 2]), None)


def peak_memory(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("part", [b"{}", b"[]", b"[[[]]]", b'"ab"', b"0.5", b'{"a":1}'])
@pytest.mark.parametrize(
    "template",
    [
        b"%s",
        b'{"inputs": %s}',
        b'{"inputs": [], "other": %s}',
        b'{"inputs": [], "parameters": {"lod:x": %s}}',
        with_data(b"%s", [2]),
    ],
)
def test_many_tiny_parts_are_refused_before_they_become_objects(template, part):
    body = template % (b"[" + b",".join([part] * 1_100_000) + b"]")

    def refuse():
        with pytest.raises(InputError):
            INTERFACE.parse_request(body, None)

    assert peak_memory(refuse)[1] < 4 * len(body)


def test_a_lod_as_text_is_counted_too():
    with pytest.raises(TooLarge, match="LoD of 'FP32'"):
        parse(tensor(lod="[" + "[]," * 100_000 + "[]]"))


@pytest.mark.parametrize("shape", [(1_100_000,), (70_000, 1), (2, 40_000, 3)])
def test_a_large_tensor_is_read_in_pieces(shape):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    body = with_data(json.dumps(array.tolist()).encode(), shape)
    request, peak = peak_memory(lambda: INTERFACE.parse_request(body, None))
    np.testing.assert_array_equal(request.feeds["FP32"], array, strict=True)
    assert peak < 3 * len(body) + (2 << 20)


def test_json_is_written_in_short_pieces(monkeypatch):
    monkeypatch.setattr(json_writer, "PIECE", 8)
    numbers = np.arange(600.0).reshape(2, 30, 10)
    results = {
        "arrays": [numbers, numbers.T, numbers.ravel(), np.zeros((50, 0, 9)), np.full(40, np.nan), np.array(1)],
        7: {"tags": [{"text": "é", "span": (1, 2)}] * 30, "texts": np.array(["a" * 100] * 20, object), "none": []},
    }
    pieces = list(json_writer.json_pieces(results, lambda value: json.dumps(json_safe(value)).encode()))
    assert json.loads(b"".join(pieces)) == json_safe(results)
    assert max(map(len, pieces)) < 120


ODD_VALUES = [None, True, -1, 0, 1, 4, 2**31, 2**63, 2**64, 1e308, "", "NaN", "BYTES", [], [[]], [0], [[0, 2]], {}]


def mutated(value, generator):
    if generator.random() < 0.02:
        return generator.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {key: mutated(item, generator) for key, item in value.items() if generator.random() > 0.01}
    return [mutated(item, generator) for item in value] if isinstance(value, list | tuple) else value


def test_damaged_requests_parse_or_raise_input_errors():
    inputs = [tensor(shape=[2, 1], data=[[1], [2]], lod=[[0, 2]]), tensor("BYTES", binary_data_size=9)]
    inputs.append(tensor("INT64", [1], binary_data_size=8))
    request = {"id": "x", "inputs": inputs, "outputs": [{"name": "BOOL"}], "parameters": {"timeout": 5}}
    generator, parsed = random.Random(0), 0
    for _ in range(4000):
        text = json.dumps(mutated(request, generator)).encode()
        body = bytearray(text + b"\1\0\0\0a" + bytes(12))
        if generator.random() < 0.3:
            body[generator.randrange(len(body))] = generator.randrange(256)
        try:
            feeds = INTERFACE.parse_request(bytes(body), str(len(text))).feeds
        except InputError:
            continue
        parsed += 1
        assert all(array.dtype == INTERFACE.inputs[name].dtype and array.flags.aligned for name, array in feeds.items())
    assert 500 < parsed < 3500


@pytest.mark.parametrize(("encoding", "compress"), [("GZIP", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_bodies(encoding, compress):
    body = compress(bytes(1000))
    assert decompressed(body, encoding, 1000) == bytes(1000)
    for damaged, limit, status in [(body, 999, 413), (body[:-1], 1000, 400), (body * 2, 1000, 400), (b"xx", 9, 400)]:
        with pytest.raises(HTTPException) as refusal:
            decompressed(damaged, encoding, limit)
        assert refusal.value.status_code == status


def test_accept_encoding():
    choices = ["", "br", "br, GZIP", "gzip;q=0, deflate; q=0.5", "gzip;q=0.0"]
    assert list(map(chosen_encoding, choices)) == [None, None, "gzip", "deflate", None]


@pytest.mark.parametrize(
    ("declared", "shape"), [((2, 3), (2, 3)), (("n", 2), (3, 2)), (("n", "m", 3), (1, 2, 3)), (None, (6,))]
)
def test_a_raw_request_takes_its_shape_from_the_model(declared, shape):
    info, x = TensorInfo("x", np.dtype("f4"), declared), np.arange(6, dtype="f4")
    request = ModelInterface("m", [info], [info]).parse_request(x.tobytes(), "0")
    assert (request.feeds["x"].tolist(), request.outputs) == (x.reshape(shape).tolist(), {"x": True})


def test_a_raw_text_and_bad_raw_requests():
    text, cube = TensorInfo("x", STRING, ("n",)), TensorInfo("x", np.dtype("f4"), ("n", "h", "w"))
    assert ModelInterface("m", [text], []).parse_request("船".encode(), "0").feeds["x"].tolist() == ["船"]
    for infos, cause in [(INFOS, "one input, not 6"), ([cube], "several open sizes"), (INFOS[1:2], "takes 4 bytes")]:
        with pytest.raises(InputError, match=cause):
            ModelInterface("m", infos, []).parse_request(bytes(7), "0")
