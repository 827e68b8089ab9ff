"""Where a probe's scan lines meet simple shapes, meshes, and the echoes in a real frame."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.bone.filters import smooth
from sonostream.engine.geometry.slicing import first_hits
from sonostream.engine.jit import kernel
from sonostream.engine.mesh import Mesh
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.bone.probes import SimulatedProbe

DEEPEST_BONE_MM = 100.0


class Crossings(NamedTuple):
    """Per scan line: the depth at which it meets something, or NaN, and the cosine of incidence."""

    depth_mm: Array
    cosine: Array

    def in_front_of(self, other: "Crossings") -> "Crossings":
        """Whichever of the two each line meets first."""
        first = np.isnan(other.depth_mm) | (self.depth_mm < other.depth_mm)
        return Crossings(np.where(first, self.depth_mm, other.depth_mm), np.where(first, self.cosine, other.cosine))


class Beams:
    """A probe's scan lines. Positions are x along its face and y into the body, in mm from the face's middle."""

    def __init__(self, probe: SimulatedProbe, lines: int) -> None:
        self.probe = probe
        self._lines = lines
        x, y = probe.region.to_pixels((np.arange(lines) + 0.5) / lines, np.array([[0.0], [1.0]]))
        starts, ends = np.stack([x, y], axis=-1) * probe.pixel_mm + probe.image_to_probe[:2, 3]
        self._starts = starts
        self._directions = (ends - starts) / probe.size_mm[1]

    def nothing(self) -> Crossings:
        """A surface that no line meets."""
        return Crossings(np.full(self._lines, np.nan), np.zeros(self._lines))

    def point_mm(self, across: float, depth_mm: float) -> Array:
        """The position at a depth on one line. across: from 0 for the first line to 1 for the last."""
        line = min(int(across * self._lines), self._lines - 1)
        return np.asarray(self._starts[line] + depth_mm * self._directions[line])

    def sag_mm(self, depth_mm: float) -> Array:
        """How much farther than the middle line each line runs to meet a level plane at this depth."""
        return np.asarray((depth_mm - self._starts[:, 1]) / self._directions[:, 1] - depth_mm)

    def ellipse(
        self, centre_mm: Array, radii_mm: tuple[float, float], tilt: float = 0.0, far: bool = False
    ) -> Crossings:
        """The near side of an ellipse, or its far side. tilt: in radians."""
        to_circle = np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]]) / radii_mm
        starts = (self._starts - centre_mm) @ to_circle
        directions = self._directions @ to_circle
        a = (directions**2).sum(axis=1)
        b = (starts * directions).sum(axis=1)
        discriminant = b**2 - a * ((starts**2).sum(axis=1) - 1)
        root = np.sqrt(discriminant.clip(0))
        depth_mm = (root - b) / a if far else (-root - b) / a
        normals = (starts + depth_mm[:, None] * directions) @ to_circle.T
        cosine = np.abs((normals * self._directions).sum(axis=1)) / np.hypot(*normals.T)
        return Crossings(np.where((discriminant > 0) & (depth_mm > 1.5), depth_mm, np.nan), cosine)

    def mesh(self, bone: Mesh, probe_to_bone: Matrix) -> Crossings:
        """The first crossing of a mesh, without slivers too narrow to echo or to cast a shadow."""
        image_to_bone = probe_to_bone @ self.probe.image_to_probe
        (along,), (cosine,) = first_hits(bone, image_to_bone, self.probe.region, self._lines)
        depth_mm = ndimage.median_filter(np.nan_to_num(along, nan=np.inf), 5, mode="nearest") * self.probe.size_mm[1]
        return Crossings(
            np.where(np.isinf(depth_mm), np.nan, depth_mm), ndimage.median_filter(cosine, 5, mode="nearest")
        )


def random_placement(bone: Mesh, probe: SimulatedProbe, rng: np.random.Generator, over_spine: bool) -> Matrix:
    """`probe_to_bone` for a probe that lies across or along a bone. In the bone's frame +y points into the body."""
    width_mm, depth_mm = probe.size_mm
    lengthwise = rng.random() < (0.5 if over_spine else 0.35)
    if not lengthwise:
        across_mm = rng.normal(0, width_mm / 7)
    elif over_spine:
        across_mm = rng.uniform(-30, 30)
    else:
        across_mm = rng.normal(0, 3)
    turn = rigid((0, rng.normal(90 if lengthwise else 0, 8), 0), (0, 0, 0))
    pose = rigid((rng.normal(0, 6), 0, rng.normal(0, 9)), (across_mm, 0, rng.uniform(-16, 16))) @ turn

    x, y, z = transform_points(np.linalg.inv(pose), bone.vertices[::7]).T
    top_mm = np.min(y + np.maximum(np.abs(z) - 3, 0) + np.maximum(np.abs(x) - width_mm / 2, 0))
    cover_mm = rng.uniform(0.08, 0.42 if over_spine else 0.85) * min(depth_mm, DEEPEST_BONE_MM)
    return pose @ rigid((0, 0, 0), (0, top_mm - cover_mm, 0))


def brightest_ridge(grey: Array, depths: range, lines: range) -> tuple[Array, Array]:
    """Follow the brightest echo through a window of cells.

    Returns, per line of the whole frame: its depth in cells or NaN, and how far it stands out.
    """
    ridges = smooth(grey, 0.9, 1.2) - smooth(grey, 4.0, 1.2)
    path = depths.start + _best_path(np.ascontiguousarray(ridges[depths.start : depths.stop, lines.start : lines.stop]))
    depth = np.full(grey.shape[1], np.nan)
    contrast = np.zeros(grey.shape[1])
    depth[lines] = np.convolve(np.pad(path, 1, mode="edge"), [1 / 3] * 3, "valid")
    contrast[lines] = ridges[path, lines]
    return depth, contrast


@kernel
def _best_path(scores: Array) -> Array:
    """The depth on each line of the path with the highest sum, among those that move two cells a line at most."""
    depths, lines = scores.shape
    totals = scores.copy()
    came_from = np.zeros((depths, lines), np.int64)
    for line in range(1, lines):
        for depth in range(depths):
            best = -1e9
            for before in range(max(depth - 2, 0), min(depth + 3, depths)):
                total = totals[before, line - 1] - 0.01 * (before - depth) ** 2
                if total > best:
                    best = total
                    came_from[depth, line] = before
            totals[depth, line] += best
    path = np.empty(lines, np.int64)
    path[-1] = totals[:, -1].argmax()
    for line in range(lines - 1, 0, -1):
        path[line - 1] = came_from[path[line], line]
    return path
