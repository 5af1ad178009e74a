"""Exports the catalogue's models that are published only as PyTorch weights. Needs torch and transformers."""

from pathlib import Path


def export(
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
