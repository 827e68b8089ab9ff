"""The two sides of a registration, from files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.surfaces import Surface, from_mesh, from_volume, is_label_map, mask_mesh
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.geometry import meshes
from sonostream.stream.formats.volumes.images import read_volume


def read_shape(path: str | Path) -> Mesh | Volume:
    return meshes.read_mesh(path) if Path(path).suffix.lower() in meshes.SUFFIXES else read_volume(path)


def read_bone_mesh(path: str | Path) -> Mesh:
    """A mesh, or the surface of a label map."""
    shape = read_shape(path)
    if isinstance(shape, Volume) and is_label_map(shape):
        return mask_mesh(shape, shape.voxels > 0)
    if isinstance(shape, Volume) or not len(shape.faces):
        raise SonostreamError(f"{path} is neither a mesh with faces nor a label map. Segment the bone first.")
    return shape


def read_ct(
    path: str | Path,
    labels: list[int] | None = None,
    region: Sequence[float] | None = None,
    threshold_hu: float | None = None,
) -> Surface:
    """The bone surface of a mesh, a label map or a CT. region: two opposite corners, as six RAS numbers."""
    shape = read_shape(path)
    if isinstance(shape, Mesh) and (labels or threshold_hu is not None):
        raise SonostreamError(f"{path} is a mesh, which has no labels or Hounsfield units.")
    surface = from_mesh(shape) if isinstance(shape, Mesh) else from_volume(shape, labels, threshold_hu)
    return surface if region is None else surface.within(*np.reshape(region, (2, 3)))
