"""Registration's error, its stated error and its trust, with and without faults. It needs SONOSTREAM_DATA.

    python benchmarks/registration_accuracy.py [faults pauses knocks bound bones levels clouds bump speed] [--plot PNG]

The limits were set on the real fibula and on simulated bones with seeds under 600, and the stated error on the real
tibia too. A few were set on the default simulated bones. The other real shapes served in trials during development.
FIRST_SEED chooses other bones, and VERBOSE=1 prints each trial that went wrong.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import itertools
import time
import timeit
from collections import defaultdict
from functools import partial

import numpy as np
from msgspec.structs import replace
from scipy.stats import spearmanr

from sonostream import Target, register, register_bones
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.registration.poses import angles_deg, mean_shift_mm, principal_axes, translation
from sonostream.engine.registration.study import study
from sonostream.engine.registration.surfaces import Surface, from_mesh
from sonostream.simulators.bone.clouds import rough_cloud
from sonostream.simulators.registration import faults
from sonostream.simulators.registration.anatomy import HIP_CENTRES, hips, joined, moved_surface, random_move
from sonostream.simulators.registration.sweeps import RATE_HZ, freehand_path, traced, with_errors

from registration_pauses import knock_table, pause_table
from registration_plot import COLOURS, draw
from registration_subjects import (
    FIRST_SEED,
    PROBES,
    error_mm,
    fibula,
    heading,
    real_shapes,
    real_subjects,
    rng,
    simulated_hips,
    spines,
)


def faulty(frames, seen):
    """Each fault at several sizes: its kind, the frames, and the move that it gives the right answer."""
    still = np.eye(4)
    centre = seen.mean(axis=0)
    yield from (("lag", faults.late_images(frames, lag), still) for lag in (-6, 1, 2, 3, 5, 10, 15))
    yield from (("depth", faults.wrong_depth(frames, size), still) for size in (0.67, 0.75, 0.9, 0.95, 1.05, 1.1, 1.33))
    yield from (("pixel size", faults.wrong_pixel_size(frames, size), still) for size in (0.8, 0.93, 1.07, 1.25))
    yield from (("speed of sound", faults.wrong_sound_speed(frames, m_s), still) for m_s in (1430, 1480, 1600, 1650))
    for size in (0.9, 0.95, 0.98, 1.02, 1.03, 1.05, 1.08, 1.1):
        shrinking = translation(centre) @ np.diag([1 / size] * 3 + [1]) @ translation(-centre)
        yield "CT's size", frames.moved_from(0, shrinking), still
    for share in (0.2, 0.5, 0.8, 0.9):
        first = int(share * len(frames))
        moves = [random_move(rng, centre, size_mm / 5, size_mm) for size_mm in (3, 5, 10, 20, 40)]
        for move in (*moves, translation(10 * principal_axes(seen)[2])):
            yield "bump", frames.moved_from(first, move), move
            yield "bump in a pause", faults.with_pause(frames.moved_from(first, move), first), move


def fault_table():
    """A trusted result is wrong if it is over 3 mm from the fault-free one, moved with the marker."""
    heading("Bones", "Fault", "Trials", "Named", "Trusted", "Trusted and wrong", "Worst trusted, mm")
    rows = defaultdict(list)
    for one in (fibula(), *spines()[:2], simulated_hips()[0]):
        frames = one.frames if one is fibula() else with_errors(one.frames, rng)
        clean = np.array(register(frames, one.target).ct_to_reference)
        for kind, scan, move in faulty(frames, one.seen):
            result = register(scan, one.target)
            checks = result.checks
            named = {"lag": checks.lag_s, "speed of sound": checks.sound_speed_m_s, "CT's size": checks.ct_scale}.get(
                kind, checks.moved_mm if kind.startswith("bump") else checks.image_scale
            )
            off_mm = error_mm(result, move @ clean, one.seen)
            rows[one.kind, kind].append((bool(named), result.trusted, off_mm))
            if os.environ.get("VERBOSE") and result.trusted and off_mm > 3:
                print(one.kind, kind, off_mm, checks, np.flatnonzero(np.diff(scan.times_s) > 4), flush=True)
    for (bones, kind), trials in rows.items():
        named, trusted, errors = np.array(trials).T
        wrong = np.sum(trusted * errors > 3)
        counts = f"{len(trials)} | {named.sum():.0f} | {trusted.sum():.0f} | {wrong} | {np.max(trusted * errors):.1f}"
        print(f"| {bones} | {kind} | {counts} |", flush=True)


def mixed_trial(one, number):
    """A scan with random errors. Two in five have a fault that can be corrected, and one is a rough cloud."""
    if number % 5 == 4:
        cloud = rough_cloud(joined(one.bones), rng, rng.uniform(0.4, 1), count=8000)
        return "rough cloud", cloud, cloud.vertices[::20]
    frames = with_errors(one.frames, rng, rng.uniform(0.5, 2))
    if number % 5 == 2:
        return "lag", faults.late_images(frames, int(rng.integers(1, 8))), one.seen
    if number % 5 == 3:
        return "speed of sound", faults.wrong_sound_speed(frames, rng.uniform(1450, 1620)), one.seen
    return "fault-free sweep", frames, one.seen


def bound_table(plot, count):
    """How often the true error of a trusted result is within its stated bound."""
    subjects = [*spines(), *simulated_hips(), *real_subjects()]
    rows = defaultdict(list)
    for number in range(count):
        one = subjects[number // 5 % len(subjects)]
        kind, scan, seen = mixed_trial(one, number)
        result = register(scan, one.target)
        row = (result.trusted, error_mm(result, np.eye(4), seen), result.expected_error_mm, result.error_bound_mm)
        for key in (one.kind, kind, "all"):
            rows[key].append(row)
        if os.environ.get("VERBOSE") and (not result.trusted or row[1] > 3):
            print(one.kind, kind, row, result.residual_mm, result.rival_ratio, result.mirror_ratio, result.doubts)
    heading("Trials", "Count", "Trusted", "Within the bound", "True RMS mm", "Stated RMS mm", "Worst mm")
    for key, trials in sorted(rows.items()):
        trusted, true, stated, bound = np.array(trials, float).T
        true, stated, bound = (values[trusted > 0] for values in (true, stated, bound))
        sizes = f"{np.sqrt(np.mean(true**2)):.2f} | {np.sqrt(np.mean(stated**2)):.2f} | {true.max(initial=0):.1f}"
        print(f"| {key} | {len(trials)} | {trusted.mean():.1%} | {np.mean(true <= bound):.1%} | {sizes} |", flush=True)
    _, true, _, bound = np.array([row for row in rows["all"] if row[0]], float).T
    print(f"\nThe rank correlation of the bound with the true error is {spearmanr(bound, true).statistic:.2f}.")
    for third in np.array_split(np.argsort(bound), 3):
        span = f"{bound[third].min():.1f} to {bound[third].max():.1f} mm"
        within = np.mean(true[third] <= bound[third])
        print(f"Bounds of {span}: true RMS {np.sqrt(np.mean(true[third] ** 2)):.2f} mm, {within:.1%} within.")
    if plot:
        draw(plot, {kind: np.array([row for row in rows[kind] if row[0]], float) for kind in COLOURS})


def each_bone_trial(scan, surfaces, moves, points):
    """Each bone's error in millimetres and degrees, and its trust; then the one-piece trust, and the CPU time."""
    target = Target(Surface.of_bones({name: moved_surface(surfaces[name], move) for name, move in moves.items()}))
    began = time.process_time()
    results = register_bones(scan, target)
    seconds = time.process_time() - began
    rows = []
    for name, result in results.items():
        residual = np.array(result.ct_to_reference) @ moves[name]
        rows.append((mean_shift_mm(residual, np.eye(4), points[name]), angles_deg(residual, np.eye(4)), result.trusted))
        if os.environ.get("VERBOSE") and not result.trusted:
            print(name, rows[-1], result.residual_mm, result.rival_ratio, result.doubts)
    return np.array(rows, float), register(scan, target).trusted, seconds


