"""Generation from each layout of inputs and outputs that exporters write."""

import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sampan
from sampan.generation import decoder
from support.language_models import CONTEXT, VOCABULARY, WEIGHTS, WIDTH, Export, F, I, greedy, heads_of
from support.models import graph, model, node, noise, three_ways

PROMPT = [3, 1, 4, 1, 5, 9, 2, 6]
ENCODED = noise(1, 5, WIDTH)
STATIC = {"length": 1, "positions": "cache_position"}
DECODERS = {
    "optimum": Export(),
    "genai": Export(cache="GroupQueryAttention", positions="counted"),
    "stacked": Export(cache="stacked", past="past_{layer}", present="present_{layer}", ids_type=np.int32, mask_type=F),
    "stacked and fused": Export(cache="Attention", past="past_{layer}", present="present_{layer}", mask_type=np.int32),
    "cache_position": Export(positions="cache_position", mask_type=bool),
    "ids alone": Export(positions="counted", mask="none", ids="idx", logits="output"),
    "sliced positions": Export(positions="sliced"),
    "start_pos": Export(positions="start_pos", ids="tokens", past="in_{kind}_{layer}", present="{kind}_{layer}_out"),
    "dynamo's names": Export(past="past_key_values_{number}", present="cat_{number}", logits="linear_9"),
    "numbers that mislead": Export(past="input_{layer}{kind}", present="output_{back}{number}"),
    "open sizes": Export(past_shape=("batch", "heads", "past", "depth")),
    "float16": Export(cache_type=np.float16),
    "additive mask": Export(mask="additive"),
    "mask of flags": Export(mask="flags"),
    "new keys alone": Export(cache="new only"),
    "one token": Export(length=1, causal=False),
    "static cache": Export(cache="scattered", **STATIC),
    "static cache, additive mask": Export(cache="scattered", mask="additive", **STATIC),
    "rolling cache": Export(cache="rolls", **STATIC),
    "rolling cache, additive mask": Export(cache="rolls", mask="additive", **STATIC),
    "flat head": Export(flat_head=True),
    "no cache": Export(cache="none"),
    "no past": Export(cache="returned"),
    "fixed length": Export(cache="none", length=CONTEXT - 8),
    "fixed length, additive mask": Export(cache="none", length=CONTEXT - 8, mask="additive"),
}
SOURCES = {name: export.source for name, export in DECODERS.items()} | {"merged": Export().merged}
SEQ2SEQ = {"mask": "none", "positions": "counted", "past": "past_key_values.{layer}.decoder.{kind}"}
SEQ2SEQ |= {"present": "present.{layer}.decoder.{kind}"}
WITH_ENCODER = {
    "merged": Export(cross="computed", **SEQ2SEQ).merged,
    "no past": Export(cross="computed", cache="returned", **SEQ2SEQ).source,
    "no cross cache": Export(cross="computed", **SEQ2SEQ).source,
    "decoder_input_ids": Export(cross="computed", ids="decoder_input_ids").source,
}
WITH_PAST = Export(cross="given", causal=False, **SEQ2SEQ)


def generated(predictor, count=12, prompt=PROMPT, **options):
    return list(sampan.generate(predictor, prompt, max_new_tokens=count, **options))


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(decoder, "PIECE", 3)


@pytest.fixture
def runs(monkeypatch):
    """The feeds of each run of a stream."""
    seen, run = [], sampan.Stream.run
    monkeypatch.setattr(sampan.Stream, "run", lambda stream, feeds: seen.append(feeds) or run(stream, feeds))
    return seen


def test_the_text_depends_on_all_that_came_before():
    """Or the other tests would prove little."""
    texts = [greedy(PROMPT, 12), greedy([7, *PROMPT[1:]], 12), greedy(PROMPT, 12, ENCODED)]
    assert len(set(map(tuple, texts))) == 3 and all(len(set(text)) > 5 for text in texts)


