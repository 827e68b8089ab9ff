import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import trimesh

from sonostream import (
    Control,
    Pipeline,
    Sender,
    SonostreamError,
    Target,
    Volume,
    read_ct,
    register,
    ridge_surface,
    write_volume,
)
from sonostream.clients.jobs.register import CtChoice
from sonostream.engine.arrays import transform_points
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.prior import CtPrior
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.bone.clouds import random_pose, rough_cloud
from sonostream.simulators.bone.ct import simulated_ct, solid
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.bone.shapes import random_bones

from scenes import eventually, plate_frame


@pytest.fixture(scope="module")
def scan(reconstructed):
    return Mesh(ridge_surface(reconstructed.volume.snapshot()).vertices)


def error_mm(result, scan, moved=None):
    residual = np.array(result.ct_to_reference) @ (np.eye(4) if moved is None else moved)
    return np.linalg.norm(transform_points(residual, scan.vertices) - scan.vertices, axis=1).mean()


@pytest.mark.parametrize("seed", range(3))
def test_a_sweep_registers_from_any_pose(reconstructed, scan, phantom, seed):
    moved = random_pose(np.random.default_rng(seed))
    result = register(reconstructed.volume.snapshot(), Target(from_mesh(phantom.mesh.moved(moved))))
    assert error_mm(result, scan, moved) < 0.5
    assert result.trusted and result.residual_mm < 0.4 and result.fitting_share > 0.95


