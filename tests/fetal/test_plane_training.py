"""Training the plane networks, and the files of a plane model."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonostream.clients.plane_training import simulated_head
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal import planes
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import Pyramid2D, rotation
from sonostream.engine.fetal.planes.measure import measure_plane
from sonostream.engine.fetal.planes.model import load_plane_model
from sonostream.engine.fetal.planes.training.averages import averaged_planes
from sonostream.engine.fetal.planes.training.examples import LabelledPlane, model_labels

SHIPPED = Path(planes.__file__).with_name("weights")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "model")


def test_the_shipped_model_is_under_5_mb():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 5e6


def test_a_model_is_known_by_its_content(folder):
    assert load_plane_model(folder).digest == load_plane_model().digest


def test_a_swapped_or_missing_network_is_refused(folder):
    shutil.copy(folder / "scene.onnx", folder / "edges.onnx")
    with pytest.raises(SonostreamError, match="not the network that its manifest describes"):
        load_plane_model(folder)
    (folder / "scene.onnx").unlink()
    with pytest.raises(SonostreamError, match=r"Cannot read .*scene\.onnx"):
        load_plane_model(folder)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"version": 2}, "version 2"), ({"views": []}, "other views"), ({"sd_factors": {}}, "SD factor")],
)
def test_a_manifest_that_does_not_fit_is_refused(folder, change, reason):
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(SonostreamError, match=reason):
        load_plane_model(folder)


@pytest.mark.parser
@given(st.integers(0, 600), st.binary(max_size=20))
def test_a_damaged_manifest_is_refused(folder, length, rubbish):
    (folder / "manifest.json").write_bytes((SHIPPED / "manifest.json").read_bytes()[:length] + rubbish)
    with pytest.raises(SonostreamError, match="damaged"):
        load_plane_model(folder)


def test_each_labelled_cisterna_lies_behind_its_cerebellum_and_across_it():
    both = [labels for labels in model_labels().values() if "cisterna_magna" in labels]
    assert len(both) > 60
    for labels in both:
        (cerebellum,) = labels["cerebellum"]
        (cisterna,) = labels["cisterna_magna"]
        across = cerebellum[1] - cerebellum[0]
        assert abs((cisterna.mean(axis=0) - cerebellum.mean(axis=0)) @ across) < 0.15 * across @ across


def test_an_average_of_turned_and_scaled_planes_has_its_calipers_on_their_edges():
    points = np.indices((300, 300))[::-1].transpose(1, 2, 0)
    drawn = []
    for angle, radius in ((0, 90), (1, 120), (2.5, 70), (4, 100), (5, 110), (5.5, 80)):
        skull = Ellipse(np.array([150.0, 150]), rotation(angle), radius * np.array([1, 0.8]))
        disc = Ellipse(skull.centre + 0.6 * radius * skull.axes[0], skull.axes, np.full(2, 0.3 * radius))
        picture = Pyramid2D(np.uint8(200) * (disc.distance(points) < 0))
        labels = {"cerebellum": [disc.diameter(1)]}
        drawn.append(LabelledPlane("", "planes", "training", picture, "transcerebellar", skull=skull, calipers=labels))
    for average in averaged_planes(drawn, "cerebellum", 5):
        bright = Ellipse.of_region(np.argwhere(average.picture.grey > 115)[:, ::-1].astype(float))
        assert np.abs(bright.distance(average.calipers["cerebellum"][0])).max() < 1


def test_the_recipe_writes_a_model_that_runs(tmp_path):
    pytest.importorskip("torch")
    from sonostream.engine.fetal.planes.training.recipe import total_steps, train_model

    simulated = list(simulated_head(2_000_000))
    as_real = [replace(plane, simulated=False, source="ventricles") for plane in simulated]
    other = LabelledPlane("other", "planes", "training", simulated[-1].picture, "not_a_head")
    steps = []
    train_model([*simulated, *as_real, other], tmp_path, lambda: steps.append(1), scale=0.0004)
    assert len(steps) == total_steps(0.0004)
    model = load_plane_model(tmp_path)
    assert model.digest != load_plane_model().digest
    plane = simulated[0]
    reading = measure_plane(plane.picture.grey, plane.pixel_mm, head=plane.skull, model=model)
    assert np.sum(list(reading.views.values())) == pytest.approx(1)
