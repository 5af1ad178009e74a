"""Paddle's two kinds of program and its parameters. Seeds are the recorded models, cut down to one output each."""

import json
import random
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sampan.loaders.files import open_model
from sampan.loaders.paddle.json_program import read_json_program
from sampan.loaders.paddle.parameters import find_parameters
from sampan.loaders.paddle.protobuf_program import read_protobuf_program
from sampan.loaders.protobuf import Message
from support.program_files import TYPES, message
from support.recordings import FOLDER, read_archive, section, tensors

from . import values
from .cases import ModelCase, random_options, written

# The fields of a protobuf program that hold messages: blocks, their variables and their operators.
NESTED = {1: {3: {2: {3: {1: {}}}}, 4: {1: {}, 2: {}, 4: {}}}}
FLOATS, DOUBLES = (4, 7), (16, 19)  # among the fields of an attribute


class Seed(NamedTuple):
    program: bytes
    parameters: values.Tensors
    feeds: values.Tensors
    lods: dict[str, Any]


def _parsed(data: Any, nested: dict[int, Any]) -> dict[int, list[Any]]:
    return {
        number: [
            _parsed(item, nested[number]) if number in nested else item if type(item) is int else bytes(item)
            for item in items
        ]
        for number, items in Message(memoryview(data)).fields.items()
    }


def _encoded(tree: dict[int, Any]) -> bytes:
    fields = [(number, item) for number, items in tree.items() if isinstance(items, list) for item in items]
    return message(
        *[
            (n, _encoded(v) if isinstance(v, dict) else v)
            for n, v in fields
            if not isinstance(v, list) and v is not None
        ]
    )


class ProtobufProgram:
    name, read = "model.pdmodel", staticmethod(read_protobuf_program)

    def __init__(self, data: bytes) -> None:
        self.tree = _parsed(data, NESTED)
        self.main = self.tree[1][0]

    def encoded(self) -> bytes:
        return _encoded(self.tree)

    def cuts(self) -> Iterator[bytes]:
        def names(op: dict[int, Any], side: int) -> set[bytes]:
            return {name for slot in op.get(side, ()) for name in slot.get(2, ())}

        ops, variables = self.main[4], self.main[3]
        if len(self.tree[1]) > 1:
            yield self.encoded()
            return
        for fetch in [op for op in ops if op[3] == [b"fetch"]]:
            kept, needed = [fetch], names(fetch, 1)
            for op in reversed(ops):
                if names(op, 2) & needed:
                    kept, needed = [op, *kept], needed | names(op, 1)
            needed.update(*(names(op, 2) for op in kept))
            self.main[3], self.main[4] = [variable for variable in variables if variable[1][0] in needed], kept
            yield self.encoded()

    def declare(self, name: str, array: np.ndarray, shape: list[int]) -> None:
        for variable in self.main[3]:
            if variable[1] == [name.encode()]:
                variable[2][0][3][0][1] = [{1: [TYPES.get(array.dtype.name, 5)], 2: shape}]

    def operators(self) -> list[Any]:
        return [op for block in self.tree[1] for op in block.get(4, ()) if op[3][0] not in (b"feed", b"fetch")]

    def change_attribute(self, rng: random.Random, op: Any, words: list[str]) -> None:
        given = [a for a in op.get(4, ()) if not a[1][0].startswith((b"op_", b"use_", b"with_quant", b"mkldnn"))]
        attribute = rng.choice(given or [{}])
        for number in attribute.keys() - {1, 2}:
            if number in FLOATS + DOUBLES and attribute[number]:
                real = struct.pack("<f" if number in FLOATS else "<d", rng.choice(values.REALS))
                attribute[number][rng.randrange(len(attribute[number]))] = real
            else:
                values.change_tree(rng, attribute[number], words)


