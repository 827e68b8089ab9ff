"""Pages of the sparse volume, in the form in which they are stored. It needs no kernel."""

import msgspec

from sonostream.engine.arrays import Array


class PageBatch(msgspec.Struct, frozen=True):
    """Copies of n pages. `pages.py` says what a page holds.

    numbers: (n,) int64, each page's place in the order that pages were made.
    keys: (n,) int64, its brick's position and its layer.
    beams: (n, 3) float32.
    sums: (n, 64, 2, 8) float32.
    confidence: (n, 512) uint8.
    """

    numbers: Array
    keys: Array
    beams: Array
    sums: Array
    confidence: Array

    @property
    def size_bytes(self) -> int:
        return self.sums.nbytes + self.confidence.nbytes
