"""Saved files: round trips, and edits that keep the checksums right."""

import json
from functools import cache
from pathlib import Path

import numpy as np

import sampan
from sampan.loaders.files import open_model
from sampan.loaders.saved.container import container_parts, open_container
from support.recordings import read_archive

FOLDER = Path(__file__).parents[1] / "loaders/saved"


@cache
def kept_cases():
    """Files that releases wrote, with the results that they gave. They must never be written again."""
    sampan.register_operator(
        "com.example.Scale",
        lambda x, factor, shift, **_: x * np.float32(factor) + shift,
        shapes=lambda shape, **_: shape,
    )
    return {name: case for path in sorted(FOLDER.glob("*.npz.xz")) for name, case in read_archive(path).items()}


def saved_bytes(predictor):
    return b"".join(predictor._model._parts())


def unpacked(data):
    """The JSON, and the weights as bytes that can be changed."""
    container = open_container(open_model(data))
    return json.loads(container.graph), bytearray(container.weights)


def repacked(document, weights):
    return b"".join(container_parts(json.dumps(document).encode(), [weights]))


def first_node(kind):
    """The JSON and the weights of the first file that has this operator, and the node itself."""
    for case in kept_cases().values():
        document, weights = unpacked(case["file:model.sampan"].tobytes())
        for stored in document["graph"]["nodes"]:
            if stored["type"] == kind:
                return document, weights, stored
    raise LookupError(kind)


def reloaded(predictor):
    return sampan.load(saved_bytes(predictor), threads=predictor.context.settings.threads)


def same_bits(got, want):
    if isinstance(want, np.ndarray):
        contents = [array.tolist() if array.dtype == object else array.tobytes() for array in (got, want)]
        return (got.dtype, got.shape, contents[0]) == (want.dtype, want.shape, contents[1])
    if isinstance(want, dict):
        lods = [getattr(side, "lods", None) for side in (got, want)]
        return list(got) == list(want) and lods[0] == lods[1] and same_bits(list(got.values()), list(want.values()))
    if isinstance(want, list | tuple):
        return len(got) == len(want) and all(map(same_bits, got, want))
    return got == want
