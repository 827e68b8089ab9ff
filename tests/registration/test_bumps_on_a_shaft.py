"""Bumps that only a stretch of shaft follows, which fits the CT in many places. The sweep is the real fibula's."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from sonostream import Target, read_ct, register
from sonostream.clients.jobs.job import no_bar
from sonostream.clients.jobs.sweep_surfaces import read_surfaces
from sonostream.clients.sources import Reading
from sonostream.engine.registration.evidence import lead
from sonostream.engine.registration.judgement import Judgement
from sonostream.engine.registration.layout import BoneLayout
from sonostream.engine.registration.limits import CLEAR_LEAD, SAME_POSE_MM
from sonostream.engine.registration.poses import mean_shift_mm, principal_axes, translation
from sonostream.engine.registration.study import study
from sonostream.simulators.registration import faults


@pytest.fixture(scope="module")
def sweep(data):
    reading = Reading(config=data / "fibula/config.xml")
    return read_surfaces(data / "fibula/sweep.igs.mha", reading, None, no_bar).frames


@pytest.fixture(scope="module")
def fibula(data):
    return Target(read_ct(data / "fibula/Fibula.stl"))


def along(sweep, axis, size_mm):
    """A shift along one of the scan's own axes. The last is the bone's length."""
    return translation(size_mm * principal_axes(sweep.points_mm())[axis])


def test_the_sweeps_own_gaps_do_not_widen_its_bound(sweep, fibula):
    result = register(sweep, fibula)
    assert result.trusted and result.error_bound_mm < 3.5 and not result.notes


@pytest.mark.parametrize(("size_mm", "count"), [(20, 15), (40, 80)])
def test_bone_that_moved_while_the_probe_was_lifted_does_not_pass_for_a_neighbour(sweep, fibula, size_mm, count):
    first = len(sweep) - count - 30
    result = register(faults.lifted(faults.slipping(sweep, first, 30, along(sweep, 1, size_mm)), first, 30), fibula)
    assert not result.trusted and result.checks.moved_at_frame == first + 30


def test_a_hard_knock_is_suspected_from_half_a_second_of_frames(sweep, fibula):
    late = sweep.where(slice(300, 315)).moved_from(0, along(sweep, 1, 70))
    result = register(faults.after_pause(sweep, late), fibula)
    assert not result.trusted and result.doubts[0].startswith("The reference marker may have been bumped")
    assert result.checks.moved_at_frame == len(sweep)


def test_a_fit_that_stopped_short_along_the_shaft_is_no_rival(sweep, fibula):
    found = study(sweep, fibula)
    points = found.fit.cloud.points
    best = found.fit.best
    slid = BoneLayout.measured(fibula, points, {0: best.poses[0] @ along(sweep, 2, 8)})
    short = slid.refitted(fibula, points, np.full(2, 0.6))
    assert mean_shift_mm(short.poses[0], best.poses[0], points) > SAME_POSE_MM
    assert not lead(points, best.distances_mm, short.distances_mm).exceeds(*CLEAR_LEAD)
    fit = dataclasses.replace(found.fit, others=[short, *found.fit.others])
    assert Judgement(dataclasses.replace(found, fit=fit)).as_one_piece().trusted


def test_a_thicker_bone_after_a_pause_is_a_neighbour(sweep, fibula):
    late = sweep.where(slice(400, 460))
    middle_px = np.median(late.points_px, axis=0)
    thicker = replace(late, points_px=middle_px + 2.5 * (late.points_px - middle_px))
    result = register(faults.after_pause(sweep, thicker.moved_from(0, along(sweep, 1, 40))), fibula)
    assert result.trusted and result.checks.moved_at_frame is None


def test_a_slide_in_a_pause_that_much_shaft_follows_is_caught(sweep, fibula):
    result = register(faults.with_pause(sweep.moved_from(350, along(sweep, 2, 5)), 350), fibula)
    assert not result.trusted and result.checks.moved_mm == pytest.approx(5, abs=2.5)


def test_a_slide_that_too_little_shaft_follows_is_within_the_bound(sweep, fibula):
    slide = along(sweep, 2, 7)
    result = register(faults.after_pause(sweep, sweep.where(slice(280, 300)).moved_from(0, slide)), fibula)
    assert result.trusted and "could not show a bump" in result.notes[0]
    assert 5 < mean_shift_mm(np.array(result.ct_to_reference), slide, sweep.points_mm()) < result.error_bound_mm
