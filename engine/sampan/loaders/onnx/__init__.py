"""The ONNX loader."""

from ...errors import ModelError
from ...ops.base import OpGraph
from ..files import ModelFile
from ..protobuf import WireError
from . import lowerings  # noqa: F401, it fills the table
from .functions import local_functions, read_opsets
from .graphs import GraphReader, ModelReader
from .proto import ModelProto


def load_onnx(file: ModelFile) -> OpGraph:
    try:
        return _load(file)
    except WireError as error:
        raise ModelError(f"{file.label} is not an ONNX model, or is cut short or damaged: {error}.") from None


def _load(file: ModelFile) -> OpGraph:
    model = ModelProto(file.data)
    opsets = read_opsets(model)
    if not model.has("graph") or not opsets:
        raise WireError("it names no opset" if model.has("graph") else "it has no graph")
    reader, main = ModelReader(file, opsets, local_functions(model)), model.graph
    graph = GraphReader(reader).read(main)
    reader.raise_if_unsupported(graph)
    graph.metadata = {entry.key: entry.value for entry in model.metadata_props}
    texts = {"producer_name": model.producer_name, "domain": model.domain, "description": model.doc_string}
    texts |= {"graph_name": main.name, "graph_description": main.doc_string}
    graph.provenance = texts | ({"version": model.model_version} if model.has("model_version") else {})
    return graph
