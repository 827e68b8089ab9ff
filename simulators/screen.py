"""What a frame grabber adds to a scanner's images, and what an operator does to them.

Each function takes (rows, columns) uint8 pixels and returns new ones.
"""

import numpy as np
from PIL import Image, ImageDraw

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.geometry.region import PixelBox

_MENU_ITEMS = ("Patient data", "Presets and probes", "Measurements", "Image settings", "Archive", "End of exam")


def with_noise(pixels: Array, levels: int, rng: np.random.Generator) -> Array:
    """Each pixel moved by up to this many grey levels, as by an analogue link."""
    noise = rng.integers(-levels, levels + 1, pixels.shape)
    return np.clip(pixels + noise, 0, 255).astype(np.uint8)


def with_text(pixels: Array, text: str, at_px: tuple[int, int], size_px: int = 16, ink: int = 255) -> Array:
    """A line of text, with its top left corner at this x and y."""
    image = Image.fromarray(pixels)
    ImageDraw.Draw(image).text(at_px, text, ink, font_size=size_px)
    return np.array(image)


def with_menu(pixels: Array, box: PixelBox, level: int = 90, opacity: float = 1.0, lettered: bool = True) -> Array:
    """A panel of one grey level over the image, with a list of items on it."""
    left, top, right, bottom = box
    panel = opacity * level + (1 - opacity) * pixels[top:bottom, left:right]
    panel = panel.astype(np.uint8)
    if lettered:
        for item, y in zip(_MENU_ITEMS, range(8, bottom - top - 20, 28), strict=False):
            panel = with_text(panel, item, (12, y), ink=255 if level < 150 else 0)
    covered = pixels.copy()
    covered[top:bottom, left:right] = panel
    return covered


def with_scale_bar(pixels: Array, tick_px: float, x_px: int, top_px: int = 6) -> Array:
    """Ticks down one column, this many rows apart."""
    marked = pixels.copy()
    for y in np.arange(top_px, len(pixels) - 2, tick_px).round().astype(int):
        marked[y : y + 2, x_px : x_px + 8] = 230
    return marked


def zoom_matrix(scale: tuple[float, float], about_px: tuple[float, float]) -> Matrix:
    """From a magnified image's pixels to the original's. The point `about_px` keeps its place."""
    matrix = np.diag([1 / scale[0], 1 / scale[1], 1.0, 1.0])
    matrix[:2, 3] = np.multiply(about_px, 1 - 1 / np.array(scale))
    return matrix


def zoomed(pixels: Array, scale: tuple[float, float], about_px: tuple[float, float]) -> Array:
    """The image magnified across and down, at the same frame size. A new depth magnifies it about the probe's face."""
    (across, _, _, x), (_, down, _, y) = zoom_matrix(scale, about_px)[:2].tolist()
    # Pillow puts a pixel's centre at one half.
    terms = (across, 0, x + (1 - across) / 2, 0, down, y + (1 - down) / 2)
    image = Image.fromarray(pixels)
    return np.array(image.transform(image.size, Image.Transform.AFFINE, terms, Image.Resampling.BILINEAR))


def in_air(shape: tuple[int, int], rng: np.random.Generator, ring_px: float = 14, noise: float = 5) -> Array:
    """A linear probe in air: the lens's fading ring-down lines, and the receiver's noise."""
    depth = np.arange(shape[0])[:, None] / ring_px
    rings = 220 * np.exp(-depth / 3) * np.cos(np.pi * depth) ** 4
    return np.clip(rings * rng.uniform(0.9, 1.1, shape) + rng.rayleigh(noise, shape), 0, 255).astype(np.uint8)
