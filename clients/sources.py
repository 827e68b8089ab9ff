"""A recorded sweep as the commands take it: its events and its configuration."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from sonostream.engine.config import Config, parse_config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Configure, Event
from sonostream.stream.formats.configurations.config_file import read_config
from sonostream.stream.formats.poses.options import PoseOptions
from sonostream.stream.formats.poses.posed_sweep import with_poses
from sonostream.stream.formats.sweeps.opening import open_sweep
from sonostream.stream.formats.sweeps.sweep import Sweep
from sonostream.stream.recording.playback import RecordedSweep


@dataclass(frozen=True)
class Reading:
    """How to read a sweep: the command line's options of the same names."""

    config: Path | None = None
    poses: Path | None = None
    pose_options: PoseOptions = field(default_factory=PoseOptions)
    spacing_mm: float | None = None
    pixel_mm: float | None = None
    probe: str | None = None
    until: str | None = None


class Source:
    """config: the user's, completed by what the file says. model: the one that a recording was made with.

    configured: whether the user or a recording gave one. Otherwise a server's own may serve.
    """

    def __init__(self, path: Path, reading: Reading | None = None) -> None:
        reading = reading or Reading()
        recorded = path.suffix.lower() == ".mcap"
        if not recorded and (reading.probe or reading.until):
            raise SonostreamError("Only the server's own .mcap recordings have probes to choose from, or take --until.")
        if reading.pose_options.lag_s and not (reading.poses or recorded):
            raise SonostreamError("--lag applies to poses that were recorded apart from the images. Give --poses.")
        self.sweep: Sweep = RecordedSweep(path, reading.probe, reading.until) if recorded else open_sweep(path)
        self.model = self.sweep.model if isinstance(self.sweep, RecordedSweep) else "default"
        changes = {
            "lag_s": reading.pose_options.lag_s,
            "spacing_mm": reading.spacing_mm,
            "pixel_mm": reading.pixel_mm and (reading.pixel_mm,) * 2,
        }
        changes = {key: value for key, value in changes.items() if value is not None}
        given = read_config(reading.config) if reading.config else Config()
        stated = Config() if recorded and reading.config else self.sweep.config
        self.config = parse_config(msgspec.to_builtins(stated) | msgspec.to_builtins(given) | changes)
        self.configured = bool(reading.config or recorded or changes)
        if self.sweep.images_per_frame > 1 and not given.clip_px:
            raise SonostreamError(f"{path} shows several images side by side. Choose one with clip_px in a --config.")
        if reading.poses:
            self.sweep = with_poses(self.sweep, reading.poses, self.config, reading.pose_options)

    def events(self) -> Iterator[Event]:
        if isinstance(self.sweep, RecordedSweep):
            return (Configure(self.config) if isinstance(event, Configure) else event for event in self.sweep.events())
        return iter(self.sweep)
