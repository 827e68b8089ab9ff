"""The real widgets, against a real server."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sonostream import Config, Control, Sender, read_mesh, read_volume
from sonostream.clients.monitor.pictures import MAP_COLOUR
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.bone.phantom import rigid

from operator_actions import answer, send, widgets
from scenes import plate_frame

# isort: split
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest


def same_points(first, second):
    a, b = (np.unique(window.feed.state.scenery.points_mm, axis=0) for window in (first, second))
    return len(a) and np.array_equal(a, b)


def test_a_stale_feed_a_hidden_marker_and_a_lost_server_are_said_in_words(serving, open_window):
    with serving() as first:
        window, until = open_window(first.address)
        until("WAITING FOR FRAMES")
        with Sender(server=first.address, probe="<b>left") as sender:

            def hidden():
                sender.send(plate_frame(statuses={"ImageToReference": "OUT_OF_VIEW"}))
                return "OUT_OF_VIEW" in window.alarms.text() and "OUT_OF_VIEW" in window.health.tools.text()

            sender.send(plate_frame())
            until(hidden)
            assert window.headline.text() == "NOT COMPOUNDING" and not window.frame_view.stamp.isVisible()
        until("NO FRAMES FOR")
        assert "Probe <b>left" in window.case.text() and window.frame_view.stamp.isVisible()
    until("NO SERVER")
    assert not window.toolbar.by_name["Reset"].isEnabled()
    with serving(first.port):
        until("WAITING FOR FRAMES")
        assert not len(window.volume_view.state.scenery.points_mm) and window.frame_view.shown is None


def test_monitors_that_join_late_or_outlive_a_restart_show_the_same_volume(serving, open_window, phantom, frames):
    with serving(record=True) as server:
        early, until = open_window(server.address)
        send(server.address, frames[:40], phantom.config)
        until(lambda: early.health.numbers["compounded"].text() == "40")
    with serving(server.port, record=True, resume=True):
        send(server.address, frames[40:80], phantom.config)
        late, until = open_window(server.address)
        until(lambda: same_points(early, late))


def test_the_views_answer_the_mouse_the_cue_switch_and_a_stylus(address, open_window):
    window, until = open_window(address)
    config = Config({"StylusTipToStylus": rigid((0, 0, 0), (0, 100, 0)).tolist()})
    stylus = {"StylusToReference": rigid((0, 0, 0), (16, -87, 5))}
    with Sender(config, address) as sender:

        def tracked():
            frame = plate_frame(sender.fates.total() % 10, sender.fates.total())
            sender.send(replace(frame, transforms=frame.transforms | stylus))
            return window.health.numbers["stylus to bone"].text() in ("6.9 mm", "7.0 mm", "7.1 mm", "7.2 mm")

        until(tracked)
    until("NO FRAMES FOR")
    bone_map = window.frame_view.shown.map
    window.frame_view.cue.setCurrentText("visibility")
    until(lambda: window.frame_view.shown.map.mean() > 4 * bone_map.mean())

    view, before = window.volume_view, window.volume_view.camera().axes
    QTest.mousePress(view, Qt.MouseButton.LeftButton, pos=QPoint(50, 50))
    QTest.mouseMove(view, QPoint(110, 50))
    QTest.mouseRelease(view, Qt.MouseButton.LeftButton, pos=QPoint(110, 50))
    assert view.camera().axes[0] @ before[0] == pytest.approx(np.cos(0.5), abs=0.01)

    slices, cursor = window.slice_views, window.feed.state.cursor_mm
    picture, corner, spacing = window.feed.state.slices[2]
    assert corner[1] + np.argwhere((picture == MAP_COLOUR).all(axis=2))[:, 0].mean() * spacing == pytest.approx(
        20, abs=0.4
    )
    at = slices.mapFromScene(slices.views[2].mapViewToScene(slices.views[2].viewRect().center() + QPoint(8, -6)))
    QTest.mouseClick(slices.viewport(), Qt.MouseButton.LeftButton, pos=at)
    until(lambda: np.allclose(window.feed.state.cursor_mm - cursor, (8, -6, 0), atol=1))


def test_the_controls_work_by_their_shortcuts(address, open_window, phantom, frames, recording, monkeypatch, tmp_path):
    send(address, frames, phantom.config)
    window, until = open_window(address)
    buttons = widgets.QMessageBox.StandardButton

    def press(key):
        QTest.keyClick(window, key, Qt.KeyboardModifier.ControlModifier)

    until("NO FRAMES FOR")
    for label in ("Resume", "Pause"):
        press(Qt.Key.Key_P)
        until(lambda label=label: window.toolbar.by_name["Pause"].text() == label)
    press(Qt.Key.Key_R)
    until("RECORDING")
    answer(
        monkeypatch, "QFileDialog", "getSaveFileName", (str(tmp_path / "v"), "Volume"), (str(tmp_path / "s"), "Surface")
    )
    for name in ("v.nrrd", "s.stl"):
        press(Qt.Key.Key_S)
        until(name)
    assert read_volume(tmp_path / "v.nrrd").voxels.max() > 0.9 and len(read_mesh(tmp_path / "s.stl").faces) > 10_000
    answer(monkeypatch, "QFileDialog", "getOpenFileName", (str(recording[3]), ""))
    press(Qt.Key.Key_L)
    until("CT: trusted, about")
    for label in ("Unlock", "Lock"):
        press(Qt.Key.Key_K)
        until(lambda label=label: window.toolbar.by_name["Lock"].text() == label)
    assert not window.toolbar.by_name["Keep since bump"].isVisible()
    assert np.median(window.feed.state.scenery.residuals_mm) < 0.6
    answer(monkeypatch, "QMessageBox", "question", buttons.No, buttons.Yes)
    press(Qt.Key.Key_Backspace)
    with Control(address) as control:
        assert control.status().probes["replay"].compounded == 150
    press(Qt.Key.Key_Backspace)
    until("The server saved")
    answer(monkeypatch, "QInputDialog", "getText", ("Next", True))
    press(Qt.Key.Key_N)
    until("Case Next")


def test_after_a_bump_one_button_brings_trust_back(address, open_window, phantom, frames, monkeypatch):
    window, until = open_window(address)
    keep = window.toolbar.by_name["Keep since bump"]
    with Control(address) as control:
        control.load_ct(from_mesh(phantom.mesh))
    send(address, frames, phantom.config)
    until("CT: trusted")

    bump = rigid((0, 0, 0), (6, 8, 0))
    bumped = [
        replace(
            frame,
            transforms={"ProbeToReference": bump @ frame.transforms["ProbeToReference"]},
            time_s=frame.time_s + 60,
        )
        for frame in frames
    ]
    send(address, bumped, phantom.config)
    until(keep.isVisible)
    assert window.health.numbers["registration"].text() == "NOT TRUSTED"
    assert "The reference marker" in window.alarms.text()
    answer(monkeypatch, "QMessageBox", "question", widgets.QMessageBox.StandardButton.Yes)
    keep.trigger()
    until("CT: trusted")
    assert not keep.isVisible()


def test_a_recording_plays_steps_and_seeks(address, open_window, recording, monkeypatch, tmp_path):
    window, until = open_window(address)
    until("WAITING FOR FRAMES")
    answer(monkeypatch, "QFileDialog", "getOpenFileName", (str(recording[0]), ""), (str(recording[1]), ""))
    window.toolbar.by_name["Open recording"].trigger()
    bar, compounded = window.replay_bar, window.health.numbers["compounded"]
    until(lambda: bar.player and bar.player.position > 2)
    bar.play.click()
    for position in (120, 30):
        bar.timeline.setValue(position)
        until(lambda position=position: compounded.text() == str(position))
    bar.step.click()
    until(lambda: compounded.text() == "31" and bar.progress.text().startswith("31 / 150"))
    bar.speed.setCurrentText("8×")
    bar.play.click()
    until(lambda: compounded.text() == "150" and bar.play.text() == "Play")
    assert not list(tmp_path.glob("cases/*.nrrd"))


def test_a_screenshot_shows_the_map_and_the_volume(cli, address, phantom, frames, tmp_path):
    send(address, frames[:50], phantom.config)
    cli("monitor", "--server", address, "--screenshot", "shot.png")
    left, right = np.split(np.asarray(Image.open(tmp_path / "shot.png").convert("RGB"))[150:450].astype(int), 2, axis=1)
    assert (left[..., 0] - left[..., 2] > 0.25 * (MAP_COLOUR[0] - MAP_COLOUR[2])).sum() > 200
    assert (right.min(axis=2) > 100).sum() > 5_000


def test_status_can_be_watched(launch, address):
    process, _ = launch("status", "--watch", "--server", address)
    send(address, [plate_frame()])
    assert any("1 received" in process.stdout.readline() for _ in range(200))


def test_the_window_loads_no_kernels():
    check = "import sys, sonostream.clients.monitor.window; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "False"
