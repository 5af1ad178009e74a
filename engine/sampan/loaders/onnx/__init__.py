"""The ONNX loader."""

from ...errors import ModelError
from ...ops.base import OpGraph
from ..files import ModelFile
from ..protobuf import Message, WireError
from . import (  # noqa: F401, they fill the table of lowerings
    attention,
    classical,
    containers,
    control,
    indexing,
    math,
    microsoft,
    nn,
    quantized,
    quantized_contrib,
    random,
    rare,
    recurrent,
    signals,
    tensors,
    training,
)
from .functions import local_functions, read_opsets
from .graphs import GraphReader, ModelReader


def load_onnx(file: ModelFile) -> OpGraph:
    try:
        return _load(file)
    except WireError as error:
        raise ModelError(f"{file.label} is not an ONNX model, or is cut short or damaged: {error}.") from None


def _load(file: ModelFile) -> OpGraph:
    model = Message(file.data)
    opsets = read_opsets(model, 8)
    if 7 not in model or not opsets:
        raise WireError("it has no graph" if 7 not in model else "it names no opset")
    reader = ModelReader(file, opsets, local_functions(model))
    graph = GraphReader(reader).read(model.message(7))
    reader.raise_if_unsupported(graph)
    graph.metadata = {entry.text(1): entry.text(2) for entry in model.messages(14)}
    texts = {"producer_name": model.text(2), "domain": model.text(4), "description": model.text(6)}
    texts |= {"graph_name": model.message(7).text(2), "graph_description": model.message(7).text(10)}
    graph.provenance = texts | ({"version": model.integer(5)} if 5 in model else {})
    return graph
