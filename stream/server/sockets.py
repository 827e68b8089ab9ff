"""The server's two sockets and its loop."""

import ipaddress
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Self

import zmq

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.errors import SonostreamError
from sonostream.stream.account import issue_token
from sonostream.stream.connection import LOOPBACK, Endpoint, receive_parts
from sonostream.stream.igtl.listener import bind
from sonostream.stream.keys import ServerKeys
from sonostream.stream.parts import Part
from sonostream.stream.protocol import DEFAULT_PORT, MAX_PART_BYTES, Status
from sonostream.stream.server import doorkeeper
from sonostream.stream.server.access import Access
from sonostream.stream.server.hub import Hub
from sonostream.stream.server.settings import Settings
from sonostream.stream.server.unread import UnreadReplies
from sonostream.stream.services.processes import WorkerProcess

_HEARTBEAT_S = 0.25
_MESSAGES_PER_TURN = 64
_SMALL_REPLY_BYTES = 4096  # ZeroMQ's own limit on the count of messages bounds these well enough.
_SLICER_GRACE_S = 2.0


class Server:
    """A server, which listens from the moment that it is made, and answers once `run` is called.

    port, publish_port: 0 takes any free one.
    keys: needed for any host but loopback; then every client needs one.
    endpoint: how the server's own services reach it.
    """

    def __init__(
        self, port: int = DEFAULT_PORT, host: str = LOOPBACK, keys: ServerKeys | None = None, publish_port: int = 0
    ) -> None:
        address = _own_address(host, keys)
        self.stopping = False
        self._finished = True
        self._hub: Hub | None = None
        self._topics: set[bytes] = set()
        self._unread = UnreadReplies()
        self._closing = ExitStack()
        self._context = zmq.Context()
        self._closing.callback(self._context.term)
        self._router = self._closing.enter_context(self._context.socket(zmq.ROUTER))
        self._publisher = self._closing.enter_context(self._context.socket(zmq.XPUB))
        own_key = keys.issue("the server's own workers", "operator") if keys else None
        self._access = Access(keys)
        try:
            self._configure(keys)
            self.port = _bind(self._router, str(address), port)
            self.publish_port = _bind(self._publisher, str(address), publish_port)
            if not keys:
                self._access.token, token_file = issue_token(str(address), self.port)
                self._closing.callback(token_file.unlink, missing_ok=True)
        except BaseException:
            self.close()
            raise
        self.address = f"{address}:{self.port}"
        own_host = LOOPBACK if address.is_unspecified else address
        self.endpoint = Endpoint(f"{own_host}:{self.port}", own_key, self._access.token)

    @property
    def status(self) -> Status | None:
        """The latest heartbeat, which any thread may read."""
        return self._hub.last_heartbeat if self._hub else None

    def run(self, model: BoneModel, settings: Settings, on_ready: Callable[[], None] = lambda: None) -> None:
        """Serves until `stop`, then finishes the frames that were accepted and saves the case."""
        if settings.igtl_out:
            bind(settings.igtl_out.address).close()  # So that a port in use is an error here, and not in the worker.
        new_worker = partial(WorkerProcess, server=self.endpoint)
        hub = self._hub = Hub(self, self._access, new_worker, model, settings, time.monotonic())
        try:
            if settings.igtl_out:
                slicer = new_worker("slicer", settings.igtl_out, grace_s=_SLICER_GRACE_S)
                hub.supervisor.add("slicer", slicer, time.monotonic())
            for scanner in settings.scanners:
                scanner.server = self.endpoint
                hub.supervisor.add(f"scanner {scanner.probe}", scanner, time.monotonic())
            on_ready()
            self._loop(hub)
        except BaseException:
            self._finished = False
            raise
        finally:
            problem = hub.close(time.monotonic, self._finished)
        if problem:
            raise SonostreamError(problem)

    def stop(self, finished: bool = True) -> None:
        """Asks `run` to end. It is safe from any thread, and from a signal handler.

        finished: False if nobody meant to end the case, so that the next start says that it is waiting.
        """
        self._finished = finished
        self.stopping = True

    def close(self) -> None:
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reply(self, route: bytes, parts: Sequence[Part]) -> None:
        size_bytes = sum(map(len, parts))
        if size_bytes <= _SMALL_REPLY_BYTES:
            self._router.send_multipart([route, *parts])
            return
        last = zmq.Frame(parts[-1], copy=False, track=True)
        self._router.send_multipart([route, *parts[:-1], last], copy=False)
        assert last.tracker is not None
        self._unread.add(route, last.tracker, size_bytes)

    def has_room(self, route: bytes) -> bool:
        return self._unread.has_room(route)

    def wanted(self, topic: bytes) -> bool:
        return any(topic.startswith(prefix) for prefix in self._topics)

    def publish(self, topic: bytes, parts: Sequence[Part]) -> None:
        self._publisher.send_multipart([topic, *parts], copy=False)

    def _configure(self, keys: ServerKeys | None) -> None:
        router = self._router
        router.linger = 500
        router.rcvhwm = 32
        router.sndhwm = 4096
        router.maxmsgsize = MAX_PART_BYTES
        publisher = self._publisher
        publisher.linger = 0
        publisher.sndhwm = 16  # A stalled subscriber holds this many messages at most.
        publisher.maxmsgsize = 1024
        publisher.xpub_verbose = True
        publisher.zap_domain = doorkeeper.RESULTS
        doorkeeper.Doorkeeper(self._context, self._access)
        if keys is None:
            publisher.plain_server = True
            return
        router.zap_domain = doorkeeper.REQUESTS
        for socket in (router, publisher):
            socket.curve_server = True
            socket.curve_secretkey = keys.secret.encode()

    def _loop(self, hub: Hub) -> None:
        poller = zmq.Poller()
        poller.register(self._router, zmq.POLLIN)
        poller.register(self._publisher, zmq.POLLIN)
        beat_at = 0.0
        sleep_s = 0.0
        while not self.stopping:
            ready = dict(poller.poll(round(1000 * sleep_s)))
            if self._publisher in ready:
                self._note_subscriptions()
                beat_at = 0.0
            if self._router in ready:
                self._read_messages(hub)
            now = time.monotonic()
            sleep_s = hub.step(now)
            if now >= beat_at:
                hub.heartbeat(now)
                self._unread.tidy()
                beat_at = now + _HEARTBEAT_S

    def _read_messages(self, hub: Hub) -> None:
        for _ in range(_MESSAGES_PER_TURN):
            try:
                route, *parts = self._router.recv_multipart(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return
            # A client chooses its own routing id, so only the key that the handshake proved says who it is.
            public_key = str(parts[0].get("User-Id")) if self._access.has_keys else ""
            hub.receive(route.bytes, [part.buffer for part in parts], time.monotonic(), public_key)

    def _note_subscriptions(self) -> None:
        while parts := receive_parts(self._publisher):
            notice = bytes(parts[0])
            if notice.startswith(b"\1"):
                self._topics.add(notice[1:])
            else:
                self._topics.discard(notice[1:])


def _own_address(host: str, keys: ServerKeys | None) -> ipaddress.IPv4Address:
    try:
        address = ipaddress.IPv4Address(LOOPBACK if host == "localhost" else host)
    except ValueError:
        raise SonostreamError(f"{host} is not one of this machine's IPv4 addresses.") from None
    if not (address.is_loopback or keys):
        advice = "Make them with `sonostream keys DIR`, and give --keys DIR."
        raise SonostreamError(f"Listening on {host} needs keys. {advice}")
    return address


def _bind(socket: zmq.Socket, host: str, port: int) -> int:
    try:
        socket.bind(f"tcp://{host}:{port or '*'}")
    except zmq.ZMQError as error:
        cause = zmq.strerror(error.errno or 0)
        advice = "If another server runs there, use --port."
        raise SonostreamError(f"Cannot listen on {host}:{port}: {cause}. {advice}") from error
    return int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
