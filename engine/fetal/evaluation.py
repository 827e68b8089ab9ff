"""Errors against annotations: the paper's equation 18, and those of the plane and the calipers."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.boxes import Annotation, Box
from sonostream.engine.fetal.findings import Finding, Findings


@dataclass
class _AnatomyScore:
    """Counts of volumes, and each kind of error's values.

    hidden: those marked as not showing the anatomy.
    found_though_hidden: those of them in which it was found.
    """

    annotated: int = 0
    found: int = 0
    measured: int = 0
    hidden: int = 0
    found_though_hidden: int = 0
    errors: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, finding: Finding, truths: list[Box], circumference_mm: float | None) -> None:
        if not truths:
            self.hidden += 1
            self.found_though_hidden += finding.found
            return
        self.annotated += 1
        if not (finding.found and finding.center_mm and finding.axes):
            return
        self.found += 1
        centre = np.array(finding.center_mm)
        axes = np.array(finding.axes)
        truth = min(truths, key=lambda box: float(np.linalg.norm(box.centre - centre)))
        cosines = np.abs(np.sum(axes * truth.axes, axis=1))
        self.errors["position_mm"].append(float(np.linalg.norm(truth.centre - centre)))
        self.errors["orientation_deg"].append(_angle_deg((cosines.sum() - 1) / 2))
        self.errors["plane_mm"].append(abs(float((truth.centre - centre) @ axes[2])))
        self.errors["plane_deg"].append(_angle_deg(cosines[2]))
        if finding.calipers_mm and finding.value_mm:
            self.measured += 1
            length_mm = float(np.linalg.norm(np.subtract(*finding.calipers_mm)))
            self.errors["scale_mm"].append(abs(length_mm - truth.size))
            if circumference_mm:
                self.errors["circumference_mm"].append(abs(finding.value_mm - circumference_mm))

    def summary(self) -> dict[str, object]:
        summary: dict[str, object] = {name: count for name, count in vars(self).items() if name != "errors"}
        for name, values in self.errors.items():
            statistics = {"mean": np.mean(values), "sd": np.std(values), "worst": np.max(values)}
            summary[name] = {label: round(float(value), 2) for label, value in statistics.items()}
        return summary


class FetalScore:
    """The errors over many volumes. A mirrored axis is no error, and either of a pair may be the one found."""

    def __init__(self) -> None:
        self._scores: dict[str, _AnatomyScore] = defaultdict(_AnatomyScore)

    def add(self, result: Findings, annotation: Annotation, circumference_mm: float | None = None) -> None:
        """Score one answer. An anatomy that nobody looked for is left out."""
        for key, finding in result.findings.items():
            if key in annotation:
                self._scores[key].add(finding, annotation[key], circumference_mm if key == HEAD else None)

    def summary(self) -> dict[str, dict[str, object]]:
        """For each anatomy, its counts, then each error's mean, standard deviation and worst."""
        return {key: score.summary() for key, score in self._scores.items()}


def _angle_deg(cosine: float) -> float:
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))
