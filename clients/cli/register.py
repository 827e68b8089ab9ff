"""The registration command, on files or on a live server."""

import re
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients.cli import terminal
from sonostream.clients.cli.batches import Batch
from sonostream.clients.cli.groups import grouped
from sonostream.clients.cli.options import JsonOption, KeyOption, ProbeOption, ServerOption
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.batch.paths import InputPaths
    from sonostream.clients.jobs.register import CtChoice
    from sonostream.engine.registration.result import Registration
    from sonostream.stream.control import Control

_LIVE_PATIENCE_S = 120.0
_POLL_S = 0.1


@grouped(batch=Batch)
def register(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="[SCAN]... CT",
            help="SCAN: a bone volume, mesh or PLY point cloud; leave it out for the server's live volume. "
            "CT: a mesh, a label map, a segmentation, a folder of masks or meshes, "
            "or a CT as NIfTI, NRRD, MHA or DICOM.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Save the transform for 3D Slicer: .tfm or .h5. In a batch, a folder."),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="N|NAME", help="Use this label, segment, or file of a folder. Repeat it for more."),
    ] = None,
    region: Annotated[
        tuple[float, float, float, float, float, float] | None,
        typer.Option(metavar="R A S R A S", help="Use the CT's bone between these two corners, in millimetres."),
    ] = None,
    start: Annotated[
        Path | None, typer.Option(help="A rough pose to stay near: .tfm, .h5, .mat, this command's JSON, 16 numbers.")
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
    from sonostream.clients.jobs.register import CtChoice, Register

    *scans, ct = files
    labels = tuple(map(_label, label)) if label else None
    choice = CtChoice(ct, labels=labels, region=region, threshold_hu=threshold)
    if not scans:
        if batch.asked:
            raise SonostreamError("A batch needs its scans, then the CT.")
        _register_live(choice, start=start, output=output, server=server, probe=probe, as_json=as_json)
        return
    if server or probe:
        raise SonostreamError("Give SCAN and CT, or only CT to register a server's live volume.")

    def job(own: "InputPaths") -> Register:
        return Register(
            input=own.input,
            choice=replace(choice, ct=own.given(ct)),
            start=own.given(start),
            output=own.output(output, ".tfm"),
        )

    batch.run(scans, output, job, as_json)


def _label(word: str) -> int | str:
    """A label's number, or else a name. A name such as 007 stays as it is."""
    if re.fullmatch(r"0|[1-9][0-9]{0,17}", word):
        return int(word)
    return word


def _register_live(
    choice: "CtChoice", start: Path | None, output: Path | None, server: str | None, probe: str | None, as_json: bool
) -> None:
    from sonostream.clients.jobs.register import check_transform_output, saved
    from sonostream.stream.control import Control
    from sonostream.stream.formats.files.private import private_outputs
    from sonostream.stream.formats.geometry.transform_files import read_transform

    with private_outputs():
        check_transform_output(output, choice.ct)
        start_pose = read_transform(start) if start else None
        with Control(server) as control:
            control.status()  # Ties the request to the current case, so that a CT read slowly cannot join the next.
            control.load_ct(choice.surface(), start_pose, probe)
            result = _first_live_result(control, needed=as_json or output is not None)
        if result:
            terminal.show(saved(result, output), as_json)


def _first_live_result(control: "Control", needed: bool) -> "Registration | None":
    """Wait for the server's first result or problem. needed: whether to fail if there is no result."""
    deadline = time.monotonic() + _LIVE_PATIENCE_S
    with terminal.progress_bar("Registering", None):
        live = control.status().registration
        while live and not (live.result or live.problem):
            if time.monotonic() > deadline:
                raise SonostreamError("The server has the CT but no result yet. `sonostream status` will show it.")
            time.sleep(_POLL_S)
            live = control.status().registration
    if live and live.result:
        return live.result
    message = f"The server has the CT, but no result yet. {live.problem if live else ''}"
    if needed:
        raise SonostreamError(message)
    print(f"{message}\nIt registers as the volume grows; `sonostream status` shows the result.")
    return None
