"""The job that measures a fetal head in a file."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sonostream.clients.fetal.report import ReportSource, write_report
from sonostream.clients.fetal.screens import second_head_warning, writing_in
from sonostream.clients.fetal.series import VolumeSeries
from sonostream.clients.fetal.values import answer_text, batch_columns, change_doubt, check_head_size, size_doubt
from sonostream.clients.jobs.job import Bar, Job, Outcome, stamp
from sonostream.engine import fetal
from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.findings import Detection, Finding
from sonostream.engine.fetal.following import Follower
from sonostream.engine.fetal.greys import plane_grey
from sonostream.engine.fetal.views import aligned_volume
from sonostream.engine.fetal.voxel_size import VoxelSizeError
from sonostream.stream.formats.files.outputs import check_output, keep_inputs

if TYPE_CHECKING:
    from sonostream.engine.fetal.model import FetalModel
    from sonostream.stream.formats.volumes.planes import Plane, PlaneFile

_MODEL_SUFFIXES = (".npz", ".onnx")
_OTHER_INPUTS = "A plane must be PNG, JPEG, TIFF, BMP, DICOM or a video, and a table of scans .csv or .tsv."


@dataclass(frozen=True)
class FetalOutputs:
    """What to write of an answer.

    out: the folder for the report.
    aligned: the file for the volume, turned to the head's own axes.
    """

    out: Path | None = None
    aligned: Path | None = None

    def check(self, inputs: Sequence[Path]) -> None:
        """Refuse, before any work is done, an aligned volume that could not be written."""
        from sonostream.stream.formats.volumes.images import SUFFIXES

        if self.aligned:
            keep_inputs(self.aligned, *inputs)
            check_output(self.aligned, SUFFIXES)

    def write(self, detection: Detection, source: ReportSource, inputs: Sequence[Path] = ()) -> Outcome:
        """Write them, and put the answer into words and columns. inputs: files that must not be replaced."""
        from sonostream.stream.formats.volumes.images import write_volume

        lines = [answer_text(detection.result)]
        note = source.cautions(detection.result)
        if self.out:
            lines.append(f"Saved the report in {write_report(self.out, source, detection, inputs)}")
        if self.aligned and source.volume is not None and source.head is not None:
            write_volume(self.aligned, aligned_volume(source.volume, source.head))
            lines.append(f"Saved the aligned volume in {self.aligned}")
        elif self.aligned:
            note = f"{note} No head was found in 3-D, so {self.aligned} was not written.".strip()
        return Outcome(detection.result, text="\n".join(lines), columns=batch_columns(detection.result), note=note)


@lru_cache(maxsize=1)
def _model(path: Path, digest: str) -> "FetalModel":
    """A model, kept for the next input of a batch until its content changes."""
    from sonostream.engine.fetal.model import load_fetal_model

    return load_fetal_model(path)


def _digest(path: Path) -> str:
    """A model file's SHA-256. It is empty if the file cannot be read, which loading it will explain."""
    try:
        return _digest_at(path, path.stat().st_ctime_ns, stamp(path))
    except OSError:
        return ""


@lru_cache(maxsize=32)
def _digest_at(path: Path, changed_ns: int, file_stamp: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=1)
def _shipped_models() -> list[Path]:
    return sorted(path for path in Path(fetal.__file__).parent.rglob("*") if path.suffix in _MODEL_SUFFIXES)


def _writing_on_best(planes: "PlaneFile", detection: Detection) -> Array | None:
    """Where there may be text on any of the frames that a report shows."""
    writing = None
    for plane in planes:
        grey = plane_grey(plane.pixels)
        if any(np.array_equal(grey, picture) for picture in detection.pictures.values()):
            own = writing_in(plane.pixels)
            writing = writing | own if writing is not None and writing.shape == own.shape else own
    return writing


def _head_behind(findings: dict[str, Finding], plane: "Plane") -> Finding:
    """The head on a plane that was asked only for other anatomies. It is measured only if one of them was."""
    from sonostream.engine.fetal.detect import measure_head

    if not any(finding.value_mm for finding in findings.values()):
        return Finding(found=False, probability=0.0)
    return measure_head(plane.pixels, plane.pixel_mm).result.findings[HEAD]


