"""The job that measures a fetal head in a file."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sonostream.clients.fetal_report import describe, write_report
from sonostream.clients.jobs.job import Bar, Job, Outcome, stamp
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, keys_for
from sonostream.engine.fetal.findings import Detection, Findings

if TYPE_CHECKING:
    from sonostream.engine.fetal.model import FetalModel


def reported(detection: Detection, name: str, folder: Path | None, inputs: Sequence[Path] = ()) -> Outcome:
    """Put a detection into words and columns and, given a folder, write its report there.

    name: what was measured.
    inputs: files that the report must not replace.
    """
    result = detection.result
    lines = [f"{ANATOMIES[key].title}: {describe(finding)}" for key, finding in result.findings.items()]
    lines.append(result.note)
    if folder:
        lines.append(f"Saved the report in {write_report(folder, name, detection, inputs)}")
    return Outcome(result, text="\n".join(lines), columns=_columns(result))


def _columns(result: Findings) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for key, finding in result.findings.items():
        columns[f"{key}_found"] = finding.found
        columns[f"{key}_probability"] = finding.probability
        columns[f"{key}_mm"] = finding.value_mm
        columns[f"{key}_centile"] = finding.centile
        if head := finding.head:
            columns["bpd_mm"] = head.bpd_mm
            columns["ofd_mm"] = head.ofd_mm
            columns["head_age_weeks"] = head.age_weeks
        if finding.other_side_mm:
            columns[f"{key}_other_side_mm"] = finding.other_side_mm
    columns["model_note"] = result.note
    return columns


@lru_cache(maxsize=1)
def _model(path: Path, file_stamp: object) -> tuple["FetalModel", str]:
    """A model and its digest, kept for the next input of a batch until the file changes."""
    from sonostream.engine.fetal.model import load_fetal_model

    return load_fetal_model(path), hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass(frozen=True)
class Detect(Job):
    """Find and measure anatomy in a volume, or the head on one plane.

    out: the folder for the report.
    """

    keywords: tuple[str, ...] = ()
    weeks: float | None = None
    voxel_mm: tuple[float, ...] | None = None
    pixel_mm: float | None = None
    model: Path | None = None
    out: Path | None = None

    def writes(self) -> list[Path]:
        return [self.out] if self.out else []

    def work(self, bar: Bar) -> Outcome:
        from sonostream.stream.formats.volumes.planes import is_plane

        keys = keys_for(list(self.keywords))
        if is_plane(self.input):
            return self._on_plane(keys)
        return self._in_volume(keys, bar)

    def _on_plane(self, keys: list[str]) -> Outcome:
        from sonostream.stream.formats.volumes.planes import read_plane

        plane = read_plane(self.input, self.pixel_mm)
        if self.keywords and keys != [HEAD]:
            raise SonostreamError("On a picture only the head can be measured.")
        if plane.pixel_mm is None:
            raise SonostreamError(f"{self.input} gives no pixel size, so measuring the head needs --pixel-mm.")
        from sonostream.engine.fetal.detect import measure_head

        return self._reported(measure_head(plane.pixels, plane.pixel_mm, self.weeks))

    def _in_volume(self, keys: list[str], bar: Bar) -> Outcome:
        from sonostream.stream.formats.volumes.scans import read_scan

        scan = read_scan(self.input, self.voxel_mm)
        with bar("Detecting", 1) as advance:
            from sonostream.engine.fetal.detect import detect
            from sonostream.engine.fetal.model import SHIPPED

            model_path = self.model or SHIPPED
            model, digest = _model(model_path, stamp(model_path))
            outcome = self._reported(detect(scan, keys, self.weeks, model))
            advance()
        about = {"model": self.model.name if self.model else "default", "model_sha256": digest}
        return replace(outcome, columns=outcome.columns | about)

    def _reported(self, detection: Detection) -> Outcome:
        return reported(detection, self.input.name, self.out, inputs=[self.input])
