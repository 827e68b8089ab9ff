"""Paints a fetal head. Lengths are in head lengths, from the centre of the transthalamic plane."""

from dataclasses import replace

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.boxes import Annotation, Box
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.simulators.fetal.canvas import WHOLE, Canvas, Shape, blend, coarse_noise, ellipsoid_distance
from sonostream.simulators.fetal.proportions import Sizes, Variety

_TOP = np.array([0.0, 0, 1])


class Head:
    """annotation: the true boxes, without any anatomy that was left out. outline: the skull's outer ellipse."""

    def __init__(self, sizes: Sizes, draw: Variety, step: float) -> None:
        self.canvas, self.annotation = Canvas(step), Annotation()
        self._sizes, self._draw = sizes, draw
        self._age = (sizes.weeks - 13) / 22
        self._skull = draw(0.018, 0.032, 0.012, 0.045) + 0.35 / sizes.length
        self._half_width = sizes.width / sizes.length / 2 - self._skull
        self._fluid, self._brain = draw(0.01, 0.08, 0, 0.14), draw(0.12, 0.26, 0.12, 0.5)
        self._rims = 0.0 if draw.odd(0.3) else draw(0.35, 0.65, 0.1, 0.7)
        self._noise = coarse_noise(draw.rng, self.canvas.shape, 0.16 / step)
        self._place_cerebellum()
        vault = self._vault()
        cavity = blend(vault, self._fossa, draw(0.05, 0.16, 0.01, 0.2))
        self._paint_body(cavity)
        if not draw.odd(0.04):  # An empty skull teaches that nothing may be filled in from the prior.
            self._paint_cerebrum(vault, cavity)
            self._paint_centre()
            if not draw.odd(0.04):
                self._paint_ventricles()
            if not draw.odd(0.04):
                self._paint_cerebellum(cavity)
        self._paint_skull(cavity)

    def _place_cerebellum(self) -> None:
        draw, canvas, sizes = self._draw, self.canvas, self._sizes
        width, gap = sizes.cerebellum / sizes.length, sizes.cisterna_magna / sizes.length
        tilt = np.radians(draw(24, 32))
        self._forward = np.array([0, np.cos(tilt), np.sin(tilt)])
        self._normal = np.cross([1, 0, 0], self._forward)
        self._centre = np.array([0, -draw(0.19, 0.25, 0.15, 0.3), -draw(0.19, 0.24, 0.16, 0.33)])
        self._centre += 0.3 * (gap - 0.07) * self._forward
        lobe = width * np.array(
            [draw(0.23, 0.29, 0.22, 0.36), draw(0.2, 0.26, 0.19, 0.32), draw(0.17, 0.23, 0.16, 0.34)]
        )
        vermis = width * np.array(
            [draw(0.12, 0.17, 0.1, 0.3), draw(0.16, 0.23, 0.16, 0.3), draw(0.2, 0.27, 0.18, 0.42)]
        )
        behind = width * draw(0.0, 0.05) * (4 if draw.odd(0.15) else 1)  # Far behind makes a banana.
        window = canvas.window(self._centre[None], width / 2 + 0.12)
        u, v, w = canvas.offsets(window, self._centre, tilt)
        lobes = ellipsoid_distance([np.abs(u) - np.float32(width / 2 - lobe[0]), v, w], lobe)
        self._vermis = Shape(window, ellipsoid_distance([u, v + np.float32(behind), w], vermis))
        self._cerebellum = Shape(window, np.minimum(lobes, self._vermis.distance))
        self._vermis_back = self._centre - (behind + vermis[1]) * self._forward

        gap *= draw(0.1, 0.6) if draw.odd(0.15) else 1  # A crowded fossa.
        back, front = behind + vermis[1] + gap, lobe[1] + 0.12
        radii = (width / 2 + draw(0.03, 0.06, 0.0, 0.08), (back + front) / 2, vermis[2] + draw(0.03, 0.07, 0, 0.07))
        self._fossa = ellipsoid_distance(
            canvas.offsets(WHOLE, self._centre + (front - back) / 2 * self._forward, tilt), radii
        )
        self._fossa[window] = np.minimum(self._fossa[window], self._cerebellum.distance - np.float32(0.012))
        self._stem = [
            (0, -0.02, -0.02),
            self._centre + (vermis[1] + 0.05) * self._forward,
            self._centre + np.array([0, draw(0.03, 0.1), -draw(0.2, 0.3)]),
        ]
        canal = canvas.tube(self._stem, (0.08, 0.085, 0.055))
        self._fossa[canal.window] = np.minimum(self._fossa[canal.window], canal.distance)

    def _vault(self) -> Array:
        draw, (x, y, z) = self._draw, (self.canvas.x, self.canvas.y, self.canvas.z)
        top, bottom = draw(0.37, 0.44, 0.33, 0.48), draw(0.32, 0.4, 0.28, 0.42)
        squareness = np.float32(draw(0.1, 0.5)) * y * y + np.float32(draw(0.0, 0.6)) * z * z
        narrowing = 1 + np.float32(draw(0.03, 0.24, 0, 0.3)) * y - squareness
        height = np.where(z > 0, z * (1 + np.float32(draw(0.05, 0.3)) * y), z * np.float32(top / bottom))
        dome = ellipsoid_distance([x * narrowing, y, height], (self._half_width, 0.5 - self._skull, top))
        # The floor steps down from the frontal lobes to the temporal ones, and rises over the cerebellum.
        temporal = np.interp(y, (-0.5, -0.2, 0.02, 0.15, 0.25), (0, 0.07, 0.13, 0.11, 0)) * (np.abs(x) / 0.16).clip(
            0.25, 1
        )
        floor = -(draw(0.11, 0.17) + temporal * draw(0.7, 1.2)).astype(np.float32)
        return -blend(-dome, z - floor, 0.08) + np.float32(draw(0.001, 0.004, 0, 0.008)) * self._noise

    def _paint_body(self, cavity: Array) -> None:
        canvas, draw = self.canvas, self._draw
        skin = cavity - np.float32(self._skull + draw(0.012, 0.035, 0, 0.05))
        bare = draw.odd(0.45)
        for part in (
            ()
            if bare
            else (
                canvas.ellipsoid((0, 0.24, -0.36), (0.26, 0.24, 0.27)),
                canvas.tube([(0, -0.05, -0.3), (0, -0.1, -0.52)], (0.24, 0.19)),
            )
        ):
            skin[part.window] = np.minimum(skin[part.window], part.distance)
        canvas.cover = canvas.inside(skin)
        canvas.grey[:] = draw(0.3, 0.5, 0.1, 0.55) * (1 + np.float32(0.25) * self._noise)
        if not bare:
            for side in (-1, 1):
                canvas.paint(canvas.ellipsoid((0.15 * side, 0.35, -0.25), (0.08, 0.08, 0.075)), self._fluid, 0.6, 0.025)
            canvas.paint(canvas.ellipsoid((0, 0.33, -0.43), (0.13, 0.12, 0.03)), draw(0.5, 0.9))
        cisterns = (
            np.exp(-((canvas.x / 0.2) ** 2))
            * np.exp(-(((canvas.y + 0.02) / 0.17) ** 2))
            * np.exp(-(((canvas.z + 0.08) / 0.2) ** 2))
        )
        canvas.paint(Shape(WHOLE, cavity), self._fluid + np.float32(draw(0.3, 0.6, -0.5, 0.9)) * cisterns)

    def _paint_cerebrum(self, vault: Array, cavity: Array) -> None:
        canvas, draw = self.canvas, self._draw
        x, y, z = canvas.x, canvas.y, canvas.z
        folds = coarse_noise(draw.rng, canvas.shape, 0.06 / canvas.step)
        cortex = (
            vault + np.float32(draw(0.012, 0.04, 0, 0.065)) + np.float32(0.014 * self._age**2) * np.maximum(folds, 0)
        )
        split = (
            np.minimum(np.hypot((y - 0.02) / 0.26, (z - 0.02) / 0.17) - 1, 0.3) * 0.2
        )  # Positive beyond the corpus callosum.
        cortex = np.maximum(cortex, np.minimum(np.float32(draw(0.0, 0.012, -0.01, 0.025)) - np.abs(x), split))
        cortex = np.maximum(cortex, np.float32(0.008) - self._fossa)
        depth = (0.04 + 0.08 * self._age) * draw(0.7, 1.2, 0.2, 1.2)
        gaps = [
            canvas.ellipsoid(
                (side * self._half_width * 0.95, 0.08, -0.02), (depth + 0.03, 0.11, 0.09 - 0.06 * self._age), -0.35
            )
            for side in (-1, 1)
        ]
        for gap in (*gaps, canvas.ellipsoid((0, -0.06, -0.07), (0.13, 0.15, 0.11))):
            cortex[gap.window] = np.maximum(cortex[gap.window], -gap.distance)
        grey = self._brain * (1 + np.float32(draw(0.05, 0.2, 0, 0.2)) * folds)
        grey += np.float32(draw(-0.05, 0.02) if not draw.wild else draw(-0.12, 0.25)) * canvas.sheet(cortex, 0.045)
        canvas.paint(Shape(WHOLE, cortex), grey, self._rims * draw(0.5, 1))
        if self._rims:  # Vessels and sulci.
            streaks = coarse_noise(draw.rng, canvas.shape, np.array([0.08, 0.1, 0.028]) / canvas.step)
            canvas.echo += (
                np.float32(self._rims * draw(0.15, 0.6, 0, 0.7)) * (streaks - np.float32(0.9)).clip(0, 1) * (cortex < 0)
            )
        if not draw.odd(0.3):
            falx = canvas.sheet(x, draw(0.01, 0.018, 0.01, 0.04)) * (split > 0) * (self._fossa > 0)
            tentorium = canvas.sheet(self._fossa, 0.015) * (y < -0.1) * np.float32(draw(0.4, 0.9))
            membranes = np.maximum(falx, tentorium) * (cavity < -0.015) * np.float32(draw(0.45, 0.8, 0.2, 0.8))
            np.maximum(canvas.echo, membranes, out=canvas.echo)

    def _paint_centre(self) -> None:
        canvas, draw = self.canvas, self._draw
        deep = self._brain * draw(0.7, 1.2, 0.6, 1.7)
        canvas.paint(
            canvas.tube(self._stem, (0.06, 0.062, 0.035)),
            self._brain * draw(0.6, 1.3, 0.6, 1.8),
            self._rims * draw(0.5, 1),
        )
        for side in (-1, 1):
            canvas.paint(canvas.ellipsoid((0.14 * side, 0.1, 0.02), (0.06, 0.1, 0.07)), deep)
            canvas.paint(canvas.ellipsoid((0.062 * side, -0.01, 0.005), (0.062, 0.095, 0.065)), deep, self._rims * 0.4)
        canvas.paint(
            canvas.ellipsoid((0, 0, 0), (draw(0.004, 0.012, 0.004, 0.03), 0.09, 0.06)), self._fluid, self._rims
        )
        if not draw.odd(0.2):
            canvas.paint(
                canvas.ellipsoid((0, 0.17, 0.06), (draw(0.02, 0.04), draw(0.05, 0.08), 0.05)), self._fluid, self._rims
            )

    def _paint_ventricles(self) -> None:
        canvas, draw, length = self.canvas, self._draw, self._sizes.length
        splay, offset, y, z = np.radians(draw(-5, 18)), draw(0.15, 0.2, 0.13, 0.22), -draw(0.17, 0.22), draw(0.03, 0.07)
        horns, plexus, rim = (
            draw(0.35, 0.7, 0.25, 1.1),
            0.0 if draw.odd(0.35) else draw(0.55, 0.85, 0.4, 0.9),
            self._rims * draw(0.7, 1.1),
        )
        self.annotation["lateral_ventricles"] = []
        for side, width_mm in zip((1, -1), self._sizes.atria, strict=True):
            radius, flip = width_mm / length / 2, np.array([side, 1, 1])
            atrium, along = np.array([max(offset, radius + 0.05), y, z]), np.array([-np.sin(splay), np.cos(splay), 0])
            front, back = atrium + 0.05 * along, atrium - 0.045 * along
            body = np.array([0.035 + horns * radius, 0.03, z + 0.08])
            path = (
                np.array([(0.05 + horns * radius, 0.25, 0.06), body, front, back, (atrium[0] * 0.85, -0.35, z - 0.02)])
                * flip
            )
            temporal = np.array([front, (0.24, -0.06, -0.07), (0.22, 0.06, -0.14)]) * flip
            lower = canvas.tube(temporal, np.array([0.8, 0.7 * horns, 0.4 * horns]) * radius)
            canvas.paint(lower, self._fluid, rim * 0.5)
            canvas.paint(
                canvas.tube(path, np.array([horns * 0.8, horns, 1, 1, 0.6 * horns]) * radius), self._fluid, rim, 0.011
            )
            if plexus:
                thick = min(radius * draw(0.6, 0.9), 3.4 / length)
                sag = np.array([(radius - thick) * draw(-0.8, 0.8), 0, 0])
                canvas.paint(
                    canvas.tube(
                        np.array([body, front + sag, atrium + sag + 0.4 * thick * along]) * flip,
                        np.array([0.6 * horns, 1, 1]) * thick,
                    ),
                    plexus,
                )
            across = np.cross(along, _TOP) * radius
            self.annotation["lateral_ventricles"].append(
                Box.from_calipers((atrium - across) * flip, (atrium + across) * flip, _TOP)
            )

    def _paint_cerebellum(self, cavity: Array) -> None:
        canvas, draw, window = self.canvas, self._draw, self._cerebellum.window
        grey = draw(0.17, 0.3, 0.18, 0.75) + 0.15 * self._age if self._rims else draw(0.22, 0.75)
        # The rim lies inside the outline, since the calipers go from outer edge to outer edge.
        thickness = max(draw(0.012, 0.02, 0.01, 0.035), 1.1 * canvas.step)
        canvas.paint(self._cerebellum, grey)
        canvas.paint(self._vermis, grey + draw(0.05, 0.25, -0.15, 0.3))
        rim = (
            self._rims * draw(0.5, 0.9) * canvas.sheet(self._cerebellum.distance + np.float32(thickness / 2), thickness)
        )
        canvas.grey[window] += rim * np.float32(0.6)
        canvas.echo[window] += rim * np.float32(0.5)
        half = np.array([self._sizes.cerebellum / self._sizes.length / 2, 0, 0])
        self.annotation["cerebellum"] = [Box.from_calipers(self._centre - half, self._centre + half, self._normal)]
        gap = canvas.first_crossing(cavity, self._vermis_back[None], -self._forward[None])[0]
        if gap * self._sizes.length < 1:
            return
        self.annotation["cisterna_magna"] = [
            Box.from_calipers(self._vermis_back, self._vermis_back - gap * self._forward, self._normal)
        ]

    def _paint_skull(self, cavity: Array) -> None:
        canvas, draw = self.canvas, self._draw
        shell = canvas.inside(np.abs(cavity - np.float32(self._skull / 2)) - np.float32(self._skull / 2))
        sutures = (np.abs(self._noise) * 6 + np.float32(draw(0.2, 1.0, 0, 1.5))).clip(0, 1)
        base = np.interp(canvas.z, (-0.5, -0.3, -0.12), (draw(0, 0.3, -0.5, 1), draw(0.6, 1, -0.3, 1.2), 1)).astype(
            np.float32
        )
        canvas.bone = shell * sutures * np.minimum(base, 1)
        angles = np.arange(72) * np.pi / 36
        rays = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
        outline = Ellipse.fit(rays[:, :2] * canvas.first_crossing(cavity, 0 * rays, rays, self._skull)[:, None])
        assert outline is not None
        self.outline = outline
        ends = np.outer([-1, 1], [0, outline.radii[0], 0])
        self.annotation["head"] = [
            replace(Box.from_calipers(ends[0], ends[1], _TOP), centre=np.append(outline.centre, 0))
        ]
