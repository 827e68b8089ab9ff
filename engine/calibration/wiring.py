"""Tells a phantom that is wired otherwise than its definition says. A fit alone would take up most of that error."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.calibration.phantom import NWire
from sonostream.engine.errors import SonostreamError
from sonostream.engine.tracking.transforms import pixel_size

_LARGEST_ASPECT = 1.4
_CLEAR_GAIN = 0.7
_EXPLAINED_MM = 1.0
_HALF_A_HOLE_MM = 2.5  # The holes of fCal phantoms are 5 mm apart.
_LARGEST_SCALE_ERROR = 0.08  # A real sweep of a phantom that is defined rightly has come out 6.6% off.


def require_even_pixels(image_to_probe: Matrix, stated_mm: tuple[float, float] | None) -> None:
    """Refuse pixels that are far from square, or from the shape of those that the configuration states."""
    width_mm, height_mm = pixel_size(image_to_probe)
    aspect = width_mm / height_mm / (stated_mm[0] / stated_mm[1] if stated_mm else 1)
    if max(aspect, 1 / aspect) > _LARGEST_ASPECT:
        raise SonostreamError(
            f"A pixel comes out {width_mm:.3f} mm wide and {height_mm:.3f} mm high. Check how far apart the "
            "phantom's definition puts its layers and its wires. If the picture really is stretched, state its "
            "rough pixel size in the configuration."
        )


class WireReadings(NamedTuple):
    """What a sweep says of the slanted wires.

    pixels: (frames, Ns, 3), each middle spot's (column, row, 1).
    in_phantom, in_probe: (frames, Ns, 3), where the definition puts that spot, in each frame of reference.
    rotations: (frames, 3, 3), from the phantom's frame to the probe's.
    """

    pixels: Array
    in_phantom: Array
    in_probe: Array
    rotations: Array

    def fitted(self, moves: Array) -> tuple[float, Array]:
        """The median miss of a fit in which the wires may move too, and by how much they do.

        moves: (frames, Ns, 3, n), how each of n unknowns moves each spot in the phantom.
        """
        of_axes = np.einsum("fnp,ij->fnipj", self.pixels, np.eye(3)).reshape(*self.pixels.shape, 9)
        design = np.concatenate([of_axes, -self.rotations[:, None] @ moves], axis=3)
        unknowns = np.linalg.lstsq(design.reshape(-1, design.shape[-1]), self.in_probe.ravel())[0]
        return float(np.median(np.linalg.norm(design @ unknowns - self.in_probe, axis=2))), unknowns[9:]


class _Suspicion(NamedTuple):
    """A mistake in the wiring: the error that is left if it is allowed for, its size, and its description."""

    error_mm: float
    size_mm: float
    text: str


def require_wired_as_defined(readings: WireReadings, patterns: Mapping[int, NWire]) -> None:
    """Refuse a sweep that fits far better if a wire ends in another hole, or with other layers, or at another size.

    patterns: the Ns in the readings' order, by their number in the definition.
    """
    defined_mm, _ = readings.fitted(np.zeros((*readings.pixels.shape, 0)))
    slants = [_other_slant(readings, index, *numbered) for index, numbered in enumerate(patterns.items())]
    likeliest = min(*slants, _other_layers(readings, next(iter(patterns.values()))))
    require_true_size(readings, rival_mm=likeliest.error_mm)
    is_explained = likeliest.error_mm < min(_CLEAR_GAIN * defined_mm, _EXPLAINED_MM)
    if is_explained and likeliest.size_mm > _HALF_A_HOLE_MM:
        raise SonostreamError(
            f"The phantom seems not to be wired as it is defined. The error of {defined_mm:.1f} mm falls to "
            f"{likeliest.error_mm:.1f} mm if {likeliest.text} by {likeliest.size_mm:.0f} mm. Check its holes."
        )


def require_true_size(readings: WireReadings, rival_mm: float = np.inf) -> None:
    """Refuse a sweep that fits far better with the whole phantom at another size. The tracker's motion is the ruler.

    rival_mm: the error that the best other explanation leaves.
    """
    defined_mm, _ = readings.fitted(np.zeros((*readings.pixels.shape, 0)))
    shifts = np.broadcast_to(np.eye(3), (*readings.pixels.shape, 3))
    error_mm, unknowns = readings.fitted(np.concatenate([readings.in_phantom[..., None], shifts], axis=3))
    if error_mm > min(_CLEAR_GAIN * defined_mm, _EXPLAINED_MM, rival_mm):
        return
    excess = 1 / (1 + unknowns[0]) - 1
    if abs(excess) > _LARGEST_SCALE_ERROR:
        raise SonostreamError(
            f"The phantom's definition seems about {abs(excess):.0%} too {'large' if excess > 0 else 'small'}, by "
            f"the tracker's motion. At the other size, the error of {defined_mm:.1f} mm falls to {error_mm:.1f} mm. "
            "Measure the phantom, and compare it with its definition."
        )


def _other_slant(readings: WireReadings, index: int, number: int, pattern: NWire) -> _Suspicion:
    along = pattern.along
    moves = np.zeros((*readings.pixels.shape, 2))
    moves[:, index, :, 0] = along
    moves[:, index, :, 1] = np.outer(readings.in_phantom[:, index] @ along, along)
    error_mm, (shift_mm, stretch) = readings.fitted(moves)
    slanted = pattern.ends[1, 1] - pattern.ends[1, 0]
    slope = np.linalg.norm(np.cross(slanted, along)) / abs(slanted @ along)
    size_mm = slope * np.abs(shift_mm + stretch * pattern.ends[1] @ along).max()
    return _Suspicion(error_mm, size_mm, f"an end of the slanted wire of pattern {number} moves")


def _other_layers(readings: WireReadings, pattern: NWire) -> _Suspicion:
    up = np.cross(pattern.along, pattern.across) / np.linalg.norm(pattern.across)
    heights_mm = readings.in_phantom @ up
    of_stretch_and_shift = np.stack([heights_mm, np.ones_like(heights_mm)], axis=2)
    error_mm, (stretch, _) = readings.fitted(up[:, None] * of_stretch_and_shift[:, :, None])
    return _Suspicion(error_mm, abs(stretch) * np.ptp(heights_mm), "the spacing of its outer layers changes")
