"""Measures what docs/reliability.md promises: reliability_bench.py [growth|stopping|denormals|fork|leaks|limits]..."""

import gc
import os
import resource
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

import sampan

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from support.large_graphs import LARGE_GRAPHS
from support.long_runs import LONG_RUNS
from support.models import model, node, noise

LAYERS = [node("Conv", "x w", "a", pads=[1] * 4), node("Tanh", "a", "b"), node("Conv", "b w", pads=[1] * 4)]
PICTURE = {"x": noise(1, 64, 96, 96)}
NETWORK = model(LAYERS, PICTURE, {"w": noise(64, 64, 3, 3) / 24})


def table(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def best_ms(function: Callable[[], object], repeats: int = 100) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def _load_and_plan(source: bytes, feeds: dict[str, np.ndarray]) -> tuple[float, float]:
    gc.collect()
    start = time.process_time()
    predictor = sampan.load(source, threads=1)
    loaded = time.process_time()
    predictor.run(feeds)
    return loaded - start, time.process_time() - loaded


def growth() -> None:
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
        row(name, f"{best_ms(lambda x=x: predictor.run({'x': x})):.2f} ms")


def fork() -> None:
    table("Two threads", "A run")
    predictor, forked = sampan.load(NETWORK, threads=2), threading.Event()

    def measure(name: str) -> None:
        row(name, f"{best_ms(lambda: predictor.run(PICTURE), 300):.2f} ms")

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
                mapped, resident = map(int, Path("/proc/self/statm").read_text().split()[:2])
                sizes = [f"{pages * resource.getpagesize() / 2**20:.1f} MB" for pages in (resident, mapped)]
                row(f"{cycle:,}", *sizes, *[len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")])


def limits() -> None:
    from test_limits import PAST_A_LIMIT

    table("Refused for", "Time, with 200 MB to spare")
    sources = [(make(), message) for make, message in PAST_A_LIMIT]
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (200 << 20), resource.RLIM_INFINITY))
    for source, message in sources:
        start = time.perf_counter()
        try:
            sampan.load(source)
        except sampan.ModelError as error:
            row(message if message in str(error) else error, f"{1e3 * (time.perf_counter() - start):.0f} ms")


if __name__ == "__main__":
    measurements = {function.__name__: function for function in (growth, stopping, denormals, fork, leaks, limits)}
    for name in sys.argv[1:] or measurements:
        measurements[name]()
