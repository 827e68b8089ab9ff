"""One surface per scan line, continuous between lines.

A hidden Markov chain runs across the lines. Its state is the surface's depth, or "no bone". The other
cues' odds are its likelihoods, and the forward-backward algorithm gives each state's posterior.
"""

from functools import lru_cache

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.filters import along_depth, bounded
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.jit import kernel

BAND_MM = 0.75  # A map gives the probability of lying within this distance of the surface.
_TYPICAL_SLOPE = 0.8
_END = 0.02  # The chance that a surface ends at a line, and that one starts.


def near_surface(lines: ScanLines, evidence: Array, bias: float) -> Array:
    """Each cell's probability of lying within `BAND_MM` of its line's one surface.

    bias: log-odds added to every cell. They pay for the chain's steps, which would otherwise favour no bone.
    """
    odds = np.exp(bounded(np.ascontiguousarray(evidence.T, np.float32), -12.0, 8.0, 1.0, bias))
    steps, band = _taps(lines.depth_mm, lines.line_mm)
    return along_depth(np.ascontiguousarray(_posterior(odds, steps).T), band)


@lru_cache(maxsize=32)
def _taps(depth_mm: float, line_mm: float) -> tuple[Array, Array]:
    steps = np.exp(-np.abs(np.arange(-4, 5)) * depth_mm / line_mm / _TYPICAL_SLOPE)
    half = max(BAND_MM / depth_mm, 1.0)
    band = np.clip(half + 0.5 - np.abs(np.arange(-int(half + 1), int(half + 1) + 1)), 0, 1)
    return (steps / steps.sum()).astype(np.float32), band.astype(np.float32)


@kernel
def _messages(odds: Array, steps: Array, backward: np.bool_) -> Array:
    """For each line, the weight of each state given the lines before it. The last state is "no bone"."""
    lines, depths = odds.shape
    radius = len(steps) // 2
    messages = np.empty((lines, depths + 1), np.float32)
    padded = np.zeros(depths + 2 * radius, np.float32)
    belief = padded[radius:]
    bone = np.float32(0)
    none = np.float32(1)
    for index in range(lines):
        line = lines - 1 - index if backward else index
        message = messages[line]
        likelihood = odds[line]
        total = bone + none
        start = np.float32(_END / depths)
        for depth in range(depths):
            message[depth] = start
        for k in range(len(steps)):
            shifted = padded[k:]
            step = np.float32(steps[k] * (1 - 2 * _END) / total)
            for depth in range(depths):
                message[depth] += step * shifted[depth]
        none = np.float32((none * (1 - _END) + bone * _END) / total)
        message[depths] = none
        bone = np.float32(0)
        for depth in range(depths):
            belief[depth] = message[depth] * likelihood[depth]
            bone += belief[depth]
    return messages


@kernel
def _posterior(odds: Array, steps: Array) -> Array:
    lines, depths = odds.shape
    forward = _messages(odds, steps, np.bool_(False))
    backward = _messages(odds, steps, np.bool_(True))
    posterior = np.empty_like(odds)
    for line in range(lines):
        # Both messages hold the chain's stationary weights, so divide them out once.
        total = forward[line, depths] * backward[line, depths] / np.float32(depths)
        for depth in range(depths):
            posterior[line, depth] = forward[line, depth] * backward[line, depth] * odds[line, depth]
            total += posterior[line, depth]
        for depth in range(depths):
            posterior[line, depth] /= total
    return posterior
