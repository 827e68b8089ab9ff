"""Runs the jobs that a batch has not yet done."""

import errno
import hashlib
import itertools
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from sonostream.clients.batch.journal import Journal, JournalEntry
from sonostream.clients.batch.paths import InputPaths, absolute, is_plain_name, stem
from sonostream.clients.batch.table import ResultRow
from sonostream.clients.batch.workers import BatchWorkers
from sonostream.clients.descriptions import error_text
from sonostream.clients.jobs.job import Job, no_bar, stamp
from sonostream.engine.bone.spec import ModelSpec
from sonostream.engine.errors import OutputError, SonostreamError
from sonostream.stream.formats.files.private import numbered

MakeJob = Callable[[InputPaths], Job]

VERSION = version("sonostream")
_MACHINE_FAULTS = (errno.EACCES, errno.EIO, errno.EMFILE, errno.ENOMEM, errno.ENOSPC, errno.ESTALE)
_OUTPUT_COLUMNS = ("output", "output_2", "output_3")
_MAX_NAME_BYTES = 200  # A file's name may have 255. This leaves room for a number and a suffix.
_WAIT_S = 0.5  # A wait without a timeout ignores Ctrl-C on Windows.


class FinishedInput(NamedTuple):
    """An input and its row of the table.

    earlier: the row is an earlier run's.
    """

    input: Path
    row: ResultRow
    earlier: bool


class _Attempt(NamedTuple):
    """How one run of a job went.

    final: trying again would give the same.
    """

    columns: ResultRow
    final: bool


class _PlannedJob(NamedTuple):
    job: Job
    name: str
    fingerprint: str


class BatchRunner:
    """Runs one command's job on many inputs, and keeps the journal.

    folder: where the outputs go.
    """

    def __init__(self, make_job: MakeJob, folder: Path, journal: Journal, workers: BatchWorkers) -> None:
        self._make_job = make_job
        self._folder = folder
        self._journal = journal
        self._workers = workers
        self._running: dict[Future[_Attempt], _PlannedJob] = {}

    def run(self, inputs: list[Path], redo: bool = False) -> Iterator[FinishedInput]:
        """Yield each input as it finishes.

        Unless `redo` is set, an input that an earlier run finished is repeated only if it or the settings changed,
        an output is gone, or the machine was at fault.
        """
        stem_counts = Counter(stem(path).casefold() for path in inputs)
        for path in map(absolute, inputs):
            earlier = self._journal.entry(_kind(self._job(path, "name")), path)
            if earlier and is_plain_name(earlier.name):
                name = earlier.name
            else:
                name = self._free_name(path, shares_stem=stem_counts[stem(path).casefold()] > 1)
            job = self._job(path, name)
            planned = _PlannedJob(job=job, name=name, fingerprint=_fingerprint(job))
            if earlier and not redo and _still_holds(earlier, planned):
                yield FinishedInput(input=path, row=earlier.row, earlier=True)
                continue
            while len(self._running) >= self._workers.capacity:
                yield from self._collect()
            self._store(planned, _Attempt({"status": "unfinished", "message": ""}, final=False))
            self._running[self._workers.submit(_attempt, job)] = planned
        while self._running:
            yield from self._collect()

    def _job(self, path: Path, name: str) -> Job:
        return self._make_job(InputPaths(input=path, name=name, folder=self._folder))

    def _free_name(self, path: Path, shares_stem: bool) -> str:
        """A name for an input's outputs that no other input has, and no file that is already there."""
        with_folder = _shortened(f"{path.parent.name}-{stem(path)}")
        plain = [] if shares_stem else [_shortened(stem(path))]
        return next(name for name in itertools.chain(plain, numbered(with_folder)) if self._is_free(path, name))

    def _is_free(self, path: Path, name: str) -> bool:
        if not is_plain_name(name):
            return False
        job = self._job(path, name)
        if self._journal.is_taken(_kind(job), name):
            return False
        # An output whose path does not depend on the name was chosen by the user, and may be replaced.
        named_outputs = set(job.writes()) - set(self._job(path, f"other-{name}").writes())
        table = absolute(self._journal.table)
        return not any(output == table or os.path.lexists(output) for output in named_outputs)

    def _collect(self) -> Iterator[FinishedInput]:
        for future in wait(self._running, _WAIT_S, FIRST_COMPLETED).done:
            planned = self._running.pop(future)
            row = self._store(planned, _attempt_of(future))
            yield FinishedInput(input=planned.job.input, row=row, earlier=False)

    def _store(self, planned: _PlannedJob, attempt: _Attempt) -> ResultRow:
        """Put the attempt in the journal, and return its row: the input, the results, then the other settings."""
        job = planned.job
        row = {"input": job.input, **attempt.columns}
        for name, value in job.settings().items():
            row.setdefault(name, value)
        fingerprint = planned.fingerprint if attempt.final else ""
        self._journal.put(_kind(job), job.input, JournalEntry(name=planned.name, fingerprint=fingerprint, row=row))
        return row


def _kind(job: Job) -> str:
    """The job's key in the journal. Users' journals hold it, so a job's class must keep its name."""
    return type(job).__name__.removesuffix("Job")


def _shortened(name: str) -> str:
    while len(os.fsencode(name)) > _MAX_NAME_BYTES:
        name = name[:-1]
    return name


def _fingerprint(job: Job) -> str:
    """A digest of everything that a job's result depends on."""
    files = job.reads()
    model = job.settings().get("model")
    if isinstance(model, Path):  # A bone model's path may end in its options.
        files.append(Path(ModelSpec.parse(model).source))
    stamps = []
    for path in files:
        with suppress(OSError, ValueError):  # The job itself will say what is wrong with the file.
            stamps.append(stamp(path))
    dependencies = (VERSION, job.settings(), job.writes(), stamps, *job.digests())
    return hashlib.sha256(ascii(dependencies).encode()).hexdigest()


def _still_holds(earlier: JournalEntry, planned: _PlannedJob) -> bool:
    if earlier.fingerprint != planned.fingerprint:
        return False
    return earlier.row["status"] == "failed" or all(path.exists() for path in planned.job.writes())


def _attempt(job: Job) -> _Attempt:
    """Run a job. This is called in a worker."""
    started_at = time.perf_counter()
    try:
        outcome = job.run(no_bar)
    except Exception as error:  # One input's fault must not end the batch.
        failure = {"status": "failed", "message": error_text(error), "version": VERSION}
        return _Attempt(failure, final=_is_fault_of_input(error) and job.input.exists())
    columns = {
        "status": "ok" if outcome.whole else "partial",
        "message": " ".join(outcome.note.split()),
        **{column: str(path) for column, path in zip(_OUTPUT_COLUMNS, job.writes(), strict=False)},
        **outcome.columns,
        "version": VERSION,
        "seconds": round(time.perf_counter() - started_at, 2),
    }
    return _Attempt(columns, final=True)


def _is_fault_of_input(error: Exception) -> bool:
    if not isinstance(error, SonostreamError) or isinstance(error, OutputError):
        return False
    cause = error.__cause__
    return not (isinstance(cause, OSError) and cause.errno in _MACHINE_FAULTS)


def _attempt_of(future: Future[_Attempt]) -> _Attempt:
    try:
        return future.result()
    except BrokenProcessPool:
        message = "Its process died, perhaps for lack of memory."
    except Exception as error:  # Dask reports a lost worker or scheduler in many ways.
        message = error_text(error)
    return _Attempt({"status": "failed", "message": message}, final=False)
