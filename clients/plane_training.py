"""Trains the plane networks on the public planes, with simulated ones mixed in."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonostream.clients.plane_datasets import public_planes
from sonostream.engine.fetal.planes.crops import Pyramid2D
from sonostream.engine.fetal.planes.results import STRUCTURES
from sonostream.engine.fetal.planes.training.examples import LabelledPlane
from sonostream.simulators.fetal.planes import OTHER, planes_of
from sonostream.simulators.fetal.scan import simulate_scan

SIMULATED_HEADS = 400
_FIRST_SEED = 2_000_000  # Lower seeds are for the detector's training and for evaluation.
_WIDE_SHARE = 0.3
_HEADS_TO_EACH_WITHOUT_CEREBELLUM = 8
_STRUCTURE_OF = {"lateral_ventricles": "atrium"}


def train_plane_model(data: Path, out: Path, advance: Callable[[], None] = lambda: None, scale: float = 1.0) -> None:
    """Train all four networks from scratch, and write the model.

    data: the folder of public data.
    out: the model's folder.
    advance: called after each of `recipe.total_steps(scale)` steps.
    scale: the length of the training, relative to the recipe's.
    """
    from sonostream.engine.fetal.planes.training.recipe import train_model

    planes = public_planes(data)
    for n in range(max(round(SIMULATED_HEADS * scale), 1)):
        planes.extend(simulated_head(_FIRST_SEED + n))
        if n % _HEADS_TO_EACH_WITHOUT_CEREBELLUM == 0:
            planes.extend(without_cerebellum(_FIRST_SEED + n))
    train_model(planes, out, advance, scale)


def simulated_head(seed: int) -> Iterator[LabelledPlane]:
    """The planes of one simulated head. Every other head looks unlike life, and some have wide atria."""
    rng = np.random.default_rng(seed)
    weeks = rng.uniform(15, 36)
    atrium_mm = rng.uniform(9, 0.75 * weeks) if rng.random() < _WIDE_SHARE else None
    scan = simulate_scan(seed, weeks, shape=None, wild=seed % 2 == 1, atrium_mm=atrium_mm)
    planes = planes_of(scan, rng)
    # In a volume, a cut that is no standard view is seen through the whole head's ellipse. A picture gets its own.
    outlined = [(plane, plane.skull or planes[0].skull) for plane in planes]
    outlined += [(plane, None) for plane in planes_of(scan, rng) if plane.view == OTHER]
    for plane, skull in outlined:
        calipers = {_STRUCTURE_OF.get(key, key): ends for key, ends in plane.calipers.items()}
        absent = dict.fromkeys(STRUCTURES, 0.5)
        if plane.view == "transthalamic":
            del absent["atrium"]
        yield LabelledPlane(
            name=f"{seed} {plane.view}",
            source="simulated",
            split="training",
            picture=Pyramid2D(plane.pixels),
            view=plane.view,
            pixel_mm=plane.pixel_mm,
            skull=skull,
            exact_skull=plane.skull is not None,
            calipers={key: ends for key, ends in calipers.items() if key in STRUCTURES},
            absent=absent,
            simulated=True,
        )


def without_cerebellum(seed: int) -> Iterator[LabelledPlane]:
    """The transcerebellar plane of a simulated head whose cerebellum never formed."""
    whole = simulate_scan(seed, shape=None)
    lacking = simulate_scan(seed, shape=None, absent=["cerebellum"])
    for plane in planes_of(replace(whole, volume=lacking.volume), np.random.default_rng(seed)):
        if plane.view == "transcerebellar":
            yield LabelledPlane(
                name=f"{seed} {plane.view}",
                source="no cerebellum",
                split="training",
                picture=Pyramid2D(plane.pixels),
                view=plane.view,
                skull=plane.skull,
                absent=dict.fromkeys(("cerebellum", "cisterna_magna", "atrium"), 1.0),
                simulated=True,
            )
