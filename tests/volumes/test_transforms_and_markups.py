import contextlib
import json

import h5py
import numpy as np
import pytest
import SimpleITK as sitk
from damage import DAMAGE, damaged
from hypothesis import given
from hypothesis import strategies as st

from sonostream import SonostreamError, write_transform
from sonostream.engine.arrays import transform_points
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.formats.geometry.markups import read_markups, read_nodes
from sonostream.stream.formats.geometry.transform_files import NotATransformError, read_transform
from sonostream.stream.formats.volumes.ct import read_shape
from sonostream.stream.formats.volumes.facts import describe

POSE = rigid((10, 20, 30), (1.5, -2, 300))
FLIP = np.array([-1, -1, 1])


def itk_transforms():
    euler = sitk.Euler3DTransform((5, 6, 7), 0.1, 0.2, 0.3, (10, 20, 30))
    other_order = sitk.Euler3DTransform(euler)
    other_order.SetComputeZYX(True)
    versor = sitk.VersorRigid3DTransform((0, 0.6, 0.8), 0.7, (1, 2, 3), (-9, 8, 7))
    return {
        "euler": euler,
        "euler in the other order": other_order,
        "versor": versor,
        "similarity": sitk.Similarity3DTransform(1, (0, 0.6, 0.8), 0.7, (1, 2, 3), (-9, 8, 7)),
        "translation": sitk.TranslationTransform(3, (1, 2, 3)),
        "affine": sitk.AffineTransform(POSE[:3, :3].ravel().tolist(), (1, 2, 3), (4, 5, 6)),
        "composite": sitk.CompositeTransform([euler, versor]),
    }


@pytest.mark.parametrize("kind", itk_transforms())
@pytest.mark.parametrize("suffix", [".tfm", ".txt", ".h5", ".mat"])
def test_every_rigid_itk_transform_moves_points_as_itk_does(tmp_path, kind, suffix):
    transform = itk_transforms()[kind]
    sitk.WriteTransform(transform, path := tmp_path / f"t{suffix}")
    if (kind, suffix) == ("composite", ".mat"):
        with pytest.raises(SonostreamError, match="several transforms"):
            read_transform(path)
        return
    in_reference = np.random.default_rng(0).normal(0, 50, (4, 3))
    in_ct = np.array([transform.TransformPoint(point) for point in in_reference * FLIP]) * FLIP
    assert np.allclose(transform_points(read_transform(path), in_ct), in_reference)
    assert describe(path)["kind"] == "transform"


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (sitk.BSplineTransform(3), "not a linear transform"),
        (sitk.Euler2DTransform(), "not a 3-D transform"),
        (sitk.Similarity3DTransform(1.1, (0, 0, 1), 0.2), "not rigid"),
    ],
)
@pytest.mark.parametrize("name", ["t.tfm", "t.h5"])
def test_other_transforms_are_refused_by_cause(tmp_path, transform, cause, name):
    sitk.WriteTransform(transform, tmp_path / name)
    with pytest.raises(SonostreamError, match=cause):
        read_transform(tmp_path / name)


@pytest.mark.parametrize("name", ["t.tfm", "t.h5"])
def test_for_itk_our_transform_takes_reference_points_to_the_ct_in_lps(tmp_path, name):
    write_transform(path := tmp_path / name, POSE)
    in_ct = np.array([5.0, 6, 7])
    assert np.allclose(sitk.ReadTransform(path).TransformPoint(transform_points(POSE, in_ct) * FLIP), in_ct * FLIP)
    assert np.allclose(read_transform(path), POSE)


def test_other_files_are_refused_quietly(tmp_path, capfd):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["frames"] = np.zeros(9)
    (tmp_path / "notes.json").write_text('{"a": 1}')
    (tmp_path / "notes.txt").write_text("Left knee")
    for path in tmp_path.iterdir():
        with pytest.raises(NotATransformError, match=r"something else|16 numbers"):
            read_transform(path)
    assert capfd.readouterr() == ("", "")


def test_a_damaged_string_heap_is_refused_rather_than_looped_in(tmp_path):
    write_transform(path := tmp_path / "t.h5", POSE)
    content = bytearray(path.read_bytes())
    heap = content.index(b"GCOL")
    content[heap + 16] = 7  # The first string's number.
    content[heap + 24] = 200  # Its size, which now ends among zeros.
    path.write_bytes(content)
    with pytest.raises(SonostreamError, match="damaged"):
        read_transform(path)


def rows(separator):
    return "\n".join(separator.join(f"{value:.6f}" for value in row) for row in POSE)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (rows(","), "utf-8-sig"),
        (rows("\t"), "utf-16"),
        (rows(";").replace(".", ","), "cp1252"),
        (rows(" ").replace(".", ",").replace("\n", " "), "utf-8"),
        (f"Knee 2, 2027\n\n{rows(' ')}  # the last row\n".replace("-", "\N{MINUS SIGN}"), "utf-8"),
        (str(POSE), "utf-8"),
        (json.dumps(POSE.tolist()), "utf-8"),
        (json.dumps({"ct_to_reference": POSE.tolist()}), "utf-16"),
    ],
)
def test_a_matrix_as_people_save_it(tmp_path, text, encoding):
    (path := tmp_path / "start.txt").write_text(text, encoding=encoding, newline="\r\n")
    assert np.allclose(read_transform(path), POSE, atol=1e-5)


