"""How a server is to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from sonostream.engine.config import Config
from sonostream.stream.services.scanner import Bridge


class IgtlOut(msgspec.Struct, frozen=True):
    """Where results are served to 3D Slicer. commands: whether PLUS's reconstruction commands are obeyed there."""

    address: tuple[str, int]
    commands: bool = False
    probe: str | None = None


@dataclass(frozen=True)
class Settings:
    """A server's options.

    folder: where its cases are kept.
    configs: by probe, for any sender that gives no configuration. The one under "" serves every other probe.
    case: the first case's name or, with `resume`, that of the case to bring back.
    """

    folder: Path
    configs: Mapping[str, Config] = field(default_factory=dict)
    record: bool = False
    resume: bool = False
    case: str | None = None
    fetal_model: Path | None = None
    scanners: Sequence[Bridge] = ()
    igtl_out: IgtlOut | None = None
