"""A keyword in; the standard plane and its measurement out."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import msgspec
import numpy as np

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.bone.pools import probability_of
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, keys_for
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.calipers import place_calipers
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.findings import Detection, Finding, Findings, HeadSizes, View
from sonostream.engine.fetal.growth import CHARTS, centile
from sonostream.engine.fetal.locate import LocatedHead, locate_head
from sonostream.engine.fetal.measurements import of_sides, with_age, with_measurements
from sonostream.engine.fetal.model import FetalModel, load_fetal_model
from sonostream.engine.fetal.sampling import Pyramid, lattice
from sonostream.engine.fetal.skull import Skull, find_skull, fit_skull
from sonostream.engine.fetal.voxel_size import check_voxel_size
from sonostream.engine.picture.pixels import GreyScale
from sonostream.engine.volume.dense import Volume

FOUND = 0.5
_PICTURE = (240, 288)
_PICTURE_SPAN = 1.45  # Head lengths.
_LEAST_SUPPORT = 0.52  # The share of the ellipse along which the skull must show.
_PLANE_NOTE = "Measured from the image's edges alone. The plane is taken to be the transthalamic one."

_shipped = cache(load_fetal_model)


def detect(
    volume: Volume,
    keywords: Iterable[str] | str = (),
    weeks: float | None = None,
    model: FetalModel | None = None,
    start: Findings | None = None,
) -> Detection:
    """Find anatomies in a 3-D scan, and measure each on its standard plane."""
    model = model or _shipped()
    keys = keys_for(keywords, model.anatomies)
    check_voxel_size(volume)
    pyramid = Pyramid(volume)
    head = locate_head(pyramid, model, start)
    findings = {}
    pictures = {}
    for key in keys:
        sides = head.anatomy(key) if head else []
        if head is None or sides[0][0] <= FOUND:
            findings[key] = Finding(False, round(sides[0][0], 3) if sides else 0.0)
        elif key == HEAD:
            findings[key], pictures[key] = _head(pyramid, head, weeks)
        else:
            findings[key], pictures[key] = _inner(pyramid, model, key, sides, head.box, weeks)
    pose = head.box.as_pose() if head and head.probability > FOUND else None
    return Detection(with_age(Findings(findings, weeks, model.provenance, pose), weeks), pictures)


def measure_plane(
    pixels: Array, pixel_mm: float, keywords: Iterable[str] | str = (), weeks: float | None = None
) -> Detection:
    """Measure one 2-D picture."""
    if keywords and keys_for(keywords) != [HEAD]:
        raise SonostreamError("On a picture only the head can be measured.")
    return measure_head(pixels, pixel_mm, weeks)


def measure_head(pixels: Array, pixel_mm: float, weeks: float | None = None) -> Detection:
    """The head on one plane. Positions are millimetres from the first pixel: x to the right and y down."""
    grey = GreyScale()(pixels)
    if not 15 <= max(grey.shape) * pixel_mm <= 800:
        raise SonostreamError(
            f"Pixels of {pixel_mm:g} mm make the image {max(grey.shape) * pixel_mm:.3g} mm wide. Check --pixel-mm."
        )
    skull, to_reference = find_skull(grey, pixel_mm), np.diag([pixel_mm, pixel_mm, 1, 1])
    probability = float(probability_of(np.array(((skull.support if skull else 0) - _LEAST_SUPPORT) / 0.04)))
    if skull is None or probability <= FOUND:
        return Detection(Findings({HEAD: Finding(False, round(probability, 3))}, weeks, _PLANE_NOTE), {})
    finding = _measured_head(probability, skull, to_reference, grey.shape, weeks)
    return Detection(Findings({HEAD: finding}, weeks, _PLANE_NOTE), {HEAD: grey})


def _plain(array: Array, digits: int = 3) -> Any:
    return msgspec.convert(array.round(digits).tolist(), tuple if array.ndim == 1 else tuple[tuple, ...])


def _plane(pyramid: Pyramid, box: Box, head: Box) -> tuple[Array, Matrix]:
    """The box's plane, with the front to the right, and the matrix from its (column, row) to the reference."""
    normal = box.axes[2]
    right = head.axes[0] - normal * (head.axes[0] @ normal)
    right /= np.linalg.norm(right)
    centre = head.centre + normal * ((box.centre - head.centre) @ normal)
    steps = np.array([np.cross(right, normal), right, normal]) * head.size * _PICTURE_SPAN / _PICTURE[1]
    matrix = lattice(centre, steps, (*_PICTURE, 1))
    return (pyramid.sample(matrix, (*_PICTURE, 1))[..., 0] + 0.5).astype(np.uint8), matrix[:, [1, 0, 2, 3]]


