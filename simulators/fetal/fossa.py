"""The posterior fossa: the cerebellum, its vermis, the cisterna magna and the brainstem."""

from collections.abc import Collection

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.boxes import Annotation, Box
from sonostream.simulators.fetal.canvas import WHOLE, HeadCanvas, Shape, coarse_noise, ellipsoid_distance
from sonostream.simulators.fetal.proportions import Sizes, Variety
from sonostream.simulators.fetal.tissues import Tissues

RIGHT = np.array([1.0, 0, 0])
_NARROWEST_CISTERN_MM = 1.0


class Fossa:
    """The shapes below the tentorium, in head lengths.

    centre: the cerebellum's.
    forward, normal: the transcerebellar plane's. It runs from the cerebellum to the cavum.
    distance: to the fossa's wall, over the whole canvas.
    stem: the brainstem's path, from between the thalami downwards.
    is_crowded: whether the bone lies against the cerebellum, and leaves no cisterna magna.
    """

    def __init__(
        self, canvas: HeadCanvas, sizes: Sizes, draw: Variety, cavum_centre: Array, absent: Collection[str]
    ) -> None:
        self.is_crowded = "cisterna_magna" in absent
        self._has_vermis = "vermis" not in absent
        self._canvas = canvas
        self._sizes = sizes
        self._draw = draw
        self._width = sizes.cerebellum / sizes.length
        gap = sizes.cisterna_magna / sizes.length

        self.centre = np.array([0, -draw(0.2, 0.26, wild=(0.15, 0.3)), -draw(0.15, 0.21, wild=(0.15, 0.33))])
        self.forward = (cavum_centre - self.centre) / np.linalg.norm(cavum_centre - self.centre)
        self.normal = np.cross(RIGHT, self.forward)
        self._tilt = float(np.arcsin(self.forward[2]))
        self.centre += 0.3 * (gap - 0.07) * self.forward  # A large cistern pushes the cerebellum forwards.
        self._shape_cerebellum()
        if draw.odd(0.15):  # A small fossa.
            gap *= draw(0.1, 0.6)
        if self.is_crowded:
            gap = 0.0
        self._shape_wall(gap)

    def _shape_cerebellum(self) -> None:
        draw = self._draw
        self._lobe = self._width * np.array(
            [
                draw(0.22, 0.28, wild=(0.22, 0.36)),
                draw(0.19, 0.25, wild=(0.19, 0.32)),
                draw(0.17, 0.23, wild=(0.16, 0.34)),
            ]
        )
        self._vermis_radii = self._width * np.array(
            [
                draw(0.11, 0.16, wild=(0.1, 0.3)),
                draw(0.15, 0.21, wild=(0.15, 0.3)),
                draw(0.22, 0.29, wild=(0.18, 0.42)),
            ]
        )
        self._behind = self._width * draw(0.0, 0.05)
        if draw.odd(0.15):  # A vermis far behind the hemispheres makes the banana of spina bifida.
            self._behind *= 4
        window = self._canvas.window(self.centre[None], self._width / 2 + 0.08)
        x, y, z = self._canvas.offsets(window, self.centre, self._tilt)
        lobes = ellipsoid_distance([np.abs(x) - np.float32(self._width / 2 - self._lobe[0]), y, z], self._lobe)
        self._vermis = Shape(window, ellipsoid_distance([x, y + np.float32(self._behind), z], self._vermis_radii))
        self._cerebellum = Shape(window, np.minimum(lobes, self._vermis.distance))
        if not self._has_vermis:  # A cleft of fluid parts the hemispheres.
            cleft = np.float32(0.7 * self._vermis_radii[0]) - np.abs(x)
            self._cerebellum = Shape(window, np.maximum(lobes, cleft))

    def _shape_wall(self, gap: float) -> None:
        draw = self._draw
        canvas = self._canvas
        back = self._behind + self._vermis_radii[1] + gap
        front = self._lobe[1] + 0.12
        room = 0.2 if self.is_crowded else 1.0
        radii = (
            self._width / 2 + room * draw(0.05, 0.1, wild=(0, 0.1)),
            (back + front) / 2,
            self._vermis_radii[2] + room * draw(0.03, 0.07, wild=(0, 0.07)),
        )
        middle = self.centre + (front - back) / 2 * self.forward
        self.distance = ellipsoid_distance(canvas.offsets(WHOLE, middle, self._tilt), radii)
        self.stem = [
            np.array([0, -0.04, -0.04]),
            self.centre + (self._vermis_radii[1] + 0.06) * self.forward,
            self.centre + np.array([0, draw(0.03, 0.1), -draw(0.2, 0.3)]),
        ]
        around_cerebellum = Shape(self._cerebellum.window, self._cerebellum.distance - np.float32(room * 0.012))
        for window, distance in (around_cerebellum, canvas.tube(self.stem, (0.08, 0.085, 0.055))):
            self.distance[window] = np.minimum(self.distance[window], distance)

    def paint(self, tissues: Tissues, cavity: Array) -> Annotation:
        """Paint the cerebellum, and return its boxes. cavity: the distance to the skull's inside."""
        self._paint_cerebellum(tissues)
        vermis_centre = self.centre - self._behind * self.forward
        half_width = RIGHT * self._width / 2
        half_height = self.normal * self._vermis_radii[2]
        cerebellum = Box.from_calipers(self.centre - half_width, self.centre + half_width, self.normal)
        annotation = {"cerebellum": [cerebellum]}
        if not self._has_vermis:
            return annotation
        annotation["vermis"] = [Box.from_calipers(vermis_centre - half_height, vermis_centre + half_height, RIGHT)]
        vermis_back = vermis_centre - self._vermis_radii[1] * self.forward
        (gap,) = self._canvas.first_crossing(cavity, vermis_back, -self.forward[None])
        if gap * self._sizes.length >= _NARROWEST_CISTERN_MM and not self.is_crowded:
            bone = vermis_back - gap * self.forward
            annotation["cisterna_magna"] = [Box.from_calipers(vermis_back, bone, self.normal)]
            self._paint_septa(vermis_back, bone, tissues)
        return annotation

    def _paint_cerebellum(self, tissues: Tissues) -> None:
        draw = self._draw
        canvas = self._canvas
        window, distance = self._cerebellum
        grey = draw(0.22, 0.75)
        if tissues.surfaces:
            grey = draw(0.08, 0.18, wild=(0.08, 0.7)) + 0.14 * self._sizes.maturity
        folia = coarse_noise(draw.rng, distance.shape, np.array([0.03, 0.025, 0.07]) / canvas.step)
        texture = (1 + np.float32(draw(0.1, 0.35, wild=(-0.2, 0.35))) * folia).clip(0.2)
        canvas.paint(self._cerebellum, grey * texture)
        if self._has_vermis:
            canvas.paint(self._vermis, (grey + draw(0.08, 0.28, wild=(-0.15, 0.3))) * texture)
        # The rim lies inside the outline, since the calipers go from outer edge to outer edge.
        rim = canvas.sheet(distance, draw(0.012, 0.022, wild=(0.01, 0.035)), side=-1)
        canvas.grey[window] += rim * np.float32(tissues.surfaces * draw(0.2, 0.45))
        canvas.echo[window] += rim * np.float32(tissues.surfaces * draw(0.25, 0.55))

    def _paint_septa(self, vermis_back: Array, bone: Array, tissues: Tissues) -> None:
        """The two thin walls that cross the cistern beside the midline."""
        draw = self._draw
        apart = draw(0.015, 0.035)
        window = self._canvas.window(np.array([vermis_back, bone]), 0.04)
        x, y, z = self._canvas.offsets(window, (vermis_back + bone) / 2, self._tilt)
        within = (np.abs(y) < np.linalg.norm(bone - vermis_back) / 2) & (np.abs(z) < 0.05)
        strength = np.float32(tissues.surfaces * max(draw(-0.3, 0.5), 0))
        self._canvas.outline(Shape(window, np.abs(x) - np.float32(apart)), strength * within)