def test_a_rough_partial_cloud_with_strays_registers(phantom):
    rng = np.random.default_rng(0)
    cloud = rough_cloud(phantom.mesh, rng, 0.5)
    strays = rng.uniform(-70, 90, (len(cloud.vertices) // 5, 3))
    assert error_mm(register(Mesh(np.vstack([cloud.vertices, strays])), Target(from_mesh(phantom.mesh))), cloud) < 1.5


def test_the_mirrored_bone_and_the_wrong_bone_are_not_trusted(scan, phantom):
    mirrored = register(scan, Target(from_mesh(phantom.mesh.moved(np.diag([-1.0, 1, 1, 1])))))
    assert not mirrored.trusted and mirrored.mirror_ratio < 1
    assert not register(scan, Target(from_mesh(random_bones(1)))).trusted


def test_a_flat_patch_is_not_trusted(phantom):
    patch = np.random.default_rng(0).normal(0, (8, 6, 0.1), (3000, 3))
    assert not register(Mesh(patch), Target(from_mesh(phantom.mesh))).trusted


def test_a_cylinder_fits_perfectly_and_is_weakest_along_its_axis():
    shape = trimesh.creation.cylinder(12, 300, sections=90)
    mesh = Mesh(np.array(shape.vertices), np.array(shape.faces))
    points = mesh.sampled(20_000, np.random.default_rng(0))[0]
    result = register(Mesh(points[(np.abs(points[:, 2]) < 40) & (points[:, 0] > 0)]), Target(from_mesh(mesh)))
    assert result.residual_mm < 0.1 and not result.trusted
    assert abs(result.weakest.direction[2]) > 0.95 and result.weakest.uncertainty_mm > 10


@pytest.fixture(scope="module")
def twins(phantom):
    """A label map with the phantom's bone, 1, and a copy of it, 2."""
    inside = solid(phantom.mesh, 1.0)
    return Volume(
        np.concatenate([inside.voxels, inside.voxels * 2], axis=2).astype(np.uint8), inside.voxel_to_reference
    )


def test_a_start_tells_twin_bones_apart_and_a_region_only_chooses_one(scan, twins, tmp_path):
    write_volume(path := tmp_path / "labels.nii.gz", twins)
    both = Target(read_ct(path))
    assert not register(scan, both).trusted
    started = register(scan, both, start=rigid((8, -10, 5), (6, 8, -7)))
    assert started.trusted and error_mm(started, scan) < 0.7
    cropped = register(scan, Target(read_ct(path, region=(-55, -50, -80, 50, 100, 80))))
    assert error_mm(cropped, scan) < 0.7
    assert "cannot tell" in cropped.doubts[0]
    with pytest.raises(SonostreamError, match=r"no label 7\. It holds 1, 2"):
        read_ct(path, labels=[7])


def test_an_unsegmented_dicom_series_registers(scan, phantom, tmp_path):
    ct = simulated_ct(phantom.mesh)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for number, (index, plane) in enumerate(reversed(list(enumerate(ct.voxels)))):
        image = sitk.GetImageFromArray(plane[None].copy())
        image.SetSpacing(ct.spacing_mm.tolist())
        corner = (ct.voxel_to_reference @ [0, 0, index, 1])[:3] * [-1, -1, 1]
        tags = {
            "0008|0060": "CT",
            "0020|000e": "1.2.3.4",
            "0020|0037": "-1\\0\\0\\0\\-1\\0",
            "0020|0032": "\\".join(f"{x:.3f}" for x in corner),
        }
        for tag, value in tags.items():
            image.SetMetaData(tag, value)
        writer.SetFileName(str(tmp_path / f"{number}.dcm"))
        writer.Execute(image)
    result = register(scan, Target(read_ct(tmp_path)))
    assert result.trusted and error_mm(result, scan) < 0.7
    (tmp_path / "20.dcm").unlink()
    result = register(scan, Target(read_ct(tmp_path)))
    assert result.trusted and error_mm(result, scan) < 0.7


def test_inputs_of_the_wrong_kind_are_explained(reconstructed, phantom, tmp_path):
    with pytest.raises(SonostreamError, match="bone channel"):
        register(reconstructed.volume.snapshot("intensity"), Target(from_mesh(phantom.mesh)))
    with pytest.raises(SonostreamError, match="millimetres"):
        from_mesh(Mesh(phantom.mesh.vertices / 1000, phantom.mesh.faces))
    ct = simulated_ct(phantom.mesh)
    write_volume(tmp_path / "shifted.nrrd", Volume(ct.voxels + 1024, ct.voxel_to_reference))
    with pytest.raises(SonostreamError, match="Give --threshold"):
        CtChoice(tmp_path / "shifted.nrrd").surface()
    with pytest.raises(SonostreamError, match="do not look like Hounsfield units"):
        read_ct(tmp_path / "shifted.nrrd")


def test_a_ct_prior_raises_bone_on_its_surface_and_lowers_it_elsewhere(model):
    slab = trimesh.creation.box(bounds=[[-50, 20, -50], [80, 60, 50]])
    target = Target(from_mesh(Mesh(np.array(slab.vertices), np.array(slab.faces))))
    priors = (CtPrior(target, np.eye(4)), None, CtPrior(target, rigid((0, 0, 0), (0, 10, 0))))
    on, without, off = (
        Pipeline(model=model, prior=prior).process(plate_frame()).map.probability.sum() for prior in priors
    )
    assert on > without > 1.2 * off


def test_a_live_server_refines_its_registration_and_forgets_it_on_reset(address, phantom, frames, scan):
    moved = random_pose(np.random.default_rng(5))
    with Control(address) as control, Sender(phantom.config, address, source="replay") as sender:
        control.load_ct(from_mesh(phantom.mesh.moved(moved)))
        results = []
        for part in (frames[:25], frames[25:]):
            for frame in part:
                sender.send(frame)
            sender.flush()
            results.append(eventually(lambda: (live := control.status().registration).current and live.result))
        assert results[1].trusted and error_mm(results[1], scan, moved) < 0.5
        assert results[1].weakest.uncertainty_deg < results[0].weakest.uncertainty_deg
        control.reset()
        assert control.status().registration.result is None


def test_a_volume_of_two_places_a_metre_apart_registers_in_little_memory(phantom, frames, model, scan):
    far = rigid((0, 0, 0), (600, 500, 620))
    pipeline = Pipeline(phantom.config, model)
    for frame in frames:
        pipeline.process(frame)
    for frame in frames[40:52]:
        pose = far @ frame.transforms["ProbeToReference"]
        pipeline.process(replace(frame, transforms={"ProbeToReference": pose}, time_s=frame.time_s + 60))
    channel = pipeline.volume.channel()
    assert np.ptp(channel.bricks.positions, axis=0).min() > 100
    tracemalloc.start()
    result = register(channel, Target(from_mesh(phantom.mesh)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.trusted and error_mm(result, scan) < 0.7
    assert peak_bytes < 400e6
