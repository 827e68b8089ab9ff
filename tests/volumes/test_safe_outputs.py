import contextlib
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import dicom_files
import numpy as np
import pytest
import SimpleITK as sitk
import trimesh
from PIL import Image
from pydicom import uid

from sonostream import Frame, SequenceWriter, SonostreamError, Volume, write_mesh, write_transform, write_volume
from sonostream.clients.jobs.detect import DetectJob
from sonostream.clients.jobs.job import no_bar, stamp
from sonostream.engine.errors import OutputError
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.mesh import Mesh
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.formats.files.outputs import replacing
from sonostream.stream.formats.files.private import as_private_as, free_path, open_private, private_outputs, safe_stem
from sonostream.stream.formats.geometry.markups import write_markups
from sonostream.stream.formats.sweeps.pictures import PictureWriter

resource = pytest.importorskip("resource", reason="needs POSIX limits and permissions")

NOISE = np.random.default_rng(0).integers(0, 255, (20, 30, 40), np.uint8)
SPHERE = trimesh.creation.icosphere(2, 10)


def write_sequence(path):
    with SequenceWriter(path) as writer:
        writer.write(Frame(NOISE[0]))


WRITERS = {
    **dict.fromkeys(
        ["v.nii", "v.nii.gz", "v.nrrd", "v.mha"], lambda path: write_volume(path, Volume(NOISE, np.eye(4)))
    ),
    **dict.fromkeys(["t.tfm", "t.h5"], lambda path: write_transform(path, rigid((1, 2, 3), (4, 5, 6)))),
    **dict.fromkeys(["m.stl", "m.ply"], lambda path: write_mesh(path, Mesh(SPHERE.vertices, SPHERE.faces))),
    "a.mrk.json": lambda path: write_markups(path, {"head": [Box(np.zeros(3), np.eye(3), 80)]}),
    "s.igs.mha": write_sequence,
    "p.png": lambda path: PictureWriter(path).write(Frame(NOISE[0])),
}


@contextlib.contextmanager
def room_for(size_bytes):
    """No file can grow past this size. Python ignores the signal, so a write fails as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        # Python would keep a module's bytecode cut short, and every later import of it would fail.
        with mock.patch("sys.dont_write_bytecode", True), mock.patch.dict(os.environ, PYTHONDONTWRITEBYTECODE="1"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_an_error_and_the_old_file_stays(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    size = path.stat().st_size
    path.write_bytes(b"the old result")
    for room in (0, size // 2, size - 1):
        with pytest.raises(OutputError, match=f"Cannot write .*{name}"), room_for(room):
            WRITERS[name](path)
        assert contents(tmp_path) == {name: b"the old result"}


@pytest.mark.parametrize("name", WRITERS)
def test_outputs_have_ordinary_permissions_unless_they_are_private(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert mode(tmp_path / name) == 0o644
    with private_outputs():
        WRITERS[name](tmp_path / name)
    assert mode(tmp_path / name) == 0o600
    WRITERS[name](tmp_path / name)
    assert mode(tmp_path / name) == 0o600


def test_a_draft_lies_in_the_outputs_own_folder_and_is_private_from_the_start(tmp_path):
    with private_outputs(), replacing(tmp_path / ("long" * 62)) as draft:
        assert (draft.parent, mode(draft)) == (tmp_path, 0o600)


@pytest.mark.parametrize(
    ("folder_mode", "file_mode", "expected"),
    [(0o755, 0o644, 0o644), (0o755, 0o640, 0o640), (0o755, 0o600, 0o600), (0o700, 0o644, 0o600)],
)
def test_an_output_is_as_private_as_a_source_folder_or_its_files(tmp_path, folder_mode, file_mode, expected):
    (source := tmp_path / "source").mkdir(folder_mode)
    (source / "frame.png").touch(file_mode)
    with as_private_as(None, source), as_private_as():
        WRITERS["t.tfm"](tmp_path / "new" / "t.tfm")
    assert mode(tmp_path / "new" / "t.tfm") == expected
    assert mode(tmp_path / "new") & 0o044 == expected & 0o044


def test_a_private_series_deep_in_an_export_counts_and_so_does_a_change_to_it(tmp_path):
    series = dicom_files.write_series(tmp_path / "export" / "DICOM" / "SE0", dicom_files.along_z(range(6)))
    before = stamp(tmp_path / "export")
    (series / "IM3").chmod(0o600)
    with as_private_as(tmp_path / "export"):
        WRITERS["t.tfm"](path := tmp_path / "export" / "out" / "t.tfm")
    assert mode(path) == 0o600
    assert stamp(tmp_path / "export") == before
    (series / "IM3").unlink()
    assert stamp(tmp_path / "export") != before


def test_a_source_that_only_its_folder_protects_stays_private_when_it_leaves_that_folder(tmp_path):
    (closed := tmp_path / "closed").mkdir(0o700)
    (source := closed / "sweep.mha").touch(0o644)
    with tempfile.TemporaryDirectory(dir="/tmp") as name, as_private_as(source):
        (public := Path(name)).chmod(0o755)
        for folder, expected in ((closed, 0o644), (public, 0o600)):
            WRITERS["t.tfm"](folder / "t.tfm")
            assert mode(folder / "t.tfm") == expected


@pytest.mark.parametrize("name", ["患者" * 100, "a" * 300, "../../x\n\0", "é" * 96])
def test_a_private_files_name_keeps_its_end_and_its_folder(tmp_path, name):
    paths = []
    for channel in ("bone", "intensity", "bone"):
        path = free_path(tmp_path, safe_stem(f"{name}-probe-{channel}"), ".nrrd")
        open_private(path).close()
        paths.append(path)
    assert [path.name.split("-probe-")[1] for path in paths] == ["bone.nrrd", "intensity.nrrd", "bone-2.nrrd"]
    assert {(path.parent, mode(path)) for path in paths} == {(tmp_path, 0o600)}


def test_paths_that_are_not_ascii_never_reach_simpleitk(tmp_path):
    """On Windows, SimpleITK cannot open them. Here it can open nothing, and the locale is not UTF-8 either."""
    folder = tmp_path / "Łukasz 患者"
    dicom_files.write_series(folder / "ct", dicom_files.along_z(range(6)))
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), tmp_path / "t.mat")
    shutil.copy(tmp_path / "t.mat", folder)
    script = """
