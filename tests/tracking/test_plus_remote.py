"""The commands of 3D Slicer's Plus Remote module, against a real server."""

from xml.etree import ElementTree

import pytest

from sonostream import Control, Sender
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.framing import Packet
from sonostream.stream.igtl.remote import MAX_SNAPSHOT_NAMES, Remote

from scenes import plate_frame


@pytest.fixture
def control(serving):
    with serving(record=True) as server, Control(server.address) as control:
        with Sender(server=server.address) as sender:
            sender.send(plate_frame())
        yield control


def ask(remote, name, **attributes):
    """The reply's metadata, and any volume."""
    xml = ElementTree.tostring(ElementTree.Element("Command", Name=name, **attributes)).decode()
    *volumes, reply = remote.answer(Packet("COMMAND", "", contents.write_command(7, name, xml), version=2))
    number, answer = contents.read_command(reply.content)
    assert (reply.kind, number) == ("RTS_COMMAND", 7)
    assert ElementTree.fromstring(answer).get("Message") == reply.metadata["Message"]
    return reply.metadata, volumes


def test_devices_are_listed_by_type_even_while_commands_are_off(control):
    remote = Remote(control, None, allowed=False)
    assert ask(remote, "RequestDeviceIds")[0] == {"Status": "SUCCESS", "Message": "BoneReconstructor,CaseRecorder"}
    assert ask(remote, "RequestDeviceIds", DeviceType="VirtualCapture")[0]["Message"] == "CaseRecorder"
    assert ask(remote, "RequestDeviceIds", DeviceType="VirtualVolumeReconstructor")[0]["Message"] == "BoneReconstructor"
    for name in ("StartVolumeReconstruction", "GetVolumeReconstructionSnapshot", "StartRecording"):
        reply, volumes = ask(remote, name)
        assert "Commands are off" in reply["Error"]
        assert not volumes
    assert control.status().probes["live"].compounded == 1


def test_a_live_reconstruction_is_driven_and_its_snapshots_are_remembered(control):
    remote = Remote(control, None, allowed=True)
    _, (volume,) = ask(remote, "StopVolumeReconstruction", OutputVolDeviceName="LiveReconstructionVolume")
    assert contents.read_image(volume.content).voxels.max() > 200
    assert control.status().details["live"].paused
    assert remote.snapshots == {volume.name} == {"LiveReconstructionVo"}
    assert ask(remote, "StartVolumeReconstruction")[0]["Status"] == "SUCCESS"
    status = control.status()
    assert not status.details["live"].paused
    assert not status.probes["live"].compounded


def test_the_number_of_snapshot_names_is_bounded(control):
    remote = Remote(control, None, allowed=True)
    remote.snapshots.update(map(str, range(MAX_SNAPSHOT_NAMES)))
    assert "Use one of them" in ask(remote, "GetVolumeReconstructionSnapshot", OutputVolDeviceName="New")[0]["Error"]
    assert ask(remote, "GetVolumeReconstructionSnapshot", OutputVolDeviceName="3")[1]


@pytest.mark.parametrize("operator_records", [True, False])
def test_a_scout_scan_gives_the_volume_and_leaves_the_recording_as_it_was(control, operator_records):
    control.record(operator_records)
    remote = Remote(control, None, allowed=True)
    assert ask(remote, "StartRecording", OutputFilename="C:\\data\\Scout.mha")[0]["Status"] == "SUCCESS"
    assert control.status().case.recording
    name = ask(remote, "StopRecording")[0]["Message"].rpartition("/")[2]
    assert control.status().case.recording == operator_records
    _, (volume,) = ask(remote, "ReconstructVolume", InputSeqFilename=name, OutputVolDeviceName="ScoutScan")
    assert (name, volume.name) == ("Scout.mha", "ScoutScan")
    assert "Files are not read" in ask(remote, "ReconstructVolume", InputSeqFilename="Other.mha")[0]["Error"]


def test_what_cannot_be_done_is_answered_with_the_reason(control):
    remote = Remote(control, None, allowed=True)
    assert "cannot be changed" in ask(remote, "UpdateTransform", TransformName="ImageToProbe")[0]["Error"]
    assert "cannot be changed" in ask(remote, "SaveConfig", Filename="x.xml")[0]["Error"]
    assert "The commands are" in ask(remote, "Dance")[0]["Error"]
    (reply,) = remote.answer(Packet("STRING", "CMD_12", contents.write_string("<Command")))
    assert reply.name == "ACK_12"
    assert "not valid XML" in contents.read_string(reply.content)
    assert remote.answer(Packet("STRING", "Greeting", contents.write_string("Hello"))) == []
