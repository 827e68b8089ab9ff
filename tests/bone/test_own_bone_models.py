"""Users' own networks, functions and maps, and the manifest."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from sonostream import Pipeline, SonostreamError
from sonostream.engine.bone.manifest import MANIFEST_KEY, VERSION_1_KEY, Manifest
from sonostream.engine.bone.models import BoneModel, load_model
from sonostream.engine.bone.spec import ModelSpec, model_spec
from sonostream.engine.errors import UnusableFrameError

from scenes import GRID, PIXEL_MM, SHAPE, plate_frame, plate_image

RELEASED = Path(__file__).parents[1] / "released/0.1.0"
PLATE = plate_image(25.0)
FIRST = [1, 1, 128, 96]
LAST = ["batch", 128, 96, 1]


def node(operator, *inputs, output="y", **attributes):
    return helper.make_node(operator, inputs, [output], **attributes)


def classes(axis, *names, output="y"):
    return node("Concat", *names, axis=axis, output=output)


def save_network(path, shape, *ending, input_type=TensorProto.FLOAT, output_type=TensorProto.FLOAT, **constants):
    """A network whose logit, `bright`, is positive over a grey level of 0.6. `ending` leads from it to `y`."""
    level = 0.6 * 255 if input_type == TensorProto.UINT8 else 0.6
    constants = {"level": np.float32(level), "gain": np.float32(18 / level), "zero": np.float32(0), **constants}
    nodes = [
        node("Cast", "x", to=TensorProto.FLOAT, output="grey"),
        node("Sub", "grey", "level", output="over"),
        node("Mul", "over", "gain", output="bright"),
        node("Mul", "over", "zero", output="even"),
        node("Neg", "bright", output="dark"),
        *ending,
    ]
    graph = helper.make_graph(
        nodes,
        "threshold",
        [helper.make_tensor_value_info("x", input_type, shape)],
        [helper.make_tensor_value_info("y", output_type, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def surface_mm(bone):
    surface = bone.surface_px()
    assert len(surface) > 0.9 * GRID.shape[1]
    return np.median(surface[:, 1]) * PIXEL_MM


LOGITS = node("Identity", "bright")
SIGMOID = node("Sigmoid", "bright")
NETWORKS = {
    "logits": (FIRST, [LOGITS], {}),
    "probabilities": (FIRST, [SIGMOID], {}),
    "channels last": (LAST, [SIGMOID], {}),
    "no channel axis": ([1, 128, 96], [SIGMOID], {}),
    "a batch of four": ([4, 1, 128, 96], [SIGMOID], {}),
    "colour": ([1, 3, 128, 96], [node("ReduceMean", "bright", axes=[1])], {}),
    "two logits": (FIRST, [classes(1, "even", "bright")], {}),
    "softmax, last": (LAST, [classes(3, "even", "bright", output="both"), node("Softmax", "both", axis=3)], {}),
    "log softmax": (FIRST, [classes(1, "even", "bright", output="both"), node("LogSoftmax", "both", axis=1)], {}),
    "three classes": (FIRST, [classes(1, "even", "bright", "dark")], {}),
    "half floats": (FIRST, [SIGMOID], {"input_type": TensorProto.FLOAT16}),
    "bytes": (LAST, [SIGMOID], {"input_type": TensorProto.UINT8}),
    "labels": (
        FIRST,
        [classes(1, "even", "bright", output="both"), node("ArgMax", "both", axis=1, keepdims=0)],
        {"output_type": TensorProto.INT64},
    ),
}


@pytest.mark.parametrize("only", [False, True], ids=["as a cue", "alone"])
@pytest.mark.parametrize("kind", NETWORKS)
def test_a_fixed_size_network_finds_the_plate(kind, only, tmp_path):
    shape, ending, types = NETWORKS[kind]
    bone = load_model(save_network(tmp_path / "net.onnx", shape, *ending, **types), only).map(PLATE, GRID)
    assert surface_mm(bone) == pytest.approx(25.4, abs=0.5)
    assert bone.on_pixels()[:110].max() < 0.1
    assert ("shadow" in bone.cues()) != only


def test_alone_a_networks_answer_is_the_map(cli, tmp_path):
    save_network(tmp_path / "net.onnx", [1, 1, *SHAPE], SIGMOID)
    Image.fromarray(PLATE).save(tmp_path / "frame.png")
    cli("bone", "frame.png", "--pixel-mm", PIXEL_MM, "--model", "net.onnx#only", "-o", "map.png")
    expected = 255 / (1 + np.exp(-30 * (PLATE / 255 - 0.6)))
    assert np.abs(np.asarray(Image.open(tmp_path / "map.png")) - expected).max() < 1


def test_as_a_cue_a_network_is_overruled_at_a_bright_fascia(tmp_path):
    path = save_network(tmp_path / "net.onnx", FIRST, SIGMOID)
    frame = np.maximum(PLATE, np.where(np.arange(SHAPE[0])[:, None] // 4 == 12, 190, 0).astype(np.uint8))
    assert load_model(path, only=True).map(frame, GRID).on_pixels()[48:52].max() > 0.9
    assert load_model(path).map(frame, GRID).on_pixels()[48:52].max() < 0.5


def test_a_network_of_any_size_runs_on_the_grid_or_at_a_given_size(tmp_path):
    for ending in (LOGITS, SIGMOID, classes(1, "even", "bright")):
        path = save_network(tmp_path / "net.onnx", [1, 1, "d", "l"], ending)
        for spec in (path, f"{path}#only", f"{path}#size=128"):
            bone = load_model(spec).map(PLATE, GRID)
            assert surface_mm(bone) == pytest.approx(25.4, abs=0.5)
            assert bone.probability[:60].max() < 0.1


def test_another_class_can_be_bone(tmp_path):
    path = save_network(tmp_path / "net.onnx", FIRST, classes(1, "even", "dark", "bright"))
    assert surface_mm(load_model(f"{path}#class=2,only").map(PLATE, GRID)) == pytest.approx(25.4, abs=0.5)
    with pytest.raises(SonostreamError, match="class 3 was asked for, and its output has 3 channels"):
        load_model(f"{path}#class=3")


def test_a_network_that_wants_its_rows_flipped(tmp_path):
    blind_half = np.repeat(np.float32([0, -100]), 64)[:, None]  # It sees only the first half of its rows.
    path = save_network(tmp_path / "net.onnx", FIRST, node("Add", "bright", "blind"), blind=blind_half)
    assert load_model(f"{path}#only").map(PLATE, GRID).probability.max() < 0.5
    assert surface_mm(load_model(f"{path}#only,flip").map(PLATE, GRID)) == pytest.approx(25.4, abs=0.5)


def test_weights_in_a_file_of_their_own_are_found_and_count_in_the_digest(tmp_path):
    digests = set()
    for shift in (0, 1):
        folder = tmp_path / str(shift)
        folder.mkdir()
        shifts = np.full((128, 96), shift, np.float32)
        path = save_network(folder / "net.onnx", FIRST, node("Add", "bright", "shifts"), shifts=shifts)
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="net.onnx.data")
        assert surface_mm(load_model(path).map(PLATE, GRID)) == pytest.approx(25.4, abs=0.5)
        digests.add(load_model(path).digest)
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("shape", "ending", "reason"),
    [
        ([1, 1, 16, 128, 96], [LOGITS], r"5 axes.*It takes tensor\(float\) \(1, 1, 16, 128, 96\)"),
        ([1, 8, 128, 96], [LOGITS], "no axis of its input holds 1 to 3 channels"),
        ([1, 2, 128, 96], [LOGITS], "neither grey nor colour"),
        (FIRST, [node("GlobalAveragePool", "bright")], r"wrong size, \(1, 1, 1, 1\)"),
        (FIRST, [node("MaxPool", "bright", kernel_shape=[9, 9])], r"wrong size, \(1, 1, 120, 88\)"),
        (FIRST, [node("Relu", "bright")], "from 0 to 12, as neither probabilities nor logits do"),
        (FIRST, [node("Div", "even", "zero")], "not numbers"),
        ([1, "rows", "columns", 1], [SIGMOID], "size=128"),
    ],
)
def test_a_refusal_says_what_was_expected_and_what_the_network_has(shape, ending, reason, tmp_path):
    with pytest.raises(SonostreamError, match=reason) as refusal:
        load_model(save_network(tmp_path / "net.onnx", shape, *ending))
    assert "Expected one picture in" in str(refusal.value)


def test_what_is_no_model_is_explained(tmp_path):
    (tmp_path / "net.pt").write_bytes(b"not a model")
    with pytest.raises(SonostreamError, match="Expected an ONNX file"):
        load_model(tmp_path / "net.pt")
    with pytest.raises(SonostreamError, match="default, classic, paper"):
        load_model("best")
    with pytest.raises(SonostreamError, match="no network to run alone"):
        load_model("classic", only=True)
    with pytest.raises(SonostreamError, match="no option 'olny'"):
        load_model("default#olny")


def test_a_models_spec_loads_it_again_from_another_folder(tmp_path, monkeypatch):
    (tmp_path / "run #2").mkdir()
    save_network(tmp_path / "run #2/net#1.onnx", FIRST, SIGMOID)
    monkeypatch.chdir(tmp_path / "run #2")
    alone = load_model(model_spec("net#1.onnx", only=True))
    assert alone.name == "net#1.onnx#only"
    assert alone.digest != load_model("net#1.onnx").digest
    monkeypatch.chdir(tmp_path)
    assert load_model(alone.spec).digest == alone.digest


@pytest.mark.parser
@given(st.text("ab./#,=x1280 ") | st.sampled_from(["a.onnx#size=64x32,only", "a#class=2,flip,logits"]))
def test_a_spec_is_refused_or_survives_being_written(text):
    try:
        spec = ModelSpec.parse(text)
    except SonostreamError as error:
        assert "has no option" in str(error)
    else:
        assert ModelSpec.parse(str(spec)) == spec


def test_a_python_function_is_the_model():
    def bright(grey):
        return grey > 150

    pipeline = Pipeline(model=bright)
    result = pipeline.process(plate_frame())
    assert result.fate == "compounded"
    assert np.array_equal(result.map.on_pixels(), result.grey > 150)
    assert surface_mm(load_model(bright, only=False).map(PLATE, GRID)) == pytest.approx(25.4, abs=0.5)


@pytest.mark.parametrize("row", range(100, 106))
def test_a_senders_outline_of_one_pixel_keeps_its_place_and_casts_a_shadow(row):
    picture = np.zeros(SHAPE, np.uint8)
    picture[row] = 255
    bone = BoneModel.map_from_picture(np.full(SHAPE, 100, np.uint8), GRID, picture)
    assert surface_mm(bone) == pytest.approx(row * PIXEL_MM, abs=0.2)
    assert bone.visibility[GRID.y_px > row + 25].max() == 0


@pytest.mark.parametrize(
    ("picture", "reason"),
    [
        (np.zeros((10, 10)), r"shape \(10, 10\). Expected the frame's, \(200, 160\)"),
        (None, "shape"),
        (np.full(SHAPE, -3.0), "from -3 to -3"),
        (np.full(SHAPE, np.nan), "from nan"),
    ],
)
def test_an_answer_that_is_no_map_is_refused(picture, reason):
    with pytest.raises(UnusableFrameError, match=reason):
        load_model(lambda grey: picture).map(PLATE, GRID)


@pytest.fixture
def described(tmp_path):
    """A model of 0.1.0, which weighs every cue, with today's manifest."""
    network = onnx.load(RELEASED / "bone.onnx")
    manifest = Manifest.current(load_model(RELEASED / "bone.onnx").pool)
    helper.set_model_props(network, {MANIFEST_KEY: manifest.to_json()})
    onnx.save(network, tmp_path / "described.onnx")
    return tmp_path / "described.onnx"


