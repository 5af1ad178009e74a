"""Feeds the engine changed files and inputs. The only outcomes allowed are a result and a refusal on purpose.

    tools/sanitized address python tools/fuzz --count 200000

Each fault is reported once, and its case is kept under build/fuzz, for --replay.
"""

import argparse
import faulthandler
import gc
import mmap
import os
import pickle
import random
import re
import resource
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
sys.path[:1] = [str(ROOT / "tools"), str(ROOT / "tests")]

from fuzz import deployments, harvest, media, onnx_models, paddle_models, requests, saved_models, tables  # noqa: E402
from fuzz.cases import outcome  # noqa: E402
from guards import SANITIZERS  # noqa: E402

FOLDER = ROOT / "build/fuzz"
MOST_CPU_SECONDS, MOST_GROWTH_KB = 5, 1 << 20  # of one case; its time-out and memory limit are far lower
STAGES = ("pending", "refused", "loaded", "ran", "fault")

Target = Callable[[random.Random], Any]


@cache
def _onnx_target() -> onnx_models.OnnxTarget:
    if not harvest.SEEDS.exists():
        tests = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "support.models" in path.read_text()]
        command = [sys.executable, "-m", "pytest", "--quiet", "-p", "fuzz.harvest", *tests]
        subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=False)
    harvested = pickle.loads(harvest.SEEDS.read_bytes())
    return onnx_models.OnnxTarget([*onnx_models.standard_seeds(), *onnx_models.own_seeds(), *harvested])


def _saved_target() -> Target:
    paddle = paddle_models.PaddleTarget(paddle_models.ProtobufProgram)
    return saved_models.SavedTarget([*_onnx_target().unchanged(random.Random(0)), *paddle.unchanged()])


# Each target with its share of the cases.
TARGETS: dict[str, tuple[int, Callable[[], Target]]] = {
    "onnx": (44, _onnx_target),
    "paddle-protobuf": (14, lambda: paddle_models.PaddleTarget(paddle_models.ProtobufProgram)),
    "paddle-json": (10, lambda: paddle_models.PaddleTarget(paddle_models.JsonProgram)),
    "saved": (20, _saved_target),
    "deployment": (6, deployments.DeploymentTarget),
    "request": (6, lambda: requests.request_target),
    "raw-request": (1, lambda: requests.raw_target),
    "media": (1, lambda: media.media_target),
    "batch-input": (3, lambda: tables.input_target),
}


class Campaign:
    """Cases run in a child process, which is replaced when one kills it. Case N of a seed is always the same."""

    def __init__(self, name: str, seed: int, count: int) -> None:
        self.name, self.seed, self.target = name, seed, TARGETS[name][1]()
        self.stages = mmap.mmap(-1, count)
        self.log = FOLDER / f"{name}-{seed}.log"

    def case(self, number: int) -> Any:
        return self.target(random.Random(f"{self.seed}/{number}"))

    def _work(self, first: int) -> None:
        os.dup2(os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        faulthandler.register(signal.SIGPROF, chain=True, all_threads=False)
        start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for number in range(first, len(self.stages)):
            signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
            # A fifth of the cases keep their tensors in the arena, so that its placement is tried too.
            stage = outcome(self.case(number), guarded="address" in SANITIZERS and number % 5 > 0)
            assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start < MOST_GROWTH_KB, "it took a gigabyte"
            self.stages[number] = STAGES.index(stage)

    def run(self, known: set[str]) -> Counter[str]:
        gc.freeze()  # or each collection goes through all the seeds
        while (first := self.stages.find(b"\0", 0)) >= 0:
            if (child := os.fork()) == 0:
                try:
                    self._work(first)
                except BaseException:
                    traceback.print_exc()
                os._exit(0)
            os.waitpid(child, 0)
            if (failed := self.stages.find(b"\0", 0)) >= 0:
                self.stages[failed] = STAGES.index("fault")
                self._report(failed, known)
        return Counter(STAGES[stage] for stage in self.stages[:])

    def _report(self, number: int, known: set[str]) -> None:
        log = self.log.read_text(errors="replace")
        if (summary := _summary(log)) not in known:
            known.add(summary)
            path = FOLDER / f"{self.name}-{self.seed}-{number}.case"
            path.with_suffix(".txt").write_text(log)
            print(f"{path.relative_to(ROOT)}: {summary}", flush=True)
            path.write_bytes(pickle.dumps(self.case(number)))


def _summary(log: str) -> str:
    """The kind of a fault and its place, without the numbers that differ from case to case."""
    if native := re.search(r"SUMMARY: (.*)|(\S+: runtime error: [a-z ]+)", log):
        return native[1] or native[2]
    places = [f"{path}:{line}" for path, line in re.findall(r'File ".*/((?:sampan|fuzz)/.*)", line (\d+)', log)]
    if "Stack (most recent call first)" in log:
        return f"too slow, in {places[0]}"
    return f"{log.splitlines()[-1].partition(':')[0]} in {places[-1]}" if places else "killed"


def main() -> int:
    parser = argparse.ArgumentParser(
        "tools/fuzz", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; default: all")
    parser.add_argument("--count", type=int, default=200_000, help="cases in all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--replay", type=Path, metavar="CASE", help="runs one case that was kept")
    args = parser.parse_args()
    if args.replay:
        print(outcome(pickle.loads(args.replay.read_bytes()), guarded="address" in SANITIZERS))
        return 0
    FOLDER.mkdir(parents=True, exist_ok=True)
    shares, known = {name: TARGETS[name][0] for name in args.targets or TARGETS}, set[str]()
    for name, share in shares.items():
        start, count = time.monotonic(), -(-args.count * share // sum(shares.values()))
        stages = Campaign(name, args.seed, count).run(known)
        outcomes = ", ".join(f"{stages[stage]:,} {stage}" for stage in STAGES[1:])
        print(f"{name}: {count:,} cases in {time.monotonic() - start:.0f} s: {outcomes}", flush=True)
    return bool(known)


if __name__ == "__main__":
    sys.exit(main())
