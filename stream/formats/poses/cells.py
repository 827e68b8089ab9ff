"""A pose table's rows and numbers, as programs and spreadsheets save them."""

import csv
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import replace

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.poses.columns import Columns, find_columns, unit_in

Row = tuple[int, list[str]]
"""A line's number, and its cells."""

_DELIMITERS = ";\t,| "
_MOST_TITLE_LINES = 200
_NO_VALUE = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "missing", "-", "inf", "-inf"}
_NUMBER = re.compile(r"[-+\u2212]?[\d.,]+([eE][-+]?\d+)?")


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    source = (" ".join(line.split()) for line in lines) if delimiter == " " else lines
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _unnamed(cells: list[str]) -> list[str]:
    """Names for a row that is a whole matrix, perhaps after a file's name. Nothing else explains itself."""
    named = not _NUMBER.fullmatch(cells[0])
    numbers = cells[named:]
    if len(numbers) == 16 and all(map(_NUMBER.fullmatch, numbers)):
        return ["file"] * named + [f"m{n}" for n in range(16)]
    return []


class Cells:
    """Iterating gives each row of data, as wide as the header. names: in place of the table's own header."""

    def __init__(self, text: str, names: list[str] | None) -> None:
        self._lines = text.splitlines()
        found = [start for mark in _DELIMITERS if (start := self._start(mark, names))]
        if not found:
            widest = max(self._lines[:5], key=len)[:200]
            raise SonostreamError(
                f"No row names a pose's columns, such as x, y, z, qw, qx, qy, qz, or m00 to m33. It has {widest!r}. "
                "Add such a header, or name the columns with --columns."
            )
        self._first_line, self._delimiter, self.columns = min(found, key=lambda start: start[0])
        line, second = next(self._after_header(), (0, []))
        if second and all(unit_in(cell) or cell in ("", "-", "[-]") for cell in second):
            units = itertools.zip_longest(self.columns.units, map(unit_in, second))
            self.columns, self._first_line = replace(self.columns, units=[a or b for a, b in units]), line + 1
        self._decimal_comma = self._has_decimal_commas()

    def __iter__(self) -> Iterator[Row]:
        names = self.columns.names
        for line, cells in self._after_header():
            if cells[0].startswith("#") and not cells[-1][-1].isdigit() and len(cells) < len(self.columns.pose):
                continue
            is_remark = len(cells) == 1 and not _NUMBER.fullmatch(cells[0]) and not re.search(r"\.\w{3,4}$", cells[0])
            if is_remark or cells == names:
                continue
            if len(cells) > len(names):
                raise SonostreamError(
                    f"Line {line} has {len(cells)} cells under {len(names)} names. With decimal commas, save it with "
                    "semicolons between the cells."
                )
            yield line, cells + [""] * (len(names) - len(cells))

    def number(self, row: Row, column: int) -> float:
        """NaN where the cell holds no value."""
        text = row[1][column]
        if text.lower() in _NO_VALUE:
            return math.nan
        point, group = ",." if self._decimal_comma else ".,"
        plain = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}\b)", "", text).replace("\u2212", "-")
        # 1.234 in a table with decimal commas could be either, so a group needs the decimal mark beside it.
        if re.fullmatch(rf"[-+]?[1-9]\d?\d?([{group}]\d{{3}})+[{point}]\d+", plain):
            plain = plain.replace(group, "")
        try:
            if group in plain or "_" in plain:
                raise ValueError
            return float(plain.replace(",", "."))
        except ValueError:
            raise SonostreamError(
                f"Line {row[0]} has {text[:40]!r} for {self.columns.names[column]}, which is not a number with a "
                f"decimal {'comma' if self._decimal_comma else 'point'} like the others."
            ) from None

    def _after_header(self) -> Iterator[Row]:
        skipped = self._first_line - 1
        return ((line + skipped, cells) for line, cells in _rows(self._lines[skipped:], self._delimiter))

    def _start(self, delimiter: str, names: list[str] | None) -> tuple[int, str, Columns] | None:
        """The first line of data."""
        given = find_columns(names) if names else None
        if names and not given:
            raise SonostreamError("--columns must name a whole pose, such as time,x,y,z,qw,qx,qy,qz.")
        has_header = False
        for line, cells in _rows(self._lines[:_MOST_TITLE_LINES], delimiter):
            if given:
                if len(cells) > max(given.pose) and all(_NUMBER.fullmatch(cells[n]) for n in given.pose):
                    return line, delimiter, given
            elif columns := find_columns(cells[1:] if cells[0] == "#" and delimiter == " " else cells):
                return line + 1, delimiter, columns
            elif not has_header and (columns := find_columns(_unnamed(cells))):
                return line, delimiter, columns
            has_header = has_header or len(cells) >= 16
        return None

    def _has_decimal_commas(self) -> bool:
        """By the marks that cannot be separators of thousands."""
        votes = {".": 0, ",": 0}
        for _, cells in itertools.islice(self, 2000):
            for text in (cells[column] for column in self.columns.pose):
                mark = max(votes, key=text.rfind)
                if text.count(mark) == 1:
                    votes[mark] += 1 if re.fullmatch(r"[-+]?[1-9]\d?\d?[.,]\d{3}", text) else 10_000_000
        return votes[","] > votes["."]