@pytest.mark.parametrize("layout", SOURCES)
def test_decoders(layout, short_pieces):
    for predictor in three_ways(SOURCES[layout]()):
        assert generated(predictor) == greedy(PROMPT, 12)
        assert generated(predictor, 3, [7]) == greedy([7], 3)


@pytest.mark.parametrize("layout", SOURCES)
def test_the_end_of_the_context(layout):
    predictor, tokens = sampan.load(SOURCES[layout]()), []
    context = CONTEXT - 8 if layout.startswith(("static", "rolling", "fixed")) else CONTEXT
    message = f"has {context + 1} tokens, but the model's context holds {context}"
    with pytest.raises(sampan.InputError, match=message):
        sampan.generate(predictor, [1] * (context + 1))
    with pytest.raises(sampan.InputError, match=message):
        for token in sampan.generate(predictor, [1] * (context - 2)):
            tokens.append(token)
    assert tokens == greedy([1] * (context - 2), 3)


@pytest.mark.parametrize("layout", WITH_ENCODER)
def test_decoders_after_an_encoder(layout, short_pieces):
    padded = np.concatenate([ENCODED, noise(1, 2, WIDTH)], 1)
    masked = {"encoder_hidden_states": padded, "encoder_attention_mask": [[1] * 5 + [0] * 2]}
    for predictor in three_ways(WITH_ENCODER[layout]()):
        for feeds in ({"last_hidden_state": ENCODED, "encoder_attentions.0": noise(2)}, masked):
            assert generated(predictor, feeds=feeds) == greedy(PROMPT, 12, ENCODED)


@pytest.mark.parametrize("layout", WITH_ENCODER)
def test_the_cross_cache_is_computed_once(layout):
    ready = decoder.Decoder(sampan.load(WITH_ENCODER[layout]())._model)
    assert not any("encoder_hidden_states" in op.inputs for op in ready.step.graph.nodes)


def test_a_split_pair():
    first, later = sampan.load(WITH_ENCODER["no past"]()), sampan.load(WITH_PAST.source())
    outputs = first.run({"input_ids": [[0]], "encoder_hidden_states": ENCODED, "encoder_attention_mask": [[1] * 5]})
    assert generated(later, feeds=outputs) == greedy(PROMPT, 12, ENCODED)
    with pytest.raises(sampan.InputError, match="cross-attention cache.* Load the merged decoder, or pass"):
        sampan.generate(later, PROMPT, feeds={"last_hidden_state": ENCODED})


def test_an_encoder_that_returns_the_cross_cache():
    names = {"past": "past_{kind}_self_{layer}", "present": "present_{kind}_self_{layer}"}
    export = Export(cross="given", cross_names=("past_{kind}_cross_{layer}", ""), ids_type=np.int32, **names)
    kinds = [(kind, layer) for kind in ("key", "value") for layer in range(2)]
    feeds = {f"present_{kind}_cross_{n}": heads_of(ENCODED[0], f"c{kind[0]}{n}")[None] for kind, n in kinds}
    tokens = generated(sampan.load(export.source()), feeds=feeds | {"hidden_states": ENCODED})
    assert tokens == greedy(PROMPT, 12, ENCODED)


def test_an_encoder_and_a_decoder_in_one_file():
    nodes = [
        node("Gather", "words input_ids", "source"),
        node("Cast", "attention_mask", "kept", to=1),
        node("MatMul", "kept source", "pooled"),
        node("MatMul", "pooled q0", "encoded"),
        node("Gather", "words decoder_input_ids", "target"),
        node("Add", "target encoded", "x"),
        node("MatMul", "x head", "logits"),
    ]
    inputs = dict.fromkeys(["input_ids", "attention_mask", "decoder_input_ids"], (I, [1, None]))
    wanted, encoded = [0], WEIGHTS["words"][PROMPT].sum(0) @ WEIGHTS["q0"]
    for _ in range(4):
        wanted.append(((WEIGHTS["words"][wanted[-1]] + encoded) @ WEIGHTS["head"]).argmax())
    predictor = sampan.load(model(nodes, inputs, WEIGHTS, "logits"))
    assert generated(predictor, 4, [0], feeds={"input_ids": [PROMPT]}) == wanted[1:]


