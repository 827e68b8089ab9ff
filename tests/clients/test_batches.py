import csv
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from crashing import Crashing
from hypothesis import example, given, settings
from hypothesis import strategies as st
from in_process import InThisProcess
from PIL import Image

from sonostream import SequenceWriter, SonostreamError, read_mesh, read_volume, write_mesh, write_volume
from sonostream.clients.batch.journal import Journal, JournalEntry
from sonostream.clients.batch.paths import expand_inputs
from sonostream.clients.batch.runner import BatchRunner
from sonostream.clients.batch.workers import LocalWorkers
from sonostream.clients.jobs.job import Job, Outcome
from sonostream.engine.mesh import Mesh
from sonostream.engine.volume.ridge import ridge_surface
from sonostream.simulators.bone.phantom import rigid

import fetus
from exports import pose_rows, write_pictures, write_table
from scenes import SCALE, free_port, plate_frame, plate_image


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


def test_a_batch_goes_past_failures_and_repeats_nothing(cli, program, model, tmp_path):
    names = ["=1+1", "0012", "a/same", "b/same", "Übung, 1", *(f"s{n}" for n in range(45))]
    sweeps = [write_sweep(tmp_path / "in" / f"{name}.igs.mha") for name in names]
    sweeps[10].write_bytes(b"junk")
    sweeps[20].write_bytes(sweeps[20].read_bytes()[:-50_000])
    sweeps[30].write_bytes(sweeps[30].read_bytes().replace(b"TransformStatus = OK", b"TransformStatus = MISSING"))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/s0.nrrd").write_text("The user's own.")
    command = ("reconstruct", *(path.relative_to(tmp_path) for path in sweeps), "-o", "out", "--spacing", 1)

    for run in (program, cli):
        before, message = times_written(tmp_path / "out"), run(*command, fails=True)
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
    arguments = ("reconstruct", "@list.txt", "--config", "c.toml", "--poses", "poses.csv")
    assert "folder" in cli(*arguments, "-o", "one.nrrd", fails=True)
    cli(*arguments, "-o", "out/{name}.nii.gz", "--surface", "bone.ply")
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

    scan = fetus.scan()
    write_volume(tmp_path / "head.nii.gz", scan.volume)
    assert "gone.nrrd" in cli("detect", "head.nii.gz", "gone.nrrd", "TCD", "--out", "heads", fails=True)
    row = table(tmp_path / "heads/results.csv")[0]
    assert float(row["cerebellum_mm"]) == pytest.approx(scan.annotation["cerebellum"][0].size, abs=1)
    assert "simulation" in row["model_note"] and (tmp_path / "heads/head/report.html").exists()


def test_a_crash_fails_only_its_own_input_and_is_tried_again(tmp_path):
    inputs = [tmp_path / str(n) for n in range(4)]
    for path, text in zip(inputs, ("=cmd", "crash", "b", "c"), strict=True):
        path.write_text(text)
    for expected in ([], ["0", "2", "3"]):
        with closing(Journal(tmp_path / "r.csv")) as journal, closing(LocalWorkers(2)) as workers:
            with pytest.raises(SonostreamError, match="Another batch"):
                Journal(tmp_path / "r.csv")
            done = list(BatchRunner(lambda paths: Crashing(paths.input), tmp_path, journal, workers).run(inputs))
        assert [one.input.name for one in done if one.earlier] == expected
        rows = table(tmp_path / "r.csv")
        assert [(row["status"], row["text"]) for row in rows] == [
            ("ok", "'=cmd"),
            ("failed", ""),
            ("ok", "b"),
            ("ok", "c"),
        ]


@dataclass(frozen=True)
class Copying(Job):
    """Copies its input into a folder of its own."""

    folder: Path
    model: str | Path | None = None

    def writes(self):
        return [self.folder]

    def work(self, bar):
        text = self.input.read_text(encoding="utf-8")
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "copy.txt").write_text(text, encoding="utf-8")
        return Outcome(None, "", {"text": text})


def copy_all(inputs, out):
    with closing(Journal(out / "results.csv")) as journal:
        runner = BatchRunner(lambda paths: Copying(paths.input, paths.output(out, "")), out, journal, InThisProcess())
        return [finished.row for finished in runner.run(inputs)]


file_names = st.one_of(
    st.text(". -{}\n\x1ba", max_size=4).flatmap(lambda stem: st.sampled_from([f"{stem}.nii.gz", f"{stem}.igs.mha"])),
    st.sampled_from(["results.csv.nrrd", "results.csv.journal.nrrd", "骨" * 83 + ".mha", "A.mha", "a.mha"]),
)


@given(st.lists(st.tuples(st.sampled_from(["in", "...", "骨" * 80]), file_names), min_size=1, max_size=4, unique=True))
@example([("in", "...nii.gz"), ("in", "..nii.gz"), ("in", ".. .nrrd"), ("in", "results.csv.nrrd")])
@settings(max_examples=30)
def test_whatever_its_name_an_input_gets_its_own_output_inside_the_folder(tmp_path_factory, names):
    root = tmp_path_factory.mktemp("names")
    inputs = [root / folder / name for folder, name in names]
    for number, path in enumerate(inputs):
        path.parent.mkdir(exist_ok=True)
        path.write_text(str(number))
    rows = copy_all(inputs, root / "out")
    outputs = [Path(row["output"]) for row in rows]
    assert [output.parent for output in outputs] == [root / "out"] * len(inputs)
    assert all(output.name.strip(". ") for output in outputs)
    assert [(output / "copy.txt").read_text() for output in outputs] == [str(n) for n in range(len(inputs))]


