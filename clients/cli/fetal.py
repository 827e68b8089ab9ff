"""The command that finds and measures fetal anatomy."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.batches import Batch
from sonostream.clients.cli.fetal_models import FetalModelOption
from sonostream.clients.cli.groups import grouped
from sonostream.clients.cli.options import JsonOption, KeyOption, ServerOption, VoxelOption
from sonostream.clients.fetal.ages import parse_age
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.batch.paths import InputPaths
    from sonostream.clients.fetal.report import ReportSource
    from sonostream.clients.fetal.series import VolumeSeries
    from sonostream.engine.fetal.findings import Detection
    from sonostream.stream.control import Control


@dataclass(frozen=True)
class _Query:
    """What the command line asks of every input."""

    keywords: tuple[str, ...]
    weeks: float | None
    voxel_mm: tuple[float, ...] | None
    pixel_mm: float | None
    model: Path | None
    follow: bool
    out: Path | None
    aligned: Path | None
    as_json: bool


@grouped(batch=Batch)
def detect(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SCAN|KEYWORD",
            help="A volume, a 4-D file, a picture, a DICOM file, a video, a folder of these, or a table that lists "
            "them; leave it out for the server's latest volume. Keywords such as head, cerebellum, TCD, LV or all; "
            "none means the standard measurements.",
        ),
    ] = None,
    weeks: Annotated[
        str | None, typer.Option(metavar="22+3", help="The gestational age, for z-scores: weeks+days, or weeks.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a report, its pictures and markups here.")
    ] = None,
    aligned: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the volume again, turned to the head's own axes.")
    ] = None,
    voxel_mm: VoxelOption = None,
    pixel_mm: Annotated[float | None, typer.Option(metavar="MM", help="A picture's or a video's pixel size.")] = None,
    table: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Each scan's own age and pixel size: file,weeks,pixel_mm.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Take a folder's scans, or the server's as they come, as one fetus's.")
    ] = False,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="Stop following a server after so long without a volume.")
    ] = 30,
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
    from sonostream.clients.batch.input_table import SUFFIXES

    words = arguments or []
    paths = [Path(word) for word in words if _is_input(word)]
    tables = [path for path in paths if path.suffix.lower() in SUFFIXES and not path.name.startswith("@")]
    paths = [path for path in paths if path not in tables]
    if table:
        tables.append(table)
    if len(tables) > 1:
        raise SonostreamError("Give one table at a time.")
    query = _Query(
        keywords=tuple(word for word in words if not _is_input(word)),
        weeks=None if weeks is None else parse_age(weeks),
        voxel_mm=options.voxel_size(voxel_mm),
        pixel_mm=pixel_mm,
        model=model,
        follow=follow,
        out=out,
        aligned=aligned,
        as_json=as_json,
    )
    if (paths or tables) and not server:
        _on_files(query, paths, tables[0] if tables else None, batch)
        return
    if model:
        raise SonostreamError("A server uses its own model. Choose it with `serve --fetal-model`.")
    if len(paths) > 1 or tables or batch.asked:
        raise SonostreamError("A batch runs on files, without --server.")
    _on_server(query, server, paths[0] if paths else None, volume, wait)


def _is_input(word: str) -> bool:
    """Whether an argument is a file. A folder that is named like a keyword, such as an earlier --out, is not."""
    from sonostream.engine.fetal.anatomy import EVERYTHING, key_for

    if key_for(word) or word.casefold() == EVERYTHING:
        return False
    path = Path(word)
    return bool(path.suffix) or path.name != word or word.startswith("@") or os.path.lexists(path)


def _on_files(query: _Query, paths: list[Path], table_path: Path | None, batch: Batch) -> None:
    """Run the query on one input, or as a batch."""
    from sonostream.clients.batch.input_table import InputRow, InputTable
    from sonostream.clients.batch.paths import expand_inputs, output_folder
    from sonostream.clients.fetal.folders import scans_in
    from sonostream.clients.jobs.detect import DetectJob
    from sonostream.engine.fetal.anatomy import keys_for
    from sonostream.stream.formats.files.private import as_private_as

    if not query.model:  # A user's model may know more words.
        keys_for(query.keywords)
    table = InputTable(table_path) if table_path else None
    inputs = expand_inputs(paths)
    if table and not paths:
        inputs = table.files
    elif not query.follow:
        outputs = output_folder(query.out) if query.out else None
        inputs = [scan for path in inputs for scan in scans_in(path, skipped=outputs)]
    if table:
        table.check(inputs)
        terminal.note(table.note)
    elif len(inputs) > 1 and len(paths) == 1 and paths[0].is_dir():
        terminal.note(f"Each of the {len(inputs)} scans is measured by itself. If all are of one fetus, add --follow.")

    def job(own: "InputPaths") -> DetectJob:
        row = table.row_for(own.input) if table else InputRow()
        return DetectJob(
            input=own.input,
            keywords=query.keywords,
            weeks=row.weeks or query.weeks,
            voxel_mm=row.voxel_mm or query.voxel_mm,
            pixel_mm=row.pixel_mm or query.pixel_mm,
            model=own.given(query.model),
            out=own.output(query.out, ""),
            aligned=own.extra(query.aligned),
            table_columns=row.others,
        )

    is_listed = table is not None or expand_inputs(paths) != paths
    with as_private_as(table_path):
        batch.run(inputs, query.out, job, query.as_json, writes_folder=True, is_listed=is_listed)


def _on_server(query: _Query, server: str | None, path: Path | None, number: int | None, wait_s: float) -> None:
    """Run the query on a server: on the volumes of a file, on those that arrive, or on one that it holds."""
    from sonostream.clients.fetal.series import VolumeSeries, arriving_volumes
    from sonostream.clients.jobs.detect import FetalOutputs
    from sonostream.stream.control import Control
    from sonostream.stream.formats.files.private import as_private_as, private_outputs

    outputs = FetalOutputs(out=query.out, aligned=query.aligned)
    inputs = [path] if path else []
    with as_private_as(path) if path else private_outputs(), Control(server) as control:
        outputs.check(inputs)
        control.status()  # Ties the request to the current case, so that a scan read slowly cannot join the next.
        sent = _send(control, path, query) if path else []
        if len(sent) > 1 or (query.follow and not sent):
            series = VolumeSeries(query.keywords, query.weeks)
            _follow(control, series, sent or arriving_volumes(control, number, wait_s))
            name = path.name if path else f"volumes {series.numbers[0]} to {series.numbers[-1]} of the server"
            detection = series.best()
            source = series.source(name)
        else:
            detection, source = _ask_once(control, query, sent[0] if sent else number, path)
        terminal.show(outputs.write(detection, source, inputs), query.as_json)


def _send(control: "Control", path: Path, query: _Query) -> list[int]:
    """Add a file's volumes to the case, and return their numbers."""
    from sonostream.clients.fetal.folders import scans_in
    from sonostream.stream.formats.volumes.scans import read_scans

    if not query.follow and len(scans_in(path)) > 1:
        raise SonostreamError(f"{path} holds several scans. If all are of one fetus, add --follow.")
    return [control.send_volume(scan) for scan in read_scans(path, query.voxel_mm)]


def _ask_once(
    control: "Control", query: _Query, number: int | None, path: Path | None
) -> "tuple[Detection, ReportSource]":
    from sonostream.clients.fetal.report import ReportSource

    number, detection = control.detect(query.keywords, query.weeks, number)
    name = path.name if path else f"volume {number} of the server"
    if not (query.out or query.aligned):
        return detection, ReportSource(name)
    return detection, ReportSource.of_volume(name, control.held_volume(number), detection.result.head_pose)


def _follow(control: "Control", series: "VolumeSeries", numbers: Iterable[int]) -> None:
    """Measure each volume, and tell the values so far. Ctrl-C or a failure ends the series, and keeps them."""
    from sonostream.clients.fetal.values import progress_text

    try:
        with suppress(KeyboardInterrupt):
            for number in numbers:
                terminal.note(f"Volume {number}: {progress_text(series.measure_held(control, number).result)}")
    except SonostreamError as error:
        if not series.numbers:
            raise
        terminal.note(f"The series ends early. {error}")
    if not series.numbers:
        raise SonostreamError("No volume arrived. To follow those that the server holds already, add --volume 1.")
