import contextlib
import json

import nibabel
import nrrd
import numpy as np
import pytest
import trimesh
from damage import DAMAGE, damaged
from hypothesis import given

from sonostream import SonostreamError, Volume, read_ct, read_volume, write_mesh, write_volume
from sonostream.engine.arrays import transform_points
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.surfaces import from_volume
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.formats.volumes.bones import read_bones
from sonostream.stream.formats.volumes.ct import bone_surface, read_bone_mesh
from sonostream.stream.formats.volumes.facts import describe

GRID = rigid((10, 20, 30), (15, -20, 30)) @ np.diag([1, 1.1, 1.3, 1])
POINTS = transform_points(GRID, np.moveaxis(np.indices((24, 28, 56))[::-1], 0, -1))
FEMUR = POINTS[12, 14, 14]
TIBIA = POINTS[11, 13, 40]
LESION = POINTS[12, 14, 23]


def ball(centre, radius_mm):
    return (np.linalg.norm(POINTS - centre, axis=-1) < radius_mm).astype(np.uint8)


def sphere(centre, radius_mm):
    shape = trimesh.creation.icosphere(3, radius_mm)
    return Mesh(shape.vertices + centre, shape.faces)


def write_segmentation(path, layers, segments):
    """segments: the fields of each, such as Name."""
    header = {"space": "RAS", "space origin": GRID[:3, 3], "kinds": ["list", "domain", "domain", "domain"]}
    header["space directions"] = [[np.nan] * 3, *GRID[:3, :3].T]
    nrrd.write(str(path), np.array([layer.T for layer in layers]), header)
    fields = "".join(f"Segment{n}_{key}:={value}\n" for n, own in enumerate(segments) for key, value in own.items())
    path.write_bytes(path.read_bytes().replace(b"\n\n", f"\n{fields}\n".encode(), 1))
    return path


@pytest.fixture
def layered(tmp_path):
    segments = [
        {"Name": "Fémur: 大腿骨", "LabelValue": 1, "Layer": 0},
        {"Name": "tibia", "LabelValue": 2, "Layer": 0},
        {"Name": "lesion", "LabelValue": 1, "Layer": 1},
        {"Name": "never drawn", "LabelValue": 3, "Layer": 0},
    ]
    layers = [ball(FEMUR, 10) + 2 * ball(TIBIA, 8), ball(LESION, 6)]
    return write_segmentation(tmp_path / "knee.seg.nrrd", layers, segments)


def assert_is_ball(surface, centre, radius_mm):
    errors_mm = np.abs(np.linalg.norm(surface.points - centre, axis=1) - radius_mm)
    assert errors_mm.mean() < 0.35
    assert errors_mm.max() < 1
    assert np.ptp(surface.points, axis=0).min() > 1.8 * radius_mm


def test_the_segments_of_a_layered_segmentation_are_picked_by_name_or_number(layered):
    assert describe(layered)["segments"] == {"Fémur: 大腿骨": 1, "tibia": 2, "lesion": 1}
    assert_is_ball(read_ct(layered, labels=["fémur: 大腿骨"]), FEMUR, 10)
    assert_is_ball(read_ct(layered, labels=[1]), FEMUR, 10)
    assert_is_ball(read_ct(layered, labels=["lesion"]), LESION, 6)
    assert_is_ball(read_ct(layered, labels=[2, "tibia"]), TIBIA, 8)
    with pytest.raises(SonostreamError, match=r"no label 'fibula'\. It holds 1 'Fémur: 大腿骨', 2 'tibia', 1 'lesion'"):
        read_ct(layered, labels=["fibula"])
    with pytest.raises(SonostreamError, match="layers of overlapping segments"):
        read_volume(layered)


def test_overlapping_segments_together_have_only_an_outer_surface(layered):
    points = read_ct(layered).points
    heights = [np.linalg.norm(points - centre, axis=1) - mm for centre, mm in ((FEMUR, 10), (TIBIA, 8), (LESION, 6))]
    assert np.abs(np.min(heights, axis=0)).max() < 1
    assert all(np.sum(np.abs(own) < 0.5) > 100 for own in heights)


def test_a_bone_inside_its_margin_must_be_chosen_and_old_files_have_a_layer_each(tmp_path):
    segments = [{"Name": "bone"}, {"Name": "margin"}]
    path = write_segmentation(tmp_path / "old.seg.nrrd", [ball(FEMUR, 8), ball(FEMUR, 12)], segments)
    with pytest.raises(SonostreamError, match="'bone' lies inside 'margin'"):
        read_ct(path)
    assert_is_ball(read_ct(path, labels=["bone"]), FEMUR, 8)


def test_segments_of_one_name_are_told_apart(tmp_path):
    path = write_segmentation(tmp_path / "s.seg.nrrd", [ball(FEMUR, 8), ball(TIBIA, 8)], [{"Name": "rib"}] * 2)
    assert [bone.name for bone in read_bones(path)] == ["rib", "rib (2)"]
    assert_is_ball(read_ct(path, labels=["rib (2)"]), TIBIA, 8)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_plain_label_maps_bones_are_named_by_label_and_add_up_to_the_whole(tmp_path, dtype):
    volume = Volume((3 * ball(FEMUR, 10) + 30 * ball(TIBIA, 8)).astype(dtype), GRID)
    write_volume(path := tmp_path / "labels.nrrd", volume)
    femur, tibia = read_bones(path)
    assert (femur.name, femur.label, tibia.name, tibia.label) == ("3", 3, "30", 30)
    assert_is_ball(bone_surface([tibia]), TIBIA, 8)
    whole = read_ct(path)
    assert list(whole.by_bone()) == ["3", "30"]
    assert np.allclose(whole.points.mean(axis=0), from_volume(volume).points.mean(axis=0), atol=0.5)


