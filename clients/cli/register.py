"""The registration command, on files or on a live server."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients.cli import terminal
from sonostream.clients.cli.options import JsonOption, KeyOption, ProbeOption, ServerOption
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.outputs import keep_inputs

if TYPE_CHECKING:
    from sonostream.engine.registration.result import Registration
    from sonostream.stream.control import Control

_LIVE_PATIENCE_S = 120.0


def register(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="[SCAN] CT",
            help="SCAN: a bone volume, mesh or PLY point cloud; leave it out for the server's live volume. "
            "CT: a mesh, a label map, or a CT as NIfTI, NRRD, MHA or a DICOM folder.",
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the transform for 3D Slicer: .tfm or .h5.")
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
) -> None:
    """Find where a CT lies in the reference frame, and say whether to trust it."""
    import numpy as np

    from sonostream.stream.control import Control
    from sonostream.stream.formats import ct, transform_files
    from sonostream.stream.formats.outputs import check_output

    if len(files) > 2 or (len(files) == 2 and (server or probe)):
        raise SonostreamError("Give SCAN and CT, or only CT to register a server's live volume.")
    if output:
        keep_inputs(output, *files)
        check_output(output, transform_files.SUFFIXES)
    near = transform_files.read_transform(start) if start else None
    result: Registration | None
    if len(files) == 2:
        from sonostream.engine.registration.register import register as run
        from sonostream.engine.registration.target import Target

        with terminal.progress_bar("Registering", 3) as advance:
            scan = ct.read_shape(files[0])
            advance()
            target = Target(ct.read_ct(files[1], label, region, threshold))
            advance()
            result = run(scan, target, near)
            advance()
    else:
        with Control(server) as control:
            control.status()
            control.load_ct(ct.read_ct(files[0], label, region, threshold), near, probe)
            result = _first_live_result(control, needed=as_json or output is not None)
    if result is None:
        return
    if output:
        transform_files.write_transform(output, np.array(result.ct_to_reference))
    if as_json:
        terminal.print_json(result)
    else:
        print(terminal.describe_registration(result) + (f"\nSaved {output}" if output else ""))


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
