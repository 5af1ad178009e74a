"""Paddle-Lite's enumerations, with its numbers."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class TargetType(IntEnum):
    Unk, Host, X86 = 0, 1, 2
    ARM, OpenCL, Any, FPGA = 4, 5, 6, 7
    XPU, BM, MLU, RKNPU, APU, HUAWEI_ASCEND_NPU, IMAGINATION_NNA, INTEL_FPGA, Metal, NNAdapter = range(9, 19)


class PrecisionType(IntEnum):
    Unk, FP32, INT8, INT32, Any, FP16, BOOL, INT64, INT16, UINT8, FP64 = range(11)


class DataLayoutType(IntEnum):
    Unk, NCHW, Any, NHWC, ImageDefault, ImageFolder, ImageNW, MetalTexture2DArray, MetalTexture2D = range(9)


class PowerMode(IntEnum):
    LITE_POWER_HIGH, LITE_POWER_LOW, LITE_POWER_FULL = range(3)
    LITE_POWER_NO_BIND, LITE_POWER_RAND_HIGH, LITE_POWER_RAND_LOW = range(3, 6)


class CLTuneMode(IntEnum):
    CL_TUNE_NONE, CL_TUNE_RAPID, CL_TUNE_NORMAL, CL_TUNE_EXHAUSTIVE = range(4)


class CLPrecisionType(IntEnum):
    CL_PRECISION_AUTO, CL_PRECISION_FP32, CL_PRECISION_FP16 = range(3)


PROCESSORS = (TargetType.Host, TargetType.Any, TargetType.X86, TargetType.ARM)


class Place(NamedTuple):
    target: TargetType
    percision: PrecisionType = PrecisionType.FP32  # spelt as in Paddle-Lite, since scripts pass it by keyword
    layout: DataLayoutType = DataLayoutType.NCHW
    device: int = 0

    def is_valid(self) -> bool:
        return all((self.target, self.percision, self.layout))
