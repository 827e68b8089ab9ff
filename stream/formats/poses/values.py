"""A pose table's cells as arrays: its numbers, times, words and units."""

import itertools
import re
from array import array
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.poses.cells import TableRow, find_decimal_mark, parse_number
from sonostream.stream.formats.poses.columns import ToolColumns
from sonostream.stream.formats.poses.layout import TableLayout
from sonostream.stream.formats.poses.options import PoseOptions
from sonostream.stream.formats.poses.units import UNITS, Quantity

_TRUE = {"1", "TRUE", "YES", "WAHR", "VRAI"}
_FALSE = {"0", "FALSE", "NO", "FALSCH", "FAUX"}
_TRACKED = {*_TRUE, "OK", "GOOD", "VALID", "TRACKED", "TRACKING", "VISIBLE", "ENABLED"}
_LONGEST_STEP_S = 1.0
_SHORTEST_STEP_S = 1e-4
_UNIX_TIMES_S = (1e9, 4e9)
_SAMPLE_ROWS = 2000
_TIME_OF_DAY = re.compile(
    r"(?P<date>[^:]{0,40}\s)?((?P<hours>\d\d?):)?(?P<minutes>\d\d?):(?P<seconds>\d\d?([.,]\d+)?)\s*(?P<half>[AP]M)?",
    re.IGNORECASE,
)


