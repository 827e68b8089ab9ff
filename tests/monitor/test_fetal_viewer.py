"""The fetal page, worked with the mouse and the keyboard."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sonostream import Control, Volume, write_volume
from sonostream.clients.datasets import annotated_volumes
from sonostream.clients.fetal.review import Structure
from sonostream.engine.errors import OutputError
from sonostream.engine.fetal.growth import z_score
from sonostream.stream.formats.geometry.markups import read_nodes

import fetus
from operator_actions import answer

# isort: split
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from sonostream.clients.monitor import theme

HEAD = Structure("head")
CEREBELLUM = Structure("cerebellum")
RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"


class Researcher:
    """Someone at the fetal page of a new window."""

    def __init__(self, open_window, address):
        self.window, self.until = open_window(address)
        self.view = self.window.fetal_view
        self.window.show_page("fetal")
        self.until(self.view.isEnabled)

    def open(self, path):
        self.view.open_file(path)
        self.until(lambda: self.view.shown)

    def type(self, field, text):
        field.selectAll()
        QTest.keyClicks(field, text)
        QTest.keyClick(field, Qt.Key.Key_Return)

    def drag(self, canvas, start_mm, end_mm):
        positions = canvas.position_of(np.array([start_mm, end_mm])) * theme.scale(canvas)
        start, end = (QPoint(*position) for position in positions.round().astype(int).tolist())
        QTest.mousePress(canvas, Qt.MouseButton.LeftButton, pos=start)
        QTest.mouseMove(canvas, end)
        QTest.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=end)

    def widen(self, by_mm):
        first, second = self.view.planes.calipers[:2]
        self.drag(self.view.planes.main, second, second + by_mm * (second - first) / np.linalg.norm(second - first))

    def place(self, structure, *offsets_mm):
        """Drag each caliper to its offset, along the picture's right and down, from the plane's centre."""
        self.view.choose(structure)
        planes = self.view.planes
        for index, end_mm in enumerate(planes.pose.centre_mm + np.array(offsets_mm) @ planes.pose.axes[:2]):
            self.drag(planes.main, planes.calipers[index], end_mm)

    def finding(self, structure=CEREBELLUM):
        return self.view.shown.review.finding(structure)

    def save(self, monkeypatch, folder):
        answer(monkeypatch, "QFileDialog", "getExistingDirectory", str(folder))
        self.view.save.click()
        self.until(lambda: self.window.tasks.message.startswith(f"Saved {folder}"))


@pytest.fixture
def head_file(tmp_path):
    write_volume(tmp_path / "head.nrrd", fetus.scan().volume)
    return tmp_path / "head.nrrd"


@pytest.fixture
def user(open_window, address, home):
    shutil.rmtree(home / ".sonostream" / "corrections", ignore_errors=True)
    return Researcher(open_window, address)


def test_a_correction_outlives_the_age_new_volumes_other_files_and_the_window(
    user, head_file, open_window, address, home, monkeypatch, tmp_path
):
    view = user.view
    user.open(head_file)
    user.type(view.keyword, "TCD")
    automatic = user.finding()
    user.until(f"{automatic.value_mm:.1f} ± {automatic.uncertainty_mm:.1f} mm")
    user.drag(view.planes.main, view.planes.calipers[0], view.planes.calipers[0])
    assert user.finding() == automatic  # A click is no correction.
    user.widen(4)
    corrected_mm = user.finding().value_mm
    assert corrected_mm == pytest.approx(automatic.value_mm + 4, abs=0.3)
    user.until("corrected by the user")

    user.type(view.weeks, "22+3")
    assert user.finding().measurements[0].z_score == pytest.approx(z_score("cerebellum", 22.43, corrected_mm), abs=0.02)
    user.type(view.weeks, "soon")
    assert "not an age" in user.window.tasks.message
    assert view.weeks.text() == "22+3"

    other = Volume(fetus.scan().volume.voxels[::-1].copy(), fetus.scan().volume.voxel_to_reference)
    with Control(address) as control:
        control.detect("head", weeks=30, volume=control.send_volume(other))
    user.until(lambda: view.volumes.count() == 2 and user.window.feed.state.detection is not None)
    user.until(lambda: user.window.feed.state.detection[0] == 2)
    user.type(view.keyword, "cerebellum")
    assert (view.volumes.currentText(), user.finding().value_mm) == ("Volume 1", corrected_mm)

    write_volume(tmp_path / "other.nrrd", other)
    user.open(tmp_path / "other.nrrd")
    assert (view.weeks.text(), view.shown.review.weeks, view.shown.review.has_edits) == ("", None, False)

    # The first window has had no chance to save anything, as after a crash.
    with Control(address) as control:
        control.new_case()
    later = Researcher(open_window, address)
    later.open(head_file)
    assert (later.view.weeks.text(), later.finding().value_mm) == ("22+3", corrected_mm)
    assert {file.stat().st_mode & 0o077 for file in home.glob(".sonostream/corrections/*")} == {0}
    later.view.choose(CEREBELLUM)
    later.view.undo.click()
    assert later.finding().value_mm == automatic.value_mm

    def full_disk(*_):
        raise OutputError("The disk is full.")

    monkeypatch.setattr("sonostream.clients.fetal.review.write_draft", full_disk)
    later.widen(2)
    assert "only in this window" in later.window.tasks.message
    later.open(head_file)
    assert later.finding().value_mm == pytest.approx(automatic.value_mm + 2, abs=0.3)


def test_a_moved_plane_is_measured_again_and_only_confirmed_calipers_are_truth(user, head_file, monkeypatch, tmp_path):
    view = user.view
    user.open(head_file)
    view.choose(HEAD)
    automatic = user.finding(HEAD)
    start = view.planes.pose
    cross = view.planes.crosses[0]
    user.drag(cross, start.centre_mm, start.centre_mm + 1.2 * start.axes[2])
    assert (view.planes.pose.centre_mm - start.centre_mm) @ start.axes[2] == pytest.approx(1.2, abs=0.5)
    handle = cross.handles_mm()[1]
    user.drag(cross, handle, handle + 3 * start.axes[2])
    moved = view.planes.pose
    assert 1 < np.degrees(np.arccos(moved.axes[2] @ start.axes[2])) < 8
    assert user.finding(HEAD) == automatic and not view.confirm.isEnabled()
    view.measure.click()
    user.until(lambda: user.window.tasks.message != "Measuring...")
    assert user.finding(HEAD) != automatic, user.window.tasks.message
    assert user.finding(HEAD).value_mm == pytest.approx(fetus.true_mm("head"), abs=6)
    assert (user.finding(HEAD).calipers_mm - moved.centre_mm) @ moved.axes[2] == pytest.approx([0, 0], abs=0.01)

    user.save(monkeypatch, tmp_path / "untouched")
    assert not (tmp_path / "untouched/report-1/volume.mrk.json").exists()
    view.confirm.click()
    view.choose(CEREBELLUM)
    user.widen(2)
    user.place(Structure("lateral_ventricles", "left"), (0, 10), (0, 18))
    user.place(Structure("lateral_ventricles", "right"), (0, -10), (0, -15))
    view.choose(Structure("cavum"))
    view.not_visible.click()
    user.save(monkeypatch, tmp_path / "reviewed")
    ((_, truth),) = annotated_volumes(tmp_path / "reviewed")
    assert truth.keys() == {"head", "cerebellum", "lateral_ventricles", "cavum"}
    assert np.allclose(truth["cerebellum"][0].calipers, user.finding().calipers_mm, atol=0.01)
    assert truth["head"][0].size == pytest.approx(user.finding(HEAD).head.ofd_mm, abs=0.01)
    assert [box.size for box in truth["lateral_ventricles"]] == pytest.approx([8, 5], abs=0.4)
    assert truth["cavum"] == []


def test_a_scan_with_no_finding_can_be_annotated(user, monkeypatch, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (60, 70, 80), np.uint8)
    write_volume(tmp_path / "noise.nrrd", Volume(noise, np.diag([1.2, 1.2, 1.2, 1])))
    user.open(tmp_path / "noise.nrrd")
    user.until("not found")
    user.place(CEREBELLUM, (-12, 5))
    assert user.finding().value_mm is None  # One caliper has not been placed yet.
    user.place(HEAD, (-35, 0), (35, 0), (3, -25), (0, 25))
    assert [own.value_mm for own in user.finding(HEAD).measurements] == pytest.approx([190, 50, 70], rel=0.015)
    user.view.planes.move_to(user.view.planes.pose.shifted(-10))
    user.place(CEREBELLUM, (-20, -12), (-20, 12))
    user.save(monkeypatch, tmp_path / "out")
    ((_, truth),) = annotated_volumes(tmp_path / "out")
    assert {key: boxes[0].size for key, boxes in truth.items()} == pytest.approx(
        {"head": 70, "cerebellum": 24}, abs=0.5
    )


def test_markups_of_0_1_0_open_with_their_volume_and_wait_to_be_confirmed(user):
    user.open(RELEASED / "head.nii.gz")
    lines = [node for node in read_nodes(RELEASED / "head.mrk.json") if node.kind == "Line"]
    (cerebellum,) = (line for line in lines if line.key == "cerebellum")
    assert np.allclose(user.finding().calipers_mm, cerebellum.points, atol=0.01)
    user.view.choose(CEREBELLUM)
    assert user.view.confirm.isEnabled()


def test_a_picture_is_corrected_too(user, monkeypatch, tmp_path):
    Image.fromarray(fetus.head_plane()).save(tmp_path / "plane.png")
    answer(monkeypatch, "QInputDialog", "getDouble", (fetus.PIXEL_MM, True))
    user.open(tmp_path / "plane.png")
    ofd_mm = user.finding(HEAD).head.ofd_mm
    user.widen(5)
    assert user.finding(HEAD).head.ofd_mm == pytest.approx(ofd_mm + 5, abs=0.3)
    user.save(monkeypatch, tmp_path / "out")
    page = (tmp_path / "out/report-1/report.html").read_text(encoding="utf-8")
    assert f">{user.finding(HEAD).value_mm:.1f}<" in page and "corrected by the user" in page


def test_following_shows_each_new_volume_until_the_user_takes_hold(user, address):
    view = user.view
    view.follow.click()
    volumes = [Volume(voxels, fetus.scan().volume.voxel_to_reference) for voxels in fetus.moving(4)]
    with Control(address) as control:
        control.send_volume(volumes[0])
        user.until(lambda: view.shown)
        user.type(view.weeks, "22")
        control.send_volume(volumes[2])
        user.until("From the best of 2 views")
        assert (view.shown.number, view.shown.review.weeks) == (2, 22)
        user.widen(3)
        assert not view.follow.isChecked()
        control.send_volume(volumes[3])
        user.until(lambda: view.volumes.count() == 3)
    assert view.shown.number == 2
