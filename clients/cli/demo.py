"""The tour, in one process: a server, the simulators and the monitor."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import terminal
from sonostream.engine.errors import SonostreamError

_PATIENCE_S = 60.0  # The server shares this process with the simulators, which compile on their first run.


def demo(
    headless: Annotated[bool, typer.Option("--headless", help="Run to the end without a window.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the volumes and pictures go.")] = Path(
        "sonostream-demo"
    ),
    frames: Annotated[int, typer.Option(min=10, max=100_000, help="The sweep's length.")] = 240,
) -> None:
    """A tour: a simulated sweep grows and registers to its CT, then a fetal head is measured."""
    from sonostream.clients.jobs.sweeps import warm_model
    from sonostream.clients.monitor import launch
    from sonostream.stream.server.settings import Settings
    from sonostream.stream.server.sockets import Server

    out.mkdir(parents=True, exist_ok=True)
    if not headless and (problem := launch.display_problem()):
        terminal.note(f"Running without a window. {problem}")
        headless = True
    model = warm_model("default", terminal.progress_bar)
    cancel = threading.Event()
    with TemporaryDirectory() as cases, Server(0) as server, ThreadPoolExecutor(2) as threads:
        threads.submit(server.run, model, Settings(Path(cases)))
        try:
            if headless:
                _tour(server.address, frames, None, out, cancel)
            else:
                touring = threads.submit(_tour, server.address, frames, 1.0, out, cancel)
                try:
                    launch.show(server.address, None, _turn_to_fetus_once())
                finally:
                    cancel.set()
                    touring.result()
        finally:
            server.stop()


def _turn_to_fetus_once() -> Callable[[Any], None]:
    turned = False

    def watch(window: Any) -> None:
        nonlocal turned
        if window.fetal_view.shown and not turned:
            turned = True
            window.fetal.setChecked(True)

    return watch


def _tour(address: str, frames: int, speed: float | None, out: Path, cancel: threading.Event) -> None:
    """speed: None runs without a window, and saves a picture of the monitor instead."""
    import numpy as np
    from PIL import Image

    from sonostream.clients.monitor.launch import save_screenshot
    from sonostream.clients.monitor.mirror import SurfaceMirror
    from sonostream.clients.monitor.pictures import Camera, frame_picture, surface_picture
    from sonostream.clients.outputs import Outputs
    from sonostream.engine.registration.surfaces import from_mesh
    from sonostream.simulators.bone.clouds import random_pose
    from sonostream.simulators.bone.phantom import BonePhantom
    from sonostream.simulators.replay import paced
    from sonostream.stream.control import Control
    from sonostream.stream.sender import Sender

    phantom = BonePhantom(frames=frames)
    with Sender(phantom.config, address, "simulated", "replay") as sender, Control(address, _PATIENCE_S) as control:
        for index, frame in enumerate(terminal.tracked(paced(phantom, speed), "Sweeping", frames)):
            if cancel.is_set():
                return
            sender.send(frame)
            if index == frames // 3:
                sender.flush()
                typical = frame
                Image.fromarray(frame_picture(control.latest())).save(out / "frame.png")
        sender.flush()
        Outputs(out / "bone.nrrd", "bone", surface=out / "bone.stl").save(control.channel)
        Outputs(out / "intensity.nrrd", "intensity").save(control.channel)
        control.load_ct(from_mesh(phantom.mesh.moved(random_pose(np.random.default_rng(0)))))
        while not ((live := control.status().registration) and (live.result or live.problem)):
            if cancel.wait(0.1):
                return
        (mirror := SurfaceMirror()).pull(control, None, live)
        scenery = mirror.scenery
        camera = Camera.facing(mirror.scenery.points_mm, control.latest().image_to_reference)
        picture, _ = surface_picture(
            scenery.points_mm, scenery.spacing_mm, camera, (960, 720), scenery.ct_mm, scenery.residuals_mm
        )
        Image.fromarray(picture).save(out / "volume.png")
        print(descriptions.fates(sender.fates.pop("compounded", 0), sender.fates, sender.problems))
        print(descriptions.registration(live.result) if live.result else live.problem)
        if speed is None:
            sender.send(typical)  # Back over the bone, so that the monitor has a current frame.
            sender.flush()
            with suppress(SonostreamError):  # Without Qt's system libraries there are still the other pictures.
                save_screenshot(address, None, out / "monitor.png")
    if not cancel.wait(4 if speed else 0):
        _fetus(address, out)
    print(f"The volumes and pictures of these simulations are in {out}", flush=True)


def _fetus(address: str, out: Path) -> None:
    from sonostream.clients.fetal_report import describe, write_report
    from sonostream.simulators.fetal.scan import simulate_scan
    from sonostream.stream.control import Control

    with Control(address, _PATIENCE_S) as control, terminal.progress_bar("Measuring a fetal head", 1) as advance:
        control.send_volume(simulate_scan(3, weeks=22).volume)
        _, detection = control.detect(weeks=22)
        write_report(out / "fetal", "a simulated head", detection)
        advance()
    for key, finding in detection.result.findings.items():
        print(f"{key}: {describe(finding)}")
