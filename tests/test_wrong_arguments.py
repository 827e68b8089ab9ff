"""A call or a command says what it wanted when it is given the wrong kind of thing."""

from pathlib import Path

import numpy as np
import pytest

import sonostream as api

PIXELS = np.zeros((64, 64), np.uint8)
VOLUME = api.Volume(np.zeros((4, 4, 4), np.float32), np.eye(4))


def write_pixels():
    with api.SequenceWriter("copy.mha") as writer:
        writer.write(PIXELS)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: api.Pipeline("probe.toml"), "a Config, as read_config gives, but got the text 'probe.toml'"),
        (lambda: api.Pipeline(Path("probe.toml")), "a Config, as read_config gives, but got the path probe.toml"),
        (lambda: api.Pipeline(model="paper").process(PIXELS), "a Frame.*of type ndarray"),
        (lambda: api.Pipeline(model="paper").handle(PIXELS), "a Frame, a Scan or a Pose"),
        (lambda: api.Frame(PIXELS.tolist()), "pixels as a NumPy array, but got a value of type list"),
        (lambda: api.Frame(PIXELS, bone_map=PIXELS.tolist()), "bone map as a NumPy array"),
        (lambda: api.Frame(PIXELS, np.eye(4)), "transforms by name"),
        (lambda: api.Pose(np.eye(4), 0.0), "transforms by name"),
        (lambda: api.Scan("head.nii.gz"), "read_scan"),
        (lambda: api.Volume("bone.nrrd", np.eye(4)), "voxels as a NumPy array"),
        (lambda: api.placed_scan("head.nii.gz", "+y"), "read_scan"),
        (lambda: api.ridge_surface("bone.nrrd"), "read_volume"),
        (lambda: api.with_poses("sweep.mp4", "poses.csv"), "open_sweep"),
        (lambda: api.write_volume(VOLUME, "bone.nrrd"), "path first"),
        (lambda: api.write_volume("bone.nrrd", VOLUME.voxels), "a Volume"),
        (lambda: api.write_mesh("bone.stl", VOLUME), "ridge_surface"),
        (lambda: api.write_transform(np.eye(4), "ct.tfm"), "path first"),
        (lambda: api.write_transform("ct.tfm", VOLUME), "ct_to_reference"),
        (lambda: api.detect("head.nii.gz"), "read_scan"),
        (lambda: api.measure_plane("plane.png", 0.1), "pixels as a NumPy array"),
        (write_pixels, "a Frame or a Scan"),
    ],
)
def test_the_wrong_kind_of_argument_is_refused_with_what_to_give(call, reason, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(api.SonostreamError, match=reason):
        call()
    assert not list(tmp_path.iterdir())


def test_a_server_is_not_sent_the_name_of_a_file(address):
    with pytest.raises(api.SonostreamError, match="read_config"):
        api.Sender("probe.toml", address)
    with api.Sender(server=address) as sender, pytest.raises(api.SonostreamError, match="a Frame"):
        sender.send(PIXELS)
    with api.Control(address) as control:
        readers = {
            "read_ct": control.load_ct,
            "read_scan": control.send_volume,
            "read_plan": control.load_plan,
            "read_landmarks": control.load_landmarks,
        }
        for reader, call in readers.items():
            with pytest.raises(api.SonostreamError, match=reader):
                call("file.json")


def test_a_configuration_in_the_place_of_a_sweep_is_named(cli, tmp_path):
    (tmp_path / "plus.xml").write_text("<PlusConfiguration/>")
    forgotten = cli("reconstruct", "sweep.mha", "plus.xml", "-o", "bone.nrrd", fails=True)
    assert "plus.xml is a configuration. Put --config before it." in forgotten
    swapped = cli("reconstruct", "plus.xml", "--config", "sweep.mha", "-o", "bone.nrrd", fails=True)
    assert "plus.xml is a configuration, not a sweep." in swapped


def test_a_saved_volume_in_the_place_of_a_sweep_or_a_plan_is_questioned(tmp_path):
    api.write_volume(path := tmp_path / "bone.nrrd", VOLUME)
    with pytest.raises(api.SonostreamError, match="It may be a volume"):
        api.open_sweep(path)
    (plan := tmp_path / "plan.mrk.json").write_bytes(b"\x81\x8d\x00")
    with pytest.raises(api.SonostreamError, match="Is it the right file"):
        api.read_plan(plan)
