"""3D Slicer's older markups (.fcsv): one list of points, as comma-separated rows under a header of comments."""

import csv
from pathlib import Path

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.parsing import parsing
from sonostream.stream.formats.files.text import read_text
from sonostream.stream.formats.geometry.markups import Markup

_RAS = (1.0, 1.0, 1.0)
_LPS = (-1.0, -1.0, 1.0)
_SIGNS_TO_RAS = {"RAS": _RAS, "0": _RAS, "LPS": _LPS, "1": _LPS}
_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_OPTIONAL_COLUMNS = 2
_STATUS_COLUMN = 14  # Slicer 5 writes it after the columns that its header names.
_NOT_PLACED = ("0", "1", "3")  # Undefined, in preview, and skipped.
_MAX_BYTES = 1 << 20
_FARTHEST_MM = 1e9


def read_fcsv(path: Path) -> Markup:
    """Read the placed points as one point list, which is named after the file."""
    with parsing("markups", path):
        lines = read_text(path, _MAX_BYTES).split("\n")
        header = _header(lines)
        signs = _signs_to_ras(header.get("coordinatesystem"))
        columns = header.get("columns", _COLUMNS).lower().replace(" ", "").split(",")
        if not {"x", "y", "z"} <= set(columns):
            raise SonostreamError("Its columns lack x, y or z.")
        points = []
        labels = []
        for number, line in enumerate(lines, 1):
            if line.startswith("#") or not line.strip():
                continue
            cells = [cell.strip() for cell in next(csv.reader([line]))]
            if len(cells) < len(columns) - _OPTIONAL_COLUMNS:
                raise SonostreamError(f"Line {number} has {len(cells)} of its {len(columns)} columns. Is it cut off?")
            if _is_placed(cells, columns):
                row = dict(zip(columns, cells, strict=False))
                points.append(_position(row, number))
                labels.append(row.get("label", ""))
    return Markup("Fiducial", path.stem, None, np.array(points).reshape(-1, 3) * signs, labels, normal=None)


def _header(lines: list[str]) -> dict[str, str]:
    header: dict[str, str] = {}
    for line in lines:
        if not (line.startswith("#") and "=" in line):
            continue
        key, _, value = line[1:].partition("=")
        key = key.strip().lower()
        value = value.strip(" ,\t")  # A spreadsheet pads every line with commas.
        if header.setdefault(key, value) != value and key in ("coordinatesystem", "columns"):
            raise SonostreamError("It has two headers that differ. Keep each list in a file of its own.")
    return header


def _signs_to_ras(system: str | None) -> tuple[float, float, float]:
    if system is None:
        raise SonostreamError(
            "Its header has no CoordinateSystem, so it may be in RAS or in LPS. Check the points on the CT in "
            "Slicer, and save them again."
        )
    if system.upper() not in _SIGNS_TO_RAS:
        raise SonostreamError(f"Its CoordinateSystem is {system[:20]!r}. It must be RAS (0) or LPS (1).")
    return _SIGNS_TO_RAS[system.upper()]


def _is_placed(cells: list[str], columns: list[str]) -> bool:
    has_status = len(columns) == _STATUS_COLUMN and len(cells) > _STATUS_COLUMN
    return not (has_status and cells[_STATUS_COLUMN] in _NOT_PLACED)


def _position(row: dict[str, str], number: int) -> list[float]:
    refusal = SonostreamError(f"Line {number} needs three numbers for x, y and z.")
    try:
        position = [float(row[axis]) for axis in "xyz"]
    except (KeyError, ValueError):
        raise refusal from None
    if not all(abs(value) < _FARTHEST_MM for value in position):
        raise refusal
    return position
