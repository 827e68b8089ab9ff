"""Whose tools the monitor shows, and what loading landmarks from it keeps."""

import json

import pytest
from theatre import BACKS_MM, LANDMARKS

from sonostream.clients.monitor.file_tasks import send_landmarks
from sonostream.clients.monitor.follower import ViewChoices
from sonostream.clients.monitor.watcher import CaseWatcher

from scenes import plate_frame


@pytest.mark.parametrize(("source", "is_shown"), [("live", True), ("replay", False)])
def test_a_replayed_tracker_is_not_shown_with_a_live_probe(theatre, source, is_shown):
    theatre.scan()
    theatre.show("L4", BACKS_MM["L4"], probe="tracker", source=source)
    watcher = CaseWatcher(theatre, ViewChoices())
    watcher.refresh()
    assert watcher.state.probe == "p"
    assert any(tool.tip_mm for tool in watcher.fetch_tools().values()) == is_shown


def test_loading_landmarks_does_not_widen_the_limit(theatre, tmp_path):
    theatre.prepare()
    theatre.load_landmarks(LANDMARKS, tolerance_mm=0.8)
    point = {"label": "back", "position": BACKS_MM["L4"].tolist()}
    node = {"type": "Fiducial", "coordinateSystem": "RAS", "controlPoints": [point]}
    (tmp_path / "a.mrk.json").write_text(json.dumps({"markups": [node]}), encoding="utf-8")
    assert send_landmarks(theatre, [tmp_path / "a.mrk.json"]) == "The landmarks are loaded: back."
    assert theatre.status().navigation.tolerance_mm == 0.8


def test_a_replay_is_named_as_one(theatre, look):
    theatre.send(plate_frame(1, 1), source="replay")
    assert look().strip.text.case.startswith("REPLAY. Case ")
