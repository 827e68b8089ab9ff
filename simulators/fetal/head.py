"""Paints a fetal head. Lengths are in head lengths, from the centre of the transthalamic plane."""

from collections.abc import Collection

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.boxes import Annotation, Box
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.simulators.fetal.canvas import WHOLE, HeadCanvas, Shape, blend, coarse_noise, ellipsoid_distance
from sonostream.simulators.fetal.cerebrum import FRONT, TOP, Cerebrum
from sonostream.simulators.fetal.fossa import RIGHT, Fossa
from sonostream.simulators.fetal.proportions import Sizes, Variety
from sonostream.simulators.fetal.stripping import strip
from sonostream.simulators.fetal.tissues import Tissues

PLANES = {"transthalamic": "head", "transventricular": "lateral_ventricles", "transcerebellar": "cerebellum"}
"""The standard planes, each with the anatomy whose box lies in it."""
MAY_BE_ABSENT = ("cerebellum", "cisterna_magna", "cavum", "vermis", "corpus_callosum")
"""The anatomies that a head can be made without."""


class Head:
    """A painted head and its truth.

    annotation: the true boxes, without any anatomy that was left out.
    outlines: for each standard plane, (n, 3) points around the skull's outer edge.
    circumference: that of the ellipse through the transthalamic outline.
    """

    def __init__(self, sizes: Sizes, draw: Variety, step: float, absent: Collection[str], stripped: bool) -> None:
        self.is_stripped = stripped
        self.canvas = HeadCanvas(step)
        self.annotation = Annotation()
        self._draw = draw
        self._thickness = draw(0.018, 0.032, wild=(0.012, 0.045)) + 0.35 / sizes.length
        self._half_width = sizes.width / sizes.length / 2 - self._thickness
        self._tissues = Tissues.random(draw)
        self._noise = coarse_noise(draw.rng, self.canvas.shape, 0.16 / step)

        cerebrum = Cerebrum(self.canvas, sizes, draw, self._tissues, absent)
        fossa = Fossa(self.canvas, sizes, draw, cerebrum.cavum_centre, absent)
        vault = self._vault()
        rounding = draw(0.12, 0.24, wild=(0.01, 0.24))
        cavity = blend(vault, fossa.distance, rounding / 4 if fossa.is_crowded else rounding)
        self._paint_body(cavity)
        if not draw.odd(0.04):  # An empty skull teaches that nothing may be filled in from the prior.
            cerebrum.paint(vault, cavity, fossa, self._half_width)
            self.annotation |= cerebrum.annotation
            if not draw.odd(0.02) and "cerebellum" not in absent:
                self.annotation |= fossa.paint(self._tissues, cavity)
        self._paint_skull(cavity)
        if stripped:
            strip(self.canvas, draw, cavity, self._thickness)

        ellipse = Ellipse.fit(self._outline(cavity, np.zeros(3), TOP)[:, :2])
        assert ellipse is not None
        self.circumference = ellipse.perimeter
        centre = np.append(ellipse.centre, 0)
        half_length = ellipse.radii[0] * FRONT
        self.annotation = {
            "head": [Box.from_calipers(centre - half_length, centre + half_length, TOP)]
        } | self.annotation
        self.outlines = {}
        for plane, key in PLANES.items():
            for box in self.annotation.get(key, [])[:1]:
                self.outlines[plane] = self._outline(cavity, box.centre, box.axes[2])

    def _vault(self) -> Array:
        """The distance to the inside of the skull above the tentorium."""
        draw = self._draw
        x, y, z = self.canvas.offsets(WHOLE, (0, 0, 0))
        top = draw(0.37, 0.44, wild=(0.33, 0.48))
        bottom = draw(0.32, 0.4, wild=(0.28, 0.42))
        squareness = np.float32(draw(0.1, 0.5)) * y * y + np.float32(draw(0.0, 0.6)) * z * z
        narrowing = 1 + np.float32(draw(0.03, 0.24, wild=(0, 0.3))) * y - squareness
        height = np.where(z > 0, z * (1 + np.float32(draw(0.05, 0.3)) * y), z * np.float32(top / bottom))
        dome = ellipsoid_distance([x * narrowing, y, height], (self._half_width, 0.5 - self._thickness, top))
        # The floor steps down from the frontal lobes to the temporal ones, and rises over the cerebellum.
        temporal = np.interp(y, (-0.5, -0.2, 0.02, 0.15, 0.25), (0, 0.07, 0.13, 0.11, 0))
        temporal = temporal * (np.abs(x) / 0.16).clip(0.25, 1)
        floor = -(draw(0.11, 0.17) + temporal * draw(0.7, 1.2)).astype(np.float32)
        bumps = np.float32(draw(0.001, 0.004, wild=(0, 0.008))) * self._noise
        return -blend(-dome, z - floor, 0.08) + bumps

    def _paint_body(self, cavity: Array) -> None:
        """The scalp, face and neck, and the fluid inside the skull."""
        canvas = self.canvas
        draw = self._draw
        scalp = self._thickness + draw(0.012, 0.035, wild=(0, 0.05))
        skin = cavity - np.float32(scalp)
        canvas.grey[:] = draw(0.22, 0.42, wild=(0.1, 0.55)) * (1 + np.float32(0.25) * self._noise)
        if not draw.odd(0.45):
            face = canvas.ellipsoid((0, 0.24, -0.36), (0.26, 0.24, 0.27))
            neck = canvas.tube([(0, -0.12, -0.3), (0, -0.13, -0.5)], (0.25, 0.19))
            for window, distance in (face, neck):
                skin[window] = np.minimum(skin[window], distance)
            for side in (-1, 1):
                eye = canvas.ellipsoid((0.15 * side, 0.35, -0.25), (0.08, 0.08, 0.075))
                canvas.paint(eye, self._tissues.fluid)
                canvas.outline(eye, 0.6, 0.025)
            canvas.paint(canvas.ellipsoid((0, 0.33, -0.43), (0.13, 0.12, 0.03)), draw(0.5, 0.9))  # The palate.
        canvas.cover = canvas.inside(skin)
        around_stem = np.exp(-((canvas.x / 0.2) ** 2)) * np.exp(-(((canvas.y + 0.08) / 0.16) ** 2))
        around_stem = around_stem * np.exp(-(((canvas.z + 0.06) / 0.18) ** 2))
        canvas.paint(Shape(WHOLE, cavity), self._tissues.fluid + np.float32(self._tissues.cisterns) * around_stem)

    def _paint_skull(self, cavity: Array) -> None:
        """Plates of bone with sutures between them, which thin out towards the base."""
        canvas = self.canvas
        draw = self._draw
        half = np.float32(self._thickness / 2)
        shell = canvas.inside(np.abs(cavity - half) - half)
        plates = (np.abs(self._noise) * 6 + np.float32(draw(0.5, 1.0, wild=(0, 1.5)))).clip(0, 1)
        coronal = canvas.y - np.float32(draw(0.17, 0.27)) + np.float32(0.25) * canvas.z
        lambdoid = canvas.y + np.float32(draw(0.33, 0.41)) - np.float32(0.4) * canvas.z
        sutures = np.maximum(canvas.sheet(coronal, 0.015), canvas.sheet(lambdoid, 0.015))
        sutures = np.maximum(sutures, canvas.sheet(canvas.x, 0.02) * (canvas.z > -0.08))
        plates *= 1 - np.float32(min(draw(0.3, 0.9, wild=(-0.6, 1)), 1)) * sutures
        levels = (draw(0.2, 0.6, wild=(-0.5, 1)), draw(0.9, 1.2, wild=(-0.3, 1.4)), 1)
        base = np.minimum(np.interp(canvas.z, (-0.5, -0.3, -0.12), levels), 1).astype(np.float32)
        canvas.bone = shell * plates * base

    def _outline(self, cavity: Array, point: Array, normal: Array) -> Array:
        """Points around the skull's outer edge, in a plane that holds the head's side-to-side axis."""
        angles = np.linspace(0, 2 * np.pi, 72, endpoint=False)
        rays = np.outer(np.cos(angles), RIGHT) + np.outer(np.sin(angles), np.cross(normal, RIGHT))
        start = normal * (point @ normal)
        return np.asarray(start + rays * self.canvas.first_crossing(cavity, start, rays, self._thickness)[:, None])
