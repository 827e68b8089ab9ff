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
_LEAST_CLOSE_SPAN = 0.15  # Of the picture.
_SETTLED = 0.04  # A fit that moves the outline less than this, in radii, needs no other.
_MOST_FITS = 4
_PLAIN_GREYS = 8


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
    first, last = _content(picture.grey)
    rough = _look(picture, network, (first + last) / 2, span=1.05 * (last - first + 1).max()).ellipse
    return look_closely(picture, network, rough)


def _content(grey: Array) -> tuple[Array, Array]:
    """The first and last (x, y) of what is left of a picture without its plain margins."""
    columns, rows = (np.flatnonzero(np.ptp(grey, axis=axis) > _PLAIN_GREYS) for axis in (0, 1))
    if not len(columns) or not len(rows):
        return np.zeros(2), np.array(grey.shape[::-1]) - 1.0
    return np.array([columns[0], rows[0]]), np.array([columns[-1], rows[-1]])


def look_closely(picture: Pyramid2D, network: Runner, ellipse: Ellipse) -> HeadCandidate:
    """The scene network's opinion of the part of a picture about an ellipse."""
    span = max(2 * ellipse.radii[0] * _CLOSE_SPAN, _LEAST_CLOSE_SPAN * max(picture.grey.shape))
    return _look(picture, network, ellipse.centre, span)


def disagreement(one: Ellipse, other: Ellipse) -> float:
    """The mean distance between two outlines, as a share of the first one's radius."""
    return float(np.abs(one.distance(other.outline(32)[0])).mean() / one.radii.mean())


def is_hollow(picture: Pyramid2D, outline: Ellipse) -> bool:
    """Whether the middle of an outline holds no echoes at all, as with a letter or a drawn ring."""
    middle = Window(outline.centre, outline.axes * outline.radii[:, None] * 0.8 / 32, (32, 32))
    return bool(np.ptp(picture.sample(middle.to_picture(cell_offsets(middle.shape)), step=1)) <= _PLAIN_GREYS)


def longest_gap(grey: Array, skull: Ellipse, is_screen: bool) -> float:
    """The longest stretch of an outline that has no bone on it and nothing imaged beyond it, as a share of it.

    Where the picture's edge, the fan's or a black shadow cuts a head, the fit shrinks to the part that is left.
    Short gaps do no harm: a dark picture has one at each pole.

    is_screen: what is not imaged may then have any plain grey, as a video's black and a menu have.
    """
    points, normals = skull.outline(64)

    def greys_at(offsets: Array) -> Array:
        """(ray, offset), and NaN outside the picture."""
        x, y = (points[:, None] + skull.radii.mean() * offsets[:, None] * normals[:, None]).transpose(2, 0, 1)
        return np.asarray(ndimage.map_coordinates(grey, (y, x), float, order=0, cval=np.nan))

    on_it = np.nan_to_num(greys_at(np.linspace(-0.1, 0.02, 7)))
    beyond = greys_at(np.linspace(0.05, 0.17, 4))
    brightest = np.nan_to_num(beyond).max(axis=1)
    is_blank = brightest <= 1
    if is_screen:
        is_blank |= _is_plain(beyond)
        on_it[is_blank[:, None] & (np.abs(on_it - brightest[:, None]) <= 1)] = 0  # A white margin is no bone.
    bone = on_it.max(axis=1)
    seen = np.flatnonzero(~is_blank | (bone >= 0.6 * np.percentile(bone, 80)))
    return float(np.diff(seen, append=seen[0] + len(points)).max() - 1) / len(points)


def _is_plain(greys: Array) -> Array:
    """Which of a ring's (ray, sample) have no speckle: one grey, which a neighbour shares. NaN is no sample."""
    brightest = np.nan_to_num(greys).max(axis=1)
    darkest = np.nan_to_num(greys, nan=255).min(axis=1)
    is_even = (brightest - darkest <= 1) & (np.isfinite(greys).sum(axis=1) > 1)
    is_like_next = is_even & np.roll(is_even, -1) & (np.abs(brightest - np.roll(brightest, -1)) <= 1)
    return np.asarray(is_like_next | np.roll(is_like_next, 1))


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
