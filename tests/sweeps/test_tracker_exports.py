"""Pose tables laid out as trackers and programs write them, with one tool or several."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonostream import PoseOptions, SonostreamError, open_sweep, with_poses
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.formats.poses.table import PoseTable

from exports import pose_rows, write_pictures

COUNT = 12
TIMES_S = np.arange(COUNT) / 20
TRUTH = np.array([rigid((20, -35, 40 + n), (50 + 0.7 * n, -30, 120 - 0.2 * n)) for n in range(COUNT)])
MARKER = np.array([rigid((5 + n, 60, -10), (-200, 30 + 2 * n, -1500)) for n in range(COUNT)])
PROBE = MARKER @ TRUTH
STYLUS = np.array([rigid((0, 0, n), (300, 300, -1200)) for n in range(COUNT)])
AXES = ["x", "y", "z", "qw", "qx", "qy", "qz"]


def cells(pose, order=AXES, scale=1):
    values = dict(zip(AXES, pose_rows([pose], "quaternion")[1][0], strict=True))
    return [f"{values[name] * (scale if len(name) == 1 else 1):.9f}" for name in order]


def text_of(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def read(tmp_path, text, name="poses.csv", **options):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return PoseTable(tmp_path / name, PoseOptions(**options))


def assert_true(table):
    assert table.statuses == ["OK"] * COUNT
    assert np.allclose(table.matrices, TRUTH, atol=1e-4)


def wide(*tools):
    """tools: a pattern for the columns' names, and the poses."""
    header = ["time", *(pattern.format(axis) for pattern, _ in tools for axis in AXES)]
    rows = [[TIMES_S[n], *(cell for _, poses in tools for cell in cells(poses[n]))] for n in range(COUNT)]
    return text_of([header, *rows])


def long(column, *tools, timed=True):
    rows = [
        [TIMES_S[n] + 0.002 * turn if timed else "", name, *cells(poses[n])]
        for n in range(COUNT)
        for turn, (name, poses) in enumerate(tools)
    ]
    return text_of([["time", column, *AXES], *rows])


def ndi(hidden_marker=()):
    order = ["qw", "qx", "qy", "qz", "x", "y", "z"]
    names = ["Frame", "Face", "State", "Q0", "Qx", "Qy", "Qz", "Tx", "Ty", "Tz", "Error", "Markers"]
    names += ["State", "Tx", "Ty", "Tz"] * 3
    rows = [["Tools", "Port 4: 8700339 s/n:3A", *names, "Port 5: 8700449 s/n:3B", *names]]
    for n in range(COUNT):
        spheres = [0.2, 3, *["OK", 1.5, 2.5, -900.5] * 3]
        marker = ["Too Few Markers", *["-3.697314E28"] * 7] if n in hidden_marker else ["OK", *cells(MARKER[n], order)]
        rows.append([2, "", 900 + 3 * n, 1, *marker, *spheres, "", 900 + 3 * n, 1, "OK", *cells(PROBE[n], order)])
        rows[-1] += spheres
    return text_of(rows)


def motive(*bodies):
    order = ["qx", "qy", "qz", "qw", "x", "y", "z"]
    kinds = ["Rigid Body"] * 8 + ["Rigid Body Marker"] * 3
    rows = [
        ["Format Version", "1.23", "Take Name", "a", "Rotation Type", "Quaternion", "Length Units", "Centimeters"],
        [],
        ["", "Type", *kinds * len(bodies)],
        ["", "Name", *(own for name, _ in bodies for own in [name] * 8 + [f"{name}:Marker1"] * 3)],
        ["", "ID", *["9F"] * 11 * len(bodies)],
        ["", "", *(["Rotation"] * 4 + ["Position"] * 3 + ["Mean Marker Error"] + ["Position"] * 3) * len(bodies)],
        ["Frame", "Time (Seconds)", *[*"XYZWXYZ", "", *"XYZ"] * len(bodies)],
    ]
    for n in range(COUNT):
        rows.append([n, TIMES_S[n], *(x for _, poses in bodies for x in [*cells(poses[n], order, 0.1), 0.01, 1, 2, 3])])
    return text_of(rows)


def blocks(poses, height=4, before=lambda n: "", delimiter=" "):
    return "".join(before(n) + text_of(pose[:height].round(9), delimiter) for n, pose in enumerate(poses))


@pytest.mark.parametrize(
    ("probe", "reference"),
    [
        ("probe_{}", "reference_{}"),
        ("{}_probe", "{}_ref"),
        ("probe{}", "ref{}"),
        ("{}probe", "{}ref"),
        ("US.pose.{}", "Patient.pose.{}"),
        ("ProbeToTracker_{}", "ReferenceToTracker_{}"),
        ("Transducer {}", "DRB {}"),
    ],
)
def test_a_reference_markers_columns_are_applied(tmp_path, probe, reference):
    table = read(tmp_path, wide((reference, MARKER), (probe, PROBE), ("stylus_{}", STYLUS)))
    assert_true(table)
    assert reference.format("x") in table.note


