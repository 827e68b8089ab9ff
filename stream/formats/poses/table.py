"""A table of the probe's poses: as matrices, quaternions or Euler angles, alone or among other tools'."""

import csv
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.text import read_text
from sonostream.stream.formats.poses import matrices, tools
from sonostream.stream.formats.poses.cells import is_number
from sonostream.stream.formats.poses.columns import Columns, ToolColumns
from sonostream.stream.formats.poses.layout import find_layout
from sonostream.stream.formats.poses.options import PoseOptions
from sonostream.stream.formats.poses.values import TableValues

SUFFIXES = (".csv", ".tsv", ".txt", ".tum", ".dat", ".log", ".fp")
MAX_BYTES = 256 << 20
_LARGEST_VALUE = 1e9  # NDI writes -3.7e28 for a hidden tool.
# How many usual steps from the origin a tool may be, just before or after a true pose at the origin.
_REACH_STEPS = 2.0
_REACH_STEPS_IF_TRACKED = 30.0


@dataclass(frozen=True)
class _Tool:
    """Where one tool's poses are. place: the same in words."""

    columns: ToolColumns
    rows: Array
    place: str


@dataclass(frozen=True)
class _Poses:
    """One tool's (n, 4, 4) matrices, and each one's status. A matrix that is not OK is the identity."""

    matrices: Array
    statuses: Array


