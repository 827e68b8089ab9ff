"""The imaged region of a few frames, as `info` reports it."""

from collections.abc import Iterable
from typing import Any

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.picture.pixels import GreyScale
from sonostream.engine.picture.region_finder import RegionFinder


def describe_region(
    pictures: Iterable[Array], config: Config | None = None, pixel_mm: tuple[float, float] | None = None
) -> dict[str, Any]:
    """The `geometry` and `outline_px` of the region that these frames image.

    pictures: the pixels of at least one frame, in any accepted layout. Those unlike the first in size are left out.
    pixel_mm: per column and per row. Without it, pixels are taken to be square.
    """
    to_grey = GreyScale()
    greys = [to_grey(pixels) for pixels in pictures]
    finder = RegionFinder(config or Config(), greys[0].shape, pixel_mm or (0.2, 0.2))
    for grey in greys:
        if grey.shape == greys[0].shape:
            finder.add(grey)
    outline = [[round(x, 1), round(y, 1)] for x, y in finder.fit.region.outline_px()]
    return {"geometry": finder.fit.region.geometry, "outline_px": outline}
