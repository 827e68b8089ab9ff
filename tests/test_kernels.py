import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sonostream.engine.fetal.sampling import resample
from sonostream.engine.volume.band import across_band

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@given(seeds, st.sampled_from([np.uint8, np.float32]))
def test_resampling_is_trilinear_inside_and_black_outside(rng, dtype):
    voxels, shape = rng.uniform(0, 255, rng.integers(2, 12, 3)).astype(dtype), rng.integers(1, 24, 3).tolist()
    to_voxel = np.vstack([rng.normal([0, 0, 0, 3], 0.4, (3, 4)), [0, 0, 0, 1]])
    places = np.einsum("ij,j...->i...", to_voxel[2::-1], [*np.indices(shape), np.ones(shape)])
    expected = ndimage.map_coordinates(voxels, places, np.float32, 1)
    assert np.allclose(resample(voxels, to_voxel, *shape), expected, atol=0.01)


@given(seeds)
def test_the_direction_across_a_flat_band_is_its_normal_in_every_tile(rng):
    normal, shape = Rotation.random(random_state=rng).as_matrix()[0], rng.integers(20, 45, 3)
    offsets = np.moveaxis(np.indices(shape), 0, -1) - shape / 2
    heights = offsets @ normal[::-1]
    indices = np.nonzero((np.abs(heights) < 2) & (np.abs(offsets) < shape / 2 - 5).all(axis=-1))
    across, slope = across_band(np.exp(-((heights / 3) ** 2) / 2), indices, np.ones(3))
    assert np.abs(across @ normal).min() > 0.999
    assert (slope * (across @ normal) * heights[indices]).max() < 1e-4
