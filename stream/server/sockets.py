"""The server's two sockets and its loop."""

import ipaddress
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self

import zmq
from zmq.auth.thread import ThreadAuthenticator

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.errors import SonostreamError
from sonostream.stream.connection import LOOPBACK, Endpoint, receive_parts
from sonostream.stream.igtl.listener import bind
from sonostream.stream.keys import Role, ServerKeys
from sonostream.stream.protocol import DEFAULT_PORT, MAX_PART_BYTES, Part, Status, encode
from sonostream.stream.server.hub import Hub
from sonostream.stream.server.settings import Settings
from sonostream.stream.server.workers import Worker

_HEARTBEAT_S = 0.25
_MESSAGES_PER_TURN = 64


class Server:
    """Listens from the moment that it is made, and answers once `run` is called.

    port, publish_port: 0 takes any free one. keys: needed for any host but loopback; then every client needs one.
    status: the latest heartbeat, which other threads may read.
    """

    def __init__(
        self, port: int = DEFAULT_PORT, host: str = LOOPBACK, keys: ServerKeys | None = None, publish_port: int = 0
    ) -> None:
        try:
            address = ipaddress.IPv4Address(LOOPBACK if host == "localhost" else host)
        except ValueError:
            raise SonostreamError(f"{host} is not one of this machine's IPv4 addresses.") from None
        if not (address.is_loopback or keys):
            raise SonostreamError(
                f"Listening on {host} needs keys. Make them with `sonostream keys DIR`, and give --keys DIR."
            )
        self.stopping = False
        self.status: Status | None = None
        self._context, self._closing = zmq.Context(), ExitStack()
        self._closing.callback(self._context.destroy)
        self._router, self._publisher = self._context.socket(zmq.ROUTER), self._context.socket(zmq.XPUB)
        self._router.linger, self._router.rcvhwm, self._router.sndhwm = 500, 32, 4096
        self._router.maxmsgsize = MAX_PART_BYTES
        # A stalled subscriber holds this many messages at most.
        self._publisher.linger, self._publisher.sndhwm, self._publisher.maxmsgsize = 0, 16, 1024
        self._publisher.xpub_verbose = True
        self._topics: set[bytes] = set()
        self._roles: dict[str, Role] = {}
        own_key = keys.issue("the server's own workers", "operator") if keys else None
        try:
            if keys:
                self._secure(keys)
            self.port, self.publish_port = (
                _bind(self._router, str(address), port),
                _bind(self._publisher, str(address), publish_port),
            )
        except SonostreamError:
            self.close()
            raise
        self.address = f"{address}:{self.port}"
        self.endpoint = Endpoint(f"{LOOPBACK if address.is_unspecified else address}:{self.port}", own_key)

    def run(self, model: BoneModel, settings: Settings, on_ready: Callable[[], None] = lambda: None) -> None:
        """Serves until `stop`, then finishes the frames that were accepted and saves the volumes."""
        if out := settings.igtl_out:
            bind(out.address).close()  # So that a port in use is an error here, and not in the worker.
        hub = Hub(self, model, settings, time.monotonic())
        try:
            with ExitStack() as running:
                if out:
                    arguments = (out.address[0], str(out.address[1]), "yes" if out.commands else "no", out.probe or "")
                    running.callback(Worker("igtl_worker", self.endpoint, *arguments).stop)
                for scanner in settings.scanners:
                    scanner.start(self.endpoint)
                    running.callback(scanner.stop)
                on_ready()
                self._loop(hub)
        finally:
            saved = hub.close(time.monotonic())
            self.status = hub.status(time.monotonic())
        if not saved:
            raise SonostreamError("A volume could not be saved.")

    def stop(self) -> None:
        """Safe from any thread, and from a signal handler."""
        self.stopping = True

    def close(self) -> None:
        self._closing.close()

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

    def _secure(self, keys: ServerKeys) -> None:
        self._roles = {permit.public: permit.role for permit in keys.clients.values()}
        quiet = logging.getLogger("sonostream.keys")
        quiet.setLevel(logging.ERROR)
        authenticator = ThreadAuthenticator(self._context, log=quiet)
        authenticator.start()
        self._closing.callback(authenticator.stop)
        for socket, domain in ((self._router, "requests"), (self._publisher, "results")):
            authenticator.configure_curve_callback(domain, self)
            socket.zap_domain, socket.curve_server, socket.curve_secretkey = domain.encode(), True, keys.secret.encode()

    def callback(self, domain: str, public_key: bytes) -> bool:
        """Asked by ZeroMQ whether to let a client in."""
        role = self._roles.get(public_key.decode())
        return role is not None and (domain, role) != ("results", "sender")

    def _loop(self, hub: Hub) -> None:
        poller, beat_at, sleep_s = zmq.Poller(), 0.0, 0.0
        poller.register(self._router, zmq.POLLIN)
        poller.register(self._publisher, zmq.POLLIN)
        while not self.stopping:
            ready = dict(poller.poll(round(1000 * sleep_s)))
            if self._publisher in ready:
                self._note_subscriptions()
                beat_at = 0.0
            for _ in range(_MESSAGES_PER_TURN if self._router in ready else 0):
                try:
                    route, *parts = self._router.recv_multipart(zmq.NOBLOCK, copy=False)
                except zmq.Again:
                    break
                # A client chooses its own routing id, so only the key that the handshake proved gives its role.
                role = self._roles[str(parts[0].get("User-Id"))] if self._roles else "operator"
                hub.receive(route.bytes, [part.buffer for part in parts], time.monotonic(), role)
            sleep_s = hub.step(now := time.monotonic())
            if now >= beat_at:
                self.status, beat_at = hub.status(now), now + _HEARTBEAT_S
                self.publish(b"status", encode(self.status))

    def _note_subscriptions(self) -> None:
        while parts := receive_parts(self._publisher):
            notice = bytes(parts[0])
            (self._topics.add if notice[:1] == b"\1" else self._topics.discard)(notice[1:])


def _bind(socket: zmq.Socket, host: str, port: int) -> int:
    try:
        socket.bind(f"tcp://{host}:{port or '*'}")
    except zmq.ZMQError as error:
        cause = zmq.strerror(error.errno or 0)
        raise SonostreamError(
            f"Cannot listen on {host}:{port}: {cause}. If another server runs there, use --port."
        ) from error
    return int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
