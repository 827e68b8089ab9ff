"""The nearest marked cell to each cell of a box, by Felzenszwalb and Huttenlocher's distance transform.

It is exact, and several times faster than SciPy's.
"""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel

_FAR = 1 << 28


def spread(marks: Array) -> None:
    """Give each cell of a 3-D int32 array that is negative the mark of the nearest one that is not. Some must be so."""
    squares = np.where(marks < 0, np.int32(_FAR), np.int32(0))
    for order in ((0, 1, 2), (0, 2, 1), (1, 2, 0)):
        _spread_along_lines(marks.transpose(order), squares.transpose(order))


@kernel
def _spread_along_lines(marks: Array, squares: Array) -> None:
    """Each cell of a line is a parabola of squared distance. The lowest at each place gives its mark and its value."""
    length = marks.shape[2]
    places = np.empty(length, np.int64)
    heights = np.empty(length, np.int64)  # Each parabola's value at place 0.
    own_marks = np.empty(length, np.int32)
    for first in range(marks.shape[0]):
        for second in range(marks.shape[1]):
            count = 0
            for place in range(length):
                if squares[first, second, place] == _FAR:
                    continue
                height = squares[first, second, place] + place * place
                while count > 1:
                    last = count - 1
                    new_crossing = (height - heights[last]) * (places[last] - places[last - 1])
                    if new_crossing > (heights[last] - heights[last - 1]) * (place - places[last]):
                        break
                    count = last
                places[count] = place
                heights[count] = height
                own_marks[count] = marks[first, second, place]
                count += 1
            lowest = 0
            for place in range(length if count else 0):
                while lowest + 1 < count:
                    if heights[lowest + 1] - heights[lowest] >= 2 * place * (places[lowest + 1] - places[lowest]):
                        break
                    lowest += 1
                squares[first, second, place] = heights[lowest] + place * (place - 2 * places[lowest])
                marks[first, second, place] = own_marks[lowest]
