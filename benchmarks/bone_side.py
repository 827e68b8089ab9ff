"""How often a tool's distance to the bone of a real, unsegmented CT has the wrong sign.

Usage: bone_side.py, with SONOSTREAM_DATA set.
"""

import os
from pathlib import Path

import numpy as np
from scipy import ndimage

from sonostream import Volume, read_ct, read_volume
from sonostream.engine.arrays import transform_points
from sonostream.engine.navigation.ct_picture import ct_picture
from sonostream.engine.navigation.distances import SignedSurface
from sonostream.engine.navigation.sides import doubt_about_side

FOLDER = Path(os.environ["SONOSTREAM_DATA"]) / "ct"
VERTEBRAE = range(29, 35)


def score(name, bone, outside_below_hu=np.inf):
    """bone: the true mask. Where it lacks some bones, only soft tissue counts as outside."""
    ct = read_volume(FOLDER / name)
    surface = read_ct(FOLDER / name)
    rng = np.random.default_rng(1)
    tips_mm = rng.choice(surface.points, 20_000) + rng.normal(0, 8, (20_000, 3))
    indices = transform_points(np.linalg.inv(ct.voxel_to_reference), tips_mm)
    tips_mm = tips_mm[((indices > 1) & (indices < np.array(ct.voxels.shape[::-1]) - 2)).all(axis=1)]
    share = Volume(bone.astype(np.float32), ct.voxel_to_reference).sample(tips_mm)
    inside = share > 0.99
    outside = (share < 0.01) & (ct.sample(tips_mm) < outside_below_hu)

    distances_mm = SignedSurface.of_bone(surface.rows()).distances_mm(tips_mm)
    picture = ct_picture(ct, surface.points)
    given = np.array([not doubt_about_side(picture, *pair) for pair in zip(tips_mm, distances_mm, strict=True)])
    wrong = (inside & (distances_mm > 0)) | (outside & (distances_mm < 0))
    print(
        f"{name}: of {(inside | outside).sum()} points, {wrong.sum()} have the wrong sign by the surface alone, and "
        f"{(wrong & given).sum()} with the check. A distance is given for {given[outside].mean():.0%} outside the bone "
        f"and {given[inside].mean():.0%} inside."
    )


if __name__ == "__main__":
    dense = read_volume(FOLDER / "pelvis_ct.nii.gz").voxels > 150
    score("pelvis_ct.nii.gz", np.array([ndimage.binary_fill_holes(layer) for layer in dense]))
    labels = read_volume(FOLDER / "abdomen_labels.nii.gz").voxels
    score("abdomen_ct.nii.gz", np.isin(labels, VERTEBRAE), outside_below_hu=100)
