"""Annotated volumes, and boxes drawn around their anatomies."""

from dataclasses import dataclass, field

import numpy as np

from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.boxes import Annotation, Box, as_seen_from
from sonostream.engine.fetal.sampling import Pyramid


@dataclass
class Example:
    """An anatomy that is not annotated is taken to be absent or hidden.

    proposals: the trees' boxes for the head.
    """

    pyramid: Pyramid
    annotation: Annotation
    proposals: list[Box] = field(default_factory=list)

    def is_wrong(self, box: Box) -> bool:
        """Whether it is too far from the head for refinement to reach."""
        return not any(
            np.linalg.norm(box.centre - head.centre) < 0.22 * head.size
            and box.angle_deg(head) < 55
            and abs(np.log(box.size / head.size)) < 0.35
            for head in self.annotation.get(HEAD, ())
        )

    def view(self, rng: np.random.Generator) -> tuple[Box, dict[str, Box]]:
        """The head, mirrored half of the time, and each anatomy as seen from it."""
        (head,) = self.annotation[HEAD]
        head = head.mirrored() if rng.random() < 0.5 else head
        return head, {key: box for key in self.annotation if (box := as_seen_from(head, key, self.annotation))}


def shaken(box: Box, unit: float, rng: np.random.Generator, shift: float, size: float, turn_deg: float) -> Box:
    """The arguments are standard deviations: per axis, in `unit`; of the log of the size; and per axis."""
    return box.stepped(rng.normal(size=7) * np.repeat([shift, size, np.radians(turn_deg)], [3, 1, 3]), unit)


def as_found(box: Box, head_mm: float, rng: np.random.Generator) -> Box:
    """With about the error that detection leaves."""
    return shaken(box, head_mm, rng, 0.02, 0.04, 4)
