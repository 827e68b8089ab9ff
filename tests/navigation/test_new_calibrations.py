"""A calibration that is sent to a running server, and the raw feed that it is made from."""

import gc
import weakref

import numpy as np
import pytest
from theatre import BACKS_MM, CONFIG, Theatre

from sonostream import Config, Control, Frame, Pose, Sender, SonostreamError
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.cases.viewer import CaseViewer
from sonostream.stream.subscriber import RawSubscriber

from scenes import SCALE, plate_image

CALIBRATED = Config({"ImageToProbe": SCALE.tolist()}, calibration_error_mm=0.3)


def tracked_plate(z_mm):
    return Frame(plate_image(seed=z_mm), {"ProbeToReference": rigid((0, 0, 0), (0, 0, z_mm))}, z_mm / 30)


def test_an_uncalibrated_probe_is_read_raw_and_then_calibrated_for_this_case_and_the_next(serving, tmp_path):
    with serving(record=True) as server, Control(server.address, 60) as control, Sender(None, server.address) as sender:

        def send(*events):
            for event in events:
                sender.send(event)
                sender.flush()

        with RawSubscriber(server.address, patience_s=60) as raw:
            send(tracked_plate(1), Pose({"StylusToReference": np.eye(4)}, 2.0, {"StylusToReference": "MISSING"}))
            frame = raw.receive(60)
            assert np.array_equal(frame.pixels, plate_image(seed=1)) and frame.transforms["ProbeToReference"][2, 3] == 1
            assert raw.receive(60).statuses == {"StylusToReference": "MISSING"} and raw.probe == "live"
        assert control.status().probes["live"].compounded == 0

        assert control.calibrate(CALIBRATED) == []
        send(tracked_plate(2), tracked_plate(3))
        assert control.status().probes["live"].compounded == 2
        moved = Config({"ImageToProbe": (rigid((0, 0, 0), (1, 0, 0)) @ SCALE).tolist()})
        assert len(control.calibrate(moved)) == 2
        send(tracked_plate(4))
        first = control.status().case

        control.new_case()
        send(tracked_plate(5), tracked_plate(6))
        assert np.allclose(control.latest().image_to_reference[:3, 3], (1, 0, 6))
    with serving(resume=True) as server, Control(server.address, 60) as control, Sender(None, server.address):
        assert np.allclose(control.config().transforms["ImageToProbe"], moved.transforms["ImageToProbe"])
    with CaseViewer(tmp_path / "cases" / first.file) as viewer:
        assert viewer.status().probes["live"].compounded == 1
        assert np.allclose(viewer.latest().image_to_reference[:3, 3], (1, 0, 4))


def test_a_new_tip_keeps_the_volume_and_its_registration(model, tmp_path):
    longer = Config(CONFIG.transforms | {"StylusTipToStylus": rigid((0, 0, 0), (165, 0, 0)).tolist()})
    with Theatre(model, tmp_path) as theatre:
        theatre.prepare()
        assert theatre.calibrate(longer) == []
        assert theatre.show("L4", BACKS_MM["L4"]).guidance.depth_to_go_mm == pytest.approx(10)
        assert "tracker has its old tip" in theatre.show("L4", BACKS_MM["L4"], probe="tracker").problem
    with Theatre(model, tmp_path, resume=True) as theatre:
        theatre.load_landmarks([])
        assert theatre.show("L4", BACKS_MM["L4"]).guidance.depth_to_go_mm == pytest.approx(10)


def test_a_calibration_that_the_feed_would_override_is_refused(theatre):
    theatre.send(Pose({"StylusTipToStylus": np.eye(4)}, 0.0))
    with pytest.raises(SonostreamError, match="sender's own StylusTipToStylus"):
        theatre.calibrate(Config({"StylusTipToStylus": rigid((0, 0, 0), (165, 0, 0)).tolist()}))


def test_a_calibration_is_refused_for_frames_that_come_already_placed(theatre):
    theatre.send(Pose({"ProbeToReference": np.eye(4)}, 0.0))
    with pytest.raises(SonostreamError, match="own ImageToReference would be used, and not the new ImageToProbe"):
        theatre.calibrate(CALIBRATED)


def test_an_ended_case_is_freed_without_waiting_for_a_collection(theatre):
    case = theatre.wire.hub.case
    held = [weakref.ref(case.roster.probes["p"].pipeline.volume), weakref.ref(case.registrations)]
    del case
    gc.disable()
    try:
        theatre.new_case()
        theatre.wire.hub.step(theatre.now)
        assert [reference() for reference in held] == [None, None]
    finally:
        gc.enable()
