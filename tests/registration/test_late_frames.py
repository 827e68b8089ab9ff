"""The latest frames must support a registration, however few they are. A neighbouring bone says nothing against it."""

import numpy as np
import pytest
from msgspec.structs import replace

from sonostream import FrameSurfaces, register
from sonostream.engine.registration.pauses import LateFrames
from sonostream.engine.registration.poses import translation
from sonostream.engine.registration.scan import Cloud
from sonostream.engine.registration.stretches import FrameStretch
from sonostream.engine.registration.study import study
from sonostream.simulators.registration import faults

ASKEW = np.array([0.6, 0.48, 0.64])


@pytest.fixture(scope="module")
def found(lumbar, one_piece):
    return study(lumbar.frames, one_piece)


def late_bump(found, frames):
    """What frames that go on from the sound sweep say against its registration."""
    cloud = found.fit.cloud
    return LateFrames(found.target, Cloud(cloud.points, frames, cloud.frame), found.fit.best, found.correction).bump()


def again(lumbar, size_mm, count=25):
    """A short stretch of the sweep once more, after a bump of this size."""
    return lumbar.frames.where(slice(70, 70 + count)).moved_from(0, translation(size_mm * ASKEW))


@pytest.mark.parametrize("size_mm", [3, 6, 40])
def test_a_bump_in_a_pause_that_few_frames_follow_withholds_trust(lumbar, one_piece, size_mm):
    result = register(faults.after_pause(lumbar.frames, again(lumbar, size_mm)), one_piece)
    assert not result.trusted and result.doubts[0].startswith("The reference marker")
    assert result.checks.moved_at_frame == pytest.approx(len(lumbar.frames), abs=3)
    assert result.checks.moved_mm == pytest.approx(size_mm, rel=0.25)


@pytest.mark.parametrize("count", [3, 8, 25, 100])
def test_a_pause_alone_raises_no_doubt(lumbar, found, count):
    assert late_bump(found, faults.after_pause(lumbar.frames, again(lumbar, 0, count))) is None


@pytest.mark.parametrize(("count", "is_noted"), [(2, True), (100, False)])
def test_a_note_says_when_too_little_was_scanned_since_a_pause_to_show_a_bump(lumbar, one_piece, count, is_noted):
    result = register(faults.after_pause(lumbar.frames, again(lumbar, 0, count)), one_piece)
    assert result.trusted
    assert any(note.startswith("Since the last pause") for note in result.notes) == is_noted


def test_a_few_frames_that_disagree_are_not_trusted_but_name_no_bump(lumbar, one_piece):
    frames = lumbar.frames.where(slice(0, 300, 15)).moved_from(16, translation(6 * ASKEW))
    result = register(faults.with_pause(frames, 16), one_piece)
    assert result.doubts[0].startswith("The scan's few frames") and result.checks.moved_at_frame is None


def test_a_second_pause_does_not_hide_a_bump_in_the_first(lumbar, found):
    frames = faults.after_pause(lumbar.frames, again(lumbar, 4))
    assert late_bump(found, faults.with_pause(frames, len(frames) - 2)).frame == len(lumbar.frames)


def test_a_far_fit_is_only_suspected_and_clears_when_the_bone_is_seen_in_its_place(lumbar, found):
    frames = faults.after_pause(lumbar.frames, again(lumbar, 40))
    bump = late_bump(found, frames)
    assert not bump.is_certain and "may have been bumped" in bump.doubt
    assert late_bump(found, faults.after_pause(frames, again(lumbar, 0))) is None


def test_a_neighbour_that_is_seen_beside_the_bone_is_no_bump(lumbar, found):
    late = again(lumbar, 0)
    beside = [
        frame._replace(points_px=np.vstack([frame.points_px, *[frame.points_px - (0, 60)] * 2])) for frame in late
    ]
    assert late_bump(found, faults.after_pause(lumbar.frames, FrameSurfaces.of(beside))) is None


@pytest.mark.parametrize("size_mm", [6, 25])
@pytest.mark.parametrize("lifted", [False, True])
def test_a_marker_that_slips_slowly_near_the_end_is_noticed(lumbar, found, lifted, size_mm):
    frames = faults.after_pause(lumbar.frames, lumbar.frames.where(slice(100)))
    frames = faults.slipping(replace(frames, times_s=np.arange(400) / 30), 345, 30, translation(size_mm * ASKEW))
    if lifted:
        frames = faults.lifted(frames, 345, 30)
    assert late_bump(found, frames).size_mm == pytest.approx(size_mm, rel=0.25)


def test_a_watch_catches_a_slight_bump_in_a_pause(lumbar, found):
    frames = faults.after_pause(lumbar.frames, again(lumbar, 2.4))
    assert found.watch().check(frames, since=len(frames) - 3) == (300, pytest.approx(2.4, abs=0.5), True)


def test_bone_that_shows_beside_its_place_is_suspect_even_if_no_new_pose_is_found(lumbar, found, monkeypatch):
    monkeypatch.setattr(FrameStretch, "own_pose", lambda *_, **__: None)
    monkeypatch.setattr(FrameStretch, "fits_as_well", lambda *_: False)
    bump = late_bump(found, faults.after_pause(lumbar.frames, again(lumbar, 10)))
    assert bump == (len(lumbar.frames), None, False) and "beside its place" in bump.doubt
    assert late_bump(found, faults.after_pause(lumbar.frames, again(lumbar, 0))) is None
