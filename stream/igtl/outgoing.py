"""What 3D Slicer is shown, without sockets.

Slicer keeps whatever it was last sent, for ever. So each stream of a case that has ended, or of a server that has
stopped, is overwritten with a blank one.
"""

import re
import time
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.fetal.findings import Detection
from sonostream.engine.registration.result import Registration
from sonostream.engine.volume.dense import Volume
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.framing import NAME_BYTES, Packet
from sonostream.stream.igtl.remote import volume_packet
from sonostream.stream.results import Update

StreamName = tuple[str, str]
"""A message's type and device name."""

VOLUME = ("IMAGE", "BoneVolume")
_VERDICT = ("STRING", "Registration")
_TRANSFORM = ("TRANSFORM", "CtToReference")
_NOTHING = Volume(np.zeros((2, 2, 2), np.float32), np.eye(4))


class SlicerStreams:
    """The latest packet of every stream, so that a client that joins late sees the same as the others.

    offer: sends a packet to every client.
    earlier: streams that an earlier run sent, which start blank.
    """

    def __init__(self, offer: Callable[[Packet], None], earlier: Iterable[StreamName] = ()) -> None:
        self.latest = {name: _blank(name) for name in (VOLUME, _VERDICT, *earlier)}
        self.case = ""
        self._offer = offer

    def follow_case(self, case: str) -> None:
        """Blanks everything if this is another case. "" stands for none."""
        if case == self.case:
            return
        self.case = case
        for name in list(self.latest):
            self._send(_blank(name))

    def note_snapshot(self, name: str) -> None:
        """Notes that one client was sent a volume under this name."""
        self.latest.setdefault(("IMAGE", name), _blank(("IMAGE", name)))

    def show_map(self, update: Update) -> None:
        if update.case != self.case or update.image_to_reference is None:
            return
        map_to_image = np.diag([*update.map_step_px, 1.0, 1.0])
        map_to_image[:2, 3] = update.map_origin_px
        self._send(_image("BoneMap", update.map[None], update.image_to_reference @ map_to_image))

    def show_volume(self, bone: Volume | None) -> None:
        self._send(volume_packet(VOLUME[1], bone or _NOTHING))

    def show_registrations(self, results: Mapping[str, Registration | None]) -> None:
        """Shows each bone's verdict, and its transform while that is trusted. Any other becomes the identity."""
        shown = {}
        for bone, result in results.items():
            transform_name, verdict_name = _bone_streams(bone, others=list(results))
            if result and result.trusted:
                shown[transform_name] = contents.write_transform(np.array(result.ct_to_reference))
                shown[verdict_name] = contents.write_string("trusted")
            elif result:
                shown[verdict_name] = contents.write_string(f"NOT TRUSTED. {' '.join(result.doubts)}")
        for name, content in shown.items():
            self._send_if_new(_packet(name, content))
        for name in list(self.latest):
            if name[0] != "IMAGE" and name not in shown:
                self._send_if_new(_blank(name))

    def show_planes(self, detection: Detection) -> None:
        for key, finding in detection.result.findings.items():
            if view := finding.view:
                normal = np.cross(view.right_mm, view.down_mm)
                matrix = np.eye(4)
                matrix[:3] = np.column_stack(
                    [view.right_mm, view.down_mm, normal / np.linalg.norm(normal), view.corner_mm]
                )
                self._send(_image(key, detection.pictures[key][None], matrix))
            elif ("IMAGE", key) in self.latest:
                self._send(_blank(("IMAGE", key)))

    def _send_if_new(self, packet: Packet) -> None:
        sent = self.latest.get((packet.kind, packet.name))
        if sent is None or sent.content != packet.content:
            self._send(packet)

    def _send(self, packet: Packet) -> None:
        self.latest[packet.kind, packet.name] = packet
        self._offer(packet)


def _bone_streams(bone: str, others: list[str]) -> tuple[StreamName, StreamName]:
    """The names of a bone's transform and verdict. One that is too long, or could be mistaken, ends in its place."""
    if not bone:
        return _TRANSFORM, _VERDICT
    room = NAME_BYTES - len(_VERDICT[1])
    short = re.sub(r"[^A-Za-z0-9_]", "", bone)
    if short != bone or len(short) > room or short == "Ct":
        number = f"-{others.index(bone) + 1}"
        short = short[-(room - len(number)) :] + number
    return ("TRANSFORM", f"{short}ToReference"), ("STRING", f"{short}{_VERDICT[1]}")


def _blank(name: StreamName) -> Packet:
    if name[0] == "STRING":
        return _packet(name, contents.write_string("none"))
    if name[0] == "TRANSFORM":
        return _packet(name, contents.write_transform(np.eye(4)))
    return volume_packet(name[1], _NOTHING)


def _packet(name: StreamName, content: bytes) -> Packet:
    return Packet(*name, content, time.time())


def _image(name: str, voxels: Array, matrix: Matrix) -> Packet:
    return _packet(("IMAGE", name), contents.write_image(voxels, matrix))
