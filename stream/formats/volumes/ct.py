"""The two sides of a registration, from files."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import one_per_cell
from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.surfaces import MAX_POINTS, Surface, from_mesh, from_volume, mask_mesh
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.geometry import meshes
from sonostream.stream.formats.volumes.bones import Bone, Label, bone_files, read_bones_or_ct, read_ct_image
from sonostream.stream.formats.volumes.images import only_volume
from sonostream.stream.formats.volumes.masks import Mask, merged
from sonostream.stream.formats.volumes.named_surfaces import named_surface

_HIDDEN_SHARE = 0.9


def read_shape(path: str | Path) -> Mesh | Volume:
    """Read a mesh, a point cloud, the points of a markups file, or one volume."""
    path = Path(path)
    if path.name.lower().endswith(".mrk.json"):
        from sonostream.stream.formats.geometry.markups import read_points

        return Mesh(read_points(path))
    if meshes.is_mesh_file(path):
        return meshes.read_mesh(path)
    return only_volume(read_ct_image(path), path)


def read_bone_mesh(path: str | Path) -> Mesh:
    """Read a segmented CT as one mesh."""
    bones = read_bones_or_ct(Path(path))
    if not isinstance(bones, Volume):
        parts = [mask_mesh(mask.volume, mask.inside) for mask in _merged_masks(bones)]
        mesh = _joined(parts + _meshes(bones))
        if len(mesh.faces):
            return mesh
    raise SonostreamError(f"{path} is neither a mesh with faces nor a label map. Segment the bone first.")


def read_ct(
    path: str | Path,
    labels: Sequence[Label] | None = None,
    region: Sequence[float] | None = None,
    threshold_hu: float | None = None,
) -> Surface:
    """Read the bone surface of a mesh, a label map, a segmentation, a folder of masks or meshes, or a CT.

    labels: the numbers or names of the bones to use. By default, all. The others are kept as its `rest`.
    region: two opposite corners of the box to keep, as six RAS numbers.
    threshold_hu: where bone begins. It makes a volume count as an unsegmented CT, unless labels are given.
    """
    path = Path(path)
    if threshold_hu is not None and meshes.is_mesh_file(path):
        raise SonostreamError(f"{path} is a mesh, which has no labels or Hounsfield units.")
    if threshold_hu is not None and not labels:
        if bone_files(path):
            raise SonostreamError(f"{path} holds masks or meshes, which have no Hounsfield units.")
        surface = from_volume(only_volume(read_ct_image(path), path), threshold_hu=threshold_hu)
    else:
        content = read_bones_or_ct(path, labels or ())
        if isinstance(content, Volume):
            surface = from_volume(content)
        else:
            if not labels:
                _refuse_hidden(content, path)
            surface = named_surface(path, content, by_label=bool(labels), surface_of=bone_surface)
    if region is None:
        return surface
    corner, opposite = np.reshape(region, (2, 3))
    return surface.within(corner, opposite)


def bone_surface(bones: Sequence[Bone]) -> Surface:
    """The surface of one or more bones together. Where masks on one grid touch, there is none between them."""
    parts = [from_volume(mask.volume) for mask in _merged_masks(bones)]
    if own_meshes := _meshes(bones):
        parts.append(from_mesh(_joined(own_meshes)))
    surface = Surface(
        points=np.concatenate([part.points for part in parts]),
        normals=np.concatenate([part.normals for part in parts]),
    )
    cell_mm = 1.0
    while len(surface.points) > MAX_POINTS:
        cell_mm *= 1.25
        surface = surface.where(one_per_cell(surface.points, cell_mm))
    return surface


def _refuse_hidden(bones: list[Bone], path: Path) -> None:
    """A segment inside another, as a bone is inside its margin, would give way to the outer one's surface."""
    for inner, outer in itertools.permutations(bones, 2):
        if not (isinstance(inner.shape, Mask) and isinstance(outer.shape, Mask)):
            continue
        if inner.shape.shares_grid(outer.shape) and inner.shape.share_within(outer.shape) > _HIDDEN_SHARE:
            raise SonostreamError(
                f"The segments of {path} overlap: {inner.name!r} lies inside {outer.name!r}. "
                "Choose the bone by giving its name as the label."
            )


def _meshes(bones: Sequence[Bone]) -> list[Mesh]:
    return [bone.shape for bone in bones if isinstance(bone.shape, Mesh)]


def _merged_masks(bones: Sequence[Bone]) -> list[Mask]:
    """One mask for each grid."""
    grids: list[list[Mask]] = []
    for bone in bones:
        if isinstance(bone.shape, Mask):
            grid = next((grid for grid in grids if grid[0].shares_grid(bone.shape)), None)
            if grid is None:
                grids.append([bone.shape])
            else:
                grid.append(bone.shape)
    return [merged(grid) for grid in grids]


def _joined(parts: list[Mesh]) -> Mesh:
    faces = []
    vertex_count = 0
    for part in parts:
        faces.append(part.faces + vertex_count)
        vertex_count += len(part.vertices)
    return Mesh(np.concatenate([part.vertices for part in parts]), np.concatenate(faces))
