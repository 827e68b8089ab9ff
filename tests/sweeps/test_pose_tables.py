import csv
import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sonostream import Config, PoseOptions, SonostreamError, open_sweep, with_poses
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.formats.poses.table import PoseTable

from exports import pose_rows, write_pictures, write_table, write_video


def pose_at(time_s):
    return rigid((20, -35, 40 + 30 * time_s), (1234.5 + 40 * time_s, -20.25, 500 - 10 * time_s))


POSES = np.array([pose_at(n / 10) for n in range(12)])
HEADER, ROWS = pose_rows(POSES, "quaternion")
NAMES = [f"frame{n}.png" for n in range(12)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("sweep"), [np.full((16, 16), n, np.uint8) for n in range(12)])


def paired(sweep, table, config=None, **options):
    """Each frame's pose, or NaN."""
    frames = list(with_poses(open_sweep(sweep), table, config, PoseOptions(**options)))
    usable = [frame.statuses.get("ProbeToReference") == "OK" and frame.image_valid for frame in frames]
    return np.array(
        [
            f.transforms["ProbeToReference"] if ok else np.full((4, 4), np.nan)
            for f, ok in zip(frames, usable, strict=True)
        ]
    )


@given(
    form=st.sampled_from(["matrix", "quaternion", "euler"]),
    delimiter=st.sampled_from(",;\t"),
    comma=st.booleans(),
    style=st.sampled_from(["{!r}", "{:.9E}", "{:,.7f}", " {:+.7f} "]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from([[], [["Sonde für Übung 3, links"], []], [["sep=;"]], [["x", "y"], ["1.5", "2,5"]]]),
    case=st.sampled_from([str.upper, str.title, " {} ".format]),
    spare=st.integers(0, 2),
    random=st.randoms(use_true_random=False),
)
def test_a_table_reads_the_same_however_a_spreadsheet_saved_it(
    tmp_path_factory, folder, form, delimiter, comma, style, encoding, ending, title, case, spare, random
):
    header, rows = pose_rows(POSES, form)
    marks = str.maketrans(".,", ",.") if comma else {}
    cells = [
        [name, "é", *(style.format(x).translate(marks) for x in row)] for name, row in zip(NAMES, rows, strict=True)
    ]
    random.shuffle(cells)
    table = [[case(name) for name in ("file", "remark", *header)], *cells]
    order = random.sample(range(len(table[0])), len(table[0]))
    table = [[""] * spare + [row[n] for n in order] + [""] * spare for row in table]
    table[5:5] = [[], [""] * len(order)]
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending).writerows([*title, *table, []])
    (path := tmp_path_factory.mktemp("table") / "poses.CSV").write_bytes(text.getvalue().encode(encoding))
    assert np.allclose(paired(folder, path, euler="xyz"), POSES, atol=1e-5)


