"""Finds a pose table in a text: its delimiter, its header and its rows of data."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.poses import bare_matrices
from sonostream.stream.formats.poses.cells import DELIMITERS, TableRow, is_no_value, is_number, split_rows, trimmed
from sonostream.stream.formats.poses.columns import Columns, find_columns
from sonostream.stream.formats.poses.motive import motive_names
from sonostream.stream.formats.poses.units import unit_in

_MOST_TITLE_LINES = 200
_TUM_NAMES = ["time", "x", "y", "z", "qx", "qy", "qz", "qw"]
_SUMMARIES = {"total", "totals", "sum", "mean", "average", "median", "min", "max", "std", "stdev"}
# Drops the NULs that pad C's strings, and narrows the full-width letters of East Asian keyboards.
_PLAIN = {0: None} | {0xFF01 + n: 0x21 + n for n in range(94)}
_UNIT_IN_TITLE = re.compile(r"units?\b\W+(?:(?:are|is|in)\W+(?=\w))*(\w+)", re.IGNORECASE)


@dataclass(frozen=True)
class TableLayout:
    """A table's columns and rows.

    rows: gives each row of data, as wide as the header. It can be called again.
    title_units: what the lines above the header state, as in `Length Units,Meters`.
    """

    columns: Columns
    rows: Callable[[], Iterator[TableRow]]
    title_units: frozenset[str]


@dataclass(frozen=True)
class _Start:
    """Where the data starts, if the delimiter is this one. width: how many cells a row may have, if that is known."""

    line: int
    delimiter: str
    columns: Columns
    width: int | None


def find_layout(text: str, names: list[str] | None, suffix: str = "") -> TableLayout:
    """Find the table in a file's text.

    names: in place of the table's own header. suffix: the file's, since a `.tum` file needs no header.
    """
    lines = text.translate(_PLAIN).splitlines()
    start = _earliest_start(lines, names)
    if start is None and suffix == ".tum" and not names:
        start = _earliest_start(lines, _TUM_NAMES)
    if start:
        start = _with_units_row(lines, start)
        return TableLayout(start.columns, lambda: _data_rows(lines, start), _title_units(lines[: start.line - 1]))
    if names:
        raise SonostreamError(f"No row has numbers in the {len(names)} columns that --columns names.")
    if blocks := bare_matrices.read_blocks(lines):
        block_names, rows = blocks
        columns = find_columns(block_names)
        assert columns
        return TableLayout(columns, lambda: iter(rows), _title_units(lines[: rows[0].line - 1]))
    widest = max(lines[:10], key=len)[:200]
    raise SonostreamError(
        f"No row names a pose's columns, such as x, y, z, qw, qx, qy, qz, or m00 to m33. It has {widest!r}. "
        "Add such a header, or name the columns with --columns. A pose must be on one line, unless it is a matrix "
        "in a block of three or four lines."
    )


def _earliest_start(lines: list[str], names: list[str] | None) -> _Start | None:
    given = find_columns(names) if names else None
    if names and not given:
        raise SonostreamError("--columns must name a whole pose, such as time,x,y,z,qw,qx,qy,qz.")
    starts = []
    for delimiter in DELIMITERS:
        rows = list(split_rows(lines[:_MOST_TITLE_LINES], delimiter))
        start = _start_of_numbers(rows, delimiter, given) if given else _start_after_header(rows, delimiter)
        if start:
            starts.append(start)
    return min(starts, key=lambda start: start.line, default=None)


def _start_of_numbers(rows: list[TableRow], delimiter: str, columns: Columns) -> _Start | None:
    """The first row with values where the user's names put a pose."""
    pose = [index for tool in columns.tools for index in tool.pose]
    for line, cells in rows:
        if len(cells) <= max(pose):
            continue
        is_padded_title = not (any(cells[index] for index in pose) or is_number(cells[0]))
        if not is_padded_title and all(is_number(cells[index]) or is_no_value(cells[index]) for index in pose):
            return _Start(line=line, delimiter=delimiter, columns=columns, width=None)
    return None


def _start_after_header(rows: list[TableRow], delimiter: str) -> _Start | None:
    has_unknown_header = False
    for index, (line, cells) in enumerate(rows):
        names = trimmed(cells)
        if delimiter == " " and names[0] in ("#", "%"):
            names = names[1:]
        names = motive_names(rows[: index + 1]) or names
        columns = find_columns(names, above=rows[index - 1].cells if index else [])
        if columns:
            return _Start(line=line + 1, delimiter=delimiter, columns=columns, width=len(names))
        if len(names) < 12 or has_unknown_header:
            continue
        bare_names = bare_matrices.names_for_line([trimmed(row.cells) for row in rows[index:]])
        if bare_names and (columns := find_columns(bare_names)):
            return _Start(line=line, delimiter=delimiter, columns=columns, width=len(bare_names))
        has_unknown_header = delimiter != " " or len(names) >= 16
    return None


def _with_units_row(lines: list[str], start: _Start) -> _Start:
    """Take units from a row under the header."""
    row = next(split_rows(lines[: start.line + _MOST_TITLE_LINES], start.delimiter, start.line), None)
    if row is None or not all(unit_in(cell) or cell in ("", "-", "[-]") for cell in row.cells):
        return start
    units = [own or unit_in(cell) for own, cell in itertools.zip_longest(start.columns.units, row.cells, fillvalue="")]
    return replace(start, line=row.line + 1, columns=replace(start.columns, units=units))


def _title_units(lines: list[str]) -> frozenset[str]:
    words = (word for line in lines for word in _UNIT_IN_TITLE.findall(line[:2000]))
    return frozenset(unit for word in words if (unit := unit_in(word)))


def _data_rows(lines: list[str], start: _Start) -> Iterator[TableRow]:
    names = start.columns.names
    for line, cells in split_rows(lines, start.delimiter, start.line):
        cells = trimmed(cells)
        if _is_remark(cells) or cells == names:
            continue
        if len(cells) > len(names):
            _check_extra_cells(TableRow(line, cells), start)
        yield TableRow(line, (cells + [""] * len(names))[: len(names)])


def _is_remark(cells: list[str]) -> bool:
    """Whether a row is a comment, a line of text or a spreadsheet's sum."""
    if next(filter(None, cells)).lower().rstrip(":") in _SUMMARIES:
        return True
    if cells[0].startswith(("#", "%")) and not is_no_value(cells[0]):
        return len(cells) < 6 or not any(map(is_number, cells[-3:]))
    is_file_name = re.search(r"\.\w{3,4}$", cells[0])
    return len(cells) == 1 and not (is_number(cells[0]) or is_no_value(cells[0]) or is_file_name)


def _check_extra_cells(row: TableRow, start: _Start) -> None:
    """Cells after those that the user named are ignored, unless decimal commas may have split them."""
    count = f"Line {row.line} has {len(row.cells)} cells under {len(start.columns.names)} names."
    may_be_split = start.delimiter == "," and not any("." in cell and is_number(cell) for cell in row.cells)
    if may_be_split:
        raise SonostreamError(
            f"{count} With decimal commas, save it with semicolons between the cells. Otherwise name every column "
            "with --columns, using - for those to ignore."
        )
    if start.width is not None:
        raise SonostreamError(f"{count} Name the columns with --columns, using - for those to ignore.")