def _finding(
    key: str, probability: float, box: Box, to_reference: Matrix, shape: tuple[int, ...], **measured: Any
) -> Finding:
    along, _, normal = box.axes
    view = View((shape[0], shape[1]), *(_plain(to_reference[:3, column], 6) for column in (3, 0, 1)))
    axes, side_mm = (
        _plain(np.array([along, np.cross(normal, along), normal]), 6),
        round(box.size * ANATOMIES[key].box_factor, 1),
    )
    return Finding(True, round(probability, 3), _plain(box.centre), axes, side_mm, view=view, **measured)


def _head(pyramid: Pyramid, head: LocatedHead, weeks: float | None) -> tuple[Finding, Array]:
    picture, to_reference = _plane(pyramid, head.box, head.box)
    radii = _PICTURE[1] / _PICTURE_SPAN / 2 * np.array([0.96, 0.76])
    skull = fit_skull(picture, Ellipse((np.array(_PICTURE[::-1]) - 1) / 2, np.eye(2), radii))
    if skull is None or skull.support <= _LEAST_SUPPORT or abs(skull.ellipse.axes[0, 0]) < 0.9:
        return _finding(HEAD, head.probability, head.box, to_reference, picture.shape), picture
    return _measured_head(head.probability, skull, to_reference, picture.shape, weeks, head.box.axes[2]), picture


def _measured_head(
    probability: float,
    skull: Skull,
    to_reference: Matrix,
    shape: tuple[int, ...],
    weeks: float | None,
    normal: Array | None = None,
) -> Finding:
    ellipse = replace(skull.ellipse, axes=skull.ellipse.axes * np.copysign(1, skull.ellipse.axes[0, 0]))
    length, width = (transform_points(to_reference, np.pad(ellipse.diameter(n), ((0, 0), (0, 1)))) for n in (0, 1))
    pixel_mm = float(np.linalg.norm(to_reference[:3, 0]))
    circumference, (ofd, bpd) = ellipse.perimeter * pixel_mm, (2 * pixel_mm * ellipse.radii).tolist()
    age = CHARTS[HEAD].age_weeks(circumference)
    sizes = HeadSizes(
        round(bpd, 2),
        round(ofd, 2),
        _plain(width),
        age and round(age, 1),
        centile("bpd", weeks, bpd),
        centile("ofd", weeks, ofd),
    )
    box = Box.from_calipers(length[0], length[1], np.array([0.0, 0, 1]) if normal is None else normal)
    measured = {
        "calipers_mm": _plain(length),
        "value_mm": round(circumference, 2),
        "centile": centile(HEAD, weeks, circumference),
    }
    return _finding(HEAD, probability, box, to_reference, shape, head=sizes, **measured)


def _inner(
    pyramid: Pyramid, model: FetalModel, key: str, sides: list[tuple[float, Box]], head: Box, weeks: float | None
) -> tuple[Finding, Array]:
    """Of a pair, the wider is reported."""
    detector = model.detectors[key]
    found = []
    for probability, box in sides:
        if probability > FOUND:
            width = place_calipers(pyramid, key, detector.edges, box, head.size) if detector.edges_onnx else None
            if width:
                box = Box.from_calipers(np.array(width.calipers_mm[0]), np.array(width.calipers_mm[1]), box.axes[2])
            picture, to_reference = _plane(pyramid, box, head)
            finding = _finding(key, probability, box, to_reference, picture.shape)
            if detector.anatomy.paired:
                finding = msgspec.structs.replace(finding, side="left" if head.local(box.centre)[1] > 0 else "right")
            found.append((with_measurements(finding, [width] if width else [], weeks), picture))
    found.sort(key=lambda pair: -(pair[0].value_mm or 0))
    if detector.anatomy.paired:
        return of_sides([finding for finding, _ in found]), found[0][1]
    return found[0]
