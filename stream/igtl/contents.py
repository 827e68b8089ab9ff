"""The contents of OpenIGTLink's message types. Positions are used unchanged as RAS, as PLUS and Slicer do."""

import math
import struct
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.stream.igtl.framing import MAX_BODY_BYTES, text

MALFORMED = (ValueError, LookupError, struct.error, ElementTree.ParseError)
"""What the readers raise for contents that make no sense."""

_IMAGE = struct.Struct(">H4B3H12f3H3H")
_TRACKED_FRAME = struct.Struct(">6HIIH64s")
_TOOL = struct.Struct(">20s2x48s")
_STATUS = struct.Struct(">Hq20s")
_STRING = struct.Struct(">HH")
_COMMAND = struct.Struct(">I128sHI")

_SCALAR_TYPES = {2: "i1", 3: "u1", 4: "i2", 5: "u2", 6: "i4", 7: "u4", 10: "f4", 11: "f8"}
_SCALAR_CODES = {np.dtype(name): code for code, name in _SCALAR_TYPES.items()}
_BIG_ENDIAN = 1
_LITTLE_ENDIAN = 2
_RAS = 1
_B_MODE = 1
_MF = 5
_STATUS_OK = 1
_ASCII = 3
_UTF8 = 106


@dataclass(frozen=True)
class Image:
    """An IMAGE's contents. voxels: (k, j, i, components). matrix: takes (i, j, k) to millimetres."""

    voxels: Array
    matrix: Matrix


class TrackedFrame(NamedTuple):
    """PLUS's own message type: an image with its frame fields. is_mf: it is in PLUS's usual orientation."""

    image: Image
    fields: dict[str, str]
    is_rf: bool
    is_mf: bool


def read_transform(content: bytes) -> Matrix:
    """A TRANSFORM's matrix."""
    return _from_columns(struct.unpack(">12f", content))


def write_transform(matrix: Matrix) -> bytes:
    return np.asarray(matrix)[:3].T.astype(">f4").tobytes()


def read_position(content: bytes) -> Matrix:
    """A POSITION's matrix. The short forms leave out the quaternion, or its w."""
    numbers = struct.unpack({12: ">3f", 24: ">6f", 28: ">7f"}[len(content)], content)
    x, y, z = numbers[3:6] or (0, 0, 0)
    w = numbers[6] if len(numbers) == 7 else max(1 - x * x - y * y - z * z, 0) ** 0.5
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    with np.errstate(all="ignore"):  # A quaternion of zeros becomes a pose that is not finite, and is refused.
        matrix[:3, :3] += 2 * (w * cross + cross @ cross) / np.float64(x * x + y * y + z * z + w * w)
    matrix[:3, 3] = numbers[:3]
    return matrix


def read_tools(content: bytes) -> dict[str, Matrix]:
    """A TDATA's matrices, by name."""
    return {text(name): read_transform(matrix) for name, matrix in _TOOL.iter_unpack(content)}


def write_tools_request() -> bytes:
    """An STT_TDATA that asks for every pose, with no least interval, in the tracker's own frame."""
    return struct.pack(">I32s", 0, b"")


def read_image(content: bytes, earlier: Image | None = None) -> Image:
    """An IMAGE. earlier: the stream's last image, which a sub-volume is patched into."""
    _, components, scalar, endian, _, *numbers = _IMAGE.unpack_from(content)
    size = np.array(numbers[0:3])
    matrix = _from_columns(numbers[3:15])
    part_start = np.array(numbers[15:18])
    part_size = np.array(numbers[18:21])
    with np.errstate(all="ignore"):
        matrix[:3, 3] -= matrix[:3, :3] @ (size - 1) / 2  # The message gives the centre.

    dtype = np.dtype((">" if endian == _BIG_ENDIAN else "<") + _SCALAR_TYPES[scalar])
    part = np.frombuffer(content, dtype, offset=_IMAGE.size).reshape(*part_size[::-1], components)
    part = part.astype(dtype.name, copy=False)
    if (part_size == size).all():
        return Image(part, matrix)

    shape = (*size[::-1].tolist(), components)
    part_end = part_start + part_size
    if (part_end > size).any() or math.prod(shape) * dtype.itemsize > MAX_BODY_BYTES:
        raise ValueError("The sub-volume does not fit.")
    if earlier and earlier.voxels.shape == shape and earlier.voxels.dtype == part.dtype:
        whole = earlier.voxels.copy()
    else:
        whole = np.zeros(shape, part.dtype)
    whole[tuple(map(slice, part_start[::-1], part_end[::-1]))] = part
    return Image(whole, matrix)


