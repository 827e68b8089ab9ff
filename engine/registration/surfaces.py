"""The bone surface of a CT: from a mesh, a label map or unsegmented Hounsfield units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array, cell_numbers, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.plan import BoneRun, CtPlan
from sonostream.engine.volume.dense import Volume

BONE_HU = 200.0
FEWEST_POINTS = 100
MAX_POINTS = 600_000
_AMPLE_POINTS = 150_000  # A surface that is larger gets a coarser lattice, which has no use for more.
_SPACINGS_MM = (0.9, 1.5)
_RAY_CELL_MM = 4.0
_TOO_THIN = "The CT's bone is too thin to have a surface."
_FINEST_VOXEL_MM = 0.8
_MOST_VOXELS = 40e6
_SPECK_MM3 = 300


class NotHounsfieldError(SonostreamError):
    """A volume was taken for a CT, but its values put no bone above the threshold, or nothing else below it."""


@dataclass(frozen=True)
class Surface:
    """Points spread evenly over a CT's bone.

    points: (n, 3) RAS millimetres. normals: (n, 3), of unit length.
    bones: which runs of the points belong to which bone, if the CT names its bones.
    rest: the bone that a label or a region left out. It is not registered, but can expose a wrong level.
    """

    points: Array
    normals: Array
    bones: tuple[BoneRun, ...] = ()
    rest: "Surface | None" = None

    @classmethod
    def of_bones(cls, bones: Mapping[str, "Surface"]) -> "Surface":
        """The surfaces of named bones, as one."""
        return cls(
            points=np.concatenate([bone.points for bone in bones.values()]),
            normals=np.concatenate([bone.normals for bone in bones.values()]),
            bones=tuple(BoneRun(name, len(bone.points)) for name, bone in bones.items()),
        )

    @classmethod
    def from_rows(cls, rows: Array, plan: CtPlan) -> "Surface":
        """The surface whose `rows` and `plan` these are."""
        chosen, others = np.split(rows.astype(float), [len(rows) - plan.rest_count])
        rest = cls(others[:, :3], others[:, 3:], tuple(plan.rest)) if plan.rest else None
        return cls(chosen[:, :3], chosen[:, 3:], tuple(plan.bones), rest)

    def rows(self) -> Array:
        """(n, 6) float32: each point and its normal, with those of `rest` last."""
        own = np.hstack([self.points, self.normals]).astype(np.float32)
        return np.vstack([own, self.rest.rows()]) if self.rest else own

    def plan(self, each_bone: bool = False, target_mm: Sequence[float] | None = None) -> CtPlan:
        """How `rows` divides into bones, with what is wanted of them."""
        rest = []
        if self.rest:
            rest = [BoneRun(name, len(bone.points)) for name, bone in self.rest.by_bone().items()]
        target = None if target_mm is None else (float(target_mm[0]), float(target_mm[1]), float(target_mm[2]))
        return CtPlan(bones=list(self.bones), rest=rest, each_bone=each_bone, target_mm=target)

    def by_bone(self) -> dict[str, "Surface"]:
        """Each bone's own surface. A CT that names no bones has one, whose name is empty."""
        bones = {}
        first = 0
        for run in self.bones or [BoneRun("", len(self.points))]:
            own = slice(first, first + run.count)
            bones[run.name] = Surface(self.points[own], self.normals[own])
            first += run.count
        return bones

    def where(self, keep: Array) -> "Surface":
        """The points that a mask or an array of indices picks, without their bones' names."""
        return Surface(self.points[keep], self.normals[keep])

    def within(self, corner: Array, opposite: Array) -> "Surface":
        """The bone between two opposite corners of a box. What lies outside joins `rest`."""
        low = np.minimum(corner, opposite)
        high = np.maximum(corner, opposite)
        inside = {}
        outside = self.rest.by_bone() if self.rest else {}
        for name, bone in self.by_bone().items():
            is_inside = np.all((bone.points >= low) & (bone.points <= high), axis=1)
            if is_inside.any():
                inside[name] = bone.where(is_inside)
            if not is_inside.all():
                outside[f"{name} outside the region".strip()] = bone.where(~is_inside)
        if sum(len(bone.points) for bone in inside.values()) < FEWEST_POINTS:
            spans = zip("RAS", self.points.min(axis=0), self.points.max(axis=0), strict=True)
            extent = ", ".join(f"{axis} {first:.0f} to {last:.0f}" for axis, first, last in spans)
            raise SonostreamError(f"The region holds no bone. The CT's bone spans {extent} mm.")
        return replace(Surface.of_bones(inside), rest=Surface.of_bones(outside) if outside else None)


