"""A batch's table of results, as CSV that a spreadsheet shows as it is."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sonostream.stream.formats.files.outputs import replacing

ResultRow = dict[str, Any]
"""One input's status, results and settings, by column."""

_FIRST_COLUMNS = ("input", "status", "message")
# The four signs that begin a formula, and their full-width forms, which East Asian spreadsheets also accept.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER_OR_DATE = re.compile(r"\s*(\d+([.,]\d+)?(e[+-]?\d+)?%?|\d+([-/:]\d+){1,2})\s*", re.IGNORECASE)


def column_names(rows: Iterable[ResultRow]) -> list[str]:
    """Every column that any row has. A new one goes after its neighbour in the row that brings it."""
    names = list(_FIRST_COLUMNS)
    for row in rows:
        position = 0
        for name in row:
            if name not in names:
                names.insert(position, name)
            position = names.index(name) + 1
    return names


def write_table(path: Path, names: list[str], rows: Iterable[ResultRow]) -> None:
    """Replace the file by a table with these columns and rows."""
    # The byte-order mark tells Excel that the file is UTF-8.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerow(_cell(name) for name in names)
        writer = csv.DictWriter(file, names, quoting=csv.QUOTE_NONNUMERIC)
        for row in rows:
            writer.writerow({name: _cell(value) for name, value in row.items()})


def _cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would take for a formula, a number or a date.

    A path never needs one, since it is absolute.
    """
    if isinstance(value, list):
        if len(value) == 1:
            return _cell(value[0])
        value = " ".join(map(str, value))
    if isinstance(value, str) and (_FORMULA.match(value) or _NUMBER_OR_DATE.fullmatch(value)):
        return f"'{value}"
    return value