def write_image(voxels: Array, matrix: Matrix) -> bytes:
    """An IMAGE. voxels: (k, j, i) or (k, j, i, components). matrix: takes (i, j, k) to millimetres."""
    size = voxels.shape[2::-1]
    components = voxels.shape[3] if voxels.ndim > 3 else 1
    steps = matrix[:3, :3].T.ravel()
    centre = matrix[:3] @ np.append((np.array(size) - 1) / 2, 1)
    layout = (components, _SCALAR_CODES[voxels.dtype], _LITTLE_ENDIAN, _RAS)
    header = _IMAGE.pack(1, *layout, *size, *steps, *centre, 0, 0, 0, *size)
    return header + voxels.astype(voxels.dtype.newbyteorder("<"), copy=False).tobytes()


def read_tracked_frame(content: bytes) -> TrackedFrame:
    """A TRACKEDFRAME. Its matrix and pixels are in the sender's byte order, which is taken to be little-endian."""
    scalar, components, kind, *size, pixel_bytes, xml_bytes, orientation, matrix = _TRACKED_FRAME.unpack_from(content)
    pixels_start = _TRACKED_FRAME.size + xml_bytes
    root = ElementTree.fromstring(content[_TRACKED_FRAME.size : pixels_start].rstrip(b"\0"))
    pixels = np.frombuffer(content[pixels_start : pixels_start + pixel_bytes], "<" + _SCALAR_TYPES[scalar])
    return TrackedFrame(
        image=Image(pixels.reshape(*size[::-1], components), np.reshape(struct.unpack("<16f", matrix), (4, 4))),
        fields={element.attrib["Name"]: element.get("Value", "") for element in root.iter("FrameField")},
        is_rf=kind != _B_MODE and components == 1,
        is_mf=orientation == _MF,
    )


def read_status(content: bytes) -> str:
    """A STATUS's complaint, which is empty if all is well."""
    code, _, name = _STATUS.unpack_from(content)
    if code == _STATUS_OK:
        return ""
    title = text(name) or f"Status {code}"
    return f"{title}: {text(content[_STATUS.size :])[:200]}"


def write_status() -> bytes:
    """A STATUS that says all is well."""
    return _STATUS.pack(_STATUS_OK, 0, b"") + b"\0"


def read_string(content: bytes) -> str:
    _, size = _STRING.unpack_from(content)
    return text(content[_STRING.size : _STRING.size + size])


def write_string(value: str) -> bytes:
    encoded = value.encode()[:65535]
    return _STRING.pack(_ASCII if encoded.isascii() else _UTF8, len(encoded)) + encoded


def read_command(content: bytes) -> tuple[int, str]:
    """A COMMAND's or an RTS_COMMAND's id, and its XML."""
    number, _, _, size = _COMMAND.unpack_from(content)
    return number, text(content[_COMMAND.size : _COMMAND.size + size])


def write_command(number: int, name: str, xml: str) -> bytes:
    encoded = xml.encode()
    return _COMMAND.pack(number, name.encode(), _ASCII, len(encoded)) + encoded


def _from_columns(numbers: tuple[float, ...] | list[float]) -> Matrix:
    matrix = np.eye(4)
    matrix[:3] = np.reshape(numbers, (4, 3)).T
    return matrix
