"""What every job offers. Jobs import their heavy modules when they run, since a batch plans them elsewhere."""

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sonostream.stream.formats.files.private import as_private_as
from sonostream.stream.formats.sweeps.vendors import is_dicom

Bar = Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]
"""A progress bar. It takes a description and a total, and yields the function that advances it."""


def no_bar(description: str, total: int | None) -> AbstractContextManager[Callable[[], None]]:
    """A progress bar that shows nothing."""
    return nullcontext(lambda: None)


@dataclass(frozen=True)
class Outcome:
    """What a finished job reports.

    result: what `--json` prints.
    text: the same for people.
    columns: the same for a batch's table.
    note: what else the user should know.
    whole: False if only part of the input could be read, which `note` explains.
    """

    result: Any
    text: str
    columns: dict[str, Any] = field(default_factory=dict)
    note: str = ""
    whole: bool = True


@dataclass(frozen=True)
class Job(ABC):
    """One command's work on one input. Every field that is not an output is a setting."""

    input: Path

    def run(self, bar: Bar) -> Outcome:
        """Do the job. Its outputs are as private as the files that it reads."""
        with as_private_as(self.input, *self.reads()):
            return self.work(bar)

    @abstractmethod
    def work(self, bar: Bar) -> Outcome:
        """Read the input and write the outputs."""

    @abstractmethod
    def writes(self) -> list[Path]:
        """The files and folders that the job writes."""

    def settings(self) -> dict[str, Any]:
        """The fields that are set, by name, with those of nested dataclasses among them."""
        left_out = (None, "", *self.writes())
        return {name: value for name, value in _flattened(self) if value not in left_out}

    def digests(self) -> list[str]:
        """The digests of the models that the result depends on. A batch repeats the job when one changes."""
        return []

    def reads(self) -> list[Path]:
        """The files and folders that the job reads."""
        return [value for value in self.settings().values() if isinstance(value, Path)]


def _flattened(settings: Any) -> Iterator[tuple[str, Any]]:
    for setting in dataclasses.fields(settings):
        value = getattr(settings, setting.name)
        if dataclasses.is_dataclass(value):
            yield from _flattened(value)
        else:
            yield setting.name, value


def stamp(path: Path) -> tuple[tuple[str, int, int], ...]:
    """A value that changes whenever the file does, or the pixel file beside a header, or a folder's files.

    Of the folders below a folder, only DICOM files count, since a batch may keep its outputs there.
    """
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
        for folder in [file for file in files if file.is_dir()]:
            files += [file for file in sorted(folder.rglob("*")) if os.access(file, os.R_OK) and is_dicom(file)]
    elif path.suffix.lower() in (".mhd", ".nhdr"):
        files += [path.with_suffix(suffix) for suffix in (".raw", ".zraw", ".raw.gz")]
    return tuple((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file())
