"""Surface models in VTK's legacy format, .vtk: text or binary, up to version 5.1."""

import re

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.stream.formats.files.parsing import CUT_OFF
from sonostream.stream.formats.geometry.vtk_cells import triangles

_START = re.compile(rb"# vtk DataFile[^\n]*\n[^\n]*\n\s*(ASCII|BINARY)\s+DATASET\s+(\w+)", re.IGNORECASE)
_SECTION = re.compile(
    rb"^[ \t]*(POINTS|VERTICES|LINES|POLYGONS|TRIANGLE_STRIPS|CELLS|CELL_TYPES|POINT_DATA|CELL_DATA)"
    rb"[ \t]+(\d+)[ \t]*(\w*)[ \t\r]*\n",
    re.IGNORECASE | re.MULTILINE,
)
_OFFSETS = re.compile(rb"\s*OFFSETS[ \t]+(\w+)[ \t\r]*\n", re.IGNORECASE)
_CONNECTIVITY = re.compile(rb"CONNECTIVITY[ \t]+(\w+)[ \t\r]*\n", re.IGNORECASE)
_KEYWORD_LINE = re.compile(rb"^[ \t]*[A-Za-z]", re.MULTILINE)
_TYPES = {
    b"float": ">f4",
    b"double": ">f8",
    b"short": ">i2",
    b"int": ">i4",
    b"vtkidtype": ">i4",
    b"vtktypeint32": ">i4",
    b"long": ">i8",
    b"vtktypeint64": ">i8",
}
_POLYGON_CELL_TYPES = (1, 2, 3, 5, 7, 9)  # Points and lines give no triangles.


def parse_vtk(content: bytes) -> Mesh:
    """Parse a .vtk file's points and faces, in the file's own coordinates."""
    start = _START.search(content, 0, 1024)
    if not start:
        raise SonostreamError("It has no VTK header.")
    if start[2].upper() not in (b"POLYDATA", b"UNSTRUCTURED_GRID"):
        raise SonostreamError("It holds a volume, not a surface. Save it as NRRD or NIfTI.")
    reader = _Reader(content, start.end(), is_binary=start[1].upper() == b"BINARY")
    points = np.empty((0, 3))
    faces = [np.empty((0, 3), np.int64)]
    while section := reader.find(_SECTION):
        keyword = section[1].upper()
        count = int(section[2])
        if keyword in (b"POINT_DATA", b"CELL_DATA"):
            break
        if keyword == b"POINTS":
            points = reader.numbers(3 * count, section[3]).reshape(-1, 3).astype(np.float64)
        elif keyword == b"CELL_TYPES":
            if not np.isin(reader.numbers(count, b"int"), _POLYGON_CELL_TYPES).all():
                raise SonostreamError("It holds solid cells, not a surface. Extract its surface first.")
        else:
            point_ids, ends = reader.cells(count, int(section[3]))
            if keyword in (b"POLYGONS", b"TRIANGLE_STRIPS", b"CELLS"):
                faces.append(triangles(point_ids, ends, strips=keyword == b"TRIANGLE_STRIPS"))
    return Mesh(points, np.concatenate(faces))


class _Reader:
    """Moves through a file's keywords and the numbers that follow them."""

    def __init__(self, content: bytes, position: int, is_binary: bool) -> None:
        self._content = content
        self._position = position
        self._is_binary = is_binary

    def find(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        match = pattern.search(self._content, self._position)
        if match:
            self._position = match.end()
        return match

    def numbers(self, count: int, type_name: bytes) -> Array:
        dtype = np.dtype(_TYPES[type_name.lower()])
        if self._is_binary:
            end = self._position + count * dtype.itemsize
            if end > len(self._content):
                raise SonostreamError(CUT_OFF)
            values = np.frombuffer(self._content, dtype, count, self._position)
        else:
            keyword = _KEYWORD_LINE.search(self._content, self._position)
            end = keyword.start() if keyword else len(self._content)
            values = np.array(self._content[self._position : end].split(), float if dtype.kind == "f" else np.int64)
            if len(values) < count:
                raise SonostreamError(CUT_OFF)
            if len(values) > count:
                raise ValueError("There are more numbers than declared.")
        self._position = end
        return values

    def cells(self, count: int, size: int) -> tuple[Array, Array]:
        """Every cell's points, and where each cell ends among them."""
        if _OFFSETS.match(self._content, self._position):  # Version 5.
            offsets = self.find(_OFFSETS)
            assert offsets is not None
            ends = self.numbers(count, offsets[1])[1:]
            connectivity = self.find(_CONNECTIVITY)
            if connectivity is None:
                raise SonostreamError(CUT_OFF)
            return self.numbers(size, connectivity[1]), ends
        # Before version 5, each cell's size comes before its points.
        values = self.numbers(size, b"int")
        if size == 4 * count and (values[::4] == 3).all():
            starts = np.arange(0, size, 4)
        else:
            starts = np.array(_cell_starts(values.tolist()), np.int64)
        return np.delete(values, starts), np.cumsum(values[starts])


def _cell_starts(values: list[int]) -> list[int]:
    starts = []
    position = 0
    while position < len(values):
        starts.append(position)
        position += max(values[position], 0) + 1
    return starts
