"""Which row of a pose table, or which time on its clock, belongs to each frame."""

import re
from collections import defaultdict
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


def _key(name: str) -> str:
    """Spreadsheets drop the zeros around a number, and tables often leave out the suffix."""
    name = normalize("NFC", PureWindowsPath(name).name).casefold()
    stem = name.rpartition(".")[0] if name.endswith(pictures.SUFFIXES) else name
    if number := re.fullmatch(r"0*(\d+?)(?:[.,](\d*?)0*)?", stem):
        return f"{number[1]}.{number[2] or ''}"
    return stem


def rows_by_file(table: PoseTable, folder: Path, names: list[str]) -> Array:
    """A table that serves several folders tells them apart by the folder in each row's path."""
    assert table.files is not None
    rows: defaultdict[str, list[int]] = defaultdict(list)
    for row, file in enumerate(table.files):
        rows[_key(file)].append(row)
    homes = [PureWindowsPath(file).parent.parts for file in table.files]
    here = folder.resolve().parts
    own = {home for home in set(homes) if home and home[-1] == here[-1]}
    own = {home for home in own if home == here[-len(home) :]} or own
    twins = len({_key(name) for name in names}) < len(names)
    result = []
    for name in names:
        found = [row for row in rows.get(_key(name), []) if not own or homes[row] in own]
        if twins or len(found) > 1:
            found = [row for row in found if PureWindowsPath(table.files[row]).name == name] or found * (1 + twins)
            if len(found) > 1 and found[0] == found[-1]:
                raise SonostreamError(f"Line {table.lines[found[0]]} of {table.path} fits several files, {name} too.")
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


def rows_in_order(table: PoseTable, frames: int, sort: bool) -> Array:
    """sort: by the frame's number, its time or its file's name, since a spreadsheet may have been sorted otherwise."""
    if len(table) != frames:
        raise SonostreamError(
            f"{table.path} has {len(table)} poses for {frames} frames, so they cannot pair in order. "
            "Give it a time column, or for pictures a file column."
        )
    as_saved = np.arange(frames)
    if not sort:
        return as_saved
    if table.numbers is not None:
        rows = np.argsort(table.numbers, kind="stable")
    elif table.times is not None and np.isfinite(table.times).all():
        rows = np.argsort(table.times, kind="stable")
    else:
        rows = np.array(pictures.natural_order(table.files)) if table.files else as_saved
    if _path_mm(table, rows) > 1.001 * _path_mm(table, as_saved):
        raise SonostreamError(
            f"The rows of {table.path} are not in the order of their times, numbers or names, and the probe moves "
            "more smoothly as they stand. To take them as they stand, give --pair order."
        )
    return rows


def _path_mm(table: PoseTable, rows: Array) -> float:
    positions = table.matrices[[row for row in rows if table.statuses[row] == "OK"], :3, 3]
    return float(np.linalg.norm(np.diff(positions, axis=0), axis=1).sum())


def table_times_s(table: PoseTable) -> Array:
    if table.times is None:
        raise SonostreamError(f"{table.path} has no time column, which pairing by time and --lag need.")
    if table.time_unit_s is None:
        raise SonostreamError(
            f"The times in {table.path} are too far apart to be seconds. Give --units ms, us, ns or s."
        )
    return table.times * table.time_unit_s


def frame_times_s(
    table: PoseTable, own_s: Array | None, names: list[str] | None, count: int, options: PoseOptions
) -> Array:
    """Each frame's time on the table's clock. own_s: the times in the sweep's file."""
    poses_s = table_times_s(table)
    first, last = np.nanmin(poses_s), np.nanmax(poses_s)
    if options.fps:
        own_s = np.arange(count) / options.fps
    elif own_s is None and names and (stamps := _stamps(names)) is not None:
        own_s = stamps * (table.time_unit_s or 1)
    if own_s is None or (count > 1 and not 0 < np.median(np.diff(own_s)) <= MAX_GAP_S and not options.fps):
        raise SonostreamError(
            f"{table.path} has {len(table)} poses for {count} frames, which have no times of their own. Give --fps, "
            "or add a file column."
        )
    if options.first_frame_time is not None:
        own_s = own_s - own_s[0] + options.first_frame_time * (table.time_unit_s or 1)
    # A clock that starts at the first frame is the table's only if that starts then too.
    restarted = options.first_frame_time is None and own_s[0] == 0 and first > MAX_GAP_S
    if restarted or own_s[-1] < first or own_s[0] > last:
        raise SonostreamError(
            f"The frames run from {own_s[0]:.3f} to {own_s[-1]:.3f} s, and the poses in {table.path} from {first:.3f} "
            f"to {last:.3f} s. Give --first-frame-time, the first frame's time on the table's clock."
        )
    return own_s


def _stamps(names: list[str]) -> Array | None:
    """The number that ends each name, unless the numbers merely count."""
    found = [re.search(r"\d+(\.\d+)?$", name.rpartition(".")[0]) for name in names]
    stamps = np.array([float(match[0]) for match in found if match])
    return stamps if len(stamps) == len(names) > 1 and np.median(np.diff(stamps)) != 1 else None
