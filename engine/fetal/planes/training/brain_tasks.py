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
from sonostream.engine.fetal.planes.training.augmentation import augmented, log_uniform, mirrors, shadowed
from sonostream.engine.fetal.planes.training.examples import LabelledPlane
from sonostream.engine.fetal.planes.training.trainer import PlaneMixture
from sonostream.engine.fetal.planes.training.warps import Fold, Stretch

_FACTORS = {"cerebellum": (0.7, 1.2), "cisterna_magna": (0.5, 3.0), "atrium": (0.7, 3.6), "cavum": (0.7, 2.2)}
_WIDEST = {"cerebellum": 1.35, "cisterna_magna": 0.7, "atrium": 0.8, "cavum": 0.55}  # In the skull's short radius.
_STANDARD_VIEWS = VIEWS[:3]


def _random_stretch(rng: np.random.Generator, skull: Ellipse, structure: str, calipers: Array) -> Stretch:
    radius = float(skull.radii[1])
    width = float(np.linalg.norm(calipers[1] - calipers[0]))
    factor = min(rng.uniform(*_FACTORS[structure]), max(_WIDEST[structure] * radius / width, 1))
    band = rng.uniform(0.7, 1.2) if rng.random() < 0.6 else rng.uniform(1.2, 2.2)
    return Stretch(
        calipers=calipers,
        factor=factor,
        band=band,
        squeeze=radius * log_uniform(rng, 0.3, 4),
        length=radius * log_uniform(rng, 0.35, 3),
    )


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
        real = [p for p in planes if p.skull and not p.simulated]
        self._mixture = PlaneMixture(
            (0.32, [p for p in real if p.source == "ventricles"]),
            (0.22, [p for p in real if p.view == "transcerebellar"]),
            (0.13, [p for p in real if p.source == "planes" and p.is_head and p.view != "transcerebellar"]),
            (0.13, [p for p in real if p.source == "heads"]),
            (0.24, [p for p in real if p.source == "planes" and not p.is_head]),
            (0.05, [p for p in real if p.source != "planes" and not p.is_head]),
            (0.33, [p for p in planes if p.skull and p.simulated]),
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
        unplaced: set[str] = set()
        if calipers and not plane.simulated and rng.random() < 0.45:
            structure = "atrium" if "atrium" in calipers and rng.random() < 0.8 else rng.choice(sorted(calipers))
            stretch = _random_stretch(rng, skull, structure, calipers[structure][0])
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
        if rng.random() < 0.35:
            through = rng.normal(0, 35, 2)
            crop = shadowed(crop, rng, through, rotation(rng.uniform(0, np.pi))[0], rng.uniform(6, 24))

        places, angles, shown, weights = self._structure_targets(plane, window, calipers)
        places[[structure in unplaced for structure in SLOTS]] = 0
        if askew:
            places[-2:] = 0
            weights[-2:] = 0
        views = np.array([view == plane.view if plane.view else view in _STANDARD_VIEWS for view in VIEWS])
        midline = np.zeros(2)
        if plane.is_head and plane.view != "other" and (plane.calipers or skull.radii[1] < 0.88 * skull.radii[0]):
            along = skull.axes[0]
            if "cavum" in calipers and skull.radii[1] > 0.88 * skull.radii[0]:
                along = calipers["cavum"][0].mean(axis=0) - skull.centre
            if "cerebellum" in calipers:
                along = perpendicular(calipers["cerebellum"][0][1] - calipers["cerebellum"][0][0])
            midline = _double_angle(along @ np.linalg.inv(window.steps) / BRAIN_SHAPE[::-1])
        return augmented(crop, rng, blur=3), places, angles, shown, weights, views, midline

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
                (0.68, [p for p in labelled if not p.simulated]), (0.32, [p for p in labelled if p.simulated])
            )

    def example(self, rng: np.random.Generator) -> Sequence[Array]:
        index = int(rng.choice(len(STRUCTURES), p=[0.28, 0.14, 0.42, 0.16]))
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
            stretch = _random_stretch(rng, skull, structure, ends)
            ends = stretch.stretched_calipers
        width = np.linalg.norm(ends[1] - ends[0])
        centre = (
            ends.mean(axis=0)
            + rng.normal(0, 0.03 * skull.radii[1], 2)
            + rng.normal(0, 0.05 * width) * unit(ends[1] - ends[0])
        )
        direction = unit(ends[1] - ends[0]) @ rotation(rng.normal(0, 0.1))
        sized = replace(skull, radii=skull.radii * np.exp(rng.normal(0, 0.08) + rng.normal(0, 0.05, 2)))
        window = edge_window(sized, structure, centre, direction)
        shear = np.array([[1, 0], [rng.normal(0, 0.05), 1]])
        window = replace(window, steps=shear @ mirrors(rng) @ window.steps)
        points = window.from_picture(ends)
        edges = np.sort(points[:, 1])

        crop = _cut(plane, window, fold, stretch)
        seen = bool(np.abs(edges).max() < EDGE_SHAPE[0] / 2 - 1)
        chance = rng.random()
        if chance < 0.07:
            crop = self._elsewhere(rng, skull, window, plane)
            seen = False
        elif chance < 0.15:
            crop = self._without_edge(rng, crop, edges)
            seen = False
        elif chance < 0.45:
            through = points[rng.integers(2)] + rng.normal(0, 8, 2)
            crop = shadowed(crop, rng, through, rotation(rng.uniform(0, np.pi))[0], rng.uniform(8, 30))

        rows = cell_offsets(EDGE_SHAPE)[:, 0, 1]
        nearness = np.exp(-np.square(rows - edges[:, None]) / (2 * 0.8**2))
        target = nearness / (nearness.sum(axis=1, keepdims=True) + 1e-6)
        if not seen:
            target[:] = 0
        return augmented(crop, rng, blur=4.5, text=0.05), np.array(index), target, np.array(seen)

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
