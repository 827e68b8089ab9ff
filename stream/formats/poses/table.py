"""A table of the probe's poses: as matrices, quaternions or Euler angles."""

import csv
import math
from array import array
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.text import read_text
from sonostream.stream.formats.poses.cells import Cells, Row
from sonostream.stream.formats.poses.columns import stated_unit
from sonostream.stream.formats.poses.options import UNITS, PoseOptions, Quantity

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 256 << 20
_TRACKED = {"", "1", "OK", "TRUE", "YES", "VALID", "TRACKED", "TRACKING", "VISIBLE", "ENABLED", "WAHR", "VRAI"}
_LONGEST_STEP_S = 1.0


class PoseTable:
    """One entry for each row.

    matrices: (n, 4, 4), in millimetres. statuses: `OK`, or why the row has no pose.
    files, numbers, times: None without that column. Times are in the table's own unit.
    time_unit_s: None where the times are too far apart for seconds, and nothing says what they are.
    """

    def __init__(self, path: Path, options: PoseOptions | None = None) -> None:
        self.path, self._options = path, options or PoseOptions()
        try:
            names = self._options.columns
            self._read(Cells(read_text(path, MAX_BYTES), names.split(",") if names else None))
        except (SonostreamError, csv.Error) as error:
            raise SonostreamError(f"Cannot read the poses in {path}. {error}") from error

    def __len__(self) -> int:
        return len(self.matrices)

    def _read(self, cells: Cells) -> None:
        self._columns = columns = cells.columns
        self.form, others = columns.form, columns.others
        numbers, times, self.lines = array("d"), array("d"), array("q")
        words: dict[str, list[str]] = {role: [] for role in others if role != "time"}
        for row in cells:
            self.lines.append(row[0])
            numbers.extend(cells.number(row, column) for column in columns.pose)
            if "time" in others:
                times.append(self._time(cells, row, others["time"]))
            for role, own in words.items():
                own.append(row[1][others[role]])
        values = np.array(numbers).reshape(len(self.lines), len(columns.pose))
        # Trackers write zeros, or -3.7e28, for a hidden marker.
        known = (np.abs(values) < 1e9).all(axis=1) & values.any(axis=1)
        self.statuses = [
            status if status != "OK" or whole else "MISSING"
            for status, whole in zip(self._statuses(words), known, strict=True)
        ]
        usable = np.array([status == "OK" for status in self.statuses], bool)
        if not usable.any():
            raise SonostreamError(
                f"It holds no valid pose.{f' The first is {self.statuses[0]}.' if len(known) else ''}"
            )
        self.matrices = np.tile(np.eye(4), (len(values), 1, 1))
        self.matrices[usable] = self._matrices(values[usable])
        for index in np.flatnonzero(np.isnan(self.matrices[:, 0, 0])):
            self.matrices[index], self.statuses[index] = np.eye(4), "NOT_A_UNIT_QUATERNION"

        counted = "frame" in words and all(word.isdecimal() and len(word) < 19 for word in words["frame"])
        self.numbers = np.array(words["frame"], np.int64) if counted else None
        self.files = words.get("file") or (None if counted else words.get("frame"))
        self.times = np.array(times) if np.isfinite(times).any() else None
        self.time_unit_s = None if self.times is None else self._time_unit_s(self.times)

    @staticmethod
    def _time(cells: Cells, row: Row, column: int) -> float:
        if ":" in (text := row[1][column]):
            with suppress(ValueError):
                moment = datetime.fromisoformat(text if "-" in text[:5] else f"1970-01-01 {text:0>8}")
                return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return cells.number(row, column)

    def _statuses(self, words: dict[str, list[str]]) -> list[str]:
        status = [word.upper() for word in words.get("status", [""] * len(self.lines))]
        if all(word.lstrip("-").isdecimal() for word in status):
            if len(set(status)) > 1:
                raise SonostreamError(
                    "Its status column holds numbers, and 0 can mean either good or bad. If 1 means tracked, "
                    "name that column valid, in the header or with --columns."
                )
            status = [""] * len(status)
        valid = [word.upper() for word in words.get("valid", status)]
        return [
            "OK" if {word, flag} <= _TRACKED else "INVALID" if word in _TRACKED else "_".join(word.split())[:40]
            for word, flag in zip(status, valid, strict=True)
        ]

    def _unit(self, indices: Sequence[int], quantity: Quantity) -> float | None:
        stated, given = stated_unit(self._columns, indices, quantity), self._options.unit(quantity)
        if stated and given and stated != given:
            raise SonostreamError(f"Its header says {stated}, but --units says {given}.")
        return UNITS[quantity].get(stated or given or "")

    def _time_unit_s(self, times: Array) -> float | None:
        steps = np.diff(np.unique(times[np.isfinite(times)]))
        plausible = not len(steps) or np.median(steps) < _LONGEST_STEP_S
        return self._unit([self._columns.others["time"]], "time") or (1.0 if plausible else None)

    def _matrices(self, values: Array) -> Array:
        matrices = np.tile(np.eye(4), (len(values), 1, 1))
        if self.form == "matrix":
            matrices[:, : values.shape[1] // 4] = values.reshape(len(values), -1, 4)
            if not matrices[:, :3, 3].any() and matrices[:, 3, :3].any():
                matrices = matrices.transpose(0, 2, 1).copy()  # Stored column by column.
        else:
            matrices[:, :3, 3], matrices[:, :3, :3] = values[:, :3], self._rotations(values[:, 3:])
        positions = matrices[:, :3, 3]
        unit_mm = self._unit(self._columns.pose[3:12:4] if self.form == "matrix" else self._columns.pose[:3], "length")
        if unit_mm is None and 0 < np.median(np.abs(positions).max(axis=1)) < 10 and _span(positions) < 2:
            raise SonostreamError(
                f"Its positions span only {_span(positions):.3g}, so they may be metres. Give --units m, or --units mm."
            )
        positions *= unit_mm or 1
        return matrices

    def _rotations(self, values: Array) -> Array:
        from scipy.spatial.transform import Rotation

        options, shown = self._options, ", ".join(self._columns.names[n] for n in self._columns.pose[3:])
        if "quaternion" in self.form:
            if self.form == "numbered quaternion" and not options.quaternion:
                raise SonostreamError(f"Which of {shown} is w? Give --quaternion wxyz, or --quaternion xyzw.")
            unit = np.abs(np.linalg.norm(values, axis=1) - 1) < 0.02
            if not unit.any():
                raise SonostreamError(f"Its columns {shown} are not quaternions of length 1.")
            scalar_first = self.form == "quaternion" or options.quaternion == "wxyz"
            rotations = np.full((len(values), 3, 3), math.nan)
            rotations[unit] = Rotation.from_quat(np.roll(values[unit], -scalar_first, axis=1)).as_matrix()
            return rotations
        if not options.euler:
            raise SonostreamError(
                f"Its angles {shown} need a convention. Give --euler with the axes in the order applied: xyz for fixed "
                "axes, which is the usual roll, pitch and yaw; capitals such as XYZ for moving axes; or rotvec."
            )
        unit_deg = self._unit(self._columns.pose[3:], "angle")
        if unit_deg is None and 0 < np.abs(values).max() <= 4 * np.pi:
            raise SonostreamError("Its angles could be degrees or radians. Give --units deg, or --units rad.")
        degrees = values * (unit_deg or 1)
        if options.euler == "rotvec":
            return np.asarray(Rotation.from_rotvec(degrees, degrees=True).as_matrix())
        if self.form == "Euler angles":
            if len(set(options.euler)) < 3:
                raise SonostreamError(
                    f"--euler {options.euler} repeats an axis. Name the angles a1, a2 and a3, with --columns."
                )
            degrees = degrees[:, ["xyz".index(axis) for axis in options.euler.lower()]]
        return np.asarray(Rotation.from_euler(options.euler, degrees, degrees=True).as_matrix())


def _span(positions: Array) -> float:
    return float(np.ptp(np.percentile(positions, [2, 98], axis=0), axis=0).max())