class JsonProgram:
    name, read = "model.json", staticmethod(read_json_program)

    def __init__(self, data: bytes) -> None:
        self.tree = json.loads(data)
        [self.main] = self.tree["program"]["regions"][0]["blocks"]

    def encoded(self) -> bytes:
        return json.dumps(self.tree).encode()

    def cuts(self) -> Iterator[bytes]:
        def numbers(tree: Any) -> set[int]:
            return {parent[key] for parent, key in values.places(tree) if key == "%"}

        ops = [(op, numbers(op.get("O")), numbers(op)) for op in self.main["ops"]]
        for fetch in [op for op, _, _ in ops if op["#"] == "1.fetch"]:
            kept, needed = [fetch], numbers(fetch["I"])
            for op, results, all_values in reversed(ops):
                if results & needed or (op["#"].endswith("_") and all_values & needed):
                    kept, needed = [op, *kept], needed | all_values
            self.main["ops"] = kept
            yield self.encoded()

    def declare(self, name: str, array: np.ndarray, shape: list[int]) -> None:
        for op in self.main["ops"]:
            if (op["#"] == "p" and op["A"][3] == name) or (op["#"] == "1.data" and op["A"][0]["AT"]["D"] == name):
                element = array.dtype.name.replace("float", "f").replace("uint", "ui").replace("int", "i")
                (op["O"] if op["#"] == "p" else op["O"][0])["TT"]["D"][:2] = {"#": f"0.t_{element}"}, shape

    def operators(self) -> list[Any]:
        return [op for op in self.main["ops"] if op["#"] not in ("p", "1.data", "1.fetch")]

    def change_attribute(self, rng: random.Random, op: Any, words: list[str]) -> None:
        given = [a["AT"] for a in op.get("A", ()) if a["N"] not in ("place", "struct_name", "stop_gradient")]
        held = [(parent, key) for parent, key in values.places(rng.choice(given or [{}])) if key == "D"]
        parent, key = rng.choice(held or [({"D": 0}, "D")])
        changed = [parent[key]]
        values.change_tree(rng, changed, words)
        parent[key] = changed[0] if changed else None


def _seeds(kind: Any, case: dict[str, np.ndarray]) -> Iterator[Seed]:
    files = {name: content.tobytes() for name, content in section(case, "file:").items()}
    for name in [name for name in files if name.endswith(".json" if kind is JsonProgram else ("pdmodel", "__model__"))]:
        with written(files) as folder:
            file = open_model(folder / name)
            parameters = find_parameters(file, name.partition(".")[0], kind.read(file.data))
        feeds, lods = tensors(case, 0, "in")
        for cut in kind(files[name]).cuts():
            program = kind.read(memoryview(cut))
            given = {name: feeds[name] for name in program.main.arguments}
            yield Seed(cut, {name: parameters[name] for name in program.parameters}, given, lods)


def _record(array: np.ndarray) -> bytes:
    description = message((1, TYPES.get(array.dtype.name, 5)), *[(2, size) for size in array.shape])
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description + array.tobytes()


class PaddleTarget:
    def __init__(self, kind: Any, archives: str = "*") -> None:
        cases = [case for path in sorted(FOLDER.glob(archives)) for case in read_archive(path).values()]
        self.kind, self.seeds = kind, [seed for case in cases for seed in _seeds(kind, case)]
        programs = [kind.read(memoryview(seed.program)).main.operations for seed in self.seeds]
        self.weights = [1 / max(4, len(operations)) for operations in programs]
        texts = {value for ops in programs for op in ops for value in op.attributes.values() if isinstance(value, str)}
        self.words = sorted(text for text in texts if len(text) < 20)

    def unchanged(self) -> Iterator[ModelCase]:
        for seed in self.seeds:
            records = b"".join(_record(seed.parameters[name]) for name in sorted(seed.parameters))
            yield ModelCase({self.kind.name: seed.program, "model.pdiparams": records}, {}, [(seed.feeds, seed.lods)])

    def __call__(self, rng: random.Random) -> ModelCase:
        [seed] = rng.choices(self.seeds, self.weights)
        program, arrays = self.kind(seed.program), seed.parameters | seed.feeds
        ways = rng.choices(["tensors", "attribute", "tree", "bytes"], [9, 9, 3, 1], k=rng.choice([1, 1, 1, 2, 2, 3]))
        for _ in range(ways.count("tensors")):
            values.change_tensors(rng, arrays)
        for name, array in arrays.items():
            opened = name in seed.feeds and rng.random() < 0.7
            program.declare(name, array, [-1] * array.ndim if opened else list(array.shape))
        for op in rng.choices(program.operators() or [{}], k=ways.count("attribute")):
            program.change_attribute(rng, op, self.words)
        for _ in range(ways.count("tree")):
            values.change_tree(rng, program.tree, self.words)
        files = {self.kind.name: program.encoded()}
        if seed.parameters and rng.random() < 0.8:
            files["model.pdiparams"] = b"".join(_record(arrays[name]) for name in sorted(seed.parameters))
        elif seed.parameters:
            files |= {name: _record(arrays[name]) for name in seed.parameters}
        for name in rng.choices(list(files), k=ways.count("bytes")):
            files[name] = (
                values.damaged(rng, files[name][:64]) + files[name][64:]
                if name != self.kind.name
                else values.damaged(rng, files[name])
            )
        feeds = {name: arrays[name] for name in seed.feeds}
        return ModelCase(files, random_options(rng), values.runs_of(rng, feeds, seed.lods))
