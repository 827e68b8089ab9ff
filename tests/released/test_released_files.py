"""Files that 0.1.0 wrote open whole."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing

import msgspec
import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

from sonostream import Control, open_sweep, read_config, read_mesh, ridge_surface, write_mesh
from sonostream.stream.formats.geometry.markups import read_markups

from scenes import eventually


def assert_same_surface(points_mm, stored_file, share=0.97):
    """At least this share of each surface lies on the other. The stored points are every third one."""
    old_mm = np.load(stored_file).astype(float)
    assert np.mean(KDTree(points_mm).query(old_mm)[0] < 0.75) > share
    assert np.mean(KDTree(old_mm).query(points_mm)[0] < 1.5) > share


@pytest.mark.parametrize("name", ["closed", "killed"])
def test_a_recording_gives_the_volume_that_the_server_had(command, unpack, stored, expected, name):
    reconstruct = ("reconstruct", unpack(name), "--model", stored / "shipped-bone.onnx")
    counts = command(*reconstruct, "-o", "end.nrrd", "--points", "end.ply", "--json")
    assert expected[name]["counts"].items() <= counts.items()
    assert_same_surface(read_mesh("end.ply").vertices, stored / f"{name}.points.npy")

    counts = command(*reconstruct, "-o", "v.nrrd", "--points", "v.ply", "--until", "reset", "--json")
    assert counts["compounded"] == 6
    assert_same_surface(read_mesh("v.ply").vertices, stored / f"{name}-before-reset.points.npy")


@pytest.mark.parametrize("name", ["closed", "killed"])
def test_a_recording_gives_a_report(command, unpack, stored, expected, name, tmp_path):
    command("report", unpack(name), "-o", "out", "--model", stored / "shipped-bone.onnx")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert f"<td>compounded</td><td>{expected[name]['counts']['compounded']}</td>" in page
    assert ("not ended cleanly" in page) == (name == "killed")
    assert_same_surface(read_mesh("out/left-surface.stl").vertices, stored / f"{name}.points.npy")


def test_a_recording_keeps_its_pixels(command, unpack, stored):
    command("convert", unpack("closed"), "-o", "frames.mha")
    frames = list(open_sweep("frames.mha"))
    assert len(frames) == 44
    assert np.array_equal(frames[14].pixels, Image.open(stored / "frame.png"))
    assert frames[14].time_s - frames[0].time_s == pytest.approx(14 / 30, abs=1e-3)


@pytest.mark.parametrize("name", ["closed", "killed"])
def test_a_server_resumes_a_folder_that_holds_only_a_recording(launch, command, unpack, stored, expected, name):
    unpack(name)
    _, address = launch("serve", "--port", 0, "--record", "cases", "--resume")
    status = command("status", "--server", address, "--json")
    assert status["case"]["name"] == expected[name]["name"]
    assert expected[name]["counts"].items() <= status["probes"]["left"].items()
    command("save", "v.nrrd", "--points", "v.ply", "--server", address)
    # The frames are mapped again by today's model, which may leave out false bone that 0.1.0's marked.
    assert_same_surface(read_mesh("v.ply").vertices, stored / f"{name}.points.npy", share=0.85)
    with Control(address) as control:
        assert control.status().registration, "The case has lost its CT."
        assert eventually(lambda: control.status().registration.result).residual_mm < 1


def test_a_configuration_keeps_every_setting(stored, expected):
    settings = json.loads(msgspec.json.encode(read_config(stored / "probe.toml")))
    for name, old in expected["configuration"].items():
        if isinstance(old, dict):
            assert old.items() <= settings[name].items()
        else:
            assert settings[name] == old


def test_a_fine_tuned_bone_model_gives_the_same_map(command, stored):
    maps = {}
    for name, model in (("own", stored / "bone.onnx"), ("shipped", "default")):
        command("bone", stored / "frame.png", "--pixel-mm", 0.4, "--model", model, "-o", f"{name}.png")
        maps[name] = np.asarray(Image.open(f"{name}.png"), float).ravel()
    old = np.asarray(Image.open(stored / "frame.map.png"), float).ravel()
    assert np.corrcoef(maps["own"], old)[0, 1] > 0.95
    assert np.corrcoef(maps["shipped"], old)[0, 1] < 0.8


def test_a_users_fetal_model_gives_the_same_measurements(command, stored, expected):
    query = ("detect", stored / "head.nii.gz", "head", "cerebellum", "--weeks", 17)
    answer = command(*query, "--model", stored / "fetal.npz", "--json")
    old_answer = expected["fetal"]["answer"]
    assert old_answer["note"] in answer["note"]
    for key, old in old_answer["findings"].items():
        assert answer["findings"][key]["value_mm"] == pytest.approx(old["value_mm"], rel=0.02)
        assert answer["findings"][key]["center_mm"] == pytest.approx(old["center_mm"], abs=1)


def test_saved_markups_keep_their_calipers(stored, expected):
    def lengths_mm(calipers_mm):
        return sorted(np.linalg.norm(np.subtract(*ends)) for ends in calipers_mm)

    marked = read_markups([stored / "head.mrk.json"])
    for key, calipers_mm in expected["fetal"]["marked_calipers_mm"].items():
        assert lengths_mm(box.calipers for box in marked[key]) == pytest.approx(lengths_mm(calipers_mm), abs=0.01)
    (reported,) = read_markups([stored / "calipers.mrk.json"])["cerebellum"]
    old = expected["fetal"]["answer"]["findings"]["cerebellum"]
    assert np.allclose(reported.calipers, old["calipers_mm"], atol=0.01)


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_batch_carries_on_in_its_journal(command, unpack, stored, reconstructed, tmp_path):
    """Each input keeps its row and its outputs' name. Were a row not recognised, there would be two."""
    old_rows = read_table(stored / "results.csv")
    for name in ("results.csv", "results.csv.journal", "head.nii.gz", "a/frame.png", "b/frame.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(stored / (tmp_path / name).name, tmp_path / name)
    unpack("closed").rename("case.mcap")
    write_mesh("ct.stl", ridge_surface(reconstructed.volume.snapshot()))
    with closing(sqlite3.connect("results.csv.journal", isolation_level=None)) as journal:
        for rowid, path, row in journal.execute("select rowid, input, row from jobs").fetchall():
            path = bytes(tmp_path / path.decode().removeprefix("/study/"))
            row = row.replace("/study", tmp_path.as_posix())
            journal.execute("update jobs set input = ?, row = ? where rowid = ?", (path, row, rowid))

    table = ("--csv", "results.csv", "--jobs", 1)
    command("bone", "b/frame.png", "--pixel-mm", 0.4, "-o", "maps/{name}.png", *table)
    assert read_table(tmp_path / "results.csv")[-1]["head_mm"] == old_rows[-1]["head_mm"]
    command("reconstruct", "case.mcap", "-o", "volumes", *table)
    command("register", "volumes/case.nrrd", "ct.stl", "-o", "fits", *table)
    command("detect", "head.nii.gz", "head", "--out", "reports", *table)

    rows = read_table(tmp_path / "results.csv")
    assert [row["output"] for row in rows] == [row["output"].replace("/study", str(tmp_path)) for row in old_rows]
    assert {row["status"] for row in rows} == {"ok"}
    assert (tmp_path / "maps/b-frame.png").exists()
