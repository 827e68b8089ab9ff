"""A network as one table of layers, which both PyTorch and the ONNX file follow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sonostream.engine.arrays import Array

Weights = dict[str, Array]
"""`NAME.weight`, of the layer's `shape`, and `NAME.bias`, for each layer."""


class Layer(NamedTuple):
    """A convolution and, unless it is the last, a ReLU.

    joins: the layer whose output is added to the input, once that is doubled in size.
    unpadded: the axes on which the kernel stays inside its input.
    """

    name: str
    inputs: int
    outputs: int
    size: tuple[int, ...] = (3, 3)
    stride: int | tuple[int, ...] = 1
    dilation: int | tuple[int, ...] = 1
    residual: bool = False
    joins: str = ""
    unpadded: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.outputs, self.inputs, *self.size)

    def geometry(self) -> tuple[list[int], list[int], list[int]]:
        """The stride, the padding and the dilation, per axis."""
        strides, dilations = (np.broadcast_to(value, len(self.size)).tolist() for value in (self.stride, self.dilation))
        return (
            strides,
            [(n - 1) // 2 * dilations[i] * (i not in self.unpadded) for i, n in enumerate(self.size)],
            dilations,
        )


def initial_weights(layers: Sequence[Layer], seed: int, last_bias: float = 0.0) -> Weights:
    rng, weights = np.random.default_rng(seed), {}
    for layer in layers:
        spread = np.sqrt(2 / np.prod(layer.shape[1:])) * (0.3 if layer.residual or layer.joins else 1)
        weights[f"{layer.name}.weight"] = rng.normal(0, spread, layer.shape).astype(np.float32)
        weights[f"{layer.name}.bias"] = np.full(layer.outputs, last_bias if layer is layers[-1] else 0, np.float32)
    return weights


def to_onnx(
    layers: Sequence[Layer], weights: Weights, doubled: bool = False, metadata: dict[str, str] | None = None
) -> bytes:
    """doubled: whether the last layer's four channels are the 2 x 2 cells of a grid twice as fine."""
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, inputs: list[str], **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"step{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    value, outputs, constants = "input", dict[str, str](), dict(weights)
    for layer in layers:
        if layer.joins:
            constants["double"] = np.array([1, 1, 2, 2], np.float32)
            larger = add(
                "Resize", [value, "", "double"], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
            )
            value = add("Add", [larger, outputs[layer.joins]])
        strides, pads, dilations = layer.geometry()
        result = add(
            "Conv",
            [value, f"{layer.name}.weight", f"{layer.name}.bias"],
            strides=strides,
            dilations=dilations,
            pads=pads * 2,
        )
        result = add("Add", [result, value]) if layer.residual else result
        value = outputs[layer.name] = result if layer is layers[-1] else add("Relu", [result])
    value = add("DepthToSpace", [value], blocksize=2) if doubled else value
    axes = [f"axis{n}" for n in range(len(layers[0].size))]
    graph = helper.make_graph(
        nodes,
        "sonostream",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", layers[0].inputs, *axes])],
        [helper.make_tensor_value_info(value, TensorProto.FLOAT, [None] * (2 + len(axes)))],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    return bytes(model.SerializeToString())


def read_weights(layers: Sequence[Layer], content: bytes) -> Weights | None:
    """None if the file holds some other network."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load_from_string(content).graph.initializer}
    if any(np.shape(stored.get(f"{layer.name}.weight", ())) != layer.shape for layer in layers):
        return None
    return {name: array for name, array in stored.items() if name != "double"}
