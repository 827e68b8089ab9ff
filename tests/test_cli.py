import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from sonostream import SequenceWriter, open_sweep, read_mesh, read_volume
from sonostream.stream.formats.geometry.transform_files import read_transform

from scenes import free_port, plate_frame, plate_image

COUNTS = {"received": 150, "compounded": 150, "waiting": 0, "skipped": {}}


@pytest.fixture
def served(launch):
    return launch("serve", "--port", free_port())


def test_replay_serve_save_and_reconstruct_agree(cli, program, served, recording, tmp_path):
    sweep, config, _, bone = recording
    server = ("--server", served[1])
    assert "ImageToProbe" in cli("replay", sweep, "--speed", "max", *server, fails=True)
    program("replay", sweep, "--config", config, "--speed", "max", *server)
    assert "ImageToProbe" in cli("replay", sweep, "--speed", "max", *server, fails=True)
    assert json.loads(program("status", "--json", *server))["probes"] == {"replay": COUNTS}
    program("save", "live.nrrd", "--surface", "live.ply", *server)
    outputs = ("-o", "out/off.nii.gz", "--points", "cloud.ply")
    offline = program("reconstruct", sweep, "--config", config, *outputs, "--json")
    assert json.loads(offline) == COUNTS
    assert np.allclose(*(read_volume(tmp_path / name).voxels for name in ("live.nrrd", "out/off.nii.gz")), atol=1e-5)
    assert np.allclose(
        *(read_mesh(tmp_path / name).vertices.mean(axis=0) for name in ("live.ply", "cloud.ply")), atol=0.01
    )
    for scan in (["cloud.ply"], server):
        result = json.loads(cli("register", *scan, bone, "--json", "-o", "ct.tfm"))
        assert result["trusted"] and np.allclose(result["ct_to_reference"], np.eye(4), atol=0.4)
        assert np.allclose(read_transform(tmp_path / "ct.tfm"), result["ct_to_reference"])
    assert "Cannot listen" in program("serve", "--port", served[1].split(":")[1], fails=True)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_server_stops_cleanly(cli, served, stop, tmp_path):
    process, address = served
    cli("simulate", "--frames", 3, "--server", address)
    process.send_signal(stop)
    assert process.wait(30) == 0
    log = process.stderr.read()
    assert log.endswith("simulated: 3 frames compounded, 0 skipped.\nStopped.\n")
    (saved,) = (tmp_path / "sonostream-cases").rglob("*-simulated-intensity.nrrd")
    assert saved.name in log and read_volume(saved).voxels.max() > 100
    assert "No server is running" in cli("status", "--json", "--server", address, fails=True)


def test_bone_maps_lie_on_the_inputs_own_pixels(cli, tmp_path):
    with SequenceWriter(tmp_path / "upside-down.mha", orientation="UN") as writer:
        writer.write(plate_frame(image_valid=False))
        writer.write(plate_frame())
    cli("bone", "upside-down.mha", "-o", "maps.mha", "--cues")
    maps = open_sweep(tmp_path / "maps.mha")
    empty, mapped = maps
    assert maps.orientation == "UN" and not empty.pixels.any()
    assert mapped.pixels.mean(axis=1).argmax() == pytest.approx(100, abs=3)
    assert len(open_sweep(tmp_path / "maps-shadow.mha")) == 2


def test_bone_takes_a_picture_once_it_knows_the_pixel_size(cli, tmp_path):
    Image.fromarray(plate_image()).convert("RGBA").save(tmp_path / "frame.png")
    assert "--pixel-mm" in cli("bone", "frame.png", "-o", "map.mha", fails=True)
    assert not (tmp_path / "map.mha").exists()
    cli("bone", "frame.png", "--pixel-mm", 0.2, "--model", "paper", "-o", "map.png")
    assert np.asarray(Image.open(tmp_path / "map.png")).mean(axis=1).argmax() == pytest.approx(100, abs=3)


def test_failures_name_their_cause(cli, program, recording, tmp_path):
    (tmp_path / "junk.mha").write_bytes(bytes(range(256)))
    assert "not a MetaImage" in program("reconstruct", "junk.mha", "-o", "v.nrrd", fails=True)
    assert "no file gone.mha" in cli("replay", "gone.mha", fails=True)
    assert "must end in .nrrd" in cli("reconstruct", recording[0], "-o", "v.txt", fails=True)
    assert "is an input" in cli("reconstruct", recording[0], "-o", recording[0], fails=True)
    assert "ImageToProbe, is missing" in cli("reconstruct", recording[0], "-o", "v.nrrd", fails=True)
    if sys.platform == "linux":
        assert "no display" in program("monitor", fails=True)
    assert not (tmp_path / "v.nrrd").exists()


def test_the_demo_runs_to_the_end_without_a_display(program, tmp_path):
    assert "60 frames compounded" in program("demo", "--headless", "--frames", 60, "--out", "tour")
    assert (read_volume(tmp_path / "tour/bone.nrrd").voxels > 0.5).sum() > 10_000
    assert all(np.asarray(Image.open(tmp_path / "tour" / name)).std() > 20 for name in ("frame.png", "volume.png"))


def test_light_clients_load_no_kernels():
    modules = "sonostream.clients.cli.main, sonostream.clients.monitor.launch, sonostream.stream.sender"
    check = (
        f"import sys, {modules}; from sonostream import Control, Subscriber, read_config; print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "False"
