import numpy as np
import pytest
import trimesh

from sonostream import Frame
from sonostream.engine.arrays import transform_points
from sonostream.engine.mesh import Mesh
from sonostream.simulators import replay
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import STANDARD_PROBES

SHAPE = trimesh.creation.icosphere(4, 20)
SPHERE = Mesh(np.array(SHAPE.vertices) + np.array([100, -50, 30]), np.array(SHAPE.faces))


@pytest.mark.parametrize("geometry", STANDARD_PROBES)
def test_the_truth_lies_on_the_mesh_and_the_image_shows_echo_and_shadow(geometry):
    phantom = BonePhantom(SPHERE, STANDARD_PROBES[geometry], frames=21)
    frame, truth = phantom.frame(5)
    x, y = truth.outline.x[truth.outline.facing], truth.outline.y[truth.outline.facing]
    points = transform_points(truth.image_to_reference, np.column_stack([x, y, 0 * x]))
    assert np.allclose(np.linalg.norm(points - [100, -50, 30], axis=1), 20, atol=0.05)

    def grey(offset_mm):
        return frame.pixels[(y + offset_mm / phantom.probe.pixel_mm).astype(int), x.astype(int)].mean()

    assert grey(0.3) > 1.4 * grey(-4) > 4 * grey(16)


def test_a_seed_fixes_the_frames():
    first, again, other = (BonePhantom(SPHERE, frames=3, seed=seed).frame(1)[0] for seed in (1, 1, 2))
    assert np.array_equal(first.pixels, again.pixels)
    assert not np.array_equal(first.pixels, other.pixels)


def test_tracker_noise_is_as_asked(phantom):
    pairs = [phantom.frame(index) for index in range(0, 150, 5)]
    shifts = [
        (f.transforms["ProbeToReference"] - t.image_to_reference @ np.linalg.inv(phantom.probe.image_to_probe))[:3, 3]
        for f, t in pairs
    ]
    assert np.std(shifts) == pytest.approx(0.15, rel=0.25)


@pytest.mark.parametrize(("speed", "expected"), [(2, [0, 0.1, 0.2, 0.3, 0.35]), (None, [0] * 5)])
def test_replay_keeps_the_recorded_pace_through_bad_timestamps(monkeypatch, speed, expected):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(replay, "time", clock := Clock())
    frames = [Frame(np.zeros(0), time_s=t) for t in (10, 10.2, 3, 4000, 4000.1)]
    assert [clock.now for _ in replay.paced(frames, speed)] == pytest.approx(expected)
