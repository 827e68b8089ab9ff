"""Whether one picture is another one magnified or flipped, judged by the tissue that both show.

Only patches count. Whatever runs straight across or straight down is taken out first, because layers that
sink under a lifted probe would pass for a change of depth.
"""

from functools import cache, lru_cache

import msgspec
import numpy as np
from scipy import fft, ndimage

from sonostream.engine.arrays import Array
from sonostream.engine.picture.thumbnail import DARK_SUM, SHAPE

SAME_SCALE = 0.03

_SHRINKS = tuple((0.94 ** np.arange(1, 15)).tolist())
_PLAINLY_SAME = 0.72
_LEAST_LIKENESS = 0.5
_MARGIN = 0.15
_TILE = 8


class Warp(msgspec.Struct, frozen=True):
    """Takes a point (x, y) to `scale * (x, y) + shift`, where both run from 0 to 1 over the frame."""

    scale: tuple[float, float] = (1.0, 1.0)
    shift: tuple[float, float] = (0.0, 0.0)

    @property
    def is_flipped(self) -> bool:
        return min(self.scale) < 0

    @property
    def keeps_scale(self) -> bool:
        return all(abs(scale - 1) < SAME_SCALE for scale in self.scale)

    def at(self, x: float, y: float) -> tuple[float, float]:
        """Where a point goes."""
        return self.scale[0] * x + self.shift[0], self.scale[1] * y + self.shift[1]

    def then(self, later: "Warp") -> "Warp":
        """This warp, followed by another."""
        return Warp((later.scale[0] * self.scale[0], later.scale[1] * self.scale[1]), later.at(*self.shift))

    def inverse(self) -> "Warp":
        x, y = self.scale
        return Warp((1 / x, 1 / y), (-self.shift[0] / x, -self.shift[1] / y))


def find_warp(before: Array, after: Array, inside: Array) -> Warp | None:
    """The warp that takes one thumbnail's sums to another's, or None if they show different tissue.

    inside: the cells of the imaged region, as it was before.
    """
    old = _patches(before, inside)
    new = _patches(after, inside)
    if old is None or new is None:
        return None
    if _likeness(old, new, Warp()) > _PLAINLY_SAME:
        return Warp()
    moved, *others = _rough_warps(old, new)
    moved_likeness, _ = _refined(old, new, moved, scaling=False)
    likeness, warp = max(((_likeness(old, new, warp), warp) for warp in others), key=lambda pair: pair[0])
    if likeness > max(0.5 * _LEAST_LIKENESS, 0.6 * moved_likeness):
        likeness, warp = _refined(old, new, warp, scaling=not warp.is_flipped)
    if likeness > max(_LEAST_LIKENESS, moved_likeness + _MARGIN):
        return warp
    return Warp() if moved_likeness > max(_LEAST_LIKENESS, likeness - 0.05) else None


