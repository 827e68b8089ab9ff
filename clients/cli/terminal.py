"""What the commands show. Results go to standard output; progress and notes go to standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.engine.bone.models import BoneModel
    from sonostream.engine.registration.result import Registration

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


def warm_model(name: str, cancelled: Callable[[], bool] = lambda: False) -> "BoneModel":
    from sonostream.engine.bone.models import load_model
    from sonostream.engine.warmup import warm_up_steps

    model = load_model(name)
    steps = warm_up_steps(model)
    for step in tracked(steps, "Preparing kernels (slow only the first time)", len(steps)):
        if not cancelled():
            step()
    return model


def describe_fates(compounded: int, skipped: Mapping[str, int], problems: Mapping[str, str]) -> str:
    reasons = [f"  {count} {reason}: {problems.get(reason, '')}" for reason, count in skipped.items()]
    return "\n".join([f"{compounded} frames compounded, {sum(skipped.values())} skipped.", *reasons])


def require_frames(compounded: int, skipped: Mapping[str, int], problems: Mapping[str, str]) -> None:
    if not compounded and set(skipped) != {"paused"}:
        raise SonostreamError(describe_fates(compounded, skipped, problems))


def describe_fields(fields: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in fields.items())


def describe_registration(result: "Registration") -> str:
    weakest = result.weakest
    return "\n".join(
        [
            "Registration trusted." if result.trusted else "Registration NOT TRUSTED.",
            *(f"  {doubt}" for doubt in result.doubts),
            f"Median residual {result.residual_mm:.2f} mm; {result.fitting_share:.0%} of the scan lies within 2 mm.",
            f"Weakest direction {weakest.direction}, to about {weakest.uncertainty_mm:.1f} mm.",
            f"Weakest turn about {weakest.rotation_axis}, to about {weakest.uncertainty_deg:.1f} degrees.",
            "ct_to_reference, in RAS millimetres:",
            *("".join(f"{value:12.4f}" for value in row) for row in result.ct_to_reference),
        ]
    )
