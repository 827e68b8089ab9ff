"""Runs a command's job on one input, or as a batch on many."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients.cli import terminal
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.batch.places import Place
    from sonostream.clients.jobs.job import Job


@dataclass(frozen=True)
class Batch:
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
        return bool(self.csv or self.scheduler)

    def run(
        self,
        arguments: list[Path],
        output: Path | None,
        plan: "Callable[[Place], Job]",
        as_json: bool,
        writes_folder: bool = False,
    ) -> None:
        """writes_folder: whether `output` is a folder even for one input."""
        from sonostream.clients.batch import places

        inputs = places.listed(arguments)
        names_folder = bool(output and not writes_folder and places.is_for_many(output))
        if not (self.asked or names_folder or len(arguments) > 1 or inputs != arguments):
            terminal.show(plan(places.Place(inputs[0])).run(terminal.progress_bar), as_json)
            return
        if output and not (writes_folder or names_folder):
            if len(inputs) > 1:
                raise SonostreamError(
                    f"Each input has its own output, so give -o a folder, or a name such as {{name}}{output.suffix}."
                )
            output = None
        home = places.home_of(output)
        self._run_many(inputs, home, self.csv or home / "results.csv", plan, as_json)

    def _run_many(
        self, inputs: list[Path], home: Path, table: Path, plan: "Callable[[Place], Job]", as_json: bool
    ) -> None:
        from sonostream.clients.batch.journal import Journal
        from sonostream.clients.batch.lanes import Lanes
        from sonostream.clients.batch.runner import run_batch

        counts, problems = Counter({"ok": 0, "partial": 0, "failed": 0}), {}
        with closing(Journal(table)) as journal, closing(Lanes(self.jobs, self.scheduler, terminal.note)) as lanes:
            for path, row, earlier in terminal.tracked(
                run_batch(inputs, home, plan, journal, lanes, self.redo), "Working", len(inputs)
            ):
                counts.update([row["status"], *["earlier"] * earlier, *["untrusted"] * (row.get("trusted") is False)])
                if row["status"] != "ok":
                    problems[str(path)] = " ".join(row["message"].split())
        if as_json:
            terminal.print_json(
                {"csv": str(table), "inputs": len(inputs), "earlier": 0, **counts, "problems": problems}
            )
        else:
            print(f"{counts['ok']} of {len(inputs)} inputs succeeded. The results are in {table}")
        terminal.note(f"{counts['earlier']} were left as an earlier run finished them." * bool(counts["earlier"]))
        terminal.note(f"{counts['untrusted']} registrations are NOT TRUSTED." * bool(counts["untrusted"]))
        if problems:
            lines = [f"  {path}: {message}" for path, message in sorted(problems.items())]
            raise SonostreamError("\n".join([f"{len(problems)} inputs failed, or were read only in part:", *lines]))
