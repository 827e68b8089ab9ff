"""Averages of several patients' planes. They are smooth and low in contrast, as cuts through compounded volumes are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import Pyramid2D, Window, cell_offsets, perpendicular, unit
from sonostream.engine.fetal.planes.training.examples import LabelledPlane

_SHAPE = (176, 208)
_SPAN = 2.6  # Of the picture's width, in the skull's long radius.
_STRUCTURE_WEIGHT = 3.0  # Of its calipers in the alignment, against the skull's poles.


def averaged_planes(planes: Sequence[LabelledPlane], structure: str, count: int) -> list[LabelledPlane]:
    """Averages of real planes whose cerebellum or atrium is labelled, each aligned on that and on the skull."""
    rng = np.random.default_rng(0)
    labelled = [plane for plane in planes if structure in plane.calipers and plane.skull and not plane.simulated]
    if not labelled:
        return []
    landmarks = np.array([_landmarks(plane, structure) for plane in labelled])
    # Patients of a like age have like proportions.
    proportions = _length(landmarks[:, :2]) / _length(landmarks[:, 2:4])
    averages = []
    for first in rng.integers(len(labelled), size=count):
        alike = np.argsort(np.abs(proportions - proportions[first]))[: max(len(labelled) // 3, 1)]
        chosen = [first, *rng.choice(alike, rng.integers(2, 12))]
        averages.append(_average([labelled[n] for n in chosen], landmarks[chosen], structure, rng))
    return averages


def _length(ends: Array) -> Array:
    return np.asarray(np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1))


def _landmarks(plane: LabelledPlane, structure: str) -> Array:
    """(6, 2): the structure's calipers, the back and the front of the skull, and its two sides."""
    skull = plane.skull
    assert skull is not None
    ends = plane.calipers[structure][0]
    offset = ends.mean(axis=0) - skull.centre
    midline = perpendicular(unit(ends[1] - ends[0])) if structure == "cerebellum" else skull.axes[0]
    back = midline * np.sign(offset @ midline)
    side = perpendicular(back) * np.copysign(1, offset @ perpendicular(back))
    directions = np.array([back, -back, -side, side])
    poles = skull.centre + directions / np.linalg.norm(directions @ skull.axes.T / skull.radii, axis=1)[:, None]
    return np.vstack([ends[np.argsort(ends @ side)], poles])


def _average(
    planes: Sequence[LabelledPlane], landmarks: Array, structure: str, rng: np.random.Generator
) -> LabelledPlane:
    """The mean picture and the mean labels, in the shape of the first plane's head."""
    skull = planes[0].skull
    assert skull is not None
    frame = Window(skull.centre, skull.axes * _SPAN * skull.radii[0] / _SHAPE[1], _SHAPE)
    weights = np.array([_STRUCTURE_WEIGHT] * 2 + [1] * 4)[:, None]
    in_frame = np.column_stack([frame.from_picture(landmarks[0]), np.ones(6)])
    to_pixels = -cell_offsets(_SHAPE)[0, 0]
    total = np.zeros(_SHAPE, np.float32)
    outlines = []
    calipers: dict[str, list[Array]] = {key: [] for key in planes[0].calipers}
    for plane, own in zip(planes, landmarks, strict=True):
        assert plane.skull is not None
        mirrored = structure == "cerebellum" and rng.random() < 0.5
        targets = own[[1, 0, 2, 3, 5, 4]] if mirrored else own
        affine = np.linalg.lstsq(in_frame * weights, targets * weights)[0]
        window = Window(affine[2], affine[:2], _SHAPE)
        crop = window.cut(plane.picture)
        total += crop / (crop.mean() + 1)
        outlines.append(window.from_picture(plane.skull.outline(16)[0]) + to_pixels)
        for key in calipers.keys() & plane.calipers.keys():
            calipers[key].append(window.from_picture(plane.calipers[key][0]) + to_pixels)
    grey = (total * (230 / total.max())).astype(np.uint8)
    return replace(
        planes[0],
        source="averaged",
        picture=Pyramid2D(grey),
        pixel_mm=None,
        skull=Ellipse.fit(np.vstack(outlines)),
        calipers={key: [_mean_calipers(np.array(ends))] for key, ends in calipers.items()},
    )


def _mean_calipers(ends: Array) -> Array:
    """Of (n, 2, 2) calipers that may run either way."""
    lines = ends[:, 1] - ends[:, 0]
    line = (lines * np.sign(lines @ lines[0])[:, None]).mean(axis=0)
    return np.asarray(ends.mean(axis=(0, 1)) + np.outer([-0.5, 0.5], line))
