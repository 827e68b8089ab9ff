"""Changes to real planes for fetal_planes.py: what other scanners show, and what disease does.

Only `widened` shares code with the training. The calipers of a changed plane keep their length, but not their place.
"""

import io
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy import ndimage

from sonostream.engine.fetal.planes.crops import Pyramid2D, Window, perpendicular, rotation, unit
from sonostream.engine.fetal.planes.training.examples import LabelledPlane
from sonostream.engine.fetal.planes.training.warps import Stretch

Change = Callable[[LabelledPlane], LabelledPlane]
rng = np.random.default_rng(0)


def _with_picture(plane: LabelledPlane, grey: np.ndarray | Image.Image, zoom: float = 1.0) -> LabelledPlane:
    return replace(
        plane,
        picture=Pyramid2D(np.array(grey).clip(0, 255).astype(np.uint8)),
        pixel_mm=plane.pixel_mm and plane.pixel_mm / zoom,
        skull=plane.skull and replace(plane.skull, radii=plane.skull.radii * zoom),
        calipers={key: [zoom * ends for ends in labelled] for key, labelled in plane.calipers.items()},
    )


def turned(plane: LabelledPlane) -> LabelledPlane:
    """Mirrored, at a random angle, enlarged twice, and with a wide black border."""
    size = np.array(plane.picture.grey.shape[::-1])
    side = int(2.6 * size.max())
    window = Window((size - 1) / 2, np.diag([0.5, -0.5]) @ rotation(rng.uniform(0, 2 * np.pi)), (side, side))
    return _with_picture(plane, window.cut(plane.picture), zoom=2)


def blurred(plane: LabelledPlane) -> LabelledPlane:
    """With about 0.5 mm of Gaussian blur, as a cut through a volume has."""
    return _with_picture(plane, ndimage.gaussian_filter(plane.picture.grey, 0.5 / (plane.pixel_mm or 0.25)))


