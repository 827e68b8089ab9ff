"""The bone network: a small U-Net. Most weights sit at an eighth of the grid's size, where they see far."""

from pathlib import Path

from sonostream.engine.bone.network import CHANNELS
from sonostream.engine.errors import SonostreamError
from sonostream.engine.learning import layers
from sonostream.engine.learning.layers import Layer, Weights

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
    Layer("out", 16, 4, size=(1, 1)),  # Its four channels are the 2 x 2 cells of the full grid.
)


def to_onnx(weights: Weights, metadata: dict[str, str] | None = None) -> bytes:
    return layers.to_onnx(LAYERS, weights, doubled=True, metadata=metadata)


def read_weights(path: Path) -> Weights:
    weights = layers.read_weights(LAYERS, path.read_bytes()) if path.suffix.lower() == ".onnx" else None
    if weights is None:
        raise SonostreamError(f"{path} is not a network made by `sonostream train bone`, so it cannot be fine-tuned.")
    return weights


def initial_weights(seed: int) -> Weights:
    return layers.initial_weights(LAYERS, seed, last_bias=-4)
