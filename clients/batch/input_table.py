"""A table with a row for each of a batch's scans: its file, the fetus's age and the pixel size."""

import csv
import math
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from sonostream.clients.batch.paths import absolute, stem
from sonostream.clients.fetal.ages import parse_age
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.text import read_text
from sonostream.stream.formats.poses.cells import TableRow, is_no_value, is_number, split_rows, trimmed

SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")
"""Of arguments that are taken for a table. A workbook is then refused, with advice."""

_MAX_BYTES = 64 << 20
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 50
_AGE = "(ga|gestation(al)?(age)?)"
_SIZE = "(size|spacing)?(in)?(mm)?"
# For each role, the names that its column may have, without spaces or punctuation. The earliest that fits is taken.
_COLUMN_NAMES = {
    "file": ("(input|file|path)(name|path)?", "(image|picture|scan|volume)(file)?(name|path)?", "name"),
    "weeks": (f"{_AGE}?(in)?(weeks?|wks?)(and)?(days?)?|{_AGE}(w|wd)?", "age(in)?(weeks?|wks?)(and)?(days?)?", "age"),
    "days": (f"{_AGE}(in)?(days?|d)", "(age(in)?)?days"),
    "pixel_mm": (f"(pixel|px){_SIZE}|mm(per)?(pixel|px)",),
    "voxel_mm": (f"voxel{_SIZE}",),
}
_UNITS = {
    "file": ("",),
    "weeks": ("", "weeks", "wk", "w", "weeksdays"),
    "days": ("", "days", "d"),
    "pixel_mm": ("", "mm", "mmpx", "mmpixel"),
    "voxel_mm": ("", "mm"),
}
_RESEMBLES_A_ROLE = re.compile(r"pixel|voxel|gestation|^weeks?|^ga(?![a-z])")
_SUMMARY = re.compile(r"#.*|```.*|(totals?|sum|mean|average|median):?", re.IGNORECASE)
_LARGEST_MM = 10
_LONGEST_KEPT_NUMBER = 11  # A spreadsheet shows a longer one with an exponent.


@dataclass(frozen=True)
class InputRow:
    """What a table says of one scan. A value is None where its cell is empty.

    others: the user's other columns, by name, which are passed on to the results.
    """

    weeks: float | None = None
    pixel_mm: float | None = None
    voxel_mm: tuple[float, ...] | None = None
    others: dict[str, str | float] = field(default_factory=dict)


class _Header(NamedTuple):
    """A table's row of names. roles: the index of each role's column."""

    line: int
    delimiter: str
    names: list[str]
    roles: dict[str, int]