def test_a_recurrent_state_and_other_inputs():
    nodes = [
        node("Gather", "words input_ids", "x"),
        node("ReduceSum", "x one", "sum", keepdims=0),
        node("Add", "sum past_recurrent.0", "present_recurrent.0"),
        node("Cast", "num_logits_to_keep", "factor", to=1),
        node("Mul", "present_recurrent.0 factor", "state"),
        node("MatMul", "state head", "product"),
        node("Add", "product bias", "logits"),
    ]
    inputs = {"input_ids": (I, ["batch", None]), "past_recurrent.0": (F, ["batch", WIDTH])}
    inputs |= {"num_logits_to_keep": (I, []), "bias": (F, [VOCABULARY])}
    predictor = sampan.load(model(nodes, inputs, WEIGHTS | {"one": [1]}, "present_recurrent.0 logits"))
    text, bias = list(PROMPT), 3 * noise(VOCABULARY)
    for _ in range(6):
        text.append((WEIGHTS["words"][text].sum(0) @ WEIGHTS["head"] + bias).argmax())
    assert generated(predictor, 6, feeds={"bias": bias}) == text[len(PROMPT) :]


def test_a_longer_text_needs_no_new_trace():
    predictor = sampan.load(Export().source())
    generated(predictor, 8)
    traces = predictor.stats()["plans"]["traces"]
    generated(predictor, 30)
    assert predictor.stats()["plans"]["traces"] == traces > 0


@pytest.mark.parametrize("layout", ["optimum", "genai", "float16", "flat head", "merged"])
def test_only_the_last_logits_are_computed(layout, monkeypatch):
    shapes, run = [], sampan.Stream.run

    def watched(stream, feeds):
        outputs = run(stream, feeds)
        shapes.append(next(iter(outputs.values())).shape)
        return outputs

    monkeypatch.setattr(sampan.Stream, "run", watched)
    generated(sampan.load(SOURCES[layout]()), 1)
    assert list(map(np.prod, shapes)) == [VOCABULARY]


def test_a_long_prompt_goes_in_even_pieces(short_pieces, runs):
    generated(sampan.load(Export().source()), 2)
    assert [feeds["position_ids"].tolist() for feeds in runs] == [[[0, 1]], [[2, 3, 4]], [[5, 6, 7]], [[8]]]


def test_a_prompt_stays_whole_if_its_length_chooses_a_table(short_pieces, runs):
    then, otherwise = (graph([node("Identity", name, name + "_")], {}, {}, name + "_") for name in ("q0", "q1"))
    nodes = [
        node("Concat", "past input_ids", "present", axis=1),
        node("Size", "present", "length"),
        node("Greater", "length five", "long"),
        node("If", "long", "table", then_branch=then, else_branch=otherwise),
        node("Gather", "table input_ids", "logits"),
    ]
    inputs = {"input_ids": (I, [1, None]), "past": (I, [1, None])}
    predictor = sampan.load(model(nodes, inputs, WEIGHTS | {"five": 5}, "logits present"))
    assert generated(predictor, 1) == [WEIGHTS["q0"][PROMPT[-1]].argmax()] and len(runs) == 1


def test_a_prompt_stays_whole_if_its_last_position_scales_the_others(short_pieces):
    nodes = [
        node("ReduceMax", "position_ids", "highest"),
        node("Mul", "input_ids highest", "scaled"),
        node("Concat", "past scaled", "present", axis=1),
        node("ReduceSum", "present", "sum"),
        node("Gather", "table sum", "logits"),
    ]
    inputs = dict.fromkeys(["input_ids", "position_ids", "past"], (I, [1, None]))
    predictor = sampan.load(model(nodes, inputs, {"table": np.eye(250, dtype=F)}, "logits present"))
    assert generated(predictor, 1) == [7 * sum(PROMPT)]


