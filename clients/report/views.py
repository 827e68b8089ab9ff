"""Three views of a scanned surface, with any registered bone behind it."""

import io

import numpy as np
from PIL import Image, ImageDraw

from sonostream.engine.arrays import Array

_SIDE_PX = 340
_MARGIN_PX = 24
_DOT_PX = 1
_SCANNED = np.array([230, 159, 0])
_CT = np.array([150, 185, 215])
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
    px_per_mm = (_SIDE_PX - 2 * _MARGIN_PX) / max(1.2 * (high - low).max(), 10)
    picture = Image.new("RGB", (len(_VIEWS) * _SIDE_PX, _SIDE_PX))
    for number, (right, up, right_name, up_name) in enumerate(_VIEWS):
        axes = np.array([right, np.negative(up), np.cross(right, up)])
        pixels = np.full((_SIDE_PX, _SIDE_PX, 3), 255, np.uint8)
        for rows, colour in ((ct, _CT), (scanned, _SCANNED)):
            _paint(pixels, (rows[:, :3] - centre) @ axes.T * px_per_mm + _SIDE_PX / 2, rows[:, 3:] @ axes[2], colour)
        view = Image.fromarray(pixels)
        _label(ImageDraw.Draw(view), right_name, up_name, px_per_mm)
        picture.paste(view, (number * _SIDE_PX, 0))
    content = io.BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()


def _paint(pixels: Array, places: Array, facing: Array, colour: Array) -> None:
    """Paints dots from the back to the front, brighter where they face the viewer."""
    inside = ((places[:, :2] >= _DOT_PX) & (places[:, :2] < _SIDE_PX - _DOT_PX)).all(axis=1)
    order = np.flatnonzero(inside)[np.argsort(places[inside, 2])]
    offsets = np.mgrid[-_DOT_PX : _DOT_PX + 1, -_DOT_PX : _DOT_PX + 1].reshape(2, -1)
    columns = places[order, :1].astype(int) + offsets[0]
    rows = places[order, 1:2].astype(int) + offsets[1]
    shades = 0.45 + 0.55 * np.clip(np.abs(facing[order]), 0, 1)
    pixels[rows, columns] = (shades[:, None, None] * colour).astype(np.uint8)


def _label(draw: ImageDraw.ImageDraw, right_name: str, up_name: str, px_per_mm: float) -> None:
    draw.rectangle((0, 0, _SIDE_PX - 1, _SIDE_PX - 1), outline="grey")
    draw.text((_SIDE_PX - 6, _SIDE_PX / 2), right_name, fill="black", font_size=14, anchor="rm")
    draw.text((_SIDE_PX / 2, 6), up_name, fill="black", font_size=14, anchor="mt")
    bar_mm = min(_BARS_MM, key=lambda length_mm: abs(length_mm * px_per_mm - _SIDE_PX / 5))
    draw.line((10, _SIDE_PX - 10, 10 + bar_mm * px_per_mm, _SIDE_PX - 10), fill="black", width=2)
    draw.text((10, _SIDE_PX - 14), f"{bar_mm} mm", fill="black", font_size=14, anchor="lb")
