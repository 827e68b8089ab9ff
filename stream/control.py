"""Asks the server for things, and tells it what to do."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import msgspec
import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import keys_for
from sonostream.engine.fetal.findings import Detection
from sonostream.engine.fetal.voxel_size import check_voxel_size
from sonostream.engine.volume.boxes import SparseChannel
from sonostream.engine.volume.dense import BRICK, Bricks, Channel, Volume, assemble
from sonostream.stream import protocol
from sonostream.stream.connection import Connection, Where
from sonostream.stream.protocol import Part
from sonostream.stream.results import Update, detection_from_wire, volume_from_wire

if TYPE_CHECKING:
    from sonostream.engine.registration.surfaces import Surface

_Reply = TypeVar("_Reply", bound=protocol.Reply)


class Control:
    """Use it from one thread, in a `with` block. `probe` may be left out where only one has frames."""

    def __init__(self, server: Where = None, timeout_s: float = 3.0) -> None:
        self.connection = Connection(server)
        self._timeout_s, self._last_id = timeout_s, 0

    def status(self) -> protocol.Status:
        return self.request(protocol.GetStatus(), protocol.Status)[0]

    def pause(self, probe: str | None = None) -> str:
        """Stop compounding; frames still get maps. Like `resume`, returns the probe's name."""
        return self._order(protocol.Do("pause", probe=probe)).probe

    def resume(self, probe: str | None = None) -> str:
        return self._order(protocol.Do("resume", probe=probe)).probe

    def reset(self, probe: str | None = None, save: bool = True) -> list[str]:
        """Empty the probe's volume and counts. Returns the files on the server that the volume was saved in.

        save: a live volume is saved whatever this says.
        """
        return self._order(protocol.Do("reset", save, probe=probe)).saved

    def new_case(self, name: str | None = None) -> list[str]:
        """Clear every volume, the CT and the 3-D scans, for the next patient. Returns the saved files."""
        return self._order(protocol.NewCase(name)).saved

    def record(self, on: bool = True) -> None:
        self._order(protocol.SetRecording(on))

    def latest(self, probe: str | None = None, cue: str | None = None) -> Update:
        """The last frame that got a map. cue: give that cue's own map instead."""
        return Update.from_wire(*self.request(protocol.GetLatest(cue, probe=probe), protocol.ResultHeader))

    def snapshot(self, channel: Channel = "bone", probe: str | None = None) -> Volume:
        """The volume with every frame that was compounded before this call."""
        header, _, batches = self.bricks(protocol.GetBricks(channel, probe=probe))
        return assemble(batches, header.spacing_mm)

    def channel(self, channel: Channel = "bone", probe: str | None = None) -> SparseChannel:
        header, _, batches = self.bricks(protocol.GetBricks(channel, probe=probe))
        return SparseChannel(Bricks.joined(batches), header.spacing_mm)

    def load_ct(self, surface: "Surface", start: Matrix | None = None, probe: str | None = None) -> None:
        """Have the server register the volume to this CT, and again whenever the volume has grown.

        The result appears as `status().registration`, and in every heartbeat.
        """
        request = protocol.LoadCt(None if start is None else np.ravel(start).tolist(), probe=probe)
        self.request(request, protocol.Done, np.hstack([surface.points, surface.normals]).astype(np.float32))

    def send_volume(self, volume: Volume) -> int:
        """Give the server a 3-D scan. It holds the latest four. Returns this one's number."""
        check_voxel_size(volume)
        if volume.voxels.nbytes > protocol.MAX_PART_BYTES:
            raise SonostreamError(
                f"The volume is over {protocol.MAX_PART_BYTES >> 20} MiB. Crop it, or store it as 8 bits."
            )
        header = protocol.PutVolume(
            volume.voxels.shape, cast(Any, volume.voxels.dtype.name), volume.voxel_to_reference.ravel().tolist()
        )
        return self.request(header, protocol.Stored, volume.voxels, patience_s=30)[0].volume

    def held_volume(self, number: int) -> Volume:
        header, parts = self.request(protocol.GetVolume(number), protocol.HeldScan, patience_s=30)
        return volume_from_wire(header.volume, parts[0])

    def detect(
        self, keywords: Iterable[str] = (), weeks: float | None = None, volume: int | None = None
    ) -> tuple[int, Detection]:
        """Query a volume that the server holds, by default the latest. Returns its number and the answer."""
        self.status()  # Fails quickly where there is no server, which the long wait below would not.
        query = protocol.Detect(keys_for([keywords] if isinstance(keywords, str) else keywords), weeks, volume)
        header, parts = self.request(query, protocol.FindingsHeader, patience_s=180)
        return header.volume, detection_from_wire(header, parts)

    def bricks(self, request: protocol.GetBricks) -> tuple[protocol.BricksHeader, list[Bricks], list[Bricks]]:
        """Every page of one pull: the first page's header, the bricks under the floor, and the others."""
        first, empty, filled = None, list[Bricks](), list[Bricks]()
        while True:
            header, parts = self.request(request, protocol.BricksHeader)
            if first is None or header.epoch != first.epoch:
                first, empty, filled = header, [], []
            positions = protocol.array_from(parts[0], (header.count, 3), "int32")
            values = protocol.array_from(parts[1], (header.filled, BRICK, BRICK, BRICK), "float32")
            filled.append(Bricks(positions[: header.filled], values))
            empty.append(Bricks(positions[header.filled :], values[:0]))
            if header.next_start is None:
                return first, empty, filled
            since = request.since if header.epoch == request.epoch else 0
            request = msgspec.structs.replace(
                request, probe=header.probe, epoch=header.epoch, since=since, start=header.next_start
            )

    def request(
        self, request: protocol.Request, expected: type[_Reply], *arrays: Array, patience_s: float = 0
    ) -> tuple[_Reply, list[Part]]:
        self._last_id += 1
        parts = protocol.encode(msgspec.structs.replace(request, id=self._last_id), *arrays)
        deadline = time.monotonic() + max(self._timeout_s, patience_s)
        if self.connection.writable(min(self._timeout_s, 1.0)) and self.connection.try_send(parts):
            while answer := self.connection.receive(deadline - time.monotonic()):
                reply, payload = answer
                if isinstance(reply, protocol.Failure) and reply.id in (0, self._last_id):
                    raise SonostreamError(reply.message)
                if reply.id == self._last_id and isinstance(reply, expected):
                    return reply, payload
        raise self.connection.silence()

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _order(self, request: protocol.Request) -> protocol.Done:
        self.status()  # A server that is still starting would otherwise act after we had reported failure.
        return self.request(request, protocol.Done, patience_s=300)[0]
