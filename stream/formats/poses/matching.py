"""Which row of a pose table, or which time on its clock, belongs to each frame."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.tracking.pairing import MAX_GAP_S
from sonostream.stream.formats.poses.options import PoseOptions
from sonostream.stream.formats.poses.table import PoseTable
from sonostream.stream.formats.sweeps import pictures

NO_ROW = -1
_LARGEST_SHIFT_S = 0.8
_FRAME_SUFFIXES = (*pictures.SUFFIXES, ".dcm", ".mha", ".mhd", ".nrrd")


@dataclass(frozen=True)
class PoseClock:
    """The times of a file's poses. unit_s: the seconds in the unit that the file, and so the user, gives them in."""

    path: Path
    times_s: Array
    unit_s: float = 1.0

    def covers(self, frames_s: Array | None) -> bool:
        """Whether most of these frames' times lie among the poses'."""
        if frames_s is None or not (np.diff(frames_s) > 0).all():
            return False
        inside = (frames_s >= np.nanmin(self.times_s)) & (frames_s <= np.nanmax(self.times_s))
        return bool(inside.mean() > 0.5)


def table_clock(table: PoseTable) -> PoseClock:
    """A table's times in seconds. It is an error if it has none, or their unit is in doubt."""
    if table.times is None:
        raise SonostreamError(f"{table.path} has no time column, which pairing by time and --lag need.")
    if table.time_unit_s is None:
        raise SonostreamError(
            f"The times in {table.path} are too far apart to be seconds. Give --units ms, us, ns or s."
        )
    return PoseClock(table.path, table.times * table.time_unit_s, table.time_unit_s)


def rows_by_file(table: PoseTable, folder: Path, names: list[str]) -> Array:
    """The row that names each picture, or NO_ROW."""
    assert table.files is not None
    rows_by_key: defaultdict[str, list[int]] = defaultdict(list)
    for row in _rows_for_folder(table.files, folder):
        rows_by_key[_key(table.files[row])].append(row)
    names_clash = len({_key(name) for name in names}) < len(names)
    result = []
    for name in names:
        found = rows_by_key.get(_key(name), [])
        exact = [row for row in found if PureWindowsPath(table.files[row]).name == name]
        if names_clash and found and not exact:
            raise SonostreamError(f"Line {table.lines[found[0]]} of {table.path} fits several files, {name} too.")
        found = exact or found
        if any(not np.array_equal(table.matrices[row], table.matrices[found[0]]) for row in found):
            lines = " and ".join(str(table.lines[row]) for row in found[:4])
            raise SonostreamError(f"Lines {lines} of {table.path} give {name} different poses.")
        result.append(found[0] if found else NO_ROW)
    if max(result) == NO_ROW:
        raise SonostreamError(
            f"{table.path} names files such as {table.files[0]!r}, but {folder} holds {names[0]!r}. "
            "To ignore the names, give --pair order or --pair time."
        )
    return np.array(result)


def check_one_each(path: Path, poses: int, frames: int) -> None:
    """Refuse to pair in order unless there is one pose for each frame."""
    if poses != frames:
        raise SonostreamError(
            f"{path} has {poses} poses for {frames} frames, so they cannot pair in order. "
            "Give it a time column, or for pictures a file column."
        )


def sorted_rows(table: PoseTable) -> Array:
    """The rows by frame number, time or file name, since a spreadsheet may have been sorted otherwise."""
    as_saved = np.arange(len(table))
    if table.numbers is not None:
        rows = np.argsort(table.numbers, kind="stable")
    elif table.times is not None and np.isfinite(table.times).all():
        rows = np.argsort(table.times, kind="stable")
    elif table.files:
        rows = np.array(pictures.natural_order(table.files))
    else:
        return as_saved
    if _path_mm(table, rows) > 1.001 * _path_mm(table, as_saved):
        raise SonostreamError(
            f"The rows of {table.path} are not in the order of their times, numbers or names, and the probe moves "
            "more smoothly as they stand. To take them as they stand, give --pair order."
        )
    return rows