def from_mesh(mesh: Mesh) -> Surface:
    """The surface of a mesh with faces."""
    if not len(mesh.faces):
        raise SonostreamError("The CT is a point cloud. Give a mesh with faces, a label map or the CT itself.")
    size_mm = np.ptp(mesh.vertices, axis=0).max()
    area_mm2 = mesh.area_mm2
    if not (5 < size_mm < 2500 and area_mm2 > 20):
        raise SonostreamError(f"The CT's bone is {size_mm:.3g} units long. It must be in millimetres.")
    spacing_mm = np.clip(np.sqrt(1.6 * area_mm2 / _AMPLE_POINTS), *_SPACINGS_MM)
    spacing_mm = max(spacing_mm, np.sqrt(1.6 * area_mm2 / MAX_POINTS))
    rng = np.random.default_rng(0)
    surface = Surface(*mesh.sampled(int(3 * area_mm2 / spacing_mm**2), rng))
    return surface.where(_one_at_random_per_cell(surface.points, spacing_mm, rng)[:MAX_POINTS])


def _one_at_random_per_cell(points: Array, cell_mm: float, rng: np.random.Generator) -> Array:
    """The indices of one point in each cube of a lattice."""
    cells = cell_numbers(points, cell_mm)
    shuffled = rng.permutation(len(points))
    chosen = np.empty(cells.max() + 1, int)
    chosen[cells[shuffled]] = shuffled
    return chosen


