import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from sonostream import Frame, SequenceWriter, SonostreamError
from sonostream.clients.bone_data import ModelLabel
from sonostream.engine.bone.models import SHIPPED, load_model
from sonostream.engine.bone.network import network_input
from sonostream.engine.bone.outline import Outline
from sonostream.engine.bone.training.augmentation import warped
from sonostream.engine.bone.training.examples import BoneExample
from sonostream.engine.bone.training.recipe import purpose
from sonostream.simulators.bone.hybrids import hybrid_examples
from sonostream.simulators.bone.shapes import vertebrae
from sonostream.stream.formats.sweeps.labels import read_labels

from scenes import GRID, plate_image

RELEASED = Path(__file__).parents[1] / "released/0.1.0"
PLATE = BoneExample.from_frame(plate_image(), GRID, Outline.from_rows(np.full(160, 101.0)))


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


@pytest.mark.parametrize("source", [SHIPPED / "bone.onnx", RELEASED / "bone.onnx"], ids=["shipped", "0.1.0"])
def test_a_model_read_back_for_fine_tuning_and_exported_again_is_the_same_network(source, tmp_path):
    torch = pytest.importorskip("torch")
    from sonostream.engine.bone.training.architecture import from_onnx, to_onnx

    network = from_onnx(source)
    (tmp_path / "again.onnx").write_bytes(to_onnx(network))
    for shape in [(120, 56), (112, 64)]:  # An odd and an even count of coarse cells.
        lines = warped(PLATE, shape, np.random.default_rng(0)).lines()
        expected = load_model(source).network(lines)
        assert np.allclose(load_model(tmp_path / "again.onnx").network(lines), expected, atol=1e-3)
        with torch.no_grad():
            answer = network(torch.from_numpy(network_input(lines)[None]))[0, 0].numpy()
        assert np.allclose(answer.clip(-12, 12), expected, atol=1e-3)


def test_only_our_own_networks_can_be_fine_tuned():
    pytest.importorskip("torch")
    from sonostream.engine.bone.training.architecture import from_onnx

    with pytest.raises(SonostreamError, match="not a network that Sonostream trained"):
        from_onnx(SHIPPED / "classic.json")


def test_a_hybrids_label_lies_on_an_echo_above_a_shadow():
    tissue = BoneExample.without_bone(np.full((176, 96), 90, np.uint8), 0.35, 0.6)
    offsets = np.array([-8, 0, 25])[:, None]
    levels = []
    for example in hybrid_examples([tissue], [vertebrae(0, 3)], 150, seed=0):
        lines = np.flatnonzero(example.facing & (example.surface > 8) & (example.surface < len(example.grey) - 26))
        levels.append(example.grey[np.rint(example.surface[lines]).astype(int) + offsets, lines])
    above, at, beneath = np.median(np.concatenate(levels, axis=1), axis=1)
    assert at > 1.3 * above
    assert beneath < 0.5 * above


def test_a_seed_fixes_the_hybrids():
    tissue = BoneExample.without_bone(PLATE.grey, 0.35, 0.6)
    spines = [vertebrae(0, 1)]
    first, again, other = (list(hybrid_examples([tissue], spines, 3, seed))[-1].grey for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_model_label_wants_its_bone_and_forgives_what_is_unsure():
    outline = ModelLabel(bone=[[(10, 100), (50, 120)]], unsure=[[(90, 60), (120, 60)]]).outline()
    rows, facing = outline.by_column(160)
    assert rows[[30, 70, 100]] == pytest.approx([110, np.nan, 60], nan_ok=True)
    assert facing[[30, 70, 100]].tolist() == [True, False, False]


def test_fine_tuning_learns_a_users_own_convention(cli, recording, tmp_path):
    pytest.importorskip("torch")
    sweep, config, labels, _ = recording
    with np.load(labels) as truth:
        np.savez(tmp_path / "deeper.npz", row=truth["row"] + 1.6 / truth["pixel_mm"], facing=truth["facing"])
    options = ("--config", config, "--steps", 200, "--simulated", 20, "-o", "mine.onnx", "--json")
    report = json.loads(cli("train", "bone", "--sweep", sweep, "--labels", "deeper.npz", *options))
    assert report["before"]["f1"] < 0.5 < 0.7 < report["after"]["f1"]
