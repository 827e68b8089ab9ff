"""What each network sees of a picture. Training and measuring cut their crops with the same code."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.jit import kernel

SCENE_SHAPE = (128, 128)
RAYS = 128
RAY_SAMPLES = 64
RAY_REACH = 0.28  # To either side of the ellipse, in its mean radius.
BRAIN_SHAPE = (96, 128)
EDGE_SHAPE = (96, 48)
_BRAIN_SPAN = 2.25  # In the skull's radii.
# For each structure, the edge window's size across and along the measuring line, in the skull's radii.
_EDGE_SPANS = {"cerebellum": (0.8, 1.8), "cisterna_magna": (0.9, 0.9), "atrium": (0.8, 1.2), "cavum": (0.6, 0.8)}
_LEVEL_RATIO = 2**0.5


class Pyramid2D:
    """A (rows, columns) uint8 picture that can be sampled at any scale without aliasing."""

    def __init__(self, grey: Array) -> None:
        self.grey = np.ascontiguousarray(grey)
        self._levels = {0: self.grey}

    def sample(self, points: Array, step: float) -> Array:
        """Grey levels at (rows, columns, 2) points (x, y) that lie about `step` pixels apart. Outside is black."""
        level = max(int(np.log(step) / np.log(_LEVEL_RATIO) + 0.25), 0)
        if level not in self._levels:
            size = [max(round(side / _LEVEL_RATIO**level), 1) for side in self.grey.shape[::-1]]
            self._levels[level] = np.array(Image.fromarray(self.grey).resize(size, Image.Resampling.BILINEAR))
        shrunk = self._levels[level]
        y_scale, x_scale = np.divide(shrunk.shape, self.grey.shape)
        return np.asarray(_bilinear(shrunk, np.ascontiguousarray(points, np.float32), x_scale, y_scale))


@kernel
def _bilinear(grey: Array, points: Array, x_scale: float, y_scale: float) -> Array:
    rows, columns = grey.shape
    values = np.zeros(points.shape[:2], np.float32)
    for i in range(points.shape[0]):
        for j in range(points.shape[1]):
            x = (points[i, j, 0] + 0.5) * x_scale - 0.5
            y = (points[i, j, 1] + 0.5) * y_scale - 0.5
            if not (-0.5 <= x <= columns - 0.5 and -0.5 <= y <= rows - 0.5):
                continue
            x = max(x, 0.0)
            y = max(y, 0.0)
            left = int(x)
            top = int(y)
            right = min(left + 1, columns - 1)
            bottom = min(top + 1, rows - 1)
            upper = grey[top, left] * (1 - (x - left)) + grey[top, right] * (x - left)
            lower = grey[bottom, left] * (1 - (x - left)) + grey[bottom, right] * (x - left)
            values[i, j] = upper + (lower - upper) * (y - top)
    return values


@dataclass(frozen=True)
class Window:
    """A regular grid on a picture.

    centre: its middle, as (x, y) in the picture's pixels.
    steps: rows are the moves in the picture for one of its columns, and for one of its rows.
    shape: its rows and columns.
    """

    centre: Array
    steps: Array
    shape: tuple[int, int]

    @property
    def step(self) -> float:
        """The mean size of a cell, in the picture's pixels."""
        return float(np.sqrt(abs(np.linalg.det(self.steps))))

    def to_picture(self, offsets: Array) -> Array:
        """The picture's (x, y) of (..., 2) offsets from the window's middle, in cells."""
        points = offsets.reshape(-1, 2) @ self.steps.astype(offsets.dtype)
        points[:, 0] += self.centre[0]
        points[:, 1] += self.centre[1]
        return points.reshape(offsets.shape)

    def from_picture(self, points: Array) -> Array:
        """The inverse of `to_picture`."""
        return np.asarray((points - self.centre) @ np.linalg.inv(self.steps))

    def cut(self, picture: Pyramid2D) -> Array:
        """The grey level of each cell."""
        return picture.sample(self.to_picture(cell_offsets(self.shape)), self.step)


@cache
def cell_offsets(shape: tuple[int, int], stride: int = 1) -> Array:
    """(rows, columns, 2): the (x, y) from a window's middle of each block of `stride` by `stride` cells."""
    y, x = (np.arange(0, side, stride, dtype=np.float32) - (side - stride) / 2 for side in shape)
    return np.stack(np.meshgrid(x, y), axis=-1)


def brain_window(skull: Ellipse, turn: float = 0.0) -> Window:
    """The head at one size and shape, with its long axis along the rows, or turned from that by an angle."""
    cells = np.diag(_BRAIN_SPAN / np.array(BRAIN_SHAPE[::-1]))
    return Window(skull.centre, cells @ rotation(turn) @ np.diag(skull.radii) @ skull.axes, BRAIN_SHAPE)


def edge_window(skull: Ellipse, structure: str, centre: Array, direction: Array) -> Window:
    """A structure close up, with the line of its calipers running down the middle."""
    axes = np.array([perpendicular(direction), direction])
    radii = 1 / np.linalg.norm(axes @ skull.axes.T / skull.radii, axis=1)
    return Window(centre, axes * (radii * _EDGE_SPANS[structure] / EDGE_SHAPE[::-1])[:, None], EDGE_SHAPE)


def rotation(angle: float) -> Array:
    """Rows are the x and y axes after turning by an angle in radians."""
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def perpendicular(vector: Array) -> Array:
    return np.array([-vector[1], vector[0]])


def unit(vector: Array) -> Array:
    return np.asarray(vector / np.linalg.norm(vector))


def ray_points(ellipse: Ellipse) -> Array:
    """(ray, sample, 2): the band about an ellipse, unrolled. Each ray runs outwards."""
    points, normals = ellipse.outline(RAYS)
    offsets = np.linspace(-RAY_REACH, RAY_REACH, RAY_SAMPLES) * ellipse.radii.mean()
    return np.asarray(points[:, None] + offsets[:, None] * normals[:, None])


def cut_rays(picture: Pyramid2D, ellipse: Ellipse) -> Array:
    """The grey levels at an ellipse's `ray_points`."""
    spacing = 2 * RAY_REACH * ellipse.radii.mean() / (RAY_SAMPLES - 1)
    return picture.sample(ray_points(ellipse), step=1.3 * spacing)


def normalised(crop: Array) -> Array:
    """A crop as the networks take it: the same at any gain, and with the dark greys spread out."""
    typical = float(np.vdot(crop, crop)) / (float(crop.sum()) + 1e-3)  # Black margins do not change this mean.
    return np.asarray(4 * crop / (crop + np.float32(0.8 * typical + 2)) - 1.5, np.float32)
