"""What the brain network and the edge network learn from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import (
    BRAIN_SHAPE,
    EDGE_SHAPE,
    Window,
    brain_window,
    cell_offsets,
    edge_window,
    perpendicular,
    rotation,
    unit,
)
from sonostream.engine.fetal.planes.results import SLOTS, STRUCTURES, VIEWS
from sonostream.engine.fetal.planes.training.abnormal import closing, flooded, place_of, random_stretch, without
from sonostream.engine.fetal.planes.training.augmentation import (
    augmented,
    drawn_on,
    log_uniform,
    mirrors,
    shadowed,
    zoomed,
)
from sonostream.engine.fetal.planes.training.examples import LabelledPlane
from sonostream.engine.fetal.planes.training.trainer import PlaneMixture
from sonostream.engine.fetal.planes.training.warps import Fold, Stretch

_STANDARD_VIEWS = VIEWS[:3]
_CAN_BE_MISSING = ("cerebellum", "cavum")


def _cut(plane: LabelledPlane, window: Window, *warps: Fold | Stretch | None) -> Array:
    points = window.to_picture(cell_offsets(window.shape))
    for warp in warps:
        if warp:
            points = warp.source(points)
    return plane.picture.sample(points, window.step)


def _double_angle(vector: Array) -> Array:
    angle = 2 * np.arctan2(vector[1], vector[0])
    return np.array([np.cos(angle), np.sin(angle)])


def _midline_fold(rng: np.random.Generator, plane: LabelledPlane, skull: Ellipse) -> Fold | None:
    """A fold that leaves the plane's labels true."""
    if "cerebellum" in plane.calipers:
        ends = plane.calipers["cerebellum"][0]
        return Fold(ends.mean(axis=0), unit(ends[1] - ends[0]) * rng.choice([-1, 1]))
    if "atrium" in plane.calipers:
        side = (plane.calipers["atrium"][0].mean(axis=0) - skull.centre) @ skull.axes[1]
        return Fold(skull.centre, skull.axes[1] * np.sign(side))
    return Fold(skull.centre, skull.axes[1] * rng.choice([-1, 1])) if plane.is_head else None