def test_names_come_from_a_nifti_label_table(tmp_path):
    image = nibabel.Nifti1Image((ball(FEMUR, 10) + 75 * ball(TIBIA, 8)).T, GRID)
    table = b'<LabelTable><Label Key="75" Red="1.0"><![CDATA[tibia_left]]></Label></LabelTable>'
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, table))
    nibabel.save(image, path := tmp_path / "labels.nii.gz")
    assert [bone.name for bone in read_bones(path)] == ["1", "tibia_left"]
    assert_is_ball(read_ct(path, labels=["tibia_left"]), TIBIA, 8)


def test_a_folder_of_masks_and_meshes(tmp_path):
    far = np.add(FEMUR, [0, 0, 1000])
    write_volume(tmp_path / "femur.left.nii.gz", Volume(ball(FEMUR, 10), GRID))
    write_volume(tmp_path / "tibia.seg.nrrd", Volume(255 * ball(TIBIA, 8), GRID))
    write_volume(tmp_path / "skull.nii.gz", Volume(ball(FEMUR, 0), GRID))
    write_volume(tmp_path / "ct.mha", Volume(ball(FEMUR, 10).astype(np.int16) * 2000 - 1000, GRID))
    write_mesh(tmp_path / "007.STL", sphere(far, 9))
    (tmp_path / "._007.STL").write_bytes(b"resource fork")
    (tmp_path / "statistics.json").write_text("{}")
    assert [bone.name for bone in read_bones(tmp_path)] == ["007", "femur.left", "tibia"]
    assert_is_ball(read_ct(tmp_path, labels=["007"]), far, 9)
    assert_is_ball(read_ct(tmp_path, labels=["Tibia"]), TIBIA, 8)
    whole = read_ct(tmp_path)
    assert_is_ball(whole.where(np.linalg.norm(whole.points - FEMUR, axis=1) < 14), FEMUR, 10)
    assert read_bone_mesh(tmp_path).area_mm2 == pytest.approx(4 * np.pi * (81 + 100 + 64), rel=0.05)
    with pytest.raises(SonostreamError, match=r"skull\.nii\.gz is empty"):
        read_ct(tmp_path, labels=["skull"])
    with pytest.raises(SonostreamError, match=r"It holds '007', 'femur\.left', 'tibia'"):
        read_ct(tmp_path, labels=["rib"])
    with pytest.raises(SonostreamError, match="Segment the bones first"):
        read_bones(tmp_path / "ct.mha")


def test_a_folder_of_nothing_usable_is_refused_with_what_is_read(tmp_path):
    (tmp_path / "notes.txt").write_text("Left knee")
    with pytest.raises(SonostreamError, match="folder of DICOM files, masks or meshes"):
        read_ct(tmp_path)


def test_the_command_takes_a_name_and_a_folder(cli, phantom, tmp_path):
    pose = rigid((20, -30, 50), (40, -15, 90))
    write_mesh(tmp_path / "bones" / "007.stl", phantom.mesh)
    write_mesh(tmp_path / "bones" / "7.stl", sphere(FEMUR, 30))
    points, _ = phantom.mesh.moved(pose).sampled(2000, np.random.default_rng(0))
    write_mesh(tmp_path / "scan.ply", Mesh(points))
    result = json.loads(cli("register", "scan.ply", "bones", "--label", "007", "--json"))
    assert np.allclose(result["ct_to_reference"], pose, atol=0.3)


@pytest.mark.parametrize("name", ["two.seg.nrrd", "two_cropped.seg.nrrd", "overlapping.seg.nrrd"])
def test_slicers_own_segmentations(data, name):
    expected = json.loads((data / "slicer" / "expected.json").read_text())
    bones = read_bones(data / "slicer" / name)
    assert {bone.name: bone.label for bone in bones} == {key: own["label"] for key, own in expected[name].items()}
    for bone in bones:
        truth = expected["balls"][bone.name]
        assert_is_ball(bone_surface([bone]), truth["centre_ras"], truth["radius_mm"])


@given(DAMAGE)
@pytest.mark.parser
def test_a_damaged_segmentation_is_read_or_refused(layered, damage):
    (path := layered.with_name("damaged.seg.nrrd")).write_bytes(damaged(layered.read_bytes(), damage))
    with contextlib.suppress(SonostreamError):
        bones = read_bones(path)
        assert len({bone.name for bone in bones}) == len(bones)
        assert all(bone.shape.inside.any() for bone in bones)


def test_a_name_that_is_another_bones_number_is_not_guessed_at(tmp_path):
    segments = [{"Name": "femur", "Layer": 0, "LabelValue": 1}, {"Name": "1", "Layer": 0, "LabelValue": 2}]
    path = write_segmentation(tmp_path / "a.seg.nrrd", [ball(FEMUR, 10) + 2 * ball(TIBIA, 8)], segments)
    with pytest.raises(SonostreamError, match="the name of one bone and the number of another"):
        read_ct(path, labels=[1])
    assert_is_ball(read_ct(path, labels=["number=1"]), FEMUR, 10)
    for label in ("1", "name=1", 2):
        assert_is_ball(read_ct(path, labels=[label]), TIBIA, 8)
