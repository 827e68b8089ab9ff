"""Whether an unsegmented CT bears out the side of the bone's surface that a tip seems to be on.

A threshold gives no closed surface. It misses the wall of a canal and thin cortex, and it finds walls inside the bone,
wherever the marrow is softer than the threshold. So the nearest wall can face the wrong way.
"""

import itertools

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.navigation.ct_picture import WINDOW_HU
from sonostream.engine.volume.dense import Volume

_CORTEX_MM = 2.0
_SOFT_TISSUE_HU = 100.0
_THIN_CORTEX_HU = 130.0  # Blurred by its voxels, it stays well under the threshold for bone.
_ENCLOSED_SHARE = 0.75  # Above a flat bone, half of all directions meet it.
_DEEPEST_MARROW_MM = 30.0

_DIRECTIONS = np.array([step for step in itertools.product((-1.0, 0.0, 1.0), repeat=3) if any(step)])
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)
_RAYS_MM = _DIRECTIONS[:, None] * np.arange(3.0, 40.0, 1.5)[:, None]
"""(directions, steps, 3). They start beyond the blur of a wall that the tip is about to touch."""


def doubt_about_side(picture: Volume, tip_mm: Array, distance_mm: float) -> str:
    """Why the sign of a tip's distance cannot be vouched for, or an empty string.

    picture: the CT, as `ct_picture` makes it.
    tip_mm: (3,), in the CT.
    """
    if distance_mm < -_CORTEX_MM and _hounsfield(picture, tip_mm[None])[0] < _SOFT_TISSUE_HU:
        return "The tip is behind the bone's surface, but in soft tissue: a canal, or marrow."
    if 0 < distance_mm < _DEEPEST_MARROW_MM:
        meets_bone = _hounsfield(picture, tip_mm + _RAYS_MM).max(axis=1) > _THIN_CORTEX_HU
        if meets_bone.mean() > _ENCLOSED_SHARE:
            return "Bone lies all round the tip, so it may be in marrow, a canal or a joint. Segment the CT to tell."
    return ""


def _hounsfield(picture: Volume, points_mm: Array) -> Array:
    return np.asarray(np.interp(picture.sample(points_mm), (0, 255), WINDOW_HU))
