"""Images a head, or none, inside its mother, through a fan. The beam runs along the volume's y."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD
from sonostream.engine.fetal.boxes import Annotation, Box
from sonostream.engine.fetal.sampling import resample
from sonostream.engine.volume.dense import Volume
from sonostream.simulators.fetal.canvas import Triple, coarse_noise
from sonostream.simulators.fetal.head import MAY_BE_ABSENT, Head
from sonostream.simulators.fetal.imaging import displayed, specular, transmission
from sonostream.simulators.fetal.proportions import Sizes, Variety
from sonostream.simulators.fetal.surroundings import Field, surroundings

_REVERSE = np.eye(4)[[2, 1, 0, 3]]  # Between (z, y, x) and (x, y, z) indices.
_LEAST_LIGHT = 0.3  # An anatomy that gets less of the beam than this is hidden.
_MOST_VEILED = 0.72
_FINEST_STEP = 1 / 125  # Of the head's canvas, in head lengths.
_SIDE_ON_SHARE = 0.6
_BLACK_AROUND_SHARE = 0.2  # Of stripped heads.


@dataclass(frozen=True)
class FetalScan:
    """A simulated volume and its truth.

    annotation: the true boxes, with none for an anatomy that is missing or hidden. It is empty if there is no head.
    outlines: for each standard plane, (n, 3) points around the skull's outer edge.
    """

    volume: Volume
    annotation: Annotation
    weeks: float
    circumference_mm: float
    outlines: dict[str, Array]


@dataclass(frozen=True)
class _Veil:
    """Echoes that ring in the near bone, and hide the near side of the brain behind an even haze."""

    strength: float
    centre_depth_mm: float
    head_mm: float

    def share(self, depth_mm: Array) -> Array:
        """How much of the tissue's echo the haze replaces at each depth."""
        height = (self.centre_depth_mm - depth_mm) / self.head_mm
        return np.asarray(self.strength * ((height - 0.03) / 0.15).clip(0, 1), np.float32)


def simulate_scan(
    seed: int,
    weeks: float | None = None,
    shape: tuple[int, int, int] | None = (150, 200, 250),
    wild: bool = False,
    with_head: bool = True,
    atrium_mm: float | None = None,
    side_on: bool | None = None,
    turn_deg: Triple = (0, 0, 0),
    shift_mm: Triple = (0, 0, 0),
    absent: Collection[str] = (),
    stripped: bool = False,
) -> FetalScan:
    """Simulate one 3-D scan.

    shape: (z, y, x) voxels. None gives a smaller volume that just holds the head, for training.
    wild: vary the look far beyond life, and sometimes leave parts of the anatomy out.
    side_on: whether the beam comes from about the head's side, as sonographers prefer. By default it often does.
    turn_deg, shift_mm: move the head from where the seed puts it, by a rotation vector about its centre and a shift.
    absent: anatomies that never formed, of `MAY_BE_ABSENT`. The cerebellum takes the vermis with it, either takes the
        cisterna magna's front wall, and the corpus callosum takes the cavum.
    stripped: whether the head is compounded from many views and cut out along its skull.
    """
    if unknown := sorted(set(absent) - set(MAY_BE_ABSENT)):
        raise SonostreamError(f"A simulated head cannot lack {unknown[0]}. It can lack: {', '.join(MAY_BE_ABSENT)}.")
    rng = np.random.default_rng([seed, 35])
    draw = Variety(rng, wild)
    sizes = Sizes.random(rng, weeks or rng.uniform(13, 35))
    if atrium_mm:
        sizes = replace(sizes, atria=(atrium_mm, atrium_mm))
    head_mm = sizes.length
    field = _field(rng, head_mm, shape)
    if side_on is None:
        side_on = rng.random() < _SIDE_ON_SHARE
    head_to_mm = _pose(rng, head_mm, field, side_on)
    head_to_mm[:3, :3] = Rotation.from_rotvec(turn_deg, degrees=True).as_matrix() @ head_to_mm[:3, :3]
    head_to_mm[:3, 3] += shift_mm
    apex_mm = max(draw(25, 60), 0.45 * head_mm)  # Above the volume's top face.

    grey, bone = surroundings(draw, field, head_mm, head_to_mm[:3, 3])
    veil = _Veil(strength=draw(0.45, 0.9, wild=(-0.6, 0.85)), centre_depth_mm=head_to_mm[1, 3], head_mm=head_mm)
    if stripped and rng.random() < _BLACK_AROUND_SHARE:
        grey[:] = 0
        bone[:] = 0
    head = None
    if with_head:
        head = Head(sizes, draw, max(field.voxel_mm / head_mm, _FINEST_STEP), absent, stripped)
        grey, bone = _with_head(draw, field, head, head_to_mm, apex_mm, veil, grey=grey, bone=bone)
    light = _light(draw, field, bone, head_mm, apex_mm)
    fan = _fan(draw, field, head_mm, apex_mm)
    volume = Volume(displayed(draw, grey * light, field.voxel_mm, head_mm) * fan, field.voxel_to_mm)
    if head is None:
        return FetalScan(volume, annotation={}, weeks=sizes.weeks, circumference_mm=0.0, outlines={})
    return FetalScan(
        volume,
        annotation=_visible(head.annotation, head_to_mm, Volume(light * fan, field.voxel_to_mm), veil),
        weeks=sizes.weeks,
        circumference_mm=head.circumference * head_mm,
        outlines={plane: transform_points(head_to_mm, points) for plane, points in head.outlines.items()},
    )


