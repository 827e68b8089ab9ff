"""The bone network, as one table of steps that both PyTorch and the ONNX file follow.

It is a small U-Net. Most weights sit at an eighth of the grid's size, where they are cheap and see far.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sonostream.engine.arrays import Array
from sonostream.engine.bone.network import CHANNELS
from sonostream.engine.errors import SonostreamError

Weights = dict[str, Array]
"""`NAME.weight` as (out, in, depths, lines) and `NAME.bias`, for each layer."""


class Layer(NamedTuple):
    """A convolution and a ReLU. joins: the layer whose output is added to the input, once that is doubled."""

    name: str
    inputs: int
    outputs: int
    size: tuple[int, int] = (3, 3)
    stride: int = 1
    dilation: tuple[int, int] = (1, 1)
    residual: bool = False
    joins: str = ""

    @property
    def padding(self) -> tuple[int, int]:
        return (self.size[0] - 1) // 2 * self.dilation[0], (self.size[1] - 1) // 2 * self.dilation[1]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.outputs, self.inputs, *self.size)


LAYERS = (
    Layer("half", CHANNELS, 16, size=(4, 4), stride=2),
    Layer("quarter", 16, 32, stride=2),
    Layer("eighth", 32, 32, stride=2),
    Layer("context1", 32, 32, residual=True),
    Layer("context2", 32, 32, dilation=(2, 2), residual=True),
    Layer("context3", 32, 32, dilation=(5, 3), residual=True),
    Layer("context4", 32, 32, residual=True),
    Layer("coarse", 32, 16, joins="quarter"),
    Layer("fine", 16, 16, size=(3, 1), joins="half"),
    Layer("out", 16, 4, size=(1, 1)),  # No ReLU. Its four channels are the 2 x 2 cells of the full grid.
)


def to_onnx(weights: Weights, metadata: dict[str, str] | None = None) -> bytes:
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, inputs: list[str], **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"step{len(nodes)}"], None, None, None, None, **attributes))
        return str(nodes[-1].output[0])

    value, outputs = "scan_lines", dict[str, str]()
    for layer in LAYERS:
        if layer.joins:
            doubled = add(
                "Resize", [value, "", "double"], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
            )
            value = add("Add", [doubled, outputs[layer.joins]])
        result = add(
            "Conv",
            [value, f"{layer.name}.weight", f"{layer.name}.bias"],
            strides=[layer.stride] * 2,
            dilations=layer.dilation,
            pads=layer.padding * 2,
        )
        result = add("Add", [result, value]) if layer.residual else result
        value = outputs[layer.name] = result if layer is LAYERS[-1] else add("Relu", [result])
    nodes.append(helper.make_node("DepthToSpace", [value], ["log_odds"], blocksize=2))
    constants = {**weights, "double": np.array([1, 1, 2, 2], np.float32)}
    graph = helper.make_graph(
        nodes,
        "bone",
        [helper.make_tensor_value_info("scan_lines", TensorProto.FLOAT, [1, CHANNELS, "depths", "lines"])],
        [helper.make_tensor_value_info("log_odds", TensorProto.FLOAT, [1, 1, "depths", "lines"])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    return bytes(model.SerializeToString())


def read_weights(path: Path) -> Weights:
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
    for layer in LAYERS:
        if np.shape(stored.get(f"{layer.name}.weight", ())) != layer.shape:
            raise SonostreamError(f"{path} was not made by `sonostream train bone`, so it cannot be fine-tuned.")
    return {name: array for name, array in stored.items() if name != "double"}


def initial_weights(seed: int) -> Weights:
    rng, weights = np.random.default_rng(seed), {}
    for layer in LAYERS:
        spread = np.sqrt(2 / np.prod(layer.shape[1:])) * (0.3 if layer.residual or layer.joins else 1)
        weights[f"{layer.name}.weight"] = rng.normal(0, spread, layer.shape).astype(np.float32)
        weights[f"{layer.name}.bias"] = np.full(layer.outputs, -4 if layer is LAYERS[-1] else 0, np.float32)
    return weights
