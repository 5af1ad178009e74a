"""Damaged files, and crafted ones whose checksums are right."""

import struct

import numpy as np
import pytest

import sampan
from sampan import ModelError
from sampan.loaders.files import open_model
from sampan.loaders.saved.container import open_container
from support.models import model, node, noise
from support.recordings import tensors
from support.saved import first_node, kept_cases, repacked, saved_bytes, unpacked

CASES = kept_cases()
SMALL = saved_bytes(sampan.load(model([node("MatMul", "x w")], {"x": noise(1, 2)}, {"w": noise(2, 1)})))
WEIGHTS_START = len(SMALL) - 128


def test_every_truncation_is_refused():
    for size in range(1, len(SMALL)):
        with pytest.raises(ModelError, match="truncated"):
            sampan.load(SMALL[:size])
    with pytest.raises(ModelError, match="3 bytes follow its end"):
        sampan.load(SMALL + b"end")


def test_every_changed_byte_is_found_by_loading_or_by_the_checksum():
    for position in range(len(SMALL)):
        damaged = bytearray(SMALL)
        damaged[position] ^= 1
        if position < WEIGHTS_START:
            with pytest.raises(ModelError):
                sampan.load(damaged)
        else:
            sampan.load(damaged)
            container = open_container(open_model(damaged))
            with pytest.raises(ModelError, match="checksum of its weights"):
                container.verify_weights()


def test_a_newer_version_is_named():
    with pytest.raises(ModelError, match="format version 7, which is newer than this sampan's version 2"):
        sampan.load(SMALL[:8] + struct.pack("<I", 7) + SMALL[12:])


@pytest.mark.parametrize("document", [None, [], {}, {"arrays": [], "graph": 1}])
def test_other_json_is_refused(document):
    with pytest.raises(ModelError, match="damaged graph"):
        sampan.load(repacked(document, b""))


def function(name):
    return {"type": "Elementwise", "function": name, "alpha": 0, "beta": 0, "least_rank": 0}


def program(kernel, *operands):
    return [{"type": "Instruction", "kernel": kernel, "operands": operands, "alpha": 0, "beta": 0}]


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("Conv", {"type": "os.system"}, "operator 'os.system', which this sampan does not know"),
        ("Conv", {"groups": "1"}, "groups must be a whole number from 1 to .*, not '1'"),
        ("Conv", {"groups": 17}, "in 17 groups"),
        ("Conv", {"weight_format": "bf16"}, "has no field 'weight_format'"),
        ("Conv", {"least_rank": 1 << 40}, "from 0 to 64"),
        ("Conv", {"activation": function("Add")}, "activation must take one operand"),
        ("Conv", {"window": function("Abs")}, "'Elementwise' stands where a Window belongs"),
        ("Conv", {"inputs": ["x", "nothing"]}, "cannot read 'nothing'"),
        ("Conv", {"inputs": ["x"]}, "is left out: number 1"),
        ("Conv", {"outputs": ["x"]}, "'x' is defined twice"),
        ("Conv", {"outputs": ["a", "b"]}, "cannot have 2 outputs"),
        ("Chain", {"program": program("add", 0, 9)}, "cannot read the registers"),
        ("Chain", {"program": program("int64", 0)}, "must be a known name, not 'int64'"),
        ("Chain", {"program": program("abs", 0) * 13}, "13 instructions"),
        ("AddBytes", {"result": "float32"}, "no sum of bytes"),
        ("IntegerMatMul", {"real": True, "weight_scale": 0}, "a float32 scale for each output channel"),
        ("Recurrent", {"cell": "lstm", "gates": "iiii"}, "gates or directions"),
        ("Random", {"distribution": "__reduce__"}, "'normal' or 'uniform'"),
        ("LodReset", {"inputs": None}, "a list of texts"),
        ("Forward", {"dtype": "optional(sequence(float64))"}, "cannot change a type"),
        ("Cast", {"to": "object"}, "a dtype"),
        ("BitCast", {"to": "sequence(float32)"}, "same width"),
        ("Conv", {"type": "Product"}, "operator 'Product', which this sampan does not know"),
        ("Conv", {"type": "Window"}, "operator 'Window', which this sampan does not know"),
        ("Conv", {"activation": function("Cosh")}, "and run in C"),
        ("Chain", {"program": program("bit_and", 0, 0)}, "cannot have the instruction 'bit_and'"),
        ("Custom", {"title": "com.example.Absent"}, "custom operator 'com.example.Absent'.*register_operator"),
    ],
)
def test_lying_fields_are_refused(kind, changes, message):
    document, weights, stored = first_node(kind)
    stored.update(changes)
    with pytest.raises(ModelError, match=message):
        sampan.load(repacked(document, weights))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d["arrays"][0].update(shape=[3, 1]), "panels do not suit"),
        (lambda d: d["arrays"][0].update(shape=[2, 1, 1]), "must be a matrix"),
        (lambda d: d["arrays"][0].update(shape=[1 << 40, 1]), "larger than the file"),
        (lambda d: d["arrays"][0].update(dtype="uint8"), "and the weights uint8"),
        (lambda d: d["arrays"][0]["panels"][0].update(offset=64), "cannot lie at 64"),
        (lambda d: d["arrays"][0]["panels"][0].update(offset=-64), "whole number from 0"),
        (lambda d: d["arrays"][0]["panels"].clear(), "panels do not suit"),
        (lambda d: d["graph"]["inputs"][0].update(dtype="int8"), "the input is int8"),
        (lambda d: d["graph"]["outputs"][0].update(dtype="float64"), "no float64 tensor 'y'"),
        (lambda d: d["graph"]["nodes"][0]["inputs"].reverse(), "cannot read 'w"),
        (lambda d: d.update(choices=[1]), "choices are malformed"),
    ],
)
def test_lying_arrays_and_tensors_are_refused(edit, message):
    document, weights = unpacked(SMALL)
    edit(document)
    with pytest.raises(ModelError, match=message):
        sampan.load(repacked(document, weights))


