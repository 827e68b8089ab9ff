"""Matrices without a header: each on one line, or in a block of three or four lines."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.poses.cells import TableRow, find_decimal_mark, is_no_value, is_number, parse_number
from sonostream.stream.formats.sweeps import pictures

_BRACKETS = str.maketrans("[]();", "     ")
_TOLERANCE = 0.02


def matrix_names(count: int) -> list[str]:
    """Names for the 12 or 16 numbers of a matrix."""
    return [f"m{index}" for index in range(count)]


def names_for_line(rows: Sequence[list[str]]) -> list[str] | None:
    """Names for rows that each hold a matrix, perhaps after a file's name, a frame's number or a time."""
    width = len(rows[0])
    alike = [cells for cells in rows if len(cells) == width]
    for count in (16, 12):
        labels = width - count
        if labels not in (0, 1, 2) or not all(map(_is_value, rows[0][labels:])):
            continue
        # Sixteen numbers can be nothing else, but twelve and a time could be a quaternion with velocities.
        if width == 16 or any(_is_matrix(cells[labels:]) for cells in alike):
            roles = [_label_role([cells[index] for cells in alike]) for index in range(labels)]
            return roles + matrix_names(count)
    return None


def read_blocks(lines: list[str]) -> tuple[list[str], list[TableRow]] | None:
    """Names, and a row for each block. None if the lines are no such blocks.

    A line before each block, such as a time or a file's name, becomes the row's first cell.
    """
    matrix_rows: list[TableRow] = []
    labels: dict[int, str] = {}
    for number, line in enumerate(lines, 1):
        cells = _split(line)
        if len(cells) == 4 and all(map(_is_value, cells)):
            matrix_rows.append(TableRow(number, cells))
        elif cells:
            labels[len(matrix_rows)] = line.strip(' \t,;"')
    height = next((height for height in (4, 3) if _are_blocks(matrix_rows, height)), None)
    if height is None:
        return None
    blocks = list(_joined(matrix_rows, height))
    if len(matrix_rows) % height:
        raise SonostreamError(
            f"Its {len(matrix_rows)} lines of numbers do not make whole matrices of {height} lines. Is one missing?"
        )
    if any(start % height for start in labels):
        stray = matrix_rows[min(start for start in labels if start % height)]
        raise SonostreamError(f"Line {stray.line} lies in the middle of a matrix, but follows a line of text.")
    texts = [labels.get(index * height, "") for index in range(len(blocks))]
    if not all(texts):
        return matrix_names(4 * height), blocks
    rows = [TableRow(block.line, [text, *block.cells]) for text, block in zip(texts, blocks, strict=True)]
    return [_label_role(texts), *matrix_names(4 * height)], rows


def _split(line: str) -> list[str]:
    """A comma parts cells unless spaces do, and it stands between digits."""
    words = line.translate(_BRACKETS).replace('"', " ").split()
    if len(words) == 4:
        return [word.strip(",") for word in words]
    return [cell for cell in re.split(r"[\s,]+", " ".join(words)) if cell] if line.count(",") > 1 else words


def _is_value(text: str) -> bool:
    return is_number(text) or (bool(text) and is_no_value(text))


def _joined(rows: list[TableRow], height: int) -> Iterator[TableRow]:
    for start in range(0, len(rows) - height + 1, height):
        yield TableRow(rows[start].line, [cell for row in rows[start : start + height] for cell in row.cells])


def _are_blocks(rows: list[TableRow], height: int) -> bool:
    return any(_is_matrix(block.cells) for block in _joined(rows[: 200 * height], height))


def _is_matrix(cells: list[str]) -> bool:
    """Whether 12 numbers are a rotation and a position, or 16 end in 0 0 0 1, row by row or column by column."""
    mark = find_decimal_mark(cells)
    try:
        matrix = np.array([parse_number(cell, mark) for cell in cells]).reshape(-1, 4)
    except ValueError:
        return False
    if not (np.abs(matrix) < 1e9).all():
        return False
    if len(matrix) == 4:
        return any(np.allclose(edge, (0, 0, 0, 1), atol=1e-6) for edge in (matrix[3], matrix[:, 3]))
    rotation = matrix[:, :3]
    return np.allclose(rotation @ rotation.T, np.eye(3), atol=_TOLERANCE)


def _label_role(texts: list[str]) -> str:
    """What a column without a name holds, from its values."""
    if all(text.isdecimal() and len(text) < 19 for text in texts):
        steps = np.diff([int(text) for text in texts])
        return "frame" if not len(steps) or np.median(np.abs(steps)) <= 1 else "time"
    if all(map(is_number, texts)):
        return "time"
    is_repeated = len(set(texts)) <= len(texts) / 2
    if all(text.lower().endswith(pictures.SUFFIXES) for text in texts):
        return "file"
    if is_repeated:
        return "label"
    return "-" if any(" " in text or "(" in text for text in texts) else "file"
