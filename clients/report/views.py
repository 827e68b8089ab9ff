"""Three views of a scanned surface, with any registered bone behind it."""

import numpy as np
from PIL import Image, ImageDraw

from sonostream.engine.arrays import Array
from sonostream.engine.previews import png_bytes

SIDE_PX = 340
_MARGIN_PX = 24
_DOT_PX = 1
SCANNED_COLOUR = (230, 159, 0)
CT_COLOUR = (110, 175, 235)
_BARS_MM = (1, 2, 5, 10, 20, 50, 100, 200, 500)
# For each view, the directions to the right and up, and their names.
_VIEWS = (
    ((1, 0, 0), (0, 1, 0), "+x", "+y"),
    ((1, 0, 0), (0, 0, 1), "+x", "+z"),
    ((0, 1, 0), (0, 0, 1), "+y", "+z"),
)


def surface_views(scanned: Array, ct: Array) -> bytes:
    """A PNG. scanned, ct: (n, 6), each point in the reference frame and then its normal."""
    low = scanned[:, :3].min(axis=0)
    high = scanned[:, :3].max(axis=0)
    centre = (low + high) / 2
    px_per_mm = (SIDE_PX - 2 * _MARGIN_PX) / max(1.2 * (high - low).max(), 10)
    views = []
    for right, up, right_name, up_name in _VIEWS:
        axes = np.array([right, np.negative(up), np.cross(right, up)])
        pixels = np.full((SIDE_PX, SIDE_PX, 3), 255, np.uint8)
        for rows, colour in ((ct, CT_COLOUR), (scanned, SCANNED_COLOUR)):
            _paint(pixels, (rows[:, :3] - centre) @ axes.T * px_per_mm + SIDE_PX / 2, rows[:, 3:] @ axes[2], colour)
        view = Image.fromarray(pixels)
        label_view(ImageDraw.Draw(view), right_name, up_name, px_per_mm, ink="black")
        views.append(view)
    return side_by_side(views)


def side_by_side(views: list[Image.Image]) -> bytes:
    """One PNG of square views."""
    picture = Image.new("RGB", (len(views) * SIDE_PX, SIDE_PX))
    for number, view in enumerate(views):
        picture.paste(view, (number * SIDE_PX, 0))
    return png_bytes(picture)


def _paint(pixels: Array, places: Array, facing: Array, colour: tuple[int, int, int]) -> None:
    """Paints dots from the back to the front, brighter where they face the viewer."""
    inside = ((places[:, :2] >= _DOT_PX) & (places[:, :2] < SIDE_PX - _DOT_PX)).all(axis=1)
    order = np.flatnonzero(inside)[np.argsort(places[inside, 2])]
    offsets = np.mgrid[-_DOT_PX : _DOT_PX + 1, -_DOT_PX : _DOT_PX + 1].reshape(2, -1)
    columns = places[order, :1].astype(int) + offsets[0]
    rows = places[order, 1:2].astype(int) + offsets[1]
    shades = 0.45 + 0.55 * np.clip(np.abs(facing[order]), 0, 1)
    pixels[rows, columns] = (shades[:, None, None] * colour).astype(np.uint8)


def label_view(draw: ImageDraw.ImageDraw, right_name: str, up_name: str, px_per_mm: float, ink: str) -> None:
    """Draws a view's frame, the names of its two directions, and a scale."""
    draw.rectangle((0, 0, SIDE_PX - 1, SIDE_PX - 1), outline="grey")
    draw.text((SIDE_PX - 6, SIDE_PX / 2), right_name, fill=ink, font_size=16, anchor="rm")
    draw.text((SIDE_PX / 2, 6), up_name, fill=ink, font_size=16, anchor="mt")
    bar_mm = min(_BARS_MM, key=lambda length_mm: abs(length_mm * px_per_mm - SIDE_PX / 5))
    draw.line((10, SIDE_PX - 10, 10 + bar_mm * px_per_mm, SIDE_PX - 10), fill=ink, width=2)
    draw.text((10, SIDE_PX - 14), f"{bar_mm} mm", fill=ink, font_size=16, anchor="lb")
