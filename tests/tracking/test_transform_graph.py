"""Chains of transforms: which links are fixed, which are tracked, and what makes one unusable."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonostream import Config, Frame, Pose, SonostreamError
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.navigation.tracker import ToolTracker
from sonostream.engine.tracking.names import TransformName
from sonostream.engine.tracking.pairing import ENDED, PoseHistory
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.simulators.bone.clouds import random_pose
from sonostream.simulators.bone.phantom import rigid

from scenes import SCALE

CALIBRATED = Config({"ImageToProbe": SCALE.tolist()})
EYE = np.eye(4)


def along(z_mm):
    return rigid((0, 0, 0), (0, 0, z_mm))


def placed(history, time_s):
    return history.at(Frame(np.zeros((2, 2), np.uint8), time_s=time_s)).image_to_reference()


def test_names_split_at_the_one_to_before_a_capital():
    name = TransformName.parse("StylusToolToTracker")
    assert (name.start, name.end, str(name)) == ("StylusTool", "Tracker", "StylusToolToTracker")
    with pytest.raises(SonostreamError, match="not a transform name"):
        TransformName.parse("AToBToC")


@given(st.integers(0, 10**6))
def test_the_graph_chains_and_inverts(seed):
    rng = np.random.default_rng(seed)
    transforms = {"ProbeToTracker": random_pose(rng), "ReferenceToTracker": random_pose(rng)}
    expected = np.linalg.inv(transforms["ReferenceToTracker"]) @ transforms["ProbeToTracker"] @ SCALE
    assert np.allclose(TransformGraph(CALIBRATED).image_to_reference(transforms, {}), expected)


@pytest.mark.parametrize("third", [0, np.nan])
def test_a_calibrations_third_column_is_ignored(third):
    flat = np.diag([0.2, 0.2, third, 1])
    configured = TransformGraph(Config({"ImageToProbe": flat.tolist()}))
    assert np.allclose(configured.image_to_reference({"ProbeToReference": EYE}, {}), SCALE)
    assert np.allclose(TransformGraph(Config()).image_to_reference({"ImageToReference": flat}, {}), SCALE)


@pytest.mark.parametrize(
    ("configured", "fed", "advice"),
    [
        (["ImageToProbe"], ["ProbeToTracker"], "TrackerToReference is missing.*Seen: ProbeToTracker, ImageToProbe"),
        (["ImageToProbe"], ["ReferenceToTracker"], "ProbeToTracker is missing"),
        (["ImageToProbe"], [], "carry no poses"),
        ([], ["ProbeToReference"], "ImageToProbe, is missing"),
        ([], ["LinearToReference"], "ImageToLinear, is missing"),
        (
            ["ImageToTransducerOriginPixel", "TransducerOriginPixelToTransducerOrigin", "StylusTipToStylus"],
            ["ProbeToTracker", "StylusToTracker", "ReferenceToTracker"],
            "ImageToProbe, is missing",
        ),
    ],
)
def test_a_missing_link_is_named_with_those_seen(configured, fed, advice):
    graph = TransformGraph(Config(dict.fromkeys(configured, SCALE.tolist())))
    with pytest.raises(UnusableFrameError, match=advice):
        graph.image_to_reference(dict.fromkeys(fed, EYE), {})


@pytest.mark.parametrize("tool", ["Probe", "ImageGuide", "PixelArray"])
@pytest.mark.parametrize(
    ("matrix", "status", "cause"),
    [
        (EYE, "OUT_OF_VIEW", "ToReference has the status OUT_OF_VIEW"),
        (np.full((4, 4), np.nan), "OK", "not a finite number"),
        (EYE + 0.3 * np.eye(4, k=1) * [1, 1, 1, 0], "OK", "sheared"),
        (np.diag([2, 2, 2, 1]), "OK", "scaled"),
        (np.diag([1, -1, 1, 1]), "OK", "left-handed"),
        (rigid((0, 0, 0), (5, 6, 7)).T, "OK", "transposed"),
        (along(1e9), "OK", "over 50 m"),
        (np.eye(3), "OK", r"not \(4, 4\)"),
    ],
)
def test_bad_poses_are_refused_by_cause_whatever_the_tool_is_called(tool, matrix, status, cause):
    graph = TransformGraph(Config({f"ImageTo{tool}": SCALE.tolist()}))
    with pytest.raises(UnusableFrameError, match=cause):
        graph.image_to_reference({f"{tool}ToReference": matrix}, {f"{tool}ToReference": status})


@pytest.mark.parametrize("fixed", ["ImageToReference", "ProbeToReference", "ImageToTracker", "ReferenceToProbe"])
def test_a_fixed_chain_beside_a_moving_one_is_refused_by_name(fixed):
    graph = TransformGraph(Config({**CALIBRATED.transforms, fixed: SCALE.tolist()}))
    with pytest.raises(UnusableFrameError, match=f"Remove {fixed} from") as refusal:
        graph.image_to_reference({"ProbeToTracker": along(5), "ReferenceToTracker": EYE}, {})
    assert refusal.value.reason == "conflicting_transforms"


@pytest.mark.parametrize(
    "fed",
    [
        {"ProbeToTracker": along(5)},
        {"ProbeToTracker": along(7), "ReferenceToTracker": along(2)},
        {"ProbeToTracker": along(5), "ImageToTransducer": SCALE, "TransducerToProbe": EYE},
        {"ImageToReference": along(5) @ SCALE, "ProbeToTracker": along(5)},
    ],
)
def test_fixed_links_that_no_tracker_contradicts_are_used(fed):
    graph = TransformGraph(Config({**CALIBRATED.transforms, "ReferenceToTracker": EYE.tolist()}))
    assert np.allclose(graph.image_to_reference(fed, {}), along(5) @ SCALE)


def test_poses_are_interpolated_but_never_across_a_gap():
    history = PoseHistory(CALIBRATED)
    for time_s, degrees, x_mm in ((1.0, 0, 0), (1.1, 40, 10), (2.0, 40, 10)):
        history.add(Pose({"ProbeToReference": rigid((0, 0, degrees), (x_mm, 0, 0))}, time_s))
    assert np.allclose(placed(history, 1.025), rigid((0, 0, 10), (2.5, 0, 0)) @ SCALE)
    with pytest.raises(UnusableFrameError, match="GAP_IN_POSES"):
        placed(history, 1.5)
    with pytest.raises(UnusableFrameError, match="NO_POSE_AT_THIS_TIME"):
        placed(history, 0.5)


@pytest.mark.parametrize(
    ("once", "streamed"),
    [
        ({"ImageToProbe": SCALE}, "ProbeToTracker"),
        ({"ImageToL12": SCALE}, "L12ToTracker"),
        ({"L12ToImage": np.linalg.inv(SCALE)}, "L12ToTracker"),
        ({"ImageToTransducer": SCALE, "TransducerToProbe": EYE}, "ProbeToTracker"),
        ({"ImageToCrop": EYE, "CropToArray": SCALE, "ArrayToMarker": EYE}, "MarkerToTracker"),
    ],
)
def test_a_calibration_sent_once_stays_valid(once, streamed):
    history = PoseHistory(Config())
    history.add(Pose(once, 0.0))
    for time_s, z_mm in ((900.0, 0), (900.1, 2)):
        history.add(Pose({streamed: along(z_mm), "ReferenceToTracker": EYE}, time_s))
    assert np.allclose(placed(history, 900.05), along(1) @ SCALE)
    assert history.calibrations().keys() == once.keys()


def test_a_calibration_for_a_new_depth_replaces_the_last_at_once():
    history = PoseHistory(Config())
    for time_s, scale in ((0.0, 1), (0.0, 3), (0.1, 2)):
        history.add(Pose({"ImageToL12": SCALE @ np.diag([scale, scale, 1, 1])}, time_s))
    history.add(Pose({"L12ToReference": EYE}, 50.0))
    assert placed(history, 50.0)[0, 0] == pytest.approx(0.4)


@pytest.mark.parametrize("other", ["ReferenceToTracker", "TrackerToReference"])
def test_a_streamed_image_to_tracker_is_interpolated_lags_and_goes_stale(other):
    history = PoseHistory(Config(lag_s=0.02))
    flat = np.diag([0.2, 0.2, 0, 1])
    for time_s, degrees in ((1.0, 0), (1.1, 40)):
        history.add(Pose({"ImageToTracker": rigid((degrees, 0, 0), (0, 0, degrees)) @ flat, other: EYE}, time_s))
    assert np.allclose(placed(history, 1.045), rigid((10, 0, 0), (0, 0, 10)) @ SCALE)
    history.add(Pose({other: EYE}, 1.3))
    with pytest.raises(UnusableFrameError, match="ImageToTracker has the status NO_POSE_AT_THIS_TIME"):
        placed(history, 1.32)
    assert not history.calibrations()


@pytest.mark.parametrize("told", [True, False])
def test_a_stream_that_has_stopped_gives_way_to_another_chain(told):
    history = PoseHistory(CALIBRATED)
    history.add(Pose({"ProbeToReference": along(1)}, 5.0))
    time_s = 5.0 if told else 9.0
    if told:
        history.add(Pose({"ProbeToReference": along(1)}, 5.0, {"ProbeToReference": ENDED}))
    history.add(Pose({"ProbeToTracker": along(7), "ReferenceToTracker": along(2)}, time_s))
    assert placed(history, time_s)[2, 3] == 5


def test_the_configuration_never_stands_in_for_a_marker_that_has_gone():
    history = PoseHistory(Config({**CALIBRATED.transforms, "ReferenceToTracker": EYE.tolist()}))
    history.add(Pose({"ProbeToTracker": along(7), "ReferenceToTracker": along(2)}, 1.0))
    history.add(Pose({"ProbeToTracker": along(7)}, 9.0))
    with pytest.raises(UnusableFrameError, match=r"ReferenceToTracker has the status NO_POSE.*marker is hidden"):
        placed(history, 9.0)


def test_tools_show_what_is_tracked_and_a_hidden_marker_as_missing():
    tools = ToolTracker(Config())
    tools.add(Pose({"ImageToL12": SCALE, "StylusTipToStylus": along(-150)}, 0), 0)
    for now in (10.0, 10.1, 10.2):
        tools.add(
            Pose({"L12ToTracker": along(900), "StylusToTracker": along(800), "ReferenceToTracker": along(50)}, now), now
        )
    assert tools.states(10.2) == dict.fromkeys(["L12ToTracker", "StylusToTracker", "ReferenceToTracker"], "OK")
    tools.add(Pose({"L12ToTracker": EYE, "StylusToTracker": np.full((4, 4), np.nan)}, 11.5), 11.5)
    assert tools.states(11.5) == {
        "L12ToTracker": "MISSING",
        "StylusToTracker": "MISSING",
        "ReferenceToTracker": "SILENT",
    }
