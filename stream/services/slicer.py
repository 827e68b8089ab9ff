"""The process that serves results to 3D Slicer over OpenIGTLink, and takes PLUS's commands if that is allowed."""

import os
import queue
import threading
import time
from contextlib import suppress

from sonostream.engine.errors import SonostreamError
from sonostream.engine.state import pack_state, unpack_state
from sonostream.engine.volume.boxes import main_box
from sonostream.stream.account import account_folder
from sonostream.stream.connection import NoServerError
from sonostream.stream.control import Control
from sonostream.stream.igtl.framing import Packet
from sonostream.stream.igtl.listener import Client, Listener
from sonostream.stream.igtl.outgoing import SlicerStreams, StreamName
from sonostream.stream.igtl.remote import Remote
from sonostream.stream.mirror import BrickMirror
from sonostream.stream.protocol import Status
from sonostream.stream.results import NumberedDetection
from sonostream.stream.server.settings import IgtlOut
from sonostream.stream.services.processes import Post, run_worker
from sonostream.stream.storage import disk
from sonostream.stream.subscriber import Subscriber

_VOLUME_S = 1.0
_POLL_S = 0.05
_FLOOR = 0.1
_LAST_WORD_S = 1.0
_READING_S = 0.2


class SentNames:
    """The names of the streams that were ever sent from one port, kept so that a later run can blank them."""

    def __init__(self, port: int) -> None:
        self.names: list[StreamName] = []
        self._file_name = f"slicer-{port}.streams"
        with suppress(SonostreamError):
            (content,) = disk.read_blocks(account_folder() / self._file_name, count=1)
            self.names = unpack_state(content, list[StreamName])

    def add(self, name: StreamName) -> None:
        if name not in self.names:
            self.names = [*self.names[-255:], name]
            with suppress(SonostreamError, OSError):
                disk.replace_blocks(account_folder() / self._file_name, [pack_state(self.names)])


class SlicerOutlet:
    """Follows the server's case, and keeps Slicer's streams equal to it."""

    def __init__(self, control: Control, settings: IgtlOut) -> None:
        self._control = control
        self._wanted_probe = settings.probe
        self._probe = settings.probe
        self._commands: queue.Queue[tuple[Client, Packet]] = queue.Queue(32)
        self._listener = Listener(settings.address, lambda client, packet: self._commands.put((client, packet)))
        self._remote = Remote(control, settings.probe, settings.commands)
        self._sent_names = SentNames(self._listener.port)
        self._streams = SlicerStreams(self._offer, self._sent_names.names)
        self._mirror = BrickMirror(_FLOOR)
        self._status: Status | None = None
        self._detection: NumberedDetection | None = None
        self._volume_due_at = 0.0
        self._sending = threading.Lock()  # Once `say_goodbye` has it, nothing more is sent.

    def step(self, results: Subscriber) -> None:
        """Passes on whatever has come, waiting briefly for something."""
        update = results.receive(_POLL_S)
        if results.case != self._streams.case or results.status is None:
            self._follow(self._control.status())
        elif results.status is not self._status:
            self._follow(results.status)
        if client := self._listener.accept():
            self._greet(client)
        if update and update.probe == (self._probe or update.probe):
            self._streams.show_map(update)
        while not self._commands.empty():
            self._obey(*self._commands.get())
        if self._listener.clients and time.monotonic() >= self._volume_due_at:
            self._show_volume()
        if results.detection is not self._detection and results.case == self._streams.case:
            self._detection = results.detection
            if results.detection:
                self._streams.show_planes(results.detection.detection)

    def lose_server(self) -> None:
        """Nothing vouches for the registration while the server is silent."""
        self._streams.show_registrations({})

    def say_goodbye(self) -> None:
        """Blanks every stream, as the process ends. It runs on another thread."""
        self._sending.acquire()
        last_word = SlicerStreams(lambda packet: None, list(self._streams.latest))
        clients = list(self._listener.clients)
        for client in clients:
            for packet in last_word.latest.values():
                client.offer(packet)
        threading.Timer(_LAST_WORD_S, os._exit, [0]).start()  # A client that does not read must not keep the port.
        for client in clients:
            client.drain()
        if clients:
            time.sleep(_READING_S)  # A reset can discard what a client has not read yet.

    def _follow(self, status: Status) -> None:
        self._status = status
        if status.case.id != self._streams.case:
            self._streams.follow_case(status.case.id)
            self._probe = self._wanted_probe
            self._mirror = BrickMirror(_FLOOR)
            self._remote.snapshots.clear()
        live = status.registration
        if live and self._probe is None and live.result:
            self._probe = live.probe
        results = {bone: own.result if own.probe == self._probe else None for bone, own in status.registrations.items()}
        self._streams.show_registrations(results)

    def _greet(self, client: Client) -> None:
        """Brings the streams up to date first, so that the client is not sent a blank one needlessly."""
        client.reset_if_killed()
        self._listener.clients.remove(client)
        try:
            self._follow(self._control.status())
            self._show_volume()
            with suppress(SonostreamError):
                self._streams.show_map(self._control.latest(self._probe))
            with suppress(SonostreamError):
                self._streams.show_planes(self._control.findings().detection)
        finally:
            self._listener.clients.append(client)
            with self._sending:
                for packet in self._streams.latest.values():
                    client.offer(packet)

    def _show_volume(self) -> None:
        mirror = self._mirror
        self._volume_due_at = time.monotonic() + _VOLUME_S
        counts = self._status.probes.get(self._probe or "") if self._status else None
        if not (counts and counts.compounded):  # Until it shows a volume, any probe may be the one.
            self._probe = self._wanted_probe
        try:
            changed = mirror.pull(self._control, self._probe, self._streams.case)
        except NoServerError:
            raise
        except SonostreamError:  # There is no probe yet, there are several and none was chosen, or the case has ended.
            return
        self._probe = mirror.probe
        if changed is not None:
            self._streams.show_volume(main_box(lambda _: mirror.channel(), "bone") if mirror.values else None)

    def _obey(self, client: Client, packet: Packet) -> None:
        replies = self._remote.answer(packet)
        for name in self._remote.snapshots:
            self._streams.note_snapshot(name)
            self._sent_names.add(("IMAGE", name))
        with self._sending:
            for reply in replies:
                client.offer(reply)

    def _offer(self, packet: Packet) -> None:
        self._sent_names.add((packet.kind, packet.name))
        with self._sending:
            for client in self._listener.clients:
                client.offer(packet)


def main() -> None:
    post = Post(IgtlOut)
    with (
        Control(post.server, timeout_s=5) as control,
        Subscriber(post.server, post.setup.probe, patience_s=60) as results,
    ):
        outlet = SlicerOutlet(control, post.setup)
        post.before_ending = outlet.say_goodbye
        while True:
            try:
                outlet.step(results)
            except NoServerError:
                outlet.lose_server()


if __name__ == "__main__":
    run_worker(main)
