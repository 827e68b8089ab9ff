"""What a notebook's user meets: sweeps as lists, and results as pictures."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sonostream import Frame, Pipeline, SequenceWriter, Volume, open_sweep
from sonostream.engine.mesh import Mesh

from scenes import plate_frame

COUNT = 12
bounds = st.none() | st.integers(-15, 15)


def write_numbered(path, compress=True):
    with SequenceWriter(path, compress) as writer:
        for number in range(COUNT):
            writer.write(Frame(np.full((20, 30), number, np.uint8), time_s=number))
    return path


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    return open_sweep(write_numbered(tmp_path_factory.mktemp("sweep") / "sweep.mha"))


def shown(thing):
    return np.asarray(Image.open(io.BytesIO(thing._repr_png_())))


@given(st.lists(st.integers(-COUNT, COUNT - 1), max_size=6))
def test_frames_come_by_index_in_any_order(numbered, indices):
    assert [numbered[index].pixels[0, 0] for index in indices] == [index % COUNT for index in indices]


@given(bounds, bounds, st.sampled_from([None, 1, 3, -1, -2]))
def test_a_slice_is_a_lists(numbered, start, stop, step):
    assert [frame.time_s for frame in numbered[start:stop:step]] == list(range(COUNT))[start:stop:step]


def test_a_cut_off_sweep_ends_at_its_last_whole_frame(tmp_path):
    path = write_numbered(tmp_path / "sweep.mha", compress=False)
    path.write_bytes(path.read_bytes()[:-1000])
    sweep = open_sweep(path)
    assert sweep[-1].time_s == 9
    with pytest.raises(IndexError, match="only 10 of its 12 frames"):
        sweep[10]
    with pytest.raises(IndexError, match="has 12 frames"):
        sweep[12]


def test_a_result_shows_its_bone_in_colour_where_it_is(model):
    result = Pipeline(model=model).process(plate_frame())
    picture = shown(result).astype(int)
    coloured_rows, _ = np.nonzero(picture[..., 0] - picture[..., 2] > 100)
    assert abs(np.median(coloured_rows) - np.median(result.map.surface_px()[:, 1])) < 3
    assert shown(result.map).shape == picture.shape


def test_a_volume_shows_at_its_true_proportions():
    voxels = np.zeros((10, 20, 40), np.float32)
    voxels[2:8, 5:15, 10:30] = 1
    seen_along_y = shown(Volume(voxels, np.diag([1.0, 1.0, 4.0, 1.0])))[20:, 300:600, 0]
    rows, columns = np.nonzero(seen_along_y > 127)
    assert np.ptp(rows) / np.ptp(columns) == pytest.approx(24 / 20, rel=0.05)


def test_a_mesh_shows_its_faces_and_not_only_its_corners():
    triangle = Mesh(np.array([[0.0, 0, 0], [10, 0, 0], [0, 10, 0]]), np.array([[0, 1, 2]]))
    seen_along_z = shown(triangle)[18:-18, 18:282, 0]
    assert np.mean(seen_along_z > 0) == pytest.approx(0.5, abs=0.02)
