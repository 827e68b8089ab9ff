"""The monitor across a change of case, and what it says when something is wrong."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from sonostream import Config, Control, Sender, write_volume
from sonostream.clients.monitor import follower, registration_text
from sonostream.clients.monitor.mirror import SurfaceMirror
from sonostream.clients.monitor.player import Player
from sonostream.clients.monitor.state import MonitorState
from sonostream.clients.sources import Reading
from sonostream.engine.registration.result import Registration, Weakest
from sonostream.engine.registration.surfaces import Surface
from sonostream.simulators.fetal.scan import simulate_scan
from sonostream.stream.status import LiveRegistration, ServiceStatus

from operator_actions import answer, send, widgets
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
    return "\n".join(labels + lists)


def test_a_new_case_shows_nothing_of_the_old_and_does_not_wait_for_its_probe(
    address, open_window, monkeypatch, tmp_path
):
    begin_case(address, "Anna")
    window, until = open_window(address, probe="anna-probe")
    send(address, sweep(), probe="other")
    until(lambda: window.toolbar.probes.currentText() == "anna-probe" and "WAITING" in window.headline.text())
    send(address, sweep(), probe="anna-probe")
    with Control(address) as control:
        control.send_volume(simulate_scan(0, 22, shape=None).volume)
        control.detect(weeks=22)
    until(lambda: window.fetal_view.shown and window.feed.state.slices)
    answer(monkeypatch, "QFileDialog", "getSaveFileName", (str(tmp_path / "Anna.nrrd"), "Volume"))
    window.toolbar.by_name["Save"].trigger()
    until("Anna.nrrd")
    assert (tmp_path / "Anna.nrrd").stat().st_mode & 0o077 == 0
    window.fetal.click()

    begin_case(address, "Beth")
    until("Case Beth")
    assert "anna" not in all_text(window).lower()
    assert window.frame_view.shown is None
    assert window.fetal_view.shown is None
    assert not window.fetal_view.planes.calipers
    assert not len(window.volume_view.state.scenery.points_mm)
    assert not window.feed.state.slices

    send(address, sweep(start_mm=50), probe="beth-probe")
    until(lambda: "Probe beth-probe" in window.case.text() and len(window.feed.state.scenery.points_mm))
    assert window.feed.state.scenery.points_mm[:, 2].min() > 45
    send(address, sweep(), probe="anna-probe")
    until("Probe anna-probe")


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
    until("Probe replay")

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
    until("Probe player")
    begin_case(address, "Next")
    until("Case Next")
    assert window.replay_bar.player is None
    send(address, sweep())
    until("Probe replay")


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


def test_a_tool_is_green_only_while_it_is_tracked(address, open_window):
    from sonostream.clients.monitor import theme

    window, until = open_window(address)
    tools = window.health.tools
    with Sender(Config({"StylusTipToStylus": np.eye(4).tolist()}), address) as sender:

        def shows(stylus, text):
            count = sender.fates.total()
            frame = plate_frame(count % 10, count)
            sender.send(replace(frame, transforms=frame.transforms | stylus))
            return text in tools.text()

        pose = np.eye(4)
        pose[:3, 3] = (16, 10, 5)
        until(lambda: shows({"StylusToReference": pose}, "StylusToReference: OK"))
        assert theme.GOOD in tools.styleSheet()
        for stylus, status in (({"StylusToReference": np.full((4, 4), np.nan)}, "MISSING"), ({}, "SILENT")):
            until(lambda stylus=stylus, status=status: shows(stylus, f"StylusToReference: {status}"))
            assert theme.GOOD not in tools.styleSheet()
            assert window.health.numbers["stylus to bone"].text() == "-"


def test_a_hidden_probe_is_counted_in_words_and_leaves_the_slices(address, open_window):
    window, until = open_window(address)
    send(address, sweep())
    until(lambda: window.feed.state.slices and window.health.numbers["compounded"].text() == "8")
    send(address, [plate_frame(4, 9, statuses={"ImageToReference": "MISSING"})])
    until("1 invalid pose")
    assert window.feed.state.slices


def test_a_case_that_cannot_be_kept_is_the_first_warning_and_is_red(address, open_window):
    from sonostream.clients.monitor import theme

    send(address, sweep())
    window, until = open_window(address)
    until("Probe replay")
    window.feed.close()
    status = window.feed.state.status
    details = {f"p{n}": msgspec.structs.replace(status.details["replay"], warning="Careful.") for n in range(4)}
    case = msgspec.structs.replace(status.case, problem="The disk is full.", name="<b>a\u202eb")
    status = msgspec.structs.replace(status, case=case, details=status.details | details)
    window.feed.state = replace(window.feed.state, status=status)
    until("The disk is full.")
    assert window.alarms.text().startswith("WARNING: The disk is full.")
    assert theme.BAD in window.alarms.styleSheet()
    assert r"Case <b>a\u202eb" in window.case.text()
    assert {label.textFormat().name for label in window.findChildren(widgets.QLabel)} == {"PlainText"}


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
    assert registration_text.details(status).splitlines() == [
        "L4: NOT TRUSTED",
        "L5: trusted, about 1.2 mm; 95% under 2.1 mm over the scanned bone; found 3 s ago; LOCKED",
    ]
    assert registration_text.bumped(status) is None
    assert [alarm.text for alarm in state.alarms()] == [
        "REGISTRATION NOT TRUSTED for L4. It can slide.",
        "The Slicer service has stopped, and will be restarted. It was killed.",
        "One record was damaged.",
    ]


def test_each_bone_is_coloured_by_the_nearest_ct(address):
    send(address, sweep() + sweep(start_mm=6))
    x, z = np.mgrid[-5:40:0.5, -5:15:0.5].reshape(2, -1)
    plate = np.column_stack([x, np.full_like(x, 20), z])
    up = np.tile([0, -1.0, 0], (len(plate), 1))
    result = Registration(np.eye(4).tolist(), True, [], 0.2, 1.0, Weakest((1, 0, 0), 1, (1, 0, 0), 1), None, 2.0)
    with Control(address) as control:
        for bone, half in (("left", x < 16), ("right", x >= 16)):
            control.load_ct(Surface(plate[half], up[half]), bone=bone)
        left, right = (LiveRegistration("replay", result, "", True, ct=bone, bone=bone) for bone in ("left", "right"))
        mirror = SurfaceMirror()
        mirror.pull(control, "replay", left)
        assert mirror.scenery.residuals_mm.max() > 5
        mirror.pull(control, "replay", left, right)
        assert np.percentile(mirror.scenery.residuals_mm, 95) < 1.5
        mirror.pull(control, "replay")
        assert mirror.scenery.residuals_mm is None


def test_a_fault_in_the_feed_is_shown_and_survived(address, open_window, monkeypatch):
    send(address, sweep())
    with monkeypatch.context() as patch:
        patch.setattr(follower, "fetch_slices", lambda *_: 1 / 0)
        window, until = open_window(address)
        until("Unexpected ZeroDivisionError")
    until(lambda: window.feed.state.slices and not window.alarms.isVisible())
