"""The real widgets, against a real server."""

import itertools
import json
import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from PIL import Image
from theatre import BALLS, LANDMARKS, SCREWS

from sonostream import Config, Control, Pose, Sender, read_mesh, read_volume
from sonostream.clients.monitor.figures import NOTHING
from sonostream.engine.navigation.figures import Landmark
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.bone.phantom import rigid

from operator_actions import answer, send, values, widgets
from scenes import plate_frame

# isort: split
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtTest import QTest


def compounded(window):
    return window.state.counts.compounded if window.state.counts else None


def same_points(first, second):
    a, b = (np.unique(state.scenery.points_mm, axis=0) for state in (first, second))
    return len(a) and np.array_equal(a, b)


def test_a_stale_feed_a_hidden_marker_and_a_lost_server_are_said_in_words(serving, open_window):
    with serving() as first:
        window, until = open_window(first.address)
        until("WAITING FOR FRAMES")
        with Sender(server=first.address, probe="<b>left") as sender:

            def hidden():
                sender.send(plate_frame(statuses={"ImageToReference": "OUT_OF_VIEW"}))
                return window.banner.notice == ("PROBE NOT TRACKED", "warning", "The probe marker is hidden.")

            sender.send(plate_frame())
            until(hidden)
            assert window.stage.frame_view.caption().notice.text == "PROBE NOT TRACKED"
        until("NO FRAMES")
        assert window.stage.frame_view.caption().notice.text == "NOT LIVE"
    until(lambda: window.state.problem)
    assert window.banner.notice.text == "NO SERVER"
    assert not window.toolbar.by_name["Reset"].isEnabled()
    with serving(first.port):
        until("WAITING FOR FRAMES")
        assert window.stage.volume_view.camera is None
        assert window.stage.frame_view.shown is None


def test_monitors_that_join_late_or_outlive_a_restart_show_the_same_volume(serving, open_window, phantom, frames):
    with serving(record=True) as server:
        early, until = open_window(server.address)
        send(server.address, frames[:40], phantom.config)
        until(lambda: compounded(early) == 40)
    with serving(server.port, record=True, resume=True):
        send(server.address, frames[40:80], phantom.config)
        late, until = open_window(server.address)
        until(lambda: same_points(early.feed.state, late.state))
        with Control(server.address) as control:
            assert len(late.state.scenery.points_mm) == (control.snapshot().voxels >= 0.5).sum()


def test_the_views_answer_the_mouse_the_cue_switch_and_a_stylus(address, open_window):
    window, until = open_window(address)
    config = Config({"StylusTipToStylus": rigid((0, 0, 0), (0, 100, 0)).tolist()})
    stylus = {"StylusToReference": rigid((0, 0, 0), (16, -87, 5))}
    with Sender(config, address) as sender:

        def tracked():
            frame = plate_frame(sender.fates.total() % 10, sender.fates.total())
            sender.send(replace(frame, transforms=frame.transforms | stylus))
            return values(window.cards.tools).get("Stylus") in ("+6.9", "+7.0", "+7.1", "+7.2")

        until(tracked)
    until("NO FRAMES")
    until(lambda: values(window.cards.tools) == {"Stylus": NOTHING})
    bone_map = window.stage.frame_view.shown.map
    window.toolbar.by_name["Engineering panel"].trigger()
    window.panel.cue.setCurrentText("Visibility")
    until(lambda: window.stage.frame_view.shown.map.mean() > 4 * bone_map.mean())

    view = window.stage.volume_view
    before = view.camera.axes
    QTest.mousePress(view, Qt.MouseButton.LeftButton, pos=QPoint(50, 50))
    QTest.mouseMove(view, QPoint(110, 50))
    QTest.mouseRelease(view, Qt.MouseButton.LeftButton, pos=QPoint(110, 50))
    assert view.camera.axes[0] @ before[0] == pytest.approx(np.cos(0.5), abs=0.01)

    across_z = window.stage.slice_views[2]
    cursor = window.state.cursor_mm
    offset = (across_z.scene.plane.place(cursor)[:2] + np.array([8, -6])) * across_z.units_per_mm()
    at = offset - across_z.from_centre(QPointF())
    QTest.mouseClick(across_z, Qt.MouseButton.LeftButton, pos=QPointF(*at).toPoint())
    until(lambda: np.allclose(window.feed.state.cursor_mm - cursor, (8, -6, 0), atol=1))


def test_the_controls_work_by_their_shortcuts(address, open_window, phantom, frames, recording, monkeypatch, tmp_path):
    send(address, frames, phantom.config)
    window, until = open_window(address)
    buttons = widgets.QMessageBox.StandardButton

    def press(key):
        QTest.keyClick(window, key, Qt.KeyboardModifier.ControlModifier)

    until("NO FRAMES")
    for paused in (True, False):
        press(Qt.Key.Key_P)
        until(lambda paused=paused: window.operator.paused == paused)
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
    until("Expect an error of about")
    for locked in (True, False):
        press(Qt.Key.Key_K)
        until(lambda locked=locked: window.operator.locked == locked)
    assert not window.toolbar.by_name["Keep since bump"].isEnabled()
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
    until("Expect an error")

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
    until(lambda: keep.isEnabled() and window.banner.notice.text == "NOT TRUSTED")
    assert "The reference marker" in window.banner.notice.detail
    answer(monkeypatch, "QMessageBox", "question", widgets.QMessageBox.StandardButton.Yes)
    keep.trigger()
    until("Expect an error")
    assert not keep.isEnabled()


