"""Chooses the cerebellum's plane. Its diameter is its greatest width, so a plane above or below that reads short."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from sonostream.engine.fetal.agreement import agreed_values, is_shown, projected
from sonostream.engine.fetal.anatomy import CEREBELLUM
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.pictures import STRUCTURES, ReadPicture, view_quality

_SHIFTS = (-0.02, 0.02, -0.04, 0.04)  # Head lengths, to the parallel planes.
_FIRM_VIEW = 0.9
_EXPECTED_WIDTH = 0.12  # As a share. The detector's own size is about so rough.
_SAME_WIDTH = 0.06


class _Cut(NamedTuple):
    """A plane's picture, and the width on it, or 0."""

    picture: ReadPicture
    width_mm: float


def widest_picture(box: Box, head: Box, read: Callable[[Box], ReadPicture]) -> ReadPicture:
    """The picture with the greatest width that the detector or another plane bears out, or else one with no width.

    box: the detector's. Its own plane is enough if that is a good view, with the width that the detector expects.
    read: cuts and reads a box's plane.
    """

    def cut(shift: float) -> _Cut:
        picture = read(replace(box, centre=box.centre + shift * head.size * box.axes[2]))
        values = agreed_values(CEREBELLUM, projected(box, picture), picture, head)
        return _Cut(picture, values[0].value_mm if values else 0.0)

    own = cut(0)
    is_expected = abs(own.width_mm - box.size) < _EXPECTED_WIDTH * box.size
    if is_expected and view_quality(CEREBELLUM, own.picture.reading.views) > _FIRM_VIEW:
        return own.picture
    cuts = [own, *map(cut, _SHIFTS)]
    for one in sorted(cuts, key=lambda one: -one.width_mm):
        witnesses_mm = [box.size, *(other.width_mm for other in cuts if other is not one)]
        if any(abs(one.width_mm - width_mm) < _SAME_WIDTH * one.width_mm for width_mm in witnesses_mm):
            return one.picture
    showing = [one for one in cuts[:3] if is_shown(CEREBELLUM, projected(box, one.picture), one.picture, head)]
    return _without_width((showing or cuts)[0].picture)


def _without_width(picture: ReadPicture) -> ReadPicture:
    structures = dict(picture.reading.structures)
    name = STRUCTURES[CEREBELLUM]
    structures[name] = tuple(replace(one, width=None) for one in structures[name])
    return replace(picture, reading=replace(picture.reading, structures=structures))
