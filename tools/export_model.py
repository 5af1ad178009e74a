"""Exports the catalogue's models that are published only as PyTorch weights. Needs torch and transformers."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

EXPORTERS_PYTHON = Path(__file__).parents[1] / os.environ.get("SAMPAN_EXPORTERS", "build/exporters") / "bin/python"


def run_with_exporters(*arguments: str | Path) -> str:
    """Runs Python in the environment of exporters.txt, and returns what it prints."""
    if not EXPORTERS_PYTHON.exists():
        raise RuntimeError("The exporters are not installed. Run: make build/exporters/ready")
    alone = os.environ | {"OMP_NUM_THREADS": "1"}  # tests run side by side, and PyTorch's threads spin
    alone.pop("PYTHONDONTWRITEBYTECODE", None)  # compiling their modules takes longer than most exports
    return subprocess.check_output([EXPORTERS_PYTHON, *arguments], env=alone, text=True)


def by_optimum(repository: str, target: Path, task: str) -> None:
    """A folder with the graphs, their configuration and the tokenizer."""
    options = ["--model", repository, "--task", task, "--library-name", "transformers"]
    run_with_exporters("-m", "optimum.exporters.onnx", *options, target)


def by_genai(repository: str, target: Path, precision: str) -> None:
    """A folder as the builder of onnxruntime-genai writes it."""
    from huggingface_hub import snapshot_download

    source = snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"])
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-p", precision]
    places = ["-i", source, "-o", str(target), "-c", str(target.with_name("cache"))]
    subprocess.run([*builder, *places, "--extra_options", "hf_token=false"], check=True, stdout=sys.stderr)


def by_torch(
    repository: str, target: Path, loader: str, input: str, shape: list[int], output: str, part: str = ""
) -> None:
    """A whole model goes through the tracing exporter with an open batch size, and a part through the dynamo one."""
    import torch
    import transformers

    model = getattr(transformers, loader).from_pretrained(repository)

    class OneOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(model, part) if part else model

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return getattr(self.model(**{input: x}), output)

    traced = {"dynamo": False, "opset_version": 17, "dynamic_axes": {input: {0: "batch"}, "out": {0: "batch"}}}
    style = {"dynamo": True, "external_data": False} if part else traced
    example = (torch.zeros(shape),)
    torch.onnx.export(OneOutput().eval(), example, str(target), input_names=[input], output_names=["out"], **style)


EXPORTERS: dict[str, Callable[..., None]] = {"torch": by_torch, "optimum": by_optimum, "genai": by_genai}