def bones_table():
    """The error is over the whole of each bone, seen or not."""
    heading(
        "Bones",
        "Trials",
        "All within the limit",
        "Worst mm",
        "Worst degrees",
        "Bones trusted",
        "Worst trusted, mm",
        "One piece trusted",
        "s",
    )

    def report(name, trials, limit_mm, limit_deg):
        rows = np.array([trial[0] for trial in trials])
        within = ((rows[..., 0] < limit_mm) & (rows[..., 1] < limit_deg)).all(axis=1).sum()
        worst = f"{rows[..., 0].max():.1f} | {rows[..., 1].max():.1f} | {rows[..., 2].mean():.0%}"
        worst += f" | {np.max(rows[..., 0] * rows[..., 2]):.1f}"
        rest = f"{sum(trial[1] for trial in trials)} | {np.median([trial[2] for trial in trials]):.2f}"
        print(f"| {name} | {len(trials)} | {within} | {worst} | {rest} |", flush=True)

    def flexed(one, level):
        points = {name: surface.points[::50] for name, surface in one.surfaces.items()}
        moves = {
            name: random_move(rng, own.mean(axis=0), *rng.uniform((3, 1), (10, 3))) for name, own in points.items()
        }
        return each_bone_trial(with_errors(one.frames, rng, level), one.surfaces, moves, points)

    for level in (0.5, 1):
        report(f"Five vertebrae, errors at level {level}", [flexed(spines()[n % 6], level) for n in range(20)], 1, 180)
    real = [flexed(real_subjects()[n % 2], 0.5) for n in range(20)]
    report("Four real vertebrae, level 0.5", real, 1, 180)
    report("The same without T11, which the CT cuts", [(rows[:3], *rest) for rows, *rest in real], 1, 180)

    def turned(bones, surfaces):
        moves = {"pelvis": np.eye(4)} | {name: random_move(rng, head, 15, 0) for name, head in HIP_CENTRES.items()}
        cloud = Mesh(np.concatenate([rough_cloud(bone, rng, count=8000).vertices for bone in bones.values()]))
        return each_bone_trial(cloud, surfaces, moves, {name: surfaces[name].points[::50] for name in moves})

    trials = []
    for seed in range(FIRST_SEED, FIRST_SEED + 2):
        bones = hips(seed, whole_femurs=True)
        surfaces = {name: from_mesh(bone) for name, bone in bones.items()}
        trials += [turned(bones, surfaces) for _ in range(10)]
    report("Rough pelvis and femurs", trials, 5, 5)


