import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
from numba.core.event import install_recorder

from sonostream import Pipeline, Scan, Volume
from sonostream.engine.bone.models import load_model
from sonostream.engine.warmup import warm_up_steps
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import STANDARD_PROBES

from scenes import plates


def compiler_uses(sweeps):
    """How often a kernel is compiled or loaded: during the warm-up, and after it."""
    with install_recorder("numba:compiler_lock") as early:
        for step in warm_up_steps(model := load_model()):
            step()
    with install_recorder("numba:compiler_lock") as late:
        for config, frames in sweeps:
            pipeline = Pipeline(config, model)
            for frame in frames:
                for pixels in (frame.pixels, np.dstack([frame.pixels] * 3), frame.pixels.astype(np.uint16)):
                    pipeline.process(replace(frame, pixels=pixels)).map.cues()
            for channel in ("bone", "intensity", "coverage"):
                pipeline.volume.snapshot(channel)
        pipeline = Pipeline(model=model)
        for frame in plates(40):
            pipeline.process(frame)
        voxels = np.array([frame.pixels for frame in plates(8)])
        scan = Scan(Volume(voxels, np.eye(4)), {"ImageToReference": np.diag([0.2, 0.2, 0.5, 1])})
        assert Pipeline(model=model).handle(scan).fate == "compounded"
    return len(early.buffer), len(late.buffer)


def test_no_kernel_is_left_to_stall_a_live_server():
    phantoms = [BonePhantom(probe=probe, frames=2) for probe in STANDARD_PROBES.values()]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        early, late = fresh.submit(compiler_uses, [(own.config, list(own)) for own in phantoms]).result()
    assert early and not late
