"""Any accepted frame as 8-bit grey."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import UnusableFrameError

PIXEL_TYPES = ("uint8", "uint16", "int16")
MIN_SIDE_PX = 16
MAX_SIDE_PX = 4096


def check_layout(shape: tuple[int, ...], dtype: str) -> None:
    if dtype not in PIXEL_TYPES:
        problem = f"Pixels are {dtype}; B-mode frames must be one of {', '.join(PIXEL_TYPES)}."
    elif len(shape) < 2 or tuple(shape[2:]) not in ((), (1,), (3,), (4,)):
        problem = f"A frame has shape {shape}; it must be (rows, columns) or (rows, columns, 3 or 4)."
    elif not all(MIN_SIDE_PX <= side <= MAX_SIDE_PX for side in shape[:2]):
        problem = f"A frame is {shape[1]} x {shape[0]}; sides must be {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels."
    else:
        return
    raise UnusableFrameError("malformed", problem)


def darkest_channel(pixels: Array) -> Array:
    """It keeps grey as it is and dims Doppler colour, which is no echo."""
    colours = [pixels[..., channel] for channel in range(min(pixels.shape[2], 3))]
    return np.minimum(np.minimum(colours[0], colours[-1]), colours[len(colours) // 2])


class GreyScale:
    """Converts one feed's frames. 16-bit feeds rarely use every bit, so the depth is the most seen so far."""

    def __init__(self) -> None:
        self.bits = 8
        self._layout = ((0,), np.dtype(np.uint8))

    def __call__(self, pixels: Array) -> Array:
        if (layout := (pixels.shape, pixels.dtype)) != self._layout:  # Naming a dtype is slow.
            check_layout(pixels.shape, pixels.dtype.name)
            self._layout = layout
        if pixels.ndim == 3:
            pixels = darkest_channel(pixels)
        if pixels.dtype != np.uint8:
            pixels = np.maximum(pixels, 0)
            bits = int(pixels.max()).bit_length()
            self.bits = max(self.bits, bits + bits % 2)
            pixels = (pixels >> (self.bits - 8)).astype(np.uint8)
        return np.ascontiguousarray(pixels)
