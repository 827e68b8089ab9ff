"""Meshes and point clouds. A file is LPS unless its header says SPACE=RAS, as in 3D Slicer."""

from pathlib import Path

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.stream.formats.files.outputs import check_output, replacing

SUFFIXES = (".stl", ".ply", ".obj")
OUTPUT_SUFFIXES = (".stl", ".ply")
_TAG = b"SPACE=RAS"


def read_mesh(path: str | Path) -> Mesh:
    """A PLY file without faces gives a point cloud."""
    import trimesh

    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise SonostreamError(f"Cannot read {path}: a mesh ends in {', '.join(SUFFIXES)}.")
    with path.open("rb") as file:
        header = file.read(4096).split(b"end_header")[0]
        file.seek(0)
        try:
            scene = trimesh.load_scene(file, path.suffix.lower()[1:], process=False, skip_materials=True)
            loaded = scene.to_geometry()
            vertices = np.array(loaded.vertices, np.float64).reshape(-1, 3)
            faces = np.array(getattr(loaded, "faces", ()), np.int64).reshape(-1, 3)
        except Exception as error:  # trimesh's parsers raise whatever they run into.
            raise SonostreamError(f"Cannot read the mesh {path}: it is damaged or empty.") from error
    if len(vertices) < 3 or not np.isfinite(vertices).all() or not ((faces >= 0) & (faces < len(vertices))).all():
        raise SonostreamError(f"Cannot read the mesh {path}: it is damaged or empty.")
    return Mesh(vertices if _TAG in header else vertices * [-1, -1, 1], faces)


def write_mesh(path: str | Path, mesh: Mesh) -> None:
    import trimesh

    path = Path(path)
    suffix = check_output(path, OUTPUT_SUFFIXES if len(mesh.faces) else [".ply"])
    if suffix == ".stl":
        content = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(file_type="stl")
        content = (b"Sonostream " + _TAG).ljust(80) + content[80:]
    else:
        faces = mesh.faces
        shape = (
            trimesh.Trimesh(mesh.vertices, faces, process=False) if len(faces) else trimesh.PointCloud(mesh.vertices)
        )
        magic, encoding, _, rest = shape.export(file_type="ply").split(b"\n", 3)
        content = b"\n".join([magic, encoding, b"comment " + _TAG, rest])
    with replacing(path) as draft:
        draft.write_bytes(content)
