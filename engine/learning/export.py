"""Exports a PyTorch network to ONNX."""

import io
import warnings

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper


def to_onnx(network: torch.nn.Module, input_shape: tuple[int, ...]) -> bytes:
    """The content of an ONNX file that takes a batch of any length.

    Its weights are stored in 16 bits, which halves the file. They are widened again when it is loaded.
    PyTorch's exporter keeps its state in globals, so only one thread may export at a time.
    input_shape: that of one example.
    """
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The newer exporter needs onnxscript, and is far slower.
        torch.onnx.export(
            network,
            (torch.zeros(1, *input_shape),),
            buffer,  # type: ignore[arg-type]
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    for tensor in model.graph.initializer:
        name = tensor.name
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}.stored"))
        model.graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
    return bytes(model.SerializeToString())
