"""`detect` on each kind of input, alone, in a batch and on a server."""

import csv
import json
import shutil

import av
import numpy as np
import pytest
from PIL import Image

from sonostream import Control, SonostreamError, Volume, detect, read_scan, write_volume
from sonostream.clients.cli.main import app
from sonostream.clients.fetal.series import VolumeSeries
from sonostream.engine.fetal.growth import z_score
from sonostream.engine.fetal.model import SHIPPED
from sonostream.stream.protocol import ChosenPlane

import fetus

HEAD_MM = pytest.approx(fetus.true_mm("head"), abs=6)
CEREBELLUM_MM = pytest.approx(fetus.true_mm("cerebellum"), abs=2)
ON_PLANE = ("--pixel-mm", fetus.PIXEL_MM)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, batches_here):
    """Runs `detect` in the test's folder. Returns its output, parsed if it is JSON."""
    monkeypatch.chdir(tmp_path)

    def run_detect(*arguments):
        capsys.readouterr()
        assert not app(["detect", *map(str, arguments)], standalone_mode=False)
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run_detect


def save_plane(path, pixels=None):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(fetus.head_plane() if pixels is None else pixels).save(path)


def results(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def followed(answer, name):
    (value,) = (value for value in answer["followed"]["values"] if value["name"] == name)
    return value


def test_a_picture_gives_every_key_and_an_age_in_weeks_and_days(run, tmp_path):
    save_plane(tmp_path / "plane.png")
    with pytest.raises(SonostreamError, match=r"no pixel size\. Use --pixel-mm"):
        run("plane.png")
    answer = run("plane.png", *ON_PLANE, "--weeks", "22+3", "--json")
    assert answer["findings"].keys() == {"head", "cerebellum", "cisterna_magna", "lateral_ventricles", "cavum"}
    assert answer["weeks"] == pytest.approx(22.43, abs=0.01)
    circumference = answer["findings"]["head"]["measurements"][0]
    assert circumference["value_mm"] == HEAD_MM
    assert circumference["z_score"] == pytest.approx(z_score("head", 22 + 3 / 7, circumference["value_mm"]), abs=0.01)
    line = f"{circumference['value_mm']:.1f} ± {circumference['uncertainty_mm']:.1f} mm"
    assert line in run("plane.png", "HC", *ON_PLANE)
    assert not run("plane.png", "vermis", *ON_PLANE, "--json")["findings"]["vermis"]["found"]
    assert "vermis: looked for only in volumes\n" in run("plane.png", "vermis", *ON_PLANE)


def test_a_wrong_scale_and_a_second_head_are_named(run, tmp_path):
    save_plane(tmp_path / "plane.png")
    with pytest.raises(SonostreamError, match=r"makes the head \d+ mm round"):
        run("plane.png", "--pixel-mm", 1)
    save_plane(tmp_path / "split.png", np.hstack([fetus.head_plane()] * 2))
    run("plane.png", "split.png", *ON_PLANE)
    assert ["two heads" in row["message"] for row in results(tmp_path / "results.csv")] == [False, True]


def test_a_video_is_measured_in_its_best_frames(run, tmp_path):
    plane = fetus.head_plane()
    frames = [np.zeros_like(plane), plane, np.roll(plane, 8, axis=1), np.roll(plane, 6, axis=0), np.zeros_like(plane)]
    with av.open(tmp_path / "loop.avi", "w") as video:
        stream = video.add_stream("ffv1", rate=10, width=plane.shape[1], height=plane.shape[0], pix_fmt="gray")
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.array(frame), format="gray")))
        video.mux(stream.encode())
    answer = run("loop.avi", "head", *ON_PLANE, "--out", "report", "--json")
    assert (answer["followed"]["count"], answer["followed"]["with_head"]) == (5, 3)
    head = followed(answer, "head")
    assert head["value_mm"] == HEAD_MM
    assert set(head["best"]) <= {1, 2, 3} and head["spread_mm"] < 2
    assert f"spread {head['spread_mm']:.1f} mm" in (tmp_path / "report/report.html").read_text(encoding="utf-8")
    assert not list(tmp_path.glob("report/*.json"))


def test_a_4d_file_is_followed_past_a_volume_that_shows_nothing(run, tmp_path):
    fetus.write_series(tmp_path / "series.nii", fetus.moving(4))
    answer = run("series.nii", "TCD", "--aligned", "upright.nrrd", "--json")
    assert (answer["followed"]["count"], answer["followed"]["with_head"]) == (4, 3)
    cerebellum = followed(answer, "cerebellum")
    assert cerebellum["value_mm"] == CEREBELLUM_MM
    assert 1 not in cerebellum["best"] and cerebellum["spread_mm"] < 1.5
    head = detect(read_scan(tmp_path / "upright.nrrd"), "head").result.head_pose
    assert np.linalg.norm(head.center_mm) < 3
    assert np.allclose(head.axes, [[0, 1, 0], [-1, 0, 0], [0, 0, 1]], atol=0.2)


