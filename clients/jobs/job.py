"""What every job offers. Jobs import their heavy modules when they run, since a batch plans them elsewhere."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Bar = Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]
"""Takes a description and a total, and yields the function that advances it."""


def no_bar(description: str, total: int | None) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


@dataclass(frozen=True)
class Outcome:
    """result: what `--json` prints. text: the same for people. columns: the same for a batch's table.

    whole: False if only part of the input could be read, which `note` explains.
    """

    result: Any
    text: str
    columns: dict[str, Any] = field(default_factory=dict)
    note: str = ""
    whole: bool = True


@dataclass(frozen=True)
class Job(ABC):
    """Every field that is not written is a setting."""

    input: Path

    @abstractmethod
    def run(self, bar: Bar) -> Outcome: ...

    @abstractmethod
    def writes(self) -> list[Path]: ...

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in _flattened(self) if value not in (None, "", *self.writes())}

    def reads(self) -> list[Path]:
        return [value for value in self.settings().values() if isinstance(value, Path)]


def _flattened(settings: Any) -> Iterator[tuple[str, Any]]:
    for own in dataclasses.fields(settings):
        value = getattr(settings, own.name)
        yield from _flattened(value) if dataclasses.is_dataclass(value) else [(own.name, value)]


def stamp(path: Path) -> tuple[tuple[str, int, int], ...]:
    """Changes whenever the file does, or a folder's files, or the pixel file beside a header."""
    detached = path.suffix.lower() in (".mhd", ".nhdr")
    beside = [path.with_suffix(suffix) for suffix in (".raw", ".zraw", ".raw.gz")] if detached else []
    files = sorted(own for own in path.iterdir() if own.name[0] != ".") if path.is_dir() else [path, *beside]
    return tuple((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file())