def test_a_matrix_that_lacks_a_number_or_is_transposed_is_refused(tmp_path):
    (path := tmp_path / "start.txt").write_text(rows(" ")[:-9])
    with pytest.raises(SonostreamError, match="hold 15, where a matrix has 16"):
        read_transform(path)
    path.write_text("1,0,0,5\n0,1,0,(7.5)\n0,0,1,0\n0,0,0,1")
    with pytest.raises(SonostreamError, match=r"Line 2 holds '\(7.5\)'"):
        read_transform(path)
    np.savetxt(path, POSE.T)
    with pytest.raises(SonostreamError, match="transposed"):
        read_transform(path)


def test_slicers_own_transforms(data):
    expected = json.loads((data / "slicer" / "expected.json").read_text())
    for stem in ("linear", "inverted", "hardened", "composite"):
        for path in (data / "slicer").glob(f"{stem}.*"):
            assert np.allclose(read_transform(path), expected[f"{stem}.*"]["to_parent_ras"], atol=1e-9)
    for name in ("warp.tfm", "warp.h5"):
        with pytest.raises(SonostreamError, match="not a linear transform"):
            read_transform(data / "slicer" / name)


@given(st.sampled_from(["t.tfm", "t.h5", "t.mat", "t.txt"]), DAMAGE)
@pytest.mark.parser
def test_a_damaged_transform_is_read_or_refused(tmp_path, name, damage):
    path = tmp_path / name
    if name == "t.txt":
        np.savetxt(path, POSE)
    elif name == "t.mat":
        sitk.WriteTransform(itk_transforms()["euler"], path)
    else:
        write_transform(path, POSE)
    path.write_bytes(damaged(path.read_bytes(), damage))
    with contextlib.suppress(SonostreamError):
        assert np.linalg.det(read_transform(path)) == pytest.approx(1)


def node(kind, name, points, **fields):
    controls = [{"label": f"{name}-{n}", "position": list(point)} for n, point in enumerate(points, 1)]
    return {"type": kind, "name": name, "controlPoints": controls, **fields}


def markups_file(path, *nodes, encoding="utf-8"):
    path.write_text(json.dumps({"markups": nodes}), encoding=encoding)
    return path


HEAD = node("Line", "head", [(0, 40, 0), (0, -40, 0)])
CEREBELLUM = node("Line", "TCD", [(-12, 20, -10), (12, 20, -10)])


def test_a_point_list_is_read_in_ras_without_the_points_not_yet_placed(tmp_path):
    points = node("Fiducial", "F", [(1, 2, 3), (4, 5, 6), (0, 0, 0)])
    points["controlPoints"][2]["positionStatus"] = "undefined"
    microns = node("Curve", "C", [(7000, 8000, 9000)], coordinateSystem="RAS", coordinateUnits=["um", "UCUM", "micron"])
    path = markups_file(tmp_path / "p.mrk.json", points, microns, encoding="utf-16")
    assert read_shape(path).vertices.tolist() == [[-1, -2, 3], [-4, -5, 6], [7, 8, 9]]
    assert describe(path)["points_ras_mm"] == {"F-1": [-1, -2, 3], "F-2": [-4, -5, 6], "C-1": [7, 8, 9]}


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([HEAD], "lines named head and cerebellum"),
        ([HEAD, node("Line", "TCD", [(1, 2, 3)])], "'TCD'.*not finished"),
        ([HEAD, node("Line", "TCD", [(0, 1, 0), (0, 9, 0)])], "give no plane"),
        ([HEAD, CEREBELLUM, node("Plane", "head plane", [(1, 2, 3)])], "'head plane'.*not finished"),
        ([HEAD, CEREBELLUM | {"coordinateSystem": "IJK"}], "LPS or RAS"),
        ([HEAD, CEREBELLUM | {"controlPoints": [{"positionStatus": "done"}]}], "positionStatus is 'done'"),
        ([HEAD, node("Line", "TCD", [(1, 2, 3), (4, None, 6)])], "position is not three numbers"),
    ],
)
def test_unusable_fetal_markups_name_the_cause(tmp_path, nodes, cause):
    with pytest.raises(SonostreamError, match=cause):
        read_markups([markups_file(tmp_path / "a.mrk.json", *nodes)])


def test_a_stray_line_is_not_the_head_because_of_its_files_name(tmp_path):
    stray = node("Line", "L_1", [(0, 0, 0), (0, 5, 5)])
    path = markups_file(tmp_path / "head.mrk.json", stray, HEAD, CEREBELLUM | {"type": "line"})
    annotation = read_markups([path])
    assert {key: boxes[0].size for key, boxes in annotation.items() if boxes} == {"head": 80, "cerebellum": 24}


def test_slicers_own_markups(data):
    expected = json.loads((data / "slicer" / "expected.json").read_text())
    centres = [ball["centre_ras"] for ball in expected["balls"].values()]
    assert np.allclose(read_nodes(data / "slicer" / "points.mrk.json")[0].points, centres, atol=1e-3)
    assert describe(data / "slicer" / "roi.mrk.json")["nodes"] == "roi (ROI)"
    annotation = read_markups((data / "slicer" / "markups").iterdir())
    assert np.allclose(annotation["cisterna_magna"][0].calipers, expected["markups"]["lines_ras"]["CM"])
    assert np.allclose(annotation["head"][0].axes[2], expected["markups"]["head_plane_normal_ras"])


@given(DAMAGE)
@pytest.mark.parser
def test_damaged_markups_are_read_or_refused(tmp_path, damage):
    path = markups_file(tmp_path / "a.mrk.json", HEAD, CEREBELLUM, node("Plane", "head", [(0, 0, 0)], normal=[0, 0, 1]))
    path.write_bytes(damaged(path.read_bytes(), damage))
    with contextlib.suppress(SonostreamError):
        assert describe(path)["kind"] == "markups"
        assert np.isfinite(read_markups([path])["head"][0].axes).all()
