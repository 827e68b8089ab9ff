"""Messages with their arrays, as the types that users hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, cast, get_args

import numpy as np

from sonostream.engine.arrays import Array, Matrix, affine
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose, Scan
from sonostream.engine.fetal.findings import Detection
from sonostream.engine.fetal.voxel_size import check_voxel_size
from sonostream.engine.navigation.ct_picture import MAX_VOXELS, WINDOW_HU
from sonostream.engine.navigation.figures import as_point
from sonostream.engine.picture.pixels import check_layout
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.volume.dense import Volume
from sonostream.stream import protocol
from sonostream.stream.parts import Part, array_bytes, array_from, matrices, rows_from

# Each frame's share of these arrays, and their types, in the order of their parts.
_FRAME_ARRAYS: dict[str, tuple[tuple[int, ...], str]] = {
    "times_s": ((), "float64"),
    "image_to_reference": ((4, 4), "float64"),
    "face_px": ((2,), "float32"),
    "apex_px": ((2,), "float32"),
    "paused": ((), "bool"),
    "counts": ((), "int32"),
}


@dataclass(frozen=True)
class Update:
    """One frame's result, as the server publishes it.

    map: (rows, columns) uint8, 255 for certain bone. Its cell (0, 0) is centred on the frame's pixel
        `map_origin_px`, and cells are `map_step_px` apart; both are (x, y).
    surface_px: (n, 2) x and y of the best point on each scan line that shows bone.
    grey: the frame itself, if it was asked for.
    outline_px: the imaged region's edge.
    cues: the names that `Control.latest` takes, in its answers only.
    case: the id of the case that the frame belongs to.
    """

    probe: str
    sender: str
    seq: int
    time_s: float
    fate: str
    message: str
    pixel_mm: tuple[float, float]
    image_to_reference: Matrix | None
    map: Array
    map_origin_px: tuple[float, float]
    map_step_px: tuple[int, int]
    surface_px: Array
    grey: Array | None
    outline_px: Array
    cues: list[str]
    case: str = ""

    @classmethod
    def from_wire(cls, header: protocol.ResultHeader, parts: Sequence[Part]) -> Self:
        pose = header.image_to_reference
        return cls(
            probe=header.probe,
            sender=header.sender,
            seq=header.seq,
            time_s=header.time_s,
            fate=header.fate,
            message=header.message,
            pixel_mm=header.pixel_mm,
            image_to_reference=None if pose is None else np.reshape(pose, (4, 4)),
            map=array_from(parts[0], header.map_shape, "uint8"),
            map_origin_px=header.map_origin_px,
            map_step_px=header.map_step_px,
            surface_px=rows_from(parts[1], columns=2),
            grey=array_from(parts[2], header.frame_shape, "uint8") if len(parts) > 2 else None,
            outline_px=np.reshape(header.outline_px, (-1, 2)),
            cues=header.cues,
            case=header.case,
        )


class NumberedDetection(NamedTuple):
    """The answer to a fetal query, with the number of its 3-D scan in the case."""

    number: int
    detection: Detection


def frame_from_wire(header: protocol.FrameHeader, part: Part) -> Frame:
    """A frame whose pixels are a view of the part. Any bone map follows them there."""
    check_layout(header.shape, header.dtype)
    bone_map = None
    if header.has_map:
        pixel_bytes = math.prod(header.shape) * np.dtype(header.dtype).itemsize
        bone_map = array_from(memoryview(part)[pixel_bytes:], header.shape[:2], "uint8")
        part = memoryview(part)[:pixel_bytes]
    pixels = array_from(part, header.shape, header.dtype)
    return Frame(pixels, matrices(header.transforms), header.time_s, header.statuses, header.image_valid, bone_map)


def map_to_wire(frame: Frame) -> Array:
    """A frame's own bone map as uint8, where 255 is certainty."""
    bone_map = np.asarray(frame.bone_map)
    if bone_map.shape != frame.pixels.shape[:2]:
        raise SonostreamError(f"The bone map has shape {bone_map.shape}; the frame's is {frame.pixels.shape[:2]}.")
    if bone_map.dtype == np.uint8:
        return bone_map
    if bone_map.dtype.kind not in "bf" or not (bone_map.min() >= 0 and bone_map.max() <= 1):
        raise SonostreamError("A bone map is uint8 where 255 is certain bone, or bool, or floats from 0 to 1.")
    return np.asarray(bone_map * 255.0 + 0.5).astype(np.uint8)