def test_a_folders_scans_are_pooled_only_when_asked(run, tmp_path):
    save_plane(tmp_path / "study/a.png")
    save_plane(tmp_path / "study/b.png", np.roll(fetus.head_plane(), 5, axis=0))
    assert followed(run("study", "head", *ON_PLANE, "--follow", "--json"), "head")["value_mm"] == HEAD_MM
    write_volume(tmp_path / "study/later/head.nrrd", fetus.scan().volume)
    (tmp_path / "study/notes.txt").write_text("Not a scan.")
    for _ in range(2):  # The second run must not take the first one's pictures for scans.
        assert run("study", "head", *ON_PLANE, "--out", "study", "--json")["ok"] == 3
    assert [float(row["head_mm"]) for row in results(tmp_path / "study/results.csv")] == [HEAD_MM] * 3


def test_a_table_gives_each_scan_its_age_and_pixel_size_and_a_changed_one_is_measured_again(run, tmp_path):
    save_plane(tmp_path / "study/a.png")
    save_plane(tmp_path / "study/b.png", fetus.head_plane((0.4, 0.4)))
    table = tmp_path / "study/scans.csv"
    table.write_text("File;GA;Pixel size (mm);id;=status\na.png;22+3;0,25;007;=1+1\nb.png;;0,4;12;ok\n")
    assert run(table, "head", "--json")["ok"] == 2
    first, second = results(tmp_path / "results.csv")
    assert [float(row["head_mm"]) for row in (first, second)] == [HEAD_MM] * 2
    assert float(first["head_z_score"]) == pytest.approx(z_score("head", 22.43, float(first["head_mm"])), abs=0.02)
    assert second["head_z_score"] == ""
    assert (first["table_id"], first["table_=status"], second["table_id"]) == ("'007", "'=1+1", "12")

    table.write_text(table.read_text().replace("22+3", "17"))
    assert run("study/a.png", "study/b.png", "head", "--table", table, "--json")["earlier"] == 1
    again = results(tmp_path / "results.csv")[0]
    assert float(again["head_z_score"]) > 5
    assert (first["message"], again["message"][-28:]) == ("", "Check the age and the scale.")


def test_other_weights_are_not_served_from_the_journal_even_with_the_same_size_and_date(run, tmp_path):
    write_volume(tmp_path / "head.nrrd", fetus.scan().volume)
    model = tmp_path / f"mine{SHIPPED.suffix}"
    shutil.copy2(SHIPPED, model)
    command = ("head.nrrd", "head", "--model", model, "--csv", "results.csv", "--json")
    assert [run(*command)["earlier"] for _ in range(2)] == [0, 1]
    content = bytearray(model.read_bytes())
    content[10] ^= 1  # The time in an archive's first header, which nothing reads.
    model.write_bytes(content)
    shutil.copystat(SHIPPED, model)
    assert run(*command)["earlier"] == 0


def test_a_server_follows_the_volumes_that_arrive_and_measures_on_a_chosen_plane(run, address, tmp_path, monkeypatch):
    to_reference = fetus.scan().volume.voxel_to_reference

    waiting = [Volume(voxels, to_reference) for voxels in fetus.moving(4)]
    measure_held = VolumeSeries.measure_held

    def measure_as_the_next_arrives(series, control, number):
        if waiting:
            control.send_volume(waiting.pop(0))
        return measure_held(series, control, number)

    monkeypatch.setattr(VolumeSeries, "measure_held", measure_as_the_next_arrives)
    with Control(address) as control:
        control.send_volume(waiting.pop(0))
    follow = ("TCD", "--follow", "--server", address)
    answer = run(*follow, "--volume", 1, "--wait", 0, "--out", "report", "--json")
    assert (answer["followed"]["count"], answer["followed"]["with_head"]) == (4, 3)
    assert followed(answer, "cerebellum")["value_mm"] == CEREBELLUM_MM
    assert "volumes 1 to 4" in (tmp_path / "report/report.html").read_text(encoding="utf-8")
    with pytest.raises(SonostreamError, match="No volume arrived"):
        run(*follow, "--wait", 0)

    (true,) = fetus.scan().annotation["cerebellum"]
    plane = ChosenPlane(tuple(true.centre.tolist()), tuple(true.axes.ravel().tolist()))
    with Control(address) as control:
        finding = control.detect("TCD", volume=1, plane=plane)[1].result.findings["cerebellum"]
        assert finding.value_mm == CEREBELLUM_MM
        assert (np.array(finding.calipers_mm) - true.centre) @ true.axes[2] == pytest.approx([0, 0], abs=0.01)
        with pytest.raises(SonostreamError, match="one keyword"):
            control.detect(["TCD", "head"], plane=plane)
        with pytest.raises(SonostreamError, match="right angles"):
            control.detect("TCD", plane=ChosenPlane((0, 0, 0), (1, 0, 0) * 3))
