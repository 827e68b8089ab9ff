"""Keeps a scanner's screen out of reports. Its banner and its labels name the patient, so only the head is shown."""

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.fetal import views
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.findings import Detection, Finding, View
from sonostream.engine.fetal.greys import is_tinted
from sonostream.engine.fetal.measurements import as_point, measurements_of
from sonostream.engine.picture.pixels import MIN_SIDE_PX

_MARGIN = 1.1  # Of the skull's radii.
_LIT = 25  # Grey levels, as are the next two.
_COLOURED = 35
_LEAST_FINENESS = 14
_TIMES_SPECKLE = 3
_TINT_STEP = 8
_WORD_PX = (5, 15)
_SPREAD_PX = (7, 13)
_FILL_PX = 6
_LEAST_RADIUS_MM = 15.0
_ASPECT = views.PICTURE_SHAPE[1] / views.PICTURE_SHAPE[0]


def writing_in(pixels: Array) -> Array:
    """A mask of what may be writing on a screen: colour other than its tint, and strokes too fine for an echo.

    pixels: as they were read, since coloured letters are faint in grey.
    """
    from scipy import ndimage

    channels = np.atleast_3d(pixels)[..., :3].astype(np.float32)
    channels -= channels.min()
    channels *= 255 / max(channels.max(), 255)
    strokes = np.abs(ndimage.correlate1d(channels, [-1, 2, -1], axis=1)).max(axis=2)
    fineness = ndimage.uniform_filter(strokes, _WORD_PX)
    level = channels.mean(axis=2)
    is_lit = level > _LIT
    if not is_lit.any():
        return is_lit
    is_ink = fineness > max(_LEAST_FINENESS, _TIMES_SPECKLE * np.percentile(fineness[is_lit], 75))
    from_tint = np.abs(channels - _tint(channels, level, is_lit)).max(axis=2)
    is_ink |= np.minimum(from_tint, np.ptp(channels, axis=2)) > _COLOURED
    return np.asarray(ndimage.maximum_filter(is_ink, _SPREAD_PX))


def _tint(channels: Array, level: Array, is_echo: Array) -> Array:
    """The colour that an echo of each pixel's level has. A scanner's map changes its hue from dark to bright."""
    if not is_tinted(channels):
        return np.asarray(np.median(channels[is_echo] / level[is_echo, None], axis=0) * level[..., None])
    steps = level[is_echo] // _TINT_STEP
    echoes = channels[is_echo]
    colours = np.array([[0, 0, 0], *(np.median(echoes[steps == step], axis=0) for step in np.unique(steps))])
    return np.stack([np.interp(level, colours.mean(axis=1), channel) for channel in colours.T], axis=-1)


def without_screen(detection: Detection, writing: Array | None = None) -> Detection:
    """An answer on 2-D planes, with each picture cut down to the head, and what looks like text on it erased.

    writing: from `writing_in`, if the pictures were read in colour.
    """
    findings = dict(detection.result.findings)
    pictures = {}
    for key, pixels in detection.pictures.items():
        finding = findings[key]
        if finding.found and finding.view:
            ends_mm = _outline_mm(detection, key)
            view, pictures[key] = _within(_without_text(pixels, writing), finding.view, ends_mm)
            # A picture is whatever plane was scanned, which need not be the anatomy's standard one.
            sides = tuple(replace(side, view=view, plane=None) for side in finding.sides)
            findings[key] = replace(finding, view=view, plane=None, sides=sides)
    return Detection(replace(detection.result, findings=findings), pictures)


def second_head_warning(detection: Detection) -> str:
    """What to say if another head lies outside the measured one, as on a split screen. Otherwise it is empty."""
    from sonostream.engine.fetal.detect import measure_head

    key = next(iter(detection.pictures), None)
    view = detection.result.findings[key].view if key else None
    if key is None or view is None:
        return ""
    ends = views.to_pixels(view, _outline_mm(detection, key))
    reach = np.linalg.norm(ends[1::2] - ends[::2], axis=0) / 2
    left, top = np.rint(ends.mean(axis=0) - reach).clip(0).astype(int)
    right, bottom = np.rint(ends.mean(axis=0) + reach).clip(0).astype(int)
    pixels = detection.pictures[key]
    pixel_mm = views.pixel_size_mm(view)
    # Each part is named by where the measured head would be, if the part held another.
    parts = {"left": pixels[:, right:], "right": pixels[:, :left], "upper": pixels[bottom:], "lower": pixels[:top]}
    for side, part in parts.items():
        has_room = min(part.shape) >= max(reach.min(), _LEAST_RADIUS_MM / pixel_mm, MIN_SIDE_PX)
        if has_room and measure_head(part, pixel_mm).result.findings[HEAD].found:
            return f"The picture seems to show two heads, and only the {side} one was measured. Save each by itself."
    return ""


def _without_text(pixels: Array, writing: Array | None) -> Array:
    """Paint over bold text, then fill any other writing from the pixels round it."""
    from scipy import ndimage

    from sonostream.engine.picture.text import without_text
    from sonostream.engine.picture.thumbnail import EVERYWHERE

    grey = without_text(np.ascontiguousarray(pixels), EVERYWHERE).grey
    if writing is None or writing.shape != grey.shape:
        writing = writing_in(grey)
    kept = (~writing).astype(np.float32)
    filling = ndimage.gaussian_filter(grey * kept, _FILL_PX) / (ndimage.gaussian_filter(kept, _FILL_PX) + 1e-3)
    return np.where(writing, filling, grey).astype(np.uint8)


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
