"""A rigid `ct_to_reference` in a file.

ITK's files, which 3D Slicer reads, are LPS and hold the resampling direction: reference to CT.
"""

import json
import re
import unicodedata
from os import PathLike
from pathlib import Path

import numpy as np

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import LPS_TO_RAS, Matrix, rigid_only
from sonostream.engine.config import Rows
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.outputs import check_output, write_files
from sonostream.stream.formats.files.parsing import parsing
from sonostream.stream.formats.files.text import read_text
from sonostream.stream.formats.geometry import itk_transforms as itk
from sonostream.stream.formats.geometry.itk_transforms import NotATransformError as NotATransformError

SUFFIXES = (".tfm", ".h5")
"""Of the files that are written."""
READ_SUFFIXES = (*SUFFIXES, ".mat", ".json")
"""Plain numbers, and ITK's text, may have any name."""

_FORMS = "A transform is a .tfm, .h5 or .mat file from 3D Slicer, a registration's JSON, or 16 numbers."
_MAX_BYTES = 16 << 20
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def write_transform(path: str | Path, ct_to_reference: Matrix | Rows) -> None:
    """Write a .tfm or .h5 file. In 3D Slicer, apply the loaded transform to the CT."""
    check_kind(path, str | PathLike, "the file's path first")
    check_kind(ct_to_reference, np.ndarray | list | tuple, "a matrix, such as a registration's ct_to_reference")
    path = Path(path)
    suffix = check_output(path, SUFFIXES)
    matrix = np.asarray(ct_to_reference, float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 4:
        raise SonostreamError(f"Cannot write {path}: a transform is a 4 x 4 matrix of numbers that can be inverted.")
    stored = _other_convention(matrix)
    write_files({path: itk.as_hdf5(stored) if suffix == ".h5" else itk.as_text(stored)})


def read_transform(path: Path) -> Matrix:
    """Read a rigid `ct_to_reference` from an ITK file, the JSON of `register`, or 16 RAS numbers, row by row."""
    with parsing("transform", path):
        matrix = _parse(path)
    return rigid_only(matrix, str(path))


def _other_convention(matrix: Matrix) -> Matrix:
    """From `ct_to_reference` in RAS to what ITK stores, or back."""
    return LPS_TO_RAS @ np.linalg.inv(matrix) @ LPS_TO_RAS


def _parse(path: Path) -> Matrix:
    if path.stat().st_size > _MAX_BYTES:
        raise NotATransformError(f"It is too large to be a linear transform. {_FORMS}")
    content = path.read_bytes()
    if content.startswith(itk.HDF5_MAGIC):
        return _other_convention(itk.to_matrix(itk.parse_hdf5(content)))
    if content.startswith(b"MATLAB") or (path.suffix.lower() == ".mat" and content[2:4] == bytes(2)):
        return _other_convention(itk.to_matrix(itk.parse_matlab(content)))
    try:
        text = read_text(path, _MAX_BYTES)
    except SonostreamError as error:
        raise NotATransformError(f"{error} {_FORMS}") from error
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    text = "\n".join(text.splitlines())
    if re.search(r"(?m)^\s*Transform\s*:\s*\w+_\d_\d", text):
        return _other_convention(itk.to_matrix(itk.parse_text(text)))
    if text.lstrip().startswith("{"):
        return _from_json(text)
    return _from_numbers(text)


def _from_json(text: str) -> Matrix:
    try:
        fields = json.loads(text)
    except json.JSONDecodeError as error:
        raise SonostreamError(f"Line {error.lineno} is not valid JSON: {error.msg}.") from None
    if "ct_to_reference" not in fields:
        raise NotATransformError(f"It has no ct_to_reference. {_FORMS}")
    values = np.array(fields["ct_to_reference"], object).ravel()
    if len(values) != 16 or not all(_NUMBER.fullmatch(str(value)) for value in values):
        raise SonostreamError("Its ct_to_reference is not four rows of four numbers.")
    return values.astype(float).reshape(4, 4)


def _from_numbers(text: str) -> Matrix:
    """Sixteen numbers, with any separators. Lines of words, such as a title, are passed over.

    A comma is a decimal sign only if taking it as a separator would give the wrong count.
    """
    lines = [line.partition("#")[0] for line in text.splitlines()]
    for comma in (" ", "."):
        numbers = []
        for line in lines:
            words = _words(line, comma)
            if all(map(_NUMBER.fullmatch, words)):
                numbers += words
        if len(numbers) == 16:
            return np.array(numbers, float).reshape(4, 4)
    raise _miscount(lines)


def _words(line: str, comma: str) -> list[str]:
    """Split a line at its separators and brackets. comma: what a comma between digits stands for."""
    line = re.sub(r"(?<=\d),(?=\d)", comma, line)
    if not re.search(r"\([\d.]+\)", line):  # A spreadsheet's way to write a negative number, which must not pass.
        line = re.sub(r"[()]", " ", line)
    return re.sub(r"""[,;|\[\]"']""", " ", line).split()


def _miscount(lines: list[str]) -> SonostreamError:
    """Say why these lines are not sixteen numbers."""
    count = 0
    for number, line in enumerate(lines, 1):
        words = _words(line, " ")
        others = [word for word in words if not _NUMBER.fullmatch(word)]
        if not others:
            count += len(words)
        elif len(words) == 4 and any(map(str.isdigit, line)):
            return SonostreamError(f"Line {number} holds {others[0][:20]!r}, which is not a plain number.")
    if not count:
        return NotATransformError(_FORMS)
    return SonostreamError(f"Its lines of numbers hold {count}, where a matrix has 16: four rows of four.")
