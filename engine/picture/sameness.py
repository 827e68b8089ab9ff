"""Whether two frames show one picture. Importing this module does not import numba."""

from sonostream.engine.arrays import Array
from sonostream.engine.picture.pixels import GreyScale


def is_same_picture(first: Array, second: Array) -> bool:
    """Whether two frames differ by no more than a frame grabber's noise and a few characters of text.

    first, second: pixels in any accepted layout. Live tissue under a still probe is not the same.
    """
    from sonostream.engine.picture.text import without_text
    from sonostream.engine.picture.thumbnail import EVERYWHERE, is_unchanged

    if first.shape[:2] != second.shape[:2]:
        return False
    before = without_text(GreyScale()(first), EVERYWHERE)
    after = without_text(GreyScale()(second), EVERYWHERE)
    return is_unchanged(before.thumbnail, after.thumbnail, EVERYWHERE)
