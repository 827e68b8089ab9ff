"""How the simulator's transthalamic planes look beside real ones, by the same figures.

It needs SONOSTREAM_DATA. The real planes are HC18's, of about 18 to 35 weeks.
"""

import csv
import sys

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.measure import find_contours

from sonostream.clients.datasets import data_folder
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.views import cut, to_pixels, view_through
from sonostream.simulators.fetal.scan import simulate_scan

COUNT = 24
ALONG, ACROSS = np.meshgrid(np.linspace(-1.1, 1.1, 176), np.linspace(-1.1, 1.1, 140))
RADIUS = np.hypot(ALONG, ACROSS)


def upright(pixels, skull):
    """The picture on a grid where the skull is a unit circle, with the long axis level and the near side on top."""
    along, across = skull.axes * skull.radii[:, None]
    across = across * np.sign(across[1])
    x, y = np.moveaxis(skull.centre + ALONG[..., None] * along + ACROSS[..., None] * across, 2, 0)
    return ndimage.map_coordinates(pixels.astype(float), (y, x), order=1)


def figures(pixels, skull):
    """One plane's look."""
    image = upright(pixels, skull)
    smooth = ndimage.gaussian_filter(image, 1)
    sector = (np.degrees(np.arctan2(np.abs(ACROSS), np.abs(ALONG))) // 5 + 18 * (ALONG > 0) + 36 * (ACROSS > 0)).astype(
        int
    )
    on_skull = (RADIUS > 0.9) & (RADIUS < 1.02)
    peaks = ndimage.maximum(smooth, np.where(on_skull, sector, -1), np.arange(72)).reshape(4, 18)
    parietal = peaks[:, 12:].mean()
    far = (RADIUS < 0.8) & (ACROSS > 0.12)
    near = (RADIUS < 0.8) & (ACROSS < -0.25)
    grain = image - ndimage.gaussian_filter(image, 3)
    down, sideways = (np.abs(np.diff(grain, axis=axis, append=0))[far].mean() for axis in (0, 1))
    return {
        "skull at its poles, against the parietal bone": peaks[:, :4].mean() / parietal,
        "brain against skull": np.median(smooth[far]) / parietal,
        "contrast in the far hemisphere": smooth[far].std() / smooth[far].mean(),
        "contrast in the near hemisphere": smooth[near].std() / smooth[near].mean(),
        "texture's width against its depth": down / sideways,
    }


def real_planes(folder):
    with (folder / "table.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if 150 < float(row["circumference_mm"]) < 310]
    for row in rows[::5]:
        path = folder / row["file"]
        labels = np.asarray(Image.open(path.with_name(f"{path.stem}_labels.png"))) > 0
        skull = Ellipse.fit(max(find_contours(labels, 0.5), key=len)[:, ::-1])
        yield np.asarray(Image.open(path).convert("L")), skull


def simulated_planes():
    for seed in range(COUNT):
        scan = simulate_scan(seed, 18 + seed % 16, shape=(130, 130, 130), side_on=True)
        (head,) = scan.annotation["head"]
        view = view_through(head.centre, head.axes[2], head.as_pose())
        if view.down_mm[1] < 0:  # Put the probe at the top.
            view = view_through(head.centre, -head.axes[2], head.as_pose())
        yield cut(scan.volume, view), Ellipse.fit(to_pixels(view, scan.outlines["transthalamic"]))


def main():
    folder = data_folder() or sys.exit("Set SONOSTREAM_DATA to the folder of public recordings.")
    real = [figures(*plane) for plane in real_planes(folder / "fetal/heads")]
    simulated = [figures(*plane) for plane in simulated_planes()]
    print(f"Medians of {len(simulated)} simulated and {len(real)} real planes")
    for name in real[0]:
        medians = [np.median([plane[name] for plane in planes]) for planes in (simulated, real)]
        print(f"{name}: simulated {medians[0]:.2f}, real {medians[1]:.2f}")


if __name__ == "__main__":
    main()
