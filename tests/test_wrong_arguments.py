"""The Python API says what it wanted when it is given a file's name, or another kind of thing."""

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
