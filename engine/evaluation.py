"""Scores a tracked sweep's maps and its surface against the bone's CT."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

from sonostream.engine.arrays import Array, one_per_cell, transform_points
from sonostream.engine.bone.models import BoneModel
from sonostream.engine.bone.outline import Outline
from sonostream.engine.bone.scoring import TOLERANCE_MM, MapScore
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.engine.geometry.slicing import first_hits
from sonostream.engine.mesh import Mesh
from sonostream.engine.pipeline import Pipeline
from sonostream.engine.volume.ridge import THRESHOLD, ridge_surface

STRAY_MM = 2.0
_FACING_COSINE = 0.5


def score_against_ct(frames: Iterable[Frame], config: Config, model: BoneModel, ct: Mesh) -> dict[str, float]:
    """Reconstruct a sweep, and score its maps and its surface. A scan line's truth is where it first meets the CT.

    ct: in the reference frame.
    """
    pipeline = Pipeline(config, model)
    score = MapScore()
    seen = [np.empty((0, 3))]
    for frame in frames:
        result = pipeline.process(frame)
        if result.fate != "compounded" or result.map is None or result.image_to_reference is None:
            continue
        region = result.map.grid.region
        lines = region.box[2] - region.box[0]
        (along,), (cosine,) = first_hits(ct, result.image_to_reference, region, lines)
        x, y = region.to_pixels((np.arange(lines) + 0.5) / lines, along)
        shown = region.in_box(x, y)
        outline = Outline(x, np.where(shown, y, np.nan), shown & (cosine > _FACING_COSINE))
        score.add(result.map.on_pixels(), outline, result.map.grid.pixel_mm)
        seen.append(transform_points(result.image_to_reference, np.column_stack([x, y, 0 * x])[outline.facing][::4]))
        if len(seen) > 2000:  # Thinned, so that memory follows the bone's area.
            points = np.concatenate(seen)
            seen = [points[one_per_cell(points, 0.25)] if len(points) else points]
    if not pipeline.compounded:
        raise SonostreamError(f"No frame could be placed. {' '.join(pipeline.problems.values())}")
    if not score.wanted:
        raise SonostreamError(
            "No frame meets the CT. Give its registration (--ct-transform). A mesh without SPACE=RAS is taken as LPS."
        )
    bone = pipeline.volume.snapshot()
    if not (bone.voxels > THRESHOLD).any():
        return score.summary() | {"surface_coverage": 0.0}
    return score.summary() | _surface_scores(ridge_surface(bone), ct, np.concatenate(seen))


def _surface_scores(surface: Mesh, ct: Mesh, seen_mm: Array) -> dict[str, float]:
    """How far a surface lies from the CT, and how much it covers of `seen_mm`, the points that faced the probe."""
    rng = np.random.default_rng(0)
    points, truth = (mesh.sampled(int(np.clip(50 * mesh.area_mm2, 2e5, 4e6)), rng)[0] for mesh in (surface, ct))
    errors = KDTree(truth).query(points[:: len(points) // 40_000])[0]
    return {
        "surface_error_mm": round(float(errors.mean()), 3),
        "surface_stray": round(float(np.mean(errors > STRAY_MM)), 3),
        "surface_coverage": round(float(np.mean(KDTree(points).query(seen_mm)[0] <= TOLERANCE_MM)), 3),
    }
