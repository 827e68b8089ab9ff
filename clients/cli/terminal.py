"""What the commands show. Results go to standard output; progress and notes go to standard error.

Names come from users, files and other programs, and may hold anything. After `protect_streams`, nothing that is
printed or logged can steer the terminal or fail to be encoded. Only `console` writes escape sequences.
"""

import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from sonostream.clients.descriptions import printable

if TYPE_CHECKING:
    from rich.console import Console

    from sonostream.clients.jobs.job import Outcome

_Item = TypeVar("_Item")


class _PrintableStream(io.TextIOWrapper):
    """A standard stream that writes control characters, and those that its encoding lacks, as escapes.

    Line breaks pass, except inside a name that was given on the command line.
    """

    def __init__(self, stream: io.TextIOWrapper, arguments: list[str]) -> None:
        stream.reconfigure(errors="backslashreplace")
        super().__init__(
            stream.buffer,
            stream.encoding,
            stream.errors,
            line_buffering=stream.line_buffering,
            write_through=stream.write_through,
        )
        self.unprotected = stream
        names = (name for argument in arguments for name in re.split(r"[/\\=.]", argument))
        self._names_with_line_breaks = [name for name in names if "\n" in name and name.strip()]

    def write(self, text: str) -> int:
        escaped = text
        for name in self._names_with_line_breaks:
            escaped = escaped.replace(name, printable(name))
        super().write("\n".join(printable(line) for line in escaped.split("\n")))
        return len(text)

    def isatty(self) -> bool:
        """False, so that no library tries to send colours through it."""
        return False


def protect_streams() -> None:
    """Make standard output and standard error safe for any text, for the rest of this process."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout = _PrintableStream(sys.stdout, sys.argv)
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr = _PrintableStream(sys.stderr, sys.argv)


def console(stream: TextIO) -> "Console":
    """A Rich console on `sys.stdout` or `sys.stderr` that can move the cursor. Give it only `printable` text."""
    from rich.console import Console

    stream.flush()
    if isinstance(stream, _PrintableStream):
        stream = stream.unprotected
    return Console(file=stream, markup=False, emoji=False)


def note(text: str) -> None:
    """Print the text on standard error, unless it is empty."""
    if text:
        print(text, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    """Print one JSON object, in ASCII, which every encoding has."""
    import json

    import msgspec

    print(json.dumps(msgspec.to_builtins(value)))


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Show a progress bar, and yield the function that advances it. In a log file it is one line, at the end."""
    from rich import progress
    from rich.text import Text

    class Count(progress.MofNCompleteColumn):
        def render(self, task: progress.Task) -> Text:
            if task.total is not None:
                return super().render(task)
            return Text(f"{task.completed:.0f}" if task.completed else "", style="progress.download")

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        Count(),
        progress.TimeElapsedColumn(),
        console=console(sys.stderr),
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda: bar.advance(task)


def tracked(items: Iterable[_Item], description: str, total: int | None) -> Iterator[_Item]:
    """Yield the items, with a progress bar."""
    with progress_bar(description, total) as advance:
        for item in items:
            yield item
            advance()


def show(outcome: "Outcome", as_json: bool) -> None:
    """Print a job's note and its result."""
    note(outcome.note)
    if as_json:
        print_json(outcome.result)
    else:
        print(outcome.text)
