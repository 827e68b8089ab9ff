"""The server's two sockets and its loop."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import zmq

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.stream.connection import LOOPBACK, receive_parts
from sonostream.stream.protocol import DEFAULT_PORT, MAX_PART_BYTES, Part, encode
from sonostream.stream.server.hub import Hub

_HEARTBEAT_S = 0.25
_MESSAGES_PER_TURN = 64


class Server:
    """Listens on loopback from the moment that it is made, and answers once `run` is called.

    port: 0 takes any free one.
    """

    def __init__(self, port: int = DEFAULT_PORT) -> None:
        self._context = zmq.Context()
        self._router, self._publisher = self._context.socket(zmq.ROUTER), self._context.socket(zmq.XPUB)
        self._router.linger, self._router.rcvhwm, self._router.sndhwm = 500, 32, 4096
        self._router.maxmsgsize = MAX_PART_BYTES
        # A stalled subscriber holds this many messages at most.
        self._publisher.linger, self._publisher.sndhwm, self._publisher.maxmsgsize = 0, 16, 1024
        self._publisher.xpub_verbose = True
        try:
            self.port = _bind(self._router, port)
            self.publish_port = _bind(self._publisher, 0)
        except zmq.ZMQError as error:
            self.close()
            cause = zmq.strerror(error.errno or 0)
            raise SonostreamError(
                f"Cannot listen on port {port}: {cause}. If another server runs there, use --port."
            ) from error
        self.address = f"{LOOPBACK}:{self.port}"
        self.stopping = False
        self._topics: set[bytes] = set()

    def run(self, config: Config, model: BoneModel, fetal_model: Path | None = None) -> Hub:
        """Serve until `stop`, then finish the frames that were acknowledged. Returns the final state."""
        hub = Hub(self, config, model, fetal_model)
        try:
            self._loop(hub)
        finally:
            hub.registrar.stop()
            hub.fetal.stop()
        return hub

    def _loop(self, hub: Hub) -> None:
        poller, beat_at = zmq.Poller(), 0.0
        poller.register(self._router, zmq.POLLIN)
        poller.register(self._publisher, zmq.POLLIN)
        while not self.stopping:
            ready = dict(poller.poll(0 if hub.busy else 50))
            if self._publisher in ready:
                self._note_subscriptions()
                beat_at = 0.0
            for _ in range(_MESSAGES_PER_TURN if self._router in ready else 0):
                if not (parts := receive_parts(self._router)):
                    break
                hub.receive(bytes(parts[0]), parts[1:], time.monotonic())
            hub.step(now := time.monotonic())
            if now >= beat_at:
                hub.fetal.watch()
                self.publish(b"status", encode(hub.status(now)))
                beat_at = now + _HEARTBEAT_S
        while hub.busy:
            hub.step(time.monotonic())

    def stop(self) -> None:
        """Safe from any thread, and from a signal handler."""
        self.stopping = True

    def close(self) -> None:
        self._context.destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reply(self, route: bytes, parts: Sequence[Part]) -> None:
        self._router.send_multipart([route, *parts], copy=False)

    def wanted(self, topic: bytes) -> bool:
        return any(topic.startswith(prefix) for prefix in self._topics)

    def publish(self, topic: bytes, parts: Sequence[Part]) -> None:
        self._publisher.send_multipart([topic, *parts], copy=False)

    def _note_subscriptions(self) -> None:
        while parts := receive_parts(self._publisher):
            notice = bytes(parts[0])
            (self._topics.add if notice[:1] == b"\1" else self._topics.discard)(notice[1:])


def _bind(socket: zmq.Socket, port: int) -> int:
    socket.bind(f"tcp://{LOOPBACK}:{port or '*'}")
    return int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
