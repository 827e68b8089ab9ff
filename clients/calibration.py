"""Calibration from recordings: reads a tool's poses, and a probe's frames."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonostream.clients.sources import OpenedSweep
from sonostream.engine.arrays import Array
from sonostream.engine.calibration.chains import Chain
from sonostream.engine.calibration.feeds import ToolFeed
from sonostream.engine.calibration.pivot import calibrate_pivot
from sonostream.engine.calibration.result import Calibration
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose
from sonostream.engine.tracking.names import TransformName, parsed
from sonostream.stream.formats.poses import table
from sonostream.stream.formats.poses.options import PoseOptions
from sonostream.stream.formats.poses.posed_sweep import open_poses
from sonostream.stream.formats.poses.table import PoseTable
from sonostream.stream.formats.sweeps.opening import find_recording
from sonostream.stream.formats.sweeps.sweep import not_frames_error
from sonostream.stream.recording.reader import Recording

_BARE_COLUMNS = ("x,y,z,qx,qy,qz,qw", "x,y,z,qw,qx,qy,qz")


def tool_poses(
    path: Path, tool: str, config: Config, options: PoseOptions, needs_reference: bool = False
) -> tuple[Array, Array | None]:
    """A tool's valid (n, 4, 4) poses in the reference frame, and their times.

    needs_reference: otherwise the tracker's frame serves, where no reference marker was seen.
    """
    if not _is_table(path):
        if options != PoseOptions():
            raise SonostreamError(f"{path} is no table, so the options for a table's columns and tools do not apply.")
        feed = ToolFeed(tool, config, needs_reference)
        for pose in _recorded_poses(path):
            feed.add(pose)
        return feed.poses()
    rows = _table_of(path, tool, options)
    if needs_reference and not (options.reference_tool or _is_relative(rows, config)):
        raise SonostreamError(
            f"{path} has no reference marker, so its poses may be the tracker's. If they are relative to the "
            "phantom's marker already, give --reference-tool none."
        )
    is_valid = np.array(rows.statuses) == "OK"
    if rows.times is None or rows.time_unit_s is None:
        return rows.matrices[is_valid], None
    is_valid &= np.isfinite(rows.times)
    order = np.argsort(rows.times[is_valid], kind="stable")
    return rows.matrices[is_valid][order], rows.times[is_valid][order] * rows.time_unit_s


def _recorded_poses(path: Path) -> Iterator[Frame | Pose]:
    """Every transform in a sequence or a server's recording. That may hold no frame, and a tool on any probe."""
    if recording := find_recording(path):
        events = (record.event() for record in Recording(recording).records())
        return (event for event in events if isinstance(event, Frame | Pose))
    track = open_poses(path, PoseOptions())
    assert not isinstance(track, PoseTable)
    return track.poses()


def _is_table(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in table.SUFFIXES


def _table_of(path: Path, tool: str, options: PoseOptions) -> PoseTable:
    """The poses of the tool with this name, or of a table's only tool. Left to itself, a table gives the probe's."""
    try:
        return PoseTable(path, replace(options, probe_tool=options.probe_tool or tool))
    except SonostreamError:
        if options.probe_tool:
            raise
        only = PoseTable(path, options)
        if len(only.tools) > 1:
            raise
        return only


def _is_relative(rows: PoseTable, config: Config) -> bool:
    """Whether the table has a reference marker's poses too, or names its poses as relative to one."""
    ends = [name.end.removesuffix("Transform") for text in rows.tools if (name := parsed(text.replace(" ", "")))]
    return bool(rows.note) or (bool(ends) and set(ends) == {config.reference_frame})


def pivot_from(path: Path, tool: str, config: Config, options: PoseOptions) -> tuple[Calibration, PoseOptions]:
    """The pivot calibration of a file's poses, and how they had to be read.

    A table of seven bare numbers does not say in which order its quaternions are, but only the right order swivels.
    """
    if options.columns or not (_is_table(path) and table.is_bare(path, columns=7)):
        return calibrate_pivot(tool_poses(path, tool, config, options)[0]), options
    found = []
    refusals = []
    for columns in _BARE_COLUMNS:
        tried = replace(options, columns=columns)
        try:
            found.append((calibrate_pivot(tool_poses(path, tool, config, tried)[0]), tried))
        except SonostreamError as error:
            refusals.append(error)
    if len(found) == 2:
        raise SonostreamError(f"{path} has no header. Give --columns {' or --columns '.join(_BARE_COLUMNS)}.")
    if not found:
        raise refusals[0]
    return found[0]


def known_tip_mm(name: TransformName, config: Config) -> Array:
    """Where the configuration puts a tool's tip, in its marker's frame."""
    tip_to_tool = Chain(name, config).at(Pose({}, time_s=0))
    if tip_to_tool is None:
        raise SonostreamError(f"The configuration has no {name}. Run calibrate-pivot first.")
    return np.asarray(tip_to_tool[:3, 3])


def frames_and_poses(source: OpenedSweep, path: Path) -> Iterator[Frame | Pose]:
    """A sweep's frames, with any poses that were recorded between them."""
    if source.sweep.holds_scans:
        raise not_frames_error(path)
    return (event for event in source.events() if isinstance(event, Frame | Pose))
