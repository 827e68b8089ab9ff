"""Scores bone maps against known outlines."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from sonostream.engine.arrays import Array
from sonostream.engine.bone.maps import as_bytes
from sonostream.engine.bone.models import BoneModel
from sonostream.engine.bone.outline import Outline, first_run_middles
from sonostream.engine.geometry.grid import ScanGrid

TOLERANCE_MM = 1.0
_LEAST_BONE_MM = 2.0  # A frame shows bone if its answers are wider than this in all.


@dataclass
class MapScore:
    """Running counts of how maps agree with outlines.

    Each image column answers with its most probable row, if that is over one half. Precision is measured against the
    whole outline, and recall against the part that faces the probe.
    """

    frames: int = 0
    frames_with_bone: int = 0
    columns: int = 0
    answers: int = 0
    right: int = 0
    wanted: int = 0
    found: int = 0
    band_mm: float = 0.0

    def add(self, probability: Array, outline: Outline | None, pixel_mm: tuple[float, float]) -> None:
        """Count one frame. probability: on its pixels. outline: None if it holds no bone."""
        levels = as_bytes(probability)
        x = np.flatnonzero(levels.max(axis=0) > 127)
        answers = np.column_stack([x, first_run_middles(levels == levels.max(axis=0))[x]]) * pixel_mm
        self.frames += 1
        if len(x) * pixel_mm[0] > _LEAST_BONE_MM:
            self.frames_with_bone += 1
        self.columns += levels.shape[1]
        self.answers += len(x)
        self.band_mm += float((levels > 127).sum()) * pixel_mm[1]
        if outline is not None:
            known = np.isfinite(outline.y)
            truth = np.column_stack([outline.x, outline.y])[known] * pixel_mm
            facing = outline.facing[known]
            self.right += _within(answers, truth)
            self.wanted += int(facing.sum())
            self.found += _within(truth[facing], answers)

    def summary(self) -> dict[str, float]:
        """The scores so far, by name."""
        precision = self.right / max(self.answers, 1)
        recall = self.found / max(self.wanted, 1)
        return {
            "frames": self.frames,
            "f1": round(2 * precision * recall / max(precision + recall, 1e-9), 3),
            "precision": round(precision, 3),
            "recall": round(recall, 3),
            "band_mm": round(self.band_mm / max(self.answers, 1), 2),
            "columns_called_bone": round(self.answers / max(self.columns, 1), 3),
            "frames_with_bone": self.frames_with_bone,
        }


def score_maps(model: BoneModel, frames: Iterable[tuple[Array, ScanGrid, Outline | None]]) -> dict[str, float]:
    """A model's scores on frames with their grids and outlines."""
    score = MapScore()
    for grey, grid, outline in frames:
        score.add(model.map(grey, grid).on_pixels(), outline, grid.pixel_mm)
    return score.summary()


def _within(points: Array, others: Array) -> int:
    """How many of the points lie near any of the others."""
    if not len(points) or not len(others):
        return 0
    distances_mm, _ = KDTree(others).query(points)
    return int((distances_mm <= TOLERANCE_MM).sum())
