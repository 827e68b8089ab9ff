"""A failed check withdraws trust, and only another touch gives it back."""

import shutil

import numpy as np
import pytest
from theatre import BACKS_MM, BALLS, CENTRES_MM, LANDMARKS, TRUTH, Theatre, markers

from sonostream import Pose, SonostreamError
from sonostream.engine.navigation.figures import Landmark
from sonostream.simulators.bone.phantom import rigid

from scenes import eventually

BOTH = ["L3", "L4"]
SLIPPED = {bone: pose @ rigid((0, 0, 0), (0, 0, 3)) for bone, pose in TRUTH.items()}


def test_a_touch_gives_its_error_and_the_next_landmark_is_due(theatre):
    assert theatre.status().navigation.next_landmark == "L3 back"
    check = theatre.touch("L3", off_mm=1.2)
    assert check.passed and check.error_mm == pytest.approx(1.2) and np.allclose(check.offset_mm, (1.2, 0, 0))
    status = theatre.status().navigation
    assert (status.checks, status.next_landmark, status.doubt) == ([check], "L4 back", "")
    assert theatre.trusted() == BOTH


def test_a_failure_holds_through_everything_but_a_pass_at_the_same_landmark(model, tmp_path):
    with Theatre(model, tmp_path / "cases", record=True) as theatre:
        theatre.prepare()
        theatre.register(SLIPPED)
        check = theatre.touch("L4")
        assert not check.passed and check.error_mm == pytest.approx(3)
        assert theatre.trusted() == []
        assert "L4 back was 3.0 mm off" in theatre.status().registration.result.doubts[0]
        tool = theatre.show("L4", BACKS_MM["L4"])
        assert tool.tip_mm and (tool.distance_mm, tool.in_ct, tool.guidance) == (None, None, None)
        with pytest.raises(SonostreamError, match="no trusted registration"):
            theatre.lock_registration()

        for change in (
            theatre.scan,
            lambda: theatre.load_ct(BALLS, each_bone=True),
            lambda: (theatre.reset(), theatre.scan()),
            lambda: theatre.load_landmarks(LANDMARKS[::-1], tolerance_mm=5),
            lambda: theatre.touch("L3"),
            lambda: theatre.touch("L4", off_mm=2.6),
        ):
            change()
            theatre.register()
            assert theatre.trusted() == []
    shutil.copytree(tmp_path / "cases", tmp_path / "rebuilt")
    for state in (tmp_path / "rebuilt").glob("*/state*"):
        state.write_bytes(b"damaged")
    for folder in ("cases", "rebuilt"):
        with Theatre(model, tmp_path / folder, resume=True) as theatre:
            eventually(lambda theatre=theatre: theatre.status().navigation.next_landmark == "L4 back")
            assert theatre.trusted() == []
            assert theatre.touch("L4", off_mm=0.5).answers == [1]
            assert theatre.trusted() == BOTH


def test_of_two_failures_the_landmark_to_touch_is_the_one_that_the_doubt_names(theatre):
    theatre.touch("L3", off_mm=3)
    theatre.touch("L4", off_mm=3)
    for bone in ("L4", "L3"):
        status = theatre.status().navigation
        assert status.next_landmark == f"{bone} back"
        assert f"check {bone} back again" in status.doubt
        theatre.touch(bone)
    assert theatre.trusted() == BOTH


def test_a_pass_does_not_vouch_for_the_next_sweep(theatre):
    theatre.touch("L4")
    theatre.reset()
    theatre.scan()
    theatre.register(SLIPPED)
    assert theatre.status().navigation.checks == [] and theatre.trusted() == BOTH


def test_one_lucky_touch_does_not_answer_a_failure(theatre):
    theatre.touch("L4", off_mm=2.0)
    lucky = theatre.touch("L4", off_mm=1.4)
    assert lucky.passed and "Touch it again" in lucky.note and theatre.trusted() == []
    theatre.touch("L4", off_mm=1.05)
    assert theatre.trusted() == BOTH


def test_the_wrong_level_fails_although_the_tip_is_shown_on_a_landmark(theatre):
    theatre.register(dict.fromkeys(BOTH, TRUTH["L4"] @ rigid((0, 0, 0), (0, 0, -40))))
    check = theatre.touch("L4")
    assert check.error_mm == pytest.approx(40) and "shown at L3 back" in check.note
    with pytest.raises(SonostreamError, match=r"Name the landmark\. The case has L3 back, L4 back"):
        theatre.check_landmark()


