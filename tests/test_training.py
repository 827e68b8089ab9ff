import itertools
import json

import numpy as np
import pytest

from sonostream import Frame, SequenceWriter, SonostreamError
from sonostream.engine.bone.network import Network, network_input
from sonostream.engine.bone.outline import Outline
from sonostream.engine.bone.training.architecture import LAYERS, initial_weights, to_onnx
from sonostream.engine.bone.training.examples import Example, warped
from sonostream.engine.bone.training.recipe import purpose
from sonostream.stream.formats.sweeps.labels import read_labels

from scenes import GRID, plate_image

PLATE = Example.from_frame(plate_image(), GRID, Outline.from_rows(np.full(160, 101.0)))


@pytest.mark.parametrize("count", [40, 150, 500, 1234])
def test_test_frames_never_border_on_trained_or_fitted_ones(count):
    purposes = [purpose(index, count) for index in range(count)]
    assert {"train", "fit", "test"} <= set(purposes)
    assert all(a == b or "gap" in (a, b) for a, b in itertools.pairwise(purposes))


@pytest.mark.parametrize("seed", range(12))
def test_a_warp_moves_the_label_with_the_echo(seed):
    example = warped(PLATE, (112, 64), np.random.default_rng(seed))
    assert example.facing.any()
    assert np.abs(example.grey.argmax(axis=0) - example.surface)[example.facing].max() < 2


def test_masks_label_the_middle_of_their_first_run(tmp_path):
    mask = np.zeros((40, 20), np.uint8)
    mask[10:15, 5], mask[30, 5:7] = 1, 1
    with SequenceWriter(tmp_path / "masks.mha") as writer:
        writer.write(Frame(mask))
    (outline,) = read_labels(tmp_path / "masks.mha", 1)
    assert np.array_equal(outline.y[4:8], [np.nan, 12, 30, np.nan], equal_nan=True)
    with pytest.raises(SonostreamError, match="labels 1 frames, but the sweep has 2"):
        read_labels(tmp_path / "masks.mha", 2)


def test_pytorch_and_the_onnx_file_compute_the_same_network():
    torch = pytest.importorskip("torch")
    from sonostream.engine.learning.descent import forward

    weights, lines = initial_weights(0), PLATE.lines()
    expected = forward(LAYERS, {k: torch.tensor(v) for k, v in weights.items()}, network_input(lines)[None])
    assert np.allclose(Network(to_onnx(weights))(lines), torch.pixel_shuffle(expected, 2)[0, 0].numpy(), atol=1e-4)


def test_fine_tuning_learns_a_users_own_convention(cli, recording, tmp_path):
    pytest.importorskip("torch")
    sweep, config, labels, _ = recording
    with np.load(labels) as truth:
        np.savez(tmp_path / "deeper.npz", row=truth["row"] + 1.6 / truth["pixel_mm"], facing=truth["facing"])
    options = ("--config", config, "--steps", 200, "--simulated", 20, "-o", "mine.onnx", "--json")
    report = json.loads(cli("train", "bone", "--sweep", sweep, "--labels", "deeper.npz", *options))
    assert report["before"]["f1"] < 0.5 < 0.7 < report["after"]["f1"]
