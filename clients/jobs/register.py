"""The job that registers a scan's file to a CT's."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from sonostream.clients import descriptions
from sonostream.clients.jobs.job import Bar, Job, Outcome, stamp
from sonostream.stream.formats.files.outputs import check_output, keep_inputs

if TYPE_CHECKING:
    from sonostream.engine.registration.result import Registration
    from sonostream.engine.registration.surfaces import Surface
    from sonostream.engine.registration.target import Target


@dataclass(frozen=True)
class CtChoice:
    """A CT's file, and which of its bone to use."""

    ct: Path
    labels: tuple[int, ...] | None = None
    region: tuple[float, ...] | None = None
    threshold_hu: float | None = None

    def surface(self) -> "Surface":
        from sonostream.stream.formats.volumes.ct import read_ct

        return read_ct(self.ct, list(self.labels or ()), self.region, self.threshold_hu)


@lru_cache(maxsize=1)
def _target(choice: CtChoice, file_stamp: object) -> "Target":
    """A batch usually registers to one CT."""
    from sonostream.engine.registration.target import Target

    return Target(choice.surface())


def check_transform_output(output: Path | None, *inputs: Path) -> None:
    from sonostream.stream.formats.geometry.transform_files import SUFFIXES

    if output:
        keep_inputs(output, *inputs)
        check_output(output, SUFFIXES)


def saved(result: "Registration", output: Path | None) -> Outcome:
    from sonostream.stream.formats.geometry.transform_files import write_transform

    if output:
        write_transform(output, result.ct_to_reference)
    columns = {
        "trusted": result.trusted,
        "residual_mm": result.residual_mm,
        "fitting_share": result.fitting_share,
        "uncertainty_mm": result.weakest.uncertainty_mm,
        "uncertainty_deg": result.weakest.uncertainty_deg,
        "doubts": " ".join(result.doubts),
        **{f"m{i}{j}": value for i, row in enumerate(result.ct_to_reference[:3]) for j, value in enumerate(row)},
    }
    return Outcome(result, descriptions.registration(result) + (f"\nSaved {output}" if output else ""), columns)


@dataclass(frozen=True)
class Register(Job):
    choice: CtChoice
    start: Path | None = None
    output: Path | None = None

    def writes(self) -> list[Path]:
        return [self.output] if self.output else []

    def work(self, bar: Bar) -> Outcome:
        from sonostream.engine.registration.register import register
        from sonostream.stream.formats.geometry.transform_files import read_transform
        from sonostream.stream.formats.volumes.ct import read_shape

        check_transform_output(self.output, self.input, self.choice.ct)
        near = read_transform(self.start) if self.start else None
        with bar("Registering", 3) as advance:
            scan = read_shape(self.input)
            advance()
            target = _target(self.choice, stamp(self.choice.ct))
            advance()
            result = register(scan, target, near)
            advance()
        return saved(result, self.output)
