"""A CT prepared for registration: all of it, each of its bones, and the joints between them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import Array, one_per_cell
from sonostream.engine.errors import SonostreamError
from sonostream.engine.registration.field import DistanceField
from sonostream.engine.registration.surfaces import FEWEST_POINTS, Surface

_OUTLINE_CELL_MM = 4.0
_CONTACT_MM = 5.0


class CtBone:
    """One rigid piece of a CT. picked: whether it is to be registered, or only tells of its neighbours."""

    def __init__(self, name: str, surface: Surface, picked: bool) -> None:
        self.name = name
        self.surface = surface
        self.picked = picked
        self.centre = surface.points.mean(axis=0)

    @cached_property
    def field(self) -> DistanceField:
        """Made when first needed, since a scan reaches few of a whole body's bones."""
        return DistanceField(self.surface)

    @cached_property
    def outline(self) -> Array:
        """A few of its points, spread evenly."""
        return np.asarray(self.surface.points[one_per_cell(self.surface.points, _OUTLINE_CELL_MM)])

    @cached_property
    def outline_tree(self) -> KDTree:
        return KDTree(self.outline)

    @cached_property
    def spreads_mm(self) -> Array:
        """Its standard deviations along its principal axes, from the least."""
        return np.asarray(np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(self.surface.points.T)))))


class Joint(NamedTuple):
    """Where two bones come nearest, and how far apart they are there."""

    centre: Array
    gap_mm: float


class Target:
    """A CT prepared for registration. Preparing is slow, so keep it for further scans.

    whole: all of its bone as one piece, with what a label or a region left out.
    """

    def __init__(self, surface: Surface) -> None:
        check_kind(surface, Surface, "a CT's surface, as read_ct gives")
        if len(surface.points) < FEWEST_POINTS:
            raise SonostreamError("The CT holds too little bone to register to.")
        self.bones = [CtBone(name, own, picked=True) for name, own in surface.by_bone().items()]
        if surface.rest:
            self.bones += [CtBone(name, own, picked=False) for name, own in surface.rest.by_bone().items()]
        self._surface = surface
        self._joints: dict[tuple[int, int], Joint] = {}
        if len(self.bones) == 1:
            self.whole = self.bones[0].field
        else:
            rows = surface.rows().astype(float)
            self.whole = DistanceField(Surface(rows[:, :3], rows[:, 3:]))

    @cached_property
    def picked(self) -> DistanceField:
        """The bones that are to be registered, as one piece."""
        if self._surface.rest is None:
            return self.whole
        if len(self._surface.bones) <= 1:
            return self.bones[0].field
        return DistanceField(self._surface)

    def joint(self, first: int, second: int) -> Joint:
        """The joint between two bones, by their indices."""
        pair = (min(first, second), max(first, second))
        if pair not in self._joints:
            one, other = (self.bones[index] for index in pair)
            distances, nearest = other.outline_tree.query(one.outline)
            touching = distances <= distances.min() + _CONTACT_MM
            middles = (one.outline[touching] + other.outline[nearest[touching]]) / 2
            self._joints[pair] = Joint(middles.mean(axis=0), float(distances.min()))
        return self._joints[pair]
