"""Fits a fan to the outline of the lit cells.

A fan's sides mirror each other, so each trial angle gives two lines that rest on the outline, and they meet
at an apex. A dark side still rests on its corner of the probe's face. The angle wins that puts most of the
outline on those lines and on two arcs about that apex. Lengths are in rows of cells, with x scaled to match.
"""

import math
from dataclasses import dataclass

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.config import Fan

_COARSE_DEG = np.arange(9.0, 86.0, 3.0)
_FINE_DEG = np.arange(-2.5, 2.6, 0.5)
_SIDE_WEIGHTS = (0.25, 0.55, 0.85, 1.0, 0.85, 0.55, 0.25)
_FACE_WEIGHTS = (0.6, 2.2, 3.0, 2.2, 0.6)
_FAR_WEIGHTS = (0.1, 0.25, 0.4, 0.5, 0.4, 0.25, 0.1)
_COST_OF_OUTSIDE = 0.6
_NARROWEST_DEG = 9.0
_PLUMB_CELLS = 12


@dataclass(frozen=True)
class FanFit:
    """A fan in cells, and how much of the outline lies on its edges.

    plain: the outline can be nothing else.
    whole: both sides are seen from the face on, so the face's width is measured and not inferred.
    """

    fan: Fan
    support: float
    plain: bool
    whole: bool


@dataclass(frozen=True)
class _Outline:
    """A mask's edge cells, by the way that they face. Each is (2, n): x and y."""

    left: Array
    right: Array
    top: Array
    bottom: Array


@dataclass(frozen=True)
class _Trial:
    half_angle_deg: float
    apex: Array
    near: float
    far: float
    support: float


def fit_fan(body: Array, aspect: float) -> FanFit | None:
    """The fan that opens downwards and best explains a mask, if one does. aspect: columns per row."""
    outline = _outline(body, aspect)
    if not (outline.left.size and outline.right.size and 0.1 < aspect < 10):
        return None
    coarse = _best_trial(outline, _COARSE_DEG)
    trial = _best_trial(outline, coarse.half_angle_deg + _FINE_DEG)
    evidence = _Evidence(outline, trial)
    if not evidence.shows_a_fan():
        return None
    trial = evidence.refined()
    evidence = _Evidence(outline, trial)
    far = evidence.far_radius(rows=len(body))
    near = evidence.near_radius()
    if not near + 8 < far < 4000:
        return None
    apex = (float(trial.apex[0] * aspect), float(trial.apex[1]))
    half_angle_deg = evidence.half_angle_deg()
    fan = Fan(apex, (near, far), (-half_angle_deg, half_angle_deg), aspect)
    return FanFit(fan, trial.support, plain=evidence.is_plain(), whole=evidence.is_whole())


def _outline(body: Array, aspect: float) -> _Outline:
    def points(rows: Array, columns: Array) -> Array:
        return np.array([columns / aspect, rows], np.float32)

    padded = np.pad(body, 1)
    left = np.divmod(np.flatnonzero(_sloping(body & ~padded[1:-1, :-2])), body.shape[1])
    right = np.divmod(np.flatnonzero(_sloping(body & ~padded[1:-1, 2:])), body.shape[1])
    columns = np.flatnonzero(body.any(axis=0))
    tops = body.argmax(axis=0)[columns]
    bottoms = len(body) - 1 - body[::-1].argmax(axis=0)[columns]
    return _Outline(points(*left), points(*right), points(tops, columns), points(bottoms, columns))


def _sloping(edge: Array) -> Array:
    """An edge without its plumb stretches, which are a linear image's sides or the cut of a fan's window."""
    plumb = edge.copy()
    for shift in range(1, _PLUMB_CELLS):
        plumb[shift:] &= edge[:-shift]
    plumb[: _PLUMB_CELLS - 1] = False
    return np.asarray(edge & ~plumb)


def _best_trial(outline: _Outline, half_angles_deg: Array) -> _Trial:
    sine = np.sin(np.radians(half_angles_deg, dtype=np.float32))[:, None]
    cosine = np.cos(np.radians(half_angles_deg, dtype=np.float32))[:, None]
    left, on_left = _outermost(-cosine * outline.left[0] - sine * outline.left[1], _SIDE_WEIGHTS)
    right, on_right = _outermost(cosine * outline.right[0] - sine * outline.right[1], _SIDE_WEIGHTS)
    apex_x = (right - left)[:, None] / (2 * cosine)
    apex_y = -(right + left)[:, None] / (2 * sine)
    near, on_face = _outermost(-_distances(outline.top, apex_x, apex_y), _FACE_WEIGHTS)
    far, on_far = _outermost(_distances(outline.bottom, apex_x, apex_y), _FAR_WEIGHTS)
    # A narrow fan's arcs are so flat that any level edge would follow them.
    support = on_left + on_right + (on_face + on_far) * np.minimum(half_angles_deg / 24, 1) ** 2
    best = int(support.argmax())
    apex = np.array([apex_x[best, 0], apex_y[best, 0]])
    return _Trial(float(half_angles_deg[best]), apex, float(-near[best]), float(far[best]), float(support[best]))


