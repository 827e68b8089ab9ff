"""Workers and threads that die are reported and restarted, and Slicer never keeps what is no longer true."""

import contextlib
import socket

import msgpack
import numpy as np
import pytest

from sonostream import Config, Control
from sonostream.engine.registration.result import Registration, Weakest
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.plus_server import PlusServer
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.framing import Packet, Unpacker, pack
from sonostream.stream.igtl.translator import Translator
from sonostream.stream.server import sockets
from sonostream.stream.server.settings import IgtlOut
from sonostream.stream.services.messages import RegistrationReport
from sonostream.stream.services.scanner import Bridge
from sonostream.stream.services.supervisor import Supervisor

from scenes import PATIENCE_S, eventually, free_port, plates, send, small_scan
from wire import TOKEN, ScriptedWorker, Wire, frame_message

TRUSTED = Registration(np.eye(4).tolist(), True, [], 0.1, 1.0, Weakest((1, 0, 0), 1, (1, 0, 0), 1), 2.0, 2.0)
SURFACE = np.random.default_rng(0).random((100, 6), np.float32).tobytes()


def test_a_service_that_keeps_failing_is_restarted_ever_more_slowly():
    supervisor = Supervisor()
    worker = ScriptedWorker()
    supervisor.add("worker", worker, now=0.0)
    restarted_at = []
    for now in np.arange(0, 9, 0.25):
        if not worker.problem:
            restarted_at.append(now)
        worker.problem = "It crashed."
        supervisor.check(now)
    assert np.diff(restarted_at).tolist() == [0.5, 0.75, 1.25, 2.25]
    status = supervisor.status()["worker"]
    assert (status.restarts, status.problem) == (5, "It crashed.")


def report(wire, bone="", **fields):
    bricks = wire.ask("get_bricks")
    surface = wire.ask("get_ct", bone=bone)["ct"]
    told = RegistrationReport(bone, surface, "p", bricks["epoch"], bricks["version"], TRUSTED, **fields)
    wire.workers["registration"].tell(told)
    wire.settle()
    return wire.hub.status(0).registrations[bone]


def test_no_registration_is_shown_while_its_worker_is_down(wire):
    wire.say(frame_message(1))
    wire.ask("load_ct", SURFACE)
    assert report(wire).result.trusted
    wire.workers["registration"].problem = "It was killed."
    wire.hub.heartbeat(1.0)
    status = wire.hub.status(1.0)
    assert status.registration.result is None and "worker stopped" in status.registration.problem
    assert not status.services["registration"].running
    wire.hub.heartbeat(2.0)
    assert wire.hub.status(2.0).services["registration"].running


def test_trust_stays_withdrawn_through_a_reloaded_ct_and_a_resume_until_a_reset(model, tmp_path):
    with Wire(model, tmp_path) as wire:
        wire.say(frame_message(1))
        wire.ask("load_ct", SURFACE)
        assert report(wire, drift="It was bumped.").result.doubts == ["It was bumped."]
        wire.ask("load_ct", SURFACE, bone="femur")
        assert not report(wire, "femur").result.trusted
    with Wire(model, tmp_path, resume=True) as wire:
        wire.ask("load_ct", SURFACE)
        assert not report(wire).result.trusted
        wire.ask("command", action="reset")
        assert wire.hub.status(0).registration.result is None
        wire.say(frame_message(2))
        wire.settle()
        assert report(wire).result.trusted


def test_a_query_whose_worker_dies_is_told_so(wire):
    scan = small_scan()
    placed = scan.voxel_to_reference.ravel().tolist()
    wire.ask("put_volume", scan.voxels.tobytes(), shape=scan.voxels.shape, dtype="uint8", voxel_to_reference=placed)
    wire.say([msgpack.packb({"v": 1, "type": "detect", "id": 99, "token": TOKEN})])
    assert len(wire.workers["fetal"].orders) == 1
    wire.workers["fetal"].problem = "It was killed."
    wire.hub.heartbeat(1.0)
    wire.settle(1.0)
    assert (wire.replies[-1]["id"], wire.replies[-1]["code"]) == (99, "refused")
    assert "detection worker stopped" in wire.replies[-1]["message"]


def test_any_error_in_a_scanners_thread_is_reported_and_it_is_restarted(serving, monkeypatch):
    translate = Translator.translate
    faults = [KeyError("a bug")]

    def failing_once(*arguments):
        if faults:
            raise faults.pop()
        return translate(*arguments)

    monkeypatch.setattr(Translator, "translate", failing_once)
    with contextlib.closing(PlusServer(("127.0.0.1", 0), Config())) as scanner:  # noqa: SIM117
        with serving(scanners=[Bridge(("127.0.0.1", scanner.port), "live", Config())]) as server:
            for frame in plates(2, first=1):
                scanner.wait_for_client()
                scanner.send(frame)
            with Control(server.address) as control:
                eventually(lambda: control.status().probes["live"].compounded)
                service = control.status().services["scanner live"]
    assert service.running and service.restarts == 1 and "a bug" in service.problem


class Slicer:
    """Keeps the last message of each name for ever, and reconnects, as 3D Slicer does."""

    def __init__(self, port):
        self.nodes = {}
        self._port = port
        self._link = None

    def poll(self):
        try:
            if self._link is None:
                self._link = socket.create_connection(("127.0.0.1", self._port), timeout=0.1)
                self._unpacker = Unpacker()
            data = self._link.recv(1 << 22)
        except TimeoutError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
            return
        for packet in self._unpacker.feed(data):
            self.nodes[packet.name] = packet.content

    def shown(self):
        """The names of the nodes that are not blank."""
        self.poll()
        names = set()
        for name, content in self.nodes.items():
            if name == "Registration":
                blank = contents.read_string(content) == "none"
            elif name == "CtToReference":
                blank = np.array_equal(contents.read_transform(content), np.eye(4))
            else:
                blank = name.startswith("ACK_") or not contents.read_image(content).voxels.any()
            if not blank:
                names.add(name)
        return names

    def ask_for_a_snapshot(self):
        command = '<Command Name="GetVolumeReconstructionSnapshot" OutputVolDeviceName="Snap"/>'
        self._link.sendall(pack(Packet("STRING", "CMD_1", contents.write_string(command))))

    def close(self):
        if self._link:
            self._link.close()
        self._link = None


@pytest.mark.parametrize("ending", ["a new case", "a stop", "a new case while its worker is dead"])
def test_slicer_keeps_nothing_of_a_case_that_has_ended(serving, phantom, frames, monkeypatch, ending):
    monkeypatch.setattr(sockets, "_SLICER_GRACE_S", PATIENCE_S)  # Its worker gives way to every other process.
    port = free_port()
    everything = {"BoneVolume", "BoneMap", "Registration", "CtToReference", "Snap"}
    with contextlib.closing(Slicer(port)) as slicer:
        with (
            serving(igtl_out=IgtlOut(("127.0.0.1", port), commands=True)) as server,
            Control(server.address) as control,
        ):
            send(server.address, frames[:100], phantom.config)
            control.load_ct(from_mesh(phantom.mesh))
            eventually(lambda: slicer.shown() == everything - {"Snap"})
            slicer.ask_for_a_snapshot()
            eventually(lambda: slicer.shown() == everything)
            if "dead" in ending:
                server._hub.supervisor._watched["slicer"].service._process.kill()
                eventually(lambda: "signal" in control.status().services["slicer"].problem)
            if "new case" in ending:
                control.new_case()
                eventually(lambda: not slicer.shown())
        eventually(lambda: not slicer.shown())
