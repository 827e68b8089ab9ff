"""Messages with their arrays, as the types that users hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.fetal.findings import Detection
from sonostream.engine.volume.dense import Volume
from sonostream.stream.protocol import FindingsHeader, Part, PutVolume, ResultHeader, array_from


@dataclass(frozen=True)
class Update:
    """map: (rows, columns) uint8, 255 for certain bone. Its cell (0, 0) is centred on the frame's pixel
        `map_origin_px`, and cells are `map_step_px` apart; both are (x, y).
    surface_px: (n, 2) x and y of the best point on each scan line that shows bone.
    grey: the frame itself, if it was asked for.
    outline_px: the imaged region's edge. cues: the names that `Control.latest` takes, in its answers only.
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

    @classmethod
    def from_wire(cls, header: ResultHeader, parts: Sequence[Part]) -> Self:
        pose = header.image_to_reference
        return cls(
            header.probe,
            header.sender,
            header.seq,
            header.time_s,
            header.fate,
            header.message,
            header.pixel_mm,
            None if pose is None else np.reshape(pose, (4, 4)),
            array_from(parts[0], header.map_shape, "uint8"),
            header.map_origin_px,
            header.map_step_px,
            array_from(parts[1], (len(parts[1]) // 8, 2), "float32"),
            array_from(parts[2], header.frame_shape, "uint8") if len(parts) > 2 else None,
            np.reshape(header.outline_px, (-1, 2)),
            header.cues,
        )


def volume_from_wire(header: PutVolume, part: Part) -> Volume:
    return Volume(array_from(part, header.shape, header.dtype), np.reshape(header.voxel_to_reference, (4, 4)))


def detection_from_wire(header: FindingsHeader, parts: Sequence[Part]) -> Detection:
    views = {key: finding.view for key, finding in header.result.findings.items() if finding.view}
    pictures = {
        key: array_from(part, view.shape, "uint8") for (key, view), part in zip(views.items(), parts, strict=True)
    }
    return Detection(header.result, pictures)
