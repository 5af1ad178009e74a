"""A small deployment that embeds sentences, with a plain reference for it."""

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from .models import model, node, noise

# The tokenizer knows one word more than the model, so that word fails inside a run.
WORDS = ["[UNK]", "a", "light", "boat", "on", "the", "river", "café", "舢板", "poison"]
TABLE = noise(len(WORDS) - 1, 4)


def write_deployment(folder):
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    inputs = dict.fromkeys(["input_ids", "attention_mask"], ("int64", ["batch", "tokens"]))
    (folder / "words.onnx").write_bytes(model([node("Gather", "table input_ids")], inputs, {"table": TABLE}))
    path = folder / "words.yaml"
    path.write_text(
        "model: words.onnx\n"
        "preprocess: [text: {tokenizer: tokenizer.json}]\n"
        "postprocess: [embedding: {normalize: false}]\n"
    )
    return path


def sentences(count):
    generator = np.random.default_rng(count)
    return [" ".join(generator.choice(WORDS[1:-1], generator.integers(1, 20))) for _ in range(count)]


def assert_embeds(results, sentence):
    wanted = TABLE[[WORDS.index(word) if word in WORDS else 0 for word in sentence.split()]].mean(0)
    np.testing.assert_allclose(results["embedding"], wanted, atol=1e-6)
