"""Holds the server's CT, and the result of the worker process that registers the volume to it."""

import uuid

import numpy as np

from sonostream.engine.arrays import Array, rigid_only
from sonostream.engine.errors import SonostreamError
from sonostream.stream import protocol
from sonostream.stream.connection import Endpoint
from sonostream.stream.protocol import Part
from sonostream.stream.recording.records import Record
from sonostream.stream.server.roster import Roster
from sonostream.stream.server.workers import Worker, check_token

_MOST_POINTS = 1_000_000


class Registrar:
    def __init__(self, server: Endpoint, roster: Roster) -> None:
        self._server, self._roster = server, roster
        self._ct: tuple[protocol.LoadCt, Array] | None = None
        self._worker: Worker | None = None
        self._ct_id = ""
        self._posted: protocol.PostRegistration | None = None

    def load(self, request: protocol.LoadCt, part: Part) -> None:
        surface = protocol.array_from(part, (len(part) // 24, 6), "float32")
        if not (100 <= len(surface) <= _MOST_POINTS and np.abs(surface).max() < 1e5):
            raise SonostreamError(f"A CT surface has 100 to {_MOST_POINTS:,} finite points, in millimetres.")
        if request.start:
            rigid_only(np.reshape(request.start, (4, 4)), "The starting pose")
        self.stop()
        self._ct, self._posted, self._ct_id = (request, surface), None, uuid.uuid4().hex
        self._worker = Worker("registration_worker", self._server)

    def as_record(self) -> Record | None:
        return self._ct and Record("", ct=self._ct[0], data=self._ct[1].tobytes())

    def ct_message(self, request_id: int) -> list[Part]:
        if self._ct is None:
            raise SonostreamError("The server has no CT.")
        request, surface = self._ct
        return [*protocol.encode(protocol.CtHeader(request.start, request.probe, id=request_id)), surface.data]

    def post(self, message: protocol.PostRegistration) -> None:
        check_token(self._worker, message.token)
        self._posted = message

    def state(self) -> protocol.LiveRegistration | None:
        """A result is shown only while the volume that it came from still exists."""
        if self._ct is None:
            return None
        name, posted = self._ct[0].probe, self._posted
        if self._worker and not self._worker.alive:
            return protocol.LiveRegistration(name, None, "The registration worker stopped. Load the CT again.", False)
        try:
            probe = self._roster.find(name)
        except SonostreamError as error:
            return protocol.LiveRegistration(name, None, str(error), False)
        if posted is None or posted.epoch != probe.epoch:
            return protocol.LiveRegistration(probe.name, None, "", False)
        current = posted.version == probe.pipeline.volume.version
        return protocol.LiveRegistration(probe.name, posted.result, posted.problem, current, self._ct_id)

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None