def frame_times_s(
    clock: PoseClock, own_s: Array | None, names: list[str] | None, count: int, options: PoseOptions
) -> Array:
    """Each of `count` frames' time on the poses' clock.

    own_s: the times in the sweep's file. names: its pictures' names, which may end in their times.
    """
    if options.fps:
        own_s = np.arange(count) / options.fps
    elif own_s is None and names and (stamps := _stamps(names)) is not None:
        own_s = stamps * clock.unit_s
    if own_s is None or not (options.fps or _is_steady(own_s)):
        raise SonostreamError(
            f"{clock.path} has {len(clock.times_s)} poses for {count} frames, which have no times of their own. "
            "Give --fps, or add a file column."
        )
    if options.first_frame_time is not None:
        own_s = own_s - own_s[0] + options.first_frame_time * clock.unit_s
    first_s = np.nanmin(clock.times_s)
    last_s = np.nanmax(clock.times_s)
    # A clock that starts at the first frame is the poses' only if theirs starts then too.
    restarted = options.first_frame_time is None and 0 <= own_s[0] <= 0.001 and first_s > MAX_GAP_S
    if restarted or own_s.max() < first_s or own_s.min() > last_s:
        raise SonostreamError(
            f"The clocks disagree: the frames run from {own_s[0]:.3f} to {own_s[-1]:.3f} s, and the poses in "
            f"{clock.path} from {first_s:.3f} to {last_s:.3f} s. Give --first-frame-time, the first frame's time on "
            "the poses' clock."
        )
    return own_s


def check_not_shifted(clock: PoseClock, frames_s: Array, lag_s: float) -> None:
    """Refuse frames that last just as long as their poses, but start much earlier or later.

    The part that overlaps would pair without a fault, and be wrong.
    """
    frames_s = frames_s[np.isfinite(frames_s)]
    if len(frames_s) < 2:
        return
    duration_s = np.ptp(frames_s)
    start_shift_s = frames_s.min() - lag_s - np.nanmin(clock.times_s)
    end_shift_s = frames_s.max() - lag_s - np.nanmax(clock.times_s)
    tolerance_s = max(3 * duration_s / len(frames_s), 0.02 * duration_s)
    if abs(start_shift_s - end_shift_s) <= tolerance_s and abs(start_shift_s) > _LARGEST_SHIFT_S:
        raise SonostreamError(
            f"The clocks of the images and the poses disagree by {abs(start_shift_s):.1f} s: both last "
            f"{duration_s:.1f} s, but the images start {'later' if start_shift_s > 0 else 'earlier'}. "
            "Give --first-frame-time, the first frame's time on the poses' clock."
        )


def _is_steady(times_s: Array) -> bool:
    return len(times_s) == 1 or bool(0 < np.median(np.diff(times_s)) <= MAX_GAP_S)


def _key(name: str) -> str:
    """A file's name, less what may be lost: spreadsheets drop the zeros around a number, and tables the suffix."""
    name = normalize("NFKC", PureWindowsPath(name).name).casefold()
    stem = name.rpartition(".")[0] if name.endswith(_FRAME_SUFFIXES) else name
    if number := re.fullmatch(r"0*(?P<whole>\d+?)(?:[.,](?P<fraction>\d*?)0*)?", stem):
        return f"{number['whole']}.{number['fraction'] or ''}"
    return stem


def _rows_for_folder(files: list[str], folder: Path) -> list[int]:
    """A table that serves several folders tells them apart by the folder in each row's path."""
    homes = [PureWindowsPath(file).parent.parts for file in files]
    here = folder.resolve().parts
    same_name = {home for home in set(homes) if home[-1:] == here[-1:]}
    same_path = {home for home in same_name if home == here[-len(home) :]}
    own = same_path or same_name
    return [row for row, home in enumerate(homes) if not own or home in own]


def _path_mm(table: PoseTable, rows: Array) -> float:
    positions = table.matrices[[row for row in rows if table.statuses[row] == "OK"], :3, 3]
    return float(np.linalg.norm(np.diff(positions, axis=0), axis=1).sum())


def _stamps(names: list[str]) -> Array | None:
    """The number that ends each name, unless the numbers merely count, or start again as a time's seconds do."""
    matches = [re.search(r"\d+(\.\d+)?$", name.rpartition(".")[0]) for name in names]
    stamps = np.array([float(match[0]) for match in matches if match])
    steps = np.diff(stamps)
    if len(stamps) != len(names) or len(names) < 2 or np.median(steps) == 1 or steps.min() < 0:
        return None
    return stamps