def test_matrices_named_as_transforms(tmp_path):
    header = [f"{name}ToTracker_{i}{j}" for name in ("Probe", "Reference") for i in range(4) for j in range(4)]
    assert_true(read(tmp_path, text_of([header, *np.hstack([PROBE.reshape(-1, 16), MARKER.reshape(-1, 16)])])))


def test_a_pose_that_is_relative_already_is_not_made_so_again(tmp_path):
    tools = [("ProbeToTracker_{}", PROBE), ("ProbeToReference_{}", TRUTH), ("ReferenceToTracker_{}", MARKER)]
    assert_true(read(tmp_path, wide(*tools)))
    assert_true(read(tmp_path, wide(("{}", TRUTH), ("{}_std", STYLUS))))


@pytest.mark.parametrize("column", ["tool", "ToolName", "child_frame_id", "name"])
@pytest.mark.parametrize("timed", [True, False])
def test_tools_may_take_turns_in_the_rows(tmp_path, column, timed):
    assert_true(read(tmp_path, long(column, ("Ref", MARKER), ("Probe", PROBE), ("Stylus", STYLUS), timed=timed)))


def test_a_frame_without_the_references_row_has_no_pose(tmp_path):
    lines = long("tool", ("Ref", MARKER), ("Probe", PROBE)).splitlines()
    del lines[1 + 2 * 5]
    table = read(tmp_path, "\n".join(lines))
    assert table.statuses == ["OK"] * 5 + ["REFERENCE_MISSING"] + ["OK"] * 6
    assert np.allclose(table.matrices[6:], TRUTH[6:], atol=1e-4)


@pytest.mark.parametrize(
    ("text", "names", "probe", "reference"),
    [
        (wide(("tool1_{}", MARKER), ("tool2_{}", PROBE)), "tool1 .*tool2 ", "tool2", "tool1"),
        (wide(("{}1", MARKER), ("{}2", PROBE)), "x1 .*x2 ", "2", "1"),
        (wide(("{}", MARKER), ("{}", PROBE)), "1 .*2 ", "2", "1"),
        (wide(("{}", PROBE), ("ref_{}", MARKER)), "ref_x", "1", "ref"),
        (wide(("probe_{}", PROBE), ("femur_{}", MARKER)), "femur_x", None, "femur"),
        (long("geometryId", (8, MARKER), (110, PROBE)), "8 .*110 ", "110", "8"),
        (ndi(), "Port 4 .*Port 5 ", "5", "port 4"),
        (motive(("Rigid Body 1", MARKER), ("Rigid Body 2", PROBE)), "body 1 .*body 2 ", "2", "Rigid Body 1"),
    ],
    ids=range(8),
)
def test_tools_whose_names_leave_doubt_are_listed_and_can_be_chosen(tmp_path, text, names, probe, reference):
    with pytest.raises(SonostreamError, match=f"several tools: .*{names}.*--reference-tool"):
        read(tmp_path, text)
    assert_true(read(tmp_path, text, probe_tool=probe, reference_tool=reference))
    assert np.allclose(read(tmp_path, text, probe_tool=probe, reference_tool="none").matrices, PROBE, atol=1e-4)


def test_a_hidden_reference_costs_its_frames(tmp_path):
    table = read(tmp_path, ndi(hidden_marker=[0, 7]), probe_tool="5", reference_tool="4")
    assert [n for n, status in enumerate(table.statuses) if status == "REFERENCE_TOO_FEW_MARKERS"] == [0, 7]
    assert table.statuses.count("OK") == COUNT - 2


def test_motives_header_gives_the_bodies_the_unit_and_the_times(tmp_path):
    for bodies in ([("Probe", PROBE), ("Patient", MARKER)], [("Linear", TRUTH)]):
        table = read(tmp_path, motive(*bodies))
        assert_true(table)
        assert np.allclose(table.times, TIMES_S)


