"""Planes through a volume, and the volume turned upright, given where the head lies."""

import numpy as np

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.findings import HeadPose, View
from sonostream.engine.fetal.measurements import as_point
from sonostream.engine.volume.dense import Volume

PICTURE_SHAPE = (240, 288)
PICTURE_SPAN = 1.45
"""A picture's width, in head lengths."""

_ALIGNED_SPAN = 1.4  # Head lengths.
_MOST_ALIGNED_VOXELS = 400  # On each side.
_GREY_PERCENTILES = (0.05, 99.95)


def view_through(center_mm: Array, normal: Array, head: HeadPose | None = None, span_mm: float = 150.0) -> View:
    """The picture of the plane through a point.

    head: if it is known, the picture is centred on it and scaled to it, with its front to the right. Sagittal and
        coronal pictures have its top up, and a coronal one has its left on the right.
    span_mm: the picture's width where there is no head.
    """
    centre = np.asarray(center_mm, float)
    length = np.linalg.norm(normal)
    if not (np.isfinite(centre).all() and 0 < length < np.inf):
        raise SonostreamError("A plane needs a finite centre, and a normal that is not zero.")
    normal = np.asarray(normal) / length
    front, left, top = np.array(head.axes) if head else np.eye(3)
    right = front if abs(front @ normal) < 0.75 else left
    right = right - normal * (right @ normal)
    right /= np.linalg.norm(right)
    down = np.cross(right, normal)
    if abs(down @ top) > 0.75:
        down *= -np.sign(down @ top)
    if head:
        centre = head.center_mm + normal * ((centre - head.center_mm) @ normal)
        span_mm = PICTURE_SPAN * head.length_mm
    rows, columns = PICTURE_SHAPE
    pixel_mm = span_mm / columns
    corner = centre - pixel_mm * ((columns - 1) / 2 * right + (rows - 1) / 2 * down)
    return View(PICTURE_SHAPE, as_point(corner, 6), as_point(right * pixel_mm, 6), as_point(down * pixel_mm, 6))


def head_views(head: HeadPose) -> dict[str, View]:
    """The axial, mid-sagittal and coronal planes through the head's centre."""
    front, left, top = np.array(head.axes)
    normals = {"axial": top, "midsagittal": left, "coronal": front}
    return {name: view_through(np.array(head.center_mm), normal, head) for name, normal in normals.items()}


def pixel_size_mm(view: View) -> float:
    """The side of a view's square pixels."""
    return float(np.linalg.norm(view.right_mm))


def to_reference(view: View, pixels: Array) -> Array:
    """The positions (..., 3) of a view's pixels, given as (..., 2) column and row."""
    return np.asarray(view.corner_mm + pixels @ np.array([view.right_mm, view.down_mm]))


def to_pixels(view: View, points_mm: Array) -> Array:
    """The column and row (..., 2) that are nearest to positions (..., 3)."""
    steps = np.array([view.right_mm, view.down_mm])
    return np.asarray((points_mm - np.array(view.corner_mm)) @ np.linalg.pinv(steps))


def grey_range(voxels: Array) -> tuple[float, float]:
    """The values that are shown as black and white, so that a volume's number type does not matter."""
    step = max(3, round((voxels.size / 1e5) ** (1 / 3)))
    some = voxels[::step, ::step, ::step]
    some = some[np.isfinite(some)]
    if not some.size:
        return 0.0, 1.0
    black, white = np.percentile(some.astype(np.float32), _GREY_PERCENTILES).tolist()
    return black, white if white > black else black + 1


def cut(volume: Volume, view: View) -> Array:
    """A view's picture, as (rows, columns) uint8. Outside the volume is black."""
    index_to_reference = np.eye(4)
    index_to_reference[:3, 0] = view.right_mm
    index_to_reference[:3, 1] = view.down_mm
    index_to_reference[:3, 3] = view.corner_mm
    black, white = grey_range(volume.voxels)
    values = _resampled(volume, index_to_reference, (1, *view.shape), black)[0]
    return np.asarray(np.nan_to_num((values - black) * (255 / (white - black)) + 0.5).clip(0, 255), np.uint8)


def head_to_reference(head: HeadPose) -> Matrix:
    """Takes millimetres to the fetus's right, front and top, from the head's centre, to the volume's positions."""
    front, left, top = np.array(head.axes)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([-left, front, top, head.center_mm])
    return matrix


def aligned_volume(volume: Volume, head: HeadPose, spacing_mm: float | None = None) -> Volume:
    """A cube around the head, whose RAS axes are the fetus's own and whose origin is the head's centre.

    The grey values and their number type are kept.
    spacing_mm: by default the volume's finest, up to 400 voxels a side.
    """
    check_kind(volume, Volume, "a Volume, as read_scan gives")
    span_mm = _ALIGNED_SPAN * head.length_mm
    finest_mm = span_mm / _MOST_ALIGNED_VOXELS
    if spacing_mm is None:
        spacing_mm = max(float(volume.spacing_mm.min()), finest_mm)
    if not finest_mm <= spacing_mm <= span_mm / 8:
        raise SonostreamError(f"The voxels of this head must be {finest_mm:.2f} to {span_mm / 8:.2f} mm.")
    side = round(span_mm / spacing_mm)
    voxel_to_head = np.diag([spacing_mm, spacing_mm, spacing_mm, 1.0])
    voxel_to_head[:3, 3] = -spacing_mm * (side - 1) / 2
    black, _ = grey_range(volume.voxels)
    values = _resampled(volume, head_to_reference(head) @ voxel_to_head, (side, side, side), black)
    if volume.voxels.dtype.kind != "f":
        values = values.round()
    return Volume(values.astype(volume.voxels.dtype), voxel_to_head)


def _resampled(volume: Volume, index_to_reference: Matrix, shape: tuple[int, ...], outside: float) -> Array:
    """Trilinear float32 values on a (z, y, x) lattice, whose matrix takes (x, y, z) indices."""
    from scipy.ndimage import affine_transform

    to_voxel = np.linalg.inv(volume.voxel_to_reference) @ index_to_reference
    matrix = to_voxel[2::-1, 2::-1]
    offset = to_voxel[2::-1, 3]
    return np.asarray(affine_transform(volume.voxels, matrix, offset, shape, np.float32, order=1, cval=outside))
