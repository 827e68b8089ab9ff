"""A model's file and anatomy graph, and training with a user's volumes."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonostream import SonostreamError, detect, write_volume
from sonostream.clients.cli import fetal_models
from sonostream.engine.fetal.anatomy import ANATOMIES, Anatomy, check_graph, keys_for
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.model import SHIPPED, FetalModel, load_fetal_model
from sonostream.simulators.fetal.scan import simulate_scan
from sonostream.stream.formats.geometry.markups import write_markups

EYES = """
[eyes]
title = "Eyes"
plane = "transorbital"
keywords = ["orbits"]
"""


@pytest.fixture(scope="module")
def head_only(tmp_path_factory):
    """The file of a model that has only the shipped one's head."""
    path = tmp_path_factory.mktemp("model") / "head.npz"
    with path.open("wb") as file:
        FetalModel({"head": load_fetal_model().detectors["head"]}, "A test's.").save(file)
    return path


def eyes_of(scan):
    """A line between the eyes' centres, where the simulator paints them."""
    (head,) = scan.annotation["head"]
    first, second = head.centre + head.size * np.array([[0.35, -0.15, -0.25], [0.35, 0.15, -0.25]]) @ head.axes
    return Box.from_calipers(first, second, head.axes[2])


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A folder of a user's volumes, marked with the standard four and the eyes."""
    folder = tmp_path_factory.mktemp("own")
    for seed in range(6):
        scan = simulate_scan(seed, 17, shape=(56, 56, 56), side_on=True)
        marked = {key: scan.annotation[key] for key in keys_for([])}
        write_volume(folder / f"{seed}.nrrd", scan.volume)
        write_markups(folder / f"{seed}.mrk.json", marked | {"eyes": [eyes_of(scan)]})
    return folder


def test_the_shipped_model_is_small_and_carries_the_ten_anatomies():
    assert SHIPPED.stat().st_size < 5_000_000
    assert load_fetal_model().anatomies == ANATOMIES


def test_a_model_answers_only_for_its_own_anatomies(head_only):
    anatomies = load_fetal_model(head_only).anatomies
    assert keys_for([], anatomies) == keys_for("all", anatomies) == ["head"]
    with pytest.raises(SonostreamError, match="not trained to find corpus_callosum"):
        keys_for(["corpus", "callosum"], anatomies)


@pytest.mark.parametrize(
    ("key", "fields", "reason"),
    [
        ("eyes", {"parents": ("head", "nose")}, "parent 'nose'"),
        ("eyes", {"parents": ()}, "must be the head"),
        ("eyes", {"keywords": ("tcd",)}, "already has a meaning"),
        ("eyes", {"measured": True}, "checked on real images"),
        ("eyes", {"normal": (0, 0, 0)}, "must not be zero"),
        ("../eyes", {}, "small letters"),
    ],
)
def test_a_faulty_anatomy_is_refused(key, fields, reason):
    with pytest.raises(SonostreamError, match=reason):
        check_graph({**ANATOMIES, key: Anatomy(title="Eyes", plane="transorbital", **fields)})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"outputs": ["log_odds"]}, "other outputs"),
        ({"anatomies": {}}, "must be the head"),
        ({"block_cells": {}}, "not a model made by"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(head_only, tmp_path, change, reason):
    with np.load(head_only) as stored:
        arrays = dict(stored)
    manifest = json.loads(arrays["manifest"].tobytes()) | change
    np.savez(tmp_path / "changed.npz", **arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})
    with pytest.raises(SonostreamError, match=reason):
        load_fetal_model(tmp_path / "changed.npz")


@pytest.mark.parser
@given(st.floats(0, 1), st.binary(min_size=1, max_size=8), st.booleans())
def test_a_damaged_model_is_refused_or_unharmed(head_only, share, noise, cut_off):
    content = head_only.read_bytes()
    at = int(share * len(content))
    path = head_only.with_name("damaged.npz")
    path.write_bytes(content[:at] if cut_off else content[:at] + noise + content[at + len(noise) :])
    try:
        model = load_fetal_model(path)
    except SonostreamError as error:
        assert "not a model made by" in str(error)
    else:
        assert model.detectors["head"].refiner_onnx == load_fetal_model(head_only).detectors["head"].refiner_onnx


def test_an_anatomy_of_the_users_own_is_trained_alone_and_then_found(head_only, own, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "eyes.toml").write_text(EYES)
    fetal_models.train(tmp_path / "mine.npz", data=own, add=[str(tmp_path / "eyes.toml")], model=head_only, steps=160)
    mine = load_fetal_model(tmp_path / "mine.npz")
    assert list(mine.anatomies) == ["head", "eyes"]
    assert mine.detectors["head"].refiner_onnx == load_fetal_model(head_only).detectors["head"].refiner_onnx
    assert "learned eyes from 6 annotated volumes" in mine.provenance

    unseen = simulate_scan(20, 17, shape=(56, 56, 56), side_on=True)
    finding = detect(unseen.volume, "Orbit", model=mine).result.findings["eyes"]
    assert np.linalg.norm(finding.center_mm - eyes_of(unseen).centre) < 0.1 * unseen.annotation["head"][0].size
    assert (finding.plane, finding.value_mm) == ("transorbital", None)


def test_a_whole_model_learns_the_users_context_and_is_the_one_that_is_scored(own, tmp_path, capsys):
    pytest.importorskip("torch")
    fetal_models.train(tmp_path / "mine.npz", data=own, simulated=0, steps=2)
    mine = load_fetal_model(tmp_path / "mine.npz")
    assert list(mine.anatomies) == keys_for([])
    assert "6 annotated volumes" in mine.provenance

    # Two steps teach the networks nothing, but the context is fitted in full, and holds for a head that it never saw.
    unseen = simulate_scan(20, 17, shape=(56, 56, 56)).annotation
    expected = mine.detectors["cerebellum"].contexts["head"].expected(unseen["head"][0])
    assert np.linalg.norm(expected.centre - unseen["cerebellum"][0].centre) < 0.08 * unseen["head"][0].size

    capsys.readouterr()
    fetal_models.evaluate(data=own, model=tmp_path / "mine.npz", as_json=True)
    head = json.loads(capsys.readouterr().out)["anatomies"]["head"]
    assert head["annotated"] == 6
    assert head["found"] == 0 or head["position_mm"]["mean"] > 1.5  # The shipped model is within a millimetre.


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("# Nothing yet", "needs a table"),
        (EYES + "colour = 1", "unknown field `colour`"),
        (EYES, "five volumes in which eyes"),
    ],
)
def test_an_anatomy_that_cannot_be_trained_is_explained(head_only, tmp_path, text, reason):
    pytest.importorskip("torch")
    (tmp_path / "eyes.toml").write_text(text)
    with pytest.raises(SonostreamError, match=reason):
        fetal_models.train(tmp_path / "mine.npz", add=[str(tmp_path / "eyes.toml")], model=head_only)
    assert not (tmp_path / "mine.npz").exists()
