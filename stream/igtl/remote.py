"""Answers PLUS's commands, as 3D Slicer's Plus Remote module sends them, without sockets."""

import time
from collections.abc import Mapping
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Volume
from sonostream.stream.control import Control
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.framing import NAME_BYTES, Packet

MAX_SNAPSHOT_NAMES = 32

_DEVICES = {"VirtualVolumeReconstructor": "BoneReconstructor", "VirtualCapture": "CaseRecorder"}
_CHANNEL = "BoneStream"
_LIVE_VOLUME = "BoneVolume"
_NO_CHANGES = "The calibration and the configuration cannot be changed from here. Give them to the server at its start."
_REFUSALS = {
    "UpdateTransform": _NO_CHANGES,
    "SaveConfig": _NO_CHANGES,
    "GetTransform": "Ask PlusServer for transforms. The registration is streamed here as CtToReference.",
    "GetUsParameter": "Ask PlusServer for the scanner's settings.",
    "SetUsParameter": "Ask PlusServer to change the scanner's settings.",
}

Attributes = Mapping[str, str]


class _Outcome(NamedTuple):
    message: str
    volume: Packet | None = None


def volume_packet(name: str, volume: Volume) -> Packet:
    """A bone volume as an 8-bit IMAGE, where 255 is certainty."""
    voxels = (volume.voxels * np.float32(255) + np.float32(0.5)).astype(np.uint8)
    return Packet("IMAGE", name, contents.write_image(voxels, volume.voxel_to_reference), time.time())


class Remote:
    """Gives every command one reply: success, or the reason for its failure.

    allowed: whether commands may act. Without it, only those that list devices succeed.
    snapshots: the names under which volumes have been sent. Slicer keeps them, so a new case must blank them.
    """

    def __init__(self, control: Control, probe: str | None, allowed: bool) -> None:
        self._control = control
        self._probe = probe
        self._allowed = allowed
        self.snapshots: set[str] = set()
        self._volume_name = _LIVE_VOLUME
        self._recording_name = ""
        self._started_recording = False
        self._queries = {"RequestDeviceIds": self._device_ids, "RequestChannelIds": self._channel_ids}
        self._actions = {
            "StartVolumeReconstruction": self._start,
            "SuspendVolumeReconstruction": self._suspend,
            "ResumeVolumeReconstruction": self._resume,
            "StopVolumeReconstruction": self._stop,
            "GetVolumeReconstructionSnapshot": self._snapshot,
            "StartRecording": self._start_recording,
            "StopRecording": self._stop_recording,
            "ReconstructVolume": self._reconstruct,
        }

    def answer(self, packet: Packet) -> list[Packet]:
        """What to send back, in order: any volume, then the reply. A packet that is no command gets nothing."""
        as_string = packet.kind == "STRING" and packet.name.startswith("CMD_")
        if not as_string and packet.kind != "COMMAND":
            return []
        number = 0
        name = ""
        status = "FAIL"
        try:
            if as_string:
                xml = contents.read_string(packet.content)
            else:
                number, xml = contents.read_command(packet.content)
            attributes = ElementTree.fromstring(xml).attrib
        except contents.MALFORMED:
            outcome = _Outcome("The command is not valid XML.")
        else:
            name = attributes.get("Name", "")[:100]
            try:
                outcome = self._obey(name, attributes)
                status = "SUCCESS"
            except SonostreamError as error:
                outcome = _Outcome(str(error))

        element = ElementTree.Element("CommandReply", Name=name, Status=status, Message=outcome.message)
        xml = ElementTree.tostring(element).decode()
        if as_string:
            reply = Packet("STRING", packet.name.replace("CMD_", "ACK_", 1), contents.write_string(xml), time.time())
        else:
            metadata = {"Status": status, "Message": outcome.message}
            if status == "FAIL":
                metadata["Error"] = outcome.message
            reply = Packet("RTS_COMMAND", packet.name, contents.write_command(number, name, xml), time.time(), metadata)
        return [outcome.volume, reply] if outcome.volume else [reply]

    def _obey(self, name: str, attributes: Attributes) -> _Outcome:
        if name in self._queries:
            return self._queries[name](attributes)
        if name in _REFUSALS:
            raise SonostreamError(_REFUSALS[name])
        if name not in self._actions:
            raise SonostreamError(f"The commands are {', '.join([*self._queries, *self._actions])}.")
        if not self._allowed:
            raise SonostreamError("Commands are off. Start the server with --igtl-commands.")
        return self._actions[name](attributes)

    def _device_ids(self, attributes: Attributes) -> _Outcome:
        """Plus Remote reads the message as a list, split at commas."""
        wanted = attributes.get("DeviceType")
        return _Outcome(",".join(device for kind, device in _DEVICES.items() if not wanted or kind == wanted))

    def _channel_ids(self, attributes: Attributes) -> _Outcome:
        return _Outcome(_CHANNEL)

    def _start(self, attributes: Attributes) -> _Outcome:
        self._control.reset(self._probe)
        self._control.resume(self._probe)
        self._volume_name = attributes.get("OutputVolDeviceName") or _LIVE_VOLUME
        return _Outcome("The volume has started again.")

    def _suspend(self, attributes: Attributes) -> _Outcome:
        self._control.pause(self._probe)
        return _Outcome("Compounding is paused.")

    def _resume(self, attributes: Attributes) -> _Outcome:
        self._control.resume(self._probe)
        return _Outcome("Compounding has resumed.")

    def _stop(self, attributes: Attributes) -> _Outcome:
        self._control.pause(self._probe)
        return self._snapshot(attributes)

    def _snapshot(self, attributes: Attributes) -> _Outcome:
        wanted = attributes.get("OutputVolDeviceName") or self._volume_name
        name = wanted.encode()[:NAME_BYTES].decode(errors="ignore")
        if name not in self.snapshots and len(self.snapshots) >= MAX_SNAPSHOT_NAMES:
            raise SonostreamError(f"Volumes have been sent under {MAX_SNAPSHOT_NAMES} names. Use one of them again.")
        packet = volume_packet(name, self._control.snapshot("bone", self._probe))
        self.snapshots.add(name)
        return _Outcome(f"The bone volume was sent as {name}.", packet)

    def _start_recording(self, attributes: Attributes) -> _Outcome:
        if not self._is_recording():
            self._control.record(True)
            self._started_recording = True
        self._recording_name = _file_name(attributes.get("OutputFilename", "")) or _CHANNEL
        return _Outcome("The frames are being recorded in the case's folder.")

    def _stop_recording(self, attributes: Attributes) -> _Outcome:
        """Plus Remote takes what follows the message's last slash as the name to ask for later."""
        if not self._recording_name:
            raise SonostreamError("No recording was started from here.")
        if self._started_recording:  # One that the operator began goes on.
            self._control.record(False)
            self._started_recording = False
        return _Outcome(f"The frames are in the case's own recording, known here as /{self._recording_name}")

    def _reconstruct(self, attributes: Attributes) -> _Outcome:
        """What was just recorded has been compounded already, so the live volume holds it."""
        if not self._recording_name or _file_name(attributes.get("InputSeqFilename", "")) != self._recording_name:
            raise SonostreamError("Files are not read from here. Use `sonostream reconstruct`.")
        return self._snapshot(attributes)

    def _is_recording(self) -> bool:
        return bool(self._control.status().case.recording)


def _file_name(path: str) -> str:
    """A label for a recording. It is never used as a path."""
    return path.replace("\\", "/").rpartition("/")[2][:200]
