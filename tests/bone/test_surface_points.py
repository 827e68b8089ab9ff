import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sonostream.engine.bone.maps import BoneMap
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.geometry.region import Region

GRID = ScanGrid(Region((0, 0, 200, 300)), (300, 200), (0.1, 0.1))


def surface_cells(probability):
    bone = BoneMap(GRID, probability, np.ones(GRID.shape, np.float32), dict)
    return GRID.to_cells(*bone.surface_px().T)


@given(st.floats(5, 70), st.floats(-0.1, 0.3))
def test_a_sloping_band_gives_its_middle_on_the_lines_that_hold_it(first_depth, slope):
    depths, lines = np.indices(GRID.shape)
    band = 0.9 * np.exp(-0.5 * ((depths - first_depth - slope * lines) / 1.5) ** 2)
    band[:, 10:14] *= 0.5
    found_depths, found_lines = surface_cells(band.astype(np.float32))
    assert found_lines.round().tolist() == [*range(10), *range(14, GRID.shape[1])]
    assert np.abs(found_depths - first_depth - slope * found_lines).max() < 0.05


def test_bone_at_either_end_of_a_line_stays_on_the_grid_and_no_bone_gives_no_points():
    probability = np.full(GRID.shape, 0.5, np.float32)
    assert len(surface_cells(probability)[0]) == 0
    probability[:] = 0
    probability[0, 3] = 1
    probability[-1, 5] = 1
    assert np.allclose(surface_cells(probability), [[0, GRID.shape[0] - 1], [3, 5]])
