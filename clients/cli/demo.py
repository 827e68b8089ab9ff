"""The whole main job in one process: a server, a simulated sweep and the monitor."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from sonostream.clients.cli import terminal


def demo(
    headless: Annotated[bool, typer.Option("--headless", help="Run to the end without a window.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the volumes and pictures go.")] = Path(
        "sonostream-demo"
    ),
    frames: Annotated[int, typer.Option(min=10, max=100_000, help="The sweep's length.")] = 240,
) -> None:
    """Watch a simulated sweep of two vertebrae grow into a bone volume."""
    from sonostream.clients.monitor import launch
    from sonostream.stream.server.settings import Settings
    from sonostream.stream.server.sockets import Server

    out.mkdir(parents=True, exist_ok=True)
    if not headless and (problem := launch.display_problem()):
        terminal.note(f"Running without a window. {problem}")
        headless = True
    model, cancel = terminal.warm_model("default"), threading.Event()
    with Server(0) as server, ThreadPoolExecutor(2) as threads:
        threads.submit(server.run, model, Settings())
        sweeping = threads.submit(_sweep, server.address, frames, None if headless else 1.0, out, cancel)
        try:
            if not headless:
                launch.show(server.address, None)
                cancel.set()
            sweeping.result()
        finally:
            cancel.set()
            sweeping.exception()
            server.stop()


def _sweep(address: str, frames: int, speed: float | None, out: Path, cancel: threading.Event) -> None:
    from PIL import Image

    from sonostream.clients.cli.outputs import Outputs
    from sonostream.clients.monitor.mirror import SurfaceMirror
    from sonostream.clients.monitor.pictures import Camera, frame_picture, surface_picture
    from sonostream.simulators.bone.phantom import BonePhantom
    from sonostream.simulators.replay import paced
    from sonostream.stream.control import Control
    from sonostream.stream.sender import Sender

    phantom = BonePhantom(frames=frames)
    with Sender(phantom.config, address, "simulated", "replay") as sender, Control(address) as control:
        for index, frame in enumerate(terminal.tracked(paced(phantom, speed), "Sweeping", frames)):
            if cancel.is_set():
                return
            sender.send(frame)
            if index == frames // 3:
                sender.flush()
                Image.fromarray(frame_picture(control.latest())).save(out / "frame.png")
        sender.flush()
        Outputs(out / "bone.nrrd", "bone", surface=out / "bone.stl").write(control.snapshot)
        Outputs(out / "intensity.nrrd", "intensity").write(control.snapshot)
        mirror = SurfaceMirror()
        mirror.pull(control, None)
        camera = Camera.facing(mirror.points_mm, control.latest().image_to_reference)
        Image.fromarray(surface_picture(mirror.points_mm, mirror.spacing_mm, camera, (960, 720))).save(
            out / "volume.png"
        )
    print(terminal.describe_fates(sender.fates.pop("compounded", 0), sender.fates, sender.problems))
    print(f"The volumes and pictures of this simulated sweep are in {out}", flush=True)
