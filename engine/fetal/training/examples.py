"""Annotated volumes, and boxes drawn around their anatomies."""

from dataclasses import dataclass

import numpy as np

from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.boxes import Annotation, Box
from sonostream.engine.fetal.sampling import Pyramid


@dataclass
class Example:
    """A volume to learn from. One whose annotation has no head holds none.

    proposals: the trees' boxes for the head, once they have searched it.
    """

    pyramid: Pyramid
    annotation: Annotation
    proposals: list[Box] | None = None

    @property
    def head(self) -> Box | None:
        return next(iter(self.annotation.get(HEAD, ())), None)

    def is_wrong(self, box: Box) -> bool:
        """Whether a box is too far from the head for refinement to reach it."""
        head = self.head
        if head is None:
            return True
        near = np.linalg.norm(box.centre - head.centre) < 0.22 * head.size
        return not (near and box.angle_deg(head) < 55 and abs(np.log(box.size / head.size)) < 0.35)

    def either_way(self, rng: np.random.Generator) -> Box:
        """The head's box, which is mirrored half of the time."""
        head = self.head
        assert head is not None
        return head.mirrored() if rng.random() < 0.5 else head


def jittered(box: Box, rng: np.random.Generator, shift: float, size: float, turn_deg: float) -> Box:
    """A box moved at random.

    The arguments are standard deviations: along each axis, of the log of the size, and about each axis.
    """
    turn = np.radians(turn_deg)
    return box.stepped(rng.normal(size=7) * (shift, shift, shift, size, turn, turn, turn), 1)


def as_found(box: Box, head_mm: float, rng: np.random.Generator) -> Box:
    """A true box, with about the error that detection leaves."""
    return jittered(box, rng, shift=0.02 * head_mm, size=0.04, turn_deg=4)
