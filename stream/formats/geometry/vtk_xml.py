"""Surface models in VTK's XML format, .vtp: text, base64 or appended, and compressed or not."""

import base64
import lzma
import re
import zlib
from xml.etree import ElementTree

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.stream.formats.files.parsing import CUT_OFF
from sonostream.stream.formats.geometry.vtk_cells import triangles

_APPENDED = re.compile(rb"<AppendedData\s+encoding=.(\w+).\s*>\s*_")
_BASE64_RUN = re.compile(rb"[A-Za-z0-9+/]+={0,2}")
_MAX_ARRAY_BYTES = 1 << 30


def parse_vtp(content: bytes) -> tuple[Mesh, bool]:
    """Parse a .vtp file's points and faces, in the file's own coordinates, and whether it says that they are RAS."""
    document = _Document(content)
    if document.root.get("type") != "PolyData":
        raise SonostreamError("It holds no surface.")
    points = [np.empty((0, 3))]
    faces = [np.empty((0, 3), np.int64)]
    first_point = 0
    for piece in document.root.iterfind("PolyData/Piece"):
        count = int(piece.attrib["NumberOfPoints"])
        if not count:
            continue
        points.append(document.array(piece, "Points/DataArray").reshape(count, 3))
        for kind in ("Polys", "Strips"):
            if int(piece.get(f"NumberOf{kind}", 0)):
                point_ids = document.array(piece, f"{kind}/DataArray[@Name='connectivity']")
                ends = document.array(piece, f"{kind}/DataArray[@Name='offsets']")
                faces.append(triangles(point_ids, ends, strips=kind == "Strips") + first_point)
        first_point += count
    space = "PolyData/FieldData/*[@Name='SPACE']"
    is_ras = document.root.find(space) is not None and bytes(document.array(document.root, space)).startswith(b"RAS")
    return Mesh(np.concatenate(points), np.concatenate(faces)), is_ras


class _Document:
    """The XML, and the arrays that it points to. Appended data is not XML, so it is cut off before parsing."""

    def __init__(self, content: bytes) -> None:
        self._appended = memoryview(b"")
        self._is_raw = False
        if appended := _APPENDED.search(content):
            end = content.rfind(b"</AppendedData>")
            if end < 0:
                raise SonostreamError(CUT_OFF)
            self._appended = memoryview(content)[appended.end() : end]
            self._is_raw = appended[1] == b"raw"
            content = content[: appended.start()] + b"</VTKFile>"
        self.root = ElementTree.fromstring(content.lstrip())
        self._size_type = self._dtype(self.root.get("header_type", "UInt32"))
        self._offsets = [int(element.attrib["offset"]) for element in self.root.iterfind(".//*[@offset]")]

    def array(self, parent: ElementTree.Element, path: str) -> Array:
        """The values of the array at this path below `parent`. A string gives its bytes."""
        element = parent.find(path)
        if element is None:
            raise ValueError("An array is missing.")
        dtype = self._dtype(element.attrib["type"])
        text = "".join([element.text or "", *(child.tail or "" for child in element)])
        if element.get("format") == "ascii":
            return np.array(text.split(), dtype)
        if element.get("format") == "binary":
            return np.frombuffer(self._unpacked(_from_base64(text.encode())), dtype)
        start = int(element.attrib["offset"])
        end = min((offset for offset in self._offsets if offset > start), default=None)
        stored = bytes(self._appended[start:end])
        return np.frombuffer(self._unpacked(stored if self._is_raw else _from_base64(stored)), dtype)

    def _dtype(self, name: str) -> np.dtype:
        native = np.dtype("uint8" if name == "String" else name.lower())
        return native.newbyteorder(">" if self.root.get("byte_order") == "BigEndian" else "<")

    def _unpacked(self, stored: bytes) -> bytes:
        """An array's bytes, from behind the sizes that lead them."""
        width = self._size_type.itemsize
        first_size = int(np.frombuffer(stored, self._size_type, 1)[0])
        compressor = self.root.get("compressor")
        if not compressor:
            if len(stored) < width + first_size:
                raise SonostreamError(CUT_OFF)
            return stored[width : width + first_size]
        block_count, block_bytes, _, *packed_sizes = np.frombuffer(stored, self._size_type, 3 + first_size).tolist()
        if block_count * block_bytes > _MAX_ARRAY_BYTES:
            raise SonostreamError(f"It declares an array of over {_MAX_ARRAY_BYTES >> 30} GiB.")
        position = (3 + block_count) * width
        blocks = []
        for size in packed_sizes:
            blocks.append(_decompressed(stored[position : position + size], compressor, max(block_bytes, 1)))
            position += size
        return b"".join(blocks)


def _decompressed(block: bytes, compressor: str, most_bytes: int) -> bytes:
    if compressor == "vtkLZ4DataCompressor":
        import imagecodecs

        return bytes(imagecodecs.lz4_decode(block, out=most_bytes))
    if compressor == "vtkLZMADataCompressor":
        return lzma.LZMADecompressor().decompress(block, most_bytes)
    return zlib.decompressobj().decompress(block, most_bytes + 1)  # One more, so that the checksum is reached.


def _from_base64(text: bytes) -> bytes:
    """VTK encodes an array's sizes and its data apart, so there may be padding in the middle."""
    return b"".join(base64.b64decode(run) for run in _BASE64_RUN.findall(b"".join(text.split())))
