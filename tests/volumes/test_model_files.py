import base64
import contextlib
import json
import tracemalloc
import zlib

import numpy as np
import pytest
import trimesh
from damage import DAMAGE, damaged
from hypothesis import given
from hypothesis import strategies as st

from sonostream import SonostreamError, read_mesh, write_mesh
from sonostream.engine.mesh import Mesh

# A house's front: a square, and a roof of two triangles as a strip.
POINTS = np.array([[1, 2, 3], [11, 2, 3], [11, 12, 3], [1, 12, 3], [3, 16, 3], [9, 16, 3]], float)
SQUARE = [0, 1, 2, 3]
STRIP = [3, 2, 4, 5]


def legacy(binary, version, title="SPACE=RAS"):
    def numbers(values, dtype):
        return np.asarray(values, dtype).tobytes() if binary else " ".join(map(str, np.ravel(values))).encode()

    def cells(keyword, ids):
        if version < 5:
            return [f"{keyword} 1 {len(ids) + 1}".encode(), numbers([len(ids), *ids], ">i4")]
        offsets = [b"OFFSETS vtktypeint64", numbers([0, len(ids)], ">i8")]
        return [f"{keyword} 2 {len(ids)}".encode(), *offsets, b"CONNECTIVITY vtktypeint64", numbers(ids, ">i8")]

    lines = [f"# vtk DataFile Version {version}\n{title}\n{'BINARY' if binary else 'ASCII'}\nDATASET POLYDATA".encode()]
    lines += [b"POINTS 6 float", numbers(POINTS, ">f4"), b"METADATA\nINFORMATION 0\n"]
    lines += [*cells("LINES", [0, 2, 4]), *cells("POLYGONS", SQUARE), *cells("TRIANGLE_STRIPS", STRIP)]
    return b"\n".join([*lines, b"POINT_DATA 6\nSCALARS s float\nLOOKUP_TABLE default", numbers(range(6), ">f4"), b""])


def xml(layout, compressed=False, space=b"RAS"):
    appended = bytearray()

    def array(kind, name, values):
        values = np.array(values, {"String": "u1", "Float64": "<f8", "Int32": "<i4"}[kind])
        sizes, content = np.array([values.nbytes], "<u8"), values.tobytes()
        if compressed:
            content = zlib.compress(content)
            sizes = np.array([1, 32768, values.nbytes, len(content)], "<u8")
        encoded = base64.b64encode(sizes) + base64.b64encode(content)
        start = f'<DataArray type="{kind}" Name="{name}" format='
        if layout == "ascii":
            return f'{start}"ascii">{" ".join(map(str, values.ravel()))}</DataArray>'
        if layout == "binary":
            return f'{start}"binary">\n{encoded.decode()}\n</DataArray>'
        offset = len(appended)
        appended.extend(sizes.tobytes() + content if layout == "raw" else encoded)
        return f'{start}"appended" offset="{offset}"/>'

    compressor = 'compressor="vtkZLibDataCompressor"' if compressed else ""
    text = f"""<VTKFile type="PolyData" byte_order="LittleEndian" header_type="UInt64" {compressor}><PolyData>
    <FieldData>{array("String", "SPACE", [*space, 0])}</FieldData>
    <Piece NumberOfPoints="6" NumberOfPolys="1" NumberOfStrips="1"><Points>{array("Float64", "p", POINTS)}</Points>
    <Polys>{array("Int32", "connectivity", SQUARE)}{array("Int32", "offsets", [4])}</Polys>
    <Strips>{array("Int32", "connectivity", STRIP)}{array("Int32", "offsets", [4])}</Strips></Piece></PolyData>"""
    tail = f'<AppendedData encoding="{layout}">\n _'.encode() + appended + b"\n</AppendedData>" if appended else b""
    return text.encode() + tail + b"</VTKFile>"


