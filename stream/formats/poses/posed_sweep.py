"""A sweep whose frames take their poses from another file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Drop, Frame, Pose, Scan
from sonostream.engine.tracking.pairing import PoseHistory, interleaved
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.stream.formats.poses import matching, table
from sonostream.stream.formats.poses.options import Pairing, PoseOptions
from sonostream.stream.formats.poses.table import PoseTable
from sonostream.stream.formats.sequences.reader import SequenceFile
from sonostream.stream.formats.sweeps.opening import SEQUENCES, open_sweep
from sonostream.stream.formats.sweeps.picture_folder import PictureFolder
from sonostream.stream.formats.sweeps.pixel_size import check_pixel_size, is_for_stored_pixels, size_to_trust
from sonostream.stream.formats.sweeps.sweep import Sweep
from sonostream.stream.recording.playback import RecordedSweep

WHAT_IS_READ = (
    f"a table as text ({', '.join(table.SUFFIXES)}), a PLUS or 3D Slicer sequence ({', '.join(SEQUENCES)}) "
    "or a recording (.mcap)"
)
_ADVICE = {
    (".xlsx", ".xls", ".ods"): "It is a spreadsheet. Save it as CSV.",
    (".mat",): "In MATLAB, save it as CSV with writematrix or writetable.",
    (".npy", ".npz"): "Save it with numpy.savetxt, a pose to a line.",
    (".bag", ".db3"): "Save the pose's topic as CSV, as `rostopic echo -p` does.",
    (".tak", ".c3d"): "Export the rigid bodies as CSV.",
    (".tp",): "CustusX keeps this file's times elsewhere. Give its .fp file, which has a pose for each frame.",
}


def with_poses(
    sweep: Sweep, poses: str | Path, config: Config | None = None, options: PoseOptions | None = None
) -> "PosedSweep":
    """Give a sweep's frames the poses in another file.

    poses: a table, a sequence or a recording.
    config: gives the reference frame's name and the lag. Its calibration must agree with the sweep's pixel size.
    """
    check_kind(sweep, Sweep, "a sweep, as open_sweep gives")
    check_kind(config, Config | None, "a Config, as read_config gives")
    config = config or Config()
    if is_for_stored_pixels(config, sweep.stored_aspect):
        sweep.keep_stored_pixels()
    # A pipeline starts at another depth than the configuration's own only if it can see that depth's marks.
    possible = msgspec.structs.replace(config, depths=())
    if any(depth.has_marks for depth in config.depths):
        possible = config
    check_pixel_size(size_to_trust(sweep, config), possible, is_given=not sweep.fits_header)
    return PosedSweep(sweep, Path(poses), config, options or PoseOptions())


def open_poses(path: Path, options: PoseOptions) -> PoseTable | SequenceFile | RecordedSweep:
    """Open any file that holds poses."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise SonostreamError(f"There is no file {path}.")
    if suffix in table.SUFFIXES:
        return PoseTable(path, options)
    if suffix in (*SEQUENCES, ".mcap") and isinstance(track := open_sweep(path), SequenceFile | RecordedSweep):
        return track
    advice = next((advice for suffixes, advice in _ADVICE.items() if suffix in suffixes), "")
    raise SonostreamError(f"Cannot read the poses in {path}. Poses are {WHAT_IS_READ}. {advice}".strip())


