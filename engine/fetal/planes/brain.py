"""Judges the view of a head, finds its structures, and places their calipers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import (
    BRAIN_SHAPE,
    EDGE_SHAPE,
    Pyramid2D,
    Window,
    brain_window,
    cell_offsets,
    edge_window,
    normalised,
    perpendicular,
    unit,
)
from sonostream.engine.fetal.planes.results import SLOTS, STRUCTURES, VIEWS, PlaneStructure, ViewScores
from sonostream.engine.learning.runtime import Runner

_ASKEW = np.radians(18)  # A midline that is further from the crop's rows gets a second look.
_PLACE_REACH = 9  # Cells of the brain window that count as the same place.
_HINT_REACH = 12
_TELLING_ROWS = 8  # Of the edge window. In an atrium or a cisterna of mid-pregnancy they are about 2 mm.
# Added to each slot's log-odds. Many atria that show have no label, so the network doubts them all.
_SHOWN_OFFSETS = np.array([0, 0, 0, 0.6, 0.6])
_TURNED_SLOTS = [0, 1, 2, 4, 3]  # Half a turn swaps the atria.


@dataclass(frozen=True)
class BrainMaps:
    """The brain network's answer.

    places: (slot, cell) probabilities.
    angles: (slot, cell, 2) cosine and sine of twice the angle at which a structure's edges run.
    shown: each slot's probability.
    view_logits: for each of `VIEWS`.
    midline_angle: in radians from the skull's long axis, once the skull is made round.
    """

    window: Window
    places: Array
    angles: Array
    shown: Array
    view_logits: Array
    midline_angle: float

    @property
    def head_log_odds(self) -> float:
        return float(np.logaddexp.reduce(self.view_logits[:-1]) - self.view_logits[-1])

    def scores(self) -> ViewScores:
        views = dict(zip(VIEWS, softmax(self.view_logits).tolist(), strict=True))
        return ViewScores(views, {key: float(self.shown[np.equal(SLOTS, key)].max()) for key in STRUCTURES})

    def candidates(self, structure: str, near: Sequence[Array] = ()) -> list[PlaneStructure]:
        """The likeliest place in each of a structure's slots, the clearest first.

        near: if any are given, only places close to one of these points count.
        """
        cells = cell_offsets(BRAIN_SHAPE, 4).reshape(-1, 2)
        allowed = np.ones(len(cells), bool)
        if len(near):
            hints = self.window.from_picture(np.array(near, float))
            allowed = np.linalg.norm(cells[:, None] - hints, axis=2).min(axis=1) < _HINT_REACH
        found = []
        for slot in np.flatnonzero(np.equal(SLOTS, structure)):
            chances = self.places[slot] * allowed + 1e-12
            weights = chances * (np.linalg.norm(cells - cells[chances.argmax()], axis=1) < _PLACE_REACH)
            cosine, sine = weights @ self.angles[slot]
            angle = np.arctan2(sine, cosine) / 2
            edge_direction = np.array([np.cos(angle), np.sin(angle)]) @ self.window.steps
            found.append(
                PlaneStructure(
                    probability=float(self.shown[slot] * min(2 * weights.sum(), 1)),
                    centre=self.window.to_picture(weights @ cells / weights.sum()),
                    direction=unit(perpendicular(edge_direction)),
                )
            )
        return sorted(found, key=lambda place: -place.probability)


@dataclass(frozen=True)
class EdgeReading:
    """Where the calipers go.

    spread: the network's estimate of the width's standard deviation, in pixels.
    seen: the probability that both edges can be seen.
    wider: the probability that it is far wider than the calipers say: by a quarter, and by enough to matter.
    """

    calipers: Array
    spread: float
    seen: float
    wider: float


def read_brain(picture: Pyramid2D, network: Runner, skull: Ellipse) -> BrainMaps:
    """Look at a head along its ellipse's long axis, or along its midline if that is clearly another."""
    maps = _read_brain(picture, network, brain_window(skull))
    turn = maps.midline_angle
    if abs(turn) > _ASKEW:
        return replace(_read_brain(picture, network, brain_window(skull, turn)), midline_angle=turn)
    return maps


def _read_brain(picture: Pyramid2D, network: Runner, window: Window) -> BrainMaps:
    """The mean answer for the crop and for the crop turned half round."""
    crop = normalised(window.cut(picture))
    outputs = network.outputs(np.stack([crop, crop[::-1, ::-1]])[:, None])
    places, angles, shown, views, midlines = (output.astype(float) for output in outputs)
    places = softmax(places, axis=2)
    cosine, sine = midlines.mean(axis=0)
    return BrainMaps(
        window,
        places=(places[0] + places[1, _TURNED_SLOTS, ::-1]) / 2,
        angles=(angles[0] + angles[1, _TURNED_SLOTS, ::-1]) / 2,
        shown=expit((shown[0] + shown[1, _TURNED_SLOTS]) / 2 + _SHOWN_OFFSETS),
        view_logits=views.mean(axis=0),
        midline_angle=float(np.arctan2(sine, cosine) / 2),
    )


def find_edges(
    picture: Pyramid2D, network: Runner, skull: Ellipse, structure: str, place: PlaneStructure
) -> EdgeReading:
    """Read a close view of a structure in each mirror image. Where the readings differ, the spread grows."""
    window = edge_window(skull, structure, place.centre, place.direction)
    crop = normalised(window.cut(picture))
    outputs = network.outputs(np.stack([crop, crop[:, ::-1], crop[::-1], crop[::-1, ::-1]])[:, None])
    logits, seen = (output[:, STRUCTURES.index(structure)].astype(float) for output in outputs)
    readings = softmax(logits, axis=2)
    chances = np.concatenate([readings[:2], readings[2:, ::-1, ::-1]]).mean(axis=0)
    rows = cell_offsets(EDGE_SHAPE)[:, 0, 1]
    medians = np.array([np.interp(0.5, np.cumsum(edge), rows + 0.5) for edge in chances])
    deviations = (chances * np.abs(rows - medians[:, None])).sum(axis=1) * np.sqrt(np.pi / 2)
    widths = rows - rows[:, None]  # For each place of the upper edge, and of the lower.
    width = medians[1] - medians[0]
    far_wider = widths > width + max(width / 4, _TELLING_ROWS)
    return EdgeReading(
        calipers=window.to_picture(np.column_stack([np.zeros(2), medians])),
        spread=float(np.linalg.norm(deviations) * np.linalg.norm(window.steps[1])),
        seen=float(expit(seen.mean())) if width > 1 else 0.0,
        wider=float(chances[0] @ far_wider @ chances[1]),
    )
