"""The bone network, and its ONNX file."""

import io
import warnings
from pathlib import Path

import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn
from torch.nn import functional

from sonostream.engine.errors import SonostreamError

_CHANNELS = 3


class BoneNet(nn.Module):
    """A small U-Net from (batch, 3, depths, lines) to log-odds (batch, 1, depths, lines).

    Both sides must be multiples of eight. Most weights sit on the coarse levels, where they see far and cost little.

    deep: whether there is a level at a sixteenth of the grid's size. The networks of 0.1.0 have two dilated layers
        in its place.
    """

    def __init__(self, deep: bool = True) -> None:
        super().__init__()
        self.deep = deep
        self.first = nn.Conv2d(_CHANNELS, 16, 4, stride=2, padding=1)
        self.quarter = nn.Conv2d(16, 32, 3, stride=2, padding=1)
        self.eighth = nn.Conv2d(32, 32, 3, stride=2, padding=1)
        self.context1 = nn.Conv2d(32, 32, 3, padding=1)
        if deep:
            self.sixteenth = nn.Conv2d(32, 64, 3, stride=2, padding=1)
            self.near = nn.Conv2d(64, 64, 3, padding=1)
            self.far = nn.Conv2d(64, 64, 3, padding=(3, 2), dilation=(3, 2))
            self.back = nn.Conv2d(64, 32, 1)
        else:
            self.context2 = nn.Conv2d(32, 32, 3, padding=2, dilation=2)
            self.context3 = nn.Conv2d(32, 32, 3, padding=(5, 3), dilation=(5, 3))
        self.context4 = nn.Conv2d(32, 32, 3, padding=1)
        self.coarse = nn.Conv2d(32, 16, 3, padding=1)
        self.fine = nn.Conv2d(16, 16, (3, 1), padding=(1, 0))
        self.out = nn.Conv2d(16, 4, 1)  # Its four channels are the 2 x 2 cells of the full grid.
        self._initialise()

    def forward(self, channels: torch.Tensor) -> torch.Tensor:
        half = self.first(channels).relu()
        quarter = self.quarter(half).relu()
        eighth = _residual(self.context1, self.eighth(quarter).relu())
        eighth = _residual(self.context4, self._with_context(eighth))
        quarter = self.coarse(_doubled(eighth) + quarter).relu()
        half = self.fine(_doubled(quarter) + half).relu()
        return functional.pixel_shuffle(self.out(half), 2)

    def _with_context(self, eighth: torch.Tensor) -> torch.Tensor:
        if not self.deep:
            return _residual(self.context3, _residual(self.context2, eighth))
        sixteenth = self.sixteenth(eighth).relu()
        sixteenth = _residual(self.far, _residual(self.near, sixteenth))
        return eighth + _doubled(self.back(sixteenth))[:, :, : eighth.shape[2], : eighth.shape[3]]

    def _initialise(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.constant_(parameter, -4 if name == "out.bias" else 0)
            else:
                nn.init.kaiming_normal_(parameter)
                if not name.startswith(("first", "quarter", "eighth", "sixteenth", "out")):
                    parameter.data *= 0.3  # Sums of branches start no larger than their parts.


def _residual(layer: nn.Module, features: torch.Tensor) -> torch.Tensor:
    return functional.relu(layer(features) + features)


def _doubled(features: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(features, scale_factor=2.0)


def to_onnx(network: BoneNet, metadata: dict[str, str] | None = None) -> bytes:
    """The content of an ONNX file that takes a grid of any size."""
    buffer = io.BytesIO()
    axes = {0: "batch", 2: "depths", 3: "lines"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # The newer exporter needs onnxscript, and is far slower.
        torch.onnx.export(
            network,
            (torch.zeros(1, _CHANNELS, 32, 32),),
            buffer,  # type: ignore[arg-type]
            input_names=["channels"],
            output_names=["log_odds"],
            dynamic_axes={"channels": axes, "log_odds": axes},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    helper.set_model_props(model, metadata or {})
    return bytes(model.SerializeToString())


def from_onnx(path: Path) -> BoneNet:
    """The network in a file that `to_onnx` or 0.1.0 wrote, ready for more training."""
    stored = {}
    tensors = onnx.load(path).graph.initializer if path.suffix.lower() == ".onnx" else []
    for tensor in tensors:
        key = tensor.name.replace("half.", "first.")  # The first layer's name in 0.1.0.
        stored[key] = torch.tensor(numpy_helper.to_array(tensor))
    network = BoneNet(deep="sixteenth.weight" in stored)
    wanted = network.state_dict()
    if any(key not in stored or stored[key].shape != tensor.shape for key, tensor in wanted.items()):
        raise SonostreamError(f"{path} is not a network that Sonostream trained, so it cannot be fine-tuned.")
    network.load_state_dict({key: stored[key] for key in wanted})
    return network