def test_a_name_that_an_old_journal_gave_cannot_lead_out_of_the_folder(tmp_path):
    (path := tmp_path / "...nii.gz").write_text("scan")
    with closing(Journal(tmp_path / "out/results.csv")) as journal:
        journal.put("Copying", path, JournalEntry(name="..", fingerprint="", row={"input": str(path)}))
    for _ in range(2):
        assert copy_all([path], tmp_path / "out")[0]["output"] == str(tmp_path / "out/...nii.gz")
    assert not (tmp_path / "copy.txt").exists()


def test_a_changed_model_is_noticed_behind_its_options(tmp_path):
    (tmp_path / "scan").write_text("scan")
    model = tmp_path / "scan.onnx"

    def job(paths):
        return Copying(paths.input, paths.output(tmp_path / "out", ""), paths.model("{folder}/{name}.onnx#flip"))

    def is_repeated():
        with closing(Journal(tmp_path / "r.csv")) as journal:
            (finished,) = BatchRunner(job, tmp_path, journal, InThisProcess()).run([tmp_path / "scan"])
        assert finished.row["status"] == "ok"
        assert str(finished.row["model"]) == f"{model}#flip"
        return not finished.earlier

    model.write_text("first weights")
    assert is_repeated()
    assert not is_repeated()
    model.write_text("the second weights")
    assert is_repeated()


def test_a_path_that_cannot_exist_fails_alone(tmp_path):
    (tmp_path / "good").write_text("scan")
    rows = copy_all([tmp_path / ("long" * 100), tmp_path / "good"], tmp_path / "out")
    assert [row["status"] for row in rows] == ["failed", "ok"]
    assert "too long" in rows[0]["message"]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    risky = ["=1+1", " @cmd", "\t-2", "+x", "\uff1d1", "0012", "1e5", "3-4", "2027/01/02", "50%"]
    safe = ["Łukasz", 'a,"b"\nc', "0.1.0", "L4"]
    inputs = [tmp_path / f"in{number}" for number in range(len(risky + safe))]
    for path, text in zip(inputs, risky + safe, strict=True):
        path.write_text(text, encoding="utf-8")
    copy_all(inputs, tmp_path / "out")
    assert [row["text"] for row in table(tmp_path / "out/results.csv")] == [f"'{text}" for text in risky] + safe


def test_the_table_and_journal_of_a_private_input_are_private(cli, tmp_path):
    write_sweep(tmp_path / "sweep.mha").chmod(0o600)
    cli("reconstruct", "sweep.mha", "-o", "out")
    for name in ("results.csv", "results.csv.journal"):
        assert (tmp_path / "out" / name).stat().st_mode & 0o077 == 0


def test_a_damaged_or_newer_journal_is_named_and_left_unlocked(tmp_path):
    with closing(sqlite3.connect(tmp_path / "r.csv.journal")) as database:
        database.execute("pragma user_version = 2")
    with pytest.raises(SonostreamError, match="format 2"):
        Journal(tmp_path / "r.csv")
    (tmp_path / "r.csv.journal").write_text("Not a database. " * 20)
    with pytest.raises(SonostreamError, match="Cannot use the journal"):
        Journal(tmp_path / "r.csv")


def test_an_empty_list_is_refused(tmp_path):
    (tmp_path / "list.txt").write_text("\n")
    with pytest.raises(SonostreamError, match=r"list.txt\. It is empty"):
        expand_inputs([Path(f"@{tmp_path}/list.txt")])


def test_a_table_that_no_batch_wrote_is_kept(tmp_path):
    (tmp_path / "results.csv").write_text("The user's own.")
    with pytest.raises(SonostreamError, match="--csv"):
        Journal(tmp_path / "results.csv")


def test_a_dask_cluster_gives_the_same_results(cli, program, model, tmp_path):
    port = free_port()
    start = f"""
from distributed import LocalCluster
places = dict(host="127.0.0.1", scheduler_port={port}, dashboard_address="127.0.0.1:0")
with LocalCluster(None, 1, 1, processes=False, protocol="tcp://", **places):
    print(flush=True)
    input()
"""
    pictures = [path.name for path in write_pictures(tmp_path, [plate_image(10 + n) for n in range(4)]).iterdir()]
    (tmp_path / "junk.png").write_text("junk")
    arguments = ("bone", *pictures, "junk.png", "--pixel-mm", 0.2)
    with subprocess.Popen([sys.executable, "-c", start], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cluster:
        try:
            assert cluster.stdout.readline()
            there = ("-o", "far/{name}.png", "--scheduler", f"127.0.0.1:{port}")
            assert "junk.png" in program(*arguments, *there, fails=True)
        finally:
            cluster.communicate(b"\n", 60)
    cli(*arguments, "-o", "here/{name}.png", fails=True)
    for name in pictures:
        far, here = (np.asarray(Image.open(tmp_path / folder / name)) for folder in ("far", "here"))
        assert far.max() > 200 and np.array_equal(far, here)
