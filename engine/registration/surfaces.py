"""The bone surface of a CT: from a mesh, a label map or unsegmented Hounsfield units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array, one_per_cell
from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.plan import BoneRun, CtPlan
from sonostream.engine.volume.dense import Volume

BONE_HU = 200.0
FEWEST_POINTS = 100
MAX_POINTS = 600_000
_SPACING_MM = 0.9
_TOO_THIN = "The CT's bone is too thin to have a surface."
_FINEST_VOXEL_MM = 0.8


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
    if not len(mesh.faces):
        raise SonostreamError("The CT is a point cloud. Give a mesh with faces, a label map or the CT itself.")
    size_mm, area = np.ptp(mesh.vertices, axis=0).max(), mesh.area_mm2
    if not (5 < size_mm < 2500 and area > 20):
        raise SonostreamError(f"The CT's bone is {size_mm:.3g} units long. It must be in millimetres.")
    spacing_mm = max(_SPACING_MM, np.sqrt(1.6 * area / MAX_POINTS))
    rng = np.random.default_rng(0)
    surface = Surface(*mesh.sampled(int(3 * area / spacing_mm**2), rng))
    surface = surface.where(rng.permutation(len(surface.points)))
    return surface.where(one_per_cell(surface.points, spacing_mm)[:MAX_POINTS])


def is_label_map(volume: Volume) -> bool:
    """A label map is told from a CT by its few, whole, non-negative values."""
    values = np.unique(volume.voxels[::2, ::2, ::2])
    few = len(values) <= 2 or (len(values) <= 200 and values[-1] <= 255 and (values % 1 == 0).all())
    return bool(few and values[0] >= 0)


def from_volume(volume: Volume, labels: list[int] | None = None, threshold_hu: float | None = None) -> Surface:
    if labels:
        if missing := [label for label in labels if not (volume.voxels == label).any()]:
            present = ", ".join(f"{value:g}" for value in np.unique(volume.voxels)[1:40])
            raise SonostreamError(f"The CT has no label {missing[0]}. It holds {present}.")
        return _from_mask(volume, np.isin(volume.voxels, labels))
    if threshold_hu is None and is_label_map(volume):
        return _from_mask(volume, volume.voxels > 0)
    return _from_hounsfield(volume, BONE_HU if threshold_hu is None else threshold_hu)


def _coarsened(volume: Volume, voxels: Array) -> Volume:
    """Float voxels no finer than ultrasound can use."""
    steps = np.maximum(np.rint(_FINEST_VOXEL_MM / volume.spacing_mm), 1).astype(int)
    nz, ny, nx = np.array(voxels.shape) // steps[::-1]
    sx, sy, sz = steps
    blocks = voxels[: nz * sz, : ny * sy, : nx * sx].reshape(nz, sz, ny, sy, nx, sx)
    to_fine = np.diag([*steps, 1.0])
    to_fine[:3, 3] = (steps - 1) / 2
    return Volume(blocks.mean(axis=(1, 3, 5), dtype=np.float32), volume.voxel_to_reference @ to_fine)


def _level_surface(volume: Volume, level: float) -> Surface:
    """Without the caps where the volume's own edge cuts a bone."""
    if not volume.voxels.max() > level:
        raise SonostreamError(_TOO_THIN)
    surface = from_mesh(Mesh.from_level(volume.voxels, level, volume.voxel_to_reference))
    indices = (surface.points - volume.voxel_to_reference[:3, 3]) @ np.linalg.inv(volume.voxel_to_reference[:3, :3]).T
    return surface.where(((indices > 0) & (indices < np.array(volume.voxels.shape[::-1]) - 1)).all(axis=1))


def mask_mesh(volume: Volume, mask: Array) -> Mesh:
    smooth = _smoothed(volume, mask)
    return Mesh.from_level(smooth.voxels, 0.5, smooth.voxel_to_reference)


