"""Compares a model's readings with the labels, and calibrates its standard deviations."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sonostream.engine.fetal.planes.measure import measure_plane
from sonostream.engine.fetal.planes.model import PlaneModel
from sonostream.engine.fetal.planes.results import MEASUREMENTS, Distance, PlaneReading
from sonostream.engine.fetal.planes.training.examples import LabelledPlane


@dataclass(frozen=True)
class Comparison:
    """A label and what was measured for it, if anything. Without a pixel size, the unit is the pixel."""

    plane: LabelledPlane
    truth: float
    measured: Distance | None


def read_labelled(plane: LabelledPlane, model: PlaneModel) -> PlaneReading:
    """Measure a labelled plane as a user's picture would be, with no hint."""
    return measure_plane(plane.picture.grey, plane.pixel_mm or 1.0, model=model)


def compare(readings: Iterable[tuple[LabelledPlane, PlaneReading]]) -> dict[str, list[Comparison]]:
    """For each of `MEASUREMENTS`, every label beside the reading's clearest value."""
    comparisons = defaultdict(list)
    for plane, reading in readings:
        pixel_mm = plane.pixel_mm or 1.0
        if plane.exact_skull and plane.skull:
            ofd, bpd = 2 * plane.skull.radii
            for key, truth in (("circumference", plane.skull.perimeter), ("bpd", bpd), ("ofd", ofd)):
                measured = getattr(reading.head, key) if reading.head else None
                comparisons[key].append(Comparison(plane, truth * pixel_mm, measured))
        for key, (ends, *_) in plane.calipers.items():
            widths = [found.width for found in reading.structures[key] if found.width]
            truth = float(np.linalg.norm(ends[1] - ends[0])) * pixel_mm
            comparisons[key].append(Comparison(plane, truth, widths[0] if widths else None))
    return comparisons


def sd_factors(planes: Iterable[LabelledPlane], model: PlaneModel) -> dict[str, float]:
    """The factors that make the model's standard deviations true for these planes, which it must not have seen.

    Few planes could make a factor too small by chance, so none is under 1.
    """
    comparisons = compare((plane, read_labelled(plane, model)) for plane in planes if plane.is_head)
    factors = {}
    for key in MEASUREMENTS:
        misses = [abs(c.measured.value_mm - c.truth) / c.measured.sd_mm for c in comparisons[key] if c.measured]
        factor = np.mean(misses) * np.sqrt(np.pi / 2) * model.sd_factors[key] if misses else 1
        factors[key] = round(max(float(factor), 1.0), 2)
    return factors
