"""What each Paddle operator becomes. Importing these modules fills the table of lowerings."""

from . import (  # noqa: F401
    activations,
    arrays,
    constants,
    control,
    detection,
    indexing,
    math,
    matrices,
    nn,
    pooling,
    quantized,
    recurrent,
    reductions,
    regions,
    sampling,
    sequences,
    signals,
    statistics,
    tensors,
)
