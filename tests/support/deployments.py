"""Deployments over tiny models, written into a test's folder."""

import shutil
from pathlib import Path

import numpy as np

import sampan
from support.models import model, node, noise

MODELS = Path(__file__).parents[2] / "models"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "light", "boat", "new", "york", "query", ":"]
STATES = noise(len(WORDS), 4)


def tokens_model(*more, length="length", outputs="y", constants=None):
    """Looks each token up in STATES, giving `states`. More nodes may follow."""
    inputs = dict.fromkeys(["input_ids", "attention_mask"], ("int64", ["batch", length]))
    nodes = [node("Gather", "table input_ids", "states"), *(more or [node("Identity", "states")])]
    return model(nodes, inputs, {"table": STATES} | (constants or {}), outputs)


def _tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.enable_padding(length=20)
    return tokenizer.to_str()


def deployer(folder):
    """Returns a function from YAML text to a Deployment. Its `files` are written beside the text."""
    shutil.copy(MODELS / "digits.onnx", folder / "mödel.onnx")
    shutil.copy(MODELS / "digits.txt", folder)
    (folder / "same.onnx").write_bytes(model([node("Identity", "x")], {"x": ("float32", None)}))
    (folder / "tokens.onnx").write_bytes(tokens_model())
    (folder / "tokenizer.json").write_text(_tokenizer())

    def deploy(text, encoding="utf-8", files=None, **options):
        for name, content in ((files or {}) | {"d.yaml": text.encode(encoding)}).items():
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sampan.Deployment.from_yaml(folder / "d.yaml", **options)

    return deploy


def together(deployment, items):
    return deployment.run_prepared([deployment.prepare(item) for item in items])


def one_hot(classes, count):
    return np.eye(count, dtype=np.float32)[classes]
