"""Places calipers for a model that 0.1.0 trained, which has its own network for each anatomy's edges.

That network reads a strip of the volume along the measuring line. It is told neither the box's size nor the age.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.findings import Measurement
from sonostream.engine.fetal.measurements import distance
from sonostream.engine.fetal.patches import standardised
from sonostream.engine.fetal.sampling import Pyramid, lattice
from sonostream.engine.learning.runtime import Runner

STRIP = (5, 96, 24)
"""Cells through the plane, along the calipers and across them."""
STRIP_LENGTHS = {"cerebellum": 0.72, "cisterna_magna": 0.45, "lateral_ventricles": 0.5}
"""In head lengths, as are the next three."""
_STEP_THROUGH = 0.018
_STEP_ACROSS = 0.013
_BESIDE = 0.025  # The cerebellum is measured where it is widest, so two lines beside its own are tried too.

_CLEARLY_WIDER_MM = 0.3
_SHARP_MM = 1.3
_LEAST_SURE = 0.55
_LEAST_CONTRAST = 3.0  # Grey levels of 255 across an edge.


class _Edge(NamedTuple):
    """A position along the strip and its standard deviation, in cells, and the probability of its stretch."""

    at: float
    deviation: float
    probability: float


def place_calipers(pyramid: Pyramid, key: str, edges: Runner, box: Box, head_mm: float) -> Measurement | None:
    """The distance between the edges of a located anatomy, or None if they cannot both be seen."""
    best = _on_line(pyramid, key, edges, box.resized(head_mm))
    if key != "cerebellum":
        return best
    to_beat_mm = (best.value_mm if best else 0) + _CLEARLY_WIDER_MM  # Noise alone must not make the result wider.
    for offset in (-_BESIDE, _BESIDE):
        other = _on_line(pyramid, key, edges, Box(box.centre + offset * head_mm * box.axes[1], box.axes, head_mm))
        if other and other.value_mm > to_beat_mm:
            best = other
            to_beat_mm = other.value_mm
    return best


def _on_line(pyramid: Pyramid, key: str, edges: Runner, line: Box) -> Measurement | None:
    """Measure along a box's first axis. Its size is the head's length."""
    step_mm = line.size * STRIP_LENGTHS[key] / STRIP[1]
    steps_mm = np.array([_STEP_THROUGH * line.size, step_mm, _STEP_ACROSS * line.size])
    image = pyramid.sample(lattice(line.centre, line.axes[[2, 0, 1]] * steps_mm[:, None], STRIP), STRIP)
    # The strip is symmetric through the plane, so reading it both ways averages out some noise.
    first_scores, second_scores, seen_scores = edges(standardised(np.array([image, image[::-1]])))[..., 0].mean(axis=0)
    reach = max(round(_SHARP_MM / step_mm), 2)
    first = _edge(softmax(first_scores), reach)
    second = _edge(softmax(second_scores), reach)
    if min(first.probability, second.probability, expit(seen_scores.mean())) < _LEAST_SURE:
        return None
    if not 1 < first.at < second.at - 1 < STRIP[1] - 3:
        return None
    profile = image[1:4, :, 9:15].mean(axis=(0, 2))
    for edge in (first, second):
        if np.ptp(profile[max(round(edge.at) - reach, 0) : round(edge.at) + reach + 1]) < _LEAST_CONTRAST:
            return None
    along_mm = (np.array([first.at, second.at]) - (STRIP[1] - 1) / 2) * step_mm
    if abs(along_mm.mean()) > max(0.2 * np.ptp(along_mm), 0.04 * line.size):  # Such as the edges of one hemisphere.
        return None
    uncertainty_mm = float(np.hypot(first.deviation, second.deviation)) * step_mm
    return distance(key, line.centre + np.outer(along_mm, line.axes[0]), uncertainty_mm)


def _edge(probability: Array, reach: int) -> _Edge:
    """The edge within the likeliest stretch."""
    cells = np.arange(len(probability))
    peak = int(np.convolve(probability, np.ones(2 * reach + 1), "same").argmax())
    near = probability * (np.abs(cells - peak) <= reach)
    at = float(np.average(cells, weights=near))
    return _Edge(at, float(np.sqrt(np.average((cells - at) ** 2, weights=near))), float(near.sum()))
