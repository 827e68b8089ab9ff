"""Paints what passes for bone and is not: lung, bowel gas, fascia, fluid and a tank's floor."""

import numpy as np

from sonostream.engine.bone.filters import smooth
from sonostream.engine.bone.training.augmentation import random_curve
from sonostream.simulators.bone.canvas import Canvas, log_uniform
from sonostream.simulators.bone.surfaces import Beams, Crossings


def paint_lung(canvas: Canvas, pleura: Crossings) -> None:
    """A bright pleural line over a glow of reverberation, with its repeats and vertical streaks."""
    rng = canvas.rng
    past = canvas.past_mm(pleura.depth_mm)
    tissue = float(canvas.grey[: len(canvas.grey) // 3].mean())
    level = max(tissue, 0.15) * rng.uniform(0.7, 1.6)
    reach_mm = log_uniform(rng, 14, 70) * canvas.blur**0.6
    glow = level * np.exp(-((past.clip(0, 4 * reach_mm) / reach_mm) ** np.float32(rng.uniform(1, 2))))
    glow *= canvas.patches(rng.uniform(0, 0.3)) * canvas.blotches(rng.uniform(0.02, 0.16), 0.8, rng.uniform(2, 6))
    canvas.blend(canvas.softened((past / canvas.depth_mm).clip(0, 1)), glow * canvas.speckle(0.6))

    brightness = rng.uniform(0.2, 0.8) * pleura.cosine ** rng.uniform(1, 5) * canvas.patches(rng.uniform(0, 0.4))
    thickness_mm = rng.uniform(0.3, 0.6) * canvas.blur**0.7
    canvas.echo(pleura.depth_mm, brightness, thickness_mm)
    loss = rng.uniform(0, 0.55)
    for order in (2, 3):
        canvas.echo(pleura.depth_mm * order, brightness * loss ** (order - 1) * canvas.patches(0.5), 1.5 * thickness_mm)


def paint_gas(canvas: Canvas, beams: Beams) -> None:
    """A loop of bowel: a layered wall over a ragged, cloudy echo, whose shadow starts bright."""
    rng = canvas.rng
    half_width_mm = log_uniform(rng, 5, 30)
    radii_mm = (half_width_mm, half_width_mm * rng.uniform(0.25, 0.9))
    top_mm = beams.point_mm(rng.random(), rng.uniform(0.15, 0.6) * canvas.bottom_mm)
    loop = beams.ellipse(top_mm + np.array([0, radii_mm[1]]), radii_mm, rng.normal(0, 0.25))
    folds_mm = rng.uniform(0.5, 1.6) * canvas.blur**0.7 * random_curve(canvas.lines, int(rng.integers(8, 30)), rng)
    gas_mm = np.where(loop.depth_mm < 0.75 * canvas.bottom_mm, loop.depth_mm + folds_mm, np.nan)
    ambient = canvas.ambient()
    if rng.random() < 0.7:
        wall_mm = rng.uniform(1.5, 5)
        wall = (1.6 - np.abs(canvas.past_mm(gas_mm - wall_mm / 2)) * (2.4 / wall_mm)).clip(0, 1)
        canvas.blend(canvas.softened(wall) * rng.uniform(0.4, 0.9), 0.25 * ambient)
        canvas.echo(gas_mm - wall_mm * rng.uniform(0.4, 1.1), rng.uniform(0.05, 0.3) * loop.cosine, 0.3 * canvas.blur)

    past = canvas.past_mm(gas_mm)
    reach_mm = log_uniform(rng, 7, 25) * canvas.blur**0.7
    cloud = np.exp(past.clip(0, 10 * reach_mm) / -reach_mm) * canvas.patches(rng.uniform(0.1, 0.5))
    cloud *= canvas.blotches(rng.uniform(0.08, 0.25), rng.uniform(1, 3), rng.uniform(1, 2.5))
    dirty = ambient * rng.uniform(0.25, 0.7) + cloud * (0.5 * ambient + rng.uniform(0.15, 0.45))
    inside = smooth((past / canvas.depth_mm).clip(0, 1), 0.8, round(rng.uniform(1.5, 5), 1))
    canvas.blend(inside, dirty * canvas.speckle())
    brightness = rng.uniform(0, 0.4) * loop.cosine * canvas.patches(0.7)
    canvas.echo(gas_mm, brightness, rng.uniform(0.5, 1.3) * canvas.blur**0.6)


def paint_fascia(canvas: Canvas, beams: Beams) -> None:
    """A bright sheet, arched or hollow, with tissue still to be seen beneath it."""
    rng = canvas.rng
    radii_mm = (log_uniform(rng, 12, 120), log_uniform(rng, 3, 40))
    hollow = rng.random() < 0.4
    point_mm = beams.point_mm(rng.random(), rng.uniform(0.08, 0.8) * canvas.bottom_mm)
    centre_mm = point_mm + np.array([0, -radii_mm[1] if hollow else radii_mm[1]])
    sheet = beams.ellipse(centre_mm, radii_mm, rng.normal(0, 0.25), far=hollow)
    depth_mm = sheet.depth_mm + rng.uniform(0, 0.8) * random_curve(canvas.lines, 9, rng)
    beneath = canvas.softened((canvas.past_mm(depth_mm) / 2).clip(0, 1), 3.0)
    canvas.blend(beneath, canvas.grey * rng.uniform(0.55, 1.15))
    brightness = rng.uniform(0.15, 0.7) * sheet.cosine ** rng.uniform(1, 4) * canvas.patches(rng.uniform(0, 0.6))
    canvas.echo(
        depth_mm, brightness * canvas.lit_beneath(depth_mm), rng.uniform(0.25, 0.8) * canvas.blur**0.7, sheet.cosine
    )


def paint_fluid(canvas: Canvas, beams: Beams) -> None:
    """A vessel, a bladder or cartilage: dark between two walls, with the tissue beyond it no darker."""
    rng = canvas.rng
    half_height_mm = log_uniform(rng, 0.04, 0.2) * canvas.bottom_mm
    radii_mm = (half_height_mm * rng.choice([1, 1.3, 2, 12]), half_height_mm)
    centre_mm = beams.point_mm(rng.random(), half_height_mm + rng.uniform(0.1, 0.5) * canvas.bottom_mm)
    tilt = rng.normal(0, 0.15)
    near = beams.ellipse(centre_mm, radii_mm, tilt)
    far = beams.ellipse(centre_mm, radii_mm, tilt, far=True)
    under_near = canvas.softened(canvas.past_mm(near.depth_mm).clip(0, 1))
    under_far = canvas.softened(canvas.past_mm(far.depth_mm).clip(0, 1))
    canvas.blend(under_far, canvas.grey * rng.uniform(1, 1.4))
    canvas.blend((under_near - under_far).clip(0, 1), canvas.grey * rng.uniform(0, 0.35))
    for wall in (near, far):
        brightness = rng.uniform(0.1, 0.6) * wall.cosine**3 * canvas.lit_beneath(far.depth_mm)
        canvas.echo(wall.depth_mm, brightness, 0.4 * canvas.blur**0.7, wall.cosine)


def paint_tank(canvas: Canvas, beams: Beams) -> None:
    """The flat floor of a water tank, with nothing above it."""
    rng = canvas.rng
    canvas.grey = max(rng.uniform(-0.05, 0.06), 0) * canvas.speckle(2)
    point_mm = beams.point_mm(0.5, rng.uniform(0.2, 0.8) * canvas.bottom_mm)
    floor = beams.ellipse(point_mm, (2000, 0.1), rng.normal(0, 0.15))
    brightness = rng.uniform(0.3, 1) * floor.cosine**4 * canvas.patches(0.2)
    canvas.echo(floor.depth_mm, brightness, rng.uniform(0.2, 0.7) * canvas.blur)
