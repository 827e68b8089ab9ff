"""Places calipers on the edges of a found anatomy, at the volume's full resolution."""

import numpy as np
from scipy.special import softmax

from sonostream.engine.arrays import Array
from sonostream.engine.bone.pools import probability_of
from sonostream.engine.fetal.anatomy import ANATOMIES
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.model import Detector
from sonostream.engine.fetal.patches import STRIP, standardised, strip, strip_step_mm
from sonostream.engine.fetal.sampling import Pyramid

_SHARP_MM = 1.3
_CLEARLY_MM = 0.3
_LEAST_SURE = 0.55
_LEAST_CONTRAST = 3.0  # Grey levels of 255 across an edge.


def place_calipers(
    pyramid: Pyramid, key: str, detector: Detector, box: Box, head_mm: float
) -> tuple[float, Box | None]:
    """How sure the less sure edge is, and the box between the edges, or None if they cannot both be seen.

    The network is told neither the box's size nor the age: it sees only the image along the measuring line.
    """
    offsets = (0, -0.025, 0.025) if ANATOMIES[key].widest else (0,)
    lines = [Box(box.centre + offset * head_mm * box.axes[1], box.axes, head_mm) for offset in offsets]
    placed = [_on_line(pyramid, key, detector, line) for line in lines]
    # Noise alone must not make the result wider, so another line has to win clearly.
    widths = [
        (found.size if found else 0) - _CLEARLY_MM * abs(np.sign(o))
        for (_, found), o in zip(placed, offsets, strict=True)
    ]
    return placed[int(np.argmax(widths))]


def _on_line(pyramid: Pyramid, key: str, detector: Detector, box: Box) -> tuple[float, Box | None]:
    step_mm, image = strip_step_mm(key, box), strip(pyramid, key, box)
    # The strip is symmetric through the plane, so reading it both ways averages out some noise.
    answers = detector.edges(np.array([standardised(image), standardised(image)[::-1]]))[..., 0].mean(axis=0)
    reach = max(round(_SHARP_MM / step_mm), 2)
    (first, first_sure), (second, second_sure) = (_peak(softmax(row), reach) for row in answers[:2])
    sure = min(first_sure, second_sure, float(probability_of(answers[2].mean())))
    profile = image[1:4, :, 9:15].mean(axis=(0, 2))
    contrast = min(np.ptp(profile[max(round(at) - reach, 0) : round(at) + reach + 1]) for at in (first, second))
    if sure < _LEAST_SURE or contrast < _LEAST_CONTRAST or not 1 < first < second - 1 < STRIP[1] - 3:
        return sure, None
    middle_mm = ((first + second) / 2 - (STRIP[1] - 1) / 2) * step_mm
    width_mm = (second - first) * step_mm
    if abs(middle_mm) > max(0.2 * width_mm, 0.04 * box.size):  # Edges of something else, such as one hemisphere.
        return 0.0, None
    return sure, Box(box.centre + middle_mm * box.axes[0], box.axes, width_mm)


def _peak(probability: Array, reach: int) -> tuple[float, float]:
    """The centre of the likeliest stretch, and its probability."""
    at = int(np.convolve(probability, np.ones(2 * reach + 1), "same").argmax())
    near = probability * (np.abs(np.arange(len(probability)) - at) <= reach)
    return float(near @ np.arange(len(near)) / near.sum()), float(near.sum())
