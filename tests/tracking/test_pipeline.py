"""The pipeline from frames to a volume."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from sonostream import Config, Frame, Pipeline, Pose, ridge_surface
from sonostream.engine.events import Command, Drop
from sonostream.engine.volume.sparse import SparseVolume
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import STANDARD_PROBES

from scenes import SCALE, drawn_map, plate_frame, plate_image


def run(model, events, config=None):
    pipeline = Pipeline(config, model)
    return pipeline, [result.fate for result in map(pipeline.handle, events) if result]


def sweep(positions):
    return [plate_frame(z, seed) for seed, z in enumerate(positions)]


def errors_mm(volume, mesh):
    truth = KDTree(mesh.sampled(400_000, np.random.default_rng(0))[0])
    return truth.query(ridge_surface(volume.snapshot()).vertices)[0]


def test_a_linear_sweep_recovers_the_phantoms_bone(reconstructed, phantom):
    errors = errors_mm(reconstructed.volume, phantom.mesh)
    assert reconstructed.compounded == len(phantom)
    assert len(errors) > 10_000
    assert errors.mean() < 0.4
    assert np.mean(errors > 2) < 0.02


def test_a_curvilinear_sweep_does_too_with_no_fan_configured(model):
    phantom = BonePhantom(probe=STANDARD_PROBES["curvilinear"], frames=80, seed=4)
    errors = errors_mm(run(model, phantom, phantom.config)[0].volume, phantom.mesh)
    assert len(errors) > 8_000
    assert np.median(errors) < 0.4


def test_timestamps_never_change_the_volume(model):
    frames = sweep(range(6))
    scrambled = [replace(frame, time_s=t) for frame, t in zip(frames, [0, 0, -5, 3600, np.nan, 1], strict=True)]
    assert np.array_equal(*(run(model, events)[0].volume.snapshot().voxels for events in (frames, scrambled)))


def test_a_hidden_marker_gets_a_map_and_changes_no_voxel(model):
    pipeline, _ = run(model, sweep([0]))
    result = pipeline.process(plate_frame(5, 1, statuses={"ImageToReference": "MISSING"}))
    assert (result.fate, pipeline.volume.version) == ("invalid_pose", 1)
    assert result.map.probability.max() > 0.5


@pytest.mark.parametrize(("scale", "cause"), [(0.0002, "metres"), (1, "no pixel scale")])
def test_an_implausible_scale_is_refused_with_its_likely_cause(model, scale, cause):
    result = Pipeline(model=model).process(Frame(plate_image(), {"ImageToReference": np.diag([scale, scale, 1, 1])}))
    assert result.fate == "implausible_scale"
    assert cause in result.message


def test_poses_sent_apart_give_the_same_volume(model):
    config = Config({"ImageToProbe": SCALE.tolist()})
    poses = [Pose({"ProbeToReference": np.eye(4) + np.eye(4, k=1) * [0, 0, 0, z]}, z / 10) for z in (0, 2)]
    early, between = Frame(plate_image(seed=1), time_s=-1), Frame(plate_image(), time_s=0.1)
    apart, fates = run(model, [early, *poses, between], config)
    assert fates == ["missing_transform", "compounded"]
    assert np.allclose(
        apart.volume.snapshot().voxels, run(model, [plate_frame(1)])[0].volume.snapshot().voxels, atol=1e-5
    )


def test_pause_resume_and_reset(model):
    first, second, third = sweep(range(3))
    pipeline, fates = run(model, [first, Command("pause"), second, Command("resume"), third])
    assert fates == ["compounded", "paused", "compounded"]
    pipeline.handle(Command("reset"))
    assert (pipeline.compounded, pipeline.skipped, pipeline.volume.size_bytes) == (0, {}, 0)


@pytest.mark.parametrize("tracked_first", [False, True])
def test_a_frame_without_a_pose_is_freed_without_the_garbage_collector(phantom, frames, model, tracked_first):
    pipeline, pixels = Pipeline(phantom.config, model), frames[1].pixels.copy()
    if tracked_first:
        pipeline.process(frames[0])
    held = weakref.ref(pixels)
    gc.disable()
    try:
        hidden = replace(frames[1], pixels=pixels, statuses={"ProbeToReference": "OUT_OF_VIEW"})
        assert pipeline.process(hidden).fate == "invalid_pose"
        del pixels, hidden
        assert held() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("max_bytes", [3_000_000, 1 << 30])
def test_an_announced_fate_is_final_and_comes_before_compounding_where_there_is_room(model, max_bytes):
    pipeline = Pipeline(model=model)
    pipeline.volume = SparseVolume(0.5, max_bytes=max_bytes)
    announced = []
    versions = []

    def announce(result):
        announced.append(result.fate)
        versions.append(pipeline.volume.version)

    events = [*sweep(range(30)), Drop("overload", "Too fast.")]
    fates = [pipeline.handle(event, announce).fate for event in events]
    assert announced == fates
    assert pipeline.compounded == fates.count("compounded") == pipeline.volume.version
    is_roomy = max_bytes > 3_000_000
    assert ("volume_full" in fates) != is_roomy
    assert versions[0] == (0 if is_roomy else 1)


@given(st.integers(0, 2**32 - 1), st.sampled_from([0.25, 0.5, 2.0]))
@settings(max_examples=15)
def test_a_frame_fits_in_the_least_room_that_is_called_sure(seed, spacing_mm):
    bone = drawn_map(depth_mm=20)
    rooms = (SparseVolume(spacing_mm, max_bytes=round(2 ** (power / 4))) for power in range(70, 130))
    volume = next(room for room in rooms if room.surely_has_room(bone.grid))
    pose = np.eye(4)
    pose[:3, :3] = Rotation.random(random_state=seed).as_matrix() * [*bone.grid.pixel_mm, 1]
    volume.insert(plate_image(), bone, pose)
    assert volume.page_count
