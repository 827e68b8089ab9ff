"""The three cues of Jain and Taylor (2004): intensity, profile shape and multiple reflections."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.filters import along_depth, bounded, deeper
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.bone.pools import bayes_update, independent_pool, linear_pool
from sonostream.engine.jit import kernel

RISE_MM = 0.5
FALL_MM = 1.0
PEAK_BELOW_SURFACE_MM = RISE_MM / 2  # The surface lies between the steepest rise and the peak.
NEIGHBOUR_MM = 1.0
_WINDOW_MM = 2.5
_FLAT = 0.04  # A window that varies less than this matches no profile well.
_REFLECTION_ORDERS = (2, 3)


class PaperMaps(NamedTuple):
    """The panels of the paper's figure 7, from 2 to 7. Each is a probability per cell."""

    denoised: Array
    intensity: Array
    shape_given_surface: Array
    shape_given_none: Array
    shape: Array
    reflections: Array

    def pooled(self) -> Array:
        """Panel 8. `shape` has the intensity as its prior, so those two depend on each other."""
        return independent_pool([linear_pool([self.intensity, self.shape], [1, 3]), self.reflections])


def paper_maps(lines: ScanLines) -> PaperMaps:
    """Each of the paper's cues for one frame."""
    intensity = bounded(lines.denoised, 0.01, 0.99, 0.9, 0.0)
    given_surface, given_none = shape_likelihoods(lines, intensity)
    shape = bayes_update(intensity, given_surface, given_none)
    reflections = independent_pool([reflection_cue(shape, order) for order in _REFLECTION_ORDERS])
    return PaperMaps(lines.denoised, intensity, given_surface, given_none, shape, reflections)


@kernel
def reflection_cue(probability: Array, order: int) -> Array:
    """Equation 8, along depth: a cell may echo the one at 1/order of its depth, or be echoed beneath."""
    depths, lines = probability.shape
    result = np.empty_like(probability)
    outside = np.zeros(lines, np.float32)
    half = np.float32(0.5)
    for depth in range(depths):
        echo = int((depth + 0.5) * order)
        p1 = probability[int((depth + 0.5) / order)]
        p2 = probability[depth]
        out = result[depth]
        p3 = probability[echo] if echo < depths else outside
        for i in range(lines):
            out[i] = half + half * p2[i] * (p3[i] - p1[i] - p1[i] * p3[i])
    return result


def shape_likelihoods(lines: ScanLines, prior: Array) -> tuple[Array, Array]:
    """Equation 7: P(profile | surface) and P(profile | none), summed over the neighbours' states.

    The neighbours are the cells 1 mm above and below. Each of the eight states of the three cells
    predicts a profile, and its likelihood is the squared correlation of the line with that profile.
    """
    shift = lines.cells(NEIGHBOUR_MM)
    window, profiles, inverse_norms = _profiles(lines.depth_mm, shift, max(lines.cells(_WINDOW_MM), shift + 2))
    mean, square = (along_depth(cells, window).ravel() for cells in (lines.denoised, lines.denoised * lines.denoised))
    above, here, below = (along_depth(lines.denoised, profile).ravel() for profile in profiles)
    neighbours = deeper(prior, -shift).ravel(), deeper(prior, shift).ravel()
    given = _sum_over_states(above, here, below, mean, square, *neighbours, inverse_norms)
    return given[0].reshape(prior.shape), given[1].reshape(prior.shape)


@lru_cache(maxsize=32)
def _profiles(depth_mm: float, shift: int, radius: int) -> tuple[Array, Array, Array]:
    """The averaging window, a zero-mean profile for each of the three cells, and 1 / |profile|² by state."""
    offsets = np.arange(-radius, radius + 1)
    past_peak = (offsets - np.array([[-shift], [0], [shift]])) * depth_mm - PEAK_BELOW_SURFACE_MM
    profiles = np.exp(-0.5 * (past_peak / np.where(past_peak < 0, RISE_MM, FALL_MM)) ** 2)
    profiles -= profiles.mean(axis=1, keepdims=True)
    states = (np.arange(8)[:, None] >> np.arange(3)) & 1
    norms = ((states @ profiles) ** 2).sum(axis=1) * len(offsets)
    window = np.full(len(offsets), 1 / len(offsets), np.float32)
    return window, profiles.astype(np.float32), (1 / np.maximum(norms, 1e-9)).astype(np.float32)


@kernel
def _fit(correlation: np.float32) -> np.float32:
    positive = max(correlation, np.float32(0))
    return positive * positive


@kernel
def _sum_over_states(
    above: Array, here: Array, below: Array, mean: Array, square: Array, p_above: Array, p_below: Array, scale: Array
) -> tuple[Array, Array]:
    given_surface = np.empty_like(here)
    given_none = np.empty_like(here)
    zero = np.float32(0)
    one = np.float32(1)
    least = np.float32(0.02)
    flat = np.float32(_FLAT**2)
    s1 = scale[1]
    s2 = scale[2]
    s3 = scale[3]
    s4 = scale[4]
    s5 = scale[5]
    s6 = scale[6]
    s7 = scale[7]
    for i in range(len(here)):
        a = above[i]
        h = here[i]
        b = below[i]
        k = one / (max(square[i] - mean[i] * mean[i], zero) + flat)
        only_a = _fit(a) * s1
        only_h = _fit(h) * s2
        only_b = _fit(b) * s4
        a_h = _fit(a + h) * s3
        a_b = _fit(a + b) * s5
        h_b = _fit(h + b) * s6
        all_three = _fit(a + h + b) * s7
        no_surface = max(one / k - max(only_a, max(only_h, only_b)), zero)
        pa = p_above[i]
        pb = p_below[i]
        qa = one - pa
        qb = one - pb
        given_surface[i] = least + k * (qa * (qb * only_h + pb * h_b) + pa * (qb * a_h + pb * all_three))
        given_none[i] = least + k * (qa * (qb * no_surface + pb * only_b) + pa * (qb * only_a + pb * a_b))
    return given_surface, given_none