import pathlib, sys, SimpleITK as sitk
for name in dir(sitk):
    if "Read" in name or "Write" in name:
        delattr(sitk, name)
from sonostream import read_volume, write_transform, write_volume
from sonostream.stream.formats.geometry.transform_files import read_transform
folder = pathlib.Path(sys.argv[1])
for name in ("v.nii", "v.nii.gz", "v.nrrd", "v.mha"):
    write_volume(folder / name, read_volume(folder / "ct"))
    assert read_volume(folder / name).voxels.shape == (6, 40, 30)
for name in ("t.tfm", "t.h5"):
    write_transform(folder / name, read_transform(folder / "t.mat"))
    assert read_transform(folder / name)[:3, 3].tolist() == [1, 2, -3]
"""
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", script, folder], env=environment, check=True)


def skull(pixel_mm=(0.25, 0.25)):
    """A bright ellipse, whose outer edge is about 191 mm round. pixel_mm: the width and the height."""
    y, x = np.meshgrid(np.arange(-50, 50, pixel_mm[1]), np.arange(-60, 60, pixel_mm[0]), indexing="ij")
    from_skull_mm = (np.hypot(x / 33, y / 25) - 1) * 29
    speckle = np.random.default_rng(0).rayleigh(1, x.shape)
    return np.clip((30 + 130 * np.exp(-(from_skull_mm**2))) * speckle, 0, 255).astype(np.uint8)


def detect(path, out, **settings):
    return DetectJob(path, out=out, **{"pixel_mm": 0.25} | settings).run(no_bar)


@pytest.fixture
def plane(tmp_path):
    Image.fromarray(skull()).save(path := tmp_path / "head.png")
    return path


def test_a_report_touches_no_input_and_no_strangers_file(plane, tmp_path):
    for name in ("cerebellum.png", "report.html", "calipers.mrk.json", "head-2.png"):
        (tmp_path / name).write_bytes(b"mine")
    before = contents(tmp_path)
    for _ in range(2):
        assert "report-2.html" in detect(plane, tmp_path).text
        assert contents(tmp_path).items() > before.items()
        assert contents(tmp_path).keys() - before.keys() == {"head-3.png", "report-2.html", "calipers-2.mrk.json"}
    Image.fromarray(skull() * 0).save(plane)
    before = contents(tmp_path)
    detect(plane, tmp_path)
    assert before.keys() - contents(tmp_path).keys() == {"head-3.png"}
    assert plane.read_bytes() == before["head.png"]


def test_an_earlier_output_is_kept_once_it_is_edited_or_is_the_input(plane, tmp_path):
    detect(plane, out := tmp_path / "out")
    (out / "calipers.mrk.json").write_bytes((out / "calipers.mrk.json").read_bytes().replace(b"1", b"2"))
    before = contents(out)
    detect(out / "head.png", out)
    assert all(contents(out)[name] == before[name] for name in ("head.png", "calipers.mrk.json"))
    assert contents(out)["report.html"] != before["report.html"]


def test_a_report_without_digests_is_replaced_whole(plane, tmp_path):
    detect(plane, out := tmp_path / "out")
    lines = (out / "report.html").read_text(encoding="utf-8").splitlines()
    (out / "report.html").write_text("\r\n".join(line for line in lines if "sonostream-files" not in line))
    detect(plane, out, pixel_mm=0.3)
    assert contents(out).keys() == {"head.png", "calipers.mrk.json", "report.html"}


def test_a_full_disk_leaves_the_whole_earlier_report(plane, tmp_path):
    detect(plane, out := tmp_path / "out")
    before = contents(out)
    with pytest.raises(OutputError, match=r"report\.html"), room_for(len(before["head.png"]) + 20_000):
        detect(plane, out, pixel_mm=0.3)
    assert contents(out) == before


def test_a_job_on_a_private_file_writes_private_files(plane, tmp_path):
    detect(plane, tmp_path / "open")
    plane.chmod(0o600)
    detect(plane, tmp_path / "closed")
    assert {mode(path) for path in (tmp_path / "open").iterdir()} == {0o644}
    assert {mode(path) for path in (tmp_path / "closed").iterdir()} == {0o600}


def test_a_batch_on_a_full_disk_does_not_say_ok(plane, tmp_path):
    shutil.copy(plane, other := tmp_path / "other.png")
    command = [sys.executable, "-m", "sonostream", "detect", plane, other, "--pixel-mm", "0.25", "--out", "out", "-j1"]
    with room_for(100_000):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 1
    assert (tmp_path / "out" / "results.csv").read_text(encoding="utf-8").count('"failed","Cannot write') == 2


@pytest.mark.parametrize("pixel_mm", [(0.25, 0.25), (0.2, 0.3)])
def test_a_dicom_plane_is_measured_with_its_own_pixel_size(plane, tmp_path, pixel_mm):
    pixels = skull(pixel_mm)
    pixels[:20] = 255  # The banner with the patient's name.
    region = dicom_files.item(
        RegionSpatialFormat=1,
        RegionDataType=1,
        RegionLocationMinX0=0,
        RegionLocationMinY0=20,
        RegionLocationMaxX1=pixels.shape[1] - 1,
        RegionLocationMaxY1=pixels.shape[0] - 1,
        PhysicalUnitsXDirection=3,
        PhysicalUnitsYDirection=3,
        PhysicalDeltaX=pixel_mm[0] / 10,
        PhysicalDeltaY=pixel_mm[1] / 10,
    )
    dataset = dicom_files.image(uid.UltrasoundImageStorage, pixels, Modality="US", SequenceOfUltrasoundRegions=[region])
    path = dicom_files.save(dataset, tmp_path / "IM_0001")
    head = detect(path, tmp_path / "out", pixel_mm=None).result.findings["head"]
    assert head.value_mm == pytest.approx(detect(plane, None).result.findings["head"].value_mm, abs=1)
    assert head.center_mm == pytest.approx((60, 50, 0), abs=0.3)
    assert all(dicom_files.PATIENT.encode() not in content for content in contents(tmp_path / "out").values())
    assert not np.asarray(Image.open(tmp_path / "out" / "head.png"))[:20, 300:].any()
    del dataset.SequenceOfUltrasoundRegions
    with pytest.raises(SonostreamError, match="no pixel size"):
        detect(dicom_files.save(dataset, path), None, pixel_mm=None)
