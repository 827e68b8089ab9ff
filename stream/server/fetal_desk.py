"""Holds the latest 3-D volumes, and passes queries about them to a worker process."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import keys_for
from sonostream.engine.fetal.voxel_size import check_voxel_size
from sonostream.stream import protocol
from sonostream.stream.connection import Endpoint
from sonostream.stream.protocol import Part, encode
from sonostream.stream.results import volume_from_wire
from sonostream.stream.server.workers import Worker, check_token

HELD_VOLUMES = 4
_MOST_QUERIES = 8

Send = Callable[[bytes, Sequence[Part]], None]


@dataclass(frozen=True)
class _Query:
    route: bytes
    request: protocol.Detect
    number: int
    volume: tuple[protocol.PutVolume, Part]


class FetalDesk:
    """Volumes pass through as the bytes that came, uncopied, so they cost the frames' thread next to nothing."""

    def __init__(self, server: Endpoint, model: Path | None, reply: Send, publish: Send) -> None:
        self._arguments, self._reply, self._publish = (server, str(model or "")), reply, publish
        self._volumes: dict[int, tuple[protocol.PutVolume, Part]] = {}
        self._queries: deque[_Query] = deque()
        self._worker: Worker | None = None
        self._idle: tuple[bytes, int] | None = None  # The worker's request for a job, while there is none.

    def held(self) -> list[protocol.HeldVolume]:
        return [protocol.HeldVolume(number, header.shape) for number, (header, _) in self._volumes.items()]

    def handle(self, route: bytes, message: protocol.FetalRequest, parts: Sequence[Part]) -> None:
        match message:
            case protocol.PutVolume():
                self._put(route, message, parts[0] if parts else b"")
            case protocol.Detect():
                self._ask(route, message)
            case protocol.GetVolume():
                header, part = self._volumes[self._held(message.volume)]
                self._reply(route, [*encode(protocol.HeldScan(header, id=message.id)), part])
            case protocol.GetJob():
                check_token(self._worker, message.token)
                self._idle = route, message.id
            case protocol.PostFindings():
                check_token(self._worker, message.token)
                self._answer(message, parts)
                self._reply(route, encode(protocol.Done(id=message.id)))
        if self._idle and self._queries:
            (worker_route, request_id), query, self._idle = self._idle, self._queries[0], None
            job = protocol.Job(query.volume[0], query.request, id=request_id)
            self._reply(worker_route, [*encode(job), query.volume[1]])

    def watch(self) -> None:
        """If the worker has died, tell those who wait for it. The next query starts another."""
        if self._worker and not self._worker.alive:
            self.stop("The detection worker stopped. See the server's log.")

    def clear(self) -> None:
        self.stop("The case has ended.")
        self._volumes.clear()

    def stop(self, cause: str) -> None:
        while self._queries:
            self._answer(protocol.PostFindings("", None, cause), ())
        if self._worker:
            self._worker.stop()
        self._worker = self._idle = None

    def _put(self, route: bytes, header: protocol.PutVolume, part: Part) -> None:
        check_voxel_size(volume_from_wire(header, part))
        number = max(self._volumes, default=0) + 1
        self._volumes[number] = header, part
        self._volumes.pop(number - HELD_VOLUMES, None)
        self._worker = self._worker or Worker("fetal_worker", *self._arguments)
        self._reply(route, encode(protocol.Stored(number, id=header.id)))

    def _held(self, wanted: int | None) -> int:
        number = wanted or max(self._volumes, default=0)
        if number not in self._volumes:
            held = (
                f"volumes {', '.join(map(str, self._volumes))}"
                if self._volumes
                else "no volume; send one with `sonostream replay`"
            )
            raise SonostreamError(f"The server holds {held}.")
        return number

    def _ask(self, route: bytes, request: protocol.Detect) -> None:
        keys_for(request.keywords)
        number = self._held(request.volume)
        if len(self._queries) >= _MOST_QUERIES:
            raise SonostreamError(f"{_MOST_QUERIES} queries are already waiting. Try again shortly.")
        self._worker = self._worker or Worker("fetal_worker", *self._arguments)
        self._queries.append(_Query(route, request, number, self._volumes[number]))

    def _answer(self, posted: protocol.PostFindings, pictures: Sequence[Part]) -> None:
        query = self._queries.popleft()
        if posted.result is None:
            self._reply(query.route, encode(protocol.Failure("refused", posted.problem, id=query.request.id)))
            return
        parts = [*encode(protocol.FindingsHeader(query.number, posted.result, id=query.request.id)), *pictures]
        self._reply(query.route, parts)
        self._publish(b"findings", parts)