MODELS = {
    **{f"{binary}-{version}.vtk": legacy(binary, version) for binary in (False, True) for version in (4.2, 5.1)},
    **{f"{how}-{packed}.vtp": xml(how, packed) for how in ("binary", "base64", "raw") for packed in (False, True)},
    "ascii.vtp": xml("ascii"),
    "windows.VTK": legacy(False, 4.2).replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("name", MODELS)
def test_vtk_models_in_every_encoding(tmp_path, name):
    (path := tmp_path / name).write_bytes(MODELS[name])
    mesh = read_mesh(path)
    assert np.array_equal(mesh.vertices, POINTS)
    assert mesh.area_normals().tolist() == [[0, 0, 50], [0, 0, 50], [0, 0, 20], [0, 0, 12]]


def test_a_vtk_model_is_lps_unless_it_says_otherwise(tmp_path):
    for name, content in {"m.vtk": legacy(True, 5.1, "vtk output"), "m.vtp": xml("raw", space=b"LPS")}.items():
        (tmp_path / name).write_bytes(content)
        assert np.array_equal(read_mesh(tmp_path / name).vertices, POINTS * [-1, -1, 1])


@pytest.mark.parametrize("name", ["m.stl", "m.PLY"])
def test_our_meshes_say_that_they_are_ras_and_untagged_ones_are_lps(tmp_path, name):
    write_mesh(path := tmp_path / name, Mesh(POINTS[:3], np.array([[0, 1, 2]])))
    assert np.array_equal(read_mesh(path).vertices, POINTS[:3])
    path.write_bytes(path.read_bytes().replace(b"SPACE=RAS", b"untagged "))
    assert np.array_equal(read_mesh(path).vertices, POINTS[:3] * [-1, -1, 1])


def test_a_vtk_file_that_is_no_surface_is_named(tmp_path):
    (path := tmp_path / "m.vtk").write_bytes(legacy(False, 4.2).replace(b"POLYDATA", b"STRUCTURED_POINTS"))
    with pytest.raises(SonostreamError, match="a volume, not a surface"):
        read_mesh(path)
    start = legacy(False, 4.2).replace(b"POLYDATA", b"UNSTRUCTURED_GRID").split(b"LINES")[0]
    path.write_bytes(start + b"CELLS 1 5\n4 0 1 2 3\nCELL_TYPES 1\n9\n")
    assert read_mesh(path).area_mm2 == 100
    path.write_bytes(start + b"CELLS 1 5\n4 0 1 2 3\nCELL_TYPES 1\n10\n")
    with pytest.raises(SonostreamError, match="solid cells"):
        read_mesh(path)


def sphere_files():
    sphere = trimesh.creation.icosphere(1, 10)
    return {
        "binary.stl": sphere.export(file_type="stl"),
        "text.stl": sphere.export(file_type="stl_ascii").encode(),
        "binary.ply": sphere.export(file_type="ply"),
        "text.ply": sphere.export(file_type="ply", encoding="ascii"),
    }


@pytest.mark.parametrize("name", [*sphere_files(), "True-4.2.vtk", "False-5.1.vtk", "raw-True.vtp", "ascii.vtp"])
def test_a_cut_model_is_refused(tmp_path, name):
    content = (MODELS | sphere_files())[name].split(b"POINT_DATA")[0]
    (path := tmp_path / name).write_bytes(content[: int(0.97 * len(content))])
    with pytest.raises(SonostreamError, match=r"cut off|damaged"):
        read_mesh(path)


def test_a_model_that_declares_a_billion_points_takes_no_memory(tmp_path):
    contents = {
        "m.vtk": legacy(True, 4.2).replace(b"POINTS 6", b"POINTS 999999999"),
        "m.vtp": xml("raw").replace(b'Points="6"', b'Points="999999999"'),
        "m.ply": sphere_files()["binary.ply"].replace(b"vertex 42", b"vertex 999999999"),
        "m.stl": bytes(80) + (999999999).to_bytes(4, "little") + bytes(500),
    }
    tracemalloc.start()
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(SonostreamError, match=r"cut off|damaged"):
            read_mesh(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_a_point_cloud_has_a_small_face_at_every_point_for_viewers_but_reads_back_as_points(tmp_path):
    points = np.moveaxis(np.indices((20, 20, 1)), 0, -1).reshape(-1, 3) * 0.5
    write_mesh(path := tmp_path / "cloud.ply", Mesh(points))
    drawn = trimesh.load(path, process=False)
    assert np.array_equal(drawn.vertices, points)
    assert np.array_equal(drawn.faces[:, 0], range(len(points)))
    assert drawn.area_faces == pytest.approx(0.125)
    assert np.array_equal(read_mesh(path).vertices, points)
    assert not len(read_mesh(path).faces)


def test_slicers_own_models(data):
    expected = json.loads((data / "slicer" / "expected.json").read_text())["box_*"]
    paths = [path for path in (data / "slicer").glob("box_*") if path.suffix != ".mtl"]
    assert len(paths) == 14
    for path in paths:
        mesh = read_mesh(path)
        assert mesh.vertices.min(axis=0) == pytest.approx(expected["ras_min"])
        assert mesh.vertices.max(axis=0) == pytest.approx(expected["ras_max"])
        assert mesh.area_mm2 == pytest.approx(2 * (20 * 30 + 20 * 40 + 30 * 40))


@given(st.sampled_from(sorted((MODELS | sphere_files()).items())), DAMAGE)
@pytest.mark.parser
def test_a_damaged_model_is_read_or_refused(tmp_path, sample, damage):
    name, content = sample
    (path := tmp_path / name).write_bytes(damaged(content, damage))
    with contextlib.suppress(SonostreamError):
        assert np.isfinite(read_mesh(path).area_mm2)
