"""Bone from 3-D probes: in the pipeline, through the server, and over OpenIGTLink."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from sonostream import (
    Config,
    Control,
    Pipeline,
    Pose,
    Scan,
    SonostreamError,
    Subscriber,
    Volume,
    placed_scan,
    ridge_surface,
)
from sonostream.engine.pipeline import PipelineState
from sonostream.engine.state import pack_state, unpack_state
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.plus_server import PlusServer
from sonostream.simulators.volume_probe import VolumePhantom
from sonostream.stream.igtl.contents import Image
from sonostream.stream.igtl.planes import voxels_of
from sonostream.stream.recording.playback import RecordedSweep
from sonostream.stream.services.scanner import Bridge

from scenes import eventually, plate_image, send

VOXELS = np.diag([0.2, 0.2, 0.5, 1])


def plate_scan(z_mm=0.0, seed=0, **fields):
    """Twenty slices of a plate that lies 20 mm deep."""
    voxels = np.array([plate_image(seed=100 * seed + index) for index in range(20)])
    fields.setdefault("transforms", {"ImageToReference": rigid((0, 0, 0), (0, 0, z_mm)) @ VOXELS})
    return Scan(Volume(voxels, np.eye(4)), **fields)


def compounded(model, events, config=None):
    pipeline = Pipeline(config, model)
    results = [pipeline.handle(event) for event in events]
    return pipeline, [result.fate if result else None for result in results]


@pytest.fixture(scope="module")
def pyramids():
    phantom = VolumePhantom(scans=3, seed=1)
    return phantom, list(phantom)


def test_a_matrix_probes_fanned_scans_give_the_phantoms_bone(model, pyramids):
    phantom, scans = pyramids
    pipeline, fates = compounded(model, scans, phantom.config)
    assert fates == ["compounded"] * 3 and pipeline.compounded == 3
    truth, _ = phantom.mesh.sampled(200_000, np.random.default_rng(0))
    surface = ridge_surface(pipeline.volume.channel())
    distances_mm, _ = KDTree(truth).query(surface.vertices)
    assert np.median(distances_mm) < 0.4 and np.mean(distances_mm > 2) < 0.08
    assert surface.area_mm2 > 800


def test_its_planes_tilt_about_the_apex(model, pyramids):
    phantom, scans = pyramids
    planes = Pipeline(phantom.config, model).handle(scans[0]).planes
    to_probe = np.linalg.inv(scans[0].transforms["ProbeToReference"])
    for plane in planes:
        apex_in_plane = np.linalg.inv(to_probe @ plane.image_to_reference) @ [0, -20, 0, 1]
        assert abs(apex_in_plane[2]) < 1
    tilts_deg = [np.degrees(np.arctan2(*(to_probe @ plane.image_to_reference)[[2, 1], 1])) for plane in planes]
    assert (tilts_deg[0], tilts_deg[-1]) == pytest.approx((-22, 22), abs=2)


def test_a_pipeline_goes_on_from_its_state_as_if_it_had_not_stopped(model, pyramids):
    phantom, scans = pyramids
    whole, _ = compounded(model, scans[:2], phantom.config)
    resumed = Pipeline(model=model)
    resumed.restore(unpack_state(pack_state(whole.state()), PipelineState))
    for one, other in zip(whole.handle(scans[2]).planes, resumed.handle(scans[2]).planes, strict=True):
        assert np.array_equal(one.map.probability, other.map.probability)


@pytest.mark.parametrize("dtype_scale", [("uint8", 1), ("uint16", 16), ("float32", 1 / 255)])
def test_the_third_column_places_the_slices_whatever_the_voxels_type(model, dtype_scale):
    dtype, scale = dtype_scale
    scan = plate_scan(z_mm=30)
    scan = replace(scan, volume=Volume((scan.volume.voxels * float(scale)).astype(dtype), np.eye(4)))
    vertices = ridge_surface(compounded(model, [scan])[0].volume.channel()).vertices
    assert np.median(vertices[:, 1]) == pytest.approx(20, abs=0.4)
    assert (vertices[:, 2].min(), vertices[:, 2].max()) == pytest.approx((30, 39.5), abs=2)


def test_signed_voxels_may_use_their_whole_range(model):
    scan = plate_scan()
    signed = replace(scan, volume=Volume(scan.volume.voxels.astype("i2") - 128, np.eye(4)))
    expected, found = (compounded(model, [each])[0].volume.snapshot("intensity") for each in (scan, signed))
    assert np.array_equal(found.voxels, expected.voxels)


def test_a_colour_volume_over_openigtlink_keeps_its_echoes_and_not_its_doppler():
    echoes = plate_scan().volume.voxels[:2]
    blue = (echoes[..., None] * [0, 1, 1]).astype(np.uint8)
    assert np.abs(voxels_of(Image(blue, np.eye(4))) - 0.701 * echoes).max() <= 1
    doppler = np.stack([echoes] * 3, axis=3)
    doppler[:, 20:30] = (255, 0, 0)
    assert not voxels_of(Image(doppler, np.eye(4)))[:, 20:30].any()


def test_a_calibration_without_a_voxel_size_takes_the_scans_own(model):
    own = replace(plate_scan(), transforms={"ProbeToReference": np.eye(4)})
    own = replace(own, volume=Volume(own.volume.voxels, VOXELS))
    pipeline, _ = compounded(model, [own], Config({"ImageToProbe": rigid((0, 0, 0), (0, 5, 0)).tolist()}))
    assert np.median(ridge_surface(pipeline.volume.channel()).vertices[:, 1]) == pytest.approx(25, abs=0.4)


@pytest.mark.parametrize(
    ("calibration", "own", "cause"),
    [
        (np.diag([0.2, 0.2, 0, 1]), np.eye(4), "third column"),
        (np.diag([0.2, 0.2, 0.03, 1]), np.eye(4), "third column"),
        (np.diag([0.2, 0.2, 0.2, 1]), VOXELS, "calibration of a 2-D image"),
        (np.diag([2e-4, 2e-4, 5e-4, 1]), np.eye(4), "millimetres"),
        (np.eye(4), np.eye(4), "gives a voxel size"),
    ],
)
def test_a_calibration_that_cannot_be_a_volumes_is_refused(model, calibration, own, cause):
    scan = Scan(Volume(plate_scan().volume.voxels, own), {"ProbeToReference": np.eye(4)})
    result = Pipeline(Config({"ImageToProbe": calibration.tolist()}), model).handle(scan)
    assert result.fate == "implausible_scale" and cause in result.message


def test_hidden_frozen_leaping_and_blank_scans_are_skipped(model):
    blank = replace(plate_scan(12), volume=Volume(np.zeros((20, 200, 160), np.uint8), np.eye(4)))
    events = [
        plate_scan(0, seed=0),
        plate_scan(3, seed=1, statuses={"ImageToReference": "MISSING"}),
        plate_scan(6, seed=0),
        plate_scan(900, seed=2),
        blank,
        plate_scan(25, seed=3),
        plate_scan(28, seed=4, transforms={}),
    ]
    pipeline, fates = compounded(model, events)
    assert fates == ["compounded", "invalid_pose", "frozen_image", "pose_jump", "no_echoes", "compounded", None]
    assert len(list(pipeline.volume.snapshots())) == 1


@pytest.mark.parametrize("beam", ["+x", "-x", "+y", "-y", "+z", "-z"])
def test_an_untracked_volume_gives_its_bone_in_its_own_place(model, beam):
    axis = "xyz".index(beam[1])
    voxels = plate_scan().volume.voxels[:, :: -1 if beam[0] == "-" else 1]
    sizes_mm = [0.2, 0.5]
    sizes_mm.insert(axis, 0.2)
    placed = rigid((10, 20, 30), (5, 6, 7))
    volume = Volume(np.moveaxis(voxels, 1, 2 - axis), placed @ np.diag([*sizes_mm, 1]))
    pipeline, _ = compounded(model, [placed_scan(volume, beam)])
    vertices = ridge_surface(pipeline.volume.channel()).vertices
    along_mm = (vertices - placed[:3, 3]) @ placed[:3, axis]
    assert np.median(along_mm) == pytest.approx(19.8 if beam[0] == "-" else 20, abs=0.4)
    with pytest.raises(SonostreamError, match="must be one of"):
        placed_scan(volume, "down")


def test_live_recorded_and_offline_scans_give_one_volume(serving, model, tmp_path):
    config = Config({"ImageToProbe": VOXELS.tolist()})
    poses = [Pose({"ProbeToReference": rigid((0, 0, 0), (0, 0, 40 * time_s))}, time_s) for time_s in (1, 1.2, 1.4)]
    scans = [plate_scan(seed=seed, transforms={}, time_s=time_s) for seed, time_s in enumerate((1.1, 1.3))]
    offline, _ = compounded(model, [*poses[:2], scans[0], poses[2], scans[1]], config)
    with serving(record=True) as server, Control(server.address) as control, Subscriber(server.address) as results:
        assert send(server.address, [poses[0], scans[0], poses[1], scans[1], poses[2]], config) == {"compounded": 2}
        assert np.median(results.receive(20).surface_px[:, 1]) == pytest.approx(100, abs=3)
        assert control.status().probes["replay"].received == 2
        assert np.array_equal(control.snapshot().voxels, offline.volume.snapshot().voxels)
        assert np.allclose(control.held_volume(2).voxel_to_reference, rigid((0, 0, 0), (0, 0, 52)) @ VOXELS)
        assert len(control.surfaces().frames) == 16  # Eight planes of each scan.
    replayed, _ = compounded(model, RecordedSweep(next(tmp_path.rglob("*.mcap"))).events())
    assert np.array_equal(replayed.volume.snapshot().voxels, offline.volume.snapshot().voxels)


@pytest.mark.parametrize("embedded", [True, False])
def test_scans_come_over_openigtlink_with_their_pose_or_the_tools(serving, model, embedded):
    config = Config({"ImageToProbe": VOXELS.tolist()})
    scans = []
    for number, status in enumerate(["OK", "MISSING", "OK"]):
        pose = {"ProbeToReference": rigid((0, 0, 3), (0, 0, 8 * number))}
        scans.append(
            plate_scan(seed=number, transforms=pose, time_s=1 + number / 5, statuses={"ProbeToReference": status})
        )
    offline, _ = compounded(model, scans, config)
    with contextlib.closing(PlusServer(("127.0.0.1", 0), config if embedded else None)) as scanner:
        bridge = Bridge(("127.0.0.1", scanner.port), "live", Config() if embedded else config)
        with serving(scanners=[bridge]) as server, Control(server.address) as control:
            scanner.wait_for_client()
            for count, scan in enumerate(scans, 1):
                scanner.send(scan)
                eventually(lambda count=count: control.status().probes["live"].received == count)
            assert control.status().probes["live"].skipped == {"invalid_pose": 1}
            assert np.abs(control.snapshot().voxels - offline.volume.snapshot().voxels).mean() < 1e-4


def test_a_fetal_scanners_volumes_are_kept_but_not_compounded(serving):
    with contextlib.closing(PlusServer(("127.0.0.1", 0), None)) as scanner:  # noqa: SIM117
        with serving(scanners=[Bridge(("127.0.0.1", scanner.port), "live", Config())]) as server:
            scanner.wait_for_client()
            for seed in range(2):
                scanner.send(Scan(Volume(plate_scan(seed=seed).volume.voxels, VOXELS), time_s=1.0 + seed))
            with Control(server.address) as control:
                eventually(lambda: len(control.status().volumes) == 2)
                assert control.status().probes["live"].received == 0
                assert np.allclose(control.held_volume(2).voxel_to_reference, VOXELS, atol=1e-5)


def test_tissue_that_stops_where_a_scan_ends_is_not_bone(model):
    scan = plate_scan()
    voxels = scan.volume.voxels.copy()
    for index, last_row in enumerate((30, 30, 30, 45, 45, 45)):
        voxels[index, last_row:] = 0
    result = Pipeline(model=model).handle(replace(scan, volume=Volume(voxels, np.eye(4))))
    depths_mm = np.concatenate([plane.map.surface_px()[:, 1] * 0.2 for plane in result.planes])
    assert depths_mm == pytest.approx(20, abs=1)
    assert min(plane.image_to_reference[2, 3] for plane in result.planes) == pytest.approx(3, abs=1)
