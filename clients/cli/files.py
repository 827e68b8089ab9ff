"""The commands that work on files, with no server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import terminal
from sonostream.clients.cli.batches import Batch
from sonostream.clients.cli.groups import Poses, grouped, pose_options
from sonostream.clients.cli.options import (
    SWEEP_HELP,
    ChannelOption,
    ConfigOption,
    JsonOption,
    ModelOption,
    PixelOption,
    PointsOption,
    ProbeOption,
    SpacingOption,
    SurfaceOption,
    SweepArgument,
    UntilOption,
)
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.batch.places import Place

_MANY = "Several, or @LIST.txt, make a batch."


@grouped(poses=pose_options, batch=Batch)
def bone(
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help=f"A sweep or one picture. {_MANY}")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="A .mha, .mhd or .nrrd sequence, a .png for one frame, or a folder."),
    ],
    config: ConfigOption = None,
    pixel_mm: PixelOption = None,
    model: ModelOption = "default",
    cues: Annotated[bool, typer.Option("--cues", help="Also write each cue's own map, beside the output.")] = False,
    as_json: JsonOption = False,
    *,
    poses: Poses,
    batch: Batch,
) -> None:
    """Make each frame's bone map: 8-bit, where 255 is certainty. Needs no poses."""
    from sonostream.clients.jobs.sweeps import MapBone
    from sonostream.clients.sources import Reading

    def job(place: "Place") -> MapBone:
        reading = Reading(place.given(config), place.given(poses.path), poses.options, pixel_mm=pixel_mm)
        return MapBone(place.input, reading, place.output(output, ".mha"), place.model(model), cues)

    batch.run(inputs, output, job, as_json)


@grouped(poses=pose_options, batch=Batch)
def reconstruct(
    inputs: Annotated[list[Path], typer.Argument(metavar="SWEEP...", help=f"{SWEEP_HELP} {_MANY}")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .nrrd, .nii, .nii.gz or .mha file, or a folder.")],
    config: ConfigOption = None,
    channel: ChannelOption = "bone",
    spacing: SpacingOption = None,
    surface: SurfaceOption = None,
    points: PointsOption = None,
    probe: ProbeOption = None,
    until: UntilOption = None,
    model: Annotated[
        str | None, typer.Option(help="default, classic, paper or FILE.onnx. A recording names its own.")
    ] = None,
    ct_prior: Annotated[
        Path | None,
        typer.Option(metavar="CT", help="Use this CT as one more cue. The result then cannot check the CT."),
    ] = None,
    ct_transform: Annotated[
        Path | None, typer.Option(help="That CT's registration. By default a first pass finds it.")
    ] = None,
    as_json: JsonOption = False,
    *,
    poses: Poses,
    batch: Batch,
) -> None:
    """Compound a recorded sweep into a volume."""
    from sonostream.clients.jobs.sweeps import Reconstruct
    from sonostream.clients.sources import Reading

    if ct_transform and not ct_prior:
        raise SonostreamError("--ct-transform needs --ct-prior.")

    def job(place: "Place") -> Reconstruct:
        return Reconstruct(
            place.input,
            Reading(place.given(config), place.given(poses.path), poses.options, spacing, None, probe, until),
            place.output(output, ".nrrd"),
            channel,
            place.extra(surface),
            place.extra(points),
            model and place.model(model),
            place.given(ct_prior),
            place.given(ct_transform),
        )

    batch.run(inputs, output, job, as_json)


@grouped(poses=pose_options)
def convert(
    sweep: SweepArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .mha, .mhd or .nrrd sequence, such as a.igs.mha.")],
    config: ConfigOption = None,
    probe: ProbeOption = None,
    until: UntilOption = None,
    *,
    poses: Poses,
) -> None:
    """Write any sweep as a PLUS sequence. Its configuration, if it has one, goes beside it as TOML."""
    from sonostream.clients.sources import Reading, Source
    from sonostream.engine.config import Config
    from sonostream.stream.formats.configurations.config_file import write_config
    from sonostream.stream.formats.files.outputs import keep_inputs
    from sonostream.stream.formats.sequences.writer import SequenceWriter

    keep_inputs(output, sweep, poses.path)
    source, written = Source(sweep, Reading(config, *poses, probe=probe, until=until)), [output]
    with SequenceWriter(output) as writer:
        for frame in terminal.tracked(source.sweep, "Converting", len(source.sweep)):
            writer.write(frame)
    beside = output.with_name(f"{output.name}.toml")
    if (source.configured or source.config != Config()) and not (config and config.resolve() == beside.resolve()):
        write_config(beside, source.config)
        written.append(beside)
    terminal.note(source.sweep.warning)
    print("Saved", ", ".join(map(str, written)))


@grouped(poses=pose_options)
def info(
    path: Annotated[
        Path, typer.Argument(metavar="FILE", help="A sweep, volume, mesh, pose table, configuration or model.")
    ],
    config: ConfigOption = None,
    probe: ProbeOption = None,
    as_json: JsonOption = False,
    *,
    poses: Poses,
) -> None:
    """Describe a file, and what is missing to reconstruct it."""
    from sonostream.clients.file_facts import facts_of
    from sonostream.clients.sources import Reading

    facts = facts_of(path, Reading(config, *poses, probe=probe))
    if as_json:
        terminal.print_json(facts)
        return
    missing = facts.pop("missing", [])
    for name, value in facts.items():
        if value not in (None, "", {}):
            shown = " x ".join(map(str, value)) if isinstance(value, list | tuple) else value
            print(f"{name:15} {descriptions.fields(value) if isinstance(value, dict) else shown}")
    for problem in missing:
        print(f"{'missing':15} {problem}")