@pytest.mark.parametrize(
    ("header", "values", "options"),
    [
        ("Tx Ty Tz Q0 Qx Qy Qz", ROWS, {}),
        ("position.x position.y position.z orientation.w orientation.x orientation.y orientation.z", ROWS, {}),
        ("x[m] y[m] z[m] qw qx qy qz", np.multiply(ROWS, [1e-3] * 3 + [1] * 4), {}),
        ("x y z qw qx qy qz", np.multiply(ROWS, [0.1] * 3 + [-1] * 4), {"units": "cm"}),
        ("x y z q1 q2 q3 q4", np.array(ROWS)[:, [0, 1, 2, 4, 5, 6, 3]], {"quaternion": "xyzw"}),
        ("a b c d e f g", ROWS, {"columns": "x,y,z,qw,qx,qy,qz"}),
        ("x y z roll pitch yaw", pose_rows(POSES, "euler")[1], {"euler": "ZYX"}),
        (
            "x y z alpha_rad beta_rad gamma_rad",
            np.hstack([POSES[:, :3, 3], Rotation.from_matrix(POSES[:, :3, :3]).as_euler("ZXZ")]),
            {"euler": "ZXZ"},
        ),
        (
            "x y z rx ry rz",
            np.hstack([POSES[:, :3, 3], Rotation.from_matrix(POSES[:, :3, :3]).as_rotvec()]),
            {"euler": "rotvec", "units": "rad"},
        ),
        ("r11 r12 r13 tx r21 r22 r23 ty r31 r32 r33 tz", POSES[:, :3].reshape(-1, 12), {}),
        (" ".join(f"m{n}" for n in range(1, 17)), POSES.transpose(0, 2, 1).reshape(-1, 16), {}),
        ("", POSES.reshape(-1, 16), {}),
    ],
)
def test_every_form_of_pose_gives_the_same_matrices(tmp_path, header, values, options):
    path = write_table(tmp_path / "poses.csv", header.split(), np.array(values).tolist())
    assert np.allclose(PoseTable(path, PoseOptions(**options)).matrices, POSES)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("x,y,z,qw,qx,qy,qz\n1.2,0.1,0.5,1,0,0,0\n1.3,0.1,0.5,1,0,0,0", {}, "--units m"),
        ("x,y,z,q0,q1,q2,q3\n100,20,30,1,0,0,0", {}, "--quaternion wxyz"),
        ("x,y,z,rx,ry,rz\n100,20,30,40,50,60", {}, "--euler"),
        ("x,y,z,rx,ry,rz\n100,20,30,0.4,0.5,3", {"euler": "xyz"}, "--units deg"),
        ("x_m,y_m,z_m,qw,qx,qy,qz\n1,2,3,1,0,0,0", {"units": "mm"}, "header says m"),
        ("x_m,y_mm,z_m,qw,qx,qy,qz\n1,2,3,1,0,0,0", {}, "share one unit"),
        ("100,20,30,1,0,0,0", {}, "--columns"),
        ("x,y,z,qw,qx,qy,qz\n100,5,20,30,1,0,0,0", {}, "Line 2 has 8 cells"),
        ("x;y;z;qw;qx;qy;qz\n1.234;20,5;30;1;0;0;0", {}, "Line 2 has '1.234' for x"),
        ("x;y;z;qw;qx;qy;qz\n182.197.402;20;30;0.6;0.8;0;0", {}, "Line 2 has '182.197.402'"),
        ("x;y;z;qw;qx;qy;qz\n01. Mai;20;30;1;0;0;0", {}, "01. Mai"),
        ("x,y,z,qw,qx,qy,qz,tx\n100,20,30,1,0,0,0,5", {}, "x and tx mean the same"),
        ("x,y,z,qw,qx,qy,qz\n100,20,30,10,20,30,40", {}, "length 1"),
        ("x,y,z,qw,qx,qy,qz,status\n100,20,30,1,0,0,0,0\n100,20,30,1,0,0,0,1", {}, "name that column valid"),
        ("x,y,z,qw,qx,qy,qz\n", {}, "no valid pose"),
    ],
)
def test_an_ambiguous_table_names_what_settles_it(tmp_path, text, options, cause):
    (tmp_path / "poses.csv").write_text(text)
    with pytest.raises(SonostreamError, match=cause):
        PoseTable(tmp_path / "poses.csv", PoseOptions(**options))


def test_a_row_without_a_pose_costs_only_its_own_frame(folder, tmp_path):
    rows, status = [list(row) for row in ROWS], ["OK"] * 12
    rows[1], rows[3][0], rows[5], rows[9][3:], status[7] = [""] * 7, "NaN", [0] * 7, [0] * 4, "Out of volume"
    table = write_table(
        tmp_path / "poses.csv", HEADER, rows[:11], file=[f"C:\\a\\{n[:-4]}" for n in NAMES], state=status
    )
    poses = paired(folder, table)
    assert np.isnan(poses[1::2]).all() and np.allclose(poses[::2], POSES[::2])


def test_rows_pair_in_order_only_where_that_is_certain(folder, tmp_path):
    table = tmp_path / "poses.csv"
    assert np.allclose(paired(folder, write_table(table, HEADER, ROWS[::-1], time=range(12_000, 0, -1000))), POSES)
    with pytest.raises(SonostreamError, match="11 poses for 12 frames"):
        paired(folder, write_table(table, HEADER, ROWS[1:]))
    with pytest.raises(SonostreamError, match="--pair order"):
        paired(folder, write_table(table, HEADER, ROWS, time=np.arange(12) % 7 / 10))
    assert np.allclose(paired(folder, table, pair="order"), POSES)
    with pytest.raises(SonostreamError, match="different poses"):
        paired(folder, write_table(table, HEADER, ROWS, file=[NAMES[0]] * 12))