def on_a_screen(plane: LabelledPlane) -> LabelledPlane:
    """Tinted, amid text, menus and a grey bar on a screen twice its size, and saved as a poor JPEG."""
    picture = ImageOps.colorize(Image.fromarray(plane.picture.grey), "black", "white", mid=(165, 115, 60))
    width, height = picture.size
    screen = Image.new("RGB", (2 * width, 2 * height), (18, 24, 40))
    screen.paste(picture, (int(rng.uniform(0.3, 0.7) * width), int(rng.uniform(0.3, 0.7) * height)))
    draw = ImageDraw.Draw(screen)
    draw.rectangle((0, 0, 2 * width, height // 6), fill=(90, 100, 130))
    draw.text((10, 10), "DOE, JANE   0042   OB 2nd trim.   MI 0.9  TIb 0.2", fill="white", font_size=height // 12)
    draw.multiline_text((1.72 * width, height / 2), "C5-1\n34 Hz\nGn 58\nDR 60", fill="white", font_size=height // 14)
    screen.paste(Image.linear_gradient("L").resize((width // 20, height)), (10, height // 2))
    for left in range(10, 2 * width, width // 3):
        draw.rounded_rectangle((left, 1.8 * height, left + width // 4, 1.95 * height), 8, "grey", "white")
    saved = io.BytesIO()
    screen.save(saved, "JPEG", quality=50)
    return _with_picture(plane, Image.open(saved).convert("L"))


def bright(plane: LabelledPlane) -> LabelledPlane:
    """With a gamma of 0.6, and so much gain that bone saturates."""
    return _with_picture(plane, 1.4 * 255 * (plane.picture.grey / 255) ** 0.6)


def dark(plane: LabelledPlane) -> LabelledPlane:
    """With a gamma of 1.6, and less gain."""
    return _with_picture(plane, 0.8 * 255 * (plane.picture.grey / 255) ** 1.6)


def filtered(plane: LabelledPlane) -> LabelledPlane:
    """With its speckle smoothed away and its edges sharpened."""
    smooth = Image.fromarray(plane.picture.grey).reduce(2).filter(ImageFilter.MedianFilter(3))
    return _with_picture(plane, smooth.filter(ImageFilter.UnsharpMask(2, 100, 0)), zoom=0.5)


def zoomed(plane: LabelledPlane) -> LabelledPlane:
    """Cropped so that the skull touches every side, or else to the middle three quarters."""
    size = np.array(plane.picture.grey.shape[::-1])
    points = plane.skull.outline(64)[0] if plane.skull else np.outer([0.125, 0.875], size)
    left, top = points.min(axis=0).clip(0).astype(int)
    right, bottom = points.max(axis=0).astype(int) + 1
    return _with_picture(plane, plane.picture.grey[top:bottom, left:right])


def cut_off(plane: LabelledPlane) -> LabelledPlane:
    """Black beyond a line that cuts up to two fifths off the skull, as a fan's edge does."""
    if not plane.skull:
        return plane
    direction = rotation(rng.uniform(0, 2 * np.pi))[0]
    extent = plane.skull.outline(64)[0] @ direction
    kept = _pixels(plane) @ direction < extent.max() - rng.uniform(0, 0.4) * np.ptp(extent)
    return _with_picture(plane, plane.picture.grey * kept)


def already_measured(plane: LabelledPlane) -> LabelledPlane:
    """With a sonographer's dotted ellipse and crosses, on the skull or else about the middle."""
    picture = Image.fromarray(plane.picture.grey)
    angles = np.linspace(0, 2 * np.pi, 80, endpoint=False)
    points = np.array(picture.size) / 2 + 0.35 * picture.height * np.column_stack([np.cos(angles), np.sin(angles)])
    if plane.skull:
        points = plane.skull.outline(80)[0]
    draw = ImageDraw.Draw(picture)
    for point in points:
        draw.ellipse((*(point - 1), *(point + 1)), fill=255)
    for point in points[::20]:
        draw.text(tuple(point), "+", fill=255, font_size=24, anchor="mm")
    return _with_picture(plane, picture)


def widened(factor: float, key: str = "atrium") -> Change:
    """Stretches a structure, and squeezes the brain about it."""

    def change(plane: LabelledPlane) -> LabelledPlane:
        ends = plane.calipers[key][0]
        width = float(np.linalg.norm(ends[1] - ends[0]))
        stretch = Stretch(ends, factor, band=1, squeeze=3 * width, length=4 * width)
        grey = plane.picture.sample(stretch.source(_pixels(plane)), step=1)
        return replace(_with_picture(plane, grey), calipers={key: [stretch.stretched_calipers]})

    return change


def dilated(factor: float, key: str = "atrium") -> Change:
    """Parts a structure near one wall, and fills the gap with fluid. No tissue is stretched."""

    def change(plane: LabelledPlane) -> LabelledPlane:
        ends = plane.calipers[key][0][:: rng.choice([-1, 1])]
        width = float(np.linalg.norm(ends[1] - ends[0]))
        direction = unit(ends[1] - ends[0])
        points = _pixels(plane)
        offsets = points - (ends[0] + 0.3 * width * direction)
        along = offsets @ direction
        half_gap = (factor - 1) * width / 2 * np.exp(-((offsets @ perpendicular(direction) / (2.5 * width)) ** 4))
        fading = np.exp(-np.square((np.abs(along) - half_gap - width).clip(0) / (3 * width)))
        moves = along.clip(-half_gap, half_gap) * fading
        grey = plane.picture.sample(points - moves[..., None] * direction, step=1)
        gap = ndimage.gaussian_filter(np.float32(np.abs(along) < half_gap - 0.5), 1)
        grey += gap * (_fluid(plane, ends) - grey)
        wider = ends.mean(axis=0) + factor * (ends - ends.mean(axis=0))
        return replace(_with_picture(plane, grey), calipers={key: [wider]})

    return change


def heightened(plane: LabelledPlane) -> LabelledPlane:
    """The whole picture at twice its height."""
    rows, columns = plane.picture.grey.shape
    grey = Image.fromarray(plane.picture.grey).resize((columns, 2 * rows), Image.Resampling.BILINEAR)
    ends = plane.calipers["atrium"][0]
    factor = 1 / np.linalg.norm(unit(ends[1] - ends[0]) * [1, 0.5])  # Of the distance between its walls.
    return replace(_with_picture(plane, grey), calipers={"atrium": [ends * factor]})


def erased(key: str, with_fluid: bool) -> Change:
    """Covers a cerebellum or a cavum with fluid, or with speckle of the mean grey about it."""

    def change(plane: LabelledPlane) -> LabelledPlane:
        ends = plane.calipers[key][0]
        line = ends[1] - ends[0]
        offsets = (_pixels(plane) - ends.mean(axis=0)) @ np.array([line, perpendicular(line)]).T / (line @ line)
        reach = (0.58, 0.33) if key == "cerebellum" else (1.0, 1.3)
        inside = (np.abs(offsets / reach) ** 3).sum(axis=2) < 1
        grey = plane.picture.grey.astype(np.float32)
        cover = _fluid(plane, ends) if with_fluid else grey[inside].mean() * _speckle(grey.shape)
        return _with_picture(plane, grey + ndimage.gaussian_filter(np.float32(inside), 2) * (cover - grey))

    return change


def _pixels(plane: LabelledPlane) -> np.ndarray:
    return np.indices(plane.picture.grey.shape)[::-1].transpose(1, 2, 0)


def _fluid(plane: LabelledPlane, ends: np.ndarray) -> np.ndarray:
    """Speckle as dark as the darkest twentieth of the picture about some calipers."""
    about = np.linalg.norm(_pixels(plane) - ends.mean(axis=0), axis=2) < np.linalg.norm(ends[1] - ends[0])
    return np.percentile(plane.picture.grey[about], 5) * _speckle(about.shape)


def _speckle(shape: tuple[int, ...]) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.standard_normal(shape), (0.8, 1.8))
    return np.exp(0.25 * noise / noise.std())
