"""Scans that are interrupted in many ways, each with and without a bump of the reference marker."""

import os
from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from sonostream import register
from sonostream.engine.arrays import affine, transform_points
from sonostream.engine.registration.corrections import plane_poses
from sonostream.engine.registration.poses import principal_axes, translation
from sonostream.simulators.registration import faults
from sonostream.simulators.registration.anatomy import random_move
from sonostream.simulators.registration.sweeps import RATE_HZ, with_errors

from registration_subjects import error_mm, fibula, heading, real_subjects, rng, simulated_hips, spines

STILL = np.eye(4)


def parted(frames, count):
    """The frames less a random run of so many that shows bone, and that run."""
    shown = np.convolve(frames.counts >= 4, np.ones(count), "valid")
    first = rng.choice(np.flatnonzero(shown >= 0.8 * shown.max()))
    is_late = (np.arange(len(frames)) >= first) & (np.arange(len(frames)) < first + count)
    return frames.where(~is_late), frames.where(is_late)


def put_back_elsewhere(frames, count, move):
    early, late = parted(frames, count)
    return faults.after_pause(early, late.moved_from(0, move))


def frames_lost(frames, count, move):
    first = len(frames) - count
    return faults.after_pause(frames.where(slice(first - 20)), frames.where(slice(first, None)).moved_from(0, move))


def paused_again(frames, count, move):
    return faults.with_pause(put_back_elsewhere(frames, count, move), len(frames) - 8)


def only_paused_frames(frames, count, move):
    scan = put_back_elsewhere(frames, count, move)
    return replace(scan, paused=np.arange(len(scan)) >= len(scan) - count)


def with_a_lag(frames, count, move):
    return put_back_elsewhere(faults.late_images(frames, 3), count, move)


def probe_lifted(frames, count, move):
    first = len(frames) - count - 30
    return faults.lifted(faults.slipping(frames, first, 30, move), first, 30)


def slow_slip(frames, count, move):
    return faults.slipping(frames, len(frames) - count - 30, 30, move)


VARIANTS = {
    "The probe is put back elsewhere": put_back_elsewhere,
    "The probe moves on unseen": frames_lost,
    "A second pause follows": paused_again,
    "Only paused frames follow": only_paused_frames,
    "The images lag too": with_a_lag,
    "The probe is lifted, with no pause": probe_lifted,
    "The marker slips for a second while scanning": slow_slip,
}


def neighbour_of(one, count):
    """So many frames of a tibia or a fibula that lies beside the subject's bone, which is then just out of view."""
    own = parted(one.frames, 20)[1]
    bone = fibula().frames if one.kind == "real tibia" else with_errors(real_subjects()[2].frames, rng, 0.7)
    other = parted(bone, count)[1]
    own_pose, other_pose = (held_like(frames) for frames in (own, other))
    other = other.moved_from(0, own_pose @ np.linalg.inv(other_pose))
    corner_px = 2 * other.face_px[0, 0], np.percentile(one.frames.points_px[:, 1], 99.5)
    view_px = rng.uniform(0, corner_px, other.points_px.shape)
    while one.target.whole.distances(replace(other, points_px=view_px).points_mm()).min() < 2:
        other = other.moved_from(0, translation(2 * own_pose[:3, 0]))
    return other


def held_like(frames):
    """A rigid pose with the first image's axes, at the middle of the frames' bone."""
    return affine(plane_poses(frames.image_to_reference[:1])[0, :3, :3].T, frames.points_mm().mean(axis=0))


