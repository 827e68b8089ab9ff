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


@dataclass
class MapScore:
    """Each image column answers with its most probable row, if that is over one half.

    Precision is measured against the whole outline, recall against the part that faces the probe.
    """

    frames: int = 0
    columns: int = 0
    answers: int = 0
    right: int = 0
    wanted: int = 0
    found: int = 0
    band_mm: float = 0.0

    def add(self, probability: Array, outline: Outline | None, pixel_mm: tuple[float, float]) -> None:
        """probability: on the frame's pixels."""
        levels = as_bytes(probability)
        x = np.flatnonzero(levels.max(axis=0) > 127)
        answers = np.column_stack([x, first_run_middles(levels == levels.max(axis=0))[x]]) * pixel_mm
        self.frames += 1
        self.columns += levels.shape[1]
        self.answers += len(x)
        self.band_mm += float((levels > 127).sum()) * pixel_mm[1]
        if outline is not None:
            known = np.isfinite(outline.y)
            truth, facing = np.column_stack([outline.x, outline.y])[known] * pixel_mm, outline.facing[known]
            self.right += _within(answers, truth)
            self.wanted += int(facing.sum())
            self.found += _within(truth[facing], answers)

    def summary(self) -> dict[str, float]:
        precision, recall = self.right / max(self.answers, 1), self.found / max(self.wanted, 1)
        return {
            "frames": self.frames,
            "f1": round(2 * precision * recall / max(precision + recall, 1e-9), 3),
            "precision": round(precision, 3),
            "recall": round(recall, 3),
            "band_mm": round(self.band_mm / max(self.answers, 1), 2),
            "columns_called_bone": round(self.answers / max(self.columns, 1), 3),
        }


def score_maps(model: BoneModel, frames: Iterable[tuple[Array, ScanGrid, Outline | None]]) -> dict[str, float]:
    score = MapScore()
    for grey, grid, outline in frames:
        score.add(model.map(grey, grid).on_pixels(), outline, grid.pixel_mm)
    return score.summary()


def _within(points: Array, others: Array) -> int:
    return int((KDTree(others).query(points)[0] <= TOLERANCE_MM).sum()) if len(points) and len(others) else 0