def _distances(points: Array, x: Array, y: Array) -> Array:
    return np.asarray(np.sqrt((points[0] - x) ** 2 + (points[1] - y) ** 2))


def _outermost(offsets: Array, weights: tuple[float, ...]) -> tuple[Array, Array]:
    """For each row of (trials, points): the offset that has most points on it and fewest beyond, and its score."""
    trials = len(offsets)
    reach = len(weights) // 2
    depth = 64
    highest = offsets.max(axis=1, keepdims=True) + reach
    bins = np.minimum(highest - offsets + 0.5, depth).astype(np.intp) + np.arange(trials)[:, None] * (depth + 1)
    counts = np.bincount(bins.ravel(), minlength=trials * (depth + 1)).reshape(trials, -1)[:, :depth]
    gap = np.arange(depth)[:, None] - np.arange(depth)
    worth = np.where(gap < -reach, -_COST_OF_OUTSIDE * max(weights), 0.0)
    worth[np.abs(gap) <= reach] = np.take(weights, gap[np.abs(gap) <= reach] + reach)
    scores = counts @ worth
    return highest[:, 0] - scores.argmax(axis=1), scores.max(axis=1)


def _median_near(radii: Array, guess: float) -> float:
    close = radii[np.abs(radii - guess) < 2.5]
    return float(np.median(close)) if len(close) else float(guess)


