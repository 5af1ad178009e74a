"""ONNX models, changed in their structure so that most still reach the kernels."""

import random
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

from support.random_graphs import RandomGraph

from . import values
from .cases import ModelCase, random_options

Seed = tuple[bytes, values.Tensors, dict[str, Any]]  # a model, feeds and LoDs

MOST_SEED_BYTES, MOST_SEED_NODES = 200_000, 60
FOLLOWERS = "Relu Sigmoid HardSwish Add Mul Transpose ReduceMax Softmax Flatten GlobalAveragePool".split()


def standard_seeds() -> Iterator[Seed]:
    """The ONNX project's operator cases."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        given = [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in case.data_sets[0][0]]
        given = [np.asarray(value) if isinstance(value, np.generic) else value for value in given]
        yield (
            case.model.SerializeToString(),
            {i.name: v for i, v in zip(case.model.graph.input, given, strict=False)},
            {},
        )


def own_seeds() -> Iterator[Seed]:
    for folder in sorted(Path(__file__).parents[2].glob("tests/loaders/onnx/recorded/*")):
        with np.load(folder / "run_0.npz") as run:
            yield (folder / "model.onnx").read_bytes(), {k[3:]: run[k] for k in run if k.startswith("in:")}, {}
    for number in range(60):
        graph = RandomGraph(number)
        yield graph.source(), graph.feeds(n=1 + number % 2, h=5 + number % 30, w=7 + number % 11), {}


def _all_nodes(graph: Any) -> list[onnx.NodeProto]:
    inner = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return [*graph.node, *(node for body in inner for node in _all_nodes(body))]


class OnnxTarget:
    def __init__(self, seeds: Iterable[Seed]) -> None:
        by_operators, attributes, operators = defaultdict(list), defaultdict(dict), set()
        for seed in seeds:
            proto = onnx.load_from_string(seed[0])
            nodes, size = _all_nodes(proto.graph), len(seed[0]) + sum(getattr(a, "nbytes", 0) for a in seed[1].values())
            if 0 < len(nodes) <= MOST_SEED_NODES and size < MOST_SEED_BYTES:
                by_operators[tuple(sorted({node.op_type for node in nodes})), len(nodes) // 8].append(seed)
                operators.update((node.domain, node.op_type) for node in nodes)
                for node in nodes:
                    attributes[node.op_type] |= {a.SerializeToString(): a for a in node.attribute}
        # Each mix of operators is as likely as any other, however many seeds it has. Large ones take longer.
        self.groups, self.weights = list(by_operators.values()), [1 / (1 + size) ** 2 for _, size in by_operators]
        self.attributes = {kind: list(seen.values()) for kind, seen in attributes.items() if seen}
        self.operators = sorted(operators)

    def unchanged(self, rng: random.Random) -> Iterator[ModelCase]:
        """A few of each group."""
        for source, feeds, lods in [rng.choice(group) for group in self.groups for _ in range(3)]:
            files, feeds = _Mutant(rng, self, source, feeds).finish()
            yield ModelCase(files, {"optimize": rng.random() < 0.9}, [(feeds, lods)])

    def __call__(self, rng: random.Random) -> ModelCase:
        source, feeds, lods = rng.choice(rng.choices(self.groups, self.weights)[0])
        mutant = _Mutant(rng, self, source, feeds)
        ways = [mutant.change_tensors] * 8 + [mutant.change_attribute] * 5 + [mutant.borrow_attribute] * 2
        ways += [mutant.view_operand] * 3 + [mutant.follow, mutant.rewire, mutant.rewire, mutant.change_operator]
        for way in rng.choices(ways, k=rng.choice([1, 1, 1, 2, 2, 3, 5])):
            way()
        files, feeds = mutant.finish(damage=True)
        return ModelCase(files, random_options(rng), values.runs_of(rng, feeds, lods))


class _Mutant:
    def __init__(self, rng: random.Random, target: OnnxTarget, source: bytes, feeds: values.Tensors) -> None:
        self.rng, self.target, self.proto = rng, target, onnx.load_from_string(source)
        self.graph = self.proto.graph
        self.tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.graph.initializer} | feeds
        self.fed = set(feeds)

    def node(self) -> onnx.NodeProto:
        return self.rng.choice(_all_nodes(self.graph) + [n for f in self.proto.functions for n in f.node])

    def change_tensors(self) -> None:
        values.change_tensors(self.rng, self.tensors)

    def change_attribute(self) -> None:
        rng, node = self.rng, self.node()
        if not node.attribute:
            return self.borrow_attribute()
        attribute = rng.choice(node.attribute)
        value = helper.get_attribute_value(attribute) if not attribute.ref_attr_name else 0
        if isinstance(value, onnx.TensorProto):
            held = {"": numpy_helper.to_array(value)}
            values.change_tensors(rng, held)
            attribute.t.CopyFrom(numpy_helper.from_array(held[""]))
        elif isinstance(value, int | float | bytes) and rng.random() < 0.9:
            attribute.CopyFrom(helper.make_attribute(attribute.name, values.scalar(rng, value)))
        elif isinstance(value, list) and (items := attribute.ints or attribute.floats or attribute.strings):
            at = rng.randrange(len(items))
            new = values.scalar(rng, items[at])
            old = list(items)
            items[:] = rng.choice([[*old[:at], new, *old[at + 1 :]]] * 6 + [[new] * len(old), [*old, new], old[1:]])
        else:
            attribute.CopyFrom(helper.make_attribute(attribute.name, rng.choice([3, 0.5, "x", [1, 2], [0.5]])))

    def borrow_attribute(self) -> None:
        """Takes one from another node of the kind, or drops one."""
        node = self.node()
        if node.op_type in self.target.attributes:
            borrowed = self.rng.choice(self.target.attributes[node.op_type])
            for same in [a for a in node.attribute if a.name == borrowed.name]:
                node.attribute.remove(same)
            node.attribute.extend([borrowed] * (self.rng.random() < 0.8))

    def _add(self, kind: str, *operands: Any, **attributes: Any) -> str:
        name, names = f"added{len(self.graph.node)}", []
        for position, operand in enumerate(operands):
            names.append(operand if isinstance(operand, str) else f"{name}.{position}")
            self.tensors |= {} if isinstance(operand, str) else {names[-1]: np.asarray(operand)}
        self.graph.node.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def view_operand(self) -> None:
        """Gives an operand other strides, or sizes that no memory stands behind."""
        rng, node = self.rng, self.node()
        names = [name for name in node.input if np.ndim(self.tensors.get(name, 0) if name in self.arrays() else 0)]
        if not names:
            return
        name, way = rng.choice(names), rng.randrange(4)
        array, position = self.tensors[name], list(node.input).index(name)
        axis, order = rng.randrange(array.ndim), rng.sample(range(array.ndim), array.ndim)
        if way == 0:
            node.input[position] = self._add("Transpose", array.transpose(np.argsort(order)), perm=order)
        elif way == 1:
            step = rng.choice([-2, -1, 2])
            bounds = [[0], [1 << 40]] if step > 0 else [[-1], [-(1 << 40)]]
            node.input[position] = self._add("Slice", array.repeat(abs(step), axis), *bounds, [axis], [step])
        else:
            old, new = array.shape[axis], array.shape[axis] if way == 2 else abs(values.integer(rng)) % (1 << 63)
            for position, other in [(at, self.tensors[n]) for at, n in enumerate(node.input) if n in names]:
                if old in other.shape:
                    base = values.resized(other, [1 if size == old else size for size in other.shape])
                    node.input[position] = self._add("Expand", base, [new if n == old else n for n in other.shape])

    def arrays(self) -> list[str]:
        return values.arrays_in(self.tensors)

    def follow(self) -> None:
        """Makes a result an inner tensor, which can be fused or lie in the arena."""
        kind, output = self.rng.choice(FOLLOWERS), self.rng.choice(self.graph.output)
        others = [self.rng.choice([np.float32(2), output.name, *self.arrays()])] if kind in ("Add", "Mul") else []
        output.CopyFrom(onnx.ValueInfoProto(name=self._add(kind, output.name, *others)))

    def rewire(self) -> None:
        rng, node = self.rng, self.node()
        known = [*self.tensors, *(name for other in self.graph.node for name in other.output)]
        side = node.input if rng.random() < 0.75 else node.output
        name = rng.choice(["", rng.choice(known) if side is node.input else "extra"])
        at, old = rng.randrange(len(side) + 1), list(side)
        side[:] = rng.choice([[*old[:at], name, *old[at + 1 :]], old[:-1], rng.sample(old, len(old))])
        produced = {name for other in self.graph.node for name in other.output}
        for output in [output for output in self.graph.output if output.name not in produced][
            : len(self.graph.output) - 1
        ]:
            self.graph.output.remove(output)

    def change_operator(self) -> None:
        if self.rng.random() < 0.5:
            self.rng.choice(self.proto.opset_import).version = self.rng.randint(1, 30)
        else:
            node = self.node()
            node.domain, node.op_type = self.rng.choice(self.target.operators)

    def finish(self, damage: bool = False) -> tuple[dict[str, bytes], values.Tensors]:
        """Some constants become inputs and some inputs constants, since the two take different ways."""
        rng, graph, arrays = self.rng, self.graph, self.arrays()
        others, turned = [info for info in graph.input if info.name not in arrays], rng.choice([0, 0, 0.3, 0.7])
        first = graph.input[0].name if graph.input else ""
        feeds = {name: value for name, value in self.tensors.items() if name not in arrays}
        del graph.input[:], graph.initializer[:]
        graph.input.extend(others)
        for name in arrays:
            array = self.tensors[name]
            array = array.astype(object) if array.dtype.kind in "US" else array
            if name == first or (name in self.fed) != (rng.random() < turned):
                shape = rng.choice([None, [None] * array.ndim, [None] * array.ndim, array.shape])
                graph.input.append(
                    helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
                )
                feeds[name] = array
            else:
                if array.dtype == object:  # a feed may hold lone surrogates, which a file cannot
                    array = np.vectorize(lambda text: str(text).encode(errors="replace"), [object])(array)
                graph.initializer.append(numpy_helper.from_array(array, name))
        beside = self._change_storage() if damage and graph.initializer and rng.random() < 0.06 else {}
        content = self.proto.SerializeToString()
        return {
            "model.onnx": values.damaged(rng, content) if damage and rng.random() < 0.08 else content
        } | beside, feeds

    def _change_storage(self) -> dict[str, bytes]:
        rng, tensor = self.rng, self.rng.choice(self.graph.initializer)
        way = rng.randrange(3)
        if way == 0:
            tensor.dims[:] = [values.integer(rng, size) if rng.random() < 0.5 else size for size in [*tensor.dims, 1]]
            tensor.data_type = rng.choice([tensor.data_type, rng.randrange(30)])
        elif way == 1:
            count = int(np.prod(tensor.dims))
            indices = numpy_helper.from_array(np.array([values.integer(rng) if i == 0 else i for i in range(count)]))
            dims, tensor.dims[:] = [rng.choice([size, values.integer(rng)]) for size in tensor.dims], [count]
            self.graph.sparse_initializer.append(helper.make_sparse_tensor(tensor, indices, dims))
            self.graph.initializer.remove(tensor)
        else:
            skip = rng.randrange(9)
            entries = {"location": "data", "offset": skip, "length": len(tensor.raw_data)}
            values.change_tree(rng, entries) if rng.random() < 0.7 else None
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
            data, tensor.data_location = bytes(skip) + tensor.raw_data, onnx.TensorProto.EXTERNAL
            tensor.ClearField("raw_data")
            return {"data": data}
        return {}
