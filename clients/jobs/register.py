"""The job that registers a scan's file to a CT's."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sonostream.clients import descriptions
from sonostream.clients.jobs.job import Bar, Job, Outcome, stamp
from sonostream.stream.formats.files.outputs import check_output, keep_inputs

if TYPE_CHECKING:
    from sonostream.engine.registration.result import Registration
    from sonostream.engine.registration.surfaces import Surface
    from sonostream.engine.registration.target import Target


@dataclass(frozen=True)
class CtChoice:
    """A CT's file or folder, and which of its bone to use. The fields are `read_ct`'s arguments."""

    ct: Path
    labels: tuple[int | str, ...] | None = None
    region: tuple[float, ...] | None = None
    threshold_hu: float | None = None

    def surface(self) -> "Surface":
        """Read the chosen bone's surface."""
        from sonostream.stream.formats.volumes.ct import read_ct

        return read_ct(self.ct, labels=self.labels, region=self.region, threshold_hu=self.threshold_hu)


@lru_cache(maxsize=1)
def _target(choice: CtChoice, file_stamp: object) -> "Target":
    """A prepared CT, kept for the next input of a batch until the file changes."""
    surface = choice.surface()  # Before the slow import, so that a bad file is refused at once.
    from sonostream.engine.registration.target import Target

    return Target(surface)


def check_transform_output(output: Path | None, *inputs: Path) -> None:
    """Check, before any work is done, that the transform can be saved and would replace no input."""
    from sonostream.stream.formats.geometry.transform_files import SUFFIXES

    if output:
        keep_inputs(output, *inputs)
        check_output(output, SUFFIXES)


def saved(result: "Registration", output: Path | None) -> Outcome:
    """Put a registration into words and columns and, given a file, write its transform there."""
    from sonostream.stream.formats.geometry.transform_files import write_transform

    text = descriptions.registration(result)
    if output:
        write_transform(output, result.ct_to_reference)
        text += f"\nSaved {output}"
    columns: dict[str, Any] = {
        "trusted": result.trusted,
        "residual_mm": result.residual_mm,
        "fitting_share": result.fitting_share,
        "uncertainty_mm": result.weakest.uncertainty_mm,
        "uncertainty_deg": result.weakest.uncertainty_deg,
        "doubts": " ".join(result.doubts),
    }
    for row, values in enumerate(result.ct_to_reference[:3]):
        for column, value in enumerate(values):
            columns[f"m{row}{column}"] = value
    return Outcome(result, text=text, columns=columns)


@dataclass(frozen=True)
class Register(Job):
    """Register a bone volume, mesh or point cloud to a CT.

    start: the file of a rough pose to stay near.
    output: the file for the transform.
    """

    choice: CtChoice
    start: Path | None = None
    output: Path | None = None

    def writes(self) -> list[Path]:
        return [self.output] if self.output else []

    def work(self, bar: Bar) -> Outcome:
        from sonostream.stream.formats.geometry.transform_files import read_transform
        from sonostream.stream.formats.volumes.ct import read_shape

        check_transform_output(self.output, self.input, self.choice.ct)
        start = read_transform(self.start) if self.start else None
        with bar("Registering", 3) as advance:
            scan = read_shape(self.input)
            advance()
            target = _target(self.choice, stamp(self.choice.ct))
            advance()
            from sonostream.engine.registration.register import register

            result = register(scan, target, start)
            advance()
        return saved(result, self.output)