def test_tools_may_be_named_in_the_row_above(tmp_path):
    titles = text_of([["", "Reference", *[""] * 6, "Probe"]])
    assert_true(read(tmp_path, titles + wide(("{}", MARKER), ("{}", PROBE))))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (long("k", ("a", MARKER), ("b", PROBE)), "jump between 2 places"),
        (long("k", ("a", MARKER), ("b", PROBE), ("c", STYLUS)), "jump between 3 places"),
        (wide(("ReferenceToProbe_{}", TRUTH)), "inverse"),
        (wide(("reference_{}", MARKER)), "not to be the probe"),
        (wide(("{}", PROBE), ("ref_{}", MARKER)).replace("ref_q", "other"), "ref_x, ref_y, ref_z .* no whole pose"),
        ("x,y,z,x,y,z,qw,qx,qy,qz\n1,2,3,100,200,300,1,0,0,0", "Several columns are called x"),
        (blocks(TRUTH).replace("0.0 0.0 0.0 1.0\n", "", 1), "Is one missing"),
        (blocks(TRUTH).replace("0.0 0.0 0.0 1.0\n", "0 0 1\n", 1), "Is one missing"),
        (wide(("{}", PROBE), ("ref_k{}k", MARKER)), "ref_kxk, .* no whole pose"),
        (wide(("ImageToReference_{}", TRUTH)), "not to be the probe"),
    ],
    ids=range(10),
)
def test_what_would_give_wrong_poses_is_refused(tmp_path, text, cause):
    with pytest.raises(SonostreamError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        blocks(TRUTH),
        blocks(TRUTH, height=3),
        blocks(TRUTH.transpose(0, 2, 1), delimiter=","),
        blocks(TRUTH, delimiter=";").replace(".", ","),
        blocks(TRUTH, delimiter="\t").replace(".", ","),
        blocks(TRUTH, delimiter=", ", before=lambda n: "\n"),
        blocks(TRUTH, before=lambda n: f"\nval(:,:,{n + 1}) =\n\n"),
        blocks(TRUTH, before=lambda n: f"# Frame {n}\n"),
        blocks(TRUTH, before=lambda n: f"{n / 20}\n"),
        f"{COUNT}\n" + blocks(TRUTH),
        blocks(TRUTH, before=lambda n: f"{n} {n} {n + 1}\n"),
        "\n".join(np.array2string(pose, suppress_small=True) for pose in TRUTH),
        "".join(blocks([MARKER[n], PROBE[n]], before=["Reference\n", "Probe\n"].__getitem__) for n in range(COUNT)),
        text_of(TRUTH[:, :3].reshape(-1, 12), " "),
        text_of(np.column_stack([TIMES_S, TRUTH.reshape(-1, 16)])),
        text_of([n, *pose[:3].ravel()] for n, pose in enumerate(TRUTH)),
    ],
    ids=range(16),
)
def test_matrices_need_no_header_and_may_take_several_lines(tmp_path, text):
    assert_true(read(tmp_path, text, "poses.txt"))


def test_a_line_before_each_block_may_name_its_picture(tmp_path):
    folder = write_pictures(tmp_path / "frames", np.zeros((COUNT, 16, 16), np.uint8))
    (tmp_path / "p.txt").write_text(blocks(TRUTH[::-1], before=lambda n: f"frame{COUNT - 1 - n}.png\n"))
    sweep = with_poses(open_sweep(folder), tmp_path / "p.txt")
    assert np.allclose([frame.transforms["ProbeToReference"] for frame in sweep], TRUTH)


def test_a_first_row_without_a_pose_keeps_its_place(tmp_path):
    rows = [["NaN"] * 16, *TRUTH.reshape(-1, 16)[1:]]
    assert read(tmp_path, text_of(rows)).statuses == ["MISSING"] + ["OK"] * (COUNT - 1)
    rows = [["nan"] * 7, *map(cells, TRUTH[1:])]
    assert read(tmp_path, text_of(rows), columns=",".join(AXES)).statuses == ["MISSING"] + ["OK"] * (COUNT - 1)


XYZW = ["x", "y", "z", "qx", "qy", "qz", "qw"]


