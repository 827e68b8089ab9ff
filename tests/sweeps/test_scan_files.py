"""Sequences of tracked 3-D images, and single untracked ones."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from sonostream import SequenceWriter, SonostreamError, Volume, open_sweep, read_volume, with_poses, write_volume
from sonostream.clients.cli.main import app
from sonostream.engine.events import Drop, Frame, Scan
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.formats.sweeps.opening import holds_volumes
from sonostream.stream.formats.volumes.scans import read_scans

from exports import pose_rows, write_table
from scenes import SCALE, plate_image

VOXELS = np.random.default_rng(0).integers(0, 255, (3, 9, 20, 30), np.uint8)
POSES = [rigid((0, 0, 0), (100, 50, 6 * n)) for n in range(3)]
CALIBRATION = np.diag([0.2, 0.2, 0.5, 1])


def write_scans(path, voxels=VOXELS, tracked=True, **options):
    with SequenceWriter(path, **options) as writer:
        for n, own in enumerate(voxels):
            transforms = {"ImageToProbe": CALIBRATION, "ProbeToReference": POSES[n]} if tracked else {}
            writer.write(Scan(Volume(own, np.eye(4)), transforms, time_s=1 + n / 4))
    return path


def voxels_of(sweep):
    return np.array([scan.volume.voxels for scan in sweep.scans()])


@pytest.fixture
def run(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line):
        capsys.readouterr()
        app(line.split(), standalone_mode=False)
        return capsys.readouterr().out

    return call


def bone_centre_mm(path):
    volume = read_volume(path)
    indices = np.argwhere(volume.voxels > 0.5)[:, ::-1]
    return volume.voxel_to_reference[:3] @ [*indices.mean(axis=0), 1]


@pytest.mark.parametrize("name", ["s.igs.mha", "s.mhd", "s.nrrd"])
@pytest.mark.parametrize("compress", [True, False])
def test_scans_round_trip(tmp_path, name, compress):
    path = write_scans(tmp_path / name, compress=compress)
    sweep = open_sweep(path)
    assert not holds_volumes(path)
    assert np.array_equal(voxels_of(sweep), VOXELS)
    assert [scan.time_s for scan in sweep.scans()] == [1, 1.25, 1.5]
    assert np.array_equal([scan.transforms["ProbeToReference"] for scan in sweep.scans()], POSES)
    with pytest.raises(SonostreamError, match="holds 3-D images"):
        list(sweep)


@pytest.mark.parametrize(
    ("letters", "flipped"),
    [("MFA", ()), ("MF", ()), ("MFD", (1,)), ("UFA", (3,)), ("UF", (1, 3)), ("MN", (1, 2)), ("UN", (2, 3))],
)
def test_each_stored_orientation_gives_the_same_scans(tmp_path, letters, flipped):
    path = write_scans(tmp_path / "s.mha", orientation=letters)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), np.flip(VOXELS, flipped))
    assert np.array_equal(voxels_of(open_sweep(path)), VOXELS)


def test_an_invalid_scan_is_dropped_and_a_cut_file_gives_its_whole_scans(tmp_path):
    path = write_scans(tmp_path / "s.mha", compress=False)
    path.write_bytes(path.read_bytes().replace(b"0000_ImageStatus = OK", b"0000_ImageStatus = INVALID")[:-100])
    sweep = open_sweep(path)
    dropped, kept = sweep.scans()
    assert isinstance(dropped, Drop)
    assert np.array_equal(kept.volume.voxels, VOXELS[1])
    assert "only 2 of its 3" in sweep.warning


def test_untracked_scans_are_volumes_until_they_have_poses(tmp_path):
    path = write_scans(tmp_path / "s.mha", tracked=False)
    assert holds_volumes(path)
    with pytest.raises(SonostreamError, match="--poses"):
        open_sweep(path)
    slower = write_table(tmp_path / "p.csv", *pose_rows(POSES, "matrix"), time=[1, 1.5, 2])
    sweep = with_poses(open_sweep(path, as_frames=True), slower)
    assert np.array_equal(voxels_of(sweep), VOXELS)
    assert [scan.transforms["ProbeToReference"][2, 3] for scan in sweep.scans()] == pytest.approx([0, 3, 6])


def test_tracked_scans_can_still_be_read_as_volumes(tmp_path):
    assert np.array_equal([scan.voxels for scan in read_scans(write_scans(tmp_path / "s.mha"), [0.8])], VOXELS)


def test_a_sequence_refuses_a_scan_whose_place_it_would_lose(tmp_path):
    with pytest.raises(SonostreamError, match="in its transforms"), SequenceWriter(tmp_path / "s.mha") as writer:
        writer.write(Scan(Volume(VOXELS[0], CALIBRATION)))


def test_the_commands_take_tracked_scans(run):
    write_scans("s.igs.mha", [np.array([plate_image(20, 12 * n + z) for z in range(12)]) for n in range(3)])
    facts = json.loads(run("info s.igs.mha --json"))
    assert (facts["size_px"], facts["frames"], facts["ready"]) == ([160, 200, 12], 3, True)
    assert json.loads(run("check s.igs.mha --json"))["frames"] == {"usable": 3}
    run("convert s.igs.mha -o copy.nrrd")
    assert json.loads(run("reconstruct copy.nrrd -o v.nrrd --json"))["compounded"] == 3
    assert bone_centre_mm("v.nrrd") == pytest.approx((116, 70, 8.75), abs=0.8)
    run("bone s.igs.mha -o maps.mha")
    rows = voxels_of(open_sweep("maps.mha")).mean(axis=3).argmax(axis=2)
    assert rows == pytest.approx(np.full((3, 12), 100), abs=3)


@pytest.mark.parametrize(("beam", "centre_mm"), [("+y", (26, 40, 35.75)), ("-x", (29.8, 36, 35.75))])
def test_one_untracked_volume_needs_its_beam(run, beam, centre_mm):
    voxels = np.array([plate_image(20, z) for z in range(24)])
    if beam == "-x":
        voxels = voxels.transpose(0, 2, 1)[:, :, ::-1].copy()
    for name in ("a.nrrd", "a.mha", "a.nii.gz"):
        write_volume(name, Volume(voxels, rigid((0, 0, 0), (10, 20, 30)) @ CALIBRATION))
        with pytest.raises(SonostreamError, match="--beam"):
            run(f"reconstruct {name} -o v.nrrd")
    run(f"reconstruct a.nrrd --beam {beam} -o v.nrrd")
    assert bone_centre_mm("v.nrrd") == pytest.approx(centre_mm, abs=0.8)


def test_gaps_between_frames_are_filled_when_plus_or_the_user_asks(run):
    with SequenceWriter("s.mha") as writer:
        for n in range(8):
            pose = rigid((0, 0, 0), (0, 0, 2.5 * n)) @ SCALE
            writer.write(Frame(plate_image(seed=n), {"ImageToReference": pose}, time_s=n / 10))
    Path("c.xml").write_text('<PlusConfiguration><VolumeReconstruction FillHoles="ON"/></PlusConfiguration>')

    def filled(options):
        run(f"reconstruct s.mha --channel intensity -o v.nrrd {options}")
        return np.count_nonzero(read_volume("v.nrrd").voxels)

    assert filled("--fill-holes") == filled("--config c.xml") > 1.2 * filled("")
    assert filled("--config c.xml --no-fill-holes") == filled("")


def test_a_simulated_matrix_probe_gives_the_same_volume_live_and_from_its_file(run, serving):
    run("simulate --geometry matrix --frames 2 -o s.igs.mha")
    run("reconstruct s.igs.mha --config s.toml -o offline.nrrd")
    with pytest.raises(SonostreamError, match="ImageToProbe"):
        run("reconstruct s.igs.mha -o offline.nrrd")
    with serving() as server:
        run(f"record start --server {server.address}")
        assert "2 frames compounded" in run(f"simulate --geometry matrix --frames 2 --server {server.address}")
        run(f"save live.nrrd --server {server.address}")
    (recording,) = Path("cases").glob("*/*.mcap")
    run(f"reconstruct {recording} -o recorded.nrrd")
    offline = read_volume("offline.nrrd").voxels
    assert offline.max() > 0.5
    assert np.array_equal(read_volume("live.nrrd").voxels, offline)
    assert np.array_equal(read_volume("recorded.nrrd").voxels, offline)
    assert json.loads(run(f"info {recording} --json"))["fates"] == {"usable": 2}


@pytest.mark.parser
@given(st.integers(0, 900), st.integers(0, 8), st.binary(max_size=6) | st.sampled_from([b"9", b" 7", b"99999"]))
def test_a_damaged_sequence_of_scans_is_read_or_refused(tmp_path, at, length, junk):
    content = (path := write_scans(tmp_path / "s.mha")).read_bytes()
    path.write_bytes(content[:at] + junk + content[at + length :])
    with suppress(SonostreamError):
        assert all(isinstance(scan, Drop) or scan.volume.voxels.ndim == 3 for scan in open_sweep(path).scans())