class InputTable:
    """The rows of a table of scans. A file is named from the table's folder, or else from the current one.

    note: which columns were used, for the user.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[Path, InputRow] = {}
        self._rows_by_name: dict[str, list[InputRow]] = {}
        if path.suffix.lower() in SUFFIXES[2:]:
            raise SonostreamError(f"{path} is a workbook. Save its sheet as CSV.")
        if not path.is_file():
            raise SonostreamError(f"There is no file {path}.")
        try:
            lines = read_text(path, _MAX_BYTES).split("\n")
            header = _find_header([f"{line}\n" for line in lines[:_MOST_TITLE_LINES]])
            for row in _data_rows([f"{line}\n" for line in lines], header):
                self._add(row, header)
            if not self._rows:
                raise SonostreamError("It lists no file.")
        except (SonostreamError, csv.Error) as error:
            raise SonostreamError(f"Cannot read the table {path}. {error}") from error
        used = ", ".join(f"{role} from {header.names[index]!r}" for role, index in header.roles.items())
        self.note = f"{path.name} has {len(self._rows)} scans: {used}."

    @property
    def files(self) -> list[Path]:
        """The scans that it lists, in its order."""
        return list(self._rows)

    def row_for(self, path: Path) -> InputRow:
        """The row of a scan: by its path, or else by a cell that holds only its name, with or without the suffix."""
        if row := self._rows.get(absolute(path)):
            return row
        for name in (absolute(path).name, stem(path)):
            if rows := self._rows_by_name.get(_folded(name)):
                if any(row != rows[0] for row in rows):
                    raise SonostreamError(f"{self.path} has several rows for {path}.")
                return rows[0]
        raise SonostreamError(f"{self.path} has no row for {path}.")

    def check(self, paths: list[Path]) -> None:
        """Refuse scans that have no row, and namesakes in different folders that would share one."""
        owners: dict[int, Path] = {}
        for path in paths:
            other = owners.setdefault(id(self.row_for(path)), path)
            if absolute(other).parent != absolute(path).parent:
                raise SonostreamError(f"One row of {self.path} fits both {other} and {path}. Write their folders too.")

    def _add(self, row: TableRow, header: _Header) -> None:
        cells = {role: row.cells[index] for role, index in header.roles.items()}
        try:
            if not cells["file"] or "\0" in cells["file"]:
                raise SonostreamError("It names no file.")
            values = InputRow(
                weeks=_weeks(cells.get("weeks", ""), cells.get("days", ""), has_weeks="weeks" in cells),
                pixel_mm=None if _is_blank(cells.get("pixel_mm", "")) else _size_mm(cells["pixel_mm"]),
                voxel_mm=_voxel_mm(cells.get("voxel_mm", "")),
                others=_others(row, header),
            )
            path = self._located(cells["file"])
            if self._rows.setdefault(path, values) != values:
                raise SonostreamError(f"It lists {cells['file']!r:.80} again, with other values.")
        except SonostreamError as error:
            raise SonostreamError(f"Line {row.line}: {error}") from error
        self._rows_by_name.setdefault(_folded(cells["file"]), []).append(values)

    def _located(self, cell: str) -> Path:
        spellings = [Path(cell), Path(PureWindowsPath(cell).as_posix())]
        candidates = [folder / spelling for folder in (self.path.parent, Path()) for spelling in spellings]
        return absolute(next((path for path in candidates if os.path.lexists(path)), candidates[0]))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _find_header(lines: list[str]) -> _Header:
    """The first row that names the column of files, with whichever delimiter gives it the most known columns."""
    headers = []
    for delimiter in _DELIMITERS:
        for line, cells in split_rows(lines, delimiter):
            roles = _roles(cells)
            if "file" in roles:
                headers.append(_Header(line=line, delimiter=delimiter, names=trimmed(cells), roles=roles))
    if not headers:
        raise SonostreamError("No row names a column `file`. Begin with a header such as: file,weeks,pixel_mm")
    header = max(headers, key=lambda header: (len(header.roles), -header.line, len(header.names)))
    _check_names(header)
    return header


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def _fitting(names: list[str], pattern: str) -> list[int]:
    return [index for index, name in enumerate(names) if re.fullmatch(pattern, _plain(name))]


def _roles(names: list[str]) -> dict[str, int]:
    roles = {}
    for role, patterns in _COLUMN_NAMES.items():
        if indices := [index for pattern in patterns for index in _fitting(names, pattern)]:
            roles[role] = indices[0]
    if "weeks" in roles and "days" in roles and _plain(names[roles["weeks"]]) == "age":
        del roles["weeks"]  # It is the mother's.
    return roles


def _check_names(header: _Header) -> None:
    """Refuse two columns with an equal claim to a role, and one that seems meant for a role that nothing fills."""
    known = set()
    for role, patterns in _COLUMN_NAMES.items():
        rivals = next(filter(None, (_fitting(header.names, pattern) for pattern in patterns)), [])
        if len(rivals) > 1:
            first, second = (header.names[index] for index in rivals[:2])
            raise SonostreamError(f"The columns {first!r} and {second!r} could both be its {role}. Rename one.")
        known.update(rivals)
    has_age = bool(header.roles.keys() & {"weeks", "days"})
    has_size = bool(header.roles.keys() & {"pixel_mm", "voxel_mm"})
    for index, name in enumerate(header.names):
        resemblance = _RESEMBLES_A_ROLE.search(name.casefold())
        if index in known or not resemblance:
            continue
        if not (has_size if resemblance[0] in ("pixel", "voxel") else has_age):
            raise SonostreamError(
                f"The column {name!r:.60} is not understood. Call an age `weeks`, and a size in millimetres "
                "`pixel_mm` or `voxel_mm`."
            )


def _data_rows(lines: list[str], header: _Header) -> Iterator[TableRow]:
    """The rows under the header, each as wide as it, without remarks, units, sums and repeats of the header."""
    width = len(header.names)
    for line, cells in split_rows(lines, header.delimiter, header.line + 1):
        cells = trimmed(cells)
        first = next(filter(None, cells))
        if cells == header.names or (_SUMMARY.fullmatch(first) and not Path(first).suffix[1:].isalpha()):
            continue
        if line == header.line + 1 and _is_units_row(cells, header):
            continue
        if len(cells) > width:
            raise SonostreamError(
                f"Line {line} has {len(cells)} cells under {width} names. Name every column. With decimal commas, "
                "save it with semicolons between the cells."
            )
        yield TableRow(line, cells + [""] * (width - len(cells)))


def _is_units_row(cells: list[str], header: _Header) -> bool:
    """Whether a row holds only units, and those that are expected."""
    return all(_plain(cells[index]) in _UNITS[role] for role, index in header.roles.items() if index < len(cells))


def _is_blank(cell: str) -> bool:
    return is_no_value(cell) or cell.casefold() in ("unknown", "?")


def _weeks(weeks: str, days: str, has_weeks: bool) -> float | None:
    """The age in a row. A column of days holds those beyond the weeks, or else all of them."""
    weeks = weeks.removeprefix("'")
    if _is_blank(days):
        return None if _is_blank(weeks) else parse_age(weeks)
    whole_days = re.sub(r"[.,]0+$", "", days)
    if not has_weeks:
        return parse_age(f"{whole_days}d")
    if re.fullmatch(r"\d{2,3}", whole_days):
        in_days = parse_age(f"{whole_days}d")
        if not _is_blank(weeks) and abs(parse_age(weeks) - in_days) >= 1:
            raise SonostreamError(f"The ages {weeks!r:.20} weeks and {whole_days} days disagree.")
        return in_days
    whole_weeks = re.sub(r"[.,]0+$", "", weeks)
    return parse_age(f"{whole_weeks}+{whole_days}")


def _size_mm(cell: str) -> float:
    """A pixel is far under 1,000 mm, so a comma in its size can only be a decimal mark."""
    text = unicodedata.normalize("NFKC", cell).removeprefix("'").removesuffix("mm").strip()
    size_mm = math.nan
    if is_number(text) and text.count(",") + text.count(".") <= 1:
        size_mm = float(text.replace(",", ".").replace("\u2212", "-"))
    if not 0 < size_mm < _LARGEST_MM:
        raise SonostreamError(f"{cell!r:.40} is not a size in millimetres, such as 0.12.")
    return size_mm


def _voxel_mm(cell: str) -> tuple[float, ...] | None:
    if _is_blank(cell):
        return None
    separators = r"[\sx×;,]+" if "." in cell else r"[\sx×;]+"
    sizes = re.split(separators, cell.removesuffix("mm").strip())
    if len(sizes) not in (1, 3):
        raise SonostreamError(f"{cell!r:.40} is not a voxel size, such as 0.5 or 0.5 x 0.4 x 0.8.")
    return tuple(_size_mm(size) for size in sizes)


def _others(row: TableRow, header: _Header) -> dict[str, str | float]:
    others: dict[str, str | float] = {}
    for index, name in enumerate(header.names):
        if index not in header.roles.values() and row.cells[index]:
            is_unique = name and header.names.index(name) == index
            others[name if is_unique else f"{name} (column {index + 1})".strip()] = _as_written(row.cells[index])
    return others


def _as_written(cell: str) -> str | float:
    """A number, if writing it again gives the same text. Otherwise it stays text, as the subject 007 must."""
    if len(cell) <= _LONGEST_KEPT_NUMBER and re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", cell):
        number = float(cell) if "." in cell else int(cell)
        if str(number) == cell:
            return number
    return cell
