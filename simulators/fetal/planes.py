"""Labelled 2-D planes, cut from simulated volumes."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import HEAD
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.findings import View
from sonostream.engine.fetal.views import cut, pixel_size_mm, to_pixels, view_through
from sonostream.simulators.fetal.head import PLANES
from sonostream.simulators.fetal.scan import FetalScan, simulate_scan

OTHER = "other"
_SHOWN = {
    "transthalamic": ("cavum", "thalami", "sylvian_fissure"),
    "transventricular": ("cavum", "lateral_ventricles", "choroid_plexus"),
    "transcerebellar": ("cavum", "cerebellum", "cisterna_magna"),
}
_TILT_DEG = 2.0  # Standard deviations of a standard plane's error.
_SHIFT = 0.006  # Head lengths.


@dataclass(frozen=True)
class SimulatedPlane:
    """One picture and its truth. Positions are (x, y) pixels.

    pixels: (rows, columns) uint8, centred on the head, whose front is to the right.
    view: a standard plane's name, or "other" for a cut through the head that is none of them.
    skull: the skull's outer edge. None for "other".
    calipers: for each anatomy that this view is meant to show, the (2, 2) ends of each one that can be seen.
    """

    pixels: Array
    pixel_mm: float
    view: str
    skull: Ellipse | None
    calipers: dict[str, list[Array]]


def simulated_planes(seed: int, wild: bool = False) -> list[SimulatedPlane]:
    """The planes of one new head."""
    return planes_of(simulate_scan(seed, shape=None, wild=wild), np.random.default_rng(seed))


def planes_of(scan: FetalScan, rng: np.random.Generator) -> list[SimulatedPlane]:
    """Cut each standard plane, with the small errors of a good search, and two cuts that are none of them."""
    if not scan.annotation:
        return []
    (head,) = scan.annotation[HEAD]
    planes = []
    for name, key in PLANES.items():
        for box in scan.annotation[key][:1]:
            normal = Rotation.from_rotvec(rng.normal(0, _TILT_DEG, 3), degrees=True).apply(box.axes[2])
            view = view_through(box.centre + rng.normal(0, _SHIFT * head.size) * normal, normal, head.as_pose())
            skull = Ellipse.fit(to_pixels(view, scan.outlines[name]))
            calipers = {
                shown: [to_pixels(view, one.calipers) for one in scan.annotation[shown]]
                for shown in _SHOWN[name]
                if scan.annotation[shown]
            }
            planes.append(SimulatedPlane(cut(scan.volume, view), pixel_size_mm(view), name, skull, calipers))
    for view in (_far_view(head, rng), _oblique_view(head, rng)):
        planes.append(SimulatedPlane(cut(scan.volume, view), pixel_size_mm(view), OTHER, skull=None, calipers={}))
    return planes


def _oblique_view(head: Box, rng: np.random.Generator) -> View:
    """An axial cut that is tipped too far to one side."""
    front, left, top = head.axes
    normal = top + rng.choice([-1, 1]) * rng.uniform(0.3, 0.6) * left + rng.uniform(-0.5, 0.2) * front
    return view_through(head.centre + rng.normal(0, 0.05 * head.size) * top, normal, head.as_pose())


def _far_view(head: Box, rng: np.random.Generator) -> View:
    """An axial cut above the ventricles, or one that is about coronal or sagittal."""
    front, left, top = head.axes
    if rng.random() < 0.4:
        return view_through(head.centre + rng.uniform(0.17, 0.3) * head.size * top, top, head.as_pose())
    angle = rng.uniform(0, np.pi)
    normal = np.cos(angle) * front + np.sin(angle) * left + rng.uniform(-0.4, 0.4) * top
    return view_through(head.centre + rng.normal(0, 0.08 * head.size, 3), normal, head.as_pose())