def trials(one):
    """For one subject: each variant's name, its scan, and the marker's move."""

    def sweep():
        frames = one.frames if one.kind == "real fibula" else with_errors(one.frames, rng, rng.uniform(0.5, 1.5))
        ends_on_bone = np.convolve(frames.counts >= 4, np.ones(15))[: len(frames)] == 15
        return frames.where(slice(np.flatnonzero(ends_on_bone)[-1] + 1))

    def count():
        return int(rng.choice([15, 25, 40, 80, 150]))

    def bump():
        size_mm = rng.choice([4, 6, 10, 20, 40])
        return random_move(rng, one.seen.mean(axis=0), size_mm / 5, size_mm)

    for name, variant in VARIANTS.items():
        for move in (STILL, bump()):
            yield name, variant(sweep(), count(), move), move
    slide = translation(rng.choice([-10, 10]) * principal_axes(one.seen)[2])
    yield "It slides 10 mm along the bone in a pause", put_back_elsewhere(sweep(), count(), slide), slide
    yield "Only a neighbouring bone follows", faults.after_pause(sweep(), neighbour_of(one, count())), STILL
    moved_on = faults.after_pause(sweep(), faults.lifted(neighbour_of(one, count() + 20), 0, 20))
    yield "The probe moves on to a neighbour", replace(moved_on, times_s=np.arange(len(moved_on)) / RATE_HZ), STILL
    for variant in (put_back_elsewhere, probe_lifted):
        marker = transform_points(random_move(rng, np.zeros(3), 0, 80), one.seen.mean(axis=0))
        turn = random_move(rng, marker, rng.uniform(4, 20), 0)
        yield "The marker turns on its pin, 80 mm away", variant(sweep(), count(), turn), turn
    for move in (STILL, bump()):
        early, late = parted(sweep(), count())
        late = faults.after_pause(neighbour_of(one, 25), late).moved_from(0, move)
        yield "A neighbour follows, then the bone", faults.after_pause(early, late), move


def knock_table():
    """After a pause, the frames show either the bone after a hard knock, or a neighbour. The two can look alike."""
    rows = defaultdict(list)
    for one in (*[fibula()] * 2, spines()[0], *simulated_hips(), *real_subjects()):
        frames = one.frames if one.kind == "real fibula" else with_errors(one.frames, rng, rng.uniform(0.5, 1.5))
        truth = np.array(register(frames, one.target).ct_to_reference)
        for count in (15, 25, 40, 80, 150) * 2:
            size_mm = rng.choice([15, 20, 30, 40, 60])
            knock = random_move(rng, one.seen.mean(axis=0), size_mm / 5, size_mm)
            knocked = register(put_back_elsewhere(frames, count, knock), one.target)
            beside = register(faults.after_pause(frames, neighbour_of(one, count)), one.target)
            is_beyond = knocked.trusted and error_mm(knocked, knock @ truth, one.seen) > knocked.error_bound_mm
            for key in (one.kind, "all"):
                rows[key].append((knocked.trusted, is_beyond, beside.trusted))
    heading("Bones", "Trials of each", "Trusted after a knock", "And beyond the bound", "Trusted after a neighbour")
    for key, own in rows.items():
        knocked, beyond, beside = np.sum(own, axis=0)
        print(f"| {key} | {len(own)} | {knocked} | {beyond} | {beside} |", flush=True)


def pause_table():
    """A trusted result is wrong if it is over 3 mm from the one that the marker's last place gives."""
    rows = defaultdict(list)
    for one in (*[fibula()] * 4, *spines()[:2], simulated_hips()[0], *real_subjects()[::3]):
        truth = np.array(register(one.frames, one.target).ct_to_reference)
        for name, scan, move in trials(one):
            result = register(scan, one.target)
            off_mm = error_mm(result, move @ truth, one.seen)
            bound_mm = result.error_bound_mm or 0
            for key in (name, one.kind, "all"):
                rows[key].append((move is not STILL, result.trusted, off_mm, bound_mm))
            if os.environ.get("VERBOSE") and (off_mm > 3 if result.trusted else move is STILL):
                print(one.kind, name, f"{off_mm:.1f}", bound_mm, len(scan), result.checks, result.doubts, flush=True)
    heading("Scans", "No bump: trusted", "Their median bound, mm", "Bump: trusted and wrong", "And beyond the bound")
    for key, own in rows.items():
        bumped, trusted, errors_mm, bounds_mm = np.array(own).T
        is_wrong = bumped * trusted * errors_mm > 3
        is_sound = bumped == 0
        sound = f"{trusted[is_sound].sum():.0f} of {is_sound.sum()}"
        bound = f"{np.median(bounds_mm[is_sound]):.1f}" if is_sound.any() else ""
        wrong = f"{is_wrong.sum()} of {bumped.sum():.0f}"
        print(f"| {key} | {sound} | {bound} | {wrong} | {np.sum(is_wrong & (errors_mm > bounds_mm))} |", flush=True)