@dataclass(frozen=True)
class DetectJob(Job):
    """Find and measure anatomy in a volume or on a plane, or follow it through a series of either.

    out, aligned: as in `FetalOutputs`.
    table_columns: the user's own columns for this input, which join its results.
    """

    keywords: tuple[str, ...] = ()
    weeks: float | None = None
    voxel_mm: tuple[float, ...] | None = None
    pixel_mm: float | None = None
    model: Path | None = None
    out: Path | None = None
    aligned: Path | None = None
    table_columns: dict[str, str | float] = field(default_factory=dict)

    def writes(self) -> list[Path]:
        return [path for path in (self.out, self.aligned) if path]

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        own = settings.pop("table_columns")
        return settings | {f"table_{name}": value for name, value in own.items()}

    def digests(self) -> list[str]:
        own = [self.model] if self.model else []
        return [_digest(path) for path in (*own, *_shipped_models())]

    def work(self, bar: Bar) -> Outcome:
        from sonostream.stream.formats.volumes.planes import NoPixelSizeError, holds_planes
        from sonostream.stream.formats.volumes.stored import UnknownTypeError

        outputs = FetalOutputs(out=self.out, aligned=self.aligned)
        outputs.check([self.input])
        if holds_planes(self.input, has_voxel_size=self.voxel_mm is not None):
            try:
                outcome = self._on_planes(outputs, bar)
            except (NoPixelSizeError, VoxelSizeError) as error:
                advice = "Check it." if self.pixel_mm else "Use --pixel-mm, or a table with a column pixel_mm."
                raise SonostreamError(f"{error} {advice}") from error
        else:
            try:
                outcome = self._in_volumes(outputs, bar)
            except UnknownTypeError as error:
                raise SonostreamError(f"{error} {_OTHER_INPUTS}") from error
        digests = {f"{job}_sha256": digest for job, digest in outcome.result.models.items()}
        return replace(outcome, columns=outcome.columns | digests)

    def _on_planes(self, outputs: FetalOutputs, bar: Bar) -> Outcome:
        from sonostream.stream.formats.volumes.planes import PlaneFile

        planes = PlaneFile(self.input, self.pixel_mm)
        heads = []
        if len(planes) == 1:
            from sonostream.engine.fetal.detect import measure_plane

            (plane,) = planes
            detection = measure_plane(plane.pixels, plane.pixel_mm, self.keywords, self.weeks)
        else:
            follower = Follower(self.keywords, self.weeks)
            with bar("Measuring", len(planes)) as advance:
                for plane in planes:
                    findings = follower.add_picture(plane.pixels, plane.pixel_mm).result.findings
                    heads.append(findings.get(HEAD) or _head_behind(findings, plane))
                    advance()
            detection = follower.best()
        cautions = [planes.warning, second_head_warning(detection), change_doubt(heads)]
        check_head_size(detection.result)
        if HEAD not in detection.result.findings and detection.pictures:  # Only the head shows a wrong scale.
            from sonostream.engine.fetal.detect import measure_head

            head = measure_head(next(iter(detection.pictures.values())), planes.pixel_mm, self.weeks).result
            check_head_size(head)
            cautions.append(size_doubt(head))
        writing = _writing_on_best(planes, detection) if self.out else None
        source = ReportSource.of_planes(self._name(), planes.pixel_mm, writing, len(planes))
        source = replace(source, caution=" ".join(filter(None, cautions)))
        outcome = outputs.write(detection, source, inputs=self._input_files())
        return replace(outcome, columns=outcome.columns | {"pixel_mm": planes.pixel_mm}, whole=planes.is_whole)

    def _in_volumes(self, outputs: FetalOutputs, bar: Bar) -> Outcome:
        from sonostream.stream.formats.volumes.scans import read_scans

        volumes = read_scans(self.input, self.voxel_mm)
        first_two = list(itertools.islice(volumes, 2))
        with bar("Detecting", 1 if len(first_two) == 1 else None) as advance:
            from sonostream.engine.fetal.detect import detect
            from sonostream.engine.fetal.model import SHIPPED

            model_path = self.model or SHIPPED
            model = _model(model_path, _digest(model_path))
            if len(first_two) == 1:
                detection = detect(first_two[0], self.keywords, self.weeks, model)
                source = ReportSource.of_volume(self._name(), first_two[0], detection.result.head_pose)
                advance()
            else:
                series = VolumeSeries(self.keywords, self.weeks, model)
                for volume in itertools.chain(first_two, volumes):
                    series.measure(volume)
                    advance()
                detection = series.best()
                source = series.source(self._name())
        if self.pixel_mm and not self.voxel_mm:
            source = replace(source, caution="This is a volume, so its own voxel size was used, not the pixel size.")
        outcome = outputs.write(detection, source, inputs=self._input_files())
        about = {
            "model": self.model.name if self.model else "default",
            "model_sha256": _digest(model_path),
        }
        return replace(outcome, columns=outcome.columns | about)

    def _name(self) -> str:
        return self.input.resolve().name if self.input.is_dir() else self.input.name

    def _input_files(self) -> list[Path]:
        return [path for path in self.input.iterdir() if path.exists()] if self.input.is_dir() else [self.input]