def test_a_faster_tracker_is_interpolated_to_the_frames(folder, tmp_path):
    times_s = np.arange(-2, 70) / 47
    rows = pose_rows([pose_at(time_s) for time_s in times_s], "quaternion")[1]
    images = [frame.pixels for frame in open_sweep(folder)]
    video, table = write_video(tmp_path / "a.mp4", images, fps=10), tmp_path / "poses.csv"
    assert np.allclose(paired(video, write_table(table, HEADER, rows, time=times_s)), POSES)
    assert np.allclose(paired(video, table, Config(lag_s=0.1))[1:], POSES[:-1])
    assert np.allclose(paired(folder, table, fps=10), POSES)
    with pytest.raises(SonostreamError, match="--fps"):
        paired(folder, table)
    with pytest.raises(SonostreamError, match="--units ms"):
        paired(video, write_table(table, HEADER, rows, time=1000 * times_s))
    with pytest.raises(SonostreamError, match="--first-frame-time"):
        paired(video, write_table(table, HEADER, rows, time_ms=1000 * times_s + 700))
    assert np.allclose(paired(video, table, first_frame_time=700), POSES)
    for n, pixels in enumerate(images):
        write_pictures(tmp_path / "stamped", [pixels], f"{700 + 100 * n}.png")
    assert np.allclose(paired(tmp_path / "stamped", table), POSES)


def test_a_configurations_lag_is_not_applied_to_rows_that_name_their_frames(folder, tmp_path):
    table = write_table(tmp_path / "poses.csv", HEADER, ROWS, file=NAMES, time=np.arange(12) / 10)
    assert np.allclose(paired(folder, table, Config(lag_s=0.1)), POSES)
    assert np.allclose(paired(folder, table, lag_s=0.1)[1:], POSES[:-1])


@pytest.mark.parser
@given(
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 4), st.text(',;."\n\t -e019x#:\0', max_size=4)), max_size=5)
)
def test_a_damaged_table_gives_poses_or_a_message(tmp_path_factory, folder, edits):
    path = write_table(
        tmp_path_factory.getbasetemp() / "damaged.csv", HEADER, np.round(ROWS, 3), file=NAMES, time=range(12)
    )
    text = path.read_text()
    for at, length, new in edits:
        text = text[:at] + new + text[at + length :]
    path.write_text(text)
    with suppress(SonostreamError):
        assert paired(folder, path).shape == (12, 4, 4)


@pytest.mark.parametrize(
    "pattern",
    ["2026-03-04T13:05:0{}Z", "04.03.2026 13:05:0{}", "3/4/2026 1:05:0{} PM", "4 Mar 2026 13:05:0{}", "05:0{}"],
)
def test_times_may_be_written_as_dates_and_times_of_day(tmp_path, pattern):
    path = write_table(tmp_path / "p.csv", HEADER, ROWS, time=[pattern.format(f"{n / 4:.2f}") for n in range(12)])
    assert np.diff(PoseTable(path).times) == pytest.approx(0.25)
    assert PoseTable(path).times[0] % 3600 == 300


def test_dates_that_change_must_say_which_number_is_the_month(tmp_path):
    path = write_table(tmp_path / "p.csv", HEADER, ROWS[:2], time=["04/03/26 23:59:59.9", "05/03/26 00:00:00.0"])
    with pytest.raises(SonostreamError, match="Line 3 has the time '05/03/26"):
        PoseTable(path)


def test_a_row_of_units_or_of_sums_is_no_pose(tmp_path):
    rows = [["-"] * 7, *ROWS, np.mean(ROWS, axis=0)]
    path = write_table(
        tmp_path / "p.csv", HEADER, rows, remark=["", *[""] * 12, "Average"], status=["", *["OK\0"] * 13]
    )
    assert np.allclose(PoseTable(path).matrices, POSES)
