"""Screws and landmarks in 3D Slicer's older format."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonostream import SonostreamError, read_landmarks, read_plan
from sonostream.engine.navigation.figures import Landmark, Screw

COLUMNS = "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
ROWS = [
    "0,1,2,3,0,0,0,1,1,1,0,L4 entry,,",
    "1,4,35,6,0,0,0,1,1,1,0,L4 target,,vtkMRMLScalarVolumeNode1,2,0",
    '2,7,-8,9,0,0,0,1,1,1,0,"L4, spinous",,',
    "3,0,0,0,0,0,0,1,1,1,0,not placed,,,0,0",
]


def saved(folder, *lines):
    path = folder / "case.fcsv"
    path.write_text("\n".join(["# Markups fiducial file version = 4.11", *lines]), encoding="utf-8")
    return path


@pytest.mark.parametrize(("system", "sign"), [("RAS", 1), ("0", 1), ("LPS", -1), ("1,,,", -1)])
def test_points_are_read_in_the_system_that_the_header_states(tmp_path, system, sign):
    path = saved(tmp_path, f"# CoordinateSystem = {system}", COLUMNS, *ROWS)
    assert read_plan(path) == [Screw("L4", (sign, 2 * sign, 3), (4 * sign, 35 * sign, 6))]
    assert read_landmarks(path) == [Landmark("L4, spinous", (7 * sign, -8 * sign, 9))]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([COLUMNS, *ROWS], "no CoordinateSystem"),
        (["# CoordinateSystem = 2", *ROWS], "must be RAS"),
        (["# CoordinateSystem = 0", *ROWS, "# CoordinateSystem = LPS"], "two headers"),
        (["# CoordinateSystem = 0", "0,1,2,3"], "Line 3 has 4 of its 14 columns"),
        (["# CoordinateSystem = 0", "0,1,nan,3,0,0,0,1,1,1,0,a,,"], "Line 3 needs three numbers"),
    ],
)
def test_a_file_that_could_misplace_a_point_is_refused(tmp_path, lines, cause):
    with pytest.raises(SonostreamError, match=cause):
        read_landmarks(saved(tmp_path, *lines))


@pytest.mark.parser
@given(
    st.lists(st.sampled_from([COLUMNS, "# columns = z,y,x", *ROWS]) | st.text('019,.e-"#= \0', max_size=30), max_size=5)
)
def test_any_lines_give_an_error_or_finite_points(tmp_path, lines):
    with suppress(SonostreamError):
        landmarks = read_landmarks(saved(tmp_path, "# CoordinateSystem = LPS", *lines))
        assert np.isfinite([landmark.position_mm for landmark in landmarks]).all()
