"""Makes a head look as research pipelines leave it: compounded from many views, and cut out along its skull."""

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.simulators.fetal.canvas import HeadCanvas, coarse_noise
from sonostream.simulators.fetal.proportions import Variety


def strip(canvas: HeadCanvas, draw: Variety, cavity: Array, skull_thickness: float) -> None:
    """Move every echo into the canvas's grey, and cut away all beyond the skull. The bone then only casts shadows.

    cavity: the distance to the skull's inside.
    """
    ragged = np.float32(draw(0, 0.014)) * coarse_noise(draw.rng, canvas.shape, draw(0.08, 0.25) / canvas.step)
    edge = cavity - np.float32(skull_thickness * draw(0.4, 1.5)) + ragged
    canvas.cover = canvas.inside(edge)

    brain = canvas.grey + np.float32(draw(0.2, 0.9)) * canvas.echo
    brain += np.float32(draw(0, 0.1)) + np.float32(draw(0, 0.1)) * _symmetric_texture(canvas, draw)
    brain *= _uneven_gain(canvas, draw) * (-edge / np.float32(draw(0.005, 0.07))).clip(0.2, 1)

    # Most views come from the sides, so the rest of the skull is faint.
    sideways = ((np.abs(canvas.x) - np.float32(draw(0.0, 0.25))) / np.float32(0.15)).clip(max(draw(-0.3, 0.5), 0), 1)
    shell = canvas.sheet(cavity, skull_thickness * draw(0.8, 1.8))
    skull = shell * sideways * ((canvas.z + np.float32(draw(0.2, 0.5))) / np.float32(0.2)).clip(0, 1)
    grey = np.maximum(brain, np.float32(draw(0.5, 1.2)) * skull)
    canvas.grey = ndimage.gaussian_filter(grey, draw(0.003, 0.016) / canvas.step, truncate=2.2)
    canvas.echo[:] = 0


def _symmetric_texture(canvas: HeadCanvas, draw: Variety) -> Array:
    """Folds and vessels that the simulator does not model, alike in both hemispheres."""
    noise = coarse_noise(draw.rng, canvas.shape, draw.rng.uniform(0.04, 0.09, 3) / canvas.step)
    return np.maximum(noise + noise[:, :, ::-1], -0.5)


def _uneven_gain(canvas: HeadCanvas, draw: Variety) -> Array:
    """Where few views overlap, the compounded image is darker."""
    slope_y, slope_z = draw.rng.normal(0, 1.1, 2).astype(np.float32)
    off_centre = canvas.x**2 + canvas.y**2 + canvas.z**2
    log_gain = slope_y * canvas.y + slope_z * canvas.z - np.float32(draw(0, 5)) * off_centre
    return np.asarray(np.exp(log_gain + np.float32(draw(-0.8, 0.2))), np.float32)
