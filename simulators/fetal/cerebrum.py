"""The cerebrum: its mantle, the midline, the deep nuclei and the ventricles. Lengths are in head lengths."""

from collections.abc import Collection

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.boxes import Annotation, Box
from sonostream.simulators.fetal.canvas import WHOLE, HeadCanvas, Shape, coarse_noise
from sonostream.simulators.fetal.fossa import RIGHT, Fossa
from sonostream.simulators.fetal.proportions import Sizes, Variety
from sonostream.simulators.fetal.tissues import Tissues

FRONT = np.array([0.0, 1, 0])
TOP = np.array([0.0, 0, 1])
_THICKEST_PLEXUS_MM = 8.0


class Cerebrum:
    """Paints everything above the tentorium.

    cavum_centre: the point that all three standard planes pass through.
    annotation: the boxes of what has been painted.
    """

    def __init__(
        self, canvas: HeadCanvas, sizes: Sizes, draw: Variety, tissues: Tissues, absent: Collection[str]
    ) -> None:
        self._has_callosum = "corpus_callosum" not in absent
        self._has_cavum = self._has_callosum and "cavum" not in absent
        self._canvas = canvas
        self._sizes = sizes
        self._draw = draw
        self._tissues = tissues
        self.annotation = Annotation()
        # The corpus callosum is the upper half of an ellipse in the mid-sagittal plane.
        self._arch_y = draw(0.06, 0.09)
        self._arch_length = draw(0.17, 0.2) + 0.02 * sizes.maturity
        self._arch_height = draw(0.12, 0.15, wild=(0.11, 0.19))
        self._cavum_radii = np.array([draw(0.022, 0.04, wild=(0.015, 0.05)), draw(0.045, 0.065), draw(0.05, 0.065)])
        cavum_y = self._arch_y + self._arch_length - 0.03 - self._cavum_radii[1]
        self.cavum_centre = np.array([0, cavum_y, 0.015])

    def paint(self, vault: Array, cavity: Array, fossa: Fossa, half_width: float) -> None:
        """Paint it into a skull.

        vault, cavity: the distances to the skull's inside, without and with the fossa.
        half_width: the vault's.
        """
        draw = self._draw
        arch = self._arch_distance()
        if not self._has_callosum:  # The hemispheres then part right down to the third ventricle.
            arch += np.float32(0.6 * self._arch_height)
        self._paint_mantle(vault, arch, fossa, half_width)
        if not draw.odd(0.3):
            self._paint_membranes(cavity, arch, fossa)
        self._paint_nuclei(fossa)
        if not draw.odd(0.04):
            self._paint_ventricles()
        if not draw.odd(0.05) and self._has_callosum:
            self._paint_corpus_callosum(arch)
        if not draw.odd(0.15) and self._has_cavum:
            self._paint_cavum()

    def _arch_distance(self) -> Array:
        """About the distance beyond the corpus callosum, where the hemispheres part. It has no x axis."""
        canvas = self._canvas
        level = np.hypot((canvas.y - self._arch_y) / self._arch_length, canvas.z / self._arch_height)
        return np.asarray((level - 1) * self._arch_height, np.float32)

    def _paint_mantle(self, vault: Array, arch: Array, fossa: Fossa, half_width: float) -> None:
        canvas = self._canvas
        draw = self._draw
        tissues = self._tissues
        maturity = self._sizes.maturity
        folds = coarse_noise(draw.rng, canvas.shape, 0.06 / canvas.step)
        cortex = vault + np.float32(draw(0.02, 0.05, wild=(0, 0.065)))
        cortex += np.float32(0.016 * maturity**2) * np.maximum(folds, 0)
        fissure = np.float32(draw(0.0, 0.01, wild=(-0.01, 0.025))) - np.abs(canvas.x)
        cortex = np.maximum(cortex, np.minimum(fissure, arch))
        cortex = np.maximum(cortex, np.float32(0.008) - fossa.distance)

        insula_x = half_width * 0.95 - (0.06 + 0.07 * maturity) * draw(0.8, 1.2, wild=(0.3, 1.2))
        insula_y = draw(0.04, 0.09)
        opening = (half_width - insula_x, 0.1 - 0.045 * maturity, 0.085 - 0.05 * maturity)
        hollows = [canvas.rounded_box((side * half_width, insula_y, 0), opening, 0.03) for side in (-1, 1)]
        hollows.append(canvas.ellipsoid((0, -0.08, -0.06), (draw(0.12, 0.16), 0.15, 0.11)))
        for window, distance in hollows:
            cortex[window] = np.maximum(cortex[window], -distance)

        grey = tissues.mantle * (1 + np.float32(draw(0.05, 0.25, wild=(0, 0.2))) * folds)
        grey += np.float32(draw(-0.02, 0.02, wild=(-0.12, 0.25))) * canvas.sheet(cortex, 0.045)
        canvas.paint(Shape(WHOLE, cortex), grey)
        if tissues.surfaces:
            unevenly = (1 + np.float32(0.35) * folds).clip(0, 1.4)
            canvas.outline(Shape(WHOLE, cortex), np.float32(tissues.surfaces * draw(0.25, 0.55)) * unevenly)
            self._paint_sulci(cortex)
        self._paint_insulae(insula_x, insula_y)

    def _paint_sulci(self, cortex: Array) -> None:
        """Short bright streaks, which grow in number with age."""
        draw = self._draw
        streaks = coarse_noise(draw.rng, self._canvas.shape, np.array([0.07, 0.08, 0.028]) / self._canvas.step)
        threshold = np.float32(1.7 - 0.7 * self._sizes.maturity)
        strength = np.float32(self._tissues.surfaces * draw(0.2, 0.6, wild=(0, 0.7)))
        self._canvas.echo += strength * (streaks - threshold).clip(0, 1) * (cortex < 0)

    def _paint_insulae(self, x: float, y: float) -> None:
        """The floor of each Sylvian fissure, which the lobes grow over."""
        half_length = self._draw(0.07, 0.09)
        strength = self._tissues.surfaces * self._draw(0.6, 1.0)
        bend = self._draw(-0.02, 0.02)
        boxes = []
        for side in (-1, 1):
            centre = np.array([side * x, y, 0])
            window = self._canvas.window(centre[None], np.array([0.04, half_length, 0.06]))
            outwards, forwards, upwards = self._canvas.offsets(window, centre)
            extent = np.hypot(forwards / half_length, upwards / 0.06)
            floor = side * outwards + np.float32(bend) * extent**2
            self._canvas.outline(Shape(window, floor), strength * ((1.15 - extent) * 4).clip(0, 1))
            boxes.append(Box.from_calipers(centre - half_length * FRONT, centre + half_length * FRONT, TOP))
        self.annotation["sylvian_fissure"] = boxes

    def _paint_membranes(self, cavity: Array, arch: Array, fossa: Fossa) -> None:
        """The falx and the tentorium."""
        canvas = self._canvas
        draw = self._draw
        falx = canvas.sheet(canvas.x, draw(0.008, 0.016, wild=(0.008, 0.04))) * (arch > 0) * (fossa.distance > 0)
        tentorium = canvas.sheet(fossa.distance, 0.015) * (canvas.y < -0.1) * np.float32(draw(0.4, 0.9))
        membranes = np.maximum(falx, tentorium) * (cavity < -0.015) * np.float32(draw(0.55, 0.95, wild=(0.2, 0.9)))
        np.maximum(canvas.echo, membranes, out=canvas.echo)

    def _paint_nuclei(self, fossa: Fossa) -> None:
        """The brainstem, the basal ganglia, the thalami and the third ventricle between them."""
        canvas = self._canvas
        draw = self._draw
        tissues = self._tissues
        stem = canvas.tube(fossa.stem, (0.06, 0.06, 0.035))
        canvas.paint(stem, tissues.nuclei * draw(0.5, 1.0, wild=(0.6, 1.6)))
        canvas.outline(stem, tissues.surfaces * draw(0.3, 0.8))
        radii = np.array([draw(0.055, 0.068), draw(0.075, 0.095), draw(0.055, 0.07)])
        centre = np.array([0, draw(-0.04, -0.01), 0])
        ganglia = tissues.nuclei * draw(1.0, 1.4, wild=(0.8, 1.3))
        for side in (-1, 1):
            canvas.paint(canvas.ellipsoid((0.135 * side, 0.08, 0.01), (0.075, 0.12, 0.08)), ganglia)
            thalamus = canvas.ellipsoid(centre + side * radii[0] * RIGHT, radii)
            canvas.paint(thalamus, tissues.nuclei * 0.85)
            canvas.outline(thalamus, tissues.surfaces * draw(0.1, 0.35))
        third_ventricle = canvas.ellipsoid(centre, (draw(0.003, 0.01, wild=(0.003, 0.03)), 0.085, 0.06))
        canvas.paint(third_ventricle, tissues.fluid)
        canvas.outline(third_ventricle, tissues.surfaces * draw(0.5, 0.9))
        half_width = 2 * radii[0] * RIGHT
        self.annotation["thalami"] = [Box.from_calipers(centre - half_width, centre + half_width, TOP)]

    def _paint_corpus_callosum(self, arch: Array) -> None:
        """A dark band between two bright lines."""
        canvas = self._canvas
        half_thickness = self._draw(0.011, 0.017)
        reach = np.array([0.05, self._arch_length, self._arch_height])
        window = canvas.window(np.array([[0, self._arch_y, 0]]), reach)
        x, _, z = canvas.offsets(window, (0, 0, 0))
        band = np.abs(arch[window[0], window[1]] + np.float32(half_thickness)) - np.float32(half_thickness)
        band = np.maximum(band, -z)
        canvas.paint(Shape(window, np.maximum(band, np.abs(x) - np.float32(0.04))), self._tissues.mantle * 0.8)
        lines = canvas.sheet(band, side=1) * (np.abs(x) < 0.035) * np.float32(self._tissues.surfaces)
        canvas.grey[window] += lines * np.float32(0.2)
        canvas.echo[window] += lines * np.float32(0.5)
        # Its line runs from the splenium to the genu.
        middle = np.array([0, self._arch_y, 0.4 * self._arch_height])
        half_length = 0.92 * self._arch_length * FRONT
        self.annotation["corpus_callosum"] = [Box.from_calipers(middle - half_length, middle + half_length, RIGHT)]

    def _paint_cavum(self) -> None:
        """A box of fluid between two bright leaves."""
        cavum = self._canvas.rounded_box(self.cavum_centre, self._cavum_radii, 0.014)
        self._canvas.paint(cavum, self._tissues.fluid)
        self._canvas.outline(cavum, self._tissues.surfaces * self._draw(0.7, 1.1), side=1)
        half_width = self._cavum_radii[0] * RIGHT
        ends = (self.cavum_centre - half_width, self.cavum_centre + half_width)
        self.annotation["cavum"] = [Box.from_calipers(*ends, TOP)]

    def _paint_ventricles(self) -> None:
        draw = self._draw
        place = np.array([draw(0.15, 0.2, wild=(0.13, 0.22)), -draw(0.19, 0.25, wild=(0.17, 0.25)), draw(0.04, 0.08)])
        # The transventricular plane holds both atria and the top half of the cavum.
        forward = (self.cavum_centre + 0.02 * TOP - place) * (0, 1, 1)
        forward /= np.linalg.norm(forward)
        splay = np.radians(draw(-8, 14))
        along = np.cos(splay) * forward - np.sin(splay) * RIGHT
        normal = np.cross(RIGHT, forward)
        horns = draw(0.3, 0.6, wild=(0.25, 1.1))
        for side, width_mm in zip((1, -1), self._sizes.atria, strict=True):
            radius = width_mm / self._sizes.length / 2
            atrium = np.array([max(place[0], radius + 0.05), place[1], place[2]])
            flip = np.array([side, 1, 1])
            body = self._paint_ventricle(atrium, along, radius, horns, flip)
            across = np.cross(along, normal) * radius
            box = Box.from_calipers((atrium - across) * flip, (atrium + across) * flip, normal)
            self.annotation.setdefault("lateral_ventricles", []).append(box)
            if self._tissues.plexus:
                back, front = self._paint_plexus(atrium, along, radius, body, flip)
                self.annotation.setdefault("choroid_plexus", []).append(Box.from_calipers(back, front, normal))

    def _paint_ventricle(self, atrium: Array, along: Array, radius: float, horns: float, flip: Array) -> Array:
        """Paint the right ventricle, mirrored by `flip`. Returns the middle of its body, before mirroring.

        horns: their radius, as a share of the atrium's.
        """
        canvas = self._canvas
        horn = horns * radius
        front = atrium + 0.09 * along
        body = np.array([0.035 + horn, 0.04, atrium[2] + 0.05 + 0.3 * horn])
        if not self._has_callosum:
            body[0] += 0.05
        frontal_horn = np.array([self._cavum_radii[0] + 0.035 + horn, self.cavum_centre[1] + 0.08, 0.03])
        occipital_horn = atrium - 0.04 * along + (-0.02, -0.1, -0.01)
        path = np.array([frontal_horn, body, front, atrium - 0.04 * along, occipital_horn])
        temporal_path = np.array([front, (0.23, -0.06, -0.07), (0.22, 0.06, -0.14)])
        temporal = canvas.tube(temporal_path * flip, (0.7 * radius, 0.7 * horn, 0.4 * horn))
        main = canvas.tube(path * flip, (0.8 * horn, horn, radius, radius, 0.35 * radius + 0.4 * horn))
        wall = self._tissues.surfaces * self._draw(0.6, 1.05)
        # The walls lie outside the fluid, since the calipers go from inner edge to inner edge.
        for part, strength in ((temporal, wall / 2), (main, wall)):
            canvas.paint(part, self._tissues.fluid)
            canvas.outline(part, strength, side=1)
        return body

    def _paint_plexus(
        self, atrium: Array, along: Array, radius: float, body: Array, flip: Array
    ) -> tuple[Array, Array]:
        """It fills a normal atrium, and hangs to one side of a wide one. Returns the two ends of its glomus."""
        draw = self._draw
        thick = min(radius * draw(0.72, 0.98, wild=(0.55, 0.98)), _THICKEST_PLEXUS_MM / 2 / self._sizes.length)
        sag = (radius - thick) * draw(-0.9, 0.9) * RIGHT
        back = atrium + sag + thick * draw(0.1, 1.0) * along
        front = back + draw(0.06, 0.09) * along
        plexus = self._canvas.tube(np.array([body, front, back]) * flip, (0.3 * thick, 0.9 * thick, thick))
        self._canvas.paint(plexus, self._tissues.plexus)
        return (back - thick * along) * flip, (front + thick * along) * flip
