"""Live calibration on a server that knows nothing, and a whole simulated case after it, through the commands."""

import json
import queue
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from sonostream import Control, Pose, Sender, SonostreamError, read_config
from sonostream.clients import calibration_live
from sonostream.clients.cli import terminal
from sonostream.engine.arrays import transform_points
from sonostream.engine.calibration.feeds import ToolFeed
from sonostream.engine.calibration.guides import PivotGuide, TouchGuide
from sonostream.engine.config import Config
from sonostream.engine.navigation import tracker
from sonostream.simulators.lab.bench import PHANTOM, CalibrationBench
from sonostream.simulators.lab.equipment import Equipment
from sonostream.simulators.lab.patient import SimulatedPatient

from scenes import PATIENCE_S, eventually


@pytest.fixture
def live(quiet_command, address, monkeypatch):
    """Runs a live calibration, and once it listens, a function that feeds the server."""
    notes = queue.SimpleQueue()
    monkeypatch.setattr(terminal, "note", notes.put)

    def run(words, feed):
        with ThreadPoolExecutor(1) as thread:
            feeding = thread.submit(
                lambda: (list(iter(lambda: notes.get(timeout=60), "Listening to the server.")), feed())
            )
            quiet_command(*words.split(), "--server", address, "--headless")
            feeding.result()

    return run


def while_held(address, subject, rests_from_s, action):
    """The result of an action that is taken while the simulated tool rests at the end of its way."""
    words = ["simulate", subject, "--server", address, "--speed", "3", "--hold", "300"]
    with subprocess.Popen([sys.executable, "-m", "sonostream", *words]) as moving, Control(address, 30) as control:
        try:
            earlier_s = control.navigation("simulated").time_s

            def rests():
                assert moving.poll() is None
                time_s = control.navigation("simulated").time_s
                return time_s != earlier_s and time_s >= rests_from_s + 1

            eventually(rests)
            return action()
        finally:
            moving.terminate()


def test_a_case_from_nothing_reaches_its_target_and_a_wrong_calibration_is_caught(
    command, quiet_command, live, address, tmp_path, monkeypatch
):
    monkeypatch.setattr(tracker, "STALE_S", PATIENCE_S)  # A busy machine can hold up the stylus's process.
    server = ("--server", address)

    def simulating(*words):
        return lambda: quiet_command("simulate", *words, *server, "--speed", "max")

    def register():
        command("register", "lab/bones.seg.nrrd", "--each-bone", *server)

    command("simulate", "lab", "-o", "lab")
    live("calibrate-pivot", simulating("pivot"))
    live("calibrate-phantom --config lab/phantom.xml", simulating("touches"))
    live(
        "calibrate-probe --config lab/phantom.xml -o all.xml --screenshot live.png",
        simulating("wires", "--frames", 170),
    )
    assert set(read_config(tmp_path / "all.xml").transforms) == {
        "StylusTipToStylus",
        "PhantomToReference",
        "ImageToProbe",
    }
    assert np.asarray(Image.open(tmp_path / "live.png")).std() > 20

    command("reset", *server)
    command("simulate", "spine", "--frames", 140, "-o", "spine.mha")
    command("replay", "spine.mha", "--probe", "simulated", "--speed", "max", *server)
    register()
    command("plan", "lab/plan.mrk.json", *server)
    command("landmarks", "lab/landmarks.mrk.json", *server)
    check = ("check-landmark", "L4 spinous process", *server, "--json")
    assert json.loads(while_held(address, "landmark", 2, lambda: command(*check)))["error_mm"] < 1
    tools = json.loads(while_held(address, "screw", 4, lambda: command("tools", *server, "--json")))
    assert tools["tools"]["Stylus"]["guidance"]["screw"] == "L4 left"
    assert tools["tools"]["Stylus"]["guidance"]["tip_to_target_mm"] < 1

    with Control(address) as control:
        config = control.config()
        wrong = np.array(config.transforms["ImageToProbe"])
        wrong[:3, 3] += 3 * wrong[:3, 0] / np.linalg.norm(wrong[:3, 0])
        control.calibrate(Config(config.transforms | {"ImageToProbe": wrong.tolist()}))
    command("replay", "spine.mha", "--probe", "simulated", "--speed", "max", *server)
    register()
    assert "Trust is withdrawn" in while_held(address, "landmark", 2, lambda: command(*check, fails=True))


def test_a_refused_live_calibration_leaves_the_server_as_it_was(live, address, monkeypatch):
    poses = list(CalibrationBench(Equipment()).pivoting(100, cone_deg=2))
    heard = []
    add = PivotGuide.add

    def barely_swivel():
        with Sender(None, address, "lab", "replay") as sender:
            for pose in poses:
                sender.send(pose)
                sender.flush()

    # Its two seconds pass as the poses come, however long they take.
    monkeypatch.setattr(PivotGuide, "add", lambda guide, pose: (heard.append(pose), add(guide, pose)))
    clock = SimpleNamespace(monotonic=lambda: len(heard) / 45 + time.monotonic() / PATIENCE_S)
    monkeypatch.setattr(calibration_live, "time", clock)
    with pytest.raises(SonostreamError, match="too little motion"):
        live("calibrate-pivot --seconds 2", barely_swivel)
    with Control(address) as control:
        assert control.config("lab").transforms == {}


def test_the_guide_asks_for_the_sides_that_are_missing_and_for_a_hidden_marker():
    poses = list(CalibrationBench(Equipment()).pivoting())
    guide = PivotGuide(ToolFeed("Stylus", Config(), needs_reference=False))
    for pose in poses[:35]:
        guide.add(pose)
    guide.assess()
    assert "wide cone" in guide.coverage().advice and not all(guide.coverage().reached)
    for pose in poses[35:]:
        guide.add(pose)
    guide.assess()
    assert guide.coverage().is_complete
    guide.add(Pose(poses[-1].transforms, 11, {"StylusToTracker": "OUT_OF_VIEW"}))
    assert "OUT_OF_VIEW" in guide.coverage().advice


def test_the_guide_names_the_next_landmark():
    equipment = Equipment()
    guide = TouchGuide(ToolFeed("Stylus", Config(), needs_reference=True), equipment.tip_mm, PHANTOM.landmarks)
    wanted = []
    for number, pose in enumerate(CalibrationBench(equipment).touching()):
        guide.add(pose)
        if number % 80 == 55:
            guide.assess()
            wanted.append(sum(guide.coverage().reached))
    assert wanted == list(range(8))
    assert guide.coverage().is_complete


def test_the_patients_screws_stay_in_their_own_bones_and_the_levels_have_moved():
    patient = SimulatedPatient(Equipment(seed=1))
    labels = patient.labels
    for screw in patient.screws.values():
        path_mm = screw.entry_mm + np.linspace(0.1, 1, 20)[:, None] * (screw.target_mm - screw.entry_mm)
        x, y, z = np.rint(transform_points(np.linalg.inv(labels.voxel_to_reference), path_mm)).astype(int).T
        assert (labels.voxels[z, y, x] == list(patient.bones).index(screw.bone) + 1).all()
    target_mm = patient.screws["L4 left"].target_mm
    apart = patient.ct_to_reference["L4"] - patient.ct_to_reference["L3"]
    assert np.linalg.norm(transform_points(apart, target_mm)) > 1