class BrainTask:
    """Heads at one size, and whatever looks most like a head in other pictures."""

    batch = 32

    def __init__(self, planes: Sequence[LabelledPlane]) -> None:
        real = [p for p in planes if p.skull and not p.simulated and not p.averaged]
        self._mixture = PlaneMixture(
            (0.32, [p for p in real if p.source == "ventricles"]),
            (0.22, [p for p in real if p.view == "transcerebellar"]),
            (0.16, [p for p in real if p.source == "planes" and p.view in _STANDARD_VIEWS[:2]]),
            (0.02, [p for p in real if p.view == "other"]),
            (0.16, [p for p in real if p.source == "heads"]),
            (0.24, [p for p in real if p.source == "planes" and not p.is_head]),
            (0.05, [p for p in real if p.source != "planes" and not p.is_head]),
            (0.14, [p for p in planes if p.skull and p.averaged]),
            (0.22, [p for p in planes if p.skull and p.simulated and p.view != "other"]),
            (0.18, [p for p in planes if p.skull and p.simulated and p.view == "other"]),
            (0.06, [p for p in planes if p.skull and p.source == "no cerebellum"]),
        )

    def example(self, rng: np.random.Generator) -> Sequence[Array]:
        plane = self._mixture.draw(rng)
        skull = plane.skull
        assert skull is not None
        calipers = dict(plane.calipers)
        fold = None
        if not plane.simulated and rng.random() < 0.15:
            fold = _midline_fold(rng, plane, skull)
            if fold and "atrium" in calipers:
                calipers["atrium"] = [calipers["atrium"][0], fold.mirrored(calipers["atrium"][0])]
        stretch = None
        missing = None
        unplaced: set[str] = set()
        can_be_missing = [key for key in _CAN_BE_MISSING if key in calipers]
        if can_be_missing and not fold and rng.random() < 0.16:
            missing = can_be_missing[0]
        elif "cisterna_magna" in calipers and rng.random() < 0.07:
            structure = "cisterna_magna"
            stretch = closing(rng, skull, calipers.pop(structure)[0])
            plane = replace(plane, absent=plane.absent | {structure: 1.0})
            unplaced = set(calipers)
        elif calipers and not plane.simulated and rng.random() < 0.5:
            structure = "atrium" if "atrium" in calipers and rng.random() < 0.8 else rng.choice(sorted(calipers))
            stretch = random_stretch(rng, skull, structure, calipers[structure][0])
            unplaced = calipers.keys() - {structure}

        miss = 0.035 if plane.is_head else log_uniform(rng, 0.02, 0.15)
        rough = Ellipse(
            centre=skull.centre + rng.normal(0, miss, 2) * skull.radii,
            axes=mirrors(rng) @ skull.axes,
            radii=skull.radii * np.exp(rng.normal(0, miss, 2) + rng.normal(0, miss)),
        )
        askew = rng.random() < 0.14
        window = brain_window(rough, rng.uniform(-np.pi, np.pi) if askew else rng.normal(0, 0.17))
        crop = _cut(plane, window, fold, stretch)
        if stretch:
            crop = flooded(crop, rng, window, structure, stretch)
        if missing:
            crop = without(crop, rng, plane.picture, window, skull, place_of(rng, missing, calipers[missing][0]))
            lost = [missing, "cisterna_magna"] if missing == "cerebellum" else [missing]  # It starts at the vermis.
            calipers = {key: ends for key, ends in calipers.items() if key not in lost}
            plane = replace(plane, absent=plane.absent | dict.fromkeys(lost, 1.0))
        if rng.random() < 0.07:
            crop = drawn_on(crop, rng, window.to_picture(cell_offsets(BRAIN_SHAPE)), skull)
        if not plane.calipers and rng.random() < 0.08:
            crop = zoomed(crop, rng, window.to_picture(cell_offsets(BRAIN_SHAPE)), skull)
        if rng.random() < 0.35:
            through = rng.normal(0, 35, 2)
            crop = shadowed(crop, rng, through, rotation(rng.uniform(0, np.pi))[0], rng.uniform(6, 24))

        places, angles, shown, weights = self._structure_targets(plane, window, calipers)
        places[[structure in unplaced for structure in SLOTS]] = 0
        if askew:
            places[-2:] = 0
            weights[-2:] = 0
        views = np.array([view == plane.view if plane.view else view in _STANDARD_VIEWS for view in VIEWS])
        crop = augmented(crop, rng, blur=2 if plane.simulated else 3.5, smooth=plane.averaged)
        return crop, places, angles, shown, weights, views, self._midline(plane, skull, window)

    @staticmethod
    def _midline(plane: LabelledPlane, skull: Ellipse, window: Window) -> Array:
        """The cosine and sine of twice the midline's angle in the window, or zeros where it is not known."""
        is_round = skull.radii[1] > 0.88 * skull.radii[0]
        if not plane.is_head or plane.view == "other" or (is_round and not plane.calipers):
            return np.zeros(2)
        along = skull.axes[0]
        if "cerebellum" in plane.calipers:
            ends = plane.calipers["cerebellum"][0]
            along = perpendicular(ends[1] - ends[0])
        elif "cavum" in plane.calipers and is_round:
            along = plane.calipers["cavum"][0].mean(axis=0) - skull.centre
        return _double_angle(along @ np.linalg.inv(window.steps) / BRAIN_SHAPE[::-1])

    @staticmethod
    def _structure_targets(
        plane: LabelledPlane, window: Window, calipers: dict[str, list[Array]]
    ) -> tuple[Array, Array, Array, Array]:
        """For each slot: the map of its place, its edges' angle, whether it shows, and how much that counts."""
        cells = cell_offsets(BRAIN_SHAPE, 4).reshape(-1, 2)
        places = np.zeros((len(SLOTS), len(cells)))
        angles = np.zeros((len(SLOTS), 2))
        shown = np.zeros(len(SLOTS))
        weights = np.array([plane.absent.get(structure, 0.0) if plane.is_head else 1.0 for structure in SLOTS])
        if "atrium" in calipers:
            weights[-2:] = 1
        for structure, labelled in calipers.items():
            for ends in labelled:
                centre = window.from_picture(ends.mean(axis=0))
                slot = SLOTS.index(structure)
                if structure == "atrium" and centre[1] > 0:
                    slot += 1
                nearness = np.exp(-np.square(cells - centre).sum(axis=1) / (2 * 2.5**2))
                places[slot] = nearness / (nearness.sum() + 1e-3)
                angles[slot] = _double_angle(perpendicular(ends[1] - ends[0]) @ np.linalg.inv(window.steps))
                shown[slot] = 1
                weights[slot] = 1
        return places, angles, shown, weights

    def loss(self, outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        place_logits, angle_maps, shown_logits, view_logits, midline_found = outputs
        places, angles, shown, weights, views, midline = targets
        place = functional.kl_div(place_logits.log_softmax(dim=2), places, reduction="batchmean")
        angle = ((angle_maps - angles[:, :, None]).abs().sum(dim=3) * places).sum(dim=(1, 2)).mean()
        presence = functional.binary_cross_entropy_with_logits(shown_logits, shown, weights) * len(SLOTS)
        view = -(view_logits.log_softmax(dim=1) - 30 * (1 - views)).logsumexp(dim=1).mean()
        turn = ((midline_found - midline).square().sum(dim=1) * midline.square().sum(dim=1)).mean()
        return place + angle + 0.7 * presence + 0.7 * view + turn


class EdgeTask:
    """Close views of each structure at many widths, and views in which its edges are missing."""

    batch = 48

    def __init__(self, planes: Sequence[LabelledPlane]) -> None:
        self._mixtures = {}
        for structure in STRUCTURES:
            labelled = [p for p in planes if p.skull and structure in p.calipers]
            self._mixtures[structure] = PlaneMixture(
                (0.62, [p for p in labelled if not p.simulated and not p.averaged]),
                (0.18 if structure in ("cerebellum", "cisterna_magna") else 0.06, [p for p in labelled if p.averaged]),
                (0.26, [p for p in labelled if p.simulated]),
            )

    def example(self, rng: np.random.Generator) -> Sequence[Array]:
        index = int(rng.choice(len(STRUCTURES), p=[0.26, 0.16, 0.45, 0.13]))
        structure = STRUCTURES[index]
        plane = self._mixtures[structure].draw(rng)
        skull = plane.skull
        assert skull is not None
        ends = plane.calipers[structure][rng.integers(len(plane.calipers[structure]))]
        fold = None
        if structure in ("cerebellum", "cisterna_magna") and not plane.simulated and rng.random() < 0.25:
            fold = _midline_fold(rng, plane, skull)
        stretch = None
        if rng.random() < (0.3 if plane.simulated else 0.55):
            stretch = random_stretch(rng, skull, structure, ends)
            ends = stretch.stretched_calipers
        width = np.linalg.norm(ends[1] - ends[0])
        centre = (
            ends.mean(axis=0)
            + rng.normal(0, 0.03 * skull.radii[1], 2)
            + rng.normal(0, (0.05 if rng.random() < 0.75 else 0.18) * min(width, 0.6 * skull.radii[1]))
            * unit(ends[1] - ends[0])
        )
        direction = unit(ends[1] - ends[0]) @ rotation(rng.normal(0, 0.1))
        sized = replace(skull, radii=skull.radii * np.exp(rng.normal(0.02, 0.09) + rng.normal(0, 0.06, 2)))
        window = edge_window(sized, structure, centre, direction)
        shear = np.array([[1, 0], [rng.normal(0, 0.05), 1]])
        window = replace(window, steps=shear @ mirrors(rng) @ window.steps)
        points = window.from_picture(ends)
        edges = np.sort(points[:, 1])

        crop = _cut(plane, window, fold, stretch)
        if stretch:
            crop = flooded(crop, rng, window, structure, stretch)
        seen = bool(np.abs(edges).max() < EDGE_SHAPE[0] / 2 - 1)
        chance = rng.random()
        if chance < 0.05:
            crop = self._elsewhere(rng, skull, window, plane)
            seen = False
        elif chance < 0.13:
            crop = self._without_edge(rng, crop, edges)
            seen = False
        elif chance < 0.2 and structure in _CAN_BE_MISSING:
            crop = without(crop, rng, plane.picture, window, skull, place_of(rng, structure, ends))
            seen = False
        elif chance < 0.45:
            through = points[rng.integers(2)] + rng.normal(0, 8, 2)
            crop = shadowed(crop, rng, through, rotation(rng.uniform(0, np.pi))[0], rng.uniform(8, 30))

        rows = cell_offsets(EDGE_SHAPE)[:, 0, 1]
        nearness = np.exp(-np.square(rows - edges[:, None]) / (2 * 0.8**2))
        target = nearness / (nearness.sum(axis=1, keepdims=True) + 1e-6)
        if not seen:
            target[:] = 0
        crop = augmented(crop, rng, blur=2.5 if plane.simulated else 4.5, text=0.05, smooth=plane.averaged)
        return crop, np.array(index), target, np.array(seen)

    @staticmethod
    def _elsewhere(rng: np.random.Generator, skull: Ellipse, window: Window, plane: LabelledPlane) -> Array:
        """A crop of the same head, well to one side of the structure."""
        inwards = np.sign((skull.centre - window.centre) @ skull.axes[0]) * skull.axes[0]
        move = inwards * skull.radii[0] * rng.uniform(0.5, 1.1) + rng.normal(0, 0.15 * skull.radii[1], 2)
        return replace(window, centre=window.centre + move).cut(plane.picture)

    @staticmethod
    def _without_edge(rng: np.random.Generator, crop: Array, edges: Array) -> Array:
        """The crop with everything about one edge lost, in a full shadow or in an even haze."""
        side = rng.integers(2)
        outwards = (cell_offsets(EDGE_SHAPE)[..., 1] - edges[side]) * (2 * side - 1)
        inside = rng.uniform(7, 14)
        lost = np.minimum((outwards + inside) / 4, (rng.uniform(12, 60) - outwards) / 4).clip(0, 1)
        level = crop.mean() * (rng.uniform(0, 0.15) if rng.random() < 0.6 else rng.uniform(0.3, 1.2))
        return np.asarray(crop * (1 - lost) + level * lost, np.float32)

    def loss(self, outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        index, target, seen = targets
        edge_logits, seen_logits = (output[torch.arange(len(index)), index.long()] for output in outputs)
        edges = functional.kl_div(edge_logits.log_softmax(dim=2), target, reduction="batchmean")
        return edges + functional.binary_cross_entropy_with_logits(seen_logits, seen)
