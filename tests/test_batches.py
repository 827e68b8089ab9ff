import csv
import json
import os
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from sonostream import SequenceWriter, SonostreamError, read_mesh, read_volume, write_mesh, write_volume
from sonostream.clients.batch.journal import Journal
from sonostream.clients.batch.lanes import Lanes
from sonostream.clients.batch.runner import run_batch
from sonostream.clients.jobs.job import Job, Outcome
from sonostream.engine.mesh import Mesh
from sonostream.engine.volume.ridge import ridge_surface
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.fetal.scan import simulate_scan

from exports import pose_rows, write_pictures, write_table
from scenes import SCALE, eventually, free_port, plate_frame, plate_image


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_sweep(path, frames=4):
    with SequenceWriter(path, compress=False) as writer:
        for n in range(frames):
            writer.write(plate_frame(n / 2, n))
    return path


def times_written(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.nrrd")}


def test_a_batch_goes_past_failures_and_repeats_nothing(cli, model, tmp_path):
    names = ["=1+1", "0012", "a/same", "b/same", "Übung, 1", *(f"s{n}" for n in range(45))]
    sweeps = [write_sweep(tmp_path / "in" / f"{name}.igs.mha") for name in names]
    sweeps[10].write_bytes(b"junk")
    sweeps[20].write_bytes(sweeps[20].read_bytes()[:-50_000])
    sweeps[30].write_bytes(sweeps[30].read_bytes().replace(b"TransformStatus = OK", b"TransformStatus = MISSING"))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/s0.nrrd").write_text("The user's own.")
    command = ("reconstruct", *(path.relative_to(tmp_path) for path in sweeps), "-o", "out", "--spacing", 1)

    for _ in range(2):
        before, message = times_written(tmp_path / "out"), cli(*command, fails=True)
        assert [n for n, path in enumerate(sweeps) if path.name in message] == [10, 20, 30]
    assert times_written(tmp_path / "out") == before and "50 were left" in message
    rows = table(tmp_path / "out/results.csv")
    assert [row["input"] for row in rows] == list(map(str, sweeps))
    assert {n: row["status"] for n, row in enumerate(rows) if row["status"] != "ok"} == {
        10: "failed",
        20: "partial",
        30: "failed",
    }
    assert len({row["output"] for row in rows if row["output"]}) == 48
    assert (rows[0]["spacing_mm"], rows[0]["model_sha256"], rows[0]["compounded"]) == ("1.0", model.digest, "4")
    assert not any(cell.startswith(("=", "+", "@")) for row in rows for cell in row.values())
    assert read_volume(tmp_path / "out/=1+1.nrrd").voxels.max() > 0.5
    assert (tmp_path / "out/s0.nrrd").read_text() == "The user's own."

    for n in (10, 20, 30):
        write_sweep(sweeps[n])
    (tmp_path / "out/s1.nrrd").unlink()
    summary = json.loads(cli(*command, "--json"))
    assert (summary["ok"], summary["earlier"]) == (50, 46)


def test_each_folder_of_a_batch_has_its_own_poses(cli, tmp_path):
    for name, z_mm in (("near", 20), ("far", 200)):
        folder = write_pictures(tmp_path / name, [plate_image(seed=n) for n in range(3)])
        write_table(folder / "poses.csv", *pose_rows([rigid((0, 0, 0), (0, 0, z_mm + n)) for n in range(3)], "matrix"))
    (tmp_path / "c.toml").write_text(f"[transforms]\nImageToProbe = {SCALE.tolist()}")
    (tmp_path / "list.txt").write_text("near\nfar\n")
    given = ("reconstruct", "@list.txt", "--config", "c.toml", "--poses", "poses.csv")
    assert "folder" in cli(*given, "-o", "one.nrrd", fails=True)
    cli(*given, "-o", "out/{name}.nii.gz", "--surface", "bone.ply")
    for name, z_mm in (("near", 21), ("far", 201)):
        assert read_mesh(tmp_path / f"out/{name}-bone.ply").vertices[:, 2].mean() == pytest.approx(z_mm, abs=0.5)
        assert (tmp_path / f"out/{name}.nii.gz").exists()


def test_register_and_detect_tabulate_their_results(cli, reconstructed, recording, tmp_path):
    points = ridge_surface(reconstructed.volume.snapshot()).vertices
    for n in (0, 1):
        write_mesh(tmp_path / f"scan{n}.ply", Mesh(np.add(points, [30 * n, 0, 0])))
    cli("register", "scan0.ply", "scan1.ply", recording[3], "-o", "fits")
    rows = table(tmp_path / "fits/results.csv")
    assert [float(row["m03"]) for row in rows] == pytest.approx([0, 30], abs=0.5)
    assert rows[0]["trusted"] == "True" and (tmp_path / "fits/scan1.tfm").exists()

    scan = simulate_scan(0, 22, shape=None)
    write_volume(tmp_path / "head.nii.gz", scan.volume)
    assert "gone.nrrd" in cli("detect", "head.nii.gz", "gone.nrrd", "TCD", "--out", "heads", fails=True)
    row = table(tmp_path / "heads/results.csv")[0]
    assert float(row["cerebellum_mm"]) == pytest.approx(scan.annotation["cerebellum"][0].size, abs=1)
    assert "simulation" in row["model_note"] and (tmp_path / "heads/head/report.html").exists()


@dataclass(frozen=True)
class Crashing(Job):
    def writes(self):
        return []

    def run(self, bar):
        if self.input.read_text() == "crash":
            os._exit(9)
        return Outcome(None, "", {"text": self.input.read_text()})


def test_a_crash_fails_only_its_own_input_and_is_tried_again(tmp_path):
    inputs = [tmp_path / str(n) for n in range(4)]
    for path, text in zip(inputs, ("=cmd", "crash", "b", "c"), strict=True):
        path.write_text(text)
    for expected in ([], ["0", "2", "3"]):
        with closing(Journal(tmp_path / "r.csv")) as journal, closing(Lanes(2, None, print)) as lanes:
            with pytest.raises(SonostreamError, match="Another batch"):
                Journal(tmp_path / "r.csv")
            done = list(run_batch(inputs, tmp_path, lambda place: Crashing(place.input), journal, lanes, False))
        assert [one.input.name for one in done if one.earlier] == expected
        rows = table(tmp_path / "r.csv")
        assert [(row["status"], row["text"]) for row in rows] == [
            ("ok", "'=cmd"),
            ("failed", ""),
            ("ok", "b"),
            ("ok", "c"),
        ]


def test_a_table_that_no_batch_wrote_is_kept(tmp_path):
    (tmp_path / "results.csv").write_text("The user's own.")
    with pytest.raises(SonostreamError, match="--csv"):
        Journal(tmp_path / "results.csv")


def test_a_dask_cluster_gives_the_same_results(cli, model, tmp_path):
    port = free_port()
    start = f"""
from distributed import LocalCluster
with LocalCluster(None, 2, 1, host="127.0.0.1", scheduler_port={port}, dashboard_address="127.0.0.1:0"):
    print(flush=True)
    input()
"""
    pictures = [path.name for path in write_pictures(tmp_path, [plate_image(10 + n) for n in range(4)]).iterdir()]
    (tmp_path / "junk.png").write_text("junk")
    given = ("bone", *pictures, "junk.png", "--pixel-mm", 0.2)
    with subprocess.Popen([sys.executable, "-c", start], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cluster:
        try:
            eventually(cluster.stdout.readline)
            assert "junk.png" in cli(*given, "-o", "far/{name}.png", "--scheduler", f"127.0.0.1:{port}", fails=True)
        finally:
            cluster.communicate(b"\n", 60)
    cli(*given, "-o", "here/{name}.png", fails=True)
    for name in pictures:
        far, here = (np.asarray(Image.open(tmp_path / folder / name)) for folder in ("far", "here"))
        assert far.max() > 200 and np.array_equal(far, here)