def test_a_saved_model(tmp_path):
    sampan.load(WITH_ENCODER["merged"]()).save(tmp_path / "model.sampan")
    tokens = generated(sampan.load(tmp_path / "model.sampan"), feeds={"last_hidden_state": ENCODED})
    assert tokens == greedy(PROMPT, 12, ENCODED)


def test_generations_are_independent_and_leave_the_predictor_as_it_was():
    predictor, feeds = sampan.load(Export(cache="none", positions="counted", mask="none").source()), [PROMPT]
    before = predictor.run({"input_ids": feeds})["logits"]
    generated(predictor)
    assert (predictor.run({"input_ids": feeds})["logits"] == before).all()

    predictor, prompts = sampan.load(Export().source()), [[token, 2] for token in range(6)]
    wanted = [greedy(prompt, 12) for prompt in prompts]
    in_turns = zip(*[sampan.generate(predictor, prompt, 12) for prompt in prompts], strict=True)
    assert list(map(list, zip(*in_turns, strict=True))) == wanted
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: generated(predictor, 12, prompt), prompts)) == wanted


def test_the_weights_are_shared_and_go_with_the_predictor():
    predictor = sampan.load(Export().source())
    generated(predictor)
    own, shared = predictor._model.graph.constants, decoder.Decoder.of(predictor._model).step.graph.constants
    assert all(constant is own[name] for name, constant in shared.items())
    watched = weakref.ref(own["words"])
    del predictor, own, shared
    gc.collect()
    assert watched() is None


def looking_up(*nodes, **constants):
    nodes = [*nodes, node("Gather", "words input_ids", "x"), node("Add", "x place", "sum")]
    inputs = dict.fromkeys(["input_ids", "position_ids"], (I, [1, None]))
    return model([*nodes, node("MatMul", "sum head", "logits")], inputs, WEIGHTS | constants, "logits")


def test_a_limit_that_the_graph_hides_is_named_when_it_is_met():
    source = looking_up(node("Mul", "position_ids two", "row"), node("Gather", "places row", "place"), two=2)
    with pytest.raises(sampan.InputError, match="has read 20 tokens but fails at the next, so its context is"):
        generated(sampan.load(source), 30)


def test_rows_before_the_first_position_are_no_context():
    source = looking_up(node("Add", "position_ids two", "row"), node("Gather", "places row", "place"), two=2)
    assert len(generated(sampan.load(source), 1, [1] * 38)) == 1
    with pytest.raises(sampan.InputError, match="context holds 38"):
        sampan.generate(sampan.load(source), [1] * 39)


def test_a_table_of_clipped_distances_is_no_limit():
    source = looking_up(node("Min", "position_ids last", "row"), node("Gather", "places row", "place"), last=39)
    assert len(generated(sampan.load(source), 3, [1] * 50)) == 3


@pytest.mark.parametrize(
    ("config", "limited"),
    [
        ({}, True),
        ({"rope_scaling": {"rope_type": "llama3"}}, True),
        ({"rope_scaling": {"type": "yarn"}}, False),
        ({"vocab_size": 1000}, False),
        ({"max_position_embeddings": "many"}, False),
        ("{", False),
    ],
)
def test_a_model_without_tables_has_the_context_of_its_config(config, limited, tmp_path):
    (tmp_path / "onnx").mkdir()
    nodes = node("Cast", "position_ids", "angle", to=1), node("Unsqueeze", "angle last", "place")
    (tmp_path / "onnx/model.onnx").write_bytes(looking_up(*nodes, last=[-1]))
    usual = {"vocab_size": VOCABULARY, "max_position_embeddings": 7}
    (tmp_path / "config.json").write_text(config if isinstance(config, str) else json.dumps(usual | config))
    predictor = sampan.load(tmp_path / "onnx/model.onnx")
    if limited:
        with pytest.raises(sampan.InputError, match="context holds 7"):
            sampan.generate(predictor, PROMPT)
    else:
        assert len(generated(predictor)) == 12
