"""Compiles the kernels, or loads them from the cache, before the first real frame has to wait for them."""

from collections.abc import Callable

import numpy as np

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.events import Frame, Scan
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.geometry.region import Region
from sonostream.engine.pipeline import Pipeline
from sonostream.engine.volume.dense import Volume


def warm_up_steps(model: BoneModel, live: bool = True) -> list[Callable[[], object]]:
    """The steps of a warm-up, to be called in order. There are several so that a caller can show progress.

    live: also what only some requests need. A job on files can wait for those kernels when it comes to them.
    """
    pixels = np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)
    frame = Frame(pixels, {"ImageToReference": np.diag([0.2, 0.2, 1, 1])})
    grid = ScanGrid(Region((0, 0, 64, 64)), pixels.shape, (0.2, 0.2))
    scan = Scan(Volume(np.array([pixels] * 2), np.eye(4)), {"ImageToReference": np.diag([0.2, 0.2, 0.5, 1])})
    pipeline = Pipeline(model=model)
    steps: list[Callable[[], object]] = [
        lambda: grid.sample(pixels),
        lambda: model.map(pixels, grid),
        lambda: pipeline.process(frame),
        lambda: pipeline.volume.snapshot(),
    ]
    if live:
        steps.append(lambda: model.map(pixels, grid).cues())
        steps.append(lambda: model.map(pixels, grid).surface_px())
        steps.append(lambda: Pipeline(model=model).handle(scan))
    return steps