def levels_table():
    """Scans of one or two levels, against a CT from which the others were cut, or in which a label picks them."""
    rows = defaultdict(list)
    for one in [*spines(), real_subjects()[0]]:
        names = list(one.bones)
        for count in (1, 2):
            for scanned, other in itertools.permutations([names[:count], names[-count:]]):
                mesh = joined({name: one.bones[name] for name in scanned})
                sweep = traced(mesh, PROBES[0], freehand_path(mesh, PROBES[0], rng, 150))
                scan = with_errors(sweep, rng, rng.uniform(0.5, 1.5))
                for level, chosen in (("right", scanned), ("wrong", other)):
                    picked = Surface.of_bones({name: one.surfaces[name] for name in chosen})
                    rest = Surface.of_bones({name: one.surfaces[name] for name in names if name not in chosen})
                    surfaces = {
                        "picked by label": Surface(picked.points, picked.normals, picked.bones, rest),
                        "cut out, as one mesh": Surface(picked.points, picked.normals),
                    }
                    for how, surface in surfaces.items():
                        result = register(scan, Target(surface))
                        rows[level, how].append(result.trusted)
                        if os.environ.get("VERBOSE") and result.trusted != (level == "right"):
                            print(one.kind, count, level, how, result.residual_mm, result.mirror_ratio, result.doubts)
    heading("Level", "CT", "Trusted")
    for (level, how), trusted in rows.items():
        print(f"| {level} | {how} | {sum(trusted)} of {len(trusted)} |", flush=True)


