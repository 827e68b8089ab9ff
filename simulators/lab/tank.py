"""What a probe shows in a water tank: small echoes, the floor, bubbles and noise."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.simulators.bone.probes import SimulatedProbe

_ECHO_MM = (0.7, 0.35)  # Across the beam and along it, for a probe whose blur is 1.
_BEAM_THICKNESS_MM = 1.0
_BUBBLES = 3
_SHAFT_STEP_MM = 0.25
_SHAFT_MM = 80


class Echoes(NamedTuple):
    """Point echoes. places_mm: (n, 2), from the middle of the probe's face. levels: (n,), grey values."""

    places_mm: Array
    levels: Array


def tank_picture(probe: SimulatedProbe, echoes: Echoes, floor: Array, rng: np.random.Generator) -> Array:
    """An 8-bit frame. floor: (4,), the plane whose product with a point of the face's frame is its height in mm."""
    rows, columns = probe.shape
    x_mm = (np.arange(columns) * probe.pixel_mm + probe.image_to_probe[0, 3]).astype(np.float32)
    y_mm = (np.arange(rows) * probe.pixel_mm + probe.image_to_probe[1, 3]).astype(np.float32)
    bubbles_mm = np.column_stack([rng.choice(x_mm, _BUBBLES), rng.choice(y_mm, _BUBBLES)])
    places_mm = np.vstack([echoes.places_mm, bubbles_mm]).astype(np.float32)
    levels = np.concatenate([echoes.levels, rng.uniform(80, 255, _BUBBLES)]).astype(np.float32)
    across = _bell((x_mm - places_mm[:, :1]) / (_ECHO_MM[0] * probe.blur))
    down = _bell((y_mm - places_mm[:, 1:]) / (_ECHO_MM[1] * probe.blur))
    picture = (down.T * levels) @ across
    slope_x, slope_y, _, height_mm = floor.astype(np.float32)
    picture += 200 * _bell(slope_x * x_mm + slope_y * y_mm[:, None] + height_mm)
    picture += ndimage.uniform_filter(30 * rng.random(probe.shape, np.float32), (2, 4))
    y, x = np.ogrid[:rows, :columns]
    return (np.minimum(picture, 255) * probe.region.contains(x, y)).astype(np.uint8)


def stylus_echoes(tip_mm: Array, direction: Array) -> Echoes:
    """The part of a stylus that lies within the beam, with a brighter tip and the ringing beneath it."""
    behind_mm = np.arange(0, _SHAFT_MM, _SHAFT_STEP_MM)
    shaft_mm = tip_mm - behind_mm[:, None] * direction
    ringing_mm = tip_mm + np.outer([0, 1.2, 2.4, 3.6], (0, 1, 0))
    points_mm = np.vstack([shaft_mm, ringing_mm])
    levels = np.concatenate([np.full(len(shaft_mm), 30.0), [120, 40, 22, 12]])
    levels *= _bell(points_mm[:, 2] / _BEAM_THICKNESS_MM)
    return Echoes(points_mm[levels > 0.1, :2], levels[levels > 0.1])


def _bell(distances: Array) -> Array:
    return np.exp(-np.minimum(distances**2, 30))
