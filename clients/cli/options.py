"""Options that several commands share."""

import math
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.engine.config import Config


def _use_key(path: Path | None) -> None:
    """Put the key where every connection that the command makes will find it."""
    if path:
        os.environ["SONOSTREAM_KEY"] = str(path)


KeyOption = Annotated[
    Path | None, typer.Option("--key", callback=_use_key, help="This client's key, for a server that has --keys.")
]
LagOption = Annotated[
    float | None,
    typer.Option("--lag", metavar="SECONDS", help="How late the images are, when poses arrive separately."),
]
UntilOption = Annotated[
    str | None, typer.Option("--until", metavar="SECONDS|reset[:N]", help="Stop this far into a .mcap recording.")
]
ImageNameOption = Annotated[
    str | None, typer.Option("--igtl-image", metavar="NAME", help="The image stream to use. By default, the first.")
]
FaultsOption = Annotated[
    str, typer.Option("--faults", help="Inject all, or some of: dropouts,hidden,jumps,lag,jitter,bursts,corrupt.")
]
SWEEP_HELP = "A PLUS sequence, a folder of pictures, a DICOM cine, a video, or the server's .mcap recording."
SweepArgument = Annotated[Path, typer.Argument(metavar="SWEEP", help=SWEEP_HELP)]
ConfigOption = Annotated[Path | None, typer.Option("--config", help="A TOML configuration or a PLUS device-set XML.")]
ServerOption = Annotated[str | None, typer.Option("--server", metavar="HOST:PORT", help="By default, this machine's.")]
ProbeOption = Annotated[str | None, typer.Option("--probe", help="The probe's name, where there are several.")]
ModelOption = Annotated[
    str, typer.Option("--model", help="default, classic, paper or FILE.onnx, with any options: FILE.onnx#flip,class=2.")
]
ModelOnlyOption = Annotated[
    bool, typer.Option("--model-only", help="The network's answer is the map, with no other cue.")
]
ChannelOption = Annotated[
    Literal["bone", "intensity", "coverage"], typer.Option("--channel", help="What each voxel holds.")
]
SpacingOption = Annotated[
    float | None, typer.Option("--spacing", metavar="MM", help="The voxel size, in place of the configuration's.")
]
PixelOption = Annotated[
    float | None, typer.Option("--pixel-mm", metavar="MM", help="The pixel size, in place of any that the file states.")
]
SurfaceOption = Annotated[Path | None, typer.Option("--surface", help="Also save the bone as one sheet: .stl or .ply.")]
PointsOption = Annotated[Path | None, typer.Option("--points", help="Also save the bone as a .ply point cloud.")]
VoxelOption = Annotated[
    str | None, typer.Option("--voxel-mm", metavar="MM|X,Y,Z", help="The voxel size, in place of the file's.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def load_config(path: Path | None, lag_s: float | None) -> "Config":
    """The file's configuration, or the default one, with the lag replaced if one is given."""
    import msgspec

    from sonostream.engine.config import Config, parse_config
    from sonostream.stream.formats.configurations.config_file import read_config

    fields = msgspec.to_builtins(read_config(path) if path else Config())
    if lag_s is not None:
        fields["lag_s"] = lag_s
    return parse_config(fields)


def voxel_size(text: str | None) -> tuple[float, ...] | None:
    """The one or three sizes that `--voxel-mm` gives."""
    if text is None:
        return None
    try:
        sizes = [float(word) for word in text.split(",")]
    except ValueError:
        sizes = []
    if len(sizes) not in (1, 3) or not all(0 < size < 100 for size in sizes):
        raise SonostreamError(f"--voxel-mm is {text}; give one size such as 0.5, or three such as 0.5,0.4,0.8.")
    return tuple(sizes)


def speed_multiple(text: str) -> float | None:
    """The multiple that `--speed` gives, or None for no waiting."""
    if text.lower() == "max":
        return None
    try:
        multiple = float(text.lower().removesuffix("x"))
    except ValueError:
        multiple = math.nan
    if not multiple >= 0.001:
        raise SonostreamError(f"--speed is {text}; give a number from 0.001 up, such as 2, or max.")
    return multiple


def require_training_packages() -> None:
    """Fail, with the command that installs them, unless the `train` extra's packages are there."""
    if not (find_spec("onnx") and find_spec("torch")):
        raise SonostreamError('Training needs PyTorch and onnx. In the project\'s folder, run: pip install ".[train]"')
