"""`sampan batch` against a plain ONNX Runtime loop, and its memory on ten times the sentences."""

import json
import os
import subprocess
import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np

from .shared.embedding_job import CORES, PLAIN, SAMPAN, TOLERANCE, deployment_folder, sentences
from .shared.measuring import in_turns
from .shared.terminal import row, table

FEW, MANY = 2000, 20_000


def measure(command: list[str | Path], folder: Path) -> tuple[float, float]:
    """The seconds and the peak resident megabytes of a whole process."""
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def embeddings(path: Path) -> np.ndarray:
    with path.open() as file:
        return np.array([json.loads(line)["embedding"] for line in file])


def main(parser: ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=3, help="of each side, in turns; the median counts")
    parser.add_argument("--no-memory", action="store_true", help=f"leave out the run on {MANY:,} sentences")
    args = parser.parse_args()
    with deployment_folder() as folder:
        for count in (FEW, MANY):
            (folder / f"{count}.txt").write_text("\n".join(sentences(folder, count)))
        ours = [*SAMPAN, "batch", "minilm.yaml", "--overwrite", "-o"]
        commands = {
            "ONNX Runtime loop": [*PLAIN, folder, f"{FEW}.txt", "plain.jsonl", "--threads", str(CORES)],
            "`sampan batch`": [*ours, "ours.jsonl", f"{FEW}.txt"],
        }
        figures = in_turns(lambda name: measure(commands[name], folder), commands, args.rounds)
        rows = [(name, FEW, *np.median(measured, axis=0)) for name, measured in figures.items()]
        if not args.no_memory:
            rows.append(("`sampan batch`", MANY, *measure([*ours, "many.jsonl", f"{MANY}.txt"], folder)))
        error = np.abs(embeddings(folder / "ours.jsonl") - embeddings(folder / "plain.jsonl")).max()
    table("", "Sentences", "A second", "Ratio", "Peak memory, MB")
    plain_rate = FEW / rows[0][2]
    for name, count, seconds, memory in rows:
        row(name, f"{count:,}", f"{count / seconds:.0f}", f"{count / seconds / plain_rate:.2f}", f"{memory:.0f}")
    print(f"\nThe embeddings differ by at most {error:.0e}.")
    if not error <= TOLERANCE:
        raise SystemExit("That is too much.")
