"""One tiny transformer, written down as the various exporters would, and the same in NumPy."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from .models import graph, model, node, noise

VOCABULARY, CONTEXT, LAYERS, HEADS, DEPTH = 29, 40, 2, 2, 8
WIDTH = HEADS * DEPTH
F, I = np.float32, np.int64  # noqa: E741
FUSED = ("Attention", "GroupQueryAttention")
SHAPES = {"words": (VOCABULARY, WIDTH), "places": (CONTEXT, WIDTH), "head": (WIDTH, VOCABULARY)}
SHAPES |= {f"{kind}{layer}": (WIDTH, WIDTH) for kind in "q k v cq ck cv".split() for layer in range(LAYERS)}
WEIGHTS = {name: noise(*shape, seed=seed) * F(0.6) for seed, (name, shape) in enumerate(SHAPES.items())}


def heads_of(x, matrix):
    return (x @ WEIGHTS[matrix]).reshape(-1, HEADS, DEPTH).swapaxes(0, 1)


def logits_after(ids, encoded=None):
    def attend(x, source, prefix, layer, mask):
        key, value = (heads_of(source, f"{prefix}{kind}{layer}") for kind in "kv")
        weights = np.exp(heads_of(x, f"{prefix}q{layer}") @ key.swapaxes(1, 2) / 4) * mask
        return x + ((weights / weights.sum(-1, keepdims=True)) @ value).swapaxes(0, 1).reshape(-1, WIDTH)

    x = WEIGHTS["words"][ids].astype(np.float64) + WEIGHTS["places"][: len(ids)]
    for layer in range(LAYERS):
        x = attend(x, x, "", layer, np.tri(len(ids)))
        x = x if encoded is None else attend(x, encoded[0], "c", layer, 1)
    return np.sin(3 * x[-1]) @ WEIGHTS["head"]  # the sine keeps the text from repeating one token


def greedy(prompt, count, encoded=None):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(logits_after(ids, encoded).argmax()))
    return ids[len(prompt) :]


@dataclass(frozen=True)
class Export:
    ids: str = "input_ids"
    ids_type: type = I
    length: int | str = "tokens"
    logits: str = "logits"
    past: str = "past_key_values.{layer}.{kind}"
    present: str = "present.{layer}.{kind}"
    cache: str = "grows"  # or "none", "returned", "stacked", "new only", "scattered", "rolls", or one of FUSED
    cache_type: type = F
    past_shape: tuple = ("batch", HEADS, "past", DEPTH)
    mask: str = "keys"  # or "none", "additive", "flags"
    mask_type: type = I
    positions: str = "position_ids"  # or "cache_position", "start_pos", "counted", "sliced"
    flat_head: bool = False
    cross: str = ""  # "computed" from the encoder's output, or "given" as a cache
    cross_names: tuple[str, str] = ("past_key_values.{layer}.encoder.{kind}", "present.{layer}.encoder.{kind}")
    causal: bool = True  # a graph that was traced with one token may have lost its causal mask

    def source(self):
        writer = _Writer(self)
        written = onnx.load_from_string(model(writer.nodes, writer.inputs, writer.constants, " ".join(writer.outputs)))
        for info in written.graph.output[1:] if self.cache in ("stacked", "Attention") else ():
            info.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [2, "batch", HEADS, "total", DEPTH]))
        return written.SerializeToString()

    def merged(self):
        """As optimum joins the graph for the prompt and the one that takes a past."""
        first = _Writer(replace(self, cache="returned"), "first_")
        later = _Writer(replace(self, cross=self.cross and "given", causal=False), "later_")
        for name in first.outputs.keys() - later.outputs.keys():
            later.outputs[name] = later.add("Identity", later.constant(np.zeros((0, HEADS, 1, DEPTH), F)))
        names = list(first.outputs)
        then, otherwise = (graph(w.nodes, {}, {}, " ".join(map(w.outputs.get, names))) for w in (later, first))
        branch = node("If", "use_cache_branch", " ".join(names), then_branch=then, else_branch=otherwise)
        inputs = first.inputs | later.inputs | {"use_cache_branch": (bool, [1])}
        return model([branch], inputs, first.constants | later.constants, " ".join(names))


class _Writer:
    def __init__(self, export, prefix=""):
        self.export, self.prefix = export, prefix
        self.nodes, self.inputs, self.constants, self.outputs = [], {}, dict(WEIGHTS), {export.logits: None}
        self.static = export.cache in ("scattered", "rolls")
        ids = self.input(export.ids, export.ids_type, "batch", export.length)
        self.count, self.start = self.add("Shape", ids, start=1), self.constant([0])
        if export.cache in ("grows", "stacked", "new only", *FUSED):
            self.start = self.add("Shape", self.past(0, "key"), start=2, end=3)
        self.total = self.add("Add", self.start, self.count)
        x = self.add("Add", self.add("Gather", "words", ids), self.position_rows())
        mask = export.cache not in FUSED and self.mask()
        for layer in range(LAYERS):
            x = self.add("Add", x, self.self_attention(x, layer, mask) if mask else self.fused_attention(x, layer))
            x = self.add("Add", x, self.cross_attention(x, layer)) if export.cross else x
        x = self.add("Sin", self.add("Mul", x, self.constant(F(3))))
        if export.flat_head:
            rows = self.add("Gemm", self.add("Reshape", x, self.constant([-1, WIDTH])), "head")
            self.output(export.logits, self.add("Reshape", rows, self.constant([1, -1, VOCABULARY])))
        else:
            self.output(export.logits, self.cast(self.add("MatMul", x, "head"), export.cache_type))

    def add(self, kind, *inputs, count=1, **attributes):
        names = [f"{self.prefix}t{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(node(kind, " ".join(inputs), " ".join(names), **attributes))
        return names[0] if count == 1 else names

    def constant(self, value):
        self.constants[name := f"{self.prefix}c{len(self.constants)}"] = np.asarray(value)
        return name

    def cast(self, name, dtype):
        return self.add("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def input(self, name, dtype, *shape):
        self.inputs[name] = dtype, list(shape)
        return name

    def output(self, name, tensor):
        self.outputs[name] = self.prefix + name
        self.nodes.append(node("Identity", tensor, self.prefix + name))

    def counted(self, start, end):
        return self.add("Range", self.add("Squeeze", start), self.add("Squeeze", end), self.constant(1))

    def position_rows(self):
        kind, length = self.export.positions, self.export.length
        if kind == "start_pos":
            start = self.add("Reshape", self.input(kind, I), self.constant([1]))
            self.positions = self.counted(start, self.add("Add", start, self.count))
        elif kind in ("counted", "sliced"):
            self.positions = self.counted(self.start, self.total)
        else:
            given = self.input(kind, self.export.ids_type, *["batch"] * (kind == "position_ids"), length)
            self.positions = self.cast(self.add("Reshape", given, self.constant([-1])), I)
        if kind == "sliced":
            return self.add("Slice", "places", self.start, self.total, self.constant([0]))
        return self.add("Gather", "places", self.positions)

    def hiding(self, seen):
        return self.add("Where", self.cast(seen, bool), self.constant(F(0)), self.constant(F(-1e9)))

    def mask(self):
        export, keys = self.export, CONTEXT - 8 if self.static else self.export.length
        keys = keys if self.static or export.cache == "none" else "total"
        if export.mask in ("additive", "flags"):
            given = self.input("attention_mask", F if export.mask == "additive" else bool, 1, 1, export.length, keys)
            return given if export.mask == "additive" else self.hiding(given)
        mask = self.constant(F(0))
        if export.mask == "keys":
            mask = self.hiding(self.input("attention_mask", export.mask_type, "batch", keys))
        if self.static or not export.causal:
            return mask
        queries = self.add("Unsqueeze", self.positions, self.constant([1]))
        earlier = self.add("LessOrEqual", self.counted(self.constant([0]), self.total), queries)
        return self.add("Add", mask, self.hiding(earlier))

    def heads(self, x, matrix):
        split = self.add("Reshape", self.add("MatMul", x, matrix), self.constant([0, 0, HEADS, DEPTH]))
        return self.add("Transpose", split, perm=[0, 2, 1, 3])

    def attend(self, query, key, value, mask):
        scores = self.add("MatMul", query, self.add("Transpose", key, perm=[0, 1, 3, 2]))
        weights = self.add("Softmax", self.add("Add", self.add("Mul", scores, self.constant(F(0.25))), mask))
        joined = self.add("Transpose", self.add("MatMul", weights, value), perm=[0, 2, 1, 3])
        return self.add("Reshape", joined, self.constant([0, 0, WIDTH]))

    def named(self, pattern, layer, kind):
        return pattern.format(layer=layer, kind=kind, number=2 * layer + (kind == "value"), back=2 - layer)

    def past(self, layer, kind):
        export = self.export
        name, shape = self.named(export.past, layer, kind), export.past_shape
        if export.cache in ("stacked", "Attention"):
            return self.add("Gather", self.input(name, F, 2, *shape), self.constant(int(kind == "value")))
        shape = (1, HEADS, CONTEXT - 8 - (export.cache == "rolls"), DEPTH) if self.static else shape
        given = self.input(name, export.cache_type, *shape)
        return given if export.cache_type == F else self.cast(given, F)

    def self_attention(self, x, layer, mask):
        export, cached = self.export, []
        for kind in ("key", "value"):
            kept = whole = new = self.heads(x, f"{kind[0]}{layer}")
            if export.cache == "scattered":
                places = self.add("Expand", self.positions, self.add("Shape", new))
                kept = whole = self.add("ScatterElements", self.past(layer, kind), places, new, axis=2)
            elif export.cache not in ("none", "returned"):
                whole = self.add("Concat", self.past(layer, kind), new, axis=2)
                kept = new if export.cache == "new only" else whole
            if export.cache == "rolls":
                kept = self.add("Slice", whole, *[self.constant([number]) for number in (1, CONTEXT, 2)])
            if export.cache not in ("none", "stacked"):
                self.output(self.named(export.present, layer, kind), self.cast(kept, export.cache_type))
            cached.append(whole)
        if export.cache == "stacked":
            parts = [self.add("Unsqueeze", part, self.constant([0])) for part in cached]
            self.output(self.named(export.present, layer, ""), self.add("Concat", *parts, axis=0))
        return self.attend(self.heads(x, f"q{layer}"), *cached, mask)

    def fused_attention(self, x, layer):
        export, attributes = self.export, {"domain": "com.microsoft", "num_heads": HEADS, "scale": 0.25}
        mask = self.input("attention_mask", export.mask_type, "batch", "total")
        if export.cache == "Attention":
            packed = self.constant(np.hstack([WEIGHTS[f"{kind}{layer}"] for kind in "qkv"]))
            past = self.input(self.named(export.past, layer, ""), F, 2, *export.past_shape)
            result, present = self.add("Attention", x, packed, "_", mask, past, count=2, unidirectional=1, **attributes)
            self.output(self.named(export.present, layer, ""), present)
            return result
        last = self.add("Sub", self.add("ReduceSum", mask, self.constant([1]), keepdims=0), self.constant(1))
        lengths = [self.add("Cast", n, to=TensorProto.INT32) for n in (last, self.add("Shape", mask, start=1))]
        parts = [self.add("MatMul", x, f"{kind}{layer}") for kind in "qkv"]
        pasts = [self.past(layer, kind) for kind in ("key", "value")]
        attributes["kv_num_heads"] = HEADS
        result, *presents = self.add("GroupQueryAttention", *parts, *pasts, *lengths, count=3, **attributes)
        for kind, present in zip(("key", "value"), presents, strict=True):
            self.output(self.named(export.present, layer, kind), present)
        return result

    def cross_attention(self, x, layer):
        export, cached = self.export, []
        for kind in ("key", "value"):
            past, present = (self.named(pattern, layer, kind) for pattern in export.cross_names)
            if export.cross == "given":
                cached.append(self.input(past, F, "batch", HEADS, "source", DEPTH))
                continue
            encoded = self.input("encoder_hidden_states", F, "batch", "source", WIDTH)
            cached.append(self.heads(encoded, f"c{kind[0]}{layer}"))
            if export.cache == "returned":
                self.output(present, cached[-1])
        mask = self.hiding(self.input("encoder_attention_mask", I, "batch", "source"))
        return self.attend(self.heads(x, f"cq{layer}"), *cached, mask)
