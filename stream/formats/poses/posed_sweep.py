"""A sweep whose frames take their poses from another file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose
from sonostream.engine.tracking.pairing import PoseHistory, interleaved
from sonostream.engine.tracking.transforms import chains_from
from sonostream.stream.formats.poses import matching, table
from sonostream.stream.formats.poses.options import PoseOptions
from sonostream.stream.formats.sequences.reader import SequenceFile
from sonostream.stream.formats.sweeps.opening import open_sweep
from sonostream.stream.formats.sweeps.picture_folder import PictureFolder
from sonostream.stream.formats.sweeps.sweep import Sweep
from sonostream.stream.recording.playback import RecordedSweep


def with_poses(
    sweep: Sweep, poses: str | Path, config: Config | None = None, options: PoseOptions | None = None
) -> "PosedSweep":
    """poses: a table, a PLUS sequence or a recording. config: gives the reference frame's name, and the lag."""
    return PosedSweep(sweep, Path(poses), config or Config(), options or PoseOptions())


class PosedSweep(Sweep):
    """pairing: `file`, `time` or `order`."""

    def __init__(self, sweep: Sweep, path: Path, config: Config, options: PoseOptions) -> None:
        self._sweep, self.kind, self.orientation, self.config = sweep, sweep.kind, sweep.orientation, sweep.config
        self._rows: Array | None = None
        self._times_s: Array | None = None
        self._note, self.pairing = "", "time"
        linked = "Reference" in chains_from(config.reference_frame, tuple(config.transforms))
        self._name = f"ProbeTo{'Reference' if linked else config.reference_frame}"
        self._track: table.PoseTable | SequenceFile | RecordedSweep
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise SonostreamError(f"{path} is a spreadsheet. Save it as CSV.")
        if path.suffix.lower() in table.SUFFIXES:
            self._track = table.PoseTable(path, options)
            self._pair(self._track, options)
        elif isinstance(track := open_sweep(path), SequenceFile | RecordedSweep):
            self._track = track
            if not isinstance(sweep, SequenceFile | RecordedSweep):
                raise SonostreamError(f"Only another sequence can share the clock of {path}. Give a CSV table.")
        else:
            raise SonostreamError(f"{path} holds no poses.")
        # Rows that name their frames are paired already, so a configuration's lag is not applied to them again.
        lag_s = options.lag_s if options.lag_s is not None else config.lag_s if self.pairing == "time" else 0
        self._config = msgspec.structs.replace(config, lag_s=lag_s)
        if lag_s and isinstance(self._track, table.PoseTable) and self._rows is not None:
            times_s = np.append(matching.table_times_s(self._track), -np.inf)
            self._times_s, self._rows = times_s[self._rows], None

    def __len__(self) -> int:
        return len(self._sweep)

    def __iter__(self) -> Iterator[Frame]:
        frames = self._timed()
        if self._rows is None:
            history = PoseHistory(self._config)
            for event in interleaved(frames, self.poses(), self._config.lag_s):
                if isinstance(event, Pose):
                    history.add(event)
                else:
                    transforms, statuses = history.for_frame(event)
                    yield replace(event, transforms=transforms, statuses=statuses)
        else:
            for frame, row in zip(frames, self._rows, strict=False):
                pose = self._pose(row, 0.0)
                kept = {name: matrix for name, matrix in frame.transforms.items() if name == "ImageToProbe"}
                yield replace(frame, transforms={**kept, **pose.transforms}, statuses=pose.statuses)
        self.warning = f"{self._sweep.warning} {self._note}".strip()

    def times_s(self) -> Array | None:
        return self._sweep.times_s() if self._times_s is None else self._times_s[np.isfinite(self._times_s)]

    def poses(self) -> Iterator[Pose]:
        """In the order of their times."""
        if not isinstance(self._track, table.PoseTable):
            return self._track.poses()
        times_s = matching.table_times_s(self._track)
        rows = np.argsort(times_s, kind="stable")[: np.isfinite(times_s).sum()]
        return (self._pose(row, float(times_s[row])) for row in rows)

    def _pose(self, row: int, time_s: float) -> Pose:
        assert isinstance(self._track, table.PoseTable)
        if row == matching.NO_ROW:
            return Pose({self._name: np.eye(4)}, time_s, {self._name: "NO_ROW_FOR_THIS_FILE"})
        return Pose({self._name: self._track.matrices[row]}, time_s, {self._name: self._track.statuses[row]})

    def _timed(self) -> Iterator[Frame]:
        """The frames, on the poses' clock."""
        time_s = 0.0
        for index, frame in enumerate(self._sweep):
            if self._times_s is not None and np.isfinite(self._times_s[index]):
                time_s = float(self._times_s[index])
            elif self._times_s is not None and self._rows is None:
                frame = replace(frame, image_valid=False)  # With no time, it would take its neighbour's pose.
            yield frame if self._times_s is None else replace(frame, time_s=time_s)

    def _pair(self, poses: table.PoseTable, options: PoseOptions) -> None:
        sweep, count = self._sweep, len(self._sweep)
        folder = sweep if isinstance(sweep, PictureFolder) else None
        own_s = sweep.times_s()
        by_name = bool(folder and poses.files)
        # A video's clock is only nominal, so one row for each frame says more. A sequence's clock is real.
        same_clock = isinstance(sweep, SequenceFile | RecordedSweep) and _overlap(own_s, poses)
        timed = options.fps or options.first_frame_time is not None
        by_time = poses.times is not None and (len(poses) != count or same_clock or timed)
        self.pairing = options.pair or ("file" if by_name else "time" if by_time else "order")
        if self.pairing == "time":
            self._times_s = matching.frame_times_s(poses, own_s, folder.names if folder else None, count, options)
            return
        if self.pairing == "order":
            self._rows = matching.rows_in_order(poses, count, sort=not options.pair)
        elif folder and by_name:
            self._rows = matching.rows_by_file(poses, folder.path, folder.names)
            if unused := len(poses) - np.count_nonzero(self._rows != matching.NO_ROW):
                self._note = f"{unused} rows of {poses.path} match no picture."
        else:
            raise SonostreamError("--pair file needs a folder of pictures, and a table with a file column.")
        if poses.times is not None and poses.time_unit_s:
            self._times_s = np.append(matching.table_times_s(poses), np.nan)[self._rows]


def _overlap(frames_s: Array | None, poses: table.PoseTable) -> bool:
    if frames_s is None or poses.times is None or not poses.time_unit_s or not (np.diff(frames_s) > 0).all():
        return False
    poses_s = matching.table_times_s(poses)
    return bool(np.mean((frames_s >= np.nanmin(poses_s)) & (frames_s <= np.nanmax(poses_s))) > 0.5)
