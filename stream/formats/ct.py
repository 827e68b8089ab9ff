"""The two sides of a registration, from files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.surfaces import Surface, from_mesh, from_volume
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats import meshes
from sonostream.stream.formats.volumes import read_volume


def read_shape(path: str | Path) -> Mesh | Volume:
    return meshes.read_mesh(path) if Path(path).suffix.lower() in meshes.SUFFIXES else read_volume(path)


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
