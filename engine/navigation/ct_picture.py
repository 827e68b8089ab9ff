"""A CT as it is shown: greys in a bone window, along the patient's axes, and no more of it than is near the bone."""

import itertools

import numpy as np

from sonostream.engine.arrays import Array, Matrix, affine, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Volume

WINDOW_HU = (-450.0, 1350.0)
MAX_VOXELS = 64_000_000
_MARGIN_MM = 80.0
_LEAST_SHARE_INSIDE = 0.5
_TRIED_POINTS = 5000
_EDGE_REACH_MM = 2.0
_EDGE_HU = 50.0
_LEAST_EDGE_SHARE = 0.75
_SHIFT_MM = 3.0
_CLEARLY_MORE = 0.05


def ct_picture(ct: Volume, bone_mm: Array) -> Volume:
    """Make the picture of a CT: uint8 voxels, whose x, y and z run to the patient's R, A and S.

    A CT that already lies along those axes, in any order, keeps its own voxels unless they are too many.

    ct: in Hounsfield units.
    bone_mm: (n, 3), points of the bone that is registered.
    """
    _require_bone_inside(ct, bone_mm)
    shape, voxel_to_ct = _grid(ct, bone_mm)
    to_source = np.linalg.inv(ct.voxel_to_reference) @ voxel_to_ct
    return Volume(_resampled(_greys(ct.voxels), to_source, shape), voxel_to_ct)


def edge_share(ct: Volume, surface: Array) -> float:
    """The share of a surface's (n, 6) points and normals at which a CT is denser behind it than in front."""
    rows = surface[:: len(surface) // _TRIED_POINTS + 1]
    rows = rows[_is_inside(ct, rows[:, :3])]
    depths_mm = max(_EDGE_REACH_MM, ct.spacing_mm.mean()) * np.array([-1, -0.4, 0.4, 1])
    profiles = np.array([ct.sample(rows[:, :3] - depth_mm * rows[:, 3:]) for depth_mm in depths_mm])
    as_wound = np.mean(profiles[2:].max(axis=0) - profiles[0] > _EDGE_HU)
    inside_out = np.mean(profiles[:2].max(axis=0) - profiles[3] > _EDGE_HU)
    return float(max(as_wound, inside_out))


def require_same_bone(ct: Volume, surface: Array) -> None:
    """Refuse a CT that shows no bone's edge along a surface. Its slices would mislead, and no landmark can tell."""
    _require_bone_inside(ct, surface[:, :3])
    share = edge_share(ct, surface)
    if share < _LEAST_EDGE_SHARE:
        raise SonostreamError(
            f"This CT shows an edge of bone along only {share:.0%} of the bone's surface. "
            "Is it the CT that the bone was segmented from?"
        )
    shifts_mm = _SHIFT_MM * np.vstack([np.eye(3, 6), -np.eye(3, 6)])
    if max(edge_share(ct, surface + shift_mm) for shift_mm in shifts_mm) > share + _CLEARLY_MORE:
        raise SonostreamError(
            "The bone in this CT lies some millimetres beside the bone's surface. "
            "Is it the CT that the bone was segmented from?"
        )


def _is_inside(ct: Volume, points_mm: Array) -> Array:
    indices = transform_points(np.linalg.inv(ct.voxel_to_reference), points_mm)
    return np.asarray(((indices > -1) & (indices < ct.voxels.shape[::-1])).all(axis=1))


def _require_bone_inside(ct: Volume, bone_mm: Array) -> None:
    inside = _is_inside(ct, bone_mm)
    if inside.mean() < _LEAST_SHARE_INSIDE:
        raise SonostreamError(
            f"Only {inside.mean():.0%} of the bone lies inside this CT. Is it the CT that the bone was segmented from?"
        )


def _grid(ct: Volume, bone_mm: Array) -> tuple[Array, Matrix]:
    """The picture's (x, y, z) counts of voxels, and their place in the CT."""
    corner_indices = np.array(list(itertools.product(*((0, count - 1) for count in ct.voxels.shape[::-1]))))
    corners_mm = transform_points(ct.voxel_to_reference, corner_indices)
    directions = ct.voxel_to_reference[:3, :3] / ct.spacing_mm
    spacing_mm = ct.spacing_mm[np.abs(directions).argmax(axis=1)]
    first_mm = corners_mm.min(axis=0)
    skipped = np.maximum((bone_mm.min(axis=0) - _MARGIN_MM - first_mm) // spacing_mm, 0)
    first_mm += skipped * spacing_mm
    size_mm = np.minimum(corners_mm.max(axis=0), bone_mm.max(axis=0) + _MARGIN_MM) - first_mm
    while (counts := (size_mm / spacing_mm + 1.001).astype(int)).prod() > MAX_VOXELS:
        spacing_mm = np.maximum(spacing_mm, 1.02 * spacing_mm.min())
    return counts, affine(np.diag(spacing_mm), first_mm)


def _greys(voxels: Array) -> Array:
    low, high = WINDOW_HU
    greys = np.empty(voxels.shape, np.uint8)
    for index, layer in enumerate(voxels):  # The whole CT as floats could take gigabytes.
        scaled = (np.nan_to_num(layer.astype(np.float32), nan=low) - low) * (255 / (high - low))
        greys[index] = np.clip(scaled + 0.5, 0, 255)
    return greys


def _resampled(greys: Array, to_source: Matrix, counts: Array) -> Array:
    """Linear interpolation. to_source: from the picture's (x, y, z) indices to those of `greys`."""
    steps = to_source[:3, :3]
    source_axes = np.abs(steps).argmax(axis=0)
    along_axes = np.zeros((3, 3), bool)
    along_axes[source_axes, range(3)] = True
    if len(set(source_axes)) < 3 or (np.abs(steps) * counts)[~along_axes].max() > 0.05:
        from scipy.ndimage import affine_transform

        shape = tuple(counts[::-1])
        return np.asarray(affine_transform(greys, steps[::-1, ::-1], to_source[2::-1, 3], shape, order=1))
    # One axis at a time is many times quicker.
    picture = greys.transpose(2 - source_axes[::-1])
    for axis, source_axis in enumerate(source_axes):
        places = to_source[source_axis, 3] + steps[source_axis, axis] * np.arange(counts[axis])
        picture = np.moveaxis(_layers_at(np.moveaxis(picture, 2 - axis, 0), places), 0, 2 - axis)
    return np.ascontiguousarray(picture)


def _layers_at(layers: Array, places: Array) -> Array:
    """An array's layers at fractional indices."""
    layers = np.ascontiguousarray(layers)
    result = np.empty((len(places), *layers.shape[1:]), np.uint8)
    for index, place in enumerate(np.clip(places, 0, len(layers) - 1).round(3).tolist()):
        before = int(place)
        share = np.float32(place - before)
        if share:
            result[index] = layers[before] * (1 - share) + layers[before + 1] * share + 0.5
        else:
            result[index] = layers[before]
    return result
