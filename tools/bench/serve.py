"""`sampan serve` against a plain Starlette handler, and then its answers and memory under a long load."""

import asyncio
import json
import random
import subprocess
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from .shared.embedding_job import CORES, PLAIN, SAMPAN, TOLERANCE, deployment_folder, sentences
from .shared.measuring import in_turns, memory_mb, seconds_of
from .shared.plain_embeddings import Embedder
from .shared.terminal import row, table

CLIENTS, SENTENCES, TIMED, WARM_UP, MARKS = 16, 500, 1000, 100, 5
INFER = "/v2/models/minilm/infer"
OURS = [*SAMPAN, "serve", "minilm.yaml", "--port", "0", "--json"]
BATCHING = [*OURS, "--batch-delay", "2ms"]


class Case(NamedTuple):
    request: bytes
    status: int
    is_right: Callable[[bytes], bool]  # takes the answer's body


def post(path: str, body: bytes, *headers: str) -> bytes:
    lines = [f"POST {path} HTTP/1.1", "Host: bench", f"Content-Length: {len(body)}", *headers, "\r\n"]
    return "\r\n".join(lines).encode() + body


def tensor_request(ids: list[int], name: str, binary: bool) -> bytes:
    rows = {"input_ids": ids, "attention_mask": [1] * len(ids), "token_type_ids": [0] * len(ids)}
    inputs = [
        {"name": key, "datatype": "INT64", "shape": [1, len(row)]}
        | ({"parameters": {"binary_data_size": 8 * len(row)}} if binary else {"data": row})
        for key, row in rows.items()
    ]
    text = json.dumps({"id": name, "inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    data = np.array(list(rows.values()), np.int64).tobytes() if binary else b""
    return post(INFER, text + data, f"Inference-Header-Content-Length: {len(text)}")


def text_case(sentence: str, wanted: np.ndarray) -> Case:
    def is_right(body: bytes) -> bool:
        return np.abs(json.loads(body)["embedding"] - wanted).max() <= TOLERANCE

    return Case(post("/run", sentence.encode()), 200, is_right)


def tensor_case(ids: list[int], wanted: np.ndarray, name: str, binary: bool) -> Case:
    def is_right(body: bytes) -> bool:
        size = len(ids) * wanted.nbytes
        total = np.frombuffer(body[-size:], np.float32).reshape(len(ids), -1).sum(0)
        error = np.abs(total / np.linalg.norm(total) - wanted).max()
        return json.loads(body[:-size])["id"] == name and error <= TOLERANCE

    return Case(tensor_request(ids, name, binary), 200, is_right)


def bad_case(ids: list[int], number: int, generator: random.Random) -> Case:
    """The first kind is found only while its batch runs, and its answer must name its own index."""
    index = 10**6 + number
    request, status, cause = generator.choice(
        [(tensor_request([*ids[:-1], index], "", True), 400, f"index {index}")] * 3
        + [
            (tensor_request(ids, "", True).replace(b"INT64", b"INT32"), 400, "datatype"),
            (post(INFER, b"[" * 1000), 400, "JSON"),
            (post("/run", b"caf\xe9"), 400, "UTF-8"),
            (post("/run", b"text", "Content-Encoding: gzip"), 400, "gzip"),
            (post(INFER.replace("minilm", "other"), b"{}"), 404, "no model"),
        ]
    )
    return Case(request, status, lambda body: cause in json.loads(body)["error"])


def mixed_cases(texts: list[Case], tokens: list[list[int]], wanted: np.ndarray, count: int) -> Iterator[Case]:
    generator = random.Random(0)
    for number in range(count):
        which = generator.randrange(len(texts))
        if number % 10 == 9:
            yield bad_case(tokens[which], number, generator)
        elif generator.random() < 0.5:
            yield texts[which]
        else:
            yield tensor_case(tokens[which], wanted[which], str(number), generator.random() < 0.5)


async def client(port: int, cases: Iterator[Case], tally: Counter[str]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for case in cases:
        writer.write(case.request)
        head = (await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 60)).lower()
        body = await reader.readexactly(int(head.partition(b"\ncontent-length:")[2].split()[0]))
        tally["right" if int(head.split()[1]) == case.status and case.is_right(body) else "wrong"] += 1
    writer.close()


def load(port: int, cases: Iterator[Case], count: int) -> float:
    """Requests a second. Ends the benchmark unless each one got its own right answer."""
    tally: Counter[str] = Counter()

    async def clients() -> None:
        shared = islice(cases, count)
        await asyncio.gather(*(client(port, shared, tally) for _ in range(CLIENTS)))

    seconds = seconds_of(asyncio.run, clients())
    if tally["right"] != count:
        raise SystemExit(f"Of {count} answers, {tally['wrong']} were wrong and {count - tally.total()} lost.")
    return count / seconds


@contextmanager
def server(command: list[str], folder: Path) -> Iterator[tuple[int, int]]:
    """Its port and its process id."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            yield int(json.loads(process.stdout.readline())["url"].rpartition(":")[2]), process.pid
        finally:
            process.terminate()


def rate(command: list[str], folder: Path, texts: list[Case]) -> float:
    with server(command, folder) as (port, _):
        load(port, cycle(texts), WARM_UP)
        return load(port, cycle(texts), TIMED)


def compare(folder: Path, texts: list[Case], rounds: int) -> None:
    plain = {
        "Plain handler, on the event loop": [*PLAIN, ".", "--threads", str(CORES)],
        "Plain handler, in the thread pool": [*PLAIN, ".", "--threads", str(CORES), "--pooled"],
        "Plain handler, in the thread pool, one thread a run": [*PLAIN, ".", "--threads", "1", "--pooled"],
    }
    commands = plain | {"`sampan serve`": OURS, "`sampan serve --batch-delay 2ms`": BATCHING}
    measured = in_turns(lambda name: rate(commands[name], folder, texts), commands, rounds)
    best_plain = max(median(measured[name]) for name in plain)
    table("", "Requests a second", "Over the best plain handler")
    for name, rates in measured.items():
        row(name, f"{median(rates):.0f}", f"{median(rates) / best_plain:.2f}")


def soak(folder: Path, cases: Iterator[Case], count: int) -> None:
    marks = []
    with server(BATCHING, folder) as (port, pid):
        for _ in range(MARKS):
            load(port, cases, count // MARKS)
            marks.append(memory_mb("VmRSS", pid))
    print(f"\nAll {count // MARKS * MARKS:,} answers were right, with a tenth of the requests bad.")
    print(f"Resident MB after each {count // MARKS:,}: {', '.join(f'{mark:.0f}' for mark in marks)}")


def main(parser: ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=3, help="of each server, in turns; 0 leaves the timing out")
    parser.add_argument("--requests", type=int, default=20_000, help="of the long load; 0 leaves it out")
    args = parser.parse_args()
    with deployment_folder() as folder:
        embed, lines = Embedder(folder, CORES), sentences(folder, SENTENCES)
        wanted = np.concatenate([embed([line]) for line in lines])
        texts = list(map(text_case, lines, wanted))
        if args.rounds:
            compare(folder, texts, args.rounds)
        if args.requests:
            tokens = [embed.tokenizer.encode(line).ids for line in lines]
            soak(folder, mixed_cases(texts, tokens, wanted, args.requests), args.requests)
