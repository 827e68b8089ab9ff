"""Keeps a scanner's screen out of reports. Its banner and its labels name the patient, so only the head is shown."""

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.fetal import views
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.findings import Detection, Finding, View
from sonostream.engine.fetal.measurements import as_point, measurements_of

_MARGIN = 1.1  # Of the skull's radii.
_LEAST_RADIUS_MM = 15.0
_ASPECT = views.PICTURE_SHAPE[1] / views.PICTURE_SHAPE[0]


def without_screen(detection: Detection) -> Detection:
    """An answer on 2-D planes, with each picture cut down to the head, and any text on the head erased."""
    findings = dict(detection.result.findings)
    pictures = {}
    for key, pixels in detection.pictures.items():
        finding = findings[key]
        if finding.found and finding.view:
            ends_mm = _outline_mm(detection, key)
            view, pictures[key] = _within(_without_text(pixels), finding.view, ends_mm)
            sides = tuple(replace(side, view=view) for side in finding.sides)
            findings[key] = replace(finding, view=view, sides=sides)
    return Detection(replace(detection.result, findings=findings), pictures)


def _without_text(pixels: Array) -> Array:
    from sonostream.engine.picture.text import without_text
    from sonostream.engine.picture.thumbnail import EVERYWHERE

    return without_text(np.ascontiguousarray(pixels), EVERYWHERE).grey


def _outline_mm(detection: Detection, key: str) -> Array:
    """The ends (4, 3) of two diameters of the head on one finding's picture, or else of a circle round the finding."""
    from sonostream.engine.fetal.detect import measure_head

    finding = detection.result.findings[key]
    pixels = detection.pictures[key]
    assert finding.view is not None
    head = detection.result.findings.get(HEAD)
    if head is None or not np.array_equal(detection.pictures.get(HEAD, ()), pixels):
        head = measure_head(pixels, views.pixel_size_mm(finding.view)).result.findings[HEAD]
    if measurements := measurements_of(HEAD, head):
        return np.array(measurements[0].calipers_mm)
    return _circle_mm(finding)


def _circle_mm(finding: Finding) -> Array:
    radius_mm = max(_LEAST_RADIUS_MM, (finding.box_mm or 0) / 3, 0.6 * (finding.value_mm or 0))
    return np.array(finding.center_mm) + radius_mm * np.array([[-1, 0, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0]])


def _within(pixels: Array, view: View, ends_mm: Array) -> tuple[View, Array]:
    """A picture of the usual shape round an ellipse, which is black outside it, and its view."""
    ends = views.to_pixels(view, ends_mm)
    centre = ends.mean(axis=0)
    radii = _MARGIN * (ends[1::2] - ends[::2]) / 2
    reach = np.linalg.norm(radii, axis=0)
    half_height = 1.05 * max(reach[1], reach[0] / _ASPECT)
    left, top = np.floor(centre - [half_height * _ASPECT, half_height]).astype(int)
    rows, columns = np.mgrid[top : top + round(2 * half_height), left : left + round(2 * half_height * _ASPECT)]
    in_radii = (np.stack([columns, rows], axis=-1) - centre) @ np.linalg.pinv(radii)
    shown = np.linalg.norm(in_radii, axis=-1) <= 1
    shown &= (rows >= 0) & (rows < pixels.shape[0]) & (columns >= 0) & (columns < pixels.shape[1])
    cropped = np.zeros(shown.shape, np.uint8)
    cropped[shown] = pixels[rows[shown], columns[shown]]
    corner_mm = as_point(views.to_reference(view, np.array([left, top])), 6)
    return replace(view, shape=cropped.shape, corner_mm=corner_mm), cropped
