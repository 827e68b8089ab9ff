"""The learned cue: a network on the scan-line grid, or a user's network or function on the display's pixels."""

from collections.abc import Callable

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.bone.pictures import resized
from sonostream.engine.bone.runtime import OnnxNetwork
from sonostream.engine.bone.spec import ModelSpec, Scale

CHANNELS = ("echo", "mean_below", "mean_above")

PictureFunction = Callable[[Array], Array]
"""From a frame's (rows, columns) uint8 grey pixels to each pixel's probability of bone."""


def network_input(lines: ScanLines) -> Array:
    """(channel, depth, line), in the order of `CHANNELS`. The means show a small network the whole line's shadow."""
    return np.array([lines.echo, lines.mean_below, lines.mean_above])


class GridNetwork:
    """A network of any input size, which gives log-odds for each cell of the scan-line grid.

    channels: the names of those that it is given.
    """

    def __init__(self, network: OnnxNetwork, bone_class: int | None = None, scale: Scale | None = None) -> None:
        for size in ((16, 24), (64, 48)):
            if network.calibrate(size, bone_class, scale) != size:
                raise network.refusal("its size is not fixed, and its output has the wrong size for the grid")
        self._network = network
        self.channels = CHANNELS[: network.channels]

    def __call__(self, lines: ScanLines) -> Array:
        return self._network.log_odds(network_input(lines)[: len(self.channels)])


class DisplayNetwork:
    """A `PictureFunction` of a network of fixed size. It sees the whole frame, resized and scaled to 0 to 1."""

    def __init__(self, network: OnnxNetwork, size: tuple[int, int], spec: ModelSpec) -> None:
        if network.channels == 2:
            raise network.refusal("it takes 2 channels, which is neither grey nor colour")
        network.calibrate(size, spec.bone_class, spec.scale)
        self._network = network
        self._size = size
        self._row_step = -1 if spec.flip else 1

    def __call__(self, grey: Array) -> Array:
        picture = resized(grey, self._size)[:: self._row_step] * np.float32(1 / 255)
        probability = self._network.probability(np.stack([picture] * self._network.channels))
        return resized(probability[:: self._row_step], grey.shape)
