"""`info`, `convert`, `bone` and `reconstruct`, called in this process."""

import json
import os
import shutil
import stat
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sonostream import Config, Control, Frame, Sender, SequenceWriter, SonostreamError, open_sweep, read_volume
from sonostream.clients.cli.main import app
from sonostream.engine.bone.models import SHIPPED
from sonostream.engine.errors import OutputError
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.formats.configurations.config_file import write_config

from exports import cine, pose_rows, region, write_pictures, write_table, write_video
from scenes import SCALE, plate_frame, plate_image

IMAGES = [plate_image(seed=n) for n in range(8)]
POSES = [rigid((0, 0, 0), (100, 50, 0.5 * n)) for n in range(8)]
CONFIG = Config({"ImageToProbe": tuple(map(tuple, SCALE.tolist()))})


@pytest.fixture
def run(model, tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds `frames`, `poses.csv` and `probe.toml`. Returns what it printed."""
    monkeypatch.chdir(tmp_path)
    write_pictures(Path("frames"), IMAGES)
    write_table(Path("poses.csv"), *pose_rows(POSES, "quaternion"))
    write_config(Path("probe.toml"), CONFIG)

    def call(*arguments):
        capsys.readouterr()
        app([str(argument) for argument in arguments], standalone_mode=False)
        return capsys.readouterr()

    return call


def facts(run, *arguments):
    return json.loads(run("info", *arguments, "--json").out)


def write_sequence(path, frames):
    with SequenceWriter(path) as writer:
        for frame in frames:
            writer.write(frame)


@pytest.mark.parametrize("options", [[], ["--pixel-mm", 0.2]])
def test_info_gives_a_pictures_region(run, options):
    speckle = np.random.default_rng(0).integers(40, 160, (200, 160), np.uint8)
    write_pictures(Path("screen"), [np.pad(speckle, ((30, 40), (50, 70)))])
    found = facts(run, "screen/frame0.png", *options)
    outline = np.array(found["region"]["outline_px"])
    assert found["region"]["geometry"] == "linear"
    assert outline.min(axis=0) == pytest.approx((50, 30), abs=3)
    assert outline.max(axis=0) == pytest.approx((210, 230), abs=3)
    assert found["pixel_mm"] == ([0.2, 0.2] if options else None)
    assert "linear, columns" in run("info", "screen/frame0.png").out


def test_info_and_reconstruct_name_a_fault_late_in_a_sweep_alike(run):
    frames = [plate_frame(0.5 * n, n, time_s=n / 20) for n in range(80)]
    frames[70] = replace(frames[70], statuses={"ImageToReference": "OUT_OF_VIEW"})
    write_sequence("s.mha", frames)
    found = facts(run, "s.mha")
    printed = run("reconstruct", "s.mha", "-o", "v.nrrd", "--json")
    assert found["ready"]
    assert "OUT_OF_VIEW" in found["warning"]
    assert found["warning"] in printed.err
    assert found["fates"] == {"usable": 79, **json.loads(printed.out)["skipped"]}


def test_info_and_reconstruct_refuse_a_stuck_tracker_alike(run):
    write_sequence("s.mha", [plate_frame(0, n, time_s=n / 20) for n in range(40)])
    with pytest.raises(SonostreamError, match="repeats one pose") as refusal:
        run("reconstruct", "s.mha", "-o", "v.nrrd")
    assert facts(run, "s.mha")["missing"] == [str(refusal.value)]
    assert not Path("v.nrrd").exists()


def test_info_and_reconstruct_refuse_a_wrong_pixel_size_alike(run):
    cine(IMAGES, [region((0, 0, 159, 199), 0.3)]).save_as("a.dcm", enforce_file_format=True)
    given = ("a.dcm", "--poses", "poses.csv", "--config", "probe.toml")
    with pytest.raises(SonostreamError, match=r"pixel size of 0\.3 mm") as refusal:
        run("reconstruct", *given, "-o", "v.nrrd")
    found = facts(run, *given)
    assert not found["ready"]
    assert found["missing"][0] in str(refusal.value)
    assert "8 frames compounded" in run("reconstruct", *given, "-o", "v.nrrd", "--pixel-mm", 0.2).out


def test_info_asks_for_the_calibration_of_an_fcal_recording(run, data):
    (missing,) = facts(run, data / "calibration/nwire.igs.mha", "--config", data / "calibration/nwire.xml")["missing"]
    assert "The calibration, ImageToProbe, is missing" in missing


@pytest.mark.parametrize("name", ["a.sw", "a.h5", "a.mat", "a.json", "a.xlsx", "a"])
def test_a_type_that_is_not_read_is_refused_with_those_that_are(run, name):
    Path(name).write_bytes(b"RES_BUF_FRAMES 8\n")
    for command in (["info"], ["reconstruct", "-o", "v.nrrd"], ["convert", "-o", "s.mha"], ["bone", "-o", "s.mha"]):
        with pytest.raises(SonostreamError, match=r"\.mha, .*DICOM.*\.mp4.*\.png") as refusal:
            run(*command, name)
        assert "ITK" not in str(refusal.value)


def test_convert_starts_after_time_zero_and_keeps_the_intervals(run):
    write_video(Path("a.mkv"), IMAGES, "ffv1", "gray", fps=20)
    write_sequence("early.mha", [Frame(image, time_s=n / 20 - 3) for n, image in enumerate(IMAGES)])
    write_sequence("late.mha", [Frame(image, time_s=n / 20 + 3) for n, image in enumerate(IMAGES)])
    for name, start_s in (("a.mkv", 0.001), ("early.mha", 0.001), ("late.mha", 3)):
        run("convert", name, "-o", "s.mha")
        assert open_sweep("s.mha").times_s() == pytest.approx(start_s + np.arange(8) / 20)


def test_reconstruct_saves_only_the_region_that_is_asked_for(run):
    given = ("frames", "--poses", "poses.csv", "--config", "probe.toml")
    run("reconstruct", *given, "-o", "v.nrrd", "--region", 110, 60, -5, 120, 80, 10)
    volume = read_volume("v.nrrd")
    columns = np.flatnonzero(volume.voxels.max(axis=(0, 1)) > 0.5)
    assert volume.voxel_to_reference[0, 3] + 0.5 * columns[[0, -1]] == pytest.approx((108, 122), abs=2)


def test_paths_need_not_be_ascii(run):
    home = Path("Łukasz 股骨 é")
    shutil.copytree("frames", home / "klatki ż")
    table = shutil.copy("poses.csv", home / "pozycje ż.csv")
    config = shutil.copy("probe.toml", home / "głowica.toml")
    write_video(home / "wideo ż.mkv", IMAGES, "ffv1", "gray")
    cine(IMAGES).save_as(home / "pętla.dcm", enforce_file_format=True)
    for name in ("klatki ż", "wideo ż.mkv", "pętla.dcm"):
        run("convert", home / name, "--poses", table, "--config", config, "-o", home / "股骨.mhd")
        assert np.array_equal([frame.pixels for frame in open_sweep(home / "股骨.mhd")], IMAGES)
    run("reconstruct", home / "股骨.mhd", "--config", home / "股骨.mhd.toml", "-o", home / "kość.nrrd")
    assert facts(run, home / "kość.nrrd")["kind"] == "volume"
    run("bone", home / "klatki ż/frame0.png", "--pixel-mm", 0.2, "-o", home / "mapa ż.png")
    assert next(iter(open_sweep(home / "mapa ż.png"))).pixels[95:105].max() > 128


@contextmanager
def files_of_at_most(size_bytes):
    """Python ignores the signal, so a longer write fails as on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "command",
    [
        "convert frames --config probe.toml -o out/a.mha",
        "convert frames --config probe.toml -o out/a.mhd",
        "convert frames --config probe.toml -o out/a.nrrd",
        "bone frames --pixel-mm 0.2 -o out/a.mha",
        "bone frames/frame0.png --pixel-mm 0.2 -o out/a.png",
    ],
)
def test_a_full_disk_is_an_error_and_leaves_the_old_files(run, command):
    run(*command.split())
    largest = max(path.stat().st_size for path in Path("out").iterdir())
    for path in Path("out").iterdir():
        path.write_text("old")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    for room in (0, largest // 2, largest - 1):
        with pytest.raises(OutputError, match="Cannot write out"), files_of_at_most(room):
            run(*command.split())
        assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_full_disk_leaves_the_old_configuration(tmp_path):
    (tmp_path / "c.toml").write_text("old")
    with pytest.raises(OutputError, match="Cannot write"), files_of_at_most(10):
        write_config(tmp_path / "c.toml", CONFIG)
    assert (tmp_path / "c.toml").read_text() == "old"


@pytest.mark.skipif(os.name == "nt", reason="Windows has access lists")
def test_the_copy_of_a_private_sweep_is_private(run):
    write_sequence("s.mha", map(Frame, IMAGES))
    Path("s.mha").chmod(0o600)
    run("convert", "s.mha", "--config", "probe.toml", "-o", "copy.mhd")
    assert [stat.S_IMODE(path.stat().st_mode) for path in Path().glob("copy.*")] == [0o600] * 3


def test_a_cues_map_never_replaces_the_input(run):
    write_sequence("a-visibility.mha", map(Frame, IMAGES))
    with pytest.raises(SonostreamError, match="is an input"):
        run("bone", "a-visibility.mha", "--pixel-mm", 0.2, "--cues", "-o", "a.mha")
    assert np.array_equal([frame.pixels for frame in open_sweep("a-visibility.mha")], IMAGES)


def test_a_cases_folder_stands_for_its_recording_and_its_earlier_work(run, serving):
    with serving() as server, Control(server.address) as control:
        with Sender(None, server.address, source="replay") as sender:
            for n in range(20):
                if n == 10:
                    sender.flush()
                    control.record(True)
                sender.send(plate_frame(0.5 * n, n, time_s=n / 20))
        live = control.snapshot()
    (folder,) = (path for path in Path("cases").iterdir() if path.is_dir())
    assert facts(run, folder)["frames"] == 10
    assert "left out" not in run("reconstruct", folder, "-o", "v.nrrd").err
    assert np.array_equal(read_volume("v.nrrd").voxels, live.voxels)

    printed = run("reconstruct", folder, "-o", "v.nrrd", "--spacing", 1)
    assert "10 frames compounded" in printed.out
    assert "left out" in printed.err
    assert "model differs" not in printed.err
    Path("bone.onnx").write_bytes((SHIPPED / "bone.onnx").read_bytes() + b"\x32\x01x")  # Adds a description.
    assert "model differs" in run("reconstruct", folder, "-o", "v.nrrd", "--model", "bone.onnx").err

    (recording,) = folder.glob("*.mcap")
    shutil.copy(recording, folder / "second.mcap")
    with pytest.raises(SonostreamError, match="has 2 recordings"):
        run("info", folder)
    for path in folder.glob("*.mcap"):
        path.unlink()
    with pytest.raises(SonostreamError, match="was not recorded"):
        run("reconstruct", folder, "-o", "v.nrrd")
