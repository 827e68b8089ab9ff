"""One frame on the scan-line grid, with the quantities that several cues share."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.filters import bounded, scan_lines, smooth

_LEAST_CONTRAST = 40.0  # Grey levels. A nearly black frame is not stretched into echoes.


class ScanLines:
    """One frame's echoes. Arrays are (depth, line) float32.

    echo: grey levels scaled so that the noise floor is 0 and the brightest echoes are 1.
    denoised: the same with speckle smoothed.
    sum_above, mean_above, sum_below, mean_below, peak_below: of `denoised` along each line, the cell included.
    """

    def __init__(self, grey: Array, depth_mm: float, line_mm: float) -> None:
        self.depth_mm = depth_mm
        self.line_mm = line_mm
        levels = np.sort(grey[::2, ::3], axis=None)
        floor = float(levels[len(levels) // 50])
        peak = float(levels[-1 - len(levels) // 400])
        gain = 1 / max(peak - floor, _LEAST_CONTRAST)
        self.echo = bounded(grey, 0.0, 1.25, gain, -floor * gain)
        self.denoised = smooth(self.echo, 0.7, 1.0)
        self.sum_above, self.mean_above, self.sum_below, self.mean_below, self.peak_below = scan_lines(self.denoised)

    def cells(self, distance_mm: float) -> int:
        """A distance along the beam, in whole cells."""
        return max(round(distance_mm / self.depth_mm), 1)
