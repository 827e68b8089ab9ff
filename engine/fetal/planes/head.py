"""Finds the head in a picture, and fits an ellipse to the skull's outer edge."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import (
    RAYS,
    SCENE_SHAPE,
    Pyramid2D,
    Window,
    cell_offsets,
    cut_rays,
    normalised,
)
from sonostream.engine.learning.runtime import Runner

_CLOSE_SPAN = 1.6  # Of the second look, in head lengths.
_SETTLED = 0.04  # A fit that moves the outline less than this, in radii, needs no other.
_MOST_FITS = 4


@dataclass(frozen=True)
class HeadCandidate:
    """The part of a picture that looks most like a head, and the log-odds that it is one."""

    ellipse: Ellipse
    log_odds: float


@dataclass(frozen=True)
class SkullFit:
    """The skull's outer edge.

    errors: the expected error of its mean, long and short radius, in pixels.
    settled: whether the last fit agreed with the one before.
    """

    ellipse: Ellipse
    errors: Array
    settled: bool


def find_head(picture: Pyramid2D, network: Runner) -> HeadCandidate:
    """Look at the whole picture, and then closely at its likeliest part."""
    size = np.array(picture.grey.shape[::-1])
    rough = _look(picture, network, (size - 1) / 2, span=1.05 * size.max()).ellipse
    return look_closely(picture, network, rough)


def look_closely(picture: Pyramid2D, network: Runner, ellipse: Ellipse) -> HeadCandidate:
    """The scene network's opinion of the part of a picture about an ellipse."""
    span = max(2 * ellipse.radii[0] * _CLOSE_SPAN, 0.2 * max(picture.grey.shape))
    return _look(picture, network, ellipse.centre, span)


def disagreement(one: Ellipse, other: Ellipse) -> float:
    """The mean distance between two outlines, as a share of the first one's radius."""
    return float(np.abs(one.distance(other.outline(32)[0])).mean() / one.radii.mean())


def missing_share(grey: Array, skull: Ellipse) -> float:
    """The share of an outline that has no bone on it and nothing imaged beyond it.

    Where the picture's edge, the fan's or a black shadow cuts a head, the fit shrinks to the part that is left.
    """
    points, normals = skull.outline(64)

    def brightest(offsets: Array) -> Array:
        samples = points[:, None] + skull.radii.mean() * offsets[:, None] * normals[:, None]
        return np.asarray(ndimage.map_coordinates(grey, (samples[..., 1], samples[..., 0]), order=0).max(axis=1))

    on_it = brightest(np.linspace(-0.1, 0.02, 7))
    beyond = brightest(np.linspace(0.05, 0.17, 4))
    return float(np.mean((beyond <= 1) & (on_it < 0.4 * np.percentile(on_it, 80))))


def _look(picture: Pyramid2D, network: Runner, centre: Array, span: float) -> HeadCandidate:
    window = Window(centre, np.eye(2) * span / SCENE_SHAPE[0], SCENE_SHAPE)
    crop = normalised(window.cut(picture))
    maps, scores = network.outputs(np.stack([crop, crop[:, ::-1]])[:, None])
    mask = expit((maps[0, 0] + maps[1, 0, :, ::-1]).astype(float) / 2) + 1e-12
    regions, count = ndimage.label(mask >= 0.5 * mask.max())
    largest = np.argmax(ndimage.sum_labels(mask, regions, range(1, count + 1))) + 1
    inside = ndimage.binary_dilation(regions == largest, np.ones((3, 3)))
    points = window.to_picture(cell_offsets(SCENE_SHAPE, 4))[inside]
    return HeadCandidate(Ellipse.of_region(points.astype(float), mask[inside]), float(scores.mean()))


def fit_skull_edge(picture: Pyramid2D, network: Runner, rough: Ellipse) -> SkullFit:
    """From an ellipse that is within about a tenth of its size of the skull."""
    ellipse = rough
    for attempt in range(_MOST_FITS):
        radius = ellipse.radii.mean()
        rays = normalised(cut_rays(picture, ellipse))
        # Reading the ring both ways round averages out some of the network's noise.
        offsets, log_errors = network.outputs(np.stack([rays, rays[::-1]])[:, None])
        moves = (offsets[0] + offsets[1, ::-1]) / 200
        errors = np.exp(log_errors.mean(axis=0)) * radius / 100
        points, normals = ray_middles(ellipse)
        fitted = Ellipse.fit(points + radius * moves[:, None] * normals)
        if fitted is None:
            break
        ellipse = fitted
        if attempt and np.abs(moves).max() < _SETTLED:
            return SkullFit(ellipse, errors, settled=True)
    return SkullFit(ellipse, errors, settled=False)


def ray_middles(ellipse: Ellipse) -> tuple[Array, Array]:
    """The points and normals for which the skull network answers: the middle of each four rays."""
    points, normals = ellipse.outline(2 * RAYS)
    return points[3::8], normals[3::8]