@pytest.mark.parametrize("word", [0, 2, 3, 5])
def test_the_indices_within_integer_panels_are_checked(word):
    document, weights = unpacked(CASES["integer_panels"]["file:model.sampan"].tobytes())
    [entry] = [entry for entry in document["arrays"] if entry["shape"] == [21, 18]]  # three blocks of eight deep
    np.frombuffer(weights, np.uint32, offset=entry["panels"][0]["offset"] + 64 + 3 * 128)[word] = 4
    with pytest.raises(ModelError, match="damaged saturation classes"):
        sampan.load(repacked(document, weights))


def test_a_body_must_declare_the_types_that_it_gets():
    document, weights, stored = first_node("SequenceMap")
    for info in stored["body"]["inputs"] + stored["body"]["outputs"]:
        info["dtype"] = "float64"
    with pytest.raises(ModelError, match="declares other inputs"):
        sampan.load(repacked(document, weights))


def constant(document, weights, array):
    """Adds one to the file, and returns its name."""
    document["arrays"].append({"dtype": array.dtype.name, "shape": array.shape, "offset": len(weights)})
    document["graph"]["constants"]["added"] = len(document["arrays"]) - 1
    weights += array.tobytes()
    return "added"


@pytest.mark.parametrize(
    ("position", "array", "message"),
    [(6, np.int32([1]), "the bias has 1 values for 18"), (7, np.float32([]), "must have one scale")],
)
def test_operands_that_only_fusions_add_are_checked_at_the_run(position, array, message):
    case = CASES["integer_panels"]
    document, weights = unpacked(case["file:model.sampan"].tobytes())
    stored, output = document["graph"]["nodes"][0], document["graph"]["outputs"][0]
    stored["inputs"] = stored["inputs"][:2] + [""] * (position - 2) + [constant(document, weights, array)]
    stored["real"], output["dtype"] = True, "float32"
    with pytest.raises(sampan.InputError, match=message):
        sampan.load(repacked(document, weights)).run(*tensors(case, 0, "in"))
