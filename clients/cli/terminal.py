"""What the commands show. Results go to standard output; progress and notes go to standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from sonostream.clients.jobs.job import Outcome

_Item = TypeVar("_Item")


def note(text: str) -> None:
    if text:
        print(text, file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    import json

    import msgspec

    print(json.dumps(msgspec.to_builtins(value)))


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yields the function that advances the bar. In a log file the bar is one line, written at the end."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn(description),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda: bar.advance(task)


def tracked(items: Iterable[_Item], description: str, total: int | None) -> Iterator[_Item]:
    with progress_bar(description, total) as advance:
        for item in items:
            yield item
            advance()


def show(outcome: "Outcome", as_json: bool) -> None:
    note(outcome.note)
    if as_json:
        print_json(outcome.result)
    else:
        print(outcome.text)
