"""What docs/reliability.md promises: large graphs, stopping, denormals, forks, leaks and refusals."""

import gc
import os
import resource
import signal
import tempfile
import threading
import time
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path

import numpy as np

import sampan
from support.large_graphs import LARGE_GRAPHS
from support.long_runs import LONG_RUNS
from support.models import model, node, noise

from .shared.measuring import memory_mb, seconds_of
from .shared.terminal import row, run_parts, table

LAYERS = [node("Conv", "x w", "a", pads=[1] * 4), node("Tanh", "a", "b"), node("Conv", "b w", pads=[1] * 4)]
PICTURE = {"x": noise(1, 64, 96, 96)}
NETWORK = model(LAYERS, PICTURE, {"w": noise(64, 64, 3, 3) / 24})


def _best_time(predictor: sampan.Predictor, feeds: dict[str, np.ndarray], repeats: int) -> str:
    return f"{1e3 * min(seconds_of(predictor.run, feeds) for _ in range(repeats)):.2f} ms"


def _load_and_plan(source: bytes, feeds: dict[str, np.ndarray]) -> tuple[float, float]:
    gc.collect()
    start = time.process_time()
    predictor = sampan.load(source, threads=1)
    loaded = time.process_time()
    predictor.run(feeds)
    return loaded - start, time.process_time() - loaded


def graphs() -> None:
    table("Graph", "Load, 2,000 nodes", "20,000", "Ratio", "First run, 2,000", "20,000", "Ratio")
    for make in LARGE_GRAPHS:
        small, large = np.min([_load_and_plan(*make(2000)) for _ in range(2)], 0), _load_and_plan(*make(20_000))
        cells = [(f"{a:.3f} s", f"{b:.2f} s", f"{b / a:.1f}") for a, b in zip(small, large, strict=True)]
        row(make.__name__.replace("_", " "), *cells[0], *cells[1])


def stopping() -> None:
    table("A long run of", "Past its timeout", "After Ctrl-C")
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for case in LONG_RUNS:
        (source, feeds), delays = case(), []
        predictor, long = sampan.load(source), feeds(1)
        for timeout in (0.33, None):
            start = time.perf_counter()
            with suppress(sampan.SampanError, KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0 if timeout else 0.33)
                predictor.run(long, timeout=timeout)
            delays.append(f"{1e3 * (time.perf_counter() - start - 0.33):.0f} ms")
        row(case.__name__.replace("_", " "), *delays)


def denormals() -> None:
    table("Input", "A run")
    predictor = sampan.load(NETWORK)
    for name, x in {"normal": PICTURE["x"], "denormal": PICTURE["x"] * np.float32(1e-39)}.items():
        row(name, _best_time(predictor, {"x": x}, 100))


def fork() -> None:
    table("Two threads", "A run")
    predictor, forked = sampan.load(NETWORK, threads=2), threading.Event()

    def measure(name: str) -> None:
        row(name, _best_time(predictor, PICTURE, 300))

    def keep_running() -> None:
        while not forked.is_set():
            predictor.run(PICTURE)

    measure("before the fork")
    (other := threading.Thread(target=keep_running)).start()
    time.sleep(0.05)
    if (child := os.fork()) == 0:
        measure("in the child")
        os._exit(0)
    forked.set()
    os.waitpid(child, 0)
    other.join()
    measure("in the parent, afterwards")


def leaks() -> None:
    table("Cycles of load, run and drop", "Resident", "Mapped", "Threads", "Descriptors")
    nodes = [node("Gather", "table ids", "x"), *LAYERS]
    feeds, constants = {"ids": np.array([3])}, {"table": noise(30, 64, 24, 24), "w": noise(64, 64, 3, 3)}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "m.onnx")).write_bytes(model(nodes, feeds, constants))
        for cycle in range(1, 1101):
            sampan.load(path).run(feeds)
            if cycle in (100, 1100):
                sizes = [f"{memory_mb(field):.1f} MB" for field in ("VmRSS", "VmSize")]
                row(f"{cycle:,}", *sizes, *[len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")])


def limits() -> None:
    from predictor.test_limits import PAST_A_LIMIT

    table("Refused for", "Time, with 200 MB to spare")
    sources = [(make(), message) for make, message in PAST_A_LIMIT]
    resource.setrlimit(resource.RLIMIT_AS, (int(memory_mb("VmSize") + 200) << 20, resource.RLIM_INFINITY))
    for source, message in sources:
        start = time.perf_counter()
        try:
            sampan.load(source)
        except sampan.ModelError as error:
            row(message if message in str(error) else error, f"{1e3 * (time.perf_counter() - start):.0f} ms")


def main(parser: ArgumentParser) -> None:
    run_parts(parser, graphs, stopping, denormals, fork, leaks, limits)