def test_a_recording_plays_steps_and_seeks(address, open_window, recording, monkeypatch, tmp_path):
    window, until = open_window(address)
    until("WAITING FOR FRAMES")
    answer(monkeypatch, "QFileDialog", "getOpenFileName", (str(recording[0]), ""), (str(recording[1]), ""))
    window.toolbar.by_name["Open recording"].trigger()
    bar = window.replay_bar
    until(lambda: bar.player and bar.player.position > 2)
    bar.play.click()
    for position in (120, 30):
        bar.timeline.setValue(position)
        until(lambda position=position: compounded(window) == position)
    bar.step.click()
    until(lambda: compounded(window) == 31 and bar.progress.text() == "31 / 150")
    until(lambda: window.state.idle_s > 1.5 and window.state.live)
    assert window.banner.notice[:2] == ("REPLAY PAUSED", "idle")
    assert window.stage.frame_view.caption().notice is None
    bar.speed.setCurrentText("8×")
    bar.play.click()
    until(lambda: compounded(window) == 150 and not bar.play.isChecked())
    assert not list(tmp_path.glob("cases/*.nrrd"))


def test_a_replayed_case_keeps_its_ct_and_one_key_checks_a_landmark(
    serving, open_window, phantom, frames, monkeypatch, tmp_path
):
    tip = rigid((0, 0, 0), (0, 100, 0))
    config = msgspec.structs.replace(
        phantom.config, transforms={**phantom.config.transforms, "StylusTipToStylus": tip.tolist()}
    )
    surface = from_mesh(phantom.mesh)
    point_mm = surface.points[0]
    with serving(record=True) as server, Control(server.address) as control:
        send(server.address, frames, config)
        control.load_ct(surface)
        control.load_landmarks([Landmark("Notch", tuple(point_mm.tolist()))])
        recording = tmp_path / "cases" / control.status().case.file
        control.new_case()
        window, until = open_window(server.address)
        until("WAITING FOR FRAMES")
        answer(monkeypatch, "QFileDialog", "getOpenFileName", (str(recording), ""))
        window.toolbar.by_name["Open recording"].trigger()
        until(lambda: window.replay_bar.player).seek(len(frames))
        until(lambda: window.state.trusted_bones and window.state.registrations[0].current)
        until("Touch Notch")
        QTest.keyClick(window, Qt.Key.Key_F9)
        until(lambda: window.tasks.failed and "Not checked" in values(window.cards.landmark))

        ct_to_reference = window.state.bones[""].ct_to_reference
        stylus = ct_to_reference @ rigid((0, 0, 0), point_mm + np.array([3, 0, 0])) @ np.linalg.inv(tip)
        with Sender(config, server.address, "tracker", "replay") as sender:

            def hold_and_press():
                for _ in range(10):
                    tremor = rigid((0, 0, 0), np.random.default_rng(sender.fates.total()).normal(0, 0.003, 3))
                    sender.send(Pose({"StylusToReference": tremor @ stylus}, next(clock) / 10))
                    sender.flush()
                if not window.tasks.message.startswith("Checking"):
                    QTest.keyClick(window, Qt.Key.Key_F9)
                return window.state.navigation.checks

            clock = itertools.count()
            until(hold_and_press)
        until(lambda: window.banner.notice.text == "NOT TRUSTED")
        until(lambda: values(window.cards.landmark) == {"FAILED": "3.0"})


def test_a_plan_and_landmarks_are_loaded_and_chosen_by_keys(address, open_window, monkeypatch, tmp_path):
    def markups(name, nodes):
        content = [
            {"type": kind, "name": title, "coordinateSystem": "RAS", "controlPoints": points}
            for kind, title, points in nodes
        ]
        (tmp_path / name).write_text(json.dumps({"markups": content}))
        return [str(tmp_path / name)], ""

    lines = [("Line", screw.name, [{"position": screw.entry_mm}, {"position": screw.target_mm}]) for screw in SCREWS]
    points = [{"label": landmark.name, "position": landmark.position_mm} for landmark in LANDMARKS]
    files = (markups("plan.mrk.json", lines), markups("points.mrk.json", [("Fiducial", "F", points)]))
    answer(monkeypatch, "QFileDialog", "getOpenFileNames", *files)
    with Control(address) as control:
        control.load_ct(BALLS, each_bone=True)
    window, until = open_window(address)
    until("NOT REGISTERED")
    for key in (Qt.Key.Key_J, Qt.Key.Key_M):
        QTest.keyClick(window, key, Qt.KeyboardModifier.ControlModifier)
    until("Touch L3 back")
    QTest.keyClick(window, Qt.Key.Key_F8)
    until("Touch L4 back")
    for name in ("L3 screw", "L4 screw", None):
        QTest.keyClick(window, Qt.Key.Key_F7)
        until(lambda name=name: window.state.navigation.chosen_screw == name)


def test_a_screenshot_shows_the_map_and_the_volume(program, address, phantom, frames, tmp_path):
    send(address, frames[:50], phantom.config)
    program("monitor", "--server", address, "--screenshot", "shot.png")
    picture = np.asarray(Image.open(tmp_path / "shot.png").convert("RGB")).astype(int)
    frame, volume = np.split(picture[150:420, :1060], 2, axis=1)
    assert (frame[..., 0] - frame[..., 2] > 60).sum() > 200  # The frame may be dimmed by now.
    assert (volume[..., 0] - volume[..., 2] > 80).sum() > 5_000


def test_status_can_be_watched(launch, address):
    process, _ = launch("status", "--watch", "--server", address)
    send(address, [plate_frame()])
    assert any("1 received" in process.stdout.readline() for _ in range(200))


def test_the_window_loads_no_kernels_and_no_opengl():
    check = "import sys, sonostream.clients.monitor.window; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert "PySide6.QtWidgets" in modules
    assert not [name for name in modules if "numba" in name or "OpenGL" in name]
