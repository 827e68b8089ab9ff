"""The ways in which a sweep may be expected to go on, and how far a step strays from them."""

import math

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.tracking.readings import PointMm

Footprint = tuple[PointMm, ...]
"""Three points of an image in the reference frame, in millimetres. A turn moves them as a shift does."""

_DEPTH_WEIGHT = 2.0  # A probe rests on the skin, so it seldom moves along its beam, and an error there lifts the bone.


def off_course_mm(footprint: Footprint, last: Footprint, behind: Footprint) -> float:
    """How far a frame lies from the nearer of two rays that start at the last frame.

    One goes on as the probe came from `behind`. The other goes straight out of the image's plane, on the side to which
    the probe was heading, or on either side if `behind` is empty. Straying in depth counts double.
    """
    start = np.array(last)
    step = np.array(footprint) - start
    normal = np.tile(_normal(last), (len(last), 1))
    beam = start[1:].mean(axis=0) - start[0]
    beam /= max(float(np.linalg.norm(beam)), 1e-12)
    if behind:
        heading = start - np.array(behind)
        rays = (heading, math.copysign(1, np.vdot(heading, normal)) * normal)
    else:
        rays = (normal, -normal)
    return min(_off_ray_mm(step, ray, beam) for ray in rays)


def turn_deg(footprint: Footprint, last: Footprint) -> float:
    """The angle between two frames' planes."""
    first = _normal(footprint)
    second = _normal(last)
    return math.degrees(math.atan2(np.linalg.norm(np.cross(first, second)), first @ second))


def _normal(footprint: Footprint) -> Array:
    centre, left, right = np.array(footprint)
    return np.cross(left - centre, right - centre)


def _off_ray_mm(step: Array, direction: Array, beam: Array) -> float:
    along = max(float(np.vdot(step, direction)), 0) / max(float(np.vdot(direction, direction)), 1e-12)
    stray = step - along * direction
    stray += (_DEPTH_WEIGHT - 1) * np.outer(stray @ beam, beam)
    return float(np.linalg.norm(stray, axis=1).max())
