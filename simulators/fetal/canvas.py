"""A lattice in the head's frame that shapes are painted on. x is to the side, y the front and z the top."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.sampling import resample
from sonostream.engine.volume.dense import Volume

Triple = Sequence[float] | Array
Window = tuple[slice, ...]

WHOLE: Window = (slice(None),) * 3


class Shape(NamedTuple):
    """The signed distance to a surface, negative inside, within a window of the canvas."""

    window: Window
    distance: Array


def blend(a: Array, b: Array, width: float) -> Array:
    """The union of two distances, with the crease rounded."""
    overlap = np.maximum(np.float32(width) - np.abs(a - b), 0)
    return np.minimum(a, b) - overlap * overlap * np.float32(0.25 / width)


def ellipsoid_distance(offsets: Sequence[Array], radii: Triple) -> Array:
    scaled = [(offset / np.float32(radius)) ** 2 for offset, radius in zip(offsets, radii, strict=True)]
    level = np.sqrt(scaled[0] + scaled[1] + scaled[2]) + np.float32(1e-6)
    x, y, z = (part / np.float32(radius**2) for part, radius in zip(scaled, radii, strict=True))
    return level * (level - 1) / (np.sqrt(x + y + z) + np.float32(1e-6))


def coarse_noise(rng: np.random.Generator, shape: tuple[int, ...], cells: float | Triple) -> Array:
    """Smooth noise of about unit variance, with features this many cells wide."""
    steps = 1 / np.broadcast_to(cells, 3)
    seeds = rng.standard_normal((np.array(shape) * steps).astype(int) + 3, np.float32) * np.float32(1.7)
    to_seed = np.zeros((4, 4))
    to_seed[[2, 1, 0], [0, 1, 2]], to_seed[:3, 3] = steps, rng.random(3)
    return resample(seeds, to_seed, *shape)


class Canvas:
    """Lengths are in head lengths. Arrays are (z, y, x).

    grey: the tissue's own level. echo: surfaces that shine most when they face the beam.
    bone: the skull, which also casts shadows. cover: 1 in the fetus and 0 around it.
    """

    def __init__(self, step: float) -> None:
        self.step = step
        self._low = np.array([-0.56, -0.68, -0.72])
        x, y, z = (
            np.arange(low, high, step, dtype=np.float32) for low, high in zip(self._low, (0.56, 0.66, 0.6), strict=True)
        )
        self.x, self.y, self.z = x[None, None], y[None, :, None], z[:, None, None]
        self.shape = (len(z), len(y), len(x))
        self.grey, self.echo, self.bone, self.cover = (np.zeros(self.shape, np.float32) for _ in range(4))
        self.index_to_head = np.diag([step, step, step, 1.0])
        self.index_to_head[:3, 3] = self._low

    def offsets(self, window: Window, centre: Triple, tilt: float = 0.0) -> list[Array]:
        """Positions relative to a point, in a frame whose front is tipped up by `tilt` radians."""
        x, y, z = self.x[..., window[2]], self.y[:, window[1]], self.z[window[0]]
        x, y, z = (axis - np.float32(middle) for axis, middle in zip((x, y, z), centre, strict=True))
        cosine, sine = np.float32(np.cos(tilt)), np.float32(np.sin(tilt))
        return [x, cosine * y + sine * z, cosine * z - sine * y] if tilt else [x, y, z]

    def window(self, points: Array, margin: float) -> Window:
        low, high = (
            (bound - self._low) / self.step for bound in (points.min(axis=0) - margin, points.max(axis=0) + margin)
        )
        return tuple(slice(max(int(a), 0), max(int(b) + 2, 0)) for a, b in zip(low[::-1], high[::-1], strict=True))

    def ellipsoid(self, centre: Triple, radii: Triple, tilt: float = 0.0) -> Shape:
        window = self.window(np.array([centre]), max(radii) + 0.05)
        return Shape(window, ellipsoid_distance(self.offsets(window, centre, tilt), radii))

    def tube(self, points: Triple | Sequence[Triple], radii: Triple) -> Shape:
        """Along a path, with a radius at each of its points."""
        path = np.array(points, np.float32)
        window, distances = self.window(path, max(radii) + 0.05), []
        for start, run, first, last in zip(path, np.diff(path, axis=0), radii, radii[1:], strict=False):
            x, y, z = self.offsets(window, start)
            share = ((x * run[0] + y * run[1] + z * run[2]) / (run @ run)).clip(0, 1)
            off_axis = np.sqrt((x - share * run[0]) ** 2 + (y - share * run[1]) ** 2 + (z - share * run[2]) ** 2)
            distances.append(off_axis - (np.float32(first) + share * np.float32(last - first)))
        return Shape(window, np.minimum.reduce(distances))

    def inside(self, distance: Array) -> Array:
        return (np.float32(0.5) - distance * np.float32(1 / self.step)).clip(0, 1)

    def sheet(self, distance: Array, thickness: float) -> Array:
        """1 on a surface, falling to 0 at `thickness` from it."""
        return np.maximum(1 - np.abs(distance) * np.float32(1 / max(thickness, 1.1 * self.step)), 0)

    def paint(self, shape: Shape, grey: float | Array, rim: float = 0.0, thickness: float = 0.015) -> None:
        """Covers what was there, its surfaces included."""
        share, tissue, echo = self.inside(shape.distance), self.grey[shape.window], self.echo[shape.window]
        tissue += share * (grey - tissue)
        echo *= 1 - share
        if rim:
            np.maximum(echo, np.float32(rim) * self.sheet(shape.distance, thickness), out=echo)

    def first_crossing(self, distance: Array, starts: Array, directions: Array, level: float = 0.0) -> Array:
        """How far along each ray a whole-canvas distance first reaches `level`."""
        reach = np.arange(0, 0.7, 0.002)
        values = Volume(distance, self.index_to_head).sample(starts[:, None] + reach[:, None] * directions[:, None])
        return reach[(values >= level).argmax(axis=1)] - 0.001
