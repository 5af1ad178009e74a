"""Element types, as NumPy dtypes."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)

# The types that kernels can compute with, and those that they can at least move.
COMPUTABLE = frozenset(map(np.dtype, "f2 f4 f8 ? i1 u1 i2 u2 i4 u4 i8".split()))
MOVABLE = COMPUTABLE | {np.dtype(np.uint64)}


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def plain_array(elements: Any, dtype: DType) -> Array:
    """Contiguous and aligned, as kernels need it. Copies only if it must."""
    return np.require(elements, dtype, ["C", "A", "E"])
