"""The learned cue: an ONNX network."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.filters import bounded
from sonostream.engine.bone.lines import ScanLines
from sonostream.engine.errors import SonostreamError
from sonostream.engine.learning.runtime import Runner

CHANNELS = 3
_CONTRACT = "A bone network maps float32 (1, 1 to 3, depths, lines) to log-odds (1, 1, depths, lines)"


def network_input(lines: ScanLines) -> Array:
    """(CHANNELS, depth, line). The running means show a small network the whole line's shadow."""
    return np.array([lines.echo, lines.mean_below, lines.mean_above])


class Network:
    def __init__(self, content: bytes, name: str = "The network") -> None:
        try:
            self._runner = Runner(content)
            self._channels = int(self._runner.input_shape[1])
            shapes = [(16, 24), (32, 16)]
            fits = all(self._run(np.zeros((CHANNELS, *s), np.float32)).shape == s for s in shapes)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise SonostreamError(f"{name} is not a usable model. {_CONTRACT}. {error}") from error
        if not fits:
            raise SonostreamError(f"{name} gives an output of the wrong size. {_CONTRACT}.")
        self.metadata = self._runner.metadata

    def __call__(self, lines: ScanLines) -> Array:
        """Log-odds per cell. An answer that is not a number counts against bone."""
        return bounded(self._run(network_input(lines)), -12.0, 12.0, 1.0, 0.0)

    def _run(self, channels: Array) -> Array:
        return self._runner(channels[None, : self._channels])[0, 0].astype(np.float32, copy=False)
