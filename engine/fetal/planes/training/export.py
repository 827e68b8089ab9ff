"""Writes a trained network as ONNX."""

import io
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

_SMALL = 1000  # Weights. Arrays of fewer keep their precision.


def to_onnx(network: nn.Module, shape: tuple[int, int]) -> bytes:
    """The content of an ONNX file that takes any number of crops of this shape. Weights are stored as float16."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The newer exporter needs onnxscript, and is far slower.
        torch.onnx.export(
            network.eval(),
            (torch.zeros(2, 1, *shape),),
            buffer,  # type: ignore[arg-type]
            input_names=["crops"],
            dynamic_axes={"crops": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    for tensor in model.graph.initializer:
        weights = numpy_helper.to_array(tensor)
        if weights.dtype == np.float32 and weights.size >= _SMALL:
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(weights.astype(np.float16), f"{name}.stored"))
            model.graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    return bytes(model.SerializeToString())
