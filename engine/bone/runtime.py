"""Runs an ONNX network from one picture to another, whatever its layout and whichever way it scores the cells."""

import os
from pathlib import Path
from typing import Literal

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.filters import bounded
from sonostream.engine.bone.pools import log_odds, probability_of
from sonostream.engine.bone.spec import Scale
from sonostream.engine.errors import SonostreamError

_Layout = Literal["bare", "first", "last"]  # Where an output has its classes.

_INPUT_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(uint8)": np.uint8,
}
_MOST_CHANNELS = 3
_MOST_LOG_ODDS = 12.0
_EXPECTED = (
    "Expected one picture in, as (1, channels, rows, columns) or (1, rows, columns, channels) with 1 or 3 channels, "
    "and a picture of probabilities, logits or class scores out."
)


class OnnxNetwork:
    """A network on one thread. By default onnxruntime would spin on every core.

    channels: how many it takes.
    size: its rows and columns, or None if it takes any.
    metadata: the file's own.
    """

    def __init__(self, source: Path | bytes, name: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Its telemetry starts on import.
        import onnxruntime

        self._name = name
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        options.log_severity_level = 4
        onnxruntime.disable_telemetry_events()
        try:
            self._session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise SonostreamError(
                f"{name} is not a usable model. Expected an ONNX file, as PyTorch and Keras export. {error}"
            ) from error
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._read_input()
        self._layout: _Layout = "first"
        self._gives_labels = False
        self._bone_class = 1
        self._scale: Scale = "logits"

    def refusal(self, problem: str) -> SonostreamError:
        """The error that says what this network has, and what was expected."""
        takes, gives = (
            " and ".join(f"{node.type} {tuple(node.shape)}" for node in nodes) or "nothing"
            for nodes in (self._session.get_inputs(), self._session.get_outputs())
        )
        return SonostreamError(
            f"{self._name} is not a usable model: {problem}. {_EXPECTED} It takes {takes} and gives {gives}."
        )

    def _read_input(self) -> None:
        inputs = self._session.get_inputs()
        if len(inputs) != 1:
            raise self.refusal(f"it has {len(inputs)} inputs")
        if inputs[0].type not in _INPUT_TYPES:
            raise self.refusal("its input is not of floats or bytes")
        self._input_name = inputs[0].name
        self._input_type = _INPUT_TYPES[inputs[0].type]
        shape = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape]
        if len(shape) not in (3, 4):
            raise self.refusal(f"its input has {len(shape)} axes")
        self._batch = shape[0] or 1
        self._channel_axis: int | None = None
        self.channels = 1
        if len(shape) == 4:
            is_few = [side is not None and side <= _MOST_CHANNELS for side in shape]
            if not (is_few[1] or is_few[3]):
                raise self.refusal("no axis of its input holds 1 to 3 channels")
            self._channel_axis = 1 if is_few[1] else 3
            self.channels = shape.pop(self._channel_axis) or 1
        rows, columns = shape[1:]
        self.size = (rows, columns) if rows and columns else None
        self.channels_first = self._channel_axis == 1

    def calibrate(self, size: tuple[int, int], bone_class: int | None, scale: Scale | None) -> tuple[int, ...]:
        """Try the network on test pictures of this size, to learn how to read its answers. Returns their shape.

        bone_class: which of several classes is bone. By default 1, the first after the background.
        scale: what its scores are. By default they are probabilities if they all lie from 0 to 1.
        """
        try:
            outputs = [self._run(np.stack([picture] * self.channels)) for picture in _test_pictures(size)]
        except Exception as error:  # As above.
            raise self.refusal(f"it failed on a picture of {size[0]} x {size[1]} ({error})") from error
        self._layout = self._output_layout(outputs[0].shape, size)
        scores = np.stack([self._classes_first(output) for output in outputs], axis=1)
        if not np.isfinite(scores).any():
            raise self.refusal("its answers are not numbers")
        classes = len(scores)
        self._gives_labels = classes == 1 and scores.dtype.kind in "biu"
        if bone_class is not None and not self._gives_labels and (classes == 1 or bone_class >= classes):
            raise self.refusal(f"class {bone_class} was asked for, and its output has {classes} channels")
        if bone_class is not None:
            self._bone_class = bone_class
        elif self._gives_labels and scores.max() == 255:
            self._bone_class = 255

        low = np.nanmin(scores)
        high = np.nanmax(scores)
        if scale is None and not self._gives_labels and classes == 1 and low >= 0 and high > 1.001:
            raise self.refusal(f"its answers run from {low:.3g} to {high:.3g}, as neither probabilities nor logits do")
        self._scale = scale or ("probabilities" if low >= -0.001 and high <= 1.001 else "logits")
        return tuple(scores.shape[2:])

    def _output_layout(self, shape: tuple[int, ...], size: tuple[int, int]) -> _Layout:
        def covers(rows: int, columns: int) -> bool:
            """Whether this is the input's size, or that halved up to three times."""
            return any((rows << halvings, columns << halvings) == size for halvings in range(4))

        if len(shape) == 3 and covers(*shape[1:]):
            return "bare"
        if len(shape) == 4 and covers(*shape[2:]):
            return "first"
        if len(shape) == 4 and covers(*shape[1:3]):
            return "last"
        raise self.refusal(f"for a picture of {size[0]} x {size[1]} its output has the wrong size, {shape}")

    def log_odds(self, channels: Array) -> Array:
        """Of bone, for a float32 (channel, row, column) picture. An answer that is not a number counts against it."""
        scores = self._classes_first(self._run(channels))
        if self._gives_labels:
            evidence = log_odds((scores[0] == self._bone_class).astype(np.float32))
        elif self._scale == "probabilities":
            evidence = log_odds(scores[self._bone_class if len(scores) > 1 else 0].astype(np.float32))
        elif len(scores) == 1:
            evidence = scores[0]
        else:
            with np.errstate(invalid="ignore"):
                others = np.logaddexp.reduce(np.delete(scores, self._bone_class, axis=0).astype(np.float32))
                evidence = scores[self._bone_class] - others
        return bounded(np.ascontiguousarray(evidence, np.float32), -_MOST_LOG_ODDS, _MOST_LOG_ODDS, 1.0, 0.0)

    def probability(self, channels: Array) -> Array:
        """The same as a probability."""
        return probability_of(self.log_odds(channels))

    def _run(self, channels: Array) -> Array:
        batch = channels[None]
        if self._channel_axis is None:
            batch = batch[:, 0]
        elif not self.channels_first:
            batch = np.moveaxis(batch, 1, 3)
        if self._input_type is np.uint8:
            batch = np.rint(batch.clip(0, 1) * 255)
        if self._batch > 1:
            batch = batch.repeat(self._batch, axis=0)
        feed = {self._input_name: np.ascontiguousarray(batch, self._input_type)}
        return np.asarray(self._session.run(None, feed)[0])

    def _classes_first(self, output: Array) -> Array:
        if self._layout == "bare":
            return output[:1]
        return np.asarray(output[0] if self._layout == "first" else np.moveaxis(output[0], 2, 0))


def _test_pictures(size: tuple[int, int]) -> list[Array]:
    """Black, white, noise, and tissue over a bright arch over its shadow, both ways up."""
    rng = np.random.default_rng(0)
    y, x = np.meshgrid(*(np.linspace(0, 1, side) for side in size), indexing="ij")
    past = y - 0.4 - (x - 0.5) ** 2
    arch = np.maximum(np.exp(-((past / 0.03) ** 2)), (past < 0) * rng.uniform(0.1, 0.4, size))
    return [np.asarray(one, np.float32) for one in (np.zeros(size), np.ones(size), rng.random(size), arch, arch[::-1])]
