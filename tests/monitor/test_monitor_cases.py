"""The monitor across a change of case, and what it says when something is wrong."""

from dataclasses import replace
from unittest.mock import Mock

import msgspec
import numpy as np
import pytest

from sonostream import Config, Control, Sender, SonostreamError, write_volume
from sonostream.clients.monitor import figures, follower, headline, registration_text
from sonostream.clients.monitor.mirror import SurfaceMirror
from sonostream.clients.monitor.player import Player
from sonostream.clients.monitor.state import MonitorState
from sonostream.clients.sources import Reading
from sonostream.engine.registration.result import Registration, Weakest
from sonostream.engine.registration.surfaces import Surface
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.fetal.scan import simulate_scan
from sonostream.stream.status import LiveRegistration, ServiceStatus

from operator_actions import answer, said, send, widgets
from scenes import eventually, plate_frame


def sweep(start_mm=0):
    return [plate_frame(start_mm + n / 2, n) for n in range(8)]


def begin_case(address, name):
    with Control(address) as control:
        control.new_case(name)


def status_of(address):
    with Control(address) as control:
        return control.status()


def all_text(window):
    labels = [label.text() for label in window.findChildren(widgets.QLabel)]
    lists = [box.itemText(n) for box in window.findChildren(widgets.QComboBox) for n in range(box.count())]
    return "\n".join([said(window), *labels, *lists])


def test_a_new_case_shows_nothing_of_the_old_and_does_not_wait_for_its_probe(
    address, open_window, monkeypatch, tmp_path
):
    begin_case(address, "Anna")
    window, until = open_window(address, probe="anna-probe")
    send(address, sweep(), probe="other")
    until(lambda: window.banner.notice == ("WAITING FOR FRAMES", "idle", "The probe anna-probe has sent none."))
    send(address, sweep(), probe="anna-probe")
    with Control(address) as control:
        control.send_volume(simulate_scan(0, 22, shape=None).volume)
        control.detect(weeks=22)
    until(lambda: window.fetal_view.shown and window.feed.state.slices)
    answer(monkeypatch, "QFileDialog", "getSaveFileName", (str(tmp_path / "Anna.nrrd"), "Volume"))
    window.toolbar.by_name["Save"].trigger()
    until("Anna.nrrd")
    assert (tmp_path / "Anna.nrrd").stat().st_mode & 0o077 == 0
    window.show_page("fetal")

    begin_case(address, "Beth")
    until("Case Beth")
    assert "anna" not in all_text(window).lower()
    assert window.stage.frame_view.shown is None
    assert window.fetal_view.shown is None
    assert not window.fetal_view.planes.calipers
    assert window.stage.volume_view.camera is None
    assert not any(view.scene for view in window.stage.slice_views)

    send(address, sweep(start_mm=50), probe="beth-probe")
    until(lambda: window.state.probe == "beth-probe" and len(window.feed.state.scenery.points_mm))
    assert window.feed.state.scenery.points_mm[:, 2].min() > 45
    send(address, sweep(), probe="anna-probe")
    until(lambda: window.state.probe == "anna-probe")


@pytest.mark.parametrize("button", ["Reset", "Save", "Load CT", "New case", "Open recording", "Open volume"])
def test_an_action_is_refused_if_the_case_changes_behind_its_dialog(
    address, open_window, recording, monkeypatch, tmp_path, button
):
    write_volume(tmp_path / "head.nrrd", simulate_scan(0, 15, shape=(40, 40, 40)).volume)
    dialog, method, reply = {
        "Reset": ("QMessageBox", "question", widgets.QMessageBox.StandardButton.Yes),
        "Save": ("QFileDialog", "getSaveFileName", (str(tmp_path / "v.nrrd"), "Volume")),
        "Load CT": ("QFileDialog", "getOpenFileName", (str(recording[3]), "")),
        "New case": ("QInputDialog", "getText", ("Third", True)),
        "Open recording": ("QFileDialog", "getOpenFileName", (str(recording[0]), "")),
        "Open volume": ("QFileDialog", "getOpenFileName", (str(tmp_path / "head.nrrd"), "")),
    }[button]
    send(address, sweep())
    window, until = open_window(address)
    until(lambda: window.state.probe == "replay")

    def dialog_during_which_the_case_changes(*_):
        if status_of(address).case.name != "Second":
            begin_case(address, "Second")
            send(address, sweep())
            until("Case Second")
        return reply

    monkeypatch.setattr(getattr(widgets, dialog), method, dialog_during_which_the_case_changes)
    if button == "Open volume":
        window.fetal_view.open.click()
    else:
        window.toolbar.by_name[button].trigger()
    until("A new case has begun")
    status = status_of(address)
    assert status.case.name == "Second"
    assert {name: counts.received for name, counts in status.probes.items()} == {"replay": 8}
    assert status.registration is None
    assert not status.volumes
    assert not (tmp_path / "v.nrrd").exists()


def test_a_recording_is_closed_when_another_client_begins_a_case(address, open_window, recording, monkeypatch):
    window, until = open_window(address)
    until("WAITING FOR FRAMES")
    answer(monkeypatch, "QFileDialog", "getOpenFileName", (str(recording[0]), ""), (str(recording[1]), ""))
    window.toolbar.by_name["Open recording"].trigger()
    until(lambda: window.state.probe == "player")
    begin_case(address, "Next")
    until("Case Next")
    assert window.replay_bar.player is None
    send(address, sweep())
    until(lambda: window.state.probe == "replay")


