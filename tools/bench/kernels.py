"""The speed of each kernel on one core, as a share of the multiply-add peak that is measured between cases.

Arithmetic is counted for the plain algorithm, so Winograd's kernels can pass 100%.
"""

import os
import subprocess
import tempfile
from argparse import ArgumentParser
from pathlib import Path
from statistics import median
from typing import Any

import sampan
from sampan import native
from support import ROOT
from support.models import model, node, noise

from .shared.terminal import row, table

ISA_FLAGS = {
    "avx512": ["-mavx512f", "-mavx512vl", "-mfma"],
    "avx2": ["-mavx2", "-mfma"],
    "neon": [],
    "baseline": ["-DPORTABLE_LANES=4"],
}
Case = tuple[list[Any], dict[str, tuple[int, ...]], dict[str, tuple[int, ...]]]  # nodes, inputs, weights


def product(rows: int, depth: int, columns: int) -> Case:
    return [node("MatMul", "x w")], {"x": (rows, depth)}, {"w": (depth, columns)}


def conv(inputs: int, outputs: int, size: tuple[int, ...], kernel: int, stride: int = 1, group: int = 1) -> Case:
    axes = len(size)
    window = {"strides": [stride] * axes, "pads": [kernel // 2] * 2 * axes, "group": group}
    weights = {"w": (outputs, inputs // group, *[kernel] * axes)}
    return [node("Conv", "x w", **window)], {"x": (1, inputs, *size)}, weights


def attention(heads: int, length: int, depth: int) -> Case:
    nodes = [node("MatMul", "q k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v")]
    rows = (heads, length, depth)
    return nodes, {"q": rows, "k": (heads, depth, length), "v": rows}, {}


CASES = {
    "197 x 768 x 3072": product(197, 768, 3072),
    "128 x 384 x 384": product(128, 384, 384),
    "16 x 384 x 1536": product(16, 384, 1536),
    "1 x 384 x 384": product(1, 384, 384),
    "1 x 1, 16 to 32, 160 x 160": conv(16, 32, (160, 160), 1),
    "7 x 7 stride 2, 3 to 64, 224 x 224": conv(3, 64, (224, 224), 7, 2),
    "3 x 3 stride 2, 128 to 128, 56 x 56": conv(128, 128, (56, 56), 3, 2),
    "3 x 3, 64 to 64, 56 x 56": conv(64, 64, (56, 56), 3),
    "3 x 3, 256 to 256, 14 x 14": conv(256, 256, (14, 14), 3),
    "5 taps, 128 to 128, 2048": conv(128, 128, (2048,), 5),
    "3 x 3, 96 channels, 40 x 40": conv(96, 96, (40, 40), 3, group=96),
    "5 x 5, 192 channels, 40 x 40": conv(192, 192, (40, 40), 5, group=192),
    "12 heads, 128 x 32": attention(12, 128, 32),
    "2 heads, 1500 x 64": attention(2, 1500, 64),
}


def slowest_step(case: Case) -> tuple[str, float]:
    """Its kernel and its GFLOP/s."""
    nodes, inputs, weights = case
    feeds, constants = ({name: noise(*shape) for name, shape in shapes.items()} for shapes in (inputs, weights))
    predictor = sampan.load(model(nodes, feeds, constants, dynamic=False), threads=1)
    steps = [max(predictor.profile(feeds), key=lambda step: step.flops) for _ in range(21)]
    return steps[0].kernel, steps[0].flops / median(step.seconds for step in steps) / 1e9


def main(parser: ArgumentParser) -> None:
    parser.parse_args()
    isa = native.chosen_instruction_set()
    with tempfile.TemporaryDirectory() as folder:
        peak_program, compiler = Path(folder, "peak"), os.environ.get("CC", "cc")
        flags = ["-O2", *ISA_FLAGS[native.kernel_set(isa)], f"-I{ROOT / 'native/simd'}"]
        subprocess.run([compiler, *flags, Path(__file__).with_name("peak.c"), "-o", peak_program], check=True)
        table(f"Kernel ({isa})", "Case", "GFLOP/s", "Of the peak")
        peaks = []
        for title, case in CASES.items():
            peaks.append(max(float(subprocess.check_output(peak_program).split()[0]) for _ in range(3)))
            kernel, speed = slowest_step(case)
            row(kernel, title, f"{speed:.0f}", f"{speed / peaks[-1]:.0%}")
    print(f"\nPeak: {median(peaks):.0f} GFLOP/s")
