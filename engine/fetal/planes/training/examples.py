"""A labelled plane, and the split of patients into training, settings and test."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import Pyramid2D

Split = Literal["training", "settings", "test"]


@dataclass(frozen=True)
class LabelledPlane:
    """A picture with square pixels, and whatever is known about it. Positions are (x, y) in pixels.

    source: the name of its data set.
    view: one of `VIEWS`, or None for a head in a plane of unknown kind.
    skull: the skull's outer edge.
    exact_skull: whether that ellipse was drawn to measure the circumference. Others teach only shape and place.
    calipers: for each structure, the (2, 2) ends of each one that is labelled.
    absent: for the structures that it does not show, how sure that is, from 0 to 1. Others may be there unlabelled.
    """

    name: str
    source: str
    split: Split
    picture: Pyramid2D
    view: str | None
    pixel_mm: float | None = None
    skull: Ellipse | None = None
    exact_skull: bool = False
    calipers: dict[str, list[Array]] = field(default_factory=dict)
    absent: dict[str, float] = field(default_factory=dict)
    simulated: bool = False

    @property
    def averaged(self) -> bool:
        return self.source == "averaged"

    @property
    def is_head(self) -> bool:
        return self.view != "not_a_head"


def split_of(patient: str) -> Split:
    """A patient's part of the data: 70% are for training, 10% for choosing settings and 20% for the test."""
    tenth = zlib.crc32(patient.encode()) % 10
    if tenth < 7:
        return "training"
    return "settings" if tenth == 7 else "test"


def model_labels() -> dict[str, dict[str, list[Array]]]:
    """Calipers on the transcerebellar planes of FETAL_PLANES_DB, by file name, for pictures 480 pixels wide.

    They are model-labelled: a vision-language model placed them by eye, and no clinician has checked them.
    """
    stored = json.loads(Path(__file__).with_name("model_labels.json").read_text())
    return {name: {key: [np.array(ends)] for key, ends in labels.items()} for name, labels in stored.items()}
