"""The imaged region of a few frames, as `info` reports it."""

from collections.abc import Iterable
from typing import Any

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.picture.marks import Marks
from sonostream.engine.picture.orientation import is_upside_down
from sonostream.engine.picture.pixels import GreyScale
from sonostream.engine.picture.region_finder import RegionFinder
from sonostream.engine.picture.ruler import find_ruler
from sonostream.engine.picture.screen import UPSIDE_DOWN
from sonostream.engine.picture.text import without_text
from sonostream.engine.picture.thumbnail import EVERYWHERE


def describe_region(
    pictures: Iterable[Array], config: Config | None = None, pixel_mm: tuple[float, float] | None = None
) -> dict[str, Any]:
    """The `geometry` and `outline_px` of the region that these frames image, and the marks that tell their depth.

    pictures: the pixels of at least one frame, in any accepted layout. Those unlike the first in size are left out.
    pixel_mm: per column and per row. Without it, pixels are taken to be square.
    The marks, `face_width_px` and `tick_px`, are None if not seen. A `warning` is added if the image is upside down.
    """
    to_grey = GreyScale()
    first, *others = (to_grey(pixels) for pixels in pictures)
    finder = RegionFinder(config or Config(), first.shape, pixel_mm or (0.2, 0.2))
    for grey in (first, *others):
        if grey.shape == first.shape:
            finder.add(without_text(grey, EVERYWHERE).grey)
    fit = finder.fit
    marks = Marks((first.shape[1], first.shape[0]), fit.face_px, find_ruler(first))
    description: dict[str, Any] = {
        "geometry": fit.region.geometry,
        "outline_px": [[round(x, 1), round(y, 1)] for x, y in fit.region.outline_px()],
        "face_width_px": marks.face_width_px and round(marks.face_width_px),
        "tick_px": marks.tick_px and round(marks.tick_px, 1),
    }
    if fit.upside_down or is_upside_down(first, fit.region):
        description["warning"] = UPSIDE_DOWN
    return description