def is_label_map(volume: Volume) -> bool:
    """Whether a volume holds labels. They are told from a CT by their few, whole, non-negative values."""
    some = volume.voxels[::2, ::2, ::2]
    if len(np.unique(some[len(some) // 2])) > 200:  # A CT shows that in one slice.
        return False
    values = np.unique(some)
    few = len(values) <= 2 or (len(values) <= 200 and values[-1] <= 255 and (values % 1 == 0).all())
    return bool(few and values[0] >= 0)


def from_volume(volume: Volume, threshold_hu: float | None = None) -> Surface:
    """The surface of all of a label map's labels, or of the bone in a CT. A threshold makes it count as a CT."""
    if threshold_hu is None and is_label_map(volume):
        return _level_surface(_smoothed(volume, volume.voxels > 0), 0.5)
    return _from_hounsfield(volume, BONE_HU if threshold_hu is None else threshold_hu)


def mask_mesh(volume: Volume, mask: Array) -> Mesh:
    """The smoothed mesh round some of a volume's voxels."""
    smooth = _smoothed(volume, mask)
    return Mesh.from_level(smooth.voxels, 0.5, smooth.voxel_to_reference)


def _coarsened(volume: Volume, lowest: float, highest: float) -> Volume:
    """Float voxels between two values, no finer than ultrasound can use and few enough to work on."""
    voxel_mm = _FINEST_VOXEL_MM
    steps = np.maximum(np.rint(voxel_mm / volume.spacing_mm), 1).astype(int)
    while volume.voxels.size / steps.prod() > _MOST_VOXELS:
        voxel_mm *= 1.1
        steps = np.maximum(np.rint(voxel_mm / volume.spacing_mm), 1).astype(int)
    nz, ny, nx = np.array(volume.voxels.shape) // steps[::-1]
    sx, sy, sz = steps
    coarse = np.empty((nz, ny, nx), np.float32)
    for z in range(nz):
        slab = volume.voxels[z * sz : (z + 1) * sz, : ny * sy, : nx * sx].astype(np.float32)
        slab = np.clip(np.nan_to_num(slab, copy=False), lowest, highest)
        coarse[z] = slab.reshape(sz, ny, sy, nx, sx).mean(axis=(0, 2, 4))
    to_fine = np.diag([*steps, 1.0])
    to_fine[:3, 3] = (steps - 1) / 2
    return Volume(coarse, volume.voxel_to_reference @ to_fine)


def _level_surface(volume: Volume, level: float) -> Surface:
    """The surface at a level, without the caps where the volume's own edge cuts a bone."""
    if not volume.voxels.max() > level:
        raise SonostreamError(_TOO_THIN)
    surface = from_mesh(Mesh.from_level(volume.voxels, level, volume.voxel_to_reference))
    indices = transform_points(np.linalg.inv(volume.voxel_to_reference), surface.points)
    return surface.where(((indices > 0) & (indices < np.array(volume.voxels.shape[::-1]) - 1)).all(axis=1))


def _smoothed(volume: Volume, mask: Array) -> Volume:
    if not mask.any():
        raise SonostreamError("The label map is empty.")
    coarse = _coarsened(Volume(mask, volume.voxel_to_reference).around(mask, 8.0), 0, 1)
    smooth = ndimage.gaussian_filter(coarse.voxels, 0.7)
    if not smooth.max(initial=0) > 0.5:
        raise SonostreamError(_TOO_THIN)
    return Volume(smooth, coarse.voxel_to_reference)


def _from_hounsfield(volume: Volume, threshold_hu: float) -> Surface:
    ct = _coarsened(_around_bone(volume, threshold_hu), threshold_hu - 250, threshold_hu + 1500)
    ndimage.gaussian_filter(ct.voxels, 0.6 / ct.spacing_mm[::-1], output=ct.voxels)
    _remove_specks(ct, threshold_hu)
    return _at_half_height(_reachable(_level_surface(ct, threshold_hu), ct, threshold_hu), ct)


def _around_bone(volume: Volume, threshold_hu: float) -> Volume:
    some = volume.voxels[::4, ::4, ::4]
    # Some exports add 1024, which puts all of the soft tissue above any threshold for bone.
    shifted = (
        threshold_hu < 900 and some.min() >= 0 and np.mean((some > 900) & (some < 1150)) > 0.5 * np.mean(some > 200)
    )
    by_slice = np.fmax.reduce(volume.voxels, axis=(1, 2)) > threshold_hu
    if shifted or not by_slice.any():
        raise NotHounsfieldError(
            f"Bone is taken to lie above {threshold_hu:g} HU, but the CT's values, {volume.voxels.min():g} to "
            f"{volume.voxels.max():g}, do not look like Hounsfield units."
        )
    # A mask of every voxel would take half as much memory again as the CT, so each axis is cropped by a broadcast one.
    volume = volume.around(np.broadcast_to(by_slice[:, None, None], volume.voxels.shape), 10.0)
    footprint = np.fmax.reduce(volume.voxels, axis=0) > threshold_hu
    return volume.around(np.broadcast_to(footprint, volume.voxels.shape), 10.0)


def _remove_specks(ct: Volume, threshold_hu: float) -> None:
    dense = ct.voxels > threshold_hu
    piece = ndimage.label(dense)[0][dense]
    is_speck = np.bincount(piece) * np.prod(ct.spacing_mm) < _SPECK_MM3
    ct.voxels[dense] = np.where(is_speck[piece], threshold_hu - 100, ct.voxels[dense])


def _reachable(surface: Surface, ct: Volume, threshold_hu: float) -> Surface:
    """The surface without the cortex's inner side. Points that are close and face the same way share one verdict."""
    axis = np.abs(surface.normals).argmax(axis=1)
    facing = 2 * axis + (surface.normals[np.arange(len(axis)), axis] > 0)
    keys = 6 * cell_numbers(surface.points, _RAY_CELL_MM) + facing
    _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
    return surface.where(~_is_hidden(surface.where(firsts), ct, threshold_hu)[group])


def _is_hidden(surface: Surface, ct: Volume, threshold_hu: float) -> Array:
    """Whether no ray from each point gets clear of bone, so that no probe could see it."""
    sideways = np.cross(surface.normals, [0.31, 0.53, 0.79])
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True) + 1e-9
    upways = np.cross(surface.normals, sideways)
    to_voxels = np.linalg.inv(ct.voxel_to_reference)
    starts = transform_points(to_voxels, surface.points)
    is_bone = ct.voxels > threshold_hu
    is_hidden = np.ones(len(surface.points), bool)
    for lean in (0 * sideways, sideways, -sideways, upways, -upways):
        rays = surface.normals + 0.6 * lean
        rays_in_voxels = rays @ to_voxels[:3, :3].T
        clear = np.flatnonzero(is_hidden)
        for distance_mm in np.arange(2.0, 45.0, max(1.0, ct.spacing_mm.min() * 0.7)):
            if distance_mm < 2 * ct.spacing_mm.max():  # Here the nearest voxel could be the surface's own.
                is_blocked = ct.sample(surface.points[clear] + distance_mm * rays[clear]) > threshold_hu
            else:
                nearest = (starts[clear] + distance_mm * rays_in_voxels[clear] + 0.5).astype(int)
                is_blocked = is_bone.take(np.ravel_multi_index(tuple(nearest.T[::-1]), is_bone.shape, mode="clip"))
            clear = clear[~is_blocked]
        is_hidden[clear] = False
    return is_hidden


def _at_half_height(surface: Surface, ct: Volume) -> Surface:
    """The surface moved in to halfway between the tissue and the cortex. A low threshold lies outside the edge."""
    depths_mm = np.linspace(-1.2, 1.8, 11) * max(float(ct.spacing_mm.mean()), 1.2)
    profiles = np.column_stack([ct.sample(surface.points - depth_mm * surface.normals) for depth_mm in depths_mm])
    half = (profiles[:, 0] + profiles.max(axis=1)) / 2
    after = np.maximum((profiles >= half[:, None]).argmax(axis=1), 1)
    rows = np.arange(len(profiles))
    low = profiles[rows, after - 1]
    high = profiles[rows, after]
    inward_mm = depths_mm[after] - np.clip((high - half) / (high - low + 1e-6), 0, 1) * (depths_mm[1] - depths_mm[0])
    return Surface(surface.points - inward_mm[:, None] * surface.normals, surface.normals)
