"""Runs a command's job on one input, or as a batch on many."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients.cli import terminal
from sonostream.clients.descriptions import printable
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.batch.runner import FinishedInput, MakeJob
    from sonostream.clients.batch.workers import BatchWorkers


@dataclass(frozen=True)
class Batch:
    """The options of every command that can take many inputs."""

    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A batch's table. By default results.csv, with the outputs.")
    ] = None
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="How many inputs at once. By default, one for each core.")
    ] = None
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the batch on this Dask cluster.")] = None
    redo: Annotated[bool, typer.Option("--redo", help="Repeat what an earlier run of the batch finished.")] = False

    @property
    def asked(self) -> bool:
        """Whether the options ask for a batch, even of one input."""
        return bool(self.csv or self.scheduler)

    def run(
        self,
        arguments: list[Path],
        output: Path | None,
        make_job: "MakeJob",
        as_json: bool,
        writes_folder: bool = False,
        is_listed: bool = False,
    ) -> None:
        """Run the job on each input, and print the result.

        arguments: the inputs, or `@FILE` for a list of them.
        output: the main output's option, as the user gave it.
        writes_folder: `output` is a folder even for one input.
        is_listed: the inputs came from a list, so even one of them is a batch.
        """
        from sonostream.clients.batch import paths

        inputs = paths.expand_inputs(arguments)
        takes_list = is_listed or len(arguments) > 1 or inputs != arguments
        names_many = output is not None and not writes_folder and paths.names_many_outputs(output)
        if not (self.asked or takes_list or names_many):
            job = make_job(paths.InputPaths(inputs[0]))
            terminal.show(job.run(terminal.progress_bar), as_json)
            return
        if output is not None and not writes_folder and not names_many:
            if len(inputs) > 1:
                refuse_configurations(inputs)
                raise SonostreamError(
                    f"Each input has its own output, so give -o a folder, or a name such as {{name}}{output.suffix}."
                )
            output = None
        self._run_batch(inputs, paths.output_folder(output), make_job, as_json)

    def _run_batch(self, inputs: list[Path], folder: Path, make_job: "MakeJob", as_json: bool) -> None:
        from sonostream.clients.batch.journal import Journal
        from sonostream.clients.batch.runner import BatchRunner
        from sonostream.stream.formats.files.private import as_private_as

        table = self.csv or folder / "results.csv"
        readable = [path for path in inputs if os.access(path, os.R_OK)]
        with as_private_as(*readable), closing(Journal(table)) as journal, closing(self._workers()) as workers:
            finished = BatchRunner(make_job, folder, journal, workers).run(inputs, self.redo)
            counts, problems = _tally(terminal.tracked(finished, "Working", len(inputs)))

        if as_json:
            terminal.print_json({"csv": str(table), "inputs": len(inputs), **counts, "problems": problems})
        else:
            print(f"{counts['ok']} of {len(inputs)} inputs succeeded. The results are in {table}")
        if counts["earlier"]:
            terminal.note(f"{counts['earlier']} were left as an earlier run finished them.")
        if counts["untrusted"]:
            terminal.note(f"{counts['untrusted']} registrations are NOT TRUSTED.")
        if problems:
            lines = [printable(f"  {path}: {message}") for path, message in sorted(problems.items())]
            raise SonostreamError("\n".join([f"{len(problems)} inputs failed, or were read only in part:", *lines]))

    def _workers(self) -> "BatchWorkers":
        from sonostream.clients.batch.workers import ClusterWorkers, LocalWorkers

        if self.scheduler:
            return ClusterWorkers(self.scheduler, self.jobs, tell=terminal.note)
        return LocalWorkers(self.jobs)


def refuse_configurations(arguments: list[Path]) -> None:
    """Refuse a configuration among a command's files, where its option's name was forgotten."""
    from sonostream.stream.formats.configurations.config_file import SUFFIXES

    for path in arguments:
        if path.suffix.lower() in SUFFIXES:
            raise SonostreamError(f"{path} is a configuration. Put --config before it.")


def _tally(finished: "Iterable[FinishedInput]") -> tuple[Counter[str], dict[str, str]]:
    """Count the inputs by how they went, and collect the message of each that did not go well."""
    counts = Counter(earlier=0, ok=0, partial=0, failed=0)
    problems = {}
    for path, row, earlier in finished:
        counts[row["status"]] += 1
        if earlier:
            counts["earlier"] += 1
        if row.get("trusted") is False:
            counts["untrusted"] += 1
        if row["status"] != "ok":
            problems[str(path)] = " ".join(row["message"].split())
    return counts, problems
