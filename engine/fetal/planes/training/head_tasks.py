"""What the scene network and the skull network learn from."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sonostream.engine.arrays import Array
from sonostream.engine.bone.pictures import resized
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import RAYS, SCENE_SHAPE, Window, cell_offsets, cut_rays, ray_points, rotation
from sonostream.engine.fetal.planes.head import ray_middles
from sonostream.engine.fetal.planes.training.augmentation import (
    augmented,
    drawn_on,
    in_fan,
    log_uniform,
    mirrors,
    shadowed,
    zoomed,
)
from sonostream.engine.fetal.planes.training.examples import LabelledPlane
from sonostream.engine.fetal.planes.training.trainer import PlaneMixture

_EARLY_MM = 120  # Smaller heads are few, and their skulls are faint.


class SceneTask:
    """Whole pictures and closer views, at any angle, with the head's mask where it is known."""

    batch = 32

    def __init__(self, planes: Sequence[LabelledPlane]) -> None:
        real = [p for p in planes if not p.simulated]
        outlined = [p for p in real if p.is_head and p.skull]
        others = [p for p in real if not p.is_head and p.source == "planes"]
        self._mixture = PlaneMixture(
            (0.32, outlined),
            (0.10, [p for p in outlined if p.skull and p.pixel_mm and p.skull.perimeter * p.pixel_mm < _EARLY_MM]),
            (0.12, [p for p in real if p.is_head and p.source == "planes"]),
            (0.34, others),
            (0.12, [p for p in real if not p.is_head and p.source != "planes"]),
            (0.06, [p for p in planes if p.simulated and p.exact_skull]),
        )
        self._others = PlaneMixture((1, others))

    def example(self, rng: np.random.Generator) -> Sequence[Array]:
        plane = self._mixture.draw(rng)
        window = self._window(rng, plane)
        crop = window.cut(plane.picture)
        cells = cell_offsets(SCENE_SHAPE, 4)
        mask = np.zeros(cells.shape[:2])
        is_head = plane.is_head
        if is_head and plane.skull:
            outside = plane.skull.distance(window.to_picture(cells)) / window.step
            mask = (0.5 - outside / 4).clip(0, 1)
            if rng.random() < 0.25:
                # Some scanners gave only heads. Swapping the head or its surroundings stops their look being a cue.
                is_head = rng.random() < 0.55
                other = self._others.draw(rng)
                foreign = self._window(rng, other).cut(other.picture)
                about_head = resized((rng.uniform(1.6, 3) - outside / 4).clip(0, 1).astype(np.float32), SCENE_SHAPE)
                crop += (foreign - crop) * (1 - about_head if is_head else about_head)
                if not is_head:
                    mask[:] = 0
        if outline := plane.skull if plane.is_head else self._middle(rng, plane):
            crop = self._on_screen(crop, rng, window, outline)
        if rng.random() < 0.2:
            crop = shadowed(crop, rng, rng.normal(0, 25, 2), rotation(rng.uniform(0, np.pi))[0], rng.uniform(5, 25))
        mask_known = plane.skull is not None or not is_head
        return augmented(crop, rng, blur=2, text=0.35), mask, np.array(mask_known), np.array(is_head)

    @staticmethod
    def _middle(rng: np.random.Generator, plane: LabelledPlane) -> Ellipse:
        """About where a sonographer would outline an abdomen."""
        size = np.array(plane.picture.grey.shape[::-1])
        radii = size.min() * rng.uniform(0.25, 0.45) * np.array([1, rng.uniform(0.75, 1)])
        return Ellipse(size * rng.normal(0.5, 0.05, 2), rotation(rng.uniform(0, np.pi)), radii)

    @staticmethod
    def _on_screen(crop: Array, rng: np.random.Generator, window: Window, outline: Ellipse) -> Array:
        points = window.to_picture(cell_offsets(SCENE_SHAPE))
        field = rng.random()
        if field < 0.22:
            crop = in_fan(crop, rng, window.from_picture(outline.centre), outline.radii[0] / window.step)
        elif field < 0.34:
            crop = zoomed(crop, rng, points, outline)
        return drawn_on(crop, rng, points, outline) if rng.random() < 0.1 else crop

    @staticmethod
    def _window(rng: np.random.Generator, plane: LabelledPlane) -> Window:
        size = np.array(plane.picture.grey.shape[::-1])
        centre = size * rng.normal(0.5, 0.06, 2)
        span = size.max() * log_uniform(rng, 0.85, 2)
        if rng.random() < 0.5:
            if plane.is_head and plane.skull:
                span = 2 * plane.skull.radii[0] * log_uniform(rng, 1.1, 2.2)
                centre = plane.skull.centre + span * rng.normal(0, 0.06, 2)
            elif not plane.is_head:
                span = size.max() * log_uniform(rng, 0.35, 1)
                centre = size * rng.normal(0.5, 0.1, 2)
        angle = rng.uniform(-np.pi, np.pi) if rng.random() < 0.5 else rng.normal(0, 0.1)
        stretch = np.exp(rng.normal(0, 0.06, 2))
        if rng.random() < 0.1:
            stretch *= np.array([1.0, 0.5]) ** rng.random() * 1.3
        return Window(centre, mirrors(rng) @ rotation(angle) * stretch * span / SCENE_SHAPE[0], SCENE_SHAPE)

    def loss(self, outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        maps, scores = outputs
        mask, mask_known, is_head = targets
        cells = functional.binary_cross_entropy_with_logits(maps[:, 0], mask, reduction="none").mean(dim=(1, 2))
        found = maps[:, 0].sigmoid()
        missed = (found - mask).abs().sum(dim=(1, 2)) / (found + mask + 1e-3).sum(dim=(1, 2))  # Small heads count too.
        whole = functional.binary_cross_entropy_with_logits(scores[:, 0], is_head)
        return ((4 * cells + 2 * missed * is_head) * mask_known).mean() + 0.5 * whole


class SkullTask:
    """Bands about ellipses that miss the skull by a little or a lot."""

    batch = 32

    def __init__(self, planes: Sequence[LabelledPlane]) -> None:
        heads = [p for p in planes if p.is_head and p.skull]
        self._mixture = PlaneMixture(
            (0.72, [p for p in heads if p.exact_skull and not p.simulated]),
            (0.28, [p for p in heads if p.source == "ventricles"]),
            (0.08, [p for p in heads if p.exact_skull and p.simulated]),
        )

    def example(self, rng: np.random.Generator) -> Sequence[Array]:
        plane = self._mixture.draw(rng)
        skull = plane.skull
        assert skull is not None
        miss = log_uniform(rng, 0.01, 0.09)
        rough = Ellipse(
            centre=skull.centre + rng.normal(0, miss, 2) * skull.radii.mean(),
            axes=mirrors(rng) @ skull.axes @ rotation(rng.normal(0, 3 * miss)),
            radii=skull.radii * np.exp(rng.normal(0, miss, 2) + rng.normal(0, 0.015)),
        )
        crop = cut_rays(plane.picture, rough)
        if rng.random() < 0.3:
            crop = shadowed(crop, rng, rng.uniform(-RAYS / 2, RAYS / 2, 2), np.array([1, 0]), rng.uniform(5, 25))
        if rng.random() < 0.16:
            crop = zoomed(crop, rng, ray_points(rough), skull)
        if rng.random() < 0.05:
            crop = drawn_on(crop, rng, ray_points(rough), skull)
        points, normals = ray_middles(rough)
        offsets = np.zeros(len(points))
        for _ in range(3):
            offsets -= skull.distance(points + offsets[:, None] * normals)
        return augmented(crop, rng, blur=3), 100 * offsets / rough.radii.mean(), np.array(plane.exact_skull)

    def loss(self, outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
        offsets, log_errors = outputs
        truth, exact = targets
        misses = offsets - truth
        mean = misses.mean(dim=1)
        shape = (misses - mean[:, None]).abs().mean()
        long = misses[:, [-1, 0, 15, 16]].mean(dim=1)
        short = misses[:, [7, 8, 23, 24]].mean(dim=1)
        errors = torch.stack([mean, long, short], dim=1).abs().detach()
        laplace = (errors * torch.exp(-log_errors) + log_errors).mean(dim=1)
        return shape + (mean.abs() * (0.15 + 1.35 * exact)).mean() + 0.5 * (laplace * exact).mean()
