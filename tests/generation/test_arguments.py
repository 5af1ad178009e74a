"""What `generate` takes, what it refuses, and how it chooses tokens."""

import itertools

import numpy as np
import pytest

import sampan
from sampan.generation.sampling import chooser
from support.language_models import VOCABULARY, WEIGHTS, WIDTH, Export, F, I, greedy
from support.models import model, node, noise

PROMPT = [3, 1, 4]


@pytest.fixture(scope="module")
def predictor():
    return sampan.load(Export().source())


def generated(predictor, prompt=PROMPT, **options):
    return list(sampan.generate(predictor, prompt, **{"max_new_tokens": 12} | options))


def test_prompts_of_any_form_give_plain_integers(predictor):
    for prompt in (tuple(PROMPT), [PROMPT], np.array(PROMPT, np.uint8), np.array([PROMPT])):
        tokens = generated(predictor, prompt)
        assert tokens == greedy(PROMPT, 12) and {type(token) for token in tokens} == {int}


def test_where_it_stops(predictor):
    text = greedy(PROMPT, 12)
    end = text.index(text[5]) + 1
    for stop in (text[5], [99, text[5]], {text[5]}, np.array([text[5]]), np.int64(text[5])):
        assert generated(predictor, stop=stop) == text[:end]
    assert generated(predictor, max_new_tokens=0) == []
    assert generated(predictor, max_new_tokens=10**9, stop=text[5]) == text[:end]
    assert list(itertools.islice(sampan.generate(predictor, PROMPT), 12)) == text


def test_a_seed_repeats_a_sample(predictor):
    first, again, other = (generated(predictor, temperature=2, seed=seed) for seed in (1, 1, 2))
    assert first == again != other and first != greedy(PROMPT, 12)
    for narrow in ({"temperature": 0, "top_k": 5}, {"temperature": 1e-300}, {"top_k": 1}, {"top_p": 1e-9}, {}):
        assert generated(predictor, seed=1, **narrow) == greedy(PROMPT, 12)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (1, None, None, [1, 4, 0, 2, 3]),
        (0.5, None, None, [1, 16, 0, 4, 9]),
        (None, 2, None, [0, 4, 0, 0, 3]),
        (None, 99, 1, [1, 4, 0, 2, 3]),
        (None, None, 0.75, [0, 4, 0, 2, 3]),
        (None, 3, 0.75, [0, 4, 0, 0, 3]),
        (0.5, None, 0.75, [0, 16, 0, 0, 9]),
    ],
)
def test_how_often_each_token_is_sampled(temperature, top_k, top_p, weights):
    logits = np.array([0, np.log(4), -np.inf, np.log(2), np.log(3)], F) + 500
    choose = chooser(temperature, top_k, top_p, seed=0)
    shares = np.bincount([choose(logits) for _ in range(4000)], minlength=5) / 4000
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.025)
    assert ((shares == 0) == np.equal(weights, 0)).all()


@pytest.mark.parametrize("temperature", [None, 1])
@pytest.mark.parametrize("logits", [[1, np.nan, 2], [1, np.inf], [-np.inf, -np.inf]])
def test_logits_that_are_no_numbers(logits, temperature):
    with pytest.raises(sampan.ModelError, match="no token can be chosen"):
        chooser(temperature, None, None, 0)(np.array(logits, F))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("max_new_tokens", [-1, 2.0, "3", True]),
        ("stop", ["</s>", [1.5], [-1], None, [[1]]]),
        ("temperature", [-1, np.nan, np.inf, "1"]),
        ("top_k", [0, -1, 0.5]),
        ("top_p", [0, 1.1, np.nan, "1"]),
        ("seed", [-1, 0.5, "a"]),
    ],
)
def test_bad_options_are_refused_at_the_call(predictor, name, values):
    for value in values:
        with pytest.raises(sampan.ConfigError, match=f"^{name} "):
            sampan.generate(predictor, PROMPT, **{name: value})


@pytest.mark.parametrize(
    ("prompt", "feeds", "message"),
    [
        ([], None, "The prompt is empty"),
        ("Hello", None, "token ids, not str. A tokenizer"),
        ([1.0], None, "not values of type float"),
        ({"input_ids": [1]}, None, "token ids, not dict"),
        (3, None, "as a list of ids"),
        ([[1], [2]], None, r"one prompt.* the shape \[2, 1\]"),
        ([[1], [2, 3]], None, "cannot be read as an array"),
        ([1, -1], None, "holds -1, which is the id of no token"),
        ([VOCABULARY], None, f"the id of no token: the model has {VOCABULARY}"),
        (PROMPT, [1], "feeds must map"),
        (PROMPT, {"attention_mask": [[1]]}, "sets the input 'attention_mask' itself"),
        (PROMPT, {"last_hidden_state": [1]}, "no input 'last_hidden_state'. It needs no feeds"),
    ],
)
def test_bad_inputs_are_refused_at_the_call(predictor, prompt, feeds, message):
    with pytest.raises(sampan.InputError, match=message):
        sampan.generate(predictor, prompt, feeds=feeds)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "'encoder_hidden_states'.* Run the encoder"),
        ({"encoder_hiden_states": 1}, "Did you mean 'encoder_hidden_states'"),
        ({"encoder_hidden_state": 1}, "'encoder_hidden_states'"),
        ({"last_hidden_state": noise(1, 5, 3)}, "must be float32"),
        ({"last_hidden_state": noise(2, 5, WIDTH)}, "a batch of 2"),
        ({"last_hidden_state": noise(1, 5, WIDTH), "encoder_attention_mask": [[1]]}, "has 5 positions .* has 1"),
        ({"attention_mask": [[1]]}, "The encoder's mask is 'encoder_attention_mask'"),
    ],
)
def test_bad_feeds_of_an_encoder_are_refused_at_the_call(feeds, message):
    with pytest.raises(sampan.InputError, match=message):
        sampan.generate(sampan.load(Export(cross="computed").source()), PROMPT, feeds=feeds)


def test_models_that_cannot_generate():
    def looking_up(output, table="words", **inputs):
        return model(
            [node("Gather", f"{table} input_ids", output)], {"input_ids": (I, [1, 4])} | inputs, WEIGHTS, output
        )

    for source, message in [
        (model([node("Relu", "x")], {"x": noise(3)}), "needs an integer input .* This one takes 'x'"),
        (looking_up("last_hidden_state"), "language-model head. This one gives 'last_hidden_state'"),
        (Export(length=4).source(), "takes exactly 4 tokens"),
    ]:
        with pytest.raises(sampan.ModelError, match=message):
            sampan.generate(sampan.load(source), PROMPT)
    with pytest.raises(sampan.InputError, match="'h0'.* write the loop with predictor.stream"):
        sampan.generate(sampan.load(looking_up("logits", h0=(F, [3]))), PROMPT)
    with pytest.raises(sampan.ConfigError, match="takes a predictor"):
        sampan.generate("model.onnx", PROMPT)
