"""3D Slicer's own libraries load each kind of output and find it in the right place. They need slicer-core."""

import numpy as np
import pytest
import trimesh

from sonostream import Volume, read_mesh, write_mesh, write_transform, write_volume
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.mesh import Mesh
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.formats.geometry.markups import write_markups

slicer = pytest.importorskip("slicer")
vtk = pytest.importorskip("vtk")
to_numpy = pytest.importorskip("vtk.util.numpy_support").vtk_to_numpy

POSE = rigid((10, 20, 30), (15, -20, 300))
SPHERE = trimesh.creation.icosphere(2, 10)
MESH = Mesh(SPHERE.vertices * [1, 2, 3], SPHERE.faces).moved(POSE)


@pytest.fixture
def scene():
    return slicer.vtkMRMLScene()


def loaded(scene, node, storage, path):
    scene.AddNode(node)
    scene.AddNode(storage)
    storage.SetFileName(str(path))
    assert storage.ReadData(node)
    return node


def matrix_from(fill):
    matrix = vtk.vtkMatrix4x4()
    fill(matrix)
    return np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)])


def model(scene, path):
    return loaded(scene, slicer.vtkMRMLModelNode(), slicer.vtkMRMLModelStorageNode(), path).GetPolyData()


def area_mm2(surface):
    measure = vtk.vtkMassProperties()
    measure.SetInputData(surface)
    return measure.GetSurfaceArea()


@pytest.mark.parametrize("name", ["v.nrrd", "v.nii", "v.nii.gz", "v.mha"])
@pytest.mark.parametrize("mirror", [1, -1])
def test_a_volumes_bright_voxel(scene, tmp_path, name, mirror):
    voxels = np.zeros((7, 8, 9), np.float32)
    voxels[1, 2, 3] = 0.75
    voxel_to_reference = POSE @ np.diag([0.5, 0.8 * mirror, 1.25, 1])
    write_volume(tmp_path / name, Volume(voxels, voxel_to_reference))
    node = loaded(scene, slicer.vtkMRMLScalarVolumeNode(), slicer.vtkMRMLVolumeArchetypeStorageNode(), tmp_path / name)
    image = node.GetImageData()
    values = to_numpy(image.GetPointData().GetScalars())
    index = np.unravel_index(values.argmax(), image.GetDimensions(), order="F")
    assert values.max() == 0.75
    assert np.allclose(matrix_from(node.GetIJKToRASMatrix) @ [*index, 1], voxel_to_reference @ [3, 2, 1, 1], atol=1e-3)


@pytest.mark.parametrize("name", ["m.stl", "m.ply"])
def test_a_surface(scene, tmp_path, name):
    write_mesh(tmp_path / name, MESH)
    surface = model(scene, tmp_path / name)
    assert np.allclose(surface.GetBounds(), np.column_stack([MESH.vertices.min(0), MESH.vertices.max(0)]).ravel())
    assert area_mm2(surface) == pytest.approx(MESH.area_mm2, rel=1e-4)


def test_a_point_cloud_has_faces_to_draw(scene, tmp_path):
    write_mesh(tmp_path / "points.ply", Mesh(MESH.vertices))
    surface = model(scene, tmp_path / "points.ply")
    assert np.allclose(to_numpy(surface.GetPoints().GetData()), MESH.vertices)
    assert surface.GetNumberOfPolys() == len(MESH.vertices)
    assert 0.2 < area_mm2(surface) / MESH.area_mm2 < 1


@pytest.mark.parametrize("name", ["t.tfm", "t.h5"])
def test_a_transform_takes_the_ct_to_the_reference(scene, tmp_path, name):
    write_transform(tmp_path / name, POSE)
    node = loaded(scene, slicer.vtkMRMLTransformNode(), slicer.vtkMRMLTransformStorageNode(), tmp_path / name)
    assert np.allclose(matrix_from(node.GetMatrixTransformToParent), POSE)


def test_calipers_and_their_plane(scene, tmp_path):
    box = Box(POSE[:3, 3], POSE[:3, :3].T, 24)
    write_markups(path := tmp_path / "calipers.mrk.json", {"cerebellum": [box]})
    scene.RegisterNodeClass(slicer.vtkMRMLMarkupsLineNode())
    scene.RegisterNodeClass(slicer.vtkMRMLMarkupsPlaneNode())
    nodes = []
    for index, storage in enumerate(
        [slicer.vtkMRMLMarkupsJsonStorageNode(), slicer.vtkMRMLMarkupsPlaneJsonStorageNode()]
    ):
        scene.AddNode(storage)
        nodes.append(storage.AddNewMarkupsNodeFromFile(str(path), None, index))
    line, plane = nodes
    assert line.GetName() == "cerebellum"
    assert np.allclose([line.GetNthControlPointPositionWorld(n) for n in range(2)], box.calipers)
    assert np.allclose(plane.GetOriginWorld(), box.centre)
    assert np.allclose(plane.GetNormalWorld(), box.axes[2])


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("layout", ["42", "51", "inline", "base64", "raw", "LZ4", "LZMA", "None"])
def test_models_that_vtk_writes_are_read(tmp_path, layout, binary):
    source = vtk.vtkSphereSource()
    source.SetCenter(1, 2, 3)
    source.SetThetaResolution(90)
    source.SetPhiResolution(90)
    source.Update()
    strips = vtk.vtkStripper()
    strips.SetInputData(source.GetOutput())
    strips.Update()
    if layout.isdigit():
        writer, path = vtk.vtkPolyDataWriter(), tmp_path / "m.vtk"
        writer.SetFileVersion(int(layout))
        writer.SetFileType(vtk.VTK_BINARY if binary else vtk.VTK_ASCII)
    else:
        writer, path = vtk.vtkXMLPolyDataWriter(), tmp_path / "m.vtp"
        writer.SetHeaderType(writer.UInt64 if binary else writer.UInt32)
        writer.SetEncodeAppendedData(layout != "raw")
        if layout == "inline":
            writer.SetDataMode(writer.Binary if binary else writer.Ascii)
        elif hasattr(writer, f"SetCompressorTypeTo{layout}"):
            getattr(writer, f"SetCompressorTypeTo{layout}")()
    writer.SetFileName(str(path))
    for surface in (source.GetOutput(), strips.GetOutput()):
        writer.SetInputData(surface)
        writer.Write()
        mesh = read_mesh(path)
        outwards = mesh.vertices[mesh.faces].mean(axis=1) - [-1, -2, 3]
        assert np.linalg.norm(outwards, axis=1) == pytest.approx(0.5, abs=0.002)
        assert (np.sum(outwards * mesh.area_normals(), axis=1) > 0).all()
        assert mesh.area_mm2 == pytest.approx(np.pi, rel=0.01)
