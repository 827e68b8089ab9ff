"""The operator's tasks that read or write files. Each returns the message to show. There is no Qt here."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from sonostream.clients.monitor.state import MonitorState
from sonostream.clients.monitor.tasks import require_case
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.boxes import SparseChannel
from sonostream.engine.volume.dense import Channel
from sonostream.stream.control import Control


def save_bone(control: Control, state: MonitorState, path: Path) -> str:
    """Save the bone of the state's case and probe, as a volume or a surface by the file's suffix."""
    from sonostream.clients.outputs import Outputs
    from sonostream.engine.volume.ridge import ridge_surface
    from sonostream.stream.formats.geometry import meshes

    def read(channel: Channel) -> SparseChannel:
        bricks = control.channel(channel, state.probe)
        require_case(control, state.case_id)
        return bricks

    if path.suffix.lower() not in meshes.OUTPUT_SUFFIXES:
        return Outputs(path, "bone").save(read)
    meshes.write_mesh(path, ridge_surface(read("bone")))
    return f"Saved {path}"


def send_ct(control: Control, path: Path, probe: str | None, each_bone: bool) -> str:
    """Give the server a CT's bone and, if the file has them, its greys."""
    from sonostream.stream.formats.volumes.ct import read_ct
    from sonostream.stream.formats.volumes.ct_voxels import read_ct_voxels

    control.load_ct(read_ct(path), probe=probe, each_bone=each_bone)
    if voxels := read_ct_voxels(path):
        control.load_ct_image(voxels)
    return "The CT is loaded. It is registered as the volume grows."


def send_ct_picture(control: Control, path: Path) -> str:
    """Give the server the greys of the CT that its bones came from."""
    from sonostream.stream.formats.volumes.ct_voxels import read_ct_voxels

    voxels = read_ct_voxels(path)
    if voxels is None:
        raise SonostreamError(f"{path} holds bones, and no greys. Choose the CT that they were segmented from.")
    control.load_ct_image(voxels)
    return "The CT's picture is loaded."


def send_plan(control: Control, paths: list[Path]) -> str:
    """Give the server the paths in some markups."""
    from sonostream.stream.formats.geometry.plans import read_plan

    screws = read_plan(paths)
    control.load_plan(screws)
    return f"The plan is loaded: {', '.join(screw.name for screw in screws)}."


def send_landmarks(control: Control, paths: list[Path]) -> str:
    """Give the server the points in some markups. The case keeps its limit, which the monitor cannot set."""
    from sonostream.stream.formats.geometry.plans import read_landmarks

    landmarks = read_landmarks(paths)
    control.load_landmarks(landmarks, control.status().navigation.tolerance_mm)
    return f"The landmarks are loaded: {', '.join(landmark.name for landmark in landmarks)}."


def in_own_process(send: Callable[[Control, Path], str], server: str | None, case_id: str, path: Path) -> str:
    """Run a task in a process of its own. Reading a CT takes gigabytes, and would make the views stutter."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_in_case, send, server, case_id, path).result()


def _in_case(send: Callable[[Control, Path], str], server: str | None, case_id: str, path: Path) -> str:
    with Control(server) as control:
        require_case(control, case_id)
        return send(control, path)
