"""Runs an ONNX network on one thread. By default onnxruntime would spin on every core."""

import os

from sonostream.engine.arrays import Array


class Runner:
    def __init__(self, content: bytes) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Its telemetry starts on import.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        source = self._session.get_inputs()[0]
        self._input, self.input_shape = source.name, source.shape
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, batch: Array) -> Array:
        output: Array = self._session.run(None, {self._input: batch})[0]
        return output
