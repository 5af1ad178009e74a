"""What each ONNX operator becomes. Importing these modules fills the table of lowerings."""

from . import (  # noqa: F401
    attention,
    classical,
    containers,
    control,
    converted,
    indexing,
    math,
    microsoft,
    nn,
    quantized,
    quantized_blocks,
    quantized_contrib,
    random,
    rare,
    recurrent,
    signals,
    support_vectors,
    tensors,
    training,
    trees,
)
