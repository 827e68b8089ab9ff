"""Images a head, or none, inside its mother, through a fan. The beam runs along the volume's y."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.fetal.boxes import Annotation
from sonostream.engine.fetal.sampling import resample
from sonostream.engine.jit import kernel
from sonostream.engine.volume.dense import Volume
from sonostream.simulators.fetal.canvas import coarse_noise, ellipsoid_distance
from sonostream.simulators.fetal.head import Head
from sonostream.simulators.fetal.proportions import Sizes, Variety

_REVERSE = np.eye(4)[[2, 1, 0, 3]]  # Between (z, y, x) and (x, y, z) indices.
_SEEN = 0.3  # An anatomy that gets less of the beam than this is left out of the truth.


@dataclass(frozen=True)
class FetalScan:
    """annotation: the true boxes of what can be seen. It is empty if there is no head."""

    volume: Volume
    annotation: Annotation
    weeks: float
    circumference_mm: float


def simulate_scan(
    seed: int,
    weeks: float | None = None,
    shape: tuple[int, int, int] | None = (150, 200, 250),
    wild: bool = False,
    with_head: bool = True,
    atrium_mm: float | None = None,
) -> FetalScan:
    """shape: (z, y, x) voxels; with None, a smaller volume that just holds the head, for training.

    wild: vary the look far beyond life, and sometimes leave parts of the anatomy out.
    """
    rng = np.random.default_rng([seed, 35])
    draw, weeks = Variety(rng, wild), weeks or rng.uniform(13, 35)
    sizes = Sizes.random(rng, weeks)
    sizes = replace(sizes, atria=(atrium_mm, atrium_mm)) if atrium_mm else sizes
    length = sizes.length
    if shape is None:
        voxel_mm = max(length / rng.uniform(72, 92), rng.uniform(0.35, 0.8))
        # Young heads often lie in much larger volumes, and a detector must not learn to lean on the edge.
        room = rng.uniform(1.15, 1.55, 3) * (rng.uniform(1, 2.2) if rng.random() < 0.45 else 1)
        nz, ny, nx = np.minimum(length * room / voxel_mm, 150).astype(int).tolist()
        shape = (nz, ny, nx)
    else:
        voxel_mm = max(length * rng.uniform(1.2, 1.4) / min(shape), rng.uniform(0.35, 0.5))
    size_mm = np.array(shape[::-1]) * voxel_mm
    to_mm = np.diag([voxel_mm, voxel_mm, voxel_mm, 1.0])
    to_mm[:3, 3] = -size_mm / 2
    head_to_mm = _pose(rng, length, size_mm)
    axes = [
        np.float32(voxel_mm) * axis.astype(np.float32) + np.float32(to_mm[n, 3])
        for n, axis in enumerate(np.ogrid[: shape[0], : shape[1], : shape[2]][::-1])
    ]

    grey, bone = _surroundings(draw, axes, shape, voxel_mm, length, head_to_mm[:3, 3])
    head = Head(sizes, draw, max(voxel_mm / length, 1 / 125)) if with_head else None
    if head:
        to_canvas = np.linalg.inv(head_to_mm @ head.canvas.index_to_head) @ to_mm @ _REVERSE
        canvas = head.canvas
        tissue, echo, skull, cover = (
            resample(layer, to_canvas, *shape)
            for layer in (canvas.grey * canvas.cover, canvas.echo, canvas.bone, canvas.cover)
        )
        gloss = 0.0 if draw.odd(0.4) else draw(0.35, 0.7, 0.1, 0.9)
        haze = np.float32(draw(0.05, 0.25, -0.2, 0.3)) * ((head_to_mm[1, 3] - axes[1]) / np.float32(0.3 * length)).clip(
            0, 1
        )
        inner = tissue + _facing(echo, max(round(length / 50 / voxel_mm), 1), gloss)
        grey = grey * (1 - cover) + inner + haze * (cover * np.float32(0.7) - inner) * 2
        uneven = np.exp(np.float32(draw(0.0, 0.12, 0, 0.4)) * coarse_noise(rng, shape, 0.35 * length / voxel_mm))
        grey *= 1 + cover * (uneven - 1)
        shine = draw(0.0, 0.4) if draw.odd(0.15) else draw(0.85, 1.15, 0.6, 1.15)
        grey = np.maximum(grey, np.float32(shine) * _facing(skull, max(round(length / 18 / voxel_mm), 2), gloss * 0.6))
        bone = np.maximum(bone * (1 - cover), skull)

    apex_mm = size_mm[1] / 2 + max(draw(25, 60), 0.45 * length)
    loss = 0.0 if draw.odd(0.4) else draw(1.8, 4.2, 0.5, 5.5) * voxel_mm / length
    light = _transmission(bone, np.float32(loss), np.float32((apex_mm - size_mm[1] / 2) / voxel_mm))
    light *= np.exp(np.float32(draw(-0.3, 0.35)) * axes[1] / np.float32(length)) * np.float32(
        np.exp(loss * length / voxel_mm * 0.04)
    )
    fan = np.ones(shape, bool) if draw.odd(0.4) else _fan(draw, axes, apex_mm, size_mm, length)
    voxels = _speckled(draw, grey * light, voxel_mm, length) * fan

    seen, annotation = Volume(light * fan, to_mm), Annotation()
    for key, boxes in head.annotation.items() if head else ():
        placed = [box.moved(head_to_mm) for box in boxes]
        annotation[key] = [box for box in placed if key == "head" or seen.sample(box.calipers).min() > _SEEN]
    return FetalScan(Volume(voxels, to_mm), annotation, weeks, head.outline.perimeter * length if head else 0.0)


def _pose(rng: np.random.Generator, length: float, size_mm: Array) -> Matrix:
    """Any pose, but more often from the side, as sonographers prefer."""
    turn = Rotation.from_quat(rng.normal(size=4))
    if rng.random() < 0.5:
        sideways = Rotation.from_euler("zy", [rng.choice([-90, 90]), rng.uniform(0, 360)], degrees=True)
        turn = Rotation.from_rotvec(rng.normal(0, 0.25, 3)) * sideways
    matrix = np.eye(4)
    matrix[:3, :3] = turn.as_matrix() * length
    spare_mm = np.minimum(np.maximum(size_mm - 1.1 * length, 0) / 2, 0.35 * length)
    matrix[:3, 3] = rng.uniform(-1, 1, 3) * spare_mm
    return matrix


def _surroundings(
    draw: Variety, axes: list[Array], shape: tuple[int, ...], voxel_mm: float, length: float, centre: Array
) -> tuple[Array, Array]:
    """Abdominal wall, womb, placenta, fluid, limbs and a trunk. Returns their grey and their bone."""
    rng = draw.rng
    broad = coarse_noise(rng, shape, length * draw(0.4, 0.9) / voxel_mm)
    layers = coarse_noise(
        rng,
        shape,
        np.array([9, 2.2, 9]) * draw(0.7, 1.6, 0.4, 3) / voxel_mm if not draw.odd(0.4) else draw(2, 12) / voxel_mm,
    )
    grey = np.float32(draw(0.3, 0.55, 0.05, 0.55)) * (
        1 + np.float32(draw(0.1, 0.25, 0, 0.45)) * layers + np.float32(draw(0.1, 0.25, 0, 0.3)) * broad
    )
    bone = np.zeros(shape, np.float32)
    if draw.odd(0.35):
        return grey, bone
    offsets = [axis - np.float32(c) for axis, c in zip(axes, centre + rng.normal(0, 0.2 * length, 3), strict=True)]
    sac = ellipsoid_distance(offsets, length * rng.uniform(0.45, 1.1, 3)) + np.float32(0.09 * length) * broad
    grey += (np.float32(0.5) - sac / np.float32(2)).clip(0, 1) * (np.float32(draw(0.01, 0.08)) - grey)
    for _ in range(rng.integers(0, 4)):
        away = rng.normal(size=3)
        place, radii = (
            centre + away / np.linalg.norm(away) * length * rng.uniform(0.65, 1),
            length * rng.uniform(0.08, 0.4, 3),
        )
        limb = ellipsoid_distance([axis - np.float32(c) for axis, c in zip(axes, place, strict=True)], radii)
        grey = np.where(limb < 0, np.float32(draw(0.15, 0.5)) * (1 + np.float32(0.3) * layers), grey)
        ribs = (np.abs(limb + np.float32(0.05 * length)) < 0.018 * length) & (layers > draw(-1.5, 1))
        grey[ribs], bone[ribs] = 0.85, 0.7
    return grey, bone


def _facing(layer: Array, reach: int, gloss: float) -> Array:
    """A surface that runs along the beam looks the same a little nearer and farther, and so fades."""
    if not gloss:
        return layer
    along = np.minimum(np.roll(layer, reach, axis=1), np.roll(layer, -reach, axis=1))
    return layer - np.float32(gloss) * np.minimum(along, layer)


def _fan(draw: Variety, axes: list[Array], apex_mm: float, size_mm: Array, length: float) -> Array:
    x, y, z = axes[0], axes[1] + np.float32(apex_mm), axes[2]
    spread = [length * draw(0.78, 1.1, 0.55, 1.1) / apex_mm for _ in range(2)]
    radius = np.sqrt(x * x + y * y + z * z)
    return (
        (np.abs(x) < spread[0] * y) & (np.abs(z) < spread[1] * y) & (radius < apex_mm + size_mm[1] / 2 + 0.1 * length)
    )


def _speckled(draw: Variety, grey: Array, voxel_mm: float, length: float) -> Array:
    rng, scale = draw.rng, (length / 65) ** 0.5
    axial = draw(0.2, 0.35) * scale * (draw(1.5, 5) if draw.odd(0.3) else 1)
    pulse = axial * np.array([draw(1.4, 2.3, 1, 2.5), 1, draw(1.2, 1.8, 1, 2)]).clip(0, 1.7 * scale / axial) / voxel_mm
    grey = ndimage.gaussian_filter(grey, pulse, truncate=2.5)
    grain = ndimage.gaussian_filter(
        rng.standard_normal(grey.shape, np.float32), np.minimum(pulse, draw(0.4, 1.4)), truncate=2
    )
    grain *= np.float32(draw(0.1, 0.24, 0.0, 0.42) / grain[::3, ::3, ::3].std())
    grey = (grey + (grey + np.float32(0.06)) * grain).clip(0, 1)
    curve = (np.linspace(0, 1, 1024) ** draw(0.9, 1.4, 0.6, 1.5) * 255).astype(np.uint8)
    return curve[(grey * 1023).astype(np.int16)]


@kernel
def _transmission(bone: Array, loss: np.float32, apex: np.float32) -> Array:
    """The share of the beam that reaches each voxel, along rays from `apex` voxels above the top's centre."""
    nz, ny, nx = bone.shape
    light = np.ones_like(bone)
    for y in range(1, ny):
        shrink = (apex + y - 1) / (apex + y)
        for z in range(nz):
            source_z = min((z - nz / 2) * shrink + nz / 2, nz - 1.001)
            k, fz = int(source_z), source_z - int(source_z)
            for x in range(nx):
                source_x = min((x - nx / 2) * shrink + nx / 2, nx - 1.001)
                i, fx = int(source_x), source_x - int(source_x)
                near = light[k, y - 1, i] * (1 - fx) + light[k, y - 1, i + 1] * fx
                far = light[k + 1, y - 1, i] * (1 - fx) + light[k + 1, y - 1, i + 1] * fx
                light[z, y, x] = (near + fz * (far - near)) * (1 - loss * bone[z, y - 1, x])
    return light
