"""PNG pictures of frames, maps, volumes and meshes, which a notebook shows in place of their text."""

import io

import numpy as np
from PIL import Image, ImageDraw

from sonostream.engine.arrays import Array

_BONE = np.array([230, 159, 0])
_SIDE_PX = 300
_MARGIN_PX = 18
_LONGEST_PX = 900


def frame_preview(grey: Array, probability: Array | None = None, caption: str = "") -> bytes:
    """A (rows, columns) uint8 frame, in orange where `probability`, of the same shape, says that it shows bone."""
    colours = np.repeat(grey[..., None], 3, axis=2)
    if probability is not None:
        share = 0.8 * probability[..., None]
        colours = (colours * (1 - share) + _BONE * share).astype(np.uint8)
    picture = Image.fromarray(colours)
    picture.thumbnail((_LONGEST_PX, _LONGEST_PX))
    ImageDraw.Draw(picture).text((4, 4), caption, fill="white", stroke_width=1, stroke_fill="black")
    return png_bytes(picture)


def volume_preview(voxels: Array, spacing_mm: Array) -> bytes:
    """The highest value along each axis of (z, y, x) voxels, side by side and at one scale."""
    size_mm = np.array(voxels.shape[::-1]) * spacing_mm
    px_per_mm = (_SIDE_PX - 2 * _MARGIN_PX) / size_mm.max()
    projections = [np.nan_to_num(voxels.max(axis=axis).astype(np.float32)) for axis in range(3)]
    low = min(projection.min() for projection in projections)
    high = max(projection.max() for projection in projections)
    views = []
    for projection, (across, up) in zip(projections, ((0, 1), (0, 2), (1, 2)), strict=True):
        levels = (projection[::-1] - low) * (255 / max(high - low, 1e-9))
        size_px = np.maximum(size_mm[[across, up]] * px_per_mm, 1).astype(int).tolist()
        view = Image.fromarray(levels.astype(np.uint8)).resize(size_px)
        views.append((view, _extent_text(size_mm, across, up)))
    return _side_by_side(views)


def points_preview(points_mm: Array) -> bytes:
    """(n, 3) points seen along each axis, brighter where they are nearer."""
    offsets_mm = points_mm - points_mm.min(axis=0)
    size_mm = offsets_mm.max(axis=0)
    places = (offsets_mm * (_SIDE_PX - 2 * _MARGIN_PX) / max(size_mm.max(), 1e-9)).astype(int)
    views = []
    for across, up, towards in ((0, 1, 2), (0, 2, 1), (1, 2, 0)):
        nearness = 0.35 + 0.65 * offsets_mm[:, towards] / max(size_mm[towards], 1e-9)
        nearest = np.zeros((places[:, up].max() + 1, places[:, across].max() + 1))
        np.maximum.at(nearest, (places[:, up], places[:, across]), nearness)
        view = Image.fromarray((nearest[::-1, :, None] * _BONE).astype(np.uint8))
        views.append((view, _extent_text(size_mm, across, up)))
    return _side_by_side(views)


def _extent_text(size_mm: Array, across: int, up: int) -> str:
    return f"{'xyz'[across]} across, {size_mm[across]:.0f} mm; {'xyz'[up]} up, {size_mm[up]:.0f} mm"


def _side_by_side(views: list[tuple[Image.Image, str]]) -> bytes:
    picture = Image.new("RGB", (len(views) * _SIDE_PX, _SIDE_PX))
    for number, (view, caption) in enumerate(views):
        left = number * _SIDE_PX
        picture.paste(view, (left + (_SIDE_PX - view.width) // 2, (_SIDE_PX - view.height) // 2))
        ImageDraw.Draw(picture).text((left + _MARGIN_PX, 3), caption, fill="white")
    return png_bytes(picture)


def png_bytes(picture: Image.Image) -> bytes:
    """A picture as the content of a PNG file."""
    content = io.BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()