def changed_manifest(source, key, change, path):
    network = onnx.load(source)
    (stored,) = (entry for entry in network.metadata_props if entry.key == key)
    manifest = json.loads(stored.value)
    change(manifest)
    stored.value = json.dumps(manifest)
    onnx.save(network, path)
    return path


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda manifest: manifest.update(version=3), "version 3"),
        (lambda manifest: manifest["cells"].update(line_mm=0.5), "line_mm 0.5. Here that is 0.6"),
        (lambda manifest: manifest["channels"].reverse(), r"needs the channels \['mean_above'"),
        (lambda manifest: manifest["pool"]["weights"]["shadow"].pop("outshone"), "cue shadow: outshone"),
        (lambda manifest: manifest["pool"]["weights"]["shape"].update(phase=1), "does not have: phase"),
        (lambda manifest: manifest["pool"]["weights"].update(doppler={}), "unknown cue, doppler"),
        (lambda manifest: manifest["pool"].pop("prior"), "damaged.*prior"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused_by_name(change, reason, described, tmp_path):
    with pytest.raises(SonostreamError, match=reason):
        load_model(changed_manifest(described, MANIFEST_KEY, change, tmp_path / "changed.onnx"))


def test_weights_match_by_name_and_not_by_position(described, tmp_path):
    def reverse(manifest):
        weights = manifest["pool"]["weights"]
        weights["shadow"] = dict(reversed(weights["shadow"].items()))

    changed = load_model(changed_manifest(described, MANIFEST_KEY, reverse, tmp_path / "changed.onnx"))
    expected = load_model(RELEASED / "bone.onnx").map(PLATE, GRID).probability
    assert np.allclose(changed.map(PLATE, GRID).probability, expected, atol=1e-5)


def test_a_model_of_0_1_0_with_a_weight_missing_is_refused(tmp_path):
    def shorten(pool):
        pool["weights"]["shadow"].pop()

    with pytest.raises(SonostreamError, match="6 weights for the cue shadow, which has 7 terms"):
        load_model(changed_manifest(RELEASED / "bone.onnx", VERSION_1_KEY, shorten, tmp_path / "changed.onnx"))
