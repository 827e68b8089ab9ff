"""An OpenIGTLink server socket. Each client has a thread for each direction, so none can stall another."""

import itertools
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sonostream.engine.errors import SonostreamError
from sonostream.stream.igtl.contents import write_status
from sonostream.stream.igtl.framing import LostPlaceError, Packet, Unpacker, pack

MAX_CLIENTS = 8
MAX_WAITING = 1024

OnPacket = Callable[["Client", Packet], None]


def bind(address: tuple[str, int]) -> socket.socket:
    """A listening socket, or an error that says why there can be none."""
    try:
        return socket.create_server(address)
    except OSError as error:
        raise SonostreamError(f"Cannot serve OpenIGTLink at {address[0]}:{address[1]}: {error.strerror}.") from error


def _is_reply(packet: Packet) -> bool:
    if packet.kind == "STRING":
        return packet.name.startswith("ACK_")
    return packet.kind == "RTS_COMMAND"


class Client:
    """One connected program. version: the highest header version that it has sent, which is what it is sent."""

    def __init__(self, link: socket.socket, on_packet: OnPacket) -> None:
        self.version = 1
        self.open = True
        self._link = link
        self._on_packet = on_packet
        self._waiting: dict[tuple[str, str] | int, Packet] = {}
        self._reply_numbers = itertools.count()
        self._changed = threading.Condition()
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True).start()

    def offer(self, packet: Packet) -> None:
        """Queue a packet, without waiting.

        One that has not gone yet gives way to the next of the same type and name, but every reply to a command is
        sent. A client that goes on asking and never reads is closed.
        """
        with self._changed:
            key = next(self._reply_numbers) if _is_reply(packet) else (packet.kind, packet.name)
            self._waiting[key] = packet
            self._changed.notify_all()
            if len(self._waiting) > MAX_WAITING:
                self.close()

    def reset_if_killed(self) -> None:
        """Have the system reset the connection when this process ends. Some clients reconnect only after an error."""
        linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
        with suppress(OSError):
            self._link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    def drain(self) -> None:
        """Wait until everything offered has gone, or the client has."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting and self.open))

    def close(self) -> None:
        with self._changed:
            self.open = False
            self._changed.notify_all()
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)
        self._link.close()

    def _read(self) -> None:
        unpacker = Unpacker()
        with suppress(OSError, LostPlaceError):
            while data := self._link.recv(1 << 16):
                for packet in unpacker.feed(data):
                    self.version = max(self.version, packet.version)
                    if packet.kind == "GET_STATUS":
                        self.offer(Packet("STATUS", packet.name, write_status()))
                    else:
                        self._on_packet(self, packet)
        self.close()

    def _write(self) -> None:
        with suppress(OSError):
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or not self.open)
                    if not self.open:
                        return
                    key, packet = next(iter(self._waiting.items()))
                self._link.sendall(pack(replace(packet, version=self.version)))
                with self._changed:
                    latest = self._waiting.pop(key)
                    if latest is not packet:
                        self._waiting[key] = latest  # Its successor goes to the back, so that no stream starves.
                    self._changed.notify_all()
        self.close()


class Listener:
    """Accepts clients. on_packet: is given what they send, on each client's own thread."""

    def __init__(self, address: tuple[str, int], on_packet: OnPacket = lambda client, packet: None) -> None:
        self._socket = bind(address)
        self._on_packet = on_packet
        self.port: int = self._socket.getsockname()[1]
        self.clients: list[Client] = []

    def accept(self, timeout_s: float = 0) -> Client | None:
        """A new client, if one is waiting. It also forgets those that have left."""
        self.clients = [client for client in self.clients if client.open]
        self._socket.settimeout(timeout_s)
        try:
            link, _ = self._socket.accept()
        except (BlockingIOError, TimeoutError, ConnectionError):
            return None
        if len(self.clients) >= MAX_CLIENTS:
            link.close()
            return None
        link.settimeout(None)
        client = Client(link, self._on_packet)
        self.clients.append(client)
        return client

    def close(self) -> None:
        self._socket.close()
        for client in self.clients:
            client.close()
