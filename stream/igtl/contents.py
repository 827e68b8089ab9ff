"""The contents of OpenIGTLink's message types. Positions are used unchanged as RAS, as PLUS and Slicer do."""

import struct
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.stream.igtl.framing import MAX_BODY_BYTES, text

MALFORMED = (ValueError, KeyError, LookupError, struct.error, ElementTree.ParseError)
"""What the readers raise for contents that make no sense."""

_IMAGE = struct.Struct(">H4B3H12f3H3H")
_TRACKED = struct.Struct(">6HIIH")
_TOOL = struct.Struct(">20s2x48s")
_SCALARS = {2: "i1", 3: "u1", 4: "i2", 5: "u2", 6: "i4", 7: "u4", 10: "f4", 11: "f8"}
_B_MODE, _MF = 1, 5


@dataclass(frozen=True)
class Image:
    """voxels: (k, j, i, components). matrix: takes (i, j, k) to millimetres."""

    voxels: Array
    matrix: Matrix


def read_transform(content: bytes) -> Matrix:
    matrix = np.eye(4)
    matrix[:3] = np.reshape(struct.unpack(">12f", content), (4, 3)).T
    return matrix


def write_transform(matrix: Matrix) -> bytes:
    return np.asarray(matrix)[:3].T.astype(">f4").tobytes()


def read_position(content: bytes) -> Matrix:
    """The short forms leave out the quaternion, or its w."""
    numbers = struct.unpack({12: ">3f", 24: ">6f", 28: ">7f"}[len(content)], content)
    x, y, z = numbers[3:6] or (0, 0, 0)
    w = numbers[6] if len(numbers) == 7 else max(1 - x * x - y * y - z * z, 0) ** 0.5
    cross, matrix = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]), np.eye(4)
    with np.errstate(all="ignore"):  # A quaternion of zeros becomes a pose that is not finite, and is refused.
        matrix[:3, :3] += 2 * (w * cross + cross @ cross) / np.float64(x * x + y * y + z * z + w * w)
    matrix[:3, 3] = numbers[:3]
    return matrix


def read_tools(content: bytes) -> dict[str, Matrix]:
    return {text(name): read_transform(matrix) for name, matrix in _TOOL.iter_unpack(content)}


def read_image(content: bytes, earlier: Image | None = None) -> Image:
    """earlier: the stream's last image, which a sub-volume is patched into."""
    _, components, scalar, endian, _, *numbers = _IMAGE.unpack_from(content)
    size, start, part = (np.array(numbers[at : at + 3]) for at in (0, 15, 18))
    dtype = np.dtype((">" if endian == 1 else "<") + _SCALARS[scalar])
    voxels = (
        np.frombuffer(content, dtype, offset=_IMAGE.size)
        .reshape(*part[::-1], components)
        .astype(dtype.name, copy=False)
    )
    if (part != size).any():
        shape = (*size[::-1], components)
        if (start + part > size).any() or np.prod(shape, dtype=float) * dtype.itemsize > MAX_BODY_BYTES:
            raise ValueError
        same = earlier and (earlier.voxels.shape, earlier.voxels.dtype) == (shape, voxels.dtype)
        whole = earlier.voxels.copy() if earlier and same else np.zeros(shape, voxels.dtype)
        whole[tuple(map(slice, start[::-1], (start + part)[::-1]))] = voxels
        voxels = whole
    matrix = np.eye(4)
    matrix[:3] = np.reshape(numbers[3:15], (4, 3)).T
    with np.errstate(all="ignore"):
        matrix[:3, 3] -= matrix[:3, :3] @ (size - 1) / 2  # The message gives the centre.
    return Image(voxels, matrix)


def write_image(voxels: Array, matrix: Matrix) -> bytes:
    """voxels: (k, j, i) or (k, j, i, components)."""
    size, scalar = voxels.shape[2::-1], {np.dtype(code): number for number, code in _SCALARS.items()}[voxels.dtype]
    centre = matrix[:3] @ np.append((np.array(size) - 1) / 2, 1)
    components = voxels.shape[3] if voxels.ndim > 3 else 1
    header = _IMAGE.pack(1, components, scalar, 2, 1, *size, *matrix[:3, :3].T.ravel(), *centre, 0, 0, 0, *size)
    return header + voxels.astype(voxels.dtype.newbyteorder("<"), copy=False).tobytes()


def read_tracked_frame(content: bytes) -> tuple[Image, dict[str, str], str]:
    """PLUS's own type: the image, its frame fields, and what makes it unusable, if anything does."""
    scalar, components, kind, *size, pixel_bytes, xml_bytes, orientation = _TRACKED.unpack_from(content)
    matrix, start = np.frombuffer(content, "<f4", 16, _TRACKED.size).reshape(4, 4), _TRACKED.size + 64
    root = ElementTree.fromstring(content[start : start + xml_bytes].rstrip(b"\0"))
    fields = {element.attrib["Name"]: element.get("Value", "") for element in root.iter("FrameField")}
    pixels = content[start + xml_bytes : start + xml_bytes + pixel_bytes]
    voxels = np.frombuffer(pixels, "<" + _SCALARS[scalar]).reshape(*size[::-1], components)
    problem = "It is not B-mode; RF data must be scan-converted first." if kind != _B_MODE and components == 1 else ""
    return (
        Image(voxels, matrix.astype(float)),
        fields,
        problem or ("Its orientation is not MF." if orientation != _MF else ""),
    )


def read_status(content: bytes) -> str:
    """Empty if all is well."""
    code, _, name = struct.unpack_from(">Hq20s", content)
    return "" if code == 1 else f"{text(name) or f'Status {code}'}: {text(content[30:230])}"


def write_status() -> bytes:
    return struct.pack(">Hq20sx", 1, 0, b"")


def read_string(content: bytes) -> str:
    return text(content[4 : 4 + struct.unpack_from(">2xH", content)[0]])


def write_string(value: str) -> bytes:
    encoded = value.encode()[:65535]
    return struct.pack(">HH", 3 if encoded.isascii() else 106, len(encoded)) + encoded


def read_command(content: bytes) -> tuple[int, str]:
    """Its id and its XML."""
    number, _, _, size = struct.unpack_from(">I128sHI", content)
    return number, text(content[138 : 138 + size])


def write_command(number: int, name: str, xml: str) -> bytes:
    return struct.pack(">I128sHI", number, name.encode(), 3, len(xml.encode())) + xml.encode()
