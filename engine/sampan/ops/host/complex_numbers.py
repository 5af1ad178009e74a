"""Kernels know complex numbers only as pairs of real ones, along a last axis."""

import numpy as np

from ...errors import OperandError
from ...graph.dtypes import FLOAT32, FLOAT64, Array, DType
from ...graph.shapes import Shape, show
from ...graph.value import Value
from ..base import Operator


class AsComplex(Operator):
    def output_dtypes(self, dtype: DType) -> list[DType]:
        if dtype not in (FLOAT32, FLOAT64):
            raise OperandError(f"complex numbers have no parts of type {dtype}")
        return [np.result_type(dtype, np.complex64)]

    def output_shapes(self, pairs: Value) -> list[Shape]:
        if pairs.shape[-1:] != (2,):
            raise OperandError(f"{show(pairs.shape)} does not hold pairs")
        return [pairs.shape[:-1]]

    def compute(self, pairs: Array) -> list[Array]:
        return [np.ascontiguousarray(pairs).view(*self.output_dtypes(pairs.dtype))[..., 0]]


class AsPairs(Operator):
    def output_dtypes(self, dtype: DType) -> list[DType]:
        if dtype.kind != "c":
            raise OperandError(f"it needs complex numbers, not {dtype}")
        return [np.finfo(dtype).dtype]

    def output_shapes(self, numbers: Value) -> list[Shape]:
        return [(*numbers.shape, 2)]

    def compute(self, numbers: Array) -> list[Array]:
        return [np.stack([numbers.real, numbers.imag], -1)]
