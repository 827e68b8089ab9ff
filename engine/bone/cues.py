"""The cues of the fitted models. Each gives a few terms per cell.

A cue's evidence, a log-likelihood ratio, is the weighted sum of its terms.
"""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.filters import along_depth, gaussian
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.bone.paper import paper_maps
from sonostream.engine.jit import kernel

Terms = dict[str, dict[str, Array]]
"""For each cue, each of its terms by name."""

# The models of 0.1.0 list their weights in this order.
TERM_NAMES = {
    "intensity": ("level", "root_level"),
    "shape": ("given_surface", "given_none", "ridge"),
    "reflections": ("support",),
    "shadow": ("just_below", "just_above", "mean_below", "peak_below", "outshone", "next_echo", "near_end"),
    "incidence": ("slope", "slope_by_level", "slope_by_ridge", "gradient"),
    "learned": ("log_odds",),
}

_SKIN_MM = 4.0


def classic_terms(lines: ScanLines) -> Terms:
    """The terms of every cue that needs no network."""
    paper = paper_maps(lines)
    ridge = lines.denoised - along_depth(lines.denoised, gaussian(1.5 / lines.depth_mm))
    return {
        "intensity": {"level": paper.intensity, "root_level": np.sqrt(paper.intensity)},
        "shape": {"given_surface": paper.shape_given_surface, "given_none": paper.shape_given_none, "ridge": ridge},
        "reflections": {"support": paper.reflections - 0.5},
        "shadow": shadow_terms(lines),
        "incidence": incidence_terms(lines, ridge),
    }


def learned_terms(log_odds: Array) -> Terms:
    """A network's answer as a cue."""
    return {"learned": {"log_odds": log_odds}}


def shadow_terms(lines: ScanLines) -> dict[str, Array]:
    """The shadow cue. Bone is the last strong echo on its line: dark lies beneath it, and lit tissue above."""
    terms = _shadow(
        lines.denoised,
        lines.sum_below,
        lines.sum_above,
        lines.mean_below,
        lines.peak_below,
        gap=lines.cells(2.0),
        span=lines.cells(5.0),
        skin=lines.cells(_SKIN_MM),
    )
    return dict(zip(TERM_NAMES["shadow"], terms, strict=True))


def incidence_terms(lines: ScanLines, ridge: Array) -> dict[str, Array]:
    """The incidence cue. Bone echoes most when it faces the beam, so the same brightness says more on a slope."""
    terms = _incidence(lines.denoised, ridge, np.float32(lines.depth_mm), np.float32(lines.line_mm))
    return dict(zip(TERM_NAMES["incidence"], terms, strict=True))


def visibility(lines: ScanLines, probability: Array) -> Array:
    """How far each cell's map can be believed: 0 beneath bone, and where no echo returns from deeper."""
    return _visibility(lines.peak_below, probability, lines.cells(3.0))


@kernel
def _shadow(
    echo: Array, below: Array, above: Array, mean_below: Array, peak_below: Array, gap: int, span: int, skin: int
) -> Array:
    depths, lines = echo.shape
    terms = np.empty((7, depths, lines), np.float32)
    per_cell = np.float32(1 / span)
    for depth in range(depths):
        under = min(depth + gap, depths - 1)
        over = max(depth - gap, 0)
        far_under = min(under + span, depths - 1)
        far_over = max(over - span, 0)
        # Near either end of a line there is too little of it to tell.
        blind = np.float32(max(1 - min(depth, depths - 1 - depth) / skin, 0))
        for i in range(lines):
            terms[0, depth, i] = (below[under, i] - below[far_under, i]) * per_cell
        for i in range(lines):
            terms[1, depth, i] = np.sqrt(abs(above[over, i] - above[far_over, i]) * per_cell)
        for i in range(lines):
            terms[2, depth, i] = np.sqrt(mean_below[under, i])
        for i in range(lines):
            terms[3, depth, i] = peak_below[under, i]
        for i in range(lines):
            terms[4, depth, i] = peak_below[depth, i] - echo[depth, i]
        for i in range(lines):
            terms[5, depth, i] = echo[under, i]
        terms[6, depth] = blind
    return terms


@kernel
def _incidence(echo: Array, ridge: Array, depth_mm: np.float32, line_mm: np.float32) -> Array:
    """The slope comes from squared gradients, summed above and below a cell since they vanish on a crest."""
    depths, lines = echo.shape
    terms = np.empty((4, depths, lines), np.float32)
    sideways = np.zeros_like(echo)
    per_depth = np.float32(0.25) / (depth_mm * depth_mm)
    per_line = np.float32(0.25) / (line_mm * line_mm)
    for depth in range(depths):
        left = echo[depth, :-2]
        right = echo[depth, 2:]
        out = sideways[depth, 1:-1]
        for i in range(lines - 2):
            out[i] = (right[i] - left[i]) * (right[i] - left[i]) * per_line
    for depth in range(depths):
        here = echo[depth]
        over = echo[max(depth - 2, 0)]
        under = echo[min(depth + 2, depths - 1)]
        upper = sideways[max(depth - 1, 0)]
        lower = sideways[min(depth + 1, depths - 1)]
        sine_squared = terms[0, depth]
        energy = terms[3, depth]
        for i in range(lines):
            rise = here[i] - over[i]
            fall = here[i] - under[i]
            energy[i] = (rise * rise + fall * fall) * per_depth + upper[i] + lower[i] + np.float32(2e-4)
        for i in range(lines):
            sine_squared[i] = (upper[i] + lower[i]) / energy[i]
            energy[i] = np.sqrt(energy[i])
        for i in range(lines):
            terms[1, depth, i] = sine_squared[i] * here[i]
        for i in range(lines):
            terms[2, depth, i] = sine_squared[i] * ridge[depth, i]
    return terms


@kernel
def _visibility(peak_below: Array, probability: Array, margin: int) -> Array:
    depths, lines = probability.shape
    result = np.empty_like(probability)
    covered = np.zeros(lines, np.float32)
    zero = np.float32(0)
    one = np.float32(1)
    for depth in range(depths):
        overhead = probability[max(depth - margin, 0)]
        peak = peak_below[depth]
        here = probability[depth]
        out = result[depth]
        for i in range(lines):
            covered[i] = max(covered[i], overhead[i])
        for i in range(lines):
            lit = min(max((peak[i] - np.float32(0.08)) * np.float32(8), zero), one)
            uncovered = min(max(np.float32(1.75) - np.float32(2.5) * covered[i], zero), one)
            out[i] = max(lit * uncovered, min(np.float32(2.5) * here[i] - np.float32(0.25), one))
    return result
