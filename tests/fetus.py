"""One simulated fetus, as the files that researchers have."""

from functools import cache

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from sonostream.engine.fetal import views
from sonostream.engine.fetal.findings import View
from sonostream.simulators.fetal.scan import simulate_scan

WEEKS = 22
PIXEL_MM = 0.25


@cache
def scan():
    return simulate_scan(7001, WEEKS, shape=(110, 130, 140), side_on=True)


def true_mm(key):
    return scan().circumference_mm if key == "head" else scan().annotation[key][0].size


@cache
def head_plane(pixel_mm=(PIXEL_MM, PIXEL_MM)):
    """The transthalamic plane, 120 by 100 mm, with the head in its middle. pixel_mm: the width and the height."""
    (head,) = scan().annotation["head"]
    right_mm, down_mm = head.axes[:2] * np.array(pixel_mm)[:, None]
    corner_mm = head.centre - 60 * head.axes[0] - 50 * head.axes[1]
    shape = (round(100 / pixel_mm[1]), round(120 / pixel_mm[0]))
    pixels = views.cut(scan().volume, View(shape, tuple(corner_mm), tuple(right_mm), tuple(down_mm)))
    pixels.flags.writeable = False
    return pixels


def gold(grey):
    """In a scanner's colours, whose blue holds nothing of the darker tissue."""
    colours = np.array([(0, 0, 0), (190, 120, 0), (255, 245, 160)])
    return np.stack([np.interp(grey, (0, 150, 255), channel) for channel in colours.T], axis=-1).astype(np.uint8)


def moving(count):
    """The voxels of volumes in which the fetus drifts. It is out of sight in the second."""
    voxels = scan().volume.voxels
    moments = [ndimage.shift(voxels, (step, -step, 2 * step), order=0) for step in range(count)]
    moments[1] = np.zeros_like(voxels)
    return moments


def write_series(path, moments):
    series = sitk.JoinSeries([sitk.GetImageFromArray(voxels) for voxels in moments])
    series.SetSpacing((*scan().volume.spacing_mm.tolist(), 1))
    sitk.WriteImage(series, path)
    return path