def _field(rng: np.random.Generator, head_mm: float, shape: tuple[int, int, int] | None) -> Field:
    if shape:
        return Field(shape, max(head_mm * rng.uniform(1.2, 1.4) / min(shape), rng.uniform(0.35, 0.5)))
    voxel_mm = max(head_mm / rng.uniform(70, 90), rng.uniform(0.35, 0.7))
    room = rng.uniform(1.15, 1.5, 3)
    if rng.random() < 0.35:  # Young heads often lie in much larger volumes, so the edge must be no cue.
        room *= rng.uniform(1, 2.2)
    nz, ny, nx = np.minimum(head_mm * room / voxel_mm, 140).astype(int).tolist()
    return Field((nz, ny, nx), voxel_mm)


def _pose(rng: np.random.Generator, head_mm: float, field: Field, side_on: bool) -> Matrix:
    """Takes the head's frame, in head lengths, to the volume's millimetres."""
    turn = Rotation.from_quat(rng.normal(size=4))
    if side_on:
        sideways = Rotation.from_euler("zy", [rng.choice([-90, 90]), rng.uniform(0, 360)], degrees=True)
        turn = Rotation.from_rotvec(rng.normal(0, 0.22, 3)) * sideways
    spare_mm = np.clip((field.size_mm - 1.1 * head_mm) / 2, 0, 0.35 * head_mm)
    matrix = np.eye(4)
    matrix[:3, :3] = turn.as_matrix() * head_mm
    matrix[:3, 3] = rng.uniform(-1, 1, 3) * spare_mm
    return matrix


def _with_head(
    draw: Variety, field: Field, head: Head, head_to_mm: Matrix, apex_mm: float, veil: _Veil, grey: Array, bone: Array
) -> tuple[Array, Array]:
    """The surroundings' grey and bone, with the head in them as the beam sees it."""
    canvas = head.canvas
    head_voxels = float(np.linalg.norm(head_to_mm[:3, 0])) / field.voxel_mm
    to_canvas = np.linalg.inv(head_to_mm @ canvas.index_to_head) @ field.voxel_to_mm @ _REVERSE
    tissue, echo, skull, cover = (
        resample(layer, to_canvas, *field.shape)
        for layer in (canvas.grey * canvas.cover, canvas.echo, canvas.bone, canvas.cover)
    )
    apex = apex_mm / field.voxel_mm
    shine = skull
    if not draw.odd(0.4):
        dullest = draw(0.05, 0.25, wild=(0.05, 0.8))
        echo = specular(echo, max(round(head_voxels / 70), 1), apex, dullest, draw(1.0, 2.0))
        dullest = draw(0.15, 0.4, wild=(0.1, 0.9))
        shine = specular(skull, max(round(head_voxels / 30), 2), apex, dullest, draw(0.5, 1.0))

    inner = tissue + echo
    haze = np.float32(draw(0.1, 0.24, wild=(0.05, 0.45))) * cover
    inner += veil.share(field.positions_mm[1]) * (haze - inner)
    mottle_cells = np.array([0.06, 0.025, 0.06]) * head_voxels * draw(0.7, 1.4)
    if draw.odd(0.4):
        mottle_cells = np.full(3, 0.35 * head_voxels)
    mottle = np.float32(draw(0.2, 0.42, wild=(-0.15, 0.32))) * coarse_noise(draw.rng, field.shape, mottle_cells)
    grey = grey * (1 - cover) + inner * np.exp(mottle)
    brightness = draw(1.0, 1.35, wild=(0.6, 1.3))
    if draw.odd(0.15):
        brightness = draw(0, 0.4)
    if head.is_stripped:
        brightness = 0.0
    return np.maximum(grey, np.float32(brightness) * shine), np.maximum(bone * (1 - cover), skull)


def _light(draw: Variety, field: Field, bone: Array, head_mm: float, apex_mm: float) -> Array:
    """The gain at each voxel: what the bone lets through, and the operator's correction for depth."""
    loss = 0.0  # For each head length of bone.
    if not draw.odd(0.4):
        loss = draw(4.0, 8.0, wild=(0.5, 8.0))
    light = transmission(bone, loss * field.voxel_mm / head_mm, apex_mm / field.voxel_mm)
    depth = field.positions_mm[1] / np.float32(head_mm)
    # The gain makes up for one thickness of skull, and for a second beyond the head's centre.
    slope = draw(-0.25, 0.3) + 0.04 * loss
    light *= np.exp(np.float32(slope) * depth + np.float32(0.04 * loss))
    return light


def _fan(draw: Variety, field: Field, head_mm: float, apex_mm: float) -> Array:
    """Which voxels the probe sweeps."""
    if draw.odd(0.4):
        return np.ones(field.shape, bool)
    to_centre_mm = apex_mm + field.size_mm[1] / 2
    x, depth, z = field.offsets_mm(np.array([0, -to_centre_mm, 0]))
    spread_x, spread_z = (head_mm * draw(0.78, 1.1, wild=(0.55, 1.1)) / to_centre_mm for _ in range(2))
    deepest_mm = apex_mm + field.size_mm[1] + 0.1 * head_mm
    within_depth = x * x + depth * depth + z * z < deepest_mm**2
    return np.asarray((np.abs(x) < spread_x * depth) & (np.abs(z) < spread_z * depth) & within_depth)


def _visible(annotation: Annotation, head_to_mm: Matrix, light: Volume, veil: _Veil) -> Annotation:
    """The boxes in millimetres, without those that lie in shadow, behind the haze or outside the fan."""

    def shows(box: Box) -> bool:
        return bool(light.sample(box.calipers).min() > _LEAST_LIGHT and veil.share(box.centre[1]) < _MOST_VEILED)

    visible = Annotation()
    for key in ANATOMIES:
        boxes = [box.moved(head_to_mm) for box in annotation.get(key, [])]
        visible[key] = [box for box in boxes if key == HEAD or shows(box)]
    return visible
