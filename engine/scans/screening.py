"""Places each tracked 3-D scan of a feed, and decides whether it may be compounded.

Scans come a few times a second, so long steps between them are usual. Only a leap of over 100 mm is doubted.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Scan
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.picture.pixels import above_black, check_layout, read_only
from sonostream.engine.picture.sameness import is_same_picture
from sonostream.engine.picture.thumbnail import summarise
from sonostream.engine.scans.placement import CALIBRATION_RULE, scan_placement
from sonostream.engine.scans.planes import CutterState, PlaneCutter, ScanPlane
from sonostream.engine.tracking.transforms import FramePoses

_LEAP_MM = 100.0
_STILL_MM = 1.0
_REMEMBERED_SIDE_PX = 128

Point = tuple[float, float, float]


class PlacedScan(NamedTuple):
    """A scan's planes, ready to be mapped, with each one's `image_to_reference`.

    problem: why it must not be compounded, if so. It then has only its middle plane.
    """

    grid: ScanGrid
    planes: list[tuple[Array, Matrix]]
    problem: UnusableFrameError | None


class ScanHistory(msgspec.Struct, frozen=True):
    """What is remembered of the scans so far.

    picture, picture_mm: a small copy of the last middle slice, and where the probe was when that first came.
    last_mm, doubted_mm: the centre of the last scan that was accepted, and of one that leapt away from it.
    """

    picture: Array | None = None
    picture_mm: Point | None = None
    last_mm: Point | None = None
    doubted_mm: Point | None = None


class ScanScreeningState(msgspec.Struct, frozen=True):
    """All that a `ScanScreening` remembers."""

    history: ScanHistory
    cutter: CutterState | None


class ScanScreening:
    """The checks on one feed's 3-D scans."""

    def __init__(self, state: ScanScreeningState | None = None) -> None:
        self._history = state.history if state else ScanHistory()
        self._cutter = PlaneCutter.restored(state.cutter) if state and state.cutter else None

    def state(self) -> ScanScreeningState:
        return ScanScreeningState(self._history, self._cutter.state() if self._cutter else None)

    def screen(self, scan: Scan, poses: FramePoses, problem: UnusableFrameError | None) -> PlacedScan:
        """Raises UnusableFrameError if the scan has no place. problem: any reason already known not to compound it."""
        if not scan.image_valid:
            raise UnusableFrameError("invalid_image", "The scanner marked the image as invalid.")
        voxel_to_reference = scan_placement(scan, poses)
        voxels = _as_grey(scan.volume.voxels)
        cutter = self._cutter_for(voxels.shape, voxel_to_reference)
        middle = voxels[len(voxels) // 2]
        if problem is None and middle.any() and cutter.front.air.judge(middle, summarise(middle), last=None):
            problem = UnusableFrameError("no_echoes", "The scan shows no echoes. Is the probe in air?")
        if problem is None:
            centre = voxel_to_reference @ [*(np.array(voxels.shape[::-1]) - 1) / 2, 1]
            problem = self._doubt(middle, (float(centre[0]), float(centre[1]), float(centre[2])))
        planes = cutter.cut(voxels, learn=problem is None)
        if not planes:
            raise UnusableFrameError("no_echoes", "The scan is blank.")
        if problem:
            planes = [planes[len(planes) // 2]]
        return PlacedScan(cutter.front.grid, [_placed(plane, voxel_to_reference) for plane in planes], problem)

    def _cutter_for(self, shape: tuple[int, ...], voxel_to_reference: Matrix) -> PlaneCutter:
        slices, rows, columns = shape
        x_mm, y_mm, z_mm = (float(f"{size:.3g}") for size in np.linalg.norm(voxel_to_reference[:3, :3], axis=0))
        old = self._cutter
        if old is None or old.shape != shape or not np.allclose(old.voxel_mm, (x_mm, y_mm, z_mm), rtol=0.02):
            try:
                old = self._cutter = PlaneCutter((slices, rows, columns), (x_mm, y_mm, z_mm))
            except UnusableFrameError as problem:
                if problem.reason != "implausible_scale":
                    raise
                size = f"{columns * x_mm:.3g} x {rows * y_mm:.3g} x {slices * z_mm:.3g} mm"
                raise UnusableFrameError(problem.reason, f"The scan would be {size}. {CALIBRATION_RULE}") from None
        return old

    def _doubt(self, middle: Array, centre_mm: Point) -> UnusableFrameError | None:
        """Why a scan does not follow from the last one, if it does not."""
        history = self._history
        step = max(min(middle.shape) // _REMEMBERED_SIDE_PX, 1)
        picture = middle[::step, ::step].copy()
        is_repeat = history.picture is not None and picture.any() and is_same_picture(history.picture, picture)
        if not is_repeat:
            history = msgspec.structs.replace(history, picture=picture, picture_mm=centre_mm)
        self._history = msgspec.structs.replace(history, doubted_mm=None)
        if history.picture_mm and math.dist(centre_mm, history.picture_mm) > _STILL_MM:
            return UnusableFrameError("frozen_image", "The image is frozen while the probe moves.")
        leap_mm = math.dist(centre_mm, history.last_mm or centre_mm)
        is_confirmed = history.doubted_mm is not None and math.dist(centre_mm, history.doubted_mm) <= _LEAP_MM
        if leap_mm > _LEAP_MM and not is_confirmed:
            self._history = msgspec.structs.replace(history, doubted_mm=centre_mm)
            return UnusableFrameError("pose_jump", f"The pose jumped by {leap_mm:.0f} mm.")
        self._history = msgspec.structs.replace(self._history, last_mm=centre_mm)
        return None


def _as_grey(voxels: Array) -> Array:
    """Voxels of any type as read-only uint8. Those that do not fit 8 bits are scaled by their brightest echoes."""
    if voxels.ndim != 3 or len(voxels) < 2:
        raise UnusableFrameError("malformed", f"A scan has shape {voxels.shape}; it must be (slices, rows, columns).")
    check_layout(voxels.shape[1:], "uint8")
    if voxels.dtype.name == "int16":
        voxels = above_black(voxels)
    if voxels.dtype != np.uint8:
        levels = np.nan_to_num(voxels.astype(np.float32), posinf=0, neginf=0)
        brightest = float(np.percentile(levels[::2, ::2, ::2], 99.99))
        if not 64 <= brightest <= 255:
            levels *= 255 / max(brightest, 1e-9)
        voxels = (np.clip(levels, 0, 255) + np.float32(0.5)).astype(np.uint8)
    return read_only(np.ascontiguousarray(voxels))


def _placed(plane: ScanPlane, voxel_to_reference: Matrix) -> tuple[Array, Matrix]:
    matrix = voxel_to_reference @ plane.plane_to_voxel
    normal = np.cross(matrix[:3, 0], matrix[:3, 1])
    matrix[:3, 2] = normal / np.linalg.norm(normal)
    return plane.grey, matrix
