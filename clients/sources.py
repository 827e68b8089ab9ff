"""A recorded sweep as the commands take it: its frames, its poses and its configuration."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from sonostream.clients.read_ahead import read_ahead
from sonostream.engine.config import Config, parse_config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Configure, Drop, Event, Frame, Scan
from sonostream.stream.formats.configurations.config_file import read_config
from sonostream.stream.formats.poses.options import PoseOptions
from sonostream.stream.formats.sweeps import pixel_size
from sonostream.stream.formats.sweeps.opening import find_recording, holds_volumes, open_sweep
from sonostream.stream.formats.sweeps.sweep import Sweep
from sonostream.stream.recording.playback import RecordedSweep, SeveralProbesError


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
    beam: str | None = None
    voxel_mm: tuple[float, ...] | None = None


class OpenedSweep:
    """A sweep, opened as the user asked.

    config: the user's, completed by what the file says.
    configured: whether the user or a recording gave one. Otherwise a server's own may serve.
    recording: the sweep itself, if it is one of the server's own, before any poses were put in place of its own.
    contradiction: where the file and the calibration disagree. Unless `strict` is false, that is an error.
    """

    def __init__(self, path: Path, reading: Reading | None = None, strict: bool = True) -> None:
        reading = reading or Reading()
        self.sweep = _open(path, reading)
        self.recording = self.sweep if isinstance(self.sweep, RecordedSweep) else None
        given = read_config(reading.config) if reading.config else Config()
        if self.sweep.images_per_frame > 1 and not given.clip_px:
            raise SonostreamError(f"{path} shows several images side by side. Choose one with clip_px in a --config.")
        if pixel_size.is_for_stored_pixels(given, self.sweep.stored_aspect):
            self.sweep.keep_stored_pixels()

        stated = Config() if self.recording and reading.config else self.sweep.config
        changes = _changes(reading, self.sweep.pixel_aspect)
        self.config = parse_config(msgspec.to_builtins(stated) | msgspec.to_builtins(given) | changes)
        self.configured = bool(reading.config or self.recording or changes)
        self.contradiction = ""
        self._scale_warning = ""
        if not self.sweep.fits_header:
            self._compare_given_size()
        elif not self.recording and reading.pixel_mm is None:
            self._compare_pixel_sizes(stated)
        if self.contradiction and strict:
            raise SonostreamError(f"Cannot use {path}. {self.contradiction}")
        if reading.poses:
            from sonostream.stream.formats.poses.posed_sweep import PosedSweep

            self.sweep = PosedSweep(self.sweep, reading.poses, self.config, reading.pose_options)

    @property
    def model(self) -> str:
        """The bone model that a recording was made with, or else the shipped one."""
        return self.recording.model if self.recording else "default"

    @property
    def doubt(self) -> str:
        """Why no registration to a recording's frames may be trusted, if there is a reason."""
        return self.recording.doubt if self.recording else ""

    @property
    def warning(self) -> str:
        """What the user should be told of the files. It is complete once the frames have been read."""
        return " ".join(filter(None, [self.sweep.warning, self._scale_warning]))

    def events(self, earlier_work: bool = False) -> Iterator[Event]:
        """What a pipeline should be given: the frames or scans, and for a recording everything else that happened.

        earlier_work: also give the volume from before a recording began.
        """
        if not isinstance(self.sweep, RecordedSweep):
            return self.images()
        events = self.sweep.events(earlier_work)
        return (replace(event, config=self.config) if isinstance(event, Configure) else event for event in events)

    def images(self) -> Iterator[Frame | Scan | Drop]:
        """The frames, or the scans of a sweep of 3-D images."""
        if self.sweep.holds_scans:
            return self.sweep.scans()  # They are too large to read ahead.
        return read_ahead(iter(self.sweep))

    def _compare_pixel_sizes(self, stated: Config) -> None:
        self.config = pixel_size.with_nearest_depth(self.config, stated.pixel_mm)
        try:
            self._scale_warning = pixel_size.check_pixel_size(stated.pixel_mm, self.config)
        except pixel_size.PixelSizeError as error:
            self.contradiction = f"{error} If the file is wrong, give the true size with --pixel-mm."

    def _compare_given_size(self) -> None:
        try:
            given_mm = pixel_size.size_to_trust(self.sweep, self.config)
            self.config = pixel_size.with_nearest_depth(self.config, given_mm)
            self._scale_warning = pixel_size.check_pixel_size(given_mm, self.config, is_given=True)
        except pixel_size.PixelSizeError as error:
            self.contradiction = str(error)


def _open(path: Path, reading: Reading) -> Sweep:
    if reading.beam:
        from sonostream.stream.formats.sweeps.single_scan import SingleScan

        if reading.poses or (path.exists() and not holds_volumes(path)):
            raise SonostreamError("--beam is for one 3-D image without poses. A sweep's beam runs down its rows.")
        return SingleScan(path, reading.beam, reading.voxel_mm)
    if reading.voxel_mm:
        raise SonostreamError("--voxel-mm is for one 3-D image, with --beam. A sweep's scale is in its calibration.")
    if recording := find_recording(path):
        try:
            return RecordedSweep(recording, reading.probe, reading.until)
        except SeveralProbesError as error:
            raise SonostreamError(f"{error} Give --probe, or for replay --recorded-probe.") from error
    if reading.probe or reading.until:
        raise SonostreamError("Only the server's own .mcap recordings have probes to choose from, or take --until.")
    if reading.pose_options.lag_s and not reading.poses:
        raise SonostreamError("--lag applies to poses that were recorded separately from the images. Give --poses.")
    return open_sweep(path, as_frames=reading.poses is not None)


def _changes(reading: Reading, pixel_aspect: float) -> dict[str, Any]:
    """The fields of a configuration that options take the place of."""
    changes: dict[str, Any] = {}
    if reading.pose_options.lag_s is not None:
        changes["lag_s"] = reading.pose_options.lag_s
    if reading.spacing_mm is not None:
        changes["spacing_mm"] = reading.spacing_mm
    if reading.pixel_mm is not None:
        changes["pixel_mm"] = (reading.pixel_mm * pixel_aspect, reading.pixel_mm)
    return changes
