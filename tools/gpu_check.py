"""Proves the CUDA back end on a GPU: builds it, runs the tests, runs compute-sanitizer, and times it beside PyTorch.

It needs cmake, nvcc, cuBLAS and compute-sanitizer, and a Python with sampan's dependencies, its test and hub extras,
transformers and a CUDA build of torch. Everything is built under build/gpu. A part that fails does not stop the rest.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/gpu"
SITE = BUILD / "site"
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")


def call(*command: object) -> bool:
    print("$", *command, flush=True)
    environment = {"SAMPAN_CUDA_LIBRARY": str(SITE / "sampan/libsampan_cuda.so"), **os.environ}
    environment |= {"PYTHONPATH": str(SITE), "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
    try:
        return subprocess.run(list(map(str, command)), cwd=ROOT, env=environment, check=False).returncode == 0
    except FileNotFoundError:
        print(f"{command[0]} is not on the path.")
        return False


def build(args: argparse.Namespace) -> bool:
    shutil.rmtree(SITE, ignore_errors=True)
    shutil.copytree(ROOT / "engine/sampan", SITE / "sampan", ignore=shutil.ignore_patterns("*.so", "_ffi.py"))
    options = ["-DSAMPAN_CUDA=ON", f"-DSAMPAN_CUBLAS={args.cublas}", f"-DPython_EXECUTABLE={sys.executable}"]
    return (
        call("cmake", "-S", "native", "-B", BUILD, *options)
        and call("cmake", "--build", BUILD, "--parallel", os.cpu_count())
        and call("cmake", "--install", BUILD, "--prefix", SITE)
    )


def pytest(args: argparse.Namespace, marks: str, *tests: str) -> list[str]:
    chosen = f"{marks} and not double and not emulated and not slow"
    return [sys.executable, "-m", "pytest", "--quiet", f"--place={args.place}", "-m", chosen, *tests]


def tests(args: argparse.Namespace) -> bool:
    return call(*pytest(args, "not downloads", "@tests/cuda/suite.txt"))


def models(args: argparse.Namespace) -> bool:
    return call(*pytest(args, "downloads", "@tests/cuda/suite.txt"))


def sanitize(args: argparse.Namespace) -> bool:
    """Copies of whole buffers take unwritten bytes along, so initcheck sees only the tests that have none."""
    kernels = ["tests/cuda/test_cuda_kernels.py"]
    more = {"memcheck": ["tests/cuda/test_cuda_runs.py", "tests/ops", "tests/loaders/onnx/test_recorded_onnx.py"]}
    results = [
        call(
            *("compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--target-processes=application-only"),
            "--report-api-errors=no",  # sampan checks its own statuses, and cuBLAS probes with calls that may fail
            *pytest(args, "not downloads", *kernels, *more.get(tool, ())),
        )
        for tool in SANITIZERS
    ]
    return all(results)


def bench(args: argparse.Namespace) -> bool:
    return call(sys.executable, "tools/bench", "gpu", "--place", args.place)


PARTS = {part.__name__: part for part in (build, tests, models, sanitize, bench)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; default: all")
    parser.add_argument("--place", default="cuda:0")
    packaged = Path(sysconfig.get_path("purelib"), "nvidia/cu13")
    parser.add_argument(
        "--cublas", default=packaged, help="for a toolkit without it; default: the nvidia-cublas package"
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"there is no part {', '.join(unknown)}")
    results = {}
    for name in [name for name in PARTS if name in args.parts or not args.parts]:
        results[name] = PARTS[name](args)
        if results.get("build") is False:
            break
    print("\n".join(f"{name}: {'passed' if passed else 'FAILED'}" for name, passed in results.items()))
    return int(not all(results.values()))


if __name__ == "__main__":
    sys.exit(main())
