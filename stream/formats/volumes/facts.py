"""What a volume, segmentation, mesh, markups or transform file holds, for `sonostream info`."""

from pathlib import Path
from typing import Any

import numpy as np

from sonostream.stream.formats.geometry import markups, meshes, transform_files
from sonostream.stream.formats.sweeps.vendors import refuse_private
from sonostream.stream.formats.volumes import images
from sonostream.stream.formats.volumes.bones import bone_files, named_segments

SUFFIXES = (*images.READ_SUFFIXES, *meshes.SUFFIXES, markups.SUFFIX, *transform_files.READ_SUFFIXES)
"""DICOM files and folders are described too."""

_KINDS = {"i": "signed integer", "u": "unsigned integer", "f": "float"}
_MOST_POINTS_LISTED = 100


def describe(path: Path) -> dict[str, Any]:
    """The facts of a file or folder, by name. `missing` lists what stops it from being used."""
    if files := bone_files(path):
        return {"kind": "folder of files", "files": len(files), "first": files[0].name}
    name = "" if path.is_dir() else path.name.lower()
    if meshes.is_mesh_file(path):
        return _mesh(path)
    if name.endswith(markups.SUFFIX):
        return _markups(path)
    if name.endswith((*transform_files.READ_SUFFIXES, ".txt")):
        rows = transform_files.read_transform(path).round(5).tolist()
        return {"kind": "transform", "ct_to_reference": dict(enumerate(rows))}
    refuse_private(path)
    return _volume(path)


def _volume(path: Path) -> dict[str, Any]:
    image = images.read_stored(path)
    volume = image.volume()
    dtype = volume.voxels.dtype
    size = list(volume.voxels.shape[::-1])
    centre = image.voxel_to_reference @ [*(np.array(size) - 1) / 2, 1]
    facts: dict[str, Any] = {
        "kind": "volume",
        "size": size,
        "voxels": f"{8 * dtype.itemsize}-bit {_KINDS[dtype.kind]}",
        "voxel_mm": volume.spacing_mm.round(4).tolist(),
        "centre_ras_mm": _by_axis(centre[:3]),
    }
    missing = []
    if image.segments:
        facts["kind"] = "segmentation"
        facts["segments"] = named_segments(image, path)
    elif len(image.layers) > 1:
        facts["kind"] = "series of volumes"
        facts["size"] = [*size, len(image.layers)]
    if not (image.segments or image.states_voxel_size):
        missing.append("A believable voxel size. To detect in it, give --voxel-mm.")
    if image.ambiguity:
        missing.append(f"One position. {image.ambiguity}")
    return facts | {"warning": image.note, "missing": missing}


def _mesh(path: Path) -> dict[str, Any]:
    mesh = meshes.read_mesh(path)
    return {
        "kind": "mesh" if len(mesh.faces) else "point cloud",
        "points": len(mesh.vertices),
        "faces": len(mesh.faces),
        "size_mm": np.ptp(mesh.vertices, axis=0).round(1).tolist(),
        "centre_ras_mm": _by_axis(mesh.vertices.mean(axis=0)),
    }


def _markups(path: Path) -> dict[str, Any]:
    nodes = markups.read_nodes(path)
    lengths_mm: dict[str, float] = {}
    for node in nodes:
        if node.kind == "Line" and len(node.points) == 2:
            lengths_mm.setdefault(node.key or node.name, round(float(np.linalg.norm(np.diff(node.points, axis=0))), 1))
    labelled = [pair for node in nodes if node.kind != "Plane" for pair in zip(node.labels, node.points, strict=True)]
    points_ras_mm: dict[str, list[float]] = {}
    for number, (label, point) in enumerate(labelled[:_MOST_POINTS_LISTED], 1):
        if not label or label in points_ras_mm:
            label = f"{label} ({number})".strip()
        points_ras_mm[label] = point.round(3).tolist()
    return {
        "kind": "markups",
        "nodes": ", ".join(f"{node.name} ({node.kind})" for node in nodes),
        "points": sum(len(node.points) for node in nodes),
        "lengths_mm": lengths_mm,
        "points_ras_mm": points_ras_mm,
    }


def _by_axis(point: np.ndarray) -> dict[str, float]:
    return dict(zip("RAS", point.round(1).tolist(), strict=True))
