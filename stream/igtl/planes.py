"""The 2-D picture in an OpenIGTLink image, and whether it is one that can be mapped."""

from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import SonostreamError
from sonostream.engine.picture.pixels import MIN_SIDE_PX, PIXEL_TYPES, check_layout, one_channel
from sonostream.stream.igtl.contents import Image

RF_MESSAGE = "The images are RF data, not B-mode. RF data must be scan-converted first."


class FlatImage(NamedTuple):
    """An image of one slice.

    pixels: (rows, columns) or (rows, columns, channels).
    matrix: takes (column, row, 0) to millimetres.
    """

    pixels: Array
    matrix: Matrix

    @property
    def has_pose(self) -> bool:
        """Whether the matrix says anything. PLUS sends the identity for an image in its own frame."""
        return not np.array_equal(self.matrix[:3, :2], np.eye(3, 2))


def is_volume(image: Image) -> bool:
    return min(image.voxels.shape[:3]) > 1


def voxels_of(image: Image) -> Array:
    """A volume's (slices, rows, columns) echoes. Colour becomes grey as it does in a frame."""
    _, rows, columns, channels = image.voxels.shape
    is_colour = channels in (3, 4) and image.voxels.dtype.name in PIXEL_TYPES
    if not is_colour or min(rows, columns) < MIN_SIDE_PX:
        return image.voxels[..., 0]
    return np.array([one_channel(pixels) for pixels in image.voxels])


def plane_of(image: Image) -> FlatImage:
    """Raises SonostreamError unless it is a B-mode picture. Any axis may be the flat one, as it is i in pyigtl's."""
    slices, rows, columns, channels = image.voxels.shape
    if slices == 1 or 1 not in (rows, columns):
        shape = (rows, columns)
        axes = [0, 1, 2, 3]
    elif rows == 1:
        shape = (slices, columns)
        axes = [0, 2, 1, 3]
    else:
        shape = (slices, rows)
        axes = [1, 2, 0, 3]
    pixels = image.voxels.reshape(*shape, channels)
    if channels == 1:
        pixels = pixels[..., 0]
        if _is_rf(pixels):
            raise SonostreamError(RF_MESSAGE)
    check_layout(pixels.shape, pixels.dtype.name)
    return FlatImage(pixels, image.matrix[:, axes])


def _is_rf(pixels: Array) -> bool:
    """Whether the values swing about zero, as an echo's do before its envelope is taken. An IMAGE does not say."""
    if pixels.dtype.kind == "u" or min(pixels.shape) < 16:
        return False
    negative = pixels[:: len(pixels) // 16] < 0
    crossings = np.mean(negative[:, 1:] != negative[:, :-1])
    return bool(0.3 < negative.mean() < 0.7 and crossings > 0.1)