def pose_from_wire(header: protocol.PoseHeader) -> Pose:
    """The poses that a header holds."""
    return Pose(matrices(header.transforms), header.time_s, header.statuses)


def scan_from_wire(header: protocol.ScanHeader, part: Part) -> Scan:
    """A 3-D scan whose voxels are a view of the part."""
    volume = volume_from_wire(header, part)
    return Scan(volume, matrices(header.transforms), header.time_s, header.statuses, header.image_valid)


def volume_from_wire(header: protocol.PutVolume | protocol.ScanHeader, part: Part) -> Volume:
    """A volume whose voxels are a view of the part, if its voxel size is believable."""
    volume = Volume(array_from(part, header.shape, header.dtype), np.reshape(header.voxel_to_reference, (4, 4)))
    check_voxel_size(volume)
    return volume


def volume_header(volume: Volume) -> protocol.PutVolume:
    """The header of a volume, if the wire can carry it."""
    check_voxel_size(volume)
    if volume.voxels.nbytes > protocol.MAX_PART_BYTES:
        limit = protocol.MAX_PART_BYTES >> 20
        raise SonostreamError(f"The volume is over {limit} MiB. Crop it, or store it as 8 bits.")
    dtype = volume.voxels.dtype.name
    if dtype not in get_args(protocol.VoxelType):
        raise SonostreamError(f"Voxels are {dtype}; they must be one of {', '.join(get_args(protocol.VoxelType))}.")
    return protocol.PutVolume(
        shape=volume.voxels.shape,
        dtype=cast(protocol.VoxelType, dtype),
        voxel_to_reference=np.asarray(volume.voxel_to_reference, float).ravel().tolist(),
    )


def surface_from_wire(part: Part) -> Array:
    """A CT's surface as (n, 6) float32: each point, then its normal. It is what `Surface.rows` gave."""
    return rows_from(part, columns=6)


def ct_image_header(picture: Volume) -> protocol.CtImage:
    """The header of a picture that `ct_picture` made."""
    origin_mm = as_point(picture.voxel_to_reference[:3, 3])
    return protocol.CtImage(picture.voxels.shape, origin_mm, as_point(picture.spacing_mm), WINDOW_HU)


def ct_image_from_wire(image: protocol.CtImage, part: Part) -> Volume:
    """A CT's picture, whose voxels are a view of the part, if its size is believable."""
    if not 0 < math.prod(image.shape) <= MAX_VOXELS:
        raise SonostreamError(f"A CT's picture has 1 to {MAX_VOXELS:,} voxels.")
    if not all(0.01 <= spacing_mm <= 50 for spacing_mm in image.spacing_mm):
        raise SonostreamError("A CT's voxels are 0.01 to 50 mm long.")
    voxel_to_ct = affine(np.diag(image.spacing_mm), np.array(image.origin_mm))
    return Volume(array_from(part, image.shape, "uint8"), voxel_to_ct)


def surfaces_to_wire(numbers: Array, frames: FrameSurfaces) -> list[Part]:
    """The parts of a `SurfacesHeader`."""
    parts: list[Part] = [array_bytes(numbers.astype(np.int64))]
    for name, (_, dtype) in _FRAME_ARRAYS.items():
        parts.append(array_bytes(getattr(frames, name).astype(dtype)))
    return [*parts, array_bytes(frames.points_px.astype(np.float32))]


def surfaces_from_wire(header: protocol.SurfacesHeader, parts: Sequence[Part]) -> tuple[Array, FrameSurfaces]:
    """The frames' numbers, and the frames."""
    arrays = {}
    for (name, (shape, dtype)), part in zip(_FRAME_ARRAYS.items(), parts[1:-1], strict=True):
        arrays[name] = array_from(part, (header.count, *shape), dtype)
    numbers = array_from(parts[0], (header.count,), "int64")
    return numbers, FrameSurfaces(**arrays, points_px=rows_from(parts[-1], columns=2))


def detection_from_wire(header: protocol.FindingsHeader, parts: Sequence[Part]) -> Detection:
    """Findings with their pictures."""
    views = {key: finding.view for key, finding in header.result.findings.items() if finding.view}
    pictures = {}
    for (key, view), part in zip(views.items(), parts, strict=True):
        pictures[key] = array_from(part, view.shape, "uint8")
    return Detection(header.result, pictures)