class PoseTable:
    """The probe's poses in a text file, with one entry for each of its rows.

    matrices: (n, 4, 4), in millimetres, relative to the reference marker if the table has one.
    statuses: `OK`, or why the row has no pose. lines: where each row is in the file.
    files, numbers, times: each row's picture, frame number and time. None without that column.
    time_unit_s: seconds in the times' unit. None if they are too far apart for seconds, and nothing says what they are.
    tools: the names of all the table's tools. note: what was made of them, for the user.
    """

    def __init__(self, path: Path, options: PoseOptions | None = None) -> None:
        self.path = path
        self._options = options or PoseOptions()
        try:
            layout = find_layout(read_text(path, MAX_BYTES), self._options.column_names(), path.suffix.lower())
            self._read(TableValues(layout, self._options))
        except (SonostreamError, csv.Error) as error:
            raise SonostreamError(f"Cannot read the poses in {path}. {error}") from error

    def __len__(self) -> int:
        return len(self.matrices)

    def refuse_alternating(self, rows: Array) -> None:
        """Refuse poses that, taken in this order, jump back and forth as those of several tools would."""
        tracked = [row for row in rows if self.statuses[row] == "OK"]
        count = tools.count_alternating(self.matrices[tracked, :3, 3])
        if count > 1:
            raise SonostreamError(
                f"The poses jump between {count} places in turn, so the table seems to hold several tools. Call the "
                "column that tells them apart tool, in the header or with --columns."
            )

    def _read(self, values: TableValues) -> None:
        if not len(values.lines):
            raise SonostreamError("It holds no valid pose.")
        times = values.times()
        numbers, files = _frames(values)
        order = times if times is not None else numbers
        found = _find_tools(values, order)
        choice = tools.choose_tools({name: tool.place for name, tool in found.items()}, self._options)
        probe = found[choice.probe]
        poses, unit_mm = self._poses(values, probe, order)
        self.note = ""
        if choice.reference is not None:
            reference = found[choice.reference]
            marker, _ = self._poses(values, reference, order, usual_unit_mm=unit_mm)
            poses = _relative(poses, marker, _simultaneous(probe, reference, order))
            self.note = f"The poses are taken relative to the marker {choice.reference} ({reference.place})."
        elif not self._options.reference_tool:
            _refuse_stray_reference(values.columns)

        rows = probe.rows
        self.tools = [name for name in found if name]
        self.form = probe.columns.form
        self.matrices = poses.matrices
        self.statuses: list[str] = poses.statuses.tolist()
        self.lines = values.lines[rows]
        self.numbers = None if numbers is None else numbers[rows]
        self.files = None if files is None else [files[row] for row in rows]
        self.times = None if times is None or np.isnan(times[rows]).all() else times[rows]
        self.time_unit_s = None if self.times is None else values.time_unit_s(self.times)
        if self.files is None:
            self.refuse_alternating(np.arange(len(self)))

    def _poses(
        self, values: TableValues, tool: _Tool, order: Array | None, usual_unit_mm: float | None = None
    ) -> tuple[_Poses, float]:
        """One tool's poses in millimetres, and the unit of length that they had."""
        columns = tool.columns
        numbers = values.numbers(columns.pose)[tool.rows]
        stated = np.array(values.statuses(columns), object)[tool.rows]
        statuses = np.where(stated == "", "OK", stated)
        has_values = (np.abs(numbers) < _LARGEST_VALUE).all(axis=1)
        if "angles" not in columns.form:
            has_values &= numbers.any(axis=1)
        statuses[(statuses == "OK") & ~has_values] = "MISSING"
        usable = np.flatnonzero(statuses == "OK")
        if not len(usable):
            raise SonostreamError(f"It holds no valid pose in {tool.place}. The first is {statuses[0]}.")
        if order is not None:
            usable = usable[np.argsort(order[tool.rows][usable], kind="stable")]

        poses = np.tile(np.eye(4), (len(numbers), 1, 1))
        unit_deg = self._unit_deg(values, columns, numbers[usable]) if "angles" in columns.form else 1.0
        rotation_names = values.columns.shown(columns.pose[3:])
        poses[usable] = matrices.to_matrices(numbers[usable], columns.form, self._options, unit_deg, rotation_names)
        statuses[np.isnan(poses[:, 0, 0])] = "NOT_A_UNIT_QUATERNION"
        usable = usable[statuses[usable] == "OK"]
        reach_steps = _REACH_STEPS_IF_TRACKED if (stated == "OK").any() else _REACH_STEPS
        statuses[usable[matrices.find_placeholders(poses[usable], reach_steps)]] = "MISSING"
        poses[statuses != "OK"] = np.eye(4)

        unit_mm = values.unit(columns.position, "length") or usual_unit_mm
        if unit_mm is None:
            unit_mm = _unstated_unit_mm(poses[statuses == "OK", :3, 3], values.columns.names[columns.position[0]])
        poses[:, :3, 3] *= unit_mm
        return _Poses(poses, statuses), unit_mm

    def _unit_deg(self, values: TableValues, columns: ToolColumns, numbers: Array) -> float:
        unit_deg = values.unit(columns.pose[3:], "angle")
        if unit_deg is None and self._options.euler and 0 < np.abs(numbers[:, 3:]).max() <= 4 * np.pi:
            raise SonostreamError("Its angles could be degrees or radians. Give --units deg, or --units rad.")
        return unit_deg or 1.0


def is_bare(path: Path, columns: int) -> bool:
    """Whether a table has no header, and starts with a row of so many numbers."""
    first_line = read_text(path, MAX_BYTES).lstrip().partition("\n")[0]
    cells = re.findall(r"[^\s,;]+", first_line)
    return len(cells) == columns and all(map(is_number, cells))


def _unstated_unit_mm(positions: Array, column_name: str) -> float:
    if not matrices.may_be_metres(positions):
        return 1.0
    if column_name.lower().startswith("field."):  # This is `rostopic echo`, and ROS works in metres.
        return 1000.0
    raise SonostreamError(
        f"Its positions span only {matrices.span(positions):.3g}, so they may be metres. Give --units m, or --units mm."
    )


def _frames(values: TableValues) -> tuple[Array | None, list[str] | None]:
    """Each row's frame number and its picture's name. A column called frame may hold either, or ROS's frame_id."""
    files = values.words("file")
    words = values.words("frame")
    if words is None or (len(words) > 1 and len(set(words)) == 1):
        return None, files
    if all(word.isdecimal() and len(word) < 19 for word in words):
        return np.array([int(word) for word in words]), files
    names_pictures = len(set(words)) > tools.MAX_TOOLS or len(set(words)) >= len(words) / 2
    return None, files or (words if names_pictures else None)


