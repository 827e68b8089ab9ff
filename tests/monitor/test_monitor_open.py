"""`sonostream open`: a finished case, at any of its moments."""

import gzip
import socket
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import zmq
from PIL import Image
from theatre import BACKS_MM, TRUTH, Theatre

from sonostream import SonostreamError
from sonostream.clients.cli.main import app
from sonostream.clients.monitor import colours
from sonostream.clients.monitor.player import Player
from sonostream.clients.monitor.review import CaseReview
from sonostream.clients.sources import Reading
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.cases.viewer import CaseViewer
from sonostream.stream.recording import writer

from operator_actions import values

LATER = {bone: rigid((0, 0, 0), (1, 0, 0)) @ pose for bone, pose in TRUTH.items()}


@pytest.fixture(scope="module")
def case(model, tmp_path_factory):
    """A case's folder. It is guided at 1.3 s, registered anew at 3 s, and fails a check after 5 s."""
    cases = tmp_path_factory.mktemp("cases")
    began_s = time.time()
    clock = SimpleNamespace(time=lambda: began_s)
    with mock.patch.object(writer, "time", clock), Theatre(model, cases, record=True) as theatre:
        clock.time = lambda: began_s + theatre.now
        theatre.prepare()
        theatre.now = 1.0
        theatre.hold("L4", BACKS_MM["L4"] + (0, -10, 0))
        theatre.now = 3.0
        theatre.scan()
        theatre.register(LATER)
        theatre.now = 5.0
        theatre.touch("L4", off_mm=6)
        return cases / theatre.status().case.folder


def run(*arguments):
    assert not app(["open", *map(str, arguments)], standalone_mode=False)


def test_each_moment_has_the_transform_and_the_trust_that_it_had(case, model, show):
    with CaseViewer(case, model) as viewer:
        review = CaseReview(viewer, "case")
        window, until = show(review)
        until("REVIEW: NOT TRUSTED")
        assert "FAILED" in values(window.cards.landmark)
        assert "Load CT" not in window.toolbar.by_name

        for time_s, poses in ((4.0, LATER), (1.3, TRUTH)):
            window.replay_bar.timeline.setValue(round(30 * time_s))
            until(lambda: review.sought is None)
            until("REVIEW: TRUSTED")
            assert window.state.bones["L4"].ct_to_reference == pytest.approx(poses["L4"])
        assert window.banner.notice.severity != "good"
        until(lambda: values(window.cards.guidance)["To go"] == "25.0")

        window.replay_bar.speed.setCurrentText("8×")
        window.replay_bar.play.click()
        until(lambda: not review.playing and "NOT TRUSTED" in window.banner.notice.text)
        with review.connect() as control, pytest.raises(SonostreamError, match="finished"):
            control.reset()
        review.close()


def test_a_screenshot_needs_no_socket_and_changes_no_file(case, qt, tmp_path, monkeypatch):
    def contents():
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in case.parent.rglob("*") if path.is_file()}

    before = contents()
    monkeypatch.setattr(zmq.Context, "socket", None)
    monkeypatch.setattr(socket, "socket", None)
    (recording,) = case.glob("*.mcap")
    for source in (case, recording):
        run(source, "--at", 1.3, "--size", "1920x1080", "--screenshot", tmp_path / "case.png")
        picture = np.asarray(Image.open(tmp_path / "case.png").convert("RGB"))
        assert picture.shape == (1080, 1920, 3)
        for colour in (colours.CT, colours.TOOL, colours.PLAN):
            assert (picture == colours.rgb(colour)).all(axis=2).sum() > 1000
    assert contents() == before


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--at", 99), "the case runs from 0 to 5"),
        (("--at", "nan"), "the case runs from 0 to 5"),
        (("--size", "10x10"), "give one from 683x384"),
        (("--probe", "other"), "no probe other"),
    ],
)
def test_what_the_case_does_not_have_is_refused(case, qt, tmp_path, options, reason):
    with pytest.raises(SonostreamError, match=reason):
        run(case, *options, "--screenshot", tmp_path / "case.png")
    assert not (tmp_path / "case.png").exists()


@pytest.mark.parametrize("name", ["closed", "killed"])
def test_a_recording_of_the_first_release_opens_with_its_ct(name, show, tmp_path):
    stored = Path(__file__).parents[1] / "released/0.1.0" / f"{name}.mcap.gz"
    (tmp_path / "old.mcap").write_bytes(gzip.decompress(stored.read_bytes()))
    with CaseViewer(tmp_path / "old.mcap") as viewer:
        state = CaseReview(viewer, "old").still()
    assert len(state.scenery.points_mm) > 100
    assert state.update is not None
    assert [live.ct for live in state.registrations]


def test_a_recording_that_needs_an_option_is_referred_to_the_command(tmp_path):
    (tmp_path / "frames").mkdir()
    for number in range(2):
        Image.new("L", (32, 32)).save(tmp_path / f"frames/{number}.png")
    table = tmp_path / "poses.csv"
    table.write_text("x,y,z,q0,q1,q2,q3\n10,20,30,1,0,0,0\n40,20,30,1,0,0,0\n")
    with pytest.raises(SonostreamError, match=r"`sonostream replay`, which takes options.*--quaternion"):
        Player(tmp_path / "frames", Reading(poses=table), server=None, case_id="")
