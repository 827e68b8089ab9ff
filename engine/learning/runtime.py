"""Runs an ONNX network on one thread. By default onnxruntime would spin on every core."""

import os

from sonostream.engine.arrays import Array


class Runner:
    """A network with one input, loaded from the content of its ONNX file."""

    def __init__(self, content: bytes) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Its telemetry starts on import.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        options.log_severity_level = 4
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        source = self._session.get_inputs()[0]
        self._input = source.name
        self.input_shape = source.shape
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, batch: Array) -> Array:
        """The network's first output."""
        return self.outputs(batch)[0]

    def outputs(self, batch: Array) -> list[Array]:
        """All the network's outputs, in order."""
        return list(self._session.run(None, {self._input: batch}))
