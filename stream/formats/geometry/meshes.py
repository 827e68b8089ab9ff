"""Meshes and point clouds. A file is LPS unless its header says SPACE=RAS, as in 3D Slicer."""

import io
import logging
import re
from os import PathLike
from pathlib import Path

import numpy as np

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import LPS_TO_RAS, Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.stream.formats.files.outputs import check_output, write_files
from sonostream.stream.formats.files.parsing import CUT_OFF, parsing
from sonostream.stream.formats.geometry.vtk_legacy import parse_vtk
from sonostream.stream.formats.geometry.vtk_xml import parse_vtp

SUFFIXES = (".stl", ".ply", ".obj", ".vtk", ".vtp")
OUTPUT_SUFFIXES = (".stl", ".ply")

_RAS_TAG = b"SPACE=RAS"
_CLOUD_TAG = b"Sonostream point cloud: the faces only make the points visible"
_HEADER_BYTES = 4096
_STL_HEADER_BYTES = 80
_FARTHEST_MM = 1e9
_NEIGHBOURS = 6

logging.getLogger("trimesh").setLevel(logging.ERROR)  # It prints tracebacks for faults that it then passes over.


def is_mesh_file(path: Path) -> bool:
    """Whether a path is named as a mesh or point cloud that can be read."""
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_mesh(path: str | Path) -> Mesh:
    """Read an STL, PLY, OBJ or VTK model. One without faces gives a point cloud."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise SonostreamError(f"Cannot read {path}: a mesh ends in {', '.join(SUFFIXES)}.")
    with parsing("mesh", path):
        content = path.read_bytes()
        header = content[:_HEADER_BYTES].split(b"end_header")[0]
        is_ras = _RAS_TAG in header
        if suffix == ".vtp":
            mesh, is_ras = parse_vtp(content)
        elif suffix == ".vtk":
            mesh = parse_vtk(content)
        else:
            mesh = _parse_with_trimesh(content, suffix, header)
        _check(mesh)
    if _CLOUD_TAG in header:
        mesh = Mesh(mesh.vertices)
    return mesh if is_ras else mesh.moved(LPS_TO_RAS)


def write_mesh(path: str | Path, mesh: Mesh) -> None:
    """Write a mesh as .stl or .ply, or a point cloud as .ply, tagged as RAS."""
    import trimesh

    check_kind(path, str | PathLike, "the file's path first")
    check_kind(mesh, Mesh, "a mesh, as ridge_surface gives")
    path = Path(path)
    is_cloud = not len(mesh.faces)
    suffix = check_output(path, [".ply"] if is_cloud else OUTPUT_SUFFIXES)
    faces = _flakes(mesh.vertices) if is_cloud else mesh.faces
    content = trimesh.Trimesh(mesh.vertices, faces, process=False).export(file_type=suffix[1:])
    if suffix == ".stl":
        content = (b"Sonostream " + _RAS_TAG).ljust(_STL_HEADER_BYTES) + content[_STL_HEADER_BYTES:]
    else:
        comments = [b"comment " + _RAS_TAG]
        if is_cloud:
            comments.append(b"comment " + _CLOUD_TAG)
        magic, encoding, _, rest = content.split(b"\n", 3)
        content = b"\n".join([magic, encoding, *comments, rest])
    write_files({path: content})


def _flakes(points: Array) -> Array:
    """A small triangle from each point to two near neighbours, since 3D Slicer draws only a PLY file's faces."""
    from scipy.spatial import KDTree

    if len(points) < 3:
        return np.empty((0, 3), np.int64)
    _, nearest = KDTree(points).query(points, min(_NEIGHBOURS + 1, len(points)))
    own = np.arange(len(points))
    to_first = points[nearest[:, 1]] - points
    to_others = points[nearest[:, 2:]] - points[:, None]
    areas = np.linalg.norm(np.cross(to_first[:, None], to_others), axis=2)
    compactness = areas / (np.square(to_others).sum(axis=2) + 1e-12)
    return np.column_stack([own, nearest[:, 1], nearest[own, 2 + compactness.argmax(axis=1)]])


def _parse_with_trimesh(content: bytes, suffix: str, header: bytes) -> Mesh:
    import trimesh

    declared = {name: int(count) for name, count in re.findall(rb"^element (vertex|face) +(\d+)", header, re.MULTILINE)}
    if sum(declared.values()) > len(content):
        raise SonostreamError(CUT_OFF)
    scene = trimesh.load_scene(io.BytesIO(content), suffix[1:], process=False, skip_materials=True)
    loaded = scene.to_geometry()
    vertices = np.array(loaded.vertices, np.float64).reshape(-1, 3)
    faces = np.array(getattr(loaded, "faces", ()), np.int64).reshape(-1, 3)
    if len(vertices) < declared.get(b"vertex", 0) or len(faces) < declared.get(b"face", 0):
        raise SonostreamError(CUT_OFF)  # trimesh reads what there is of a text PLY file.
    return Mesh(vertices, faces)


def _check(mesh: Mesh) -> None:
    if len(mesh.vertices) < 3 or not np.abs(mesh.vertices).max() < _FARTHEST_MM:
        raise ValueError("There are no points, or some are not numbers.")
    if not ((mesh.faces >= 0) & (mesh.faces < len(mesh.vertices))).all():
        raise ValueError("A face names a point that is not there.")
