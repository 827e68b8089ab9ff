"""A table's rows and numbers, as programs and spreadsheets save them."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

DELIMITERS = ";\t,| "
_NO_VALUE = {"nan", "-nan", "-nan(ind)", "na", "n/a", "#n/a", "null", "none", "missing", "-", "inf", "-inf"}
_NO_VALUE |= {"-1.#ind", "-1.#ind00", "1.#qnan", "1.#qnan0", "-1.#qnan0"}  # As older compilers for Windows print NaN.
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}\b)")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d?\d?[.,]\d{3}")


class TableRow(NamedTuple):
    """A line's number in the file, and its cells."""

    line: int
    cells: list[str]


def split_rows(lines: list[str], delimiter: str, first_line: int = 1) -> Iterator[TableRow]:
    """The rows from `first_line` on that are not empty. Cells are stripped of spaces."""
    source: Iterable[str] = lines[first_line - 1 :]
    if delimiter == " ":
        source = (" ".join(line.split()) for line in source)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield TableRow(first_line - 1 + reader.line_num, cells)


def trimmed(cells: list[str]) -> list[str]:
    """A row without the empty cells at its end."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def is_number(text: str) -> bool:
    """Whether a cell looks like a number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(text))


def is_no_value(text: str) -> bool:
    """Whether a cell is empty, or holds a word such as NaN."""
    return not text or text.lower() in _NO_VALUE


def find_decimal_mark(texts: Iterable[str]) -> str:
    """The decimal mark of these numbers. One like 1,234 counts only if no other settles it."""
    certain = {".": 0, ",": 0}
    doubtful = {".": 0, ",": 0}
    for text in texts:
        mark = max(".,", key=text.rfind)
        if text.count(mark) == 1:
            votes = doubtful if _MAY_BE_THOUSANDS.fullmatch(text) else certain
            votes[mark] += 1
    return max(".,", key=lambda mark: (certain[mark], doubtful[mark]))


def parse_number(text: str, decimal_mark: str) -> float:
    """A cell's number, or NaN if it holds no value. Raises ValueError for anything else."""
    if is_no_value(text):
        return math.nan
    group_mark = "," if decimal_mark == "." else "."
    if not text.isascii() or " " in text or "'" in text:
        text = _GROUP_SPACE.sub("", text).replace("\u2212", "-")
    if group_mark in text:
        # 1.234 in a table with decimal commas could be either, so a group needs the decimal mark beside it.
        if not re.fullmatch(rf"[-+]?[1-9]\d?\d?([{group_mark}]\d{{3}})+[{decimal_mark}]\d+", text):
            raise ValueError(text)
        text = text.replace(group_mark, "")
    if "_" in text:
        raise ValueError(text)
    return float(text.replace(",", "."))
