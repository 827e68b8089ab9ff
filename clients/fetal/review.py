"""One scan under review: the detector's answer, with the user's corrections over it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sonostream.clients.fetal.drafts import Draft, Edit, draft_path, read_draft, write_draft
from sonostream.clients.fetal.values import each_side, is_only_expected, side_title
from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.errors import OutputError, SonostreamError
from sonostream.engine.fetal import views
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, title_for
from sonostream.engine.fetal.findings import Detection, Finding, Findings, Origin, Side, View
from sonostream.engine.fetal.measurements import (
    as_point,
    distance,
    head_measurements,
    measurements_of,
    of_sides,
    with_age,
    with_measurements,
)
from sonostream.engine.volume.dense import Volume

NOT_FOUND = Finding(found=False, probability=0.0)

_NOT_VISIBLE = replace(NOT_FOUND, refusal="marked as not visible by the user")
_LEAST_LENGTH_MM = 0.2


class Structure(NamedTuple):
    """One anatomy or, of a pair, one side of it."""

    key: str
    side: Side | None = None


def as_flat_volume(grey: Array, pixel_mm: float) -> Volume:
    """A 2-D plane as a scan that is one voxel thick."""
    return Volume(grey[None], np.diag([pixel_mm, pixel_mm, 1.0, 1.0]))


class Review:
    """A scan, what was found in it, and what the user has made of that. Each change is on disk when it returns.

    A change that cannot be written still holds here, and raises an error that says so.

    scan: a volume, or a plane from `as_flat_volume`.
    detection: the automatic answer. It may be replaced by a later one, and the edits stay.
    weeks: the age. It belongs to this scan alone.
    """

    def __init__(self, scan: Volume, detection: Detection) -> None:
        self.scan = scan
        self.detection = detection
        self.path = draft_path(scan)
        draft = read_draft(self.path)
        self.weeks = draft.weeks or detection.result.weeks
        self.is_saved = True
        self._edits = draft.edits

    @property
    def is_flat(self) -> bool:
        """Whether the scan is one 2-D plane, which cannot be moved."""
        return len(self.scan.voxels) == 1

    @property
    def has_edits(self) -> bool:
        return bool(self._edits)

    def structures(self) -> list[Structure]:
        """Everything that can be shown: each anatomy that the scan could hold, whether or not it was found."""
        keys = [*self.detection.result.findings, *(edit.key for edit in self._edits)]
        if not self.is_flat:
            keys = [*ANATOMIES, *keys]
        return [structure for key in dict.fromkeys(keys) for structure in self.sides_of(key)]

    def sides_of(self, key: str) -> list[Structure]:
        """An anatomy's one structure, or a pair's two."""
        has_sides = self.detection.result.findings.get(key, NOT_FOUND).sides
        if not (has_sides or (key in ANATOMIES and ANATOMIES[key].paired)):
            return [Structure(key)]
        if self.is_flat:
            return [Structure(key, "far"), Structure(key, "near")]
        return [Structure(key, "left"), Structure(key, "right")]

    def finding(self, structure: Structure) -> Finding:
        """A structure as it now stands, charted for the age."""
        finding = self._automatic(structure)
        if edit := self._last_edit(structure):
            finding = edit.finding or _NOT_VISIBLE
        finding = replace(finding, side=structure.side, sides=(), other_side_mm=None)
        return with_measurements(finding, measurements_of(structure.key, finding), self.weeks)

    def is_edited(self, structure: Structure) -> bool:
        return self._last_edit(structure) is not None

    def is_hidden(self, structure: Structure) -> bool:
        """Whether the user has marked it as not visible."""
        edit = self._last_edit(structure)
        return edit is not None and edit.finding is None

    def result(self) -> Findings:
        """The answer with the user's edits. Of an edited pair, the wider side is the one reported."""
        automatic = self.detection.result
        findings = dict(automatic.findings)
        for key in dict.fromkeys(edit.key for edit in self._edits):
            found = [finding for finding in map(self.finding, self.sides_of(key)) if finding.found]
            found.sort(key=lambda finding: (-(finding.value_mm or 0), is_only_expected(finding)))
            if not found:
                findings[key] = _NOT_VISIBLE if all(map(self.is_hidden, self.sides_of(key))) else NOT_FOUND
            else:
                findings[key] = of_sides(found) if found[0].side else found[0]
        note = automatic.note
        if hidden := [side_title(title_for(own.key), own.side) for own in self.structures() if self.is_hidden(own)]:
            note += f" The user marked as not visible: {'; '.join(hidden)}."
        return with_age(replace(automatic, findings=findings, note=note, followed=None), self.weeks)

    def corrected(self) -> Detection:
        """The answer with the user's edits, and its pictures."""
        result = self.result()
        return Detection(result, {key: self.picture(own.view) for key, own in result.findings.items() if own.view})

    def picture(self, view: View) -> Array:
        """A plane of the scan, as (rows, columns) uint8."""
        return self.scan.voxels[0] if self.is_flat else views.cut(self.scan, view)

    def middle_mm(self) -> Array:
        """The head's centre or, where none was found, the scan's."""
        if head := self.detection.result.head_pose:
            return np.array(head.center_mm)
        return transform_points(self.scan.voxel_to_reference, (np.array(self.scan.voxels.shape[::-1]) - 1) / 2)

    def view_through(self, centre_mm: Array, normal: Array) -> View:
        """A plane that shows the head or, where none was found, the whole scan."""
        sides_mm = self.scan.spacing_mm * self.scan.voxels.shape[::-1]
        if self.is_flat:
            rows, columns = self.scan.voxels.shape[1:]
            pixel_mm = float(self.scan.spacing_mm[0])
            return View((rows, columns), corner_mm=(0, 0, 0), right_mm=(pixel_mm, 0, 0), down_mm=(0, pixel_mm, 0))
        return views.view_through(centre_mm, normal, self.detection.result.head_pose, span_mm=1.2 * sides_mm.max())

    def set_age(self, weeks: float | None) -> None:
        self.weeks = weeks
        self._change(lambda edits: edits)

    def place(self, structure: Structure, ends_mm: Array, view: View, origin: Origin = "corrected") -> None:
        """Put a structure's calipers on a plane.

        ends_mm: (2, 3). For the head, (4, 3): the OFD's and then the BPD's, which are set square to them.
        """
        normal = view_normal(view)
        length_mm = np.linalg.norm(ends_mm[1] - ends_mm[0])
        along = (ends_mm[1] - ends_mm[0]) / max(length_mm, _LEAST_LENGTH_MM)
        across = np.cross(normal, along)
        centre_mm = ends_mm[:2].mean(axis=0)
        if structure.key == HEAD:
            bpd_ends_mm = centre_mm + np.outer((ends_mm[2:] - centre_mm) @ across, across)
            measurements = head_measurements(np.vstack([ends_mm[:2], bpd_ends_mm]), origin=origin)
        else:
            measurements = (distance(structure.key, ends_mm, origin=origin),)
        if min(measurement.value_mm for measurement in measurements) < _LEAST_LENGTH_MM:
            raise SonostreamError("The two calipers of a line must lie apart.")
        finding = replace(
            self.finding(structure),
            found=True,
            presence="seen",
            center_mm=as_point(centre_mm),
            axes=(as_point(along, 6), as_point(across, 6), as_point(normal, 6)),
            view=view,
            view_quality=None,
        )
        self.put(structure, with_measurements(finding, measurements, self.weeks))

    def confirm(self, structure: Structure) -> None:
        """Vouch for a structure's calipers as they are."""
        finding = self.finding(structure)
        confirmed = [replace(measurement, origin="confirmed") for measurement in finding.measurements]
        self.put(structure, with_measurements(finding, confirmed, self.weeks))

    def put(self, structure: Structure, finding: Finding | None) -> None:
        """Replace a structure's finding. None marks it as not visible."""
        edit = Edit(key=structure.key, side=structure.side, finding=finding)
        self._change(lambda edits: (*edits, edit))

    def undo(self, structure: Structure) -> None:
        """Take back the last edit of a structure."""

        def without_last(edits: tuple[Edit, ...]) -> tuple[Edit, ...]:
            own = [index for index, edit in enumerate(edits) if (edit.key, edit.side) == structure]
            return tuple(edit for index, edit in enumerate(edits) if index not in own[-1:])

        self._change(without_last)

    def _automatic(self, structure: Structure) -> Finding:
        """The detector's finding. One that names no side, as an answer of 0.1.0 does, stands as the first."""
        finding = self.detection.result.findings.get(structure.key, NOT_FOUND)
        first_side = self.sides_of(structure.key)[0].side
        return next((own for own in each_side(finding) if (own.side or first_side) == structure.side), NOT_FOUND)

    def _last_edit(self, structure: Structure) -> Edit | None:
        return next((edit for edit in reversed(self._edits) if (edit.key, edit.side) == structure), None)

    def _change(self, change: Callable[[tuple[Edit, ...]], tuple[Edit, ...]]) -> None:
        """Change the edits that are on disk, since another window may have added to them."""
        if self.is_saved and self.path.exists():
            self._edits = read_draft(self.path).edits
        self._edits = change(self._edits)
        self.is_saved = False
        try:
            write_draft(self.path, Draft(weeks=self.weeks, edits=self._edits))
        except OutputError as error:
            raise SonostreamError(f"Your corrections are only in this window, so save a report. {error}") from error
        self.is_saved = True


def view_normal(view: View) -> Array:
    """The unit normal of a plane."""
    normal = np.cross(view.right_mm, view.down_mm)
    return np.asarray(normal / np.linalg.norm(normal))
