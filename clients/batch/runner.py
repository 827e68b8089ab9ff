"""Runs what a batch has not yet done."""

import errno
import hashlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from sonostream.clients.batch.journal import Entry, Journal, Row
from sonostream.clients.batch.lanes import Lanes
from sonostream.clients.batch.places import Place, absolute, stem
from sonostream.clients.descriptions import error_text
from sonostream.clients.jobs.job import Job, no_bar, stamp
from sonostream.engine.errors import OutputError, SonostreamError

Plan = Callable[[Place], Job]
VERSION = version("sonostream")
_MACHINE_FAULTS = (errno.EACCES, errno.EIO, errno.EMFILE, errno.ENOMEM, errno.ENOSPC, errno.ESTALE)


class Finished(NamedTuple):
    """earlier: the row is an earlier run's."""

    input: Path
    row: Row
    earlier: bool


def run_batch(
    inputs: list[Path], home: Path, plan: Plan, journal: Journal, lanes: Lanes, redo: bool
) -> Iterator[Finished]:
    """An input is repeated only if it or the settings changed, an output is gone, or the machine was at fault."""
    stems = Counter(stem(path).casefold() for path in inputs)
    running: dict[Future[tuple[Row, bool]], tuple[Job, Entry]] = {}

    def collect() -> Iterator[Finished]:
        # With a timeout, Ctrl-C also works on Windows.
        for future in wait(running, 0.5, FIRST_COMPLETED).done:
            job, entry = running.pop(future)
            result, settled = _result(future)
            row = _row(job, result)
            journal.put(type(job).__name__, job.input, Entry(entry.name, entry.fingerprint * settled, row))
            yield Finished(job.input, row, False)

    for path in map(absolute, inputs):
        kind = type(plan(Place(path, "name", home))).__name__
        earlier = journal.entry(kind, path)
        name = earlier.name if earlier else _free_name(path, stems[stem(path).casefold()] > 1, home, plan, journal)
        job = plan(Place(path, name, home))
        fingerprint = _fingerprint(job)
        if earlier and earlier.fingerprint == fingerprint and not redo and _is_intact(job, earlier.row):
            yield Finished(path, earlier.row, True)
            continue
        while len(running) >= lanes.count:
            yield from collect()
        journal.put(kind, path, Entry(name, "", _row(job, {"status": "unfinished", "message": ""})))
        running[lanes.submit(_attempt, job)] = job, Entry(name, fingerprint, {})
    while running:
        yield from collect()


def _is_intact(job: Job, row: Row) -> bool:
    return row["status"] == "failed" or all(path.exists() for path in job.writes())


def _attempt(job: Job) -> tuple[Row, bool]:
    """Runs in the worker. Also says whether trying again would give the same."""
    start = time.perf_counter()
    try:
        outcome = job.run(no_bar)
    except Exception as error:  # One input's fault must not end the batch.
        failure = {"status": "failed", "message": error_text(error), "version": VERSION}
        machine = isinstance(error, OutputError) or getattr(error.__cause__, "errno", None) in _MACHINE_FAULTS
        return failure, isinstance(error, SonostreamError) and job.input.exists() and not machine
    row = {"status": "ok" if outcome.whole else "partial", "message": " ".join(outcome.note.split())}
    row |= dict(zip(("output", "output_2", "output_3"), map(str, job.writes()), strict=False))
    return row | outcome.columns | {"version": VERSION, "seconds": round(time.perf_counter() - start, 2)}, True


def _result(future: Future[tuple[Row, bool]]) -> tuple[Row, bool]:
    try:
        return future.result()
    except BrokenProcessPool:
        return {"status": "failed", "message": "Its process died, perhaps for lack of memory."}, False
    except Exception as error:  # Dask reports a lost worker or scheduler in many ways.
        return {"status": "failed", "message": error_text(error)}, False


def _row(job: Job, result: Row) -> Row:
    settings = {name: value for name, value in job.settings().items() if name not in result}
    return {"input": settings.pop("input"), **result, **settings}


def _fingerprint(job: Job) -> str:
    stamps = []
    for path in job.reads():
        with suppress(OSError):  # The job itself will say what is wrong with it.
            stamps.append(stamp(path))
    return hashlib.sha256(ascii((VERSION, job.settings(), job.writes(), stamps)).encode()).hexdigest()


def _free_name(path: Path, shares_stem: bool, home: Path, plan: Plan, journal: Journal) -> str:
    """No other input's outputs have it, and no file that was there before."""
    longer = f"{path.parent.name}-{stem(path)}"
    numbered = (f"{longer}-{number}" for number in itertools.count(2))
    for name in itertools.chain([stem(path)] * (not shares_stem), [longer], numbered):
        job = plan(Place(path, name, home))
        own = [file for file in job.writes() if name in str(file)]
        if name and not journal.is_taken(type(job).__name__, name) and not any(file.exists() for file in own):
            return name
    raise AssertionError
