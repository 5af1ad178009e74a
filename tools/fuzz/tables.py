"""The files that list a batch job's items: cells, JSON Lines and plain lines."""

import csv
import io
import json
import random
from collections.abc import Iterator
from typing import NamedTuple

from sampan.deploy.batch.inputs import Inputs
from sampan.deploy.batch.records import record

from . import values
from .cases import written

PARTS = ["a", "text", "id", " ", ",", ";", "\t", "|", '"', '""', "\n", "\r\n", "\r", "é", "\ufeff", "sep=", "[", "{"]


class InputCase(NamedTuple):
    name: str
    content: bytes
    kind: str
    field: str | None
    texts: list[str] | None  # that must come of it, if it is undamaged

    def attempt(self) -> Iterator[str]:
        with written({self.name: self.content}) as folder:
            entries = list(Inputs((str(folder / self.name),), self.kind, "utf-8-sig", self.field, ()))
        yield "loaded"
        lines = [json.loads(record(entry.origin, {"y": 1}))["line"] for entry in entries]
        assert lines == sorted(set(lines)), "the items are out of order"
        assert self.texts in (None, [entry.origin.get("input") for entry in entries]), "a table is misread"
        yield "ran"


def _cell(rng: random.Random) -> str:
    return "".join(rng.choices(PARTS, k=rng.randrange(5)))


def input_target(rng: random.Random) -> InputCase:
    header = ["text", *rng.sample(["id", "text_pair", "note", ""], rng.randrange(4))]
    rng.shuffle(header)
    rows = [{name: _cell(rng) + "x" * (name == "text") for name in header} for _ in range(rng.randrange(6))]
    suffix, file = rng.choice([".csv", ".csv", ".TSV", ".txt", ".jsonl"]), io.StringIO()
    if suffix == ".jsonl":
        file.writelines(json.dumps(row) + "\n" for row in rows)
    else:
        separator = rng.choice(",;\t")
        file.write(rng.choice(["", "", "\r\n", "A title\r\n\r\n", f"sep={separator}\r\n"]))
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([header, *(row.values() for row in rows)])
    content, changes = file.getvalue().encode(), rng.choice([0, 0, 1, 1, 3])
    for _ in range(changes):
        place = rng.randrange(len(content) + 1)
        inserted = content[:place] + _cell(rng).encode() + content[place:]
        content = inserted if rng.random() < 0.7 else values.damaged(rng, content)
    kind = rng.choice(["text", "text", "picture", "arrays"])
    field = "text" if kind != "text" else rng.choice([None, "text"])
    texts = None if changes or suffix == ".txt" else [row["text"] for row in rows]
    return InputCase("items" + suffix, content, kind, field, texts)