class _Evidence:
    """How much of each edge of a trial fan the outline follows."""

    def __init__(self, outline: _Outline, trial: _Trial) -> None:
        self._trial = trial
        self._half_angle = math.radians(trial.half_angle_deg)
        self._length = max(trial.far - trial.near, 1)
        self._sides = [self._radii_on_side(outline.left, -1), self._radii_on_side(outline.right, 1)]
        self._top_radii, self._top_angles = self._polar(outline.top)
        self._bottom_radii, self._bottom_angles = self._polar(outline.bottom)
        self._outline = outline

    def shows_a_fan(self) -> bool:
        """Whether it cannot be a linear image. Skin that bulges under one has sloping sides too, but a round top."""
        if self._share_outside() > 0.12 or self._trial.half_angle_deg < _NARROWEST_DEG:
            return False
        less, more = sorted(self._share_of_side(radii) for radii in self._sides)
        face = self._share_of_face()
        if face > 0.75 and self._face_sag() >= 2 and self._widens():
            return True
        if self._share_of_far_edge() > 0.6 and self._far_sag() > 8 and more > 0.25 and less > 0.05:
            return True
        pointed = self._trial.near < 0.12 * self._trial.far and self._trial.half_angle_deg < 60
        has_top = pointed or face > 0.5 or self._is_cut_flat()
        return has_top and less > 0.1 and less + more > 0.4

    def is_plain(self) -> bool:
        """Whether it is a fan beyond doubt: wide, with both sides or with a true face, and a rounded end."""
        less, more = sorted(self._share_of_side(radii) for radii in self._sides)
        if self._trial.half_angle_deg < 15:
            return False
        bottoms = self._outline.bottom[1]
        far_edge = self._share_of_far_edge()
        if far_edge <= np.mean(bottoms > bottoms.max() - 2.5):
            far_edge = 0.0  # A level line fits it as well.
        if self._share_of_face() > 0.7 and self._face_sag() >= 3:
            return (more > 0.3 and less > 0.1) or far_edge > 0.4
        return less > 0.5 or (less > 0.2 and far_edge > 0.5)

    def is_whole(self) -> bool:
        """Whether both sides are seen where they leave the face."""
        reach = self._trial.near + 0.15 * self._length
        return all(self._share_of_side(radii[radii < reach]) > 0.09 for radii in self._sides)

    def refined(self) -> _Trial:
        """The trial fitted to both sides by least squares, if enough of them is seen. Its search has coarse steps."""
        if min(self._share_of_side(radii) for radii in self._sides) < 0.25:
            return self._trial
        left = self._outline.left[:, self._is_on_side(self._outline.left, -1)]
        right = self._outline.right[:, self._is_on_side(self._outline.right, 1)]
        x, y = np.hstack([left, right]).astype(float)
        sign = np.repeat([-1.0, 1.0], [left.shape[1], right.shape[1]])
        axis, offset, slope = np.linalg.lstsq(np.column_stack([np.ones_like(y), sign, sign * y]), x)[0]
        if abs(math.atan(slope) - self._half_angle) > 0.1:
            return self._trial
        apex = np.array([axis, -offset / slope])
        lift = self._trial.apex[1] - apex[1]
        near = _median_near(_distances(self._outline.top, apex[0], apex[1]), self._trial.near + lift)
        far = _median_near(_distances(self._outline.bottom, apex[0], apex[1]), self._trial.far + lift)
        return _Trial(math.degrees(math.atan(slope)), apex, near, far, self._trial.support)

    def half_angle_deg(self) -> float:
        """The sides' angle, or the face's if that is wider: lines that have lost contact still show the face."""
        on_face = np.abs(self._top_angles[np.abs(self._top_radii - self._trial.near) < 1.5])
        if self._share_of_face() < 0.75 or len(on_face) < 8:
            return self._trial.half_angle_deg
        face_deg = math.degrees(np.sort(on_face)[-2])
        is_wider = math.radians(face_deg - self._trial.half_angle_deg) * self._trial.near > 4
        return face_deg if is_wider else self._trial.half_angle_deg

    def near_radius(self) -> float:
        return max(min(self._trial.near, float(np.percentile(self._top_radii, 3))), 0.0)

    def far_radius(self, rows: int) -> float:
        """The far edge is believed only where it is an arc, or cut straight: beyond a ragged one lies shadow."""
        if self._share_of_far_edge() > 0.15:
            return max(self._trial.far, float(np.percentile(self._bottom_radii, 80)))
        deepest = float(self._bottom_radii.max())
        bottoms = self._outline.bottom[1]
        if np.mean(bottoms > bottoms.max() - 4) > 0.3:
            return deepest
        return max(deepest, rows - float(self._trial.apex[1]))

    def _polar(self, points: Array) -> tuple[Array, Array]:
        x, y = points - self._trial.apex[:, None]
        return np.hypot(x, y), np.arctan2(x, y)

    def _is_on_side(self, points: Array, sign: int) -> Array:
        radii, angles = self._polar(points)
        return np.asarray(np.abs(sign * angles - self._half_angle) * radii < 2.5)

    def _radii_on_side(self, points: Array, sign: int) -> Array:
        return np.sort(self._polar(points[:, self._is_on_side(points, sign)])[0])

    def _share_of_side(self, radii: Array) -> float:
        gaps = np.diff(radii)
        return float(gaps[gaps < 2 + 1.5 / math.cos(self._half_angle)].sum() / self._length)

    def _share_outside(self) -> float:
        past_side = (np.abs(self._top_angles) - self._half_angle) * self._top_radii
        return float(np.mean(past_side > 8))

    def _share_of_face(self) -> float:
        """Of the columns under the face, those whose top lies on its arc."""
        half_width = self._trial.near * math.sin(self._half_angle)
        under = np.abs(self._outline.top[0] - self._trial.apex[0]) < 0.9 * half_width
        if np.count_nonzero(under) < 8:
            return 0.0
        errors = np.abs(self._top_radii[under] - self._trial.near)
        on_arc = errors < max(1.5, 0.25 * self._face_sag())
        heights = self._outline.top[1, under]
        if np.mean(on_arc) <= np.mean(np.abs(heights - np.median(heights)) < 0.1 * self._face_sag() + 0.5):
            return 0.0  # A level line fits it as well.
        return float(np.mean(on_arc))

    def _face_sag(self) -> float:
        return self._trial.near * (1 - math.cos(self._half_angle))

    def _far_sag(self) -> float:
        return self._trial.far * (1 - math.cos(self._half_angle))

    def _share_of_far_edge(self) -> float:
        on_arc = np.abs(self._bottom_radii - self._trial.far) < max(2.5, 0.015 * self._trial.far)
        return float(np.mean(on_arc))

    def _widens(self) -> bool:
        """Hollow skin under a linear probe is an arc too, but the image is no wider beneath it."""
        reach = np.abs(self._outline.top[0] - self._trial.apex[0]).max()
        return bool(self._trial.half_angle_deg > 12 and reach > 1.25 * self._trial.near * math.sin(self._half_angle))

    def _is_cut_flat(self) -> bool:
        x, y = self._outline.top
        width = 2 * (y.min() - self._trial.apex[1]) * math.tan(self._half_angle)
        level = x[y <= y.min() + 2]
        return bool(self._trial.half_angle_deg < 45 and np.ptp(level) > 0.75 * width)