def clouds_table():
    """Scans that no pose is right for."""
    shapes = real_shapes()
    targets = {name: Target(from_mesh(mesh)) for name, mesh in shapes.items()}
    rows = defaultdict(list)
    for one in real_subjects()[2:]:
        (name,) = one.bones
        for scan in (with_errors(one.frames, rng).points_mm(), rough_cloud(shapes[name], rng).vertices):
            rows["The mirrored bone"].append(register(Mesh(scan * [-1, 1, 1]), targets[name]).trusted)
            rows["Another bone"] += [register(Mesh(scan), targets[other]).trusted for other in shapes if other != name]
    across, along = rng.uniform(-1, 1, (2, 8000))
    for size_mm in (6, 12, 25):
        flat = np.column_stack([across * size_mm, along * 30, 0 * across])
        round_ = np.column_stack([size_mm * np.sin(1.5 * across), size_mm * np.cos(1.5 * across), along * 50])
        for points in (flat, round_):
            scan = Mesh(points + rng.normal(0, 0.2, points.shape))
            rows["Flat patches and cylinders"] += [register(scan, target).trusted for target in targets.values()]
    heading("Scan", "Trusted")
    for name, trusted in rows.items():
        print(f"| {name} | {sum(trusted)} of {len(trusted)} |", flush=True)


def frames_until_caught(watch, frames, first):
    """How many frames with bone pass before the watch, looking at every third, reports a bump. NaN if it never does."""
    for end in range(first + 3, len(frames), 3):
        if watch.check(frames.where(slice(end)), end - 3):
            return np.count_nonzero(frames.counts[first:end] >= 4)
    return np.nan


def bump_table():
    """The sweep is registered and then repeated, with or without a bump of 5 mm, as a server would watch it."""
    rows = defaultdict(list)
    for one in (fibula(), *spines()[:3], simulated_hips()[0], *real_subjects()[2:8:3]):
        is_real = one is fibula()
        again = replace(one.frames, times_s=one.frames.times_s + np.ptp(one.frames.times_s) + 5)
        both = FrameSurfaces.joined([one.frames, again])
        both = both if is_real else with_errors(both, rng)
        watch = study(both.where(slice(len(again))), one.target).watch()
        rows[is_real, "none"].append(frames_until_caught(watch, both, len(again)))
        for _ in range(12 if is_real else 4):
            first = len(again) + int(rng.integers(30, len(again) - 90))
            scan = both.moved_from(first, random_move(rng, np.zeros(3), 0, 5)).where(slice(first + 90))
            rows[is_real, "while scanning"].append(frames_until_caught(watch, scan, first))
            rows[is_real, "in a pause"].append(frames_until_caught(watch, faults.with_pause(scan, first), first))
    heading("Frames", "Bump", "Trials", "Caught", f"Within {RATE_HZ:.0f} frames", "Median frames")
    for (is_real, kind), counts in rows.items():
        caught = [count for count in counts if np.isfinite(count)]
        figures = f"{len(caught)} | {np.sum(np.array(caught) <= RATE_HZ)} | {np.median(caught) if caught else ''}"
        print(f"| {'real fibula' if is_real else 'simulated'} | {kind} | {len(counts)} | {figures} |", flush=True)


def speed_table():
    """The median CPU time of a registration with every check, once the frames are mapped and the CT is prepared."""
    five = spines()[0]
    cases = {
        "Real fibula": (register, fibula().frames, fibula().target),
        "The same, with a lag to correct": (register, faults.late_images(fibula().frames, 5), fibula().target),
        "Five simulated vertebrae, each": (register_bones, with_errors(five.frames, rng), five.target),
    }
    heading("Scan", "s")
    for name, (function, scan, target) in cases.items():
        seconds = timeit.repeat(partial(function, scan, target), timer=time.process_time, number=1, repeat=5)
        print(f"| {name} | {np.median(seconds):.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--plot")
    parser.add_argument("--trials", type=int, default=510)
    options = parser.parse_args()
    tables = {
        "faults": fault_table,
        "pauses": pause_table,
        "knocks": knock_table,
        "bound": lambda: bound_table(options.plot, options.trials),
        "bones": bones_table,
        "levels": levels_table,
        "clouds": clouds_table,
        "bump": bump_table,
        "speed": speed_table,
    }
    for name in options.tables or tables:
        tables[name]()
        print()


if __name__ == "__main__":
    main()
