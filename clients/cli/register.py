"""The registration command, on files or on a live server."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients.cli import terminal
from sonostream.clients.cli.batches import Batch
from sonostream.clients.cli.groups import grouped
from sonostream.clients.cli.options import JsonOption, KeyOption, ProbeOption, ServerOption
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.batch.places import Place
    from sonostream.engine.registration.result import Registration
    from sonostream.stream.control import Control

_LIVE_PATIENCE_S = 120.0


@grouped(batch=Batch)
def register(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="[SCAN]... CT",
            help="SCAN: a bone volume, mesh or PLY point cloud; leave it out for the server's live volume. "
            "CT: a mesh, a label map, or a CT as NIfTI, NRRD, MHA or a DICOM folder.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Save the transform for 3D Slicer: .tfm or .h5. In a batch, a folder."),
    ] = None,
    label: Annotated[list[int] | None, typer.Option(help="Use this label of a label map. Repeat it for more.")] = None,
    region: Annotated[
        tuple[float, float, float, float, float, float] | None,
        typer.Option(metavar="R A S R A S", help="Use the CT's bone between these two corners, in millimetres."),
    ] = None,
    start: Annotated[
        Path | None, typer.Option(help="A rough pose to stay near: .tfm, .h5, this command's JSON, or 16 numbers.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="HU", help="Where bone begins in a CT. By default 200.")
    ] = None,
    server: ServerOption = None,
    key: KeyOption = None,
    probe: ProbeOption = None,
    as_json: JsonOption = False,
    *,
    batch: Batch,
) -> None:
    """Find where a CT lies in the reference frame, and say whether to trust it."""
    from sonostream.clients.jobs.register import CtChoice, Register, check_transform_output, saved

    *scans, ct = files
    labels = tuple(label) if label else None
    if scans and (server or probe):
        raise SonostreamError("Give SCAN and CT, or only CT to register a server's live volume.")
    if scans:

        def job(place: "Place") -> Register:
            choice = CtChoice(place.given(ct), labels, region, threshold)
            return Register(place.input, choice, place.given(start), place.output(output, ".tfm"))

        batch.run(scans, output, job, as_json)
        return
    if batch.asked:
        raise SonostreamError("A batch needs its scans, then the CT.")
    from sonostream.stream.control import Control
    from sonostream.stream.formats.geometry.transform_files import read_transform

    check_transform_output(output, ct)
    near = read_transform(start) if start else None
    with Control(server) as control:
        control.status()
        control.load_ct(CtChoice(ct, labels, region, threshold).surface(), near, probe)
        result = _first_live_result(control, needed=as_json or output is not None)
    if result:
        terminal.show(saved(result, output), as_json)


def _first_live_result(control: "Control", needed: bool) -> "Registration | None":
    deadline = time.monotonic() + _LIVE_PATIENCE_S
    with terminal.progress_bar("Registering", None):
        while (live := control.status().registration) and not (live.result or live.problem):
            if time.monotonic() > deadline:
                raise SonostreamError("The server has the CT but no result yet. `sonostream status` will show it.")
            time.sleep(0.1)
    if live and live.result:
        return live.result
    message = f"The server has the CT, but no result yet. {live.problem if live else ''}"
    if needed:
        raise SonostreamError(message)
    print(f"{message}\nIt registers as the volume grows; `sonostream status` shows the result.")
    return None
