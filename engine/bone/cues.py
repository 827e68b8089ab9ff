"""The cues of the fitted models. Each gives a few terms per cell.

A cue's evidence, a log-likelihood ratio, is the weighted sum of its terms.
"""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.filters import across_lines, along_depth, deeper, gaussian, smooth
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.bone.paper import paper_maps

Terms = dict[str, list[Array]]

_SLOPE = np.array([-0.5, 0, 0.5], np.float32)
_SKIN_MM = 4.0


def classic_terms(lines: ScanLines) -> Terms:
    paper = paper_maps(lines)
    ridge = lines.denoised - along_depth(lines.denoised, gaussian(1.5 / lines.depth_mm))
    return {
        "intensity": [paper.intensity, np.sqrt(paper.intensity)],
        "shape": [paper.shape_given_surface, paper.shape_given_none, ridge],
        "reflections": [paper.reflections - 0.5],
        "shadow": shadow_terms(lines),
        "incidence": incidence_terms(lines, ridge),
    }


def shadow_terms(lines: ScanLines) -> list[Array]:
    """Bone is the last strong echo on its line: dark lies beneath it, and lit tissue above."""
    gap, span = lines.cells(2.0), lines.cells(5.0)
    start = deeper(lines.sum_below, gap)
    just_below = (start - deeper(start, span)) / np.float32(span)
    end = deeper(lines.sum_above, -gap)
    just_above = (end - deeper(end, -span)) / np.float32(span)
    # Near either end of a line there is too little of it to tell.
    depth_mm = np.arange(len(start), dtype=np.float32)[:, None] * np.float32(lines.depth_mm)
    blind = np.maximum(1 - np.minimum(depth_mm, depth_mm[::-1]) / np.float32(_SKIN_MM), 0)
    return [
        just_below,
        np.sqrt(np.abs(just_above)),
        np.sqrt(deeper(lines.mean_below, gap)),
        deeper(lines.peak_below, gap),
        lines.peak_below - lines.denoised,
        deeper(lines.denoised, gap),
        np.broadcast_to(blind, start.shape),
    ]


def incidence_terms(lines: ScanLines, ridge: Array) -> list[Array]:
    """Bone echoes most when it faces the beam, so the same brightness says more on a slope."""
    down = along_depth(lines.denoised, _SLOPE / np.float32(lines.depth_mm))
    across = across_lines(lines.denoised, _SLOPE / np.float32(lines.line_mm))
    facing, sideways = smooth(down * down, 1.5, 1.0), smooth(across * across, 1.5, 1.0)
    energy = facing + sideways + np.float32(1e-4)
    sine_squared = sideways / energy
    return [sine_squared, sine_squared * lines.denoised, sine_squared * ridge, np.sqrt(energy)]


def visibility(lines: ScanLines, probability: Array) -> Array:
    """How far each cell's map can be believed: 0 beneath bone, and where no echo returns from deeper."""
    lit = np.clip((lines.peak_below - np.float32(0.08)) * np.float32(8), 0, 1)
    covered = deeper(np.maximum.accumulate(probability, axis=0), -lines.cells(3.0))
    return np.maximum(lit * np.clip(np.float32(1.75) - np.float32(2.5) * covered, 0, 1), probability)
