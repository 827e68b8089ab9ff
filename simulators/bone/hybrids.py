"""Hybrid frames for training: simulated bone and its shadow, or what only looks like it, set into real tissue."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sonostream.engine.bone.training.augmentation import one_of, random_curve, warped
from sonostream.engine.bone.training.examples import BoneExample
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.mesh import Mesh
from sonostream.simulators.bone import lookalikes
from sonostream.simulators.bone.canvas import Canvas, log_uniform
from sonostream.simulators.bone.probes import random_probe
from sonostream.simulators.bone.surfaces import DEEPEST_BONE_MM, Beams, Crossings, brightest_ridge, random_placement

_FRAMES_PER_PROBE = 24
_FAN_SHARE = 0.65
_COARSE_CELL_MM = 0.45
_SCENES = {
    "spine": 0.29,
    "ribs": 0.18,
    "bones": 0.16,
    "real echo": 0.1,
    "lung": 0.04,
    "gas": 0.08,
    "tissue": 0.1,
    "air": 0.045,
    "tank": 0.005,
}


def hybrid_examples(
    tissues: Sequence[BoneExample], spines: Sequence[Mesh], count: int, seed: int, scenes: dict[str, float] = _SCENES
) -> Iterator[BoneExample]:
    """Frames of every kind of scene, under every kind of probe.

    tissues: frames without bone.
    spines: meshes in which +y points from the back into the body, and z runs along the spine.
    scenes: each kind's share of the frames.
    """
    rng = np.random.default_rng([seed, 2])
    deep = [tissue for tissue in tissues if tissue.depth_mm > _COARSE_CELL_MM] or tissues
    shallow = [tissue for tissue in tissues if tissue.depth_mm <= _COARSE_CELL_MM] or tissues
    for index in range(count):
        if index % _FRAMES_PER_PROBE == 0:
            probe = random_probe(rng, _FAN_SHARE)
            grid = ScanGrid(probe.region, probe.shape, (probe.pixel_mm, probe.pixel_mm))
            beams = Beams(probe, grid.shape[1])
        # Muscle serves for fans too, since it is what covers a spine.
        choices = deep if rng.random() < (0.55 if probe.region.fan else 0.1) else shallow
        tissue = one_of(choices, rng)
        if probe.region.fan and choices is shallow:
            tissue = replace(tissue, grey=np.pad(tissue.grey, ((0, 150), (0, 0)), "reflect"))
        grey = warped(tissue, grid.shape, rng).grey
        upper = grey[: len(grey) // 2]
        gain = rng.uniform(0.4, 0.95) / max(float(upper.mean() + 2 * upper.std()), 40)
        canvas = Canvas(grey * gain, grid.depth_mm, grid.line_mm, probe.blur, rng)
        canvas.grey *= canvas.speckle(rng.uniform(0, 0.6))
        _paint(canvas, beams, str(rng.choice(list(scenes), p=list(scenes.values()))), spines)
        yield canvas.example()


def _paint(canvas: Canvas, beams: Beams, scene: str, spines: Sequence[Mesh]) -> None:
    rng = canvas.rng
    if rng.random() < (0.5 if scene == "tissue" else 0.1):
        lookalikes.paint_fluid(canvas, beams)
    if rng.random() < (0.8 if scene == "tissue" else 0.25):
        lookalikes.paint_fascia(canvas, beams)
    fades = rng.random() < (0.6 if beams.probe.region.fan else 0.3)
    fade_mm = rng.uniform(0.15, 0.6) * canvas.bottom_mm
    fade_length_mm = rng.uniform(0.15, 0.6) * canvas.bottom_mm
    # Bone outshines tissue, so it may stand alone where all else has faded.
    fades_first = scene in ("spine", "bones") and rng.random() < 0.5
    if fades and fades_first:
        canvas.fade(fade_mm, fade_length_mm)

    match scene:
        case "spine":
            spine = one_of(spines, rng)
            _paint_bone(canvas, beams.mesh(spine, random_placement(spine, beams.probe, rng, over_spine=True)))
        case "bones":
            _paint_bone(canvas, _random_bones(canvas, beams))
        case "ribs" | "lung":
            _paint_chest(canvas, beams, with_ribs=scene == "ribs")
        case "real echo":
            _shade_real_echoes(canvas)
        case "gas":
            for _ in range(rng.integers(1, 4)):
                lookalikes.paint_gas(canvas, beams)
        case "tank":
            lookalikes.paint_tank(canvas, beams)

    if fades and not fades_first:
        canvas.fade(fade_mm, fade_length_mm)
    if scene == "air":
        canvas.lift(np.ones(canvas.lines))
    elif rng.random() < 0.12:
        from_edge = np.linspace(0, 1, canvas.lines)[:: rng.choice([-1, 1])]
        canvas.lift(((rng.uniform(0.05, 0.6) - from_edge) / rng.uniform(0.02, 0.15)).clip(0, 1))


def _paint_bone(canvas: Canvas, bone: Crossings) -> None:
    """A bone's shadow, then its echo, which counts only where it stands out from the tissue."""
    rng = canvas.rng
    roughness_mm = rng.uniform(0, 0.3) * canvas.blur**0.7
    depth_mm = bone.depth_mm + roughness_mm * random_curve(canvas.lines, canvas.lines // 4, rng)
    # The muscle that lies on a bone is mostly darker than the tissue under the skin.
    covered = canvas.softened((canvas.past_mm(depth_mm) / rng.uniform(4, 25) + 1.5).clip(0, 1), 6.0)
    canvas.grey *= 1 - rng.uniform(0, 0.55) * covered
    tissue = canvas.level_around(depth_mm)
    floor = rng.uniform(0, 0.7) ** 2 * (1 - 0.5 * float(np.isfinite(depth_mm).mean()))
    canvas.shadow(depth_mm, rng.uniform(floor, 1.1), floor, haze_mm=log_uniform(rng, 1.5, 8) * canvas.blur**0.7)

    brightness = (log_uniform(rng, 0.14, 0.85) + 0.6 * tissue) * bone.cosine ** log_uniform(rng, 0.35, 2.8)
    brightness *= canvas.patches(rng.uniform(0, 0.17) * (1 + canvas.blur))
    thickness_mm = log_uniform(rng, 0.3, 1.1) * canvas.blur**0.75
    canvas.echo(depth_mm, brightness, thickness_mm, bone.cosine)
    if rng.random() < 0.25:  # The echo rebounds from the probe's face or from a fascia.
        ghost = brightness * bone.cosine**6 * rng.uniform(0.1, 0.3) * canvas.patches(0.6)
        canvas.echo(depth_mm * rng.choice([2, rng.uniform(1.15, 1.6)]), ghost, 2 * thickness_mm)
    canvas.label(depth_mm, np.where(bone.cosine > 0.3, brightness - 0.5 * tissue, 0))


def _paint_ribs(canvas: Canvas, ribs: Crossings, between_lung: bool) -> None:
    """Narrow bones, whose shadows are pale at first. Between the glow of lungs even a faint one is known."""
    rng = canvas.rng
    floor = rng.uniform(0, 0.55 if between_lung else 0.35)
    haze = rng.uniform(max(floor, 0.3), 1.05)
    canvas.shadow(ribs.depth_mm, haze, floor, haze_mm=log_uniform(rng, 2, 11) * canvas.blur**0.7)
    brightness = log_uniform(rng, 0.13 if between_lung else 0.3, 0.95) * ribs.cosine ** log_uniform(rng, 0.6, 3.5)
    brightness *= canvas.patches(rng.uniform(0, 0.3))
    canvas.echo(ribs.depth_mm, brightness, log_uniform(rng, 0.3, 0.85) * canvas.blur**0.75, ribs.cosine)
    canvas.label(ribs.depth_mm, np.where(ribs.cosine > 0.5, brightness, 0))


def _random_bones(canvas: Canvas, beams: Beams) -> Crossings:
    """One to four shafts, plates or steep faces, at any depth down to the bottom edge."""
    rng = canvas.rng
    bones = beams.nothing()
    depth_mm = rng.uniform(0.1, 0.92) * min(canvas.bottom_mm, DEEPEST_BONE_MM)
    for _ in range(rng.choice([1, 1, 2, 3, 4])):
        half_height_mm = log_uniform(rng, 2.5, 18)
        radii_mm = (half_height_mm * rng.choice([0.8, 1, 1.5, 2.5, 8]), half_height_mm)
        top_mm = beams.point_mm(rng.random(), depth_mm * rng.uniform(0.8, 1.25))
        tilt = rng.normal(0, 0.45 if radii_mm[0] < 30 else 0.15)
        bones = bones.in_front_of(beams.ellipse(top_mm + np.array([0, half_height_mm]), radii_mm, tilt))
    return bones


def _paint_chest(canvas: Canvas, beams: Beams, with_ribs: bool) -> None:
    """A row of ribs along a curved chest wall, with lung or the frame's own tissue between them."""
    rng = canvas.rng
    rib_mm = min(log_uniform(rng, 4.5, 22) * canvas.blur**0.7, 0.6 * canvas.bottom_mm)
    wall_radius_mm = log_uniform(rng, 90, 600)
    lean = rng.normal(0, 0.13)
    centre_mm = np.array([0, rib_mm]) + wall_radius_mm * np.array([-np.sin(lean), np.cos(lean)])
    pressed_mm = rng.random() * beams.sag_mm(rib_mm).clip(0, 25)  # The chest wall gives way to a curved probe.
    has_lung = not with_ribs or rng.random() < 0.8
    if has_lung:
        lung_radius_mm = wall_radius_mm - rng.uniform(3, 9)
        pleura = beams.ellipse(centre_mm, (lung_radius_mm, lung_radius_mm))
        waves_mm = rng.uniform(0, 0.8) * random_curve(canvas.lines, 8, rng)
        lookalikes.paint_lung(canvas, Crossings(pleura.depth_mm + waves_mm - pressed_mm, pleura.cosine))
    if not with_ribs:
        return
    ribs = beams.nothing()
    pitch_mm = rng.uniform(22, 42)
    half_width_mm = pitch_mm * rng.uniform(0.15, 0.28)
    for along_mm in (np.arange(-3, 3) + rng.random()) * pitch_mm:
        angle = lean + along_mm / wall_radius_mm
        radii_mm = (half_width_mm * rng.uniform(0.85, 1.15), half_width_mm * rng.uniform(0.4, 0.8))
        distance_mm = wall_radius_mm - radii_mm[1] + rng.normal(0, 0.8)
        rib_centre_mm = centre_mm + distance_mm * np.array([np.sin(angle), -np.cos(angle)])
        ribs = ribs.in_front_of(beams.ellipse(rib_centre_mm, radii_mm, angle + rng.normal(0, 0.15)))
    _paint_ribs(canvas, Crossings(np.maximum(ribs.depth_mm - pressed_mm, 2), ribs.cosine), has_lung)


def _shade_real_echoes(canvas: Canvas) -> None:
    """Turn some of the frame's own echoes into bone by shading them, so that real echoes are not all soft tissue."""
    rng = canvas.rng
    depths = len(canvas.grey)
    surface_mm = np.full(canvas.lines, np.nan)
    echo = np.zeros(canvas.lines)
    parts = int(rng.integers(1, 4))
    room = canvas.lines // parts
    top = int(rng.uniform(0.12, 0.55) * min(canvas.bottom_mm, DEEPEST_BONE_MM) / canvas.depth_mm)
    for part in range(parts):
        width = int(rng.integers(min(7, room), min(room, 36) + 1))
        left = part * room + int(rng.integers(room - width + 1))
        depth, contrast = brightest_ridge(canvas.grey, range(top, top + depths // 4), range(left, left + width))
        if contrast.sum() / width > 0.05:
            surface_mm = np.fmin(surface_mm, (depth + 0.5) * canvas.depth_mm - 0.25)
            echo += 2 * contrast
    past_mm = canvas.past_mm(surface_mm + 0.25)
    near = canvas.softened(np.exp(-((past_mm / (2.5 * canvas.depth_mm)) ** 2).clip(0, 30)))
    canvas.grey *= 1 + rng.uniform(0.1, 0.9) * near
    floor = rng.uniform(0, 0.45) ** 2
    haze_mm = log_uniform(rng, 1.5, 6) * canvas.blur**0.7
    canvas.shadow(surface_mm, rng.uniform(floor, 0.7), floor, haze_mm, delay_mm=rng.uniform(1.5, 3) * canvas.depth_mm)
    canvas.label(surface_mm, echo)
