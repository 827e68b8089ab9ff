"""Errors against annotations: the paper's equation 18, and those of the plane and the calipers."""

from collections import Counter, defaultdict

import numpy as np

from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD
from sonostream.engine.fetal.boxes import Annotation
from sonostream.engine.fetal.findings import Findings


class FetalScore:
    """A mirrored axis is no error, and either of a pair may be the one found."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._errors: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, result: Findings, annotation: Annotation, circumference_mm: float | None = None) -> None:
        for key, finding in result.findings.items():
            truths, errors = annotation.get(key), self._errors[key]
            self._counts[key].update(annotated=int(bool(truths)), found=int(bool(truths and finding.found)))
            if not (truths and finding.center_mm and finding.axes):
                continue
            centre, axes = np.array(finding.center_mm), np.array(finding.axes)
            truth = min(truths, key=lambda box: float(np.linalg.norm(box.centre - centre)))
            cosines = np.minimum(np.abs(np.sum(axes * truth.axes, axis=1)), 1)
            errors["position_mm"].append(float(np.linalg.norm(truth.centre - centre)))
            errors["orientation_deg"].append(float(np.degrees(np.arccos(np.clip((cosines.sum() - 1) / 2, -1, 1)))))
            errors["plane_mm"].append(abs(float((truth.centre - centre) @ axes[2])))
            errors["plane_deg"].append(float(np.degrees(np.arccos(cosines[2]))))
            if finding.calipers_mm and finding.value_mm:
                errors["scale_mm"].append(abs(float(np.linalg.norm(np.subtract(*finding.calipers_mm))) - truth.size))
                if key == HEAD and circumference_mm:
                    errors["circumference_mm"].append(abs(finding.value_mm - circumference_mm))

    def summary(self) -> dict[str, dict[str, object]]:
        """Counts, then each error's mean, standard deviation and worst."""
        return {
            key: {
                **self._counts[key],
                "measured": len(self._errors[key].get("scale_mm", ())),
                **{
                    name: {
                        label: round(float(f(values)), 2)
                        for label, f in (("mean", np.mean), ("sd", np.std), ("worst", np.max))
                    }  # type: ignore[operator]
                    for name, values in self._errors[key].items()
                },
            }
            for key in ANATOMIES
            if key in self._counts
        }
