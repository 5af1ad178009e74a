"""Times `sampan batch` against a plain ONNX Runtime loop, and compares its memory on ten times the sentences."""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path
from statistics import median

import numpy as np

from embedding_job import CORES, PLAIN, SAMPAN, TOLERANCE, deployment_folder, sentences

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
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
        rounds = [[measure(command, folder) for command in commands.values()] for _ in range(args.rounds)]
        rows = [
            (name, FEW, *map(median, zip(*measured, strict=True)))
            for name, measured in zip(commands, zip(*rounds, strict=True), strict=True)
        ]
        if not args.no_memory:
            rows.append(("`sampan batch`", MANY, *measure([*ours, "many.jsonl", f"{MANY}.txt"], folder)))
        error = np.abs(embeddings(folder / "ours.jsonl") - embeddings(folder / "plain.jsonl")).max()
    print("| | Sentences | A second | Ratio | Peak memory, MB |\n|---|---|---|---|---|")
    for name, count, seconds, memory in rows:
        print(
            f"| {name} | {count:,} | {count / seconds:.0f} | {count / seconds * rows[0][2] / FEW:.2f} | {memory:.0f} |"
        )
    print(f"\nThe embeddings differ by at most {error:.0e}.")
    if not error <= TOLERANCE:
        raise SystemExit("That is too much.")


if __name__ == "__main__":
    main()