class PosedSweep(Sweep):
    """A sweep with poses from elsewhere, in place of its own. pairing: how they were matched with its frames."""

    def __init__(self, sweep: Sweep, path: Path, config: Config, options: PoseOptions) -> None:
        self._sweep = sweep
        self.kind = sweep.kind
        self.orientation = sweep.orientation
        self.config = sweep.config
        self.holds_scans = sweep.holds_scans
        self._graph = TransformGraph(config)
        is_linked = self._graph.joins("Reference", config.reference_frame)
        self._name = f"ProbeTo{'Reference' if is_linked else config.reference_frame}"
        self._notes: list[str] = []
        self._rows: Array | None = None
        """Each frame's row of a table, unless the poses are interpolated."""
        self._times_s: Array | None = None
        """Each frame's time on the poses' clock, where that is known."""
        self._clock: matching.PoseClock | None = None
        self.pairing: Pairing
        self._track = open_poses(path, options)
        if isinstance(self._track, PoseTable):
            self._pair_with_table(self._track, options)
        else:
            self._pair_with_sequence(path, options)

        lag_s = options.lag_s
        if lag_s is None:
            # Poses that name their frames are paired already, so a configuration's lag is not applied again.
            lag_s = config.lag_s if self.pairing == "time" else 0.0
        self._config = msgspec.structs.replace(config, lag_s=lag_s)
        self._interpolates = self.pairing == "time" or lag_s != 0
        if self._interpolates and self._times_s is None:
            if isinstance(self._track, PoseTable):
                matching.table_clock(self._track)
            raise SonostreamError(f"{path} has no times, which --lag needs.")
        if self.pairing == "time" and options.first_frame_time is None:
            assert self._clock and self._times_s is not None
            matching.check_not_shifted(self._clock, self._times_s, lag_s)
        self._update_warning()

    def __len__(self) -> int:
        return len(self._sweep)

    def __iter__(self) -> Iterator[Frame]:
        yield from self._posed(self._sweep)
        self._update_warning()

    def scans(self) -> Iterator[Scan | Drop]:
        if not isinstance(self._sweep, SequenceFile):
            return
        # Each scan is paired as a frame without pixels would be.
        stand_ins = (Frame(np.empty(0), pose.transforms, pose.time_s) for pose in self._sweep.poses())
        for scan, posed in zip(self._sweep.scans(), self._posed(stand_ins), strict=False):
            if isinstance(scan, Drop):
                yield scan
            elif posed.image_valid:
                yield replace(scan, transforms=posed.transforms, time_s=posed.time_s, statuses=posed.statuses)
            else:
                yield Drop("invalid_pose", "Its row of the table has no time.")
        self._update_warning()

    def times_s(self) -> Array | None:
        if self._times_s is None:
            return self._sweep.times_s()
        known_s = self._times_s[np.isfinite(self._times_s)]
        return known_s if len(known_s) else None

    def poses(self) -> Iterator[Pose]:
        """Every pose, in the order of their times."""
        if not isinstance(self._track, PoseTable):
            return self._track.poses()
        times_s = matching.table_clock(self._track).times_s
        rows = np.argsort(times_s, kind="stable")[: np.isfinite(times_s).sum()]
        return (self._table_pose(row, float(times_s[row])) for row in rows)

    def _posed(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        timed = self._timed(frames)
        return self._interpolated(timed) if self._interpolates else self._one_each(timed)

    def _interpolated(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        history = PoseHistory(self._config)
        for event in interleaved(frames, self.poses(), self._config.lag_s):
            if isinstance(event, Pose):
                history.add(event)
            else:
                transforms, statuses = history.for_frame(event)
                yield replace(event, transforms=transforms, statuses=statuses)

    def _one_each(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        poses = self.poses() if self._rows is None else (self._table_pose(row) for row in self._rows)
        for frame, pose in zip(frames, poses, strict=False):
            transforms = {**self._graph.calibrations(frame.transforms), **pose.transforms}
            yield replace(frame, transforms=transforms, statuses=pose.statuses)

    def _table_pose(self, row: int, time_s: float = 0.0) -> Pose:
        assert isinstance(self._track, PoseTable)
        if row == matching.NO_ROW:
            return Pose({self._name: np.eye(4)}, time_s, {self._name: "NO_ROW_FOR_THIS_FILE"})
        return Pose({self._name: self._track.matrices[row]}, time_s, {self._name: self._track.statuses[row]})

    def _timed(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """The frames, on the poses' clock."""
        if self._times_s is None:
            yield from frames
            return
        time_s = 0.0
        for frame, own_s in zip(frames, self._times_s, strict=False):
            if np.isfinite(own_s):
                time_s = float(own_s)
            elif self._interpolates:
                frame = replace(frame, image_valid=False)  # With no time, it would take its neighbour's pose.
            yield replace(frame, time_s=time_s)

    def _update_warning(self) -> None:
        self.warning = " ".join(filter(None, [self._sweep.warning, *self._notes]))

    def _pair_with_table(self, poses: PoseTable, options: PoseOptions) -> None:
        folder = self._sweep if isinstance(self._sweep, PictureFolder) else None
        clock = matching.table_clock(poses) if poses.time_unit_s else None
        self._clock = clock
        self._notes.append(poses.note)
        if options.pair:
            self.pairing = options.pair
        elif folder and poses.files:
            self.pairing = "file"
        elif poses.times is None:
            self.pairing = "order"
        else:
            # A video's clock is only nominal, so one row for each frame says more. A sequence's clock is real.
            shares_clock = clock is not None and self._has_real_clock() and clock.covers(self._sweep.times_s())
            by_time = len(poses) != len(self) or shares_clock or _is_timed_by_user(options)
            self.pairing = "time" if by_time else "order"

        if self.pairing == "time":
            clock = matching.table_clock(poses)
            poses.refuse_alternating(np.argsort(clock.times_s, kind="stable"))
            self._times_s = self._frame_times_s(clock, options)
            return
        if self.pairing == "order":
            matching.check_one_each(poses.path, len(poses), len(self))
            self._rows = np.arange(len(poses)) if options.pair else matching.sorted_rows(poses)
        elif folder and poses.files:
            self._rows = matching.rows_by_file(poses, folder.path, folder.names)
            if unused := len(poses) - np.count_nonzero(self._rows != matching.NO_ROW):
                self._notes.append(f"{unused} rows of {poses.path} match no picture.")
        else:
            raise SonostreamError("--pair file needs a folder of pictures, and a table with a file column.")
        if clock:
            self._times_s = np.where(self._rows == matching.NO_ROW, np.nan, clock.times_s[self._rows])

    def _pair_with_sequence(self, path: Path, options: PoseOptions) -> None:
        times_s = []
        has_transforms = False
        for pose in self.poses():
            times_s.append(pose.time_s)
            has_transforms = has_transforms or bool(pose.transforms)
        if not has_transforms:
            raise SonostreamError(f"{path} holds no poses.")
        clock = matching.PoseClock(path, np.array(times_s))
        self._clock = clock
        has_clock = np.ptp(clock.times_s) > 0
        own_s = self._sweep.times_s()
        frames_have_clock = self._has_real_clock() and own_s is not None and (len(own_s) == 1 or np.ptp(own_s) > 0)
        by_time = has_clock and (frames_have_clock or len(times_s) != len(self) or _is_timed_by_user(options))
        self.pairing = options.pair or ("time" if by_time else "order")
        if self.pairing == "file":
            raise SonostreamError("--pair file needs a folder of pictures, and a table with a file column.")
        if self.pairing == "order":
            matching.check_one_each(path, len(times_s), len(self))
            self._times_s = clock.times_s if has_clock else None
        elif frames_have_clock and clock.covers(own_s) and not _is_timed_by_user(options):
            self._times_s = own_s
        else:
            self._times_s = self._frame_times_s(clock, options)

    def _has_real_clock(self) -> bool:
        return isinstance(self._sweep, SequenceFile | RecordedSweep)

    def _frame_times_s(self, clock: matching.PoseClock, options: PoseOptions) -> Array:
        names = self._sweep.names if isinstance(self._sweep, PictureFolder) else None
        return matching.frame_times_s(clock, self._sweep.times_s(), names, len(self), options)


def _is_timed_by_user(options: PoseOptions) -> bool:
    return bool(options.fps) or options.first_frame_time is not None
