"""A probe's results and volume, as messages."""

import numpy as np

from sonostream.engine.bone.maps import as_bytes
from sonostream.engine.pipeline import Result
from sonostream.engine.volume.dense import BRICK
from sonostream.stream import protocol
from sonostream.stream.protocol import Part
from sonostream.stream.server.probe import ProbeState
from sonostream.stream.server.sessions import Entry

_PAGE_BRICKS = 256  # About a millisecond's work, so that a pull never holds frames up for long.


def result_message(
    probe: str, entry: Entry, result: Result, with_frame: bool, request: protocol.GetLatest | None = None
) -> list[Part]:
    assert result.map is not None and result.grey is not None and entry.session is not None
    assert isinstance(entry.message, protocol.FrameHeader)
    grid, pose = result.map.grid, result.image_to_reference
    cues = result.map.cues() | {"visibility": result.map.visibility} if request else {}
    shown = cues.get(request.cue or "", result.map.probability) if request else result.map.probability
    header = protocol.ResultHeader(
        probe=probe,
        sender=entry.session.sender,
        seq=entry.message.seq,
        time_s=entry.message.time_s,
        fate=result.fate,
        message=result.message,
        frame_shape=result.grey.shape,
        pixel_mm=grid.pixel_mm,
        map_shape=grid.raster.shape,
        map_origin_px=grid.raster.origin_px,
        map_step_px=grid.raster.step,
        image_to_reference=None if pose is None else pose.ravel().tolist(),
        outline_px=grid.outline_px,
        cues=list(cues),
        id=request.id if request else 0,
    )
    arrays = [as_bytes(grid.on_raster(shown)), result.map.surface_px().astype(np.float32)]
    return protocol.encode(header, *arrays, *([result.grey] if with_frame else []))


def bricks_message(probe: ProbeState, request: protocol.GetBricks) -> list[Part]:
    volume, epoch = probe.pipeline.volume, probe.epoch
    since, start = (request.since, request.start) if request.epoch == epoch else (0, 0)
    changed = volume.changed_since(since)
    if request.through_mm and len(changed):
        crossing = np.floor(np.rint(np.divide(request.through_mm, volume.spacing_mm)) / BRICK)
        changed = changed[(volume.positions()[changed] == crossing).any(axis=1)]
    changed = changed[np.searchsorted(changed, start) :]
    bricks = volume.read(changed[:_PAGE_BRICKS], request.channel)
    filled = bricks.values.max(axis=(1, 2, 3), initial=0) >= request.floor
    next_start = int(changed[_PAGE_BRICKS]) if len(changed) > _PAGE_BRICKS else None
    header = protocol.BricksHeader(
        probe.name, epoch, volume.version, volume.spacing_mm, len(filled), int(filled.sum()), next_start, id=request.id
    )
    return protocol.encode(header, bricks.positions[np.argsort(~filled, kind="stable")], bricks.values[filled])
