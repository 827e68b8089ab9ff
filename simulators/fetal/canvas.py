"""A lattice in the head's frame that shapes are painted on. x is to the right, y the front and z the top."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.sampling import resample
from sonostream.engine.volume.dense import Volume

Triple = Sequence[float] | Array
Window = tuple[slice, ...]

WHOLE: Window = (slice(None),) * 3
_LOW_CORNER = np.array([-0.54, -0.64, -0.7])
_HIGH_CORNER = np.array([0.54, 0.6, 0.56])
_MARGIN = 0.04  # Around a shape, for its rim.


class Shape(NamedTuple):
    """The signed distance to a surface, negative inside, within a window of the canvas."""

    window: Window
    distance: Array


def blend(first: Array, second: Array, width: float) -> Array:
    """The union of two distances, with the crease rounded."""
    overlap = np.maximum(np.float32(width) - np.abs(first - second), 0)
    return np.minimum(first, second) - overlap * overlap * np.float32(0.25 / width)


def ellipsoid_distance(offsets: Sequence[Array], radii: Triple) -> Array:
    """About the distance to an ellipsoid's surface, from the offsets to its centre along its three axes."""
    squares = [(offset / np.float32(radius)) ** 2 for offset, radius in zip(offsets, radii, strict=True)]
    level = np.sqrt(squares[0] + squares[1] + squares[2]) + np.float32(1e-6)
    x, y, z = (square / np.float32(radius**2) for square, radius in zip(squares, radii, strict=True))
    return level * (level - 1) / (np.sqrt(x + y + z) + np.float32(1e-6))


def coarse_noise(rng: np.random.Generator, shape: tuple[int, ...], cells: float | Triple) -> Array:
    """Smooth noise of about unit variance, with features this many cells wide."""
    steps = 1 / np.broadcast_to(cells, 3)
    seeds = rng.standard_normal((np.array(shape) * steps).astype(int) + 3, np.float32) * np.float32(1.7)
    to_seed = np.zeros((4, 4))
    to_seed[[2, 1, 0], [0, 1, 2]] = steps
    to_seed[:3, 3] = rng.random(3)
    return resample(seeds, to_seed, *shape)


class HeadCanvas:
    """The layers of a head. Lengths are in head lengths, and arrays are (z, y, x).

    grey: the tissue's own level, which is the same from every direction.
    echo: thin surfaces, which shine only where they face the beam.
    bone: the skull, which also casts shadows.
    cover: 1 in the fetus and 0 around it.
    """

    def __init__(self, step: float) -> None:
        self.step = step
        x, y, z = (np.arange(*ends, step, dtype=np.float32) for ends in zip(_LOW_CORNER, _HIGH_CORNER, strict=True))
        self.x = x[None, None, :]
        self.y = y[None, :, None]
        self.z = z[:, None, None]
        self.shape = (len(z), len(y), len(x))
        self.grey = np.zeros(self.shape, np.float32)
        self.echo = np.zeros(self.shape, np.float32)
        self.bone = np.zeros(self.shape, np.float32)
        self.cover = np.zeros(self.shape, np.float32)
        self.index_to_head = np.diag([step, step, step, 1.0])
        self.index_to_head[:3, 3] = _LOW_CORNER

    def offsets(self, window: Window, centre: Triple, tilt: float = 0.0) -> list[Array]:
        """x, y and z relative to a point, in a frame whose front is tipped up by `tilt` radians."""
        x = self.x[:, :, window[2]] - np.float32(centre[0])
        y = self.y[:, window[1]] - np.float32(centre[1])
        z = self.z[window[0]] - np.float32(centre[2])
        if not tilt:
            return [x, y, z]
        cosine = np.float32(np.cos(tilt))
        sine = np.float32(np.sin(tilt))
        return [x, cosine * y + sine * z, cosine * z - sine * y]

    def window(self, points: Array, reach: float | Array) -> Window:
        """The part of the canvas within `reach` of the box around (n, 3) points."""
        low = (points.min(axis=0) - reach - _MARGIN - _LOW_CORNER) / self.step
        high = (points.max(axis=0) + reach + _MARGIN - _LOW_CORNER) / self.step
        return tuple(slice(max(int(low[axis]), 0), max(int(high[axis]) + 2, 0)) for axis in (2, 1, 0))

    def ellipsoid(self, centre: Triple, radii: Triple, tilt: float = 0.0) -> Shape:
        window = self.window(np.array([centre]), max(radii))
        return Shape(window, ellipsoid_distance(self.offsets(window, centre, tilt), radii))

    def rounded_box(self, centre: Triple, half_sides: Triple, rounding: float) -> Shape:
        window = self.window(np.array([centre]), np.array(half_sides))
        x, y, z = (
            np.abs(offset) - np.float32(half - rounding)
            for offset, half in zip(self.offsets(window, centre), half_sides, strict=True)
        )
        outside = np.sqrt(np.maximum(x, 0) ** 2 + np.maximum(y, 0) ** 2 + np.maximum(z, 0) ** 2)
        inside = np.minimum(np.maximum(np.maximum(x, y), z), 0)
        return Shape(window, outside + inside - np.float32(rounding))

    def tube(self, points: Triple | Sequence[Triple], radii: Triple) -> Shape:
        """A tube along a path, with a radius at each of its points."""
        path = np.array(points, np.float32)
        window = self.window(path, max(radii))
        distances = []
        for start, run, first, last in zip(path, np.diff(path, axis=0), radii, radii[1:], strict=False):
            x, y, z = self.offsets(window, start)
            share = ((x * run[0] + y * run[1] + z * run[2]) / (run @ run)).clip(0, 1)
            off_axis = np.sqrt((x - share * run[0]) ** 2 + (y - share * run[1]) ** 2 + (z - share * run[2]) ** 2)
            distances.append(off_axis - (np.float32(first) + share * np.float32(last - first)))
        return Shape(window, np.minimum.reduce(distances))

    def inside(self, distance: Array) -> Array:
        """The share of each cell that lies inside a surface."""
        return (np.float32(0.5) - distance * np.float32(1 / self.step)).clip(0, 1)

    def sheet(self, distance: Array, thickness: float = 0.0, side: int = 0) -> Array:
        """A thin layer that peaks at 1, and is at least a cell thick at half that height.

        side: 0 centres it on the surface. 1 lays it against the outside, and -1 against the inside.
        """
        thickness = max(thickness, 1.1 * self.step)
        from_middle = np.abs(distance - np.float32(side * thickness / 2))
        return np.maximum(1 - from_middle * np.float32(1 / thickness), 0)

    def paint(self, shape: Shape, grey: float | Array) -> None:
        """Fill a shape. It covers what was there, surfaces included."""
        share = self.inside(shape.distance)
        tissue = self.grey[shape.window]
        tissue += share * (grey - tissue)
        self.echo[shape.window] *= 1 - share

    def outline(self, shape: Shape, strength: float | Array, thickness: float = 0.0, side: int = 0) -> None:
        """Give a shape a surface that echoes. See `sheet` for the last two arguments."""
        echo = self.echo[shape.window]
        np.maximum(echo, strength * self.sheet(shape.distance, thickness, side), out=echo)

    def first_crossing(self, distance: Array, start: Array, directions: Array, level: float = 0.0) -> Array:
        """How far along each of (n, 3) rays from one point a whole-canvas distance first reaches `level`."""
        reach = np.arange(0, 0.7, 0.002)
        values = Volume(distance, self.index_to_head).sample(start + reach[:, None] * directions[:, None])
        return reach[(values >= level).argmax(axis=1)] - 0.001
