"""What the beam makes of tissue: angle-dependent echoes, shadows, blur and speckle.

Arrays are (z, y, x), and the beam runs along y from an apex above the middle of the top face.
"""

import numpy as np
from scipy import ndimage

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel
from sonostream.simulators.fetal.canvas import coarse_noise
from sonostream.simulators.fetal.proportions import Variety

_GREY_STEPS = 1024


@kernel
def specular(layer: Array, reach: int, apex: float, dullest: float, power: float) -> Array:
    """Dim a layer of thin surfaces where they do not face the beam.

    reach: about their thickness, in voxels.
    apex: voxels above the top face.
    dullest: the share that is left of a surface that runs along the beam.
    power: of the squared cosine between the beam and the surface's normal.
    """
    nz, ny, nx = layer.shape
    result = layer * np.float32(dullest)
    for z in range(reach, nz - reach):
        for y in range(reach, ny - reach):
            for x in range(reach, nx - reach):
                here = layer[z, y, x]
                if here < 0.01:
                    continue
                # The beam's own axes, to first order: along it, and across it towards x and towards z.
                dx = round(reach * (x - nx / 2) / (apex + y))
                dz = round(reach * (z - nz / 2) / (apex + y))
                dx = min(max(dx, -reach), reach)
                dz = min(max(dz, -reach), reach)
                along = (layer[z + dz, y + reach, x + dx] - here) ** 2 + (layer[z - dz, y - reach, x - dx] - here) ** 2
                across = (layer[z, y - dx, x + reach] - here) ** 2 + (layer[z, y + dx, x - reach] - here) ** 2
                across += (layer[z + reach, y - dz, x] - here) ** 2 + (layer[z - reach, y + dz, x] - here) ** 2
                facing = (along / (along + across + 1e-6)) ** power
                result[z, y, x] = here * (dullest + (1 - dullest) * facing)
    return result


@kernel
def transmission(bone: Array, loss: float, apex: float) -> Array:
    """The share of the beam that reaches each voxel.

    loss: the share that one voxel of bone stops.
    apex: voxels above the top face.
    """
    nz, ny, nx = bone.shape
    light = np.ones_like(bone)
    columns = np.empty(nx, np.uint32)
    parts = np.empty(nx, np.float32)
    for y in range(1, ny):
        shrink = (apex + y - 1) / (apex + y)
        for x in range(nx):
            source_x = min((x - nx / 2) * shrink + nx / 2, nx - 1.001)
            columns[x] = int(source_x)
            parts[x] = source_x - int(source_x)
        for z in range(nz):
            source_z = min((z - nz / 2) * shrink + nz / 2, nz - 1.001)
            part_z = np.float32(source_z - int(source_z))
            first = light[int(source_z), y - 1]
            second = light[int(source_z) + 1, y - 1]
            for x in range(nx):
                i = columns[x]
                near = first[i] + parts[x] * (first[i + 1] - first[i])
                far = second[i] + parts[x] * (second[i + 1] - second[i])
                light[z, y, x] = (near + part_z * (far - near)) * (1 - np.float32(loss) * bone[z, y - 1, x])
    return light


def displayed(draw: Variety, grey: Array, voxel_mm: float, head_mm: float) -> Array:
    """Blur, speckle and map echoes to uint8. The pulse is short along the beam and wide across it."""
    scale = (head_mm / 65) ** 0.5  # Larger heads lie deeper, and are scanned at lower frequencies.
    axial_mm = draw(0.18, 0.3) * scale
    if draw.odd(0.3):
        axial_mm *= draw(1.5, 4)
    widths = np.array([draw(2.1, 3.2, wild=(1, 3)), 1, draw(2.1, 3.2, wild=(1, 3))])
    pulse = np.minimum(axial_mm * widths, 1.7 * scale) / voxel_mm
    grey = ndimage.gaussian_filter(grey, pulse, truncate=2.2)

    grain_cells = np.maximum(np.minimum(2.4 * pulse, draw(1.2, 1.7, wild=(0.6, 2)) * widths), 1)
    grain = coarse_noise(draw.rng, grey.shape, grain_cells)
    grain *= np.float32(draw(0.2, 0.36, wild=(0, 0.36)))
    # The display's compression leaves the brightest echoes smooth.
    smoothing = np.float32(draw(0.4, 0.7, wild=(-0.3, 0.7)))
    grey += (grey + np.float32(0.02)) * grain * (1 - smoothing * np.minimum(grey, 1))
    curve = np.linspace(0, 1, _GREY_STEPS) ** draw(0.85, 1.2, wild=(0.6, 1.5))
    return (curve * 255).astype(np.uint8)[(grey.clip(0, 1) * (_GREY_STEPS - 1)).astype(np.int16)]
