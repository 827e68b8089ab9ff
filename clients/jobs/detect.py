"""The job that measures a fetal head in a file."""

import hashlib
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sonostream.clients.fetal_report import describe, write_report
from sonostream.clients.jobs.job import Bar, Job, Outcome, stamp
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, keys_for
from sonostream.engine.fetal.findings import Detection
from sonostream.stream.formats.sweeps import pictures

if TYPE_CHECKING:
    from sonostream.engine.fetal.model import FetalModel


def reported(detection: Detection, name: str, folder: Path | None) -> Outcome:
    result = detection.result
    if folder:
        write_report(folder, name, detection)
    lines = [f"{ANATOMIES[key].title}: {describe(finding)}" for key, finding in result.findings.items()]
    columns: dict[str, Any] = {}
    for key, finding in result.findings.items():
        columns |= {f"{key}_found": finding.found, f"{key}_probability": finding.probability}
        columns |= {f"{key}_mm": finding.value_mm, f"{key}_centile": finding.centile}
        if head := finding.head:
            columns |= {"bpd_mm": head.bpd_mm, "ofd_mm": head.ofd_mm, "head_age_weeks": head.age_weeks}
        if finding.other_side_mm:
            columns[f"{key}_other_side_mm"] = finding.other_side_mm
    text = "\n".join([*lines, result.note, *[f"Saved the report in {folder}"] * bool(folder)])
    return Outcome(result, text, columns | {"model_note": result.note})


@lru_cache(maxsize=1)
def _model(path: Path, file_stamp: object) -> tuple["FetalModel", str]:
    from sonostream.engine.fetal.model import load_fetal_model

    return load_fetal_model(path), hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass(frozen=True)
class Detect(Job):
    keywords: tuple[str, ...] = ()
    weeks: float | None = None
    voxel_mm: tuple[float, ...] | None = None
    pixel_mm: float | None = None
    model: Path | None = None
    out: Path | None = None

    def writes(self) -> list[Path]:
        return [self.out] if self.out else []

    def work(self, bar: Bar) -> Outcome:
        keys = keys_for(list(self.keywords))
        if self.input.suffix.lower() in pictures.SUFFIXES:
            from sonostream.engine.fetal.detect import measure_head

            if self.pixel_mm is None or (self.keywords and keys != ["head"]):
                raise SonostreamError("On a picture only the head can be measured, and that needs --pixel-mm.")
            detection = measure_head(pictures.read_picture(self.input), self.pixel_mm, self.weeks)
            return reported(detection, self.input.name, self.out)
        from sonostream.stream.formats.volumes.scans import read_scan

        scan = read_scan(self.input, self.voxel_mm)
        with bar("Detecting", 1) as advance:
            from sonostream.engine.fetal.detect import detect
            from sonostream.engine.fetal.model import SHIPPED

            model, digest = _model(self.model or SHIPPED, stamp(self.model or SHIPPED))
            outcome = reported(detect(scan, keys, self.weeks, model), self.input.name, self.out)
            advance()
        about = {"model": self.model.name if self.model else "default", "model_sha256": digest}
        return replace(outcome, columns=outcome.columns | about)
