"""One job, from its inputs to its output."""

import dataclasses
import json
import os
import sys
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from ... import native
from ...config import Config
from ...errors import ConfigError, InputError
from ...writing import about_to_write, check_not_output, write_file
from ..deployment import Deployment
from ..document import Document
from ..schema import read_entries
from .exports import EXPORTS, Journal, vector_of
from .fingerprint import Fingerprint, Setup, digest_of_inputs
from .inputs import InputItem, Inputs
from .output import Output, check_output, exported, is_begun, job_file
from .parquet import import_parquet
from .records import Lines
from .windows import cut_windows, run_on_threads

TEXT_WINDOW, OTHER_WINDOW = 256, 8


class Summary(NamedTuple):
    items: int
    failures: int
    first_failure: str | None
    resumed: int  # the items that the output already held


class Job(NamedTuple):
    deployment: Path
    options: Mapping[str, Any]
    sources: tuple[str, ...]
    only: str | None
    output: Path
    resume: bool
    overwrite: bool
    encoding: str
    field: str | None
    workers: int | None
    window: int | None
    ray: str | None  # a cluster's address

    def run(self) -> Summary:
        check_output(self.output, self.resume, self.overwrite)
        if exported(self.output, self.resume):
            return self._export(Journal.of(self.output), self.output.suffix.lower())
        with about_to_write(self.output, job_file(self.output)):
            return self._run()

    def _export(self, journal: Journal, suffix: str) -> Summary:
        if suffix == ".parquet":
            import_parquet()
        is_own = is_begun(journal.path)
        if self.resume and not is_own and self.output.exists() and self.output.stat().st_size:
            raise ConfigError(
                f"Cannot resume '{self.output}': its journal '{journal.path}' is missing. Pass --overwrite."
            )
        if is_own and journal.path.stat().st_size and not (self.resume or self.overwrite):
            raise ConfigError(
                f"A job has begun '{self.output}'. Pass --resume to go on with it, or --overwrite to start again."
            )
        with about_to_write(self.output, journal.path, job_file(journal.path)):
            summary = self._replace(output=journal.path)._run((self.output,) * is_own, suffix == ".npy")
        with closing(Output(journal.path)):
            write_file(self.output, partial(EXPORTS[suffix], journal))
        job_file(self.output).unlink(missing_ok=True)  # of JSON Lines that had this name
        return summary

    def _run(self, also_own: tuple[Path, ...] = (), needs_vectors: bool = False) -> Summary:
        document = Document(self.deployment)
        configs = [Config(**model.options | dict(self.options)) for model in read_entries(document).values()]
        # Runs side by side use the cores better than the threads of one run do.
        threads = max(config.threads or 1 for config in configs)
        options = {**self.options, "threads": 1} if threads == 1 else self.options
        deployment = Deployment.from_yaml(self.deployment, only=self.only, **options)
        own_files = tuple(path.resolve() for path in (self.output, job_file(self.output), self.deployment, *also_own))
        inputs = Inputs(self.sources, deployment.takes, self.encoding, self.field, own_files)
        setup = Setup(document, {**self.options, "only": self.only}, deployment)
        fingerprint = Fingerprint(setup.deployment, *digest_of_inputs(self._checked(inputs)), setup.weights)
        if not fingerprint.items:
            raise InputError(f"There are no items in {', '.join(map(repr, self.sources))}.")
        size = self.window or (TEXT_WINDOW if deployment.takes == "text" else OTHER_WINDOW)
        on_cpu = all(config.place.kind == "cpu" for config in configs)

        with closing(Output(self.output)) as output:
            # Another job may have come and gone while the model loaded.
            check_output(self.output, self.resume, self.overwrite)
            output.resume(fingerprint, setup, inputs) if self.resume else output.start(fingerprint)
            resumed, total = output.items, fingerprint.items

            def windows(workers: int) -> Iterator[list[InputItem]]:
                return cut_windows(islice(inputs, resumed, total), total - resumed, size, workers)

            if self.ray is None:
                workers = self.workers or max(2, native.usable_cores() // threads if on_cpu else 0)
                results = run_on_threads(deployment, windows(workers), workers)
            else:
                from .on_ray import run_on_ray

                needs = {"CPU": threads} if on_cpu else {"CPU": threads, "GPU": 1}
                results = run_on_ray(self.ray, deployment, windows, self.workers, needs)
            if resumed < total:
                _write(_with_vectors(results) if needs_vectors else results, output, total)
        if output.items < total:
            raise InputError(f"The inputs changed while the job ran: only {output.items} of {total} items are left.")
        return Summary(total, output.failures, output.first_failure, resumed)

    def _checked(self, inputs: Inputs) -> Iterator[InputItem]:
        """The entries, unless one comes from the output. A folder leaves the output out only if a job wrote it."""
        if not is_begun(self.output) and os.path.isfile(self.output) and self.output.stat().st_size:
            inputs = dataclasses.replace(inputs, excluded=tuple(set(inputs.excluded) - {self.output.resolve()}))
        for source in self.sources:
            check_not_output(source)
        for listing, entries in groupby(inputs, lambda entry: entry.origin.get("file")):
            if listing:
                check_not_output(listing)
            for entry in entries:
                if isinstance(entry.item, Path):
                    check_not_output(entry.item)
                yield entry


def _with_vectors(results: Generator[Lines, None, None]) -> Generator[Lines, None, None]:
    """Stops a job at once whose results no .npy file could hold."""
    with closing(results):
        for lines in results:
            if "error" not in (first := json.loads(lines.text.partition(b"\n")[0])):
                vector_of(first)
            yield lines


def _write(results: Generator[Lines, None, None], output: Output, total: int) -> None:
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
    )
    console = Console(file=sys.stderr)
    with closing(results), Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=total, completed=output.items)
        for lines in results:
            output.append(lines)
            progress.update(task, advance=lines.items, description=f"{output.failures} failed" * bool(output.failures))
