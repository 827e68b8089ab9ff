"""A recorded sweep as the commands take it: its events and its configuration."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from sonostream.engine.config import Config, parse_config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Configure, Event
from sonostream.engine.geometry.pairing import interleaved
from sonostream.stream.formats.config_file import read_config
from sonostream.stream.formats.sweeps import open_poses, open_sweep
from sonostream.stream.recording.playback import RecordedSweep


class Source:
    """config: None if neither the user nor the file gives one. model: the one that a recording was made with."""

    def __init__(
        self,
        path: Path,
        config: Path | None,
        poses: Path | None = None,
        lag_s: float | None = None,
        spacing_mm: float | None = None,
        probe: str | None = None,
        until: str | None = None,
    ) -> None:
        recorded = path.suffix.lower() == ".mcap"
        if not recorded and (probe or until):
            raise SonostreamError("Only the server's own .mcap recordings have probes to choose from, or take --until.")
        self.sweep = RecordedSweep(path, probe, until) if recorded else open_sweep(path)
        self._poses = open_poses(poses) if poses else None
        changes = {key: value for key, value in (("lag_s", lag_s), ("spacing_mm", spacing_mm)) if value is not None}
        recording = self.sweep if isinstance(self.sweep, RecordedSweep) else None
        given = read_config(config) if config else recording.config if recording else None
        self.config = parse_config(msgspec.to_builtins(given or Config()) | changes) if given or changes else None
        self.model = recording.model if recording else "default"

    def events(self) -> Iterator[Event]:
        config = self.config or Config()
        if self._poses:
            return interleaved(self.sweep, self._poses.poses(), config.lag_s)
        if isinstance(self.sweep, RecordedSweep):
            return (Configure(config) if isinstance(event, Configure) else event for event in self.sweep.events())
        return iter(self.sweep)
