"""Memory for large arrays of which only a part may be used."""

import math
import mmap
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from sonostream.engine.arrays import Array


def reserved(shape: tuple[int, ...], dtype: DTypeLike, dense: bool = False) -> Array:
    """Zeros that cost nothing until they are reached, which `np.zeros` does not promise. They start on a cache line.

    dense: all of it will soon be used, so large pages waste nothing and save time.
    """
    count = math.prod(shape)
    memory = mmap.mmap(-1, max(count, 1) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    if dense and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype, count).reshape(shape)
