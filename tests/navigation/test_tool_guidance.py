"""Tools against bones whose poses are known exactly."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from theatre import (
    BACKS_MM,
    BALLS,
    CENTRES_MM,
    CONFIG,
    FORWARDS,
    SCREWS,
    TRUTH,
    Theatre,
    ball,
    balls_ct,
    in_reference,
    markers,
)

from sonostream import Config, Pose, SonostreamError
from sonostream.engine.navigation.distances import SignedSurface
from sonostream.engine.navigation.figures import Screw
from sonostream.engine.navigation.tracker import ToolTracker, UntrackedError
from sonostream.engine.registration.surfaces import Surface
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream import protocol

from scenes import eventually, plate_frame

BALL = SignedSurface.of_bone(ball(np.zeros(3)).rows())
INSIDE_OUT = SignedSurface.of_bone(ball(np.zeros(3)).rows() * [1, 1, 1, -1, -1, -1])


def has_figures(tool):
    shown = [tool.distance_mm is not None, tool.in_ct is not None, tool.guidance is not None]
    assert len(set(shown)) == 1
    return shown[0]


@given(st.lists(st.floats(-40, 40), min_size=3, max_size=3))
def test_the_distance_to_a_ball_is_signed_however_its_mesh_is_wound(point):
    for surface in (BALL, INSIDE_OUT):
        assert surface.distances_mm(np.array([point]))[0] == pytest.approx(np.linalg.norm(point) - 15, abs=0.15)


def test_a_point_past_the_open_end_of_a_shaft_is_not_inside_it():
    turns, heights = np.meshgrid(np.linspace(0, 2 * np.pi, 70), np.arange(60.0))
    normals = np.column_stack([np.cos(turns.ravel()), np.sin(turns.ravel()), 0 * turns.ravel()])
    tube = SignedSurface.of_bone(np.hstack([10 * normals + np.outer(heights, [0, 0, 1]), normals]))
    inside_mm, beyond_mm, far_mm = tube.distances_mm(np.array([[0, 0, 30.0], [0, 0, 110], [0, 0, 400]]))
    assert inside_mm == pytest.approx(-10, abs=0.1)
    assert beyond_mm == pytest.approx(52, abs=0.5)
    assert far_mm == np.inf


@pytest.mark.parametrize(("bone", "tool"), [("L3", "Stylus"), ("L4", "Needle")])
def test_a_tool_is_guided_by_its_own_bones_pose(theatre, bone, tool):
    tilted = np.array([np.sin(0.1), np.cos(0.1), 0])
    shown = theatre.show(bone, BACKS_MM[bone] + (0, 0, 2) - 10 * tilted, tilted, tool)
    assert np.allclose(shown.direction, TRUTH[bone][:3, :3] @ tilted)
    assert (shown.bone, shown.in_ct.bone, shown.guidance.screw) == (bone, bone, f"{bone} screw")
    assert shown.distance_mm == pytest.approx(10.05, abs=0.1)
    assert shown.guidance.entry_error_mm == pytest.approx(2)
    assert np.allclose(shown.guidance.entry_offset_mm, (0, 0, 2))
    assert shown.guidance.angle_deg == pytest.approx(np.degrees(0.1))
    assert shown.guidance.depth_to_go_mm == pytest.approx(15 + 10 * np.cos(0.1))
    assert shown.guidance.target_error_mm == pytest.approx(np.hypot(2, 15 * np.sin(0.1)))

    past = theatre.show(bone, CENTRES_MM[bone] + 4 * FORWARDS, tool=tool)
    assert np.allclose(past.tip_mm, in_reference(bone, CENTRES_MM[bone] + 4 * FORWARDS))
    assert past.distance_mm == pytest.approx(-11, abs=0.1)
    assert past.guidance.depth_to_go_mm == pytest.approx(-4)


def test_a_chosen_screw_is_guided_wherever_the_tool_is(theatre):
    theatre.choose_screw("l3 SCREW")
    shown = theatre.show("L4", BACKS_MM["L4"])
    assert (shown.guidance.screw, shown.in_ct.bone, shown.bone) == ("L3 screw", "L3", "L4")
    with pytest.raises(SonostreamError, match=r"no screw L5.*L3 screw, L4 screw"):
        theatre.choose_screw("L5")
    theatre.load_plan(SCREWS[1:])
    assert theatre.status().navigation.chosen_screw is None


def test_a_tool_at_an_untrusted_bone_does_not_get_its_neighbours_figures(theatre):
    theatre.register(TRUTH | {"L3": np.eye(4)}, untrusted=["L3"])
    at_l3 = theatre.show("L3", BACKS_MM["L3"])
    assert at_l3.tip_mm and not has_figures(at_l3) and "L3, is not trusted" in at_l3.problem
    assert has_figures(theatre.show("L4", BACKS_MM["L4"]))


def test_a_bone_that_was_not_picked_gives_no_distance(theatre):
    picked = Surface.of_bones({"L4": ball(CENTRES_MM["L4"])})
    theatre.load_ct(replace(picked, rest=Surface.of_bones({"L3": ball(CENTRES_MM["L3"])})))
    theatre.register({"": TRUTH["L4"]})
    assert [screw.bone for screw in theatre.status().navigation.screws] == [None, ""]
    with pytest.raises(SonostreamError, match="not picked"):
        theatre.load_plan(SCREWS[:1])
    theatre.load_plan(SCREWS)
    at_l3 = theatre.show("L4", CENTRES_MM["L3"])
    assert not has_figures(at_l3) and "L3 screw lies in a bone that is not registered" in at_l3.problem
    assert theatre.show("L4", CENTRES_MM["L4"]).distance_mm == pytest.approx(-15, abs=0.1)


def test_what_lies_behind_a_sliver_that_a_region_cut_off_is_not_inside_it(theatre):
    theatre.load_ct(BALLS.within(np.array([-50, -50, 0]), np.array([50, 50, 129])))
    theatre.register({"": TRUTH["L4"]})
    assert [screw.bone for screw in theatre.status().navigation.screws] == [None, ""]
    assert not has_figures(theatre.show("L4", CENTRES_MM["L3"] + (0, 0, 10)))


def test_a_canal_in_an_unsegmented_ct_is_not_called_bone(theatre):
    theatre.load_ct(ball(CENTRES_MM["L4"]))
    ct = balls_ct()
    ct.voxels[:, 27:35, 21:29] = 20
    theatre.load_ct_image(ct)
    theatre.register({"": TRUTH["L4"]})
    assert theatre.show("L4", CENTRES_MM["L4"] - 5 * FORWARDS).distance_mm == pytest.approx(-10, abs=0.1)
    in_canal = theatre.show("L4", CENTRES_MM["L4"] + 5 * FORWARDS)
    assert in_canal.distance_mm is None and "soft tissue" in in_canal.problem and in_canal.guidance


@pytest.mark.parametrize(("hidden", "named"), [("StylusToTracker", "Stylus"), ("ReferenceToTracker", "The reference")])
def test_a_hidden_or_silent_marker_takes_everything_away(theatre, hidden, named):
    seen = markers("L4", BACKS_MM["L4"])
    silent = {name: matrix for name, matrix in seen.items() if name != hidden}
    for lost in (
        [Pose(seen, 0.0, {hidden: "OUT_OF_VIEW"})],
        [Pose(seen | {hidden: np.full((4, 4), np.nan)}, 0.0)],
        [Pose(seen | {hidden: np.eye(4)}, 0.0)],
        [Pose(silent, 0.0)] * 11,
    ):
        theatre.hold("L4", BACKS_MM["L4"])
        assert has_figures(theatre.navigation().tools["Stylus"])
        for pose in lost:
            theatre.send(pose)
        tool = theatre.navigation().tools["Stylus"]
        assert tool.tip_mm is None and not has_figures(tool) and tool.problem.startswith(named)


@pytest.mark.parametrize("frozen", ["StylusToTracker", "ReferenceToTracker"])
def test_a_noisy_tracker_that_repeats_one_pose_is_not_believed(theatre, frozen):
    rng = np.random.default_rng(0)

    def noisy():
        return {
            name: rigid((0, 0, 0), rng.normal(0, 0.1, 3)) @ pose for name, pose in markers("L4", BACKS_MM["L4"]).items()
        }

    for _ in range(30):
        last = noisy()
        theatre.send(Pose(last, 0.0))
    assert has_figures(theatre.navigation().tools["Stylus"])
    for _ in range(12):
        theatre.send(Pose(noisy() | {frozen: last[frozen]}, 0.0))
    assert "repeats one pose" in theatre.navigation().tools["Stylus"].problem


def test_guidance_goes_with_the_volume_and_with_the_worker(theatre):
    assert has_figures(theatre.show("L4", BACKS_MM["L4"]))
    theatre.wire.workers["registration"].problem = "It was killed."
    theatre.status()
    assert "worker stopped" in theatre.show("L4", BACKS_MM["L4"]).problem
    theatre.wire.workers["registration"].problem = ""
    theatre.status()
    assert has_figures(theatre.show("L4", BACKS_MM["L4"]))
    theatre.reset()
    assert "not registered" in theatre.show("L4", BACKS_MM["L4"]).problem


def test_tools_are_published_for_each_frame_and_pose_and_when_they_go_stale(theatre):
    def published():
        messages = [parts for topic, parts in theatre.wire.outlet.published if topic == b"navigation/p/"]
        theatre.wire.outlet.published.clear()
        return [protocol.decode_reply(parts).tools["Stylus"] for parts in messages]

    assert published() == []
    for depth_mm in range(5):
        transforms = markers("L4", BACKS_MM["L4"] + depth_mm * FORWARDS)
        frame = plate_frame(10 + depth_mm, 10 + depth_mm)
        theatre.send(replace(frame, transforms=frame.transforms | transforms) if depth_mm % 2 else Pose(transforms, 0))
    assert [tool.guidance.depth_to_go_mm for tool in published()] == pytest.approx([15, 14, 13, 12, 11])
    theatre.wire.hub.heartbeat(theatre.now + 0.6)
    assert [tool.problem for tool in published()] == ["Stylus is not tracked."]


@pytest.mark.parametrize(
    ("sender", "problem"),
    [({}, ""), ({"source": "replay"}, "never mix"), ({"token": ""}, "another sender")],
)
def test_a_tracker_beside_the_probe_is_guided_only_if_it_is_of_the_same_patient(theatre, sender, problem):
    tool = theatre.show("L4", BACKS_MM["L4"], probe="tracker", **sender)
    assert problem in tool.problem and has_figures(tool) == (not problem)


def test_without_a_ct_the_distance_is_to_the_scanned_bone(model, tmp_path):
    with Theatre(model, tmp_path) as theatre:
        theatre.scan(20)

        def distance_mm(depth_mm):
            theatre.send(Pose({"DrillTipToReference": rigid((0, 0, 90), (16, depth_mm, 10))}, 0.0))
            return theatre.navigation().tools["Drill"].distance_mm

        assert distance_mm(8) == pytest.approx(12, abs=0.5)
        assert distance_mm(25) == pytest.approx(-5, abs=0.5)
        assert distance_mm(-200) is None
        assert np.allclose(theatre.navigation().tools["Drill"].direction, (0, 1, 0))


def test_tools_are_known_by_their_tips_whatever_their_names():
    tracker = ToolTracker(Config())
    tracker.add(Pose({"AwlTipToAwl": rigid((0, 0, 0), (0, 0, 90)), "ImageToL12": np.eye(4)}, 0.0), now=0)
    far = rigid((0, 0, 0), (0, 0, 900))
    seen = ["AwlToTracker", "SawToTracker", "L12ToTracker", "ReferenceToTracker"]
    tracker.add(Pose(dict.fromkeys(seen, far), 0.0), now=60)
    assert list(tracker.tools()) == ["Awl", "Saw"]
    assert tracker.states(60) == dict.fromkeys(seen, "OK")
    assert tracker.states(62) == dict.fromkeys(seen, "SILENT")
    assert np.allclose(tracker.pose("Awl", 60), [(0, 0, 90), (0, 0, 1)])
    with pytest.raises(UntrackedError, match="no calibration of its tip, SawTipToSaw"):
        tracker.pose("Saw", 60)
    tracker.add(Pose({"AwlToTracker": far @ np.diag([1.2, 1, 1, 1])}, 0.0), now=60)
    with pytest.raises(UntrackedError, match="sheared or scaled"):
        tracker.pose("Awl", 60)


def test_a_tip_that_was_never_seen_is_not_put_at_the_origin():
    tracker = ToolTracker(Config())
    tracker.add(Pose({"StylusTipToReference": np.eye(4)}, 0.0), now=0)
    with pytest.raises(UntrackedError, match="Stylus is not tracked"):
        tracker.pose("Stylus", 0)


def test_a_tip_that_was_sent_once_outlives_a_resume_and_its_last_pose_does_not(model, tmp_path):
    with Theatre(model, tmp_path, Config()) as theatre:
        theatre.send(Pose({name: np.array(rows) for name, rows in CONFIG.transforms.items()}, 0.0))
        theatre.prepare()
        assert has_figures(theatre.show("L4", BACKS_MM["L4"], tool="Needle"))
    with Theatre(model, tmp_path, Config(), resume=True) as theatre:
        assert not any(tool.tip_mm for tool in theatre.navigation().tools.values())
        eventually(lambda: has_figures(theatre.show("L4", BACKS_MM["L4"], tool="Needle")))


def test_a_plan_that_cannot_be_right_is_refused_and_the_last_one_stays(theatre):
    for screws, cause in (
        ([Screw("mirrored", (-60, -5, 100), (-60, -20, 100))], r"within 10 mm of mirrored.* \(LPS or RAS\)"),
        ([Screw("back to front", SCREWS[0].target_mm, SCREWS[0].entry_mm)], "from the entry to the target"),
        ([Screw("dot", SCREWS[0].entry_mm, SCREWS[0].entry_mm)], "1 to 1,000 mm apart"),
        ([Screw("lost", (np.nan, 0, 0), (0, 0, 0))], "not a point of the CT"),
        ([SCREWS[0], SCREWS[0]], "used 2 times"),
    ):
        with pytest.raises(SonostreamError, match=cause):
            theatre.load_plan(screws)
    assert [screw.bone for screw in theatre.status().navigation.screws] == ["L3", "L4"]


def test_a_plan_follows_another_segmentation_of_its_ct_but_not_another_ct(theatre):
    def load(shift_mm, radius_mm):
        bones = {bone: ball(centre + shift_mm, radius_mm, count=2000) for bone, centre in CENTRES_MM.items()}
        theatre.load_ct(Surface.of_bones(bones), each_bone=True)
        theatre.register()
        status = theatre.status().navigation
        return [markup.bone for markup in (*status.screws, *status.landmarks)]

    assert load(np.array([4.0, 0, 0]), 15) == [None] * 4
    shown = theatre.show("L4", BACKS_MM["L4"])
    assert shown.guidance is None and "was not planned on any bone" in shown.problem
    assert load(np.zeros(3), 15.6) == ["L3", "L4"] * 2


def test_a_plan_stays_out_of_the_next_case(theatre):
    ended = theatre.status().case.id
    theatre.new_case()
    assert theatre.status().navigation.screws == []
    with pytest.raises(SonostreamError, match="no CT"):
        theatre.load_plan(SCREWS)
    theatre.load_ct(BALLS)
    for request in (protocol.LoadPlan(SCREWS, case=ended), protocol.CheckLandmark(case=ended)):
        with pytest.raises(SonostreamError, match="has ended"):
            theatre.request(request, protocol.Done)
