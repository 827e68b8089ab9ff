"""The command that finds and measures fetal anatomy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.batches import Batch
from sonostream.clients.cli.fetal_models import FetalModelOption
from sonostream.clients.cli.groups import grouped
from sonostream.clients.cli.options import JsonOption, KeyOption, ServerOption, VoxelOption
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.batch.paths import InputPaths


@grouped(batch=Batch)
def detect(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[VOLUME]... [KEYWORD]...",
            help="A volume, or the head's plane as a picture or DICOM; leave it out for the server's latest volume. "
            "Keywords such as cerebellum, TCD, cisterna magna, LV or head; none means all.",
        ),
    ] = None,
    weeks: Annotated[float | None, typer.Option(min=8, max=44, help="The gestational age, for centiles.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the pictures, a report and markups here.")
    ] = None,
    voxel_mm: VoxelOption = None,
    pixel_mm: Annotated[float | None, typer.Option(metavar="MM", help="A picture's pixel size.")] = None,
    model: FetalModelOption = None,
    server: ServerOption = None,
    key: KeyOption = None,
    volume: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="An earlier volume on the server, by its number in `status`.")
    ] = None,
    as_json: JsonOption = False,
    *,
    batch: Batch,
) -> None:
    """Find and measure fetal brain anatomy."""
    from sonostream.clients.jobs.detect import Detect
    from sonostream.engine.fetal.anatomy import keys_for

    words = arguments or []
    voxel_size = options.voxel_size(voxel_mm)
    paths = [Path(word) for word in words if _is_input(word)]
    keywords = [word for word in words if not _is_input(word)]
    keys = keys_for(keywords)

    def job(own: "InputPaths") -> Detect:
        return Detect(
            input=own.input,
            keywords=tuple(keywords),
            weeks=weeks,
            voxel_mm=voxel_size,
            pixel_mm=pixel_mm,
            model=own.given(model),
            out=own.output(out, "") if own.in_batch else out,
        )

    if paths and not server:
        batch.run(paths, out, job, as_json, writes_folder=True)
        return
    if model:
        raise SonostreamError("A server uses its own model. Choose it with `serve --fetal-model`.")
    if len(paths) > 1 or batch.asked:
        raise SonostreamError("A batch runs on files, without --server.")
    from sonostream.clients.jobs.detect import reported
    from sonostream.stream.control import Control
    from sonostream.stream.formats.files.private import as_private_as, private_outputs

    with Control(server) as control:
        control.status()  # Ties the request to the current case, so that a scan read slowly cannot join the next.
        if paths:
            from sonostream.stream.formats.volumes.scans import read_scan

            volume = control.send_volume(read_scan(paths[0], voxel_size))
        number, detection = control.detect(keys, weeks, volume)
    name = paths[0].name if paths else f"volume {number}"
    with as_private_as(*paths) if paths else private_outputs():
        terminal.show(reported(detection, name, out, inputs=paths), as_json)


def _is_input(word: str) -> bool:
    """Whether an argument is a file. A folder that is named like a keyword, such as an earlier --out, is not."""
    from sonostream.engine.fetal.anatomy import key_for

    if key_for(word):
        return False
    path = Path(word)
    return bool(path.suffix) or len(path.parts) > 1 or word.startswith("@") or path.exists()
