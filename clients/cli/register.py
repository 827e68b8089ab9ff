"""The registration command, on files or on a live server."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients.cli.batches import Batch, refuse_configurations
from sonostream.clients.cli.groups import Poses, grouped, pose_options
from sonostream.clients.cli.options import (
    ConfigOption,
    JsonOption,
    KeyOption,
    PixelOption,
    ProbeOption,
    ServerOption,
    UntilOption,
)
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.poses.options import PoseOptions

if TYPE_CHECKING:
    from sonostream.clients.batch.paths import InputPaths
    from sonostream.clients.sources import Reading

_NOT_LIVE = (
    "--config, --lag and the other options for a sweep do not apply live, where the server's own settings count."
)


@grouped(poses=pose_options, batch=Batch)
def register(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[SCAN]... CT",
            help="SCAN: a sweep, a recording, a bone volume, a mesh or a point cloud; leave it out for the live one. "
            "CT: a mesh, a label map, a segmentation, a folder of masks or meshes, "
            "or a CT as NIfTI, NRRD, MHA or DICOM.",
        ),
    ] = None,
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
    image: Annotated[
        Path | None,
        typer.Option(metavar="CT", help="The CT that the bones were segmented from, for the monitor's slices."),
    ] = None,
    each_bone: Annotated[
        bool, typer.Option("--each-bone", help="Give each of the CT's bones a pose and a verdict of its own.")
    ] = False,
    target: Annotated[
        tuple[float, float, float] | None,
        typer.Option(metavar="R A S", help="State the error at this point of the CT, and not over the scanned bone."),
    ] = None,
    since_bump: Annotated[
        bool, typer.Option("--since-bump", help="Keep only the frames since the reference marker moved.")
    ] = False,
    current: Annotated[
        bool, typer.Option("--current", help="Show or save the server's registration, without registering again.")
    ] = False,
    lock: Annotated[
        bool | None, typer.Option("--lock/--unlock", help="Keep the server's registration as it is, or let it go on.")
    ] = None,
    config: ConfigOption = None,
    pixel_mm: PixelOption = None,
    model: Annotated[str | None, typer.Option(help="A sweep's bone model: default, classic or FILE.onnx.")] = None,
    until: UntilOption = None,
    server: ServerOption = None,
    key: KeyOption = None,
    probe: ProbeOption = None,
    as_json: JsonOption = False,
    *,
    poses: Poses,
    batch: Batch,
) -> None:
    """Find where a CT lies in the reference frame, and say whether to trust it."""
    from sonostream.clients.cli.register_live import LiveCt, LiveOrder, register_live
    from sonostream.clients.jobs.register import CtChoice, Register

    if target and not all(math.isfinite(value) and abs(value) < 1e5 for value in target):
        raise SonostreamError("--target is a point of the CT, in millimetres.")
    order = LiveOrder(server=server, probe=probe, since_bump=since_bump, lock=lock, output=output, as_json=as_json)
    has_sweep_options = bool(config or pixel_mm or model or until or poses != Poses(None, PoseOptions()))
    if not files:
        if not (current or since_bump or lock is not None):
            raise SonostreamError("Give a CT. For the server's registration, give --current, --lock or --since-bump.")
        if has_sweep_options:
            raise SonostreamError(_NOT_LIVE)
        if label or region or start or threshold or image or each_bone or target:
            raise SonostreamError("Those options need the CT. Give it again, and the server registers afresh.")
        register_live(order, ct=None)
        return
    if current:
        raise SonostreamError("--current takes no files: it gives the registration that the server already has.")
    refuse_configurations(files)
    *scans, ct = files
    if ct.name.lower().endswith((".igs.mha", ".igs.nrrd", ".mcap")):
        raise SonostreamError(f"{ct} is a sweep. Give the scan first and the CT last.")
    if label and threshold is not None:
        raise SonostreamError("--label is for a segmented CT, and --threshold for an unsegmented one. Give only one.")
    choice = CtChoice(ct, labels=tuple(map(_label, label)) if label else None, region=region, threshold_hu=threshold)
    if not scans:
        if has_sweep_options:
            raise SonostreamError(f"Give the scans, then the CT. {_NOT_LIVE}")
        if batch.asked:
            raise SonostreamError("Give the scans, then the CT.")
        register_live(order, LiveCt(choice, start=start, each_bone=each_bone, target_mm=target, image=image))
        return
    if image:
        raise SonostreamError("--image is for the monitor, so it goes with a live scan. Give only the CT.")
    if server or lock is not None:
        raise SonostreamError("Give SCAN and CT, or only CT to register a server's live volume.")

    def reading(own: "InputPaths") -> "Reading | None":
        if not (poses.path or _is_sweep(own.input)):
            if own.input.exists() and (until or probe or since_bump or poses.options.lag_s):
                raise SonostreamError(f"{own.input} is not a sweep, so the options for frames do not apply to it.")
            return None
        from sonostream.clients.sources import Reading

        return Reading(
            config=own.given(config),
            poses=own.given(poses.path),
            pose_options=poses.options,
            pixel_mm=pixel_mm,
            probe=probe,
            until=until,
        )

    def job(own: "InputPaths") -> Register:
        return Register(
            input=own.input,
            choice=replace(choice, ct=own.given(ct)),
            start=own.given(start),
            output=own.output(output, "" if each_bone else ".tfm"),
            reading=reading(own),
            model=own.model(model) if model else None,
            target_mm=target,
            each_bone=each_bone or None,
            since_bump=since_bump or None,
        )

    writes_folder = each_bone and output is not None and not output.suffix
    batch.run(scans, output, job, as_json, writes_folder=writes_folder)


def _is_sweep(path: Path) -> bool:
    from sonostream.stream.formats.sweeps.opening import holds_volumes

    try:
        return path.exists() and not holds_volumes(path)
    except SonostreamError:  # The reader of volumes will name the damage.
        return False


def _label(word: str) -> int | str:
    """A label's number, or else a name. A name such as 007 stays as it is."""
    if re.fullmatch(r"0|[1-9][0-9]{0,17}", word):
        return int(word)
    return word