def test_a_landmark_that_is_moved_away_needs_two_others_on_its_bone(theatre):
    theatre.touch("L4", off_mm=3)
    sides = [Landmark(name, tuple((CENTRES_MM["L4"] + (x, 0, 0)).tolist())) for name, x in (("l", -15), ("r", 15))]
    theatre.load_landmarks([LANDMARKS[0], *sides])
    assert "check 2 others on the same bone" in theatre.status().navigation.doubt
    theatre.touch("L3")
    for side in (sides[0], *sides):
        assert theatre.trusted() == []
        theatre.hold("L4", side.position_mm)
        assert theatre.check_landmark(side.name).check.passed
    assert theatre.trusted() == BOTH


def test_a_bent_tool_stays_without_guidance_once_another_has_cleared_the_bone(theatre):
    theatre.touch("L4", off_mm=4, tool="Needle")
    theatre.touch("L4")
    assert theatre.show("L4", BACKS_MM["L4"]).guidance
    needle = theatre.show("L4", BACKS_MM["L4"], tool="Needle")
    assert needle.guidance is None and "Needle was 4.0 mm off" in needle.problem
    theatre.load_landmarks(LANDMARKS, tolerance_mm=5)
    assert theatre.touch("L3", off_mm=4, tool="Needle").passed
    assert theatre.show("L4", BACKS_MM["L4"], tool="Needle").guidance is None
    theatre.load_landmarks(LANDMARKS)
    assert [check.tool for check in theatre.status().navigation.checks] == ["Stylus"]
    theatre.touch("L3", tool="Needle")
    assert theatre.show("L4", BACKS_MM["L4"], tool="Needle").guidance


def test_a_bone_that_was_not_trusted_fails_only_itself_and_cannot_pass(theatre):
    theatre.register(TRUTH | {"L3": SLIPPED["L3"]}, untrusted=["L3"])
    assert not theatre.touch("L3").passed and theatre.trusted() == ["L4"]
    theatre.register(untrusted=["L3"])
    exact = theatre.touch("L3")
    assert not exact.passed and exact.answers == [] and "Too little was scanned" in exact.note
    theatre.register()
    assert theatre.trusted() == ["L4"]
    theatre.touch("L3")
    assert theatre.trusted() == BOTH


def test_a_registration_that_moves_away_from_a_passed_touch_loses_trust(theatre):
    theatre.touch("L4")
    theatre.register(SLIPPED)
    assert theatre.trusted() == ["L3"]
    assert "puts L4 back 3.0 mm from where it was touched" in theatre.status().registration.result.doubts[0]
    theatre.register()
    assert theatre.trusted() == BOTH


def test_no_check_is_made_of_a_tip_that_is_moving_hidden_or_only_just_in_view(theatre):
    def refused(cause):
        with pytest.raises(SonostreamError, match=cause):
            theatre.check_landmark("L4 back")

    refused("No tool is tracked")
    theatre.show("L4", BACKS_MM["L4"])
    refused("not been tracked for half a second")
    for step in range(15):
        theatre.show("L4", BACKS_MM["L4"] + (0.15 * step - 2, 0, 0))
    refused("is moving")
    theatre.hold("L4", BACKS_MM["L4"])
    theatre.show("L4", BACKS_MM["L4"], statuses={"ReferenceToTracker": "MISSING"})
    refused("reference marker is not tracked")
    theatre.show("L4", BACKS_MM["L4"])
    refused("not been tracked for half a second")
    theatre.hold("L4", BACKS_MM["L4"], tool="Needle")
    refused("Stylus is not tracked")
    assert theatre.status().navigation.checks == [] and theatre.trusted() == BOTH


def test_a_trackers_noise_is_averaged_away(theatre):
    rng = np.random.default_rng(1)
    for _ in range(20):
        theatre.send(Pose(markers("L4", BACKS_MM["L4"] + rng.normal(0, 0.2, 3)), 0.0))
    check = theatre.check_landmark("L4 back").check
    assert check.error_mm < 0.2 < check.spread_mm