def _from_mask(volume: Volume, mask: Array) -> Surface:
    return _level_surface(_smoothed(volume, mask), 0.5)


def _smoothed(volume: Volume, mask: Array) -> Volume:
    if not mask.any():
        raise SonostreamError("The label map is empty.")
    cropped = Volume(mask, volume.voxel_to_reference).around(mask, 8.0)
    coarse = _coarsened(cropped, cropped.voxels)
    smooth = ndimage.gaussian_filter(coarse.voxels, 0.7)
    if not smooth.max() > 0.5:
        raise SonostreamError(_TOO_THIN)
    return Volume(smooth, coarse.voxel_to_reference)


def _from_hounsfield(volume: Volume, threshold_hu: float) -> Surface:
    dense = volume.voxels > threshold_hu
    some = volume.voxels[::2, ::2, ::2]
    # Some exports add 1024, which puts all of the soft tissue above any threshold for bone.
    shifted = (
        threshold_hu < 900 and some.min() >= 0 and np.mean((some > 900) & (some < 1150)) > 0.5 * np.mean(some > 200)
    )
    if shifted or not dense.any():
        raise SonostreamError(
            f"Bone is taken to lie above {threshold_hu:g} HU, but the CT's values, {volume.voxels.min():g} to "
            f"{volume.voxels.max():g}, do not look like Hounsfield units. Give --threshold, or --label for a label map."
        )
    cropped = volume.around(dense, 10.0)
    ct = _coarsened(cropped, np.clip(np.nan_to_num(cropped.voxels), threshold_hu - 250, threshold_hu + 1500))
    ct = Volume(ndimage.gaussian_filter(ct.voxels, 0.6 / ct.spacing_mm[::-1]), ct.voxel_to_reference)
    pieces, _ = ndimage.label(ct.voxels > threshold_hu)
    specks = np.bincount(pieces.ravel()) * np.prod(ct.spacing_mm) < 300
    ct.voxels[specks[pieces] & (pieces > 0)] = threshold_hu - 100
    return _at_half_height(_reachable(_level_surface(ct, threshold_hu), ct, threshold_hu), ct)


def _reachable(surface: Surface, ct: Volume, threshold_hu: float) -> Surface:
    """Drops the cortex's inner side: no ray from it gets clear of bone, so no probe could see it."""
    sideways = np.cross(surface.normals, [0.31, 0.53, 0.79])
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True) + 1e-9
    upways = np.cross(surface.normals, sideways)
    hidden = np.arange(len(surface.points))
    for lean in (0 * sideways, sideways, -sideways, upways, -upways):
        rays, clear = surface.normals + 0.6 * lean, hidden
        for distance_mm in np.arange(2.0, 45.0, max(1.0, ct.spacing_mm.min() * 0.7)):
            clear = clear[ct.sample(surface.points[clear] + distance_mm * rays[clear]) <= threshold_hu]
        hidden = np.setdiff1d(hidden, clear, assume_unique=True)
    return surface.where(np.setdiff1d(np.arange(len(surface.points)), hidden, assume_unique=True))


def _at_half_height(surface: Surface, ct: Volume) -> Surface:
    """A low threshold lies outside a blurred edge. Move in to halfway between the tissue and the cortex."""
    depths_mm = np.linspace(-1.2, 1.8, 11) * max(float(ct.spacing_mm.mean()), 1.2)
    profiles = ct.sample(surface.points[:, None] - depths_mm[:, None] * surface.normals[:, None])
    half = (profiles[:, 0] + profiles.max(axis=1)) / 2
    after = np.maximum((profiles >= half[:, None]).argmax(axis=1), 1)
    low, high = (np.take_along_axis(profiles, (after - back)[:, None], axis=1)[:, 0] for back in (1, 0))
    inward_mm = depths_mm[after] - np.clip((high - half) / (high - low + 1e-6), 0, 1) * (depths_mm[1] - depths_mm[0])
    return Surface(surface.points - inward_mm[:, None] * surface.normals, surface.normals)
