"""Exported decoders against the greedy tokens of `transformers`."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer

import sampan
from catalogue import CATALOGUE, fetch
from export_model import run_with_exporters
from sampan.deploy import sources
from support import ROOT

pytestmark = pytest.mark.downloads
COUNT = 32
SENTENCE = "The river boats carry fish and rice between the villages."
PHONEMES = "ðə ɹˈɪvɚ bˈoʊts kˈæɹi fˈɪʃ ænd ɹˈaɪs bᵻtwˈiːn ðə vˈɪlɪdʒᵻz."  # noqa: RUF001


def tokens_of_transformers(name, loader, folder, stop, **inputs):
    (folder / "request.json").write_text(json.dumps({"inputs": inputs, "count": COUNT, "stop": stop}))
    script = ROOT / "tests/support/transformers_tokens.py"
    return json.loads(run_with_exporters(script, CATALOGUE[name]["repository"], loader, folder))


def tokenizer_of(name):
    return Tokenizer.from_file(str(fetch(name) / "tokenizer.json"))


def generated(path, ids, stop, feeds=None):
    return list(sampan.generate(sampan.load(path), ids, COUNT, stop=stop, feeds=feeds))


def check_decoders(folder, start, stop, encoded, wanted):
    """The merged one, the one without a past, and the split pair."""
    for name in ("decoder_model_merged.onnx", "decoder_model.onnx"):
        assert generated(folder / name, start, stop, encoded) == wanted, name
    first, states = sampan.load(folder / "decoder_model.onnx"), encoded["last_hidden_state"]
    mask = np.ones(states.shape[:2], np.int64)
    feeds = {"input_ids": [start[:1]], "encoder_hidden_states": states, "encoder_attention_mask": mask}
    crossed = first.run({name: feeds[name] for name in first.get_input_names()})
    assert generated(folder / "decoder_with_past_model.onnx", start, stop, crossed) == wanted


@pytest.mark.parametrize(("name", "stop", "context"), [("distilgpt2", 50256, 1024), ("smollm", 2, 8192)])
def test_a_language_model(name, stop, context, tmp_path):
    text = "".join(f"{number}. {SENTENCE} " for number in range(24)) + "In short, what matters here is that"
    ids = tokenizer_of(name).encode(text).ids
    wanted = tokens_of_transformers(name, "AutoModelForCausalLM", tmp_path, stop, input_ids=ids)
    predictor = sampan.load(fetch(name) / "model.onnx")
    assert len(ids) > 256 and len(set(wanted)) > 8
    assert list(sampan.generate(predictor, ids, COUNT, stop=stop)) == wanted
    with pytest.raises(sampan.InputError, match=f"context holds {context}"):
        sampan.generate(predictor, [1] * (context + 1))


def test_t5(tmp_path):
    ids = tokenizer_of("t5_small").encode(f"translate English to German: {SENTENCE}").ids
    inputs = {"input_ids": ids, "decoder_input_ids": [0]}
    wanted = tokens_of_transformers("t5_small", "AutoModelForSeq2SeqLM", tmp_path, 1, **inputs)
    assert "Fisch und Reis" in tokenizer_of("t5_small").decode(wanted)
    encoder = sampan.load(fetch("t5_small") / "encoder_model.onnx")
    encoded = encoder.run({"input_ids": [ids], "attention_mask": [[1] * len(ids)]})
    check_decoders(fetch("t5_small"), [0], 1, encoded, wanted)


def speech():
    """The sentence in Piper's voice, at 16 kHz."""
    voice = CATALOGUE["piper.onnx"]
    settings = json.loads(sources.fetch(f"hf://{voice['repository']}/{voice['file']}.json").read_bytes())
    ids = [settings["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]
    feeds = {"input": [ids], "input_lengths": [len(ids)], "scales": [0.0, 1.0, 0.0]}
    audio = sampan.load(fetch("piper.onnx")).run(feeds)["output"].ravel()
    return np.interp(np.arange(0, len(audio), settings["audio"]["sample_rate"] / 16000), np.arange(len(audio)), audio)


def test_whisper(tmp_path):
    start, stop = [50258, 50259, 50359, 50363], 50257
    np.save(tmp_path / "audio.npy", speech())
    loader = "WhisperForConditionalGeneration"
    wanted = tokens_of_transformers("whisper_tiny", loader, tmp_path, stop, decoder_input_ids=start)
    assert "fish and rice" in tokenizer_of("whisper_tiny").decode(wanted)
    encoder = sampan.load(fetch("whisper_tiny") / "encoder_model.onnx")
    encoded = encoder.run({"input_features": np.load(tmp_path / "features.npy")})
    check_decoders(fetch("whisper_tiny"), start, stop, encoded, wanted)
    assert generated(fetch("whisper_decoder.onnx"), start, stop, encoded) == wanted
