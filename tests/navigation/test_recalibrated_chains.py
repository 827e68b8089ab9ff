"""A new calibration of one link of the image's chain, while the other links stay."""

import numpy as np
import pytest
from theatre import Theatre

from sonostream import Config, Frame, Pipeline, Pose, open_sweep
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.cases.viewer import CaseViewer

from scenes import SCALE, plate_image


def shifted(x_mm):
    return rigid((0, 0, 0), (x_mm, 0, 0))


def plate(seed, name="ProbeToReference"):
    return Frame(plate_image(seed=seed), {name: rigid((0, 0, 0), (0, 0, seed))})


def test_a_calibration_that_was_sent_once_outlives_a_new_configuration(model, tmp_path):
    with Theatre(model, tmp_path, Config({"TransducerToProbe": np.eye(4)}), record=True) as theatre:
        theatre.send(Pose({"ImageToTransducer": SCALE}, 0.0))
        theatre.send(plate(1))
        theatre.calibrate(Config({"TransducerToProbe": shifted(3)}))
        theatre.send(plate(2))
        assert theatre.status().probes["p"].compounded == 1
        assert np.allclose(theatre.latest().image_to_reference[:3, 3], (3, 0, 2))

    (recording,) = tmp_path.rglob("*.mcap")
    pipeline = Pipeline(model=model)
    for event in open_sweep(recording).events():
        pipeline.handle(event)
    assert pipeline.compounded == 1
    with CaseViewer(recording) as viewer:
        assert viewer.status().probes["p"].compounded == 1


@pytest.mark.parametrize(
    ("reference", "others", "x_mm", "compounded"),
    [("Phantom", {}, -3, 1), ("Ras", {"PhantomToRas": np.eye(4)}, -3, 1), ("Reference", {}, 0, 2)],
)
def test_a_phantoms_new_place_starts_the_volume_again_only_if_it_places_the_frames(
    model, tmp_path, reference, others, x_mm, compounded
):
    def config(phantom_to_reference):
        transforms = {"ImageToProbe": SCALE, "PhantomToReference": phantom_to_reference, **others}
        return Config(transforms, reference_frame=reference)

    with Theatre(model, tmp_path, config(np.eye(4))) as theatre:
        theatre.send(plate(1))
        theatre.calibrate(config(shifted(3)))
        theatre.send(plate(2))
        assert np.allclose(theatre.latest().image_to_reference[:3, 3], (x_mm, 0, 2))
        assert theatre.status().probes["p"].compounded == compounded