class TableValues:
    """Reads a table's columns. Each result has one entry for every row."""

    def __init__(self, layout: TableLayout, options: PoseOptions) -> None:
        self.columns = layout.columns
        self._layout = layout
        self._options = options
        self._dates: set[str | None] = set()
        numeric = [index for tool in self.columns.tools for index in tool.pose]
        if "time" in self.columns.of_row:
            numeric.append(self.columns.of_row["time"])
        sample = itertools.islice(layout.rows(), _SAMPLE_ROWS)
        texts = (row.cells[index] for row in sample for index in numeric)
        self._decimal_mark = find_decimal_mark(text for text in texts if ":" not in text)

        worded = {index for role, index in self.columns.of_row.items() if role != "time"}
        worded.update(index for tool in self.columns.tools for index in tool.state)
        self._words: dict[int, list[str]] = {index: [] for index in worded}
        lines = array("q")
        for row in layout.rows():
            lines.append(row.line)
            for index, words in self._words.items():
                words.append(row.cells[index])
        self.lines = np.array(lines)
        for index in worded - {self.columns.of_row.get(role) for role in ("file", "tool", "label")}:
            self._words[index] = [_as_digits(word) for word in self._words[index]]

    def words(self, role: str) -> list[str] | None:
        """The texts of the `file`, `frame`, `tool` or `label` column, if there is one."""
        return self._words[self.columns.of_row[role]] if role in self.columns.of_row else None

    def numbers(self, indices: Sequence[int]) -> Array:
        """(rows, columns). A cell without a value is NaN."""
        values = array("d")
        for row in self._layout.rows():
            values.extend(self._number(row, index) for index in indices)
        return np.array(values).reshape(-1, len(indices))

    def times(self) -> Array | None:
        """The times, in the table's own unit. Dates become seconds."""
        index = self.columns.of_row.get("time")
        if index is None:
            return None
        times = np.array([self._time(row, index) for row in self._layout.rows()])
        if self.columns.nanoseconds is not None:
            fractions_s = self.numbers([self.columns.nanoseconds])[:, 0] / 1e9
            if not ((times % 1 > 0).any() or (fractions_s >= 1).any()):  # Otherwise each is the whole time.
                times = times + fractions_s
        times[np.isinf(times)] = np.nan
        return times if np.isfinite(times).any() else None

    def time_unit_s(self, times: Array) -> float | None:
        """Seconds in the times' unit. None if they are too far apart for seconds, and nothing says what they are."""
        if unit_s := self.unit([self.columns.of_row["time"]], "time"):
            return unit_s
        distinct = np.unique(times[np.isfinite(times)])
        step = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 0.0
        if step < _LONGEST_STEP_S:
            return 1.0
        earliest_s, latest_s = _UNIX_TIMES_S
        for unit_s in UNITS["time"].values():
            if earliest_s < distinct[0] * unit_s < latest_s and _SHORTEST_STEP_S < step * unit_s < _LONGEST_STEP_S:
                return unit_s
        return None

    def statuses(self, tool: ToolColumns) -> list[str]:
        """The table's word on a tool in each row: `OK`, why it has no pose, or an empty text if it says nothing."""
        statuses = [""] * len(self.lines)
        for index, role in tool.state.items():
            words = [word.upper().rstrip(".") for word in self._words[index]]
            if role == "status" and self._holds_one_code(index, words):
                continue
            for row, word in enumerate(words):
                if word and statuses[row] in ("", "OK"):
                    statuses[row] = _status(word, role)
        return statuses

    def unit(self, indices: Sequence[int], quantity: Quantity) -> float | None:
        """The unit of these columns in millimetres, degrees or seconds, if the table or the user gives it."""
        known = UNITS[quantity]
        stated = {unit for index in indices if (unit := self.columns.units[index])}
        stated = stated or set(self._layout.title_units & known.keys())
        if len(stated) > 1 or stated - known.keys():
            raise SonostreamError(f"Its columns {self.columns.shown(indices)} must share one unit of {quantity}.")
        given = self._options.unit(quantity)
        unit = stated.pop() if stated else given
        if given and unit != given:
            raise SonostreamError(f"Its header says {unit}, but --units says {given}.")
        return known[unit] if unit else None

    def _holds_one_code(self, index: int, words: list[str]) -> bool:
        """Whether a status column holds one number throughout. Several numbers are an error."""
        codes = set(words) - {""}
        if not all(code.lstrip("-").isdecimal() for code in codes):
            return False
        if len(codes) > 1:
            raise SonostreamError(
                f"Its column {self.columns.names[index]} holds numbers, and 0 can mean either good or bad. If 1 means "
                "tracked, name that column valid, in the header or with --columns. If 0 does, name it missing."
            )
        return True

    def _number(self, row: TableRow, index: int) -> float:
        text = row.cells[index]
        try:
            return parse_number(text, self._decimal_mark)
        except ValueError:
            mark = "comma" if self._decimal_mark == "," else "point"
            raise SonostreamError(
                f"Line {row.line} has {text[:40]!r} for {self.columns.names[index]}, which is not a number with a "
                f"decimal {mark} like the others."
            ) from None

    def _time(self, row: TableRow, index: int) -> float:
        text = row.cells[index]
        if ":" not in text:
            return self._number(row, index)
        if "-" in text[:5]:
            with suppress(ValueError):
                moment = datetime.fromisoformat(text)
                return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        # Whether 04/03 is in April or March does not matter as long as every row has the same date.
        clock = _TIME_OF_DAY.fullmatch(text)
        if clock:
            self._dates.add(clock["date"])
        if not clock or len(self._dates) > 1:
            raise SonostreamError(
                f"Line {row.line} has the time {text[:40]!r}. Give times as seconds, as 14:05:09.25 within one day, or "
                "as 2026-03-04 14:05:09.25."
            )
        hours = int(clock["hours"] or 0)
        if clock["half"]:
            hours = hours % 12 + (12 if clock["half"].upper() == "PM" else 0)
        return 3600 * hours + 60 * int(clock["minutes"]) + float(clock["seconds"].replace(",", "."))


def _as_digits(word: str) -> str:
    """A whole number without its decimals and exponent, as `numpy.savetxt` writes them. Any other word stays."""
    if re.fullmatch(r"-?\d+[.,]\d+([eE][-+]?\d\d?)?", word):
        number = float(word.replace(",", "."))
        if number.is_integer():
            return str(int(number))
    return word


def _status(word: str, role: str) -> str:
    if role == "hidden":
        return "OK" if word in _FALSE else "MISSING"
    if word in _TRACKED:
        return "OK"
    return "INVALID" if role == "valid" else "_".join(word.split())[:40]