def test_seeking_back_never_plays_a_recording_into_the_next_case(address, recording):
    player = Player(recording[0], Reading(recording[1]), address, status_of(address).case.id)
    player.playing = False
    player.seek(5)
    player.start()
    eventually(lambda: [counts.compounded for counts in status_of(address).probes.values()] == [5])
    begin_case(address, "Next")
    player.seek(2)
    assert "new case" in eventually(lambda: player.problem)
    player.close()
    assert not any(counts.received for counts in status_of(address).probes.values())


def test_guidance_ages_away_when_the_feed_hangs(address, open_window):
    window, until = open_window(address)
    with Sender(Config({"StylusTipToStylus": np.eye(4).tolist()}), address) as sender:

        def tracked():
            count = sender.fates.total()
            frame = plate_frame(count % 10, count)
            sender.send(
                replace(
                    frame, transforms=frame.transforms | {"StylusToReference": rigid((0, 0, 0), (16, 10, count % 5))}
                )
            )
            return "above the scan" in said(window) and window.banner.notice.text == "LIVE"

        until(tracked)
        window.feed.close()
        until("The server has stopped answering.")
    assert window.state.tools["Stylus"].tip_mm is None
    assert not window.state.live


def test_a_bound_that_allows_for_a_hidden_bump_takes_the_expected_errors_place(address):
    weakest = Weakest((1, 0, 0), 1.0, (1, 0, 0), 1.0)
    result = Registration(np.eye(4).tolist(), True, [], 0.2, 1.0, weakest, None, 2.0, 1.5, error_bound_mm=17.2)
    live = LiveRegistration("p", result, problem="", current=True, bone="")
    state = MonitorState(status=msgspec.structs.replace(status_of(address), registrations={"": live}))
    (figure,) = figures.registration_card(state, tool=None).figures
    assert (figure.value, figure.caption, figure.severity) == ("17", "if marker moved", "warning")
    assert registration_text.expected_error([live]).startswith("Off by up to 17 mm")


def test_a_stopped_service_damage_and_any_untrusted_bone_are_warnings(address):
    weakest = Weakest((1, 0, 0), 1.0, (1, 0, 0), 1.0)
    trusted = Registration(np.eye(4).tolist(), True, [], 0.2, 1.0, weakest, None, 2.0, 1.2, 2.1)
    doubted = msgspec.structs.replace(trusted, trusted=False, doubts=["It can slide."])
    bones = {
        "L4": LiveRegistration("p", doubted, problem="", current=True, bone="L4"),
        "L5": LiveRegistration("p", trusted, problem="", current=True, bone="L5", age_s=3.0, locked=True),
    }
    status = status_of(address)
    status = msgspec.structs.replace(
        status,
        case=msgspec.structs.replace(status.case, notes=["One record was damaged."]),
        registration=bones["L5"],
        registrations=bones,
        services={"Slicer": ServiceStatus(False, 0, "It was killed."), "fetal": ServiceStatus(True, 0, "")},
    )
    state = MonitorState(status=status)
    assert registration_text.details(state.registrations) == [
        "L4: NOT TRUSTED",
        "L5: trusted, about 1.2 mm; 95% under 2.1 mm over the scanned bone; found 3 s ago; LOCKED",
    ]
    assert registration_text.bumped(state.registrations) is None
    assert headline.warnings(state) == [
        "Not trusted: L4. It can slide.",
        "The Slicer service has stopped, and will be restarted. It was killed.",
        "One record was damaged.",
    ]


def test_each_bone_is_measured_against_the_nearest_ct(address):
    send(address, sweep() + sweep(start_mm=6))
    x, z = np.mgrid[-5:40:0.5, -5:15:0.5].reshape(2, -1)
    plate = np.column_stack([x, np.full_like(x, 20), z])
    up = np.tile([0, -1.0, 0], (len(plate), 1))
    result = Registration(np.eye(4).tolist(), True, [], 0.2, 1.0, Weakest((1, 0, 0), 1, (1, 0, 0), 1), None, 2.0)
    with Control(address) as control:
        for bone, half in (("left", x < 16), ("right", x >= 16)):
            control.load_ct(Surface(plate[half], up[half]), bone=bone)
        loaded = control.status().registrations.values()
        left, right = (msgspec.structs.replace(live, probe="replay", result=result) for live in loaded)
        mirror = SurfaceMirror()
        mirror.pull(control, "replay", left)
        assert mirror.scenery.residuals_mm.max() > 5
        mirror.pull(control, "replay", left, right)
        assert np.percentile(mirror.scenery.residuals_mm, 95) < 1.5
        mirror.pull(control, "replay")
        assert mirror.scenery.residuals_mm is None


@pytest.mark.parametrize("error", [ZeroDivisionError("Ours."), SonostreamError("The server refuses.")])
def test_a_fault_in_the_feed_is_shown_and_survived(address, open_window, monkeypatch, error):
    send(address, sweep())
    with monkeypatch.context() as patch:
        patch.setattr(follower, "fetch_slices", Mock(side_effect=error))
        window, until = open_window(address)
        until(str(error))
    until(lambda: window.feed.state.slices and not window.state.problem)