def texture_likeness(before: Array, after: Array, inside: Array, warp: Warp) -> float:
    """The correlation under a flip that two thirds of the lit tiles reach. It is near 0 if only an outline matches."""
    down = _resampler(SHAPE[0], warp.scale[1], warp.shift[1])
    across = _resampler(SHAPE[1], warp.scale[0], warp.shift[0])
    old = down @ _texture(before) @ across.T
    new = _texture(after)
    was_lit = down @ (inside & (before > DARK_SUM)) @ across.T > 0.5
    lit = was_lit & (after > DARK_SUM)

    def by_tile(values: Array) -> Array:
        return np.asarray((values * lit).reshape(-1, _TILE, SHAPE[1] // _TILE, _TILE).sum(axis=(1, 3)))

    correlations = by_tile(old * new) / np.sqrt(by_tile(old**2) * by_tile(new**2) + 1e-3)
    is_lit = by_tile(lit) > _TILE**2 / 2
    return float(np.percentile(correlations[is_lit], 33)) if is_lit.any() else 0.0


def _texture(sums: Array) -> Array:
    levels = np.sqrt(sums, dtype=np.float32)
    return np.asarray(_box_mean(levels, (3, 3)) - _box_mean(levels, (7, 5)))


def _box_mean(cells: Array, size: tuple[int, int]) -> Array:
    """The mean of the rows and columns around each cell. On so few cells, two matrices are faster than a filter."""
    return np.asarray(_averager(SHAPE[0], size[0]) @ cells @ _averager(SHAPE[1], size[1]).T)


@cache
def _averager(cells: int, size: int) -> Array:
    return np.asarray(ndimage.uniform_filter1d(np.eye(cells, dtype=np.float32), size, axis=0))


def _patches(sums: Array, inside: Array) -> Array | None:
    """A thumbnail's patches of about three to ten cells, with even contrast. None if too little is lit."""
    lit = inside & (sums > DARK_SUM)
    if np.count_nonzero(lit) < max(0.2 * np.count_nonzero(inside), 200):
        return None
    weights = lit.astype(np.float32)
    levels = np.sqrt(sums, dtype=np.float32)

    def local_mean(values: Array, size: tuple[int, int]) -> Array:
        return np.asarray(_box_mean(values * weights, size) / (_box_mean(weights, size) + np.float32(1e-3)))

    patches = (local_mean(levels, (3, 3)) - local_mean(levels, (15, 11))) * weights
    for axis in (1, 0):
        patches -= weights * patches.sum(axis, keepdims=True) / (weights.sum(axis, keepdims=True) + 1)
    contrast = np.sqrt(np.maximum(local_mean(patches**2, (15, 11)), 0))
    return np.asarray(patches / (contrast + 0.3 * contrast[lit].mean() + np.float32(0.02)), np.float32)


@lru_cache(maxsize=16)
def _resampler(size: int, scale: float, shift: float) -> Array:
    """The matrix that warps one axis of cells, by linear interpolation."""
    source = ((np.arange(size, dtype=np.float32) + 0.5) - shift * size) / scale - 0.5
    width = max(1 / abs(scale), 1)
    return np.asarray(np.maximum(1 - np.abs(source[:, None] - np.arange(size, dtype=np.float32)) / width, 0))


def _likeness(old: Array, new: Array, warp: Warp) -> float:
    """The correlation of the warped old patches with the new, where they overlap."""
    if abs(warp.scale[1]) > 1:
        return _likeness(new, old, warp.inverse())
    down = _resampler(SHAPE[0], warp.scale[1], warp.shift[1])
    across = _resampler(SHAPE[1], warp.scale[0], warp.shift[0])
    warped = down @ old @ across.T
    shared = (warped != 0) & (new != 0)
    first = (warped * shared).ravel()
    second = (new * shared).ravel()
    correlation = float(first @ second / np.sqrt((first @ first) * (second @ second) + 1e-9))
    overlap = np.count_nonzero(shared)
    return correlation * overlap / (overlap + 80)  # A small overlap agrees by chance more easily.


@cache
def _trials() -> tuple[list[Warp], Array, Array]:
    """The trial warps, and the matrices that apply them and halve the cells. Each enlargement is one of them undone."""
    warps = [Warp(), Warp((-1, 1), (1, 0)), Warp((1, -1), (0, 1)), Warp((-1, -1), (1, 1))]
    warps += [Warp((scale, scale)) for scale in _SHRINKS] + [Warp((1, scale)) for scale in _SHRINKS]
    down = np.array([_resampler(SHAPE[0], w.scale[1] / 2, w.shift[1] / 2)[: SHAPE[0] // 2] for w in warps])
    across = np.array([_resampler(SHAPE[1], w.scale[0] / 2, w.shift[0] / 2)[: SHAPE[1] // 2].T for w in warps])
    return warps, down, across


def _rough_warps(old: Array, new: Array) -> list[Warp]:
    """The best plain shift, and then the few other warps that fit best on half the cells."""
    warps, down, across = _trials()
    old_trials, new_trials = (down @ patches @ across for patches in (old, new))
    old_spectra, new_spectra = (fft.rfft2(trials) for trials in (old_trials, new_trials))
    ranked = []
    for trials, spectra, target, is_undone in (
        (old_trials, old_spectra, new_spectra[0], False),
        (new_trials, new_spectra, old_spectra[0], True),
    ):
        correlations = fft.irfft2(spectra.conj() * target).reshape(len(warps), -1)
        peaks = correlations.argmax(axis=1)
        scores = correlations.max(axis=1) / np.sqrt((trials**2).sum(axis=(1, 2)) + 1e-9)
        scores /= np.sqrt(((old_trials if is_undone else new_trials)[0] ** 2).sum() + 1e-9)
        for warp, peak, score in zip(warps, peaks.tolist(), scores.tolist(), strict=True):
            shifted = warp.then(_shift_at(peak, warp))
            ranked.append(
                (score / abs(warp.scale[0] * warp.scale[1]) ** 0.35, shifted.inverse() if is_undone else shifted)
            )
    others = sorted((pair for pair in ranked if not pair[1].keeps_scale), key=lambda pair: -pair[0])
    return [ranked[0][1], *(warp for _, warp in others[:3])]


def _shift_at(peak: int, warp: Warp) -> Warp:
    """The shift that a peak of a circular correlation stands for: the one that keeps the picture in the frame."""
    row, column = divmod(peak, SHAPE[1] // 2)
    shifts = []
    for share, scale in ((column / (SHAPE[1] // 2), warp.scale[0]), (row / (SHAPE[0] // 2), warp.scale[1])):
        shifts.append(share - 1 if share > 1 - abs(scale) / 2 else share)
    return Warp(shift=(shifts[0], shifts[1]))


def _refined(old: Array, new: Array, warp: Warp, scaling: bool) -> tuple[float, Warp]:
    """The likeness and the warp after a short climb from a rough one."""
    best = _likeness(old, new, warp)
    for size in (1.0, 0.5):
        steps = [Warp(shift=(0.7 * size / SHAPE[1], 0)), Warp(shift=(0, 0.7 * size / SHAPE[0]))]
        if scaling:
            growth = 1 + 0.02 * size
            sideways = 1.0 if warp.scale[0] == 1 else growth
            steps.append(Warp((sideways, growth), ((1 - sideways) / 2, (1 - growth) / 3)))
        for step in steps:
            for trial in (warp.then(step), warp.then(step.inverse())):
                likeness = _likeness(old, new, trial)
                if likeness > best:
                    best = likeness
                    warp = trial
                    break
    return best, warp
