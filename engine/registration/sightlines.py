"""Where frames should have shown a registered CT's bone, and whether they did."""

from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.registration.corrections import line_starts_px, placed
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.registration.layout import BoneLayout
from sonostream.engine.registration.target import Target

_LINES = 24
_FACING_COSINE = 0.6
_SHADOW_MM = 12.0  # Bone this far above the CT's is another bone, which hides it.
_FEWEST_PER_FRAME = 2


class Sightings(NamedTuple):
    """The spots at which scan lines should have met the CT's bone squarely.

    spots: (n, 3), in the reference frame.
    missing_share: of those, the share that went unseen. It is 0 if they are too few to tell.
    """

    spots: Array
    missing_share: float


def sightings(
    target: Target, layout: BoneLayout, frames: FrameSurfaces, extent_px: Array, within_mm: float
) -> Sightings:
    """Trace a few scan lines of each frame to the CT. A spot was seen if its frame has bone `within_mm` of it."""
    (left, _), (right, bottom) = extent_px
    frame = np.repeat(np.arange(len(frames)), _LINES)
    ends_px = np.column_stack([np.tile(np.linspace(left, right, _LINES), len(frames)), np.full(len(frame), bottom)])
    poses = frames.image_to_reference[frame]
    starts = placed(poses, line_starts_px(frames, frame, ends_px))
    lengths_mm = np.linalg.norm(placed(poses, ends_px) - starts, axis=1)
    beams = (placed(poses, ends_px) - starts) / (lengths_mm[:, None] + 1e-9)
    depths_mm = np.zeros(len(frame))
    for _ in range(24):  # Each step is as long as the distance to the bone, so it cannot pass through.
        spots = starts + depths_mm[:, None] * beams
        distances_mm = layout.on(target, spots).distances_mm
        depths_mm = np.minimum(depths_mm + 0.9 * distances_mm, lengths_mm)
    hit = (distances_mm < 0.2) & (layout.on(target, spots - beams).distances_mm > _FACING_COSINE)

    same_frame = frame[hit, None] == frames.frame_of_point()
    offsets = frames.points_mm() - spots[hit, None]
    deeper_mm = np.einsum("hpd,hd->hp", offsets, beams[hit])
    apart_mm = np.linalg.norm(offsets, axis=2)
    seen = (same_frame & (apart_mm < within_mm)).any(axis=1)
    hidden = (same_frame & (deeper_mm < -_SHADOW_MM) & (apart_mm**2 - deeper_mm**2 < 2**2)).any(axis=1)
    in_view = spots[hit][~hidden]
    if len(in_view) < _FEWEST_PER_FRAME * len(frames):
        return Sightings(in_view, missing_share=0.0)
    return Sightings(in_view, missing_share=float(np.mean(~seen[~hidden])))


def bone_extent_px(frames: FrameSurfaces) -> Array:
    """Two corners of the part of the image that is known to be able to show bone."""
    if not len(frames.points_px):
        return np.zeros((2, 2))
    return np.asarray(np.percentile(frames.points_px[:: len(frames.points_px) // 5000 + 1], [0.5, 99.5], axis=0))
