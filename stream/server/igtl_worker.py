"""The process that serves results over OpenIGTLink, and takes PLUS's reconstruction commands if allowed."""

import queue
import sys
import time
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.findings import Detection
from sonostream.engine.volume.dense import Volume, assemble
from sonostream.stream.control import Control
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.framing import Packet
from sonostream.stream.igtl.listener import Client, Listener
from sonostream.stream.mirror import BrickMirror
from sonostream.stream.results import Update
from sonostream.stream.server.workers import become_worker
from sonostream.stream.subscriber import Subscriber

_VOLUME_S = 1.0
_FLOOR = 0.1
_NOTHING = Volume(np.zeros((2, 2, 2), np.float32), np.eye(4))


def _image(name: str, voxels: Array, matrix: Matrix) -> Packet:
    return Packet("IMAGE", name, contents.write_image(voxels, matrix), time.time())


def _volume(name: str, volume: Volume) -> Packet:
    """8-bit, where 255 is certainty."""
    return _image(name, (volume.voxels * np.float32(255) + np.float32(0.5)).astype(np.uint8), volume.voxel_to_reference)


class Outlet:
    """Keeps the latest of every stream, so that a client that joins late sees the same as the others."""

    def __init__(self, control: Control, address: tuple[str, int], commands: bool, probe: str | None) -> None:
        self._control, self._commands, self._probe = control, commands, probe
        self._requests: queue.Queue[tuple[Client, Packet]] = queue.Queue(32)
        self._listener = Listener(address, lambda client, packet: self._requests.put((client, packet)))
        self._latest: dict[tuple[str, str], Packet] = {}
        self._mirror, self._case = BrickMirror(_FLOOR), ""
        self._detection: tuple[int, Detection] | None = None

    def run(self, results: Subscriber) -> None:
        due_at, shown = 0.0, self._probe
        while True:
            if client := self._listener.accept():
                due_at = 0.0
                for packet in self._latest.values():
                    client.offer(packet)
            if (update := results.receive(0.05)) and update.probe == (shown or update.probe):
                self._send_map(update)
            while not self._requests.empty():
                self._answer(*self._requests.get())
            if time.monotonic() >= due_at and results.status:
                self._follow_case(results.status.case.id)
                self._send_registration(results)
                shown = self._send_volume() if self._listener.clients else shown
                due_at = time.monotonic() + _VOLUME_S
            if results.detection is not self._detection:
                self._detection = results.detection
                self._send_planes()

    def _send(self, packet: Packet) -> None:
        self._latest[packet.kind, packet.name] = packet
        for client in self._listener.clients:
            client.offer(packet)

    def _follow_case(self, case: str) -> None:
        """Slicer keeps whatever it was last sent, so a new case must overwrite the old one's pictures."""
        for kind, name in list(self._latest) if self._case not in ("", case) else ():
            if kind == "IMAGE":
                self._send(_volume(name, _NOTHING))
        self._case = case

    def _send_map(self, update: Update) -> None:
        if update.image_to_reference is not None:
            to_image = np.diag([*update.map_step_px, 1.0, 1.0])
            to_image[:2, 3] = update.map_origin_px
            self._send(_image("BoneMap", update.map[None], update.image_to_reference @ to_image))

    def _send_volume(self) -> str | None:
        """Returns the probe that it belongs to."""
        try:
            if self._mirror.pull(self._control, self._probe) is not None:
                bone = assemble([self._mirror.bricks()], self._mirror.spacing_mm) if self._mirror.values else _NOTHING
                self._send(_volume("BoneVolume", bone))
        except SonostreamError:  # There is no probe yet, or there are several and none was chosen.
            return self._probe
        return self._mirror.probe

    def _send_registration(self, results: Subscriber) -> None:
        result = results.status.registration.result if results.status and results.status.registration else None
        verdict = (
            "none" if result is None else "trusted" if result.trusted else f"NOT TRUSTED. {' '.join(result.doubts)}"
        )
        packets = [Packet("STRING", "Registration", contents.write_string(verdict), time.time())]
        if result and result.trusted:
            packets.append(
                Packet(
                    "TRANSFORM",
                    "CtToReference",
                    contents.write_transform(np.array(result.ct_to_reference)),
                    time.time(),
                )
            )
        elif ("TRANSFORM", "CtToReference") in self._latest:
            packets.append(Packet("TRANSFORM", "CtToReference", contents.write_transform(np.eye(4)), time.time()))
        for packet in packets:
            if (sent := self._latest.get((packet.kind, packet.name))) is None or sent.content != packet.content:
                self._send(packet)

    def _send_planes(self) -> None:
        for key, finding in self._detection[1].result.findings.items() if self._detection else ():
            if (view := finding.view) and self._detection:
                normal, matrix = np.cross(view.right_mm, view.down_mm), np.eye(4)
                matrix[:3] = np.column_stack(
                    [view.right_mm, view.down_mm, normal / np.linalg.norm(normal), view.corner_mm]
                )
                self._send(_image(key, self._detection[1].pictures[key][None], matrix))
            elif ("IMAGE", key) in self._latest:
                self._send(_volume(key, _NOTHING))

    def _answer(self, client: Client, packet: Packet) -> None:
        old_style = packet.kind == "STRING" and packet.name.startswith("CMD_")
        if not (old_style or packet.kind == "COMMAND"):
            return
        number, name, status = 0, "", "SUCCESS"
        try:
            number, xml = (
                (0, contents.read_string(packet.content)) if old_style else contents.read_command(packet.content)
            )
            command = ElementTree.fromstring(xml).attrib
            message = self._obey(
                name := command.get("Name", ""), command.get("OutputVolDeviceName") or "BoneVolume", client
            )
        except (SonostreamError, *contents.MALFORMED) as error:
            status, message = (
                "FAIL",
                str(error) if isinstance(error, SonostreamError) else "The command is not valid XML.",
            )
        reply = ElementTree.tostring(
            ElementTree.Element("CommandReply", Name=name, Status=status, Message=message)
        ).decode()
        if old_style:
            client.offer(Packet("STRING", f"ACK_{packet.name[4:]}", contents.write_string(reply), time.time()))
        else:
            metadata = {"Status": status, "Message": message} | ({"Error": message} if status == "FAIL" else {})
            client.offer(
                Packet("RTS_COMMAND", packet.name, contents.write_command(number, name, reply), time.time(), metadata)
            )

    def _obey(self, name: str, volume_name: str, client: Client) -> str:
        if not self._commands:
            raise SonostreamError("Commands are off. Start the server with --igtl-commands.")
        control = self._control
        steps = {
            "StartVolumeReconstruction": (control.reset, control.resume),
            "SuspendVolumeReconstruction": (control.pause,),
            "ResumeVolumeReconstruction": (control.resume,),
            "StopVolumeReconstruction": (control.pause,),
            "GetVolumeReconstructionSnapshot": (),
        }
        if name not in steps:
            raise SonostreamError(f"The commands are {', '.join(steps)}.")
        for step in steps[name]:
            step(self._probe)
        if name.startswith(("Stop", "Get")):
            client.offer(_volume(volume_name, control.snapshot("bone", self._probe)))
        return f"{name} is done."


def main(host: str, port: str, commands: str, probe: str) -> None:
    _, server = become_worker()
    with Control(server, timeout_s=30) as control:
        outlet = Outlet(control, (host, int(port)), commands == "yes", probe or None)
        while True:
            with suppress(SonostreamError), Subscriber(server, probe or None) as results:
                outlet.run(results)


if __name__ == "__main__":
    main(*sys.argv[1:])
