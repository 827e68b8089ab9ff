"""Screws and landmarks, as 3D Slicer saves them."""

import json
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonostream import SonostreamError, read_landmarks, read_plan
from sonostream.engine.navigation.figures import Landmark, Screw
from sonostream.stream import protocol

ENTRY = (1.0, 2.0, 3.0)
TARGET = (4.0, 35.0, 6.0)


def node(kind, *points, system="LPS", **fields):
    """points: each a label and a RAS position."""
    sign = -1 if system == "LPS" else 1
    controls = [{"label": label, "position": [sign * x, sign * y, z]} for label, (x, y, z) in points]
    return {"type": kind, "coordinateSystem": system, "controlPoints": controls, **fields}


def saved(folder, name, *nodes):
    path = folder / f"{name}.mrk.json"
    path.write_text(json.dumps({"markups": nodes}), encoding="utf-8")
    return path


@pytest.mark.parametrize("system", ["LPS", "RAS"])
@pytest.mark.parametrize(
    ("kind", "points", "name"),
    [
        ("Line", [("L-1", ENTRY), ("L-2", TARGET)], "file"),
        ("Line", [("L4 left-1", ENTRY), ("L4 left-2", TARGET)], "file"),
        ("Curve", [("OC-1", ENTRY), ("OC-2", TARGET)], "file"),
        ("Fiducial", [("L4LeftTarget", TARGET), ("L4LeftEntry", ENTRY)], "L4Left"),
        ("Line", [("Target", TARGET), ("Entry", ENTRY)], "file"),
        ("Fiducial", [("F-1", ENTRY), ("F-2", TARGET)], "file"),
        ("Fiducial", [("L4_left_target", TARGET), ("tip", (9, 9, 9)), ("L4_left_Entry", ENTRY)], "L4_left"),
        ("Fiducial", [("Entry point 2", ENTRY), ("Target point 2", TARGET)], "screw 2"),
    ],
)
def test_a_screw_is_read_however_it_was_marked(tmp_path, system, kind, points, name):
    assert read_plan(saved(tmp_path, "file", node(kind, *points, system=system))) == [Screw(name, ENTRY, TARGET)]


def test_screws_come_from_several_files_and_keep_apart(tmp_path):
    line = node("Line", ("", ENTRY), ("", TARGET))
    paths = [
        saved(tmp_path, "L4\tleft", line, line, node("Line")),
        saved(tmp_path, "Entry", node("Fiducial", ("F-1", ENTRY))),
        saved(tmp_path, "Target", node("Fiducial", ("F_1-1", TARGET))),
    ]
    assert read_plan(paths) == [Screw(name, ENTRY, TARGET) for name in ("L4 left", "L4 left (2)", "screw")]


def test_labels_name_a_line_only_where_its_file_cannot(tmp_path):
    left, right = (node("Line", (f"{side}-1", ENTRY), (f"{side}-2", TARGET)) for side in ("left", "right"))
    paths = [saved(tmp_path, "plan", left, right), saved(tmp_path, "cloned", left)]
    assert [screw.name for screw in read_plan(paths)] == ["left", "right", "cloned"]
    with pytest.raises(SonostreamError, match=r"no screw in .*points\.mrk\.json"):
        read_plan([*paths, saved(tmp_path, "points", node("Fiducial", ("F-1", ENTRY), ("F-2", TARGET)))])


def test_one_file_can_hold_both_the_plan_and_the_landmarks(tmp_path):
    points = [("entry", ENTRY), ("target", TARGET), ("Spinous process", (7, 8, 9)), ("", (0, 0, 1))]
    path = saved(tmp_path, "case", node("Fiducial", *points))
    assert read_landmarks(path) == [Landmark("Spinous process", (7, 8, 9)), Landmark("case-4", (0, 0, 1))]
    assert len(read_plan(path)) == 1


@pytest.mark.parametrize(
    ("read", "marked", "cause"),
    [
        (read_plan, node("Line", ("L-1", ENTRY)), "is not finished"),
        (read_plan, node("Fiducial", ("a", ENTRY), ("b", TARGET), ("c", TARGET)), "no screw"),
        (read_plan, node("Fiducial", ("L3 entry", ENTRY), ("L4 target", TARGET)), "one entry and one target"),
        (read_landmarks, node("Line", ("L-1", ENTRY), ("L-2", TARGET)), "no landmark"),
        (read_landmarks, node("Fiducial", *[("a", ENTRY)] * 65), "at most 64"),
    ],
)
def test_markups_that_are_ambiguous_are_refused(tmp_path, read, marked, cause):
    with pytest.raises(SonostreamError, match=cause):
        read(saved(tmp_path, "file", marked))


LABELS = st.sampled_from(["entry", "Target-1", "L-1", "a entry", "a target", "x" * 200]) | st.text(max_size=5)
POINTS = st.tuples(LABELS, st.tuples(*[st.floats(-99, 99)] * 3))


@pytest.mark.parser
@given(st.lists(st.tuples(st.sampled_from(["Line", "Fiducial", "Plane"]), st.lists(POINTS, max_size=4)), max_size=3))
def test_any_markups_give_an_error_or_names_that_the_wire_takes(tmp_path, nodes):
    path = saved(tmp_path, "file", *(node(kind, *points) for kind, points in nodes))
    for read, request in ((read_plan, protocol.LoadPlan), (read_landmarks, protocol.LoadLandmarks)):
        markups = []
        with suppress(SonostreamError):
            markups = read(path)
        assert len({markup.name.casefold() for markup in markups}) == len(markups)
        assert msgspec.convert(msgspec.to_builtins(request(markups)), request) == request(markups)
