"""How a server is to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sonostream.engine.config import Config
from sonostream.stream.igtl.bridge import Bridge


@dataclass(frozen=True)
class IgtlOut:
    address: tuple[str, int]
    commands: bool = False
    probe: str | None = None


@dataclass(frozen=True)
class Settings:
    """configs: for senders that bring none, by probe; the one under None serves every other probe.

    folder: where recordings and saved volumes go; with None, nothing is kept.
    case: the first case's name or, with `resume`, that of the case to bring back.
    """

    configs: Mapping[str | None, Config] = field(default_factory=dict)
    folder: Path | None = None
    record: bool = False
    resume: bool = False
    case: str | None = None
    fetal_model: Path | None = None
    scanners: Sequence[Bridge] = ()
    igtl_out: IgtlOut | None = None
