"""Registration through the commands and a real server, from rendered images."""

import json
from dataclasses import replace

import numpy as np
import pytest

from sonostream import Control, Sender, SonostreamError, Volume, write_volume
from sonostream.clients.sources import OpenedSweep
from sonostream.engine.registration.poses import mean_shift_mm, translation
from sonostream.engine.registration.surfaces import Surface, from_mesh
from sonostream.simulators.bone.ct import solid
from sonostream.stream import protocol
from sonostream.stream.formats.geometry.transform_files import read_transform

from scenes import eventually, plates

BUMP = translation(np.array([3.0, 4, 0]))


def moved(frames, move, later_s):
    return [
        replace(
            frame,
            transforms={"ProbeToReference": move @ frame.transforms["ProbeToReference"]},
            time_s=frame.time_s + later_s,
        )
        for frame in frames
    ]


def send(sender, frames):
    for frame in frames:
        sender.send(frame)
    sender.flush()


def settled(control, name=""):
    return eventually(lambda: (live := control.status().registrations[name]).current and live.result and live)


def error_mm(matrix, truth, phantom):
    return mean_shift_mm(np.array(matrix), truth, phantom.mesh.vertices)


@pytest.fixture(scope="module")
def labels(phantom, tmp_path_factory):
    """The phantom's two vertebrae as labels 1 and 2, cut apart at their middle."""
    inside = solid(phantom.mesh, 1.0)
    voxels = inside.voxels.copy()
    voxels[len(voxels) // 2 :] *= 2
    write_volume(path := tmp_path_factory.mktemp("ct") / "labels.nrrd", Volume(voxels, inside.voxel_to_reference))
    return path


def test_a_recordings_unanswered_doubt_withholds_trust(cli, recording, labels, monkeypatch):
    monkeypatch.setattr(OpenedSweep, "doubt", "A landmark was 4.0 mm off.")
    result = json.loads(cli("register", recording[0], labels, "--config", recording[1], "--json"))
    assert not result["trusted"] and result["doubts"] == ["A landmark was 4.0 mm off."]


def test_a_sweep_registers_bone_by_bone_and_saves_each_transform(cli, recording, labels, phantom, tmp_path):
    printed = cli("register", recording[0], labels, "--config", recording[1], "--each-bone", "-o", "poses", "--json")
    bones = json.loads(printed)["bones"]
    assert list(bones) == ["1", "2"]
    for name, result in bones.items():
        assert result["trusted"] and result["checks"]["not_made"] == []
        assert error_mm(result["ct_to_reference"], np.eye(4), phantom) < 1.5
        assert np.allclose(read_transform(tmp_path / "poses" / f"{name}.tfm"), result["ct_to_reference"])


def test_a_bump_in_a_pause_withdraws_trust_until_only_the_later_frames_are_kept(serving, phantom, frames):
    surface = from_mesh(phantom.mesh)
    with (
        serving() as server,
        Control(server.address) as control,
        Sender(phantom.config, server.address, source="replay") as sender,
    ):
        control.load_ct(surface)
        send(sender, frames)
        assert settled(control).result.trusted
        with pytest.raises(SonostreamError, match="No bump"):
            control.keep_since_bump()
        control.pause()
        send(sender, moved(frames[20:50], BUMP, 60))
        eventually(lambda: not control.status().registration.result.trusted)
        control.load_ct(surface)
        assert settled(control).result.doubts[0].startswith("The reference marker")
    with serving(resume=True) as server, Control(server.address) as control:
        assert not settled(control).result.trusted
        with Sender(phantom.config, server.address, source="replay") as sender:
            control.resume()
            send(sender, moved(frames, BUMP, 120))
            assert not settled(control).result.trusted
            control.keep_since_bump()
            result = settled(control).result
        assert result.trusted and error_mm(result.ct_to_reference, BUMP, phantom) < 1


def test_a_recording_registers_from_the_frames_that_were_kept_since_a_bump(
    cli, address, phantom, frames, recording, tmp_path
):
    with Control(address) as control, Sender(phantom.config, address, source="replay") as sender:
        control.load_ct(from_mesh(phantom.mesh))
        control.record()
        send(sender, frames)
        assert settled(control).result.trusted
        send(sender, moved(frames, BUMP, 60))
        eventually(lambda: not control.status().registration.result.trusted)
        control.keep_since_bump()
        control.record(False)
    (path,) = tmp_path.rglob("*.mcap")
    result = json.loads(cli("register", path, recording[3], "--json"))
    assert result["trusted"] and error_mm(result["ct_to_reference"], BUMP, phantom) < 1


def test_a_locked_result_stays_and_is_saved_but_a_bump_still_withdraws_trust(cli, address, phantom, frames, tmp_path):
    with Control(address) as control, Sender(phantom.config, address, source="replay") as sender:
        control.load_ct(from_mesh(phantom.mesh), target_mm=(0, 58, 0))
        with pytest.raises(SonostreamError, match="no trusted registration"):
            control.lock_registration()
        send(sender, frames[:110])
        locked = settled(control).result
        control.lock_registration()
        send(sender, frames[110:])
        shown = json.loads(cli("register", "--current", "-o", "ct.tfm", "--json", "--server", address))
        assert shown["locked"] and shown["age_s"] > 0 and shown["target_mm"] == [0, 58, 0]
        assert np.allclose(read_transform(tmp_path / "ct.tfm"), locked.ct_to_reference)
        control.lock_registration(False)
        assert settled(control).result.ct_to_reference != locked.ct_to_reference
        control.lock_registration()
        send(sender, moved(frames[20:50], BUMP, 60))
        eventually(lambda: not control.status().registration.result.trusted)


def test_each_bone_has_its_own_live_result(cli, address, labels, phantom, frames):
    with Control(address) as control, Sender(phantom.config, address, source="replay") as sender:
        send(sender, frames)
        bones = json.loads(cli("register", labels, "--each-bone", "--json", "--server", address))["bones"]
        assert [bone["trusted"] for bone in bones.values()] == [True, True]
        assert list(control.status().registrations) == ["1", "2"]
        assert control.ct("1")[:, 2].mean() < 0 < control.ct("2")[:, 2].mean()


def test_a_ct_keeps_its_probe_through_a_reset(address, phantom):
    with Control(address) as control, Sender(None, address, "first") as first, Sender(None, address, "other") as other:
        control.load_ct(from_mesh(phantom.mesh))
        send(first, plates(3))
        eventually(lambda: control.status().registration.probe == "first")
        send(other, plates(3, first=20))
        control.reset("first")
        assert control.status().registration.probe == "first"


def test_a_plan_that_does_not_match_its_points_is_refused(address, phantom):
    surface = Surface.of_bones({"one": from_mesh(phantom.mesh)})
    with Control(address) as control:
        request = protocol.LoadCt(plan=surface.plan(), case=control.join_case())
        with pytest.raises(SonostreamError, match="do not add up"):
            control.request(request, protocol.Done, surface.rows()[:-1])
        with pytest.raises(SonostreamError, match="does not name its bones"):
            control.load_ct(from_mesh(phantom.mesh), each_bone=True)
