"""Fetches and measures what the fetal page shows. These run away from the window's thread."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sonostream.clients.fetal.review import Review, Structure, as_flat_volume
from sonostream.clients.fetal.review_files import import_markups, markups_beside
from sonostream.clients.fetal.screens import writing_in
from sonostream.clients.fetal.series import VolumeSeries
from sonostream.clients.fetal.values import each_side, progress_text
from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import EVERYTHING
from sonostream.engine.fetal.findings import Detection, Finding
from sonostream.engine.fetal.following import Follower
from sonostream.engine.fetal.measurements import as_point
from sonostream.stream.control import Control
from sonostream.stream.protocol import ChosenPlane

if TYPE_CHECKING:
    from sonostream.stream.formats.volumes.planes import PlaneFile


@dataclass(eq=False)
class Exam:
    """Scans that are known to be of one fetus, and so share an age: a file's, or those that were followed.

    name: the file's, if there is one.
    numbers: those of its volumes on the server.
    planes: its 2-D frames, which the server does not hold.
    summary: the values from its best views, if it has several.
    """

    name: str = ""
    numbers: Sequence[int] = ()
    planes: "PlaneFile | None" = None
    weeks: float | None = None
    summary: str = ""


@dataclass(frozen=True)
class ShownScan:
    """A scan under review.

    number: its own on the server or, for a 2-D frame, in its file.
    is_partial: its answer is to an earlier query, which may not have asked for every anatomy.
    writing: of a 2-D frame, where there may be text.
    message: what else to tell the user.
    """

    review: Review
    number: int
    exam: Exam
    is_partial: bool = False
    writing: Array | None = None
    message: str = ""

    @property
    def name(self) -> str:
        """What to call it, on the screen and in a report."""
        if self.exam.planes is not None:
            return self.exam.name if len(self.exam.planes) == 1 else f"{self.exam.name}, frame {self.number}"
        if not self.exam.name:
            return f"volume {self.number} of the server"
        if len(self.exam.numbers) == 1:
            return self.exam.name
        return f"{self.exam.name}, volume {self.exam.numbers.index(self.number) + 1}"


@dataclass(frozen=True)
class SizeNeeded:
    """A file that states no size. of: "pixel" or "voxel"."""

    of: str


def open_scan(control: Control, path: Path, size_mm: float | None = None) -> ShownScan | SizeNeeded:
    """Measure a file, and give its best scan. Volumes join the server's case."""
    from sonostream.stream.formats.volumes.planes import NoPixelSizeError, PlaneFile, holds_planes
    from sonostream.stream.formats.volumes.scans import NoVoxelSizeError, read_scans

    try:
        if holds_planes(path):
            return _best_frame(Exam(name=path.name, planes=PlaneFile(path, size_mm)))
        numbers = [control.send_volume(scan) for scan in read_scans(path, None if size_mm is None else [size_mm])]
    except NoPixelSizeError:
        return SizeNeeded("pixel")
    except NoVoxelSizeError:
        return SizeNeeded("voxel")
    exam = Exam(name=path.name, numbers=tuple(numbers))
    if len(numbers) == 1:
        return _with_markups(held_scan(control, numbers[0], exam), path)
    series = VolumeSeries()
    for number in numbers:
        series.measure_held(control, number)
    exam.summary = _summary(series.best())
    return held_scan(control, numbers[series.best_index], exam)


def held_scan(control: Control, number: int, exam: Exam, detection: Detection | None = None) -> ShownScan:
    """One of the server's volumes, which is measured unless its answer is given."""
    is_partial = detection is not None
    if detection is None:
        _, detection = control.detect([EVERYTHING], volume=number)
    return ShownScan(
        review=Review(control.held_volume(number), detection), number=number, exam=exam, is_partial=is_partial
    )


def followed_scan(control: Control, number: int, exam: Exam, series: VolumeSeries) -> ShownScan:
    """The next volume of a series."""
    detection = series.measure_held(control, number)
    exam.summary = _summary(detection)
    return held_scan(control, number, exam, detection)


def frame_scan(number: int, exam: Exam) -> ShownScan:
    """One of a file's 2-D frames, counted from 1."""
    from sonostream.engine.fetal.detect import measure_plane
    from sonostream.engine.fetal.greys import plane_grey

    assert exam.planes is not None
    plane = next(itertools.islice(exam.planes, number - 1, None), None)
    if plane is None:
        raise SonostreamError(f"{exam.name} is cut off before frame {number}.")
    grey = plane_grey(plane.pixels)
    review = Review(as_flat_volume(grey, plane.pixel_mm), measure_plane(grey, plane.pixel_mm))
    return ShownScan(
        review=review, number=number, exam=exam, writing=writing_in(plane.pixels), message=exam.planes.warning
    )


def measure_on(
    control: Control, scan: ShownScan, structure: Structure, centre_mm: Array, axes: Array
) -> Finding | None:
    """Measure a structure on the user's own plane. None if it does not show there."""
    plane = ChosenPlane(center_mm=as_point(centre_mm), axes=tuple(axes.ravel().tolist()))
    _, detection = control.detect([structure.key], scan.review.weeks, scan.number, plane=plane)
    other_sides = {own.side for own in scan.review.sides_of(structure.key)} - {structure.side}
    candidates = each_side(detection.result.findings[structure.key])
    measured = [own for own in candidates if own.measurements and own.side not in other_sides]
    return min(measured, key=lambda own: float(np.linalg.norm(own.center_mm - centre_mm)), default=None)


def _best_frame(exam: Exam) -> ShownScan:
    assert exam.planes is not None
    if len(exam.planes) == 1:
        return frame_scan(1, exam)
    follower = Follower()
    for plane in exam.planes:
        follower.add_picture(plane.pixels, plane.pixel_mm)
    best = follower.best()
    assert best.result.followed is not None
    index = next((value.best[0] for value in best.result.followed.values), 0)
    exam.summary = _summary(best)
    return frame_scan(index + 1, exam)


def _summary(detection: Detection) -> str:
    assert detection.result.followed is not None
    return f"From the best of {detection.result.followed.count} views: {progress_text(detection.result)}"


def _with_markups(scan: ShownScan, path: Path) -> ShownScan:
    """Take in the markups that were saved with a volume, unless the user has worked on it here."""
    file = markups_beside(path)
    if file is None or scan.review.has_edits:
        return scan
    try:
        import_markups(scan.review, file)
    except SonostreamError as error:
        return replace(scan, message=str(error))
    return replace(scan, message=f"The calipers are from {file.name}.")
