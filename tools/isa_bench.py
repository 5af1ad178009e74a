"""Measures each workload's time with the AVX2 kernels over its time with the AVX-512 ones."""

import argparse
import os

import sampan
from catalogue import fetch
from sampan.native import instruction_sets
from turns import time_ratio
from workloads import WORKLOADS


def load(model: str, isa: str) -> sampan.Predictor:
    os.environ["SAMPAN_ISA"] = isa
    return sampan.load(fetch(model), threads=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    args = parser.parse_args()
    if "avx512" not in instruction_sets():
        print("This CPU has no AVX-512, so there is nothing to compare.")
        return
    print("| Workload | AVX2 over AVX-512 |\n|---|--:|")
    for workload in args.workloads:
        model, make_runs = WORKLOADS[workload]
        pair = [load(model, isa) for isa in ("avx2", "avx512")]
        print(f"| {workload} | {time_ratio(pair, make_runs(), args.seconds):.2f} |", flush=True)


if __name__ == "__main__":
    main()
