"""Standard planes as pictures, with their calipers and a scale bar."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from sonostream.clients.fetal.values import ONLY_EXPECTED, each_side, is_only_expected, side_title, size_text
from sonostream.engine.arrays import Array
from sonostream.engine.fetal import views
from sonostream.engine.fetal.anatomy import title_for
from sonostream.engine.fetal.findings import Detection, Finding, HeadPose, View
from sonostream.engine.fetal.measurements import measurements_of
from sonostream.engine.volume.dense import Volume

_WIDTH_PX = 600
_MARGIN_PX = 14
_CROSS_PX = 9
_RING_PX = 12
_BAR_MM = 10
_ELLIPSE_DOTS = 90
_YELLOW = (255, 221, 51)
_HEAD_PLANES = {
    "axial": "The axial plane through the head's centre, with the front to the right",
    "midsagittal": "The mid-sagittal plane, with the front to the right",
    "coronal": "The coronal plane through the head's centre",
}


class PlanePicture(NamedTuple):
    """A drawn plane. name: a stem for its file."""

    name: str
    caption: str
    png: bytes


def plane_pictures(detection: Detection, volume: Volume | None = None) -> list[PlanePicture]:
    """Draw the plane of each anatomy that was found.

    volume: the one that was measured. Without it, the second side of a pair is drawn only if it has the first's view.
    """
    pictures = []
    for key, finding in detection.result.findings.items():
        for index, side in enumerate(each_side(finding)):
            if not side.found or side.view is None:
                continue
            if side.view == finding.view and key in detection.pictures:
                pixels = detection.pictures[key]
            elif volume is not None:
                pixels = views.cut(volume, side.view)
            else:
                continue
            title = side_title(title_for(key), side.side)
            caption = f"{title}, on the {side.plane} plane" if side.plane else title
            if is_only_expected(side):
                caption += f": {ONLY_EXPECTED}"
            name = f"{key}_{side.side}" if index else key
            pictures.append(PlanePicture(name=name, caption=caption, png=_png(_finding_picture(key, side, pixels))))
    return pictures


def head_pictures(volume: Volume, head: HeadPose) -> list[PlanePicture]:
    """Draw the axial, mid-sagittal and coronal planes."""
    return [
        PlanePicture(name=name, caption=_HEAD_PLANES[name], png=_png(_scaled(views.cut(volume, view), view)))
        for name, view in views.head_views(head).items()
    ]


def ellipse_points(ends: Array, count: int = _ELLIPSE_DOTS) -> Array:
    """Points round an ellipse, given the ends of its long and then its short diameter, in 2 or 3 dimensions."""
    angles = np.linspace(0, 2 * np.pi, count)
    along = np.outer(np.cos(angles), (ends[1] - ends[0]) / 2)
    across = np.outer(np.sin(angles), (ends[3] - ends[2]) / 2)
    return np.asarray(ends.mean(axis=0) + along + across)


def _scaled(pixels: Array, view: View) -> Image.Image:
    """A plane at the report's width, with its scale bar."""
    rows, columns = pixels.shape
    zoom = _WIDTH_PX / columns
    size = (_WIDTH_PX, max(round(rows * zoom), 1))
    picture = Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC).convert("RGB")
    draw = ImageDraw.Draw(picture)
    bar_px = _BAR_MM / views.pixel_size_mm(view) * zoom
    bottom = picture.height - _MARGIN_PX
    draw.line([(_MARGIN_PX, bottom), (_MARGIN_PX + bar_px, bottom)], fill="white", width=3)
    _draw_text(draw, bottom - 28, f"{_BAR_MM} mm", "white", size=20)
    return picture


def _finding_picture(key: str, finding: Finding, pixels: Array) -> Image.Image:
    """A finding's plane with its calipers or, where it has none, a ring at its place."""
    view = finding.view
    assert view is not None
    picture = _scaled(pixels, view)
    draw = ImageDraw.Draw(picture)

    def on_picture(points_mm: Sequence[object]) -> Array:
        return (views.to_pixels(view, np.array(points_mm)) + 0.5) * _WIDTH_PX / view.shape[1]

    measurements = measurements_of(key, finding)
    if not measurements:
        if finding.center_mm:
            draw.circle(tuple(on_picture([finding.center_mm])[0]), _RING_PX, outline=_YELLOW, width=2)
        if is_only_expected(finding):
            _draw_text(draw, 10, ONLY_EXPECTED.capitalize(), _YELLOW, size=22)
        return picture
    ends = on_picture(measurements[0].calipers_mm)
    for x, y in ends:
        draw.line([(x - _CROSS_PX, y), (x + _CROSS_PX, y)], fill=_YELLOW, width=2)
        draw.line([(x, y - _CROSS_PX), (x, y + _CROSS_PX)], fill=_YELLOW, width=2)
    if measurements[0].kind == "circumference":
        for x, y in ellipse_points(ends):
            draw.circle((x, y), radius=1.6, fill=_YELLOW)
    _draw_text(draw, 10, size_text(measurements[0]), _YELLOW, size=28)
    return picture


def _draw_text(draw: ImageDraw.ImageDraw, top: int, text: str, colour: str | tuple[int, int, int], size: int) -> None:
    left, upper, right, lower = draw.textbbox((_MARGIN_PX, top), text, font_size=size)
    draw.rectangle((left - 4, upper - 4, right + 4, lower + 4), fill="black")
    draw.text((_MARGIN_PX, top), text, fill=colour, font_size=size)


def _png(picture: Image.Image) -> bytes:
    content = io.BytesIO()
    picture.save(content, "PNG", compress_level=3)
    return content.getvalue()
