"""Models with small weights, and what a predictor has made of them."""

import numpy as np

import sampan
from sampan.graph.value import Packed
from sampan.ops.base import all_operators

from .models import model, node, noise


def contrib(kind, inputs, outputs="y", **attributes):
    return node(kind, inputs, outputs, domain="com.microsoft", **attributes)


def codes(bits, *shape):
    return np.random.default_rng([bits, *shape]).integers(0, 1 << bits, shape, np.uint8)


def packed(values, bits):
    fields = np.unpackbits(values[..., None], -1, bits, "little")
    return np.packbits(fields.reshape(*values.shape[:-1], -1), -1, "little")


def nbits(depth, columns, bits=4, block=32, zeros=None, scales=np.float32, left="x", output="y", **attributes):
    """A MatMulNBits, its constants, and the matrix that they stand for."""
    blocks = -(-depth // block)
    values, factors = codes(bits, columns, blocks, block), (noise(columns, blocks) / (1 << bits)).astype(scales)
    constants, points = {"w": packed(values, bits), "s": factors}, np.full(factors.shape, 1 << bits - 1)
    if zeros:
        points = codes(bits, columns, blocks)
        points = points if zeros == "packed" else (points + noise(columns, blocks)).astype(scales)
        constants["z"] = packed(points, bits) if zeros == "packed" else points
    matrix = (np.float32(values) - np.float32(points)[..., None]) * np.float32(factors)[..., None]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    product = contrib("MatMulNBits", f"{left} w s {'z' if zeros else '_'}", output, **sizes, **attributes)
    return product, constants, matrix.reshape(columns, -1)[:, :depth].T


def rounded_left(x, block):
    """What accuracy level 4 makes of the left side."""
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    largest = np.abs(blocks).max(-1, keepdims=True)
    whole = np.rint(blocks * (np.float32(127) / largest))
    return (whole * (largest / np.float32(127))).reshape(len(x), -1)[:, : x.shape[1]]


def blocks_model(tied, **attributes):
    """Both ends of a language model, as onnxruntime-genai's builder writes them, and feeds."""
    product, constants, _ = nbits(64, 96, left="e", **attributes)
    constants |= {"shape": np.int64([96, 32])} | ({} if tied else {"other": constants["w"][::-1]})
    nodes = [node("Reshape", "w shape" if tied else "other shape", "t")]
    nodes += [contrib("GatherBlockQuantized", "t ids s", "e", block_size=32), product]
    feeds = {"ids": np.int64([[95, 0, 17, 18, -1]])}
    return model(nodes, feeds, constants), feeds


def _operators(predictor):
    return list(all_operators(predictor._model.graph))


def formats(predictor):
    return [op.weight_format.name for op, _ in _operators(predictor) if op.packs]


def weight_bytes(predictor):
    constants = {id(each): each for _, graph in _operators(predictor) for each in graph.constants.values()}
    return sum(
        sum(form.memory.nbytes for form in each.forms.values()) if isinstance(each, Packed) else each.nbytes
        for each in constants.values()
    )


def reloaded(predictor, folder, **options):
    predictor.save(folder / "small.sampan")
    return sampan.load(folder / "small.sampan", **options)