def _find_tools(values: TableValues, order: Array | None) -> dict[str, _Tool]:
    """The tools by name. They have columns of their own, or rows of their own that a column names."""
    columns = values.columns
    every_row = np.arange(len(values.lines))
    if len(columns.tools) == 1 and (role := _role_that_names_tools(values, order)):
        spellings: dict[str, str] = {}
        words = values.words(role) or []
        names = np.array([spellings.setdefault(word.upper().rstrip("."), word) for word in words], object)
        title = columns.names[columns.of_row[role]]
        return {
            name: _Tool(columns.tools[0], every_row[names == name], f"the rows with that {title}")
            for name in dict.fromkeys(names)
            if name
        }
    found = {}
    for number, tool in enumerate(columns.tools, 1):
        first = min(tool.pose)
        last = max(tool.pose)
        place = f"columns {first + 1} to {last + 1}, {columns.names[first]} to {columns.names[last]}"
        name = f"{tool.name} {number}" if tool.name in found else tool.name
        found[name] = _Tool(tool, every_row, place)
    return found


def _role_that_names_tools(values: TableValues, order: Array | None) -> str | None:
    for role in ("tool", "label"):
        words = values.words(role) or []
        count = len(set(words) - {""})
        if not 1 < count <= tools.MAX_TOOLS:
            continue
        if role == "tool":
            return role
        # A column such as `name` or `id` may be anything. It names tools only if its values take turns.
        if order is not None:
            words = [words[row] for row in np.argsort(order, kind="stable")]
        changes = sum(before != after for before, after in itertools.pairwise(words))
        if count <= len(words) / 2 and changes >= max(0.4 * len(words), count + 1):
            return role
    return None


def _simultaneous(probe: _Tool, reference: _Tool, order: Array | None) -> Array:
    """For each of the probe's poses, the index of the reference's at that moment, or -1."""
    if reference.columns is not probe.columns or (order is None and len(probe.rows) == len(reference.rows)):
        return np.arange(len(probe.rows))
    if order is None:
        raise SonostreamError(
            f"It has {len(probe.rows)} rows of the probe and {len(reference.rows)} of the reference, and no time or "
            "frame column to pair them by."
        )
    wanted = order[probe.rows].astype(float)
    held = order[reference.rows].astype(float)
    by_time = np.argsort(held)[: np.isfinite(held).sum()]
    if not len(by_time):
        return np.full(len(wanted), -1)
    times = held[by_time]
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, wanted)
    usual_step = np.median(np.diff(times)) if len(times) > 1 else 0
    return np.where(np.abs(times[nearest] - wanted) <= 0.6 * usual_step, by_time[nearest], -1)


def _relative(probe: _Poses, reference: _Poses, indices: Array) -> _Poses:
    """The probe's poses in the reference marker's frame. Both must be tracked."""
    marker = reference.matrices[indices]
    marker_statuses = np.where(indices < 0, "MISSING", reference.statuses[indices])
    is_singular = np.abs(np.linalg.det(marker)) < 1e-6
    marker_statuses[is_singular] = "NOT_RIGID"
    marker[is_singular] = np.eye(4)
    statuses = probe.statuses.copy()
    lacks_marker = (statuses == "OK") & (marker_statuses != "OK")
    statuses[lacks_marker] = [f"REFERENCE_{status}" for status in marker_statuses[lacks_marker]]
    if not (statuses == "OK").any():
        raise SonostreamError("The probe and the reference are never tracked at the same moment.")
    poses = np.linalg.solve(marker, probe.matrices)
    poses[statuses != "OK"] = np.eye(4)
    return _Poses(poses, statuses)


def _refuse_stray_reference(columns: Columns) -> None:
    if columns.stray_reference:
        raise SonostreamError(
            f"Its columns {columns.shown(columns.stray_reference[:16])} seem to be a reference marker's, but are no "
            "whole pose. Name them with --columns, or give --reference-tool none to ignore them."
        )