def test_ros_messages_are_in_metres_and_have_the_time_of_capture(tmp_path):
    start_ns = 1_700_000_000 * 10**9
    pose = [f"position.{axis}" for axis in "xyz"] + [f"orientation.{axis}" for axis in "xyzw"]
    header = ["%time", "field.header.seq", "field.header.stamp", "field.header.frame_id"]
    rows = [
        [start_ns + 10**9, n, start_ns + n * 50_000_000, "world", *cells(TRUTH[n], XYZW, 1e-3)] for n in range(COUNT)
    ]
    table = read(tmp_path, text_of([header + [f"field.pose.{name}" for name in pose], *rows]))
    assert_true(table)
    assert table.files is None
    assert np.allclose(table.times * table.time_unit_s - 1_700_000_000, TIMES_S, atol=1e-5)

    header = ["header.stamp.sec", "header.stamp.nanosec", *(f"pose.{name}" for name in pose)]
    rows = [[7 + n // 10, n % 10 * 10**8, *cells(TRUTH[n], XYZW)] for n in range(COUNT)]
    assert np.allclose(read(tmp_path, text_of([header, *rows])).times, 7 + np.arange(COUNT) / 10)


@pytest.mark.parametrize("header", ["", "# ground truth\n# timestamp tx ty tz qx qy qz qw\n"])
def test_a_tum_trajectory(tmp_path, header):
    text = header + text_of(([TIMES_S[n], *cells(TRUTH[n], XYZW, 1e-3)] for n in range(COUNT)), " ")
    assert_true(read(tmp_path, text, "poses.tum", units="m"))
    assert_true(read(tmp_path, "# Units: metres\n" + text, "poses.tum"))
    with pytest.raises(SonostreamError, match="metres"):
        read(tmp_path, text, "poses.tum")


def test_a_rotation_and_a_translation_as_indexed_arrays(tmp_path):
    header = [f"translationMM[{i}]" for i in range(3)] + [f"rotation[{i}][{j}]" for i in range(3) for j in range(3)]
    assert_true(read(tmp_path, text_of([header, *([*pose[:3, 3], *pose[:3, :3].ravel()] for pose in TRUTH)])))


def test_cells_after_the_named_columns_are_ignored_unless_commas_split_numbers(tmp_path):
    text = text_of([*cells(pose), 0.5, "fine"] for pose in TRUTH)
    assert_true(read(tmp_path, text, columns=",".join(AXES)))
    with pytest.raises(SonostreamError, match="decimal commas"):
        read(tmp_path, text.replace(".", ","), columns="x,y,z,rx,ry,rz", euler="xyz")


@pytest.mark.parametrize("form", ["euler", "quaternion", "matrix"])
@pytest.mark.parametrize("origin", [0, 5, COUNT - 1])
@pytest.mark.parametrize("status", [[], ["OK"]])
def test_the_identity_is_a_pose_only_where_the_probe_passes_the_origin(tmp_path, form, origin, status):
    def statuses(poses):
        header, rows = pose_rows(poses, form)
        text = text_of([header + ["status"] * len(status), *(row + status for row in rows)])
        return read(tmp_path, text, euler="xyz", units="deg").statuses

    relative = np.linalg.inv(TRUTH[origin]) @ TRUTH
    relative[origin] = np.eye(4)
    assert statuses(relative) == ["OK"] * COUNT
    hidden = TRUTH.copy()
    hidden[origin] = np.eye(4)
    assert statuses(hidden) == ["MISSING" if n == origin else "OK" for n in range(COUNT)]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("valid", "1.0", "0.0"),
        ("is_missing", "False", "True"),
        ("probe_status", "OK", "Missing"),
        ("ReferenceVisible", "yes", "no"),
    ],
)
def test_flags_for_a_hidden_tool(tmp_path, name, good, bad):
    rows = [[*cells(pose), bad if n == 3 else good] for n, pose in enumerate(TRUTH)]
    statuses = read(tmp_path, text_of([[*AXES, name], *rows])).statuses
    assert [n for n, status in enumerate(statuses) if status != "OK"] == [3]


@pytest.mark.parametrize(("name", "advice"), [("p.mat", "writematrix"), ("p.xlsx", "as CSV"), ("p.xyz", ".csv")])
def test_other_types_of_pose_file_are_refused_with_what_is_read(tmp_path, name, advice):
    (tmp_path / name).write_bytes(b"\0\1")
    with pytest.raises(SonostreamError, match=advice):
        with_poses(open_sweep(write_pictures(tmp_path / "f", np.zeros((1, 16, 16), np.uint8))), tmp_path / name)


SAMPLES = [
    ndi(),
    motive(("Probe", PROBE), ("Ref", MARKER)),
    long("tool", ("Ref", MARKER), ("Probe", PROBE)),
    wide(("probe_{}", PROBE), ("ref_{}", MARKER)),
    blocks(TRUTH, before=lambda n: f"{n / 20}\n"),
    text_of(np.column_stack([TIMES_S, TRUTH.reshape(-1, 16)])),
]
EDITS = st.tuples(st.integers(0, 1500), st.integers(0, 20), st.text(',;."\n\t -e019x#:nan[', max_size=4))


@pytest.mark.parser
@pytest.mark.filterwarnings("error")
@given(st.integers(0, len(SAMPLES) - 1), st.lists(EDITS, max_size=4))
def test_a_damaged_export_gives_finite_poses_or_a_message(tmp_path, sample, edits):
    text = SAMPLES[sample]
    for at, length, new in edits:
        text = text[:at] + new + text[at + length :]
    options = {"probe_tool": "5", "reference_tool": "4"} if sample == 0 else {}
    with suppress(SonostreamError):
        assert np.isfinite(read(tmp_path, text, **options).matrices).all()
