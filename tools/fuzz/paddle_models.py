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
from sampan.loaders.paddle.proto import OpAttr, ProgramDesc
from sampan.loaders.paddle.protobuf_program import read_protobuf_program
from sampan.loaders.protobuf import Field, Message
from support.program_files import description, encoded, record
from support.recordings import FOLDER, read_archive, section, tensors

from . import values
from .cases import ModelCase, random_options, written


class Seed(NamedTuple):
    program: bytes
    parameters: values.Tensors
    feeds: values.Tensors
    lods: dict[str, Any]


def _parsed(kind: type[Message], data: Any) -> dict[str | int, list[Any]]:
    """Every field as a list, by its name where the loader knows one."""
    names = {field.number: name for name, field in vars(kind).items() if isinstance(field, Field)}
    tree = {}
    for number, items in kind(memoryview(data)).fields.items():
        name = names.get(number, number)
        if inner := getattr(vars(kind).get(name), "parse", None):
            tree[name] = [_parsed(inner, item) for item in items]
        else:
            tree[name] = [item if type(item) is int else bytes(item) for item in items]
    return tree


class ProtobufProgram:
    name, read = "model.pdmodel", staticmethod(read_protobuf_program)

    def __init__(self, data: bytes) -> None:
        self.tree = _parsed(ProgramDesc, data)
        self.main = self.tree["blocks"][0]

    def encoded(self) -> bytes:
        return encoded(ProgramDesc, self.tree)

    def cuts(self) -> Iterator[bytes]:
        def names(op: dict[str, Any], side: str) -> set[bytes]:
            return {name for slot in op.get(side, ()) for name in slot.get("arguments", ())}

        ops, variables = self.main["ops"], self.main["vars"]
        if len(self.tree["blocks"]) > 1:
            yield self.encoded()
            return
        for fetch in [op for op in ops if op["type"] == [b"fetch"]]:
            kept, needed = [fetch], names(fetch, "inputs")
            for op in reversed(ops):
                if names(op, "outputs") & needed:
                    kept, needed = [op, *kept], needed | names(op, "inputs")
            needed.update(*(names(op, "outputs") for op in kept))
            self.main |= {"vars": [variable for variable in variables if variable["name"][0] in needed], "ops": kept}
            yield self.encoded()

    def declare(self, name: str, array: np.ndarray, shape: list[int]) -> None:
        for variable in self.main["vars"]:
            if variable["name"] == [name.encode()]:
                variable["type"][0]["dense_tensor"][0]["tensor"] = [description(array.dtype, shape)]

    def operators(self) -> list[Any]:
        ops = [op for block in self.tree["blocks"] for op in block.get("ops", ())]
        return [op for op in ops if op["type"][0] not in (b"feed", b"fetch")]

    def change_attribute(self, rng: random.Random, op: Any, words: list[str]) -> None:
        ignored = (b"op_", b"use_", b"with_quant", b"mkldnn")
        attribute = rng.choice([a for a in op.get("attrs", ()) if not a["name"][0].startswith(ignored)] or [{}])
        for name in [name for name in attribute if name not in ("name", "type")]:
            if (dtype := getattr(vars(OpAttr).get(name), "dtype", None)) and attribute[name]:
                real = struct.pack("<" + dtype.char, rng.choice(values.REALS))
                attribute[name][rng.randrange(len(attribute[name]))] = real
            else:
                values.change_tree(rng, attribute[name], words)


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
            records = b"".join(record(seed.parameters[name]) for name in sorted(seed.parameters))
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
            files["model.pdiparams"] = b"".join(record(arrays[name]) for name in sorted(seed.parameters))
        elif seed.parameters:
            files |= {name: record(arrays[name]) for name in seed.parameters}
        for name in rng.choices(list(files), k=ways.count("bytes")):
            files[name] = (
                values.damaged(rng, files[name][:64]) + files[name][64:]
                if name != self.kind.name
                else values.damaged(rng, files[name])
            )
        feeds = {name: arrays[name] for name in seed.feeds}
        return ModelCase(files, random_options(rng), values.runs_of(rng, feeds, seed.lods))
