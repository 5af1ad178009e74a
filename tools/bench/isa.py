"""Each workload's time with the AVX2 kernels over its time with the AVX-512 ones."""

import os
from argparse import ArgumentParser

import sampan
from catalogue import fetch
from sampan.native import instruction_sets
from workloads import WORKLOADS

from .shared.measuring import time_ratio
from .shared.terminal import add_names, row, table


def load(model: str, isa: str) -> sampan.Predictor:
    os.environ["SAMPAN_ISA"] = isa
    return sampan.load(fetch(model), threads=2)


def main(parser: ArgumentParser) -> None:
    add_names(parser, "workloads", WORKLOADS)
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    args = parser.parse_args()
    if "avx512" not in instruction_sets():
        print("This CPU has no AVX-512, so there is nothing to compare.")
        return
    table("Workload", "AVX2 over AVX-512")
    for workload in args.workloads:
        model, make_runs = WORKLOADS[workload]
        row(workload, f"{time_ratio(load(model, 'avx2'), load(model, 'avx512'), make_runs(), args.seconds):.2f}")
