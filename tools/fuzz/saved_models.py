"""Saved models. A changed file gets the right checksum again, as one from a careless or hostile writer would have."""

import json
import random
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

import sampan
from sampan.loaders.files import open_model
from sampan.loaders.saved.container import container_parts, open_container

from . import values
from .cases import ModelCase, random_options, written

WIRING = ("name", "inputs", "outputs")


class Seed(NamedTuple):
    graph: bytes
    weights: bytes
    feeds: values.Tensors
    lods: dict[str, Any]


def _nodes(document: Any) -> list[dict[str, Any]]:
    return [node for parent, key in values.places(document) if key == "nodes" for node in parent[key]]


class SavedTarget:
    def __init__(self, models: Iterable[ModelCase]) -> None:
        by_operators, self.nodes = defaultdict(list), defaultdict(list)
        for model in models:
            with suppress(sampan.SampanError), written(model.files) as folder:
                sampan.load(folder / next(iter(model.files)), **model.options).save(folder / "saved")
                container = open_container(open_model(folder / "saved"))
                if nodes := _nodes(json.loads(container.graph)):
                    seed = Seed(container.graph, container.weights.tobytes(), *model.runs[0])
                    by_operators[tuple(sorted({node["type"] for node in nodes}))].append(seed)
                for node in nodes:
                    self.nodes[node["type"]].append({key: node[key] for key in node if key not in WIRING})
        self.groups, self.weights = list(by_operators.values()), [1 / len(kinds) for kinds in by_operators]
        self.kinds = sorted(self.nodes)
        places = list(values.places(list(self.nodes.values())))
        self.words = sorted({parent[key] for parent, key in places if isinstance(parent[key], str) and key != "type"})

    def __call__(self, rng: random.Random) -> ModelCase:
        seed = rng.choice(rng.choices(self.groups, self.weights)[0])
        document, weights, feeds = json.loads(seed.graph), seed.weights, dict(seed.feeds)
        nodes, kinds = _nodes(document), ["feeds", "field", "borrow", "operator", "wiring", "array", "weights", "tree"]
        ways = rng.choices(kinds, [7, 7, 3, 3, 2, 2, 3, 2], k=rng.choice([1, 1, 1, 2, 2, 3]))
        for way in sorted(ways, key=lambda way: (way != "wiring", kinds.index(way))):  # while all nodes are whole
            node = rng.choice(nodes)
            if way == "feeds":
                values.change_tensors(rng, feeds)
                _declare(document["graph"], feeds)
            elif way in ("field", "borrow", "operator"):
                self._change_fields(rng, node, way)
            elif way == "wiring":
                names = [name for other in nodes for name in other["inputs"] if isinstance(name, str)]
                node["inputs"].insert(at := rng.randint(0, len(node["inputs"])), rng.choice(["", *names]))
                del node["inputs"][at + 1 : at + 1 + rng.choice([1, 1, 1, 0, 9])]
            elif way == "array":
                values.change_tree(rng, document["arrays"], [dtype.name for dtype in values.DTYPES])
            elif way == "weights":
                weights = _with_new_word(rng, weights)
            else:
                values.change_tree(rng, document, self.words)
        content = b"".join(container_parts(json.dumps(document).encode(), [weights]))
        options = {name: value for name, value in random_options(rng).items() if name != "optimize"}
        files = {"model": values.damaged(rng, content[:40]) + content[40:] if rng.random() < 0.02 else content}
        return ModelCase(files, options, values.runs_of(rng, feeds, seed.lods))

    def _change_fields(self, rng: random.Random, node: dict[str, Any], way: str) -> None:
        """Changes one, or takes all from another node: of this kind, or of any."""
        kind = node["type"] if way == "borrow" and node.get("type") in self.kinds else rng.choice(self.kinds)
        own = {key: node.pop(key) for key in list(node) if key not in (*WIRING, "type")}
        if way == "field":
            values.change_tree(rng, own, self.words)
        node.update(own if way == "field" else json.loads(json.dumps(rng.choice(self.nodes[kind]))))


def _declare(graph: dict[str, Any], feeds: values.Tensors) -> None:
    """Outputs mostly have the type of an input, so they follow it."""
    for info in graph["inputs"]:
        if isinstance(array := feeds.get(info["name"]), np.ndarray) and array.dtype in values.DTYPES:
            for output in graph["outputs"] if info is graph["inputs"][0] else ():
                output["dtype"] = array.dtype.name if output["dtype"] == info["dtype"] else output["dtype"]
            info.update(dtype=array.dtype.name, shape=None)


def _with_new_word(rng: random.Random, weights: bytes) -> bytes:
    """Arrays start at multiples of 64, and the short ones among them are shapes and axes."""
    at = rng.choice(
        [64 * rng.randint(0, len(weights) // 64) + 8 * rng.randrange(4), 4 * rng.randint(0, len(weights) // 4)]
    )
    word = values.integer(rng).to_bytes(8, "little", signed=True)
    return (weights[:at] + word + weights[at + 8 :])[: len(weights)]
