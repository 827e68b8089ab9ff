"""The commands that work on files, with no server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    ModelOnlyOption,
    ModelOption,
    PixelOption,
    PointsOption,
    ProbeOption,
    SpacingOption,
    SurfaceOption,
    SweepArgument,
    UntilOption,
    VoxelOption,
    voxel_size,
)
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.batch.paths import InputPaths

_MANY = "Several, or @LIST.txt, make a batch."


@grouped(poses=pose_options, batch=Batch)
def bone(
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT", help=f"A sweep or one picture. {_MANY}")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="A .mha, .mhd or .nrrd sequence, a .png for one frame, or a folder."),
    ],
    config: ConfigOption = None,
    pixel_mm: PixelOption = None,
    model: ModelOption = "default",
    model_only: ModelOnlyOption = False,
    cues: Annotated[bool, typer.Option("--cues", help="Also write each cue's own map, beside the output.")] = False,
    as_json: JsonOption = False,
    *,
    poses: Poses,
    batch: Batch,
) -> None:
    """Make each frame's bone map: 8-bit, where 255 is certainty. Needs no poses."""
    from sonostream.clients.jobs.sweeps import MapBone
    from sonostream.clients.sources import Reading

    def job(paths: "InputPaths") -> MapBone:
        reading = Reading(
            config=paths.given(config), poses=paths.given(poses.path), pose_options=poses.options, pixel_mm=pixel_mm
        )
        return MapBone(
            input=paths.input,
            reading=reading,
            output=paths.output(output, ".mha"),
            model=paths.model(model),
            cues=cues,
            model_only=model_only or None,
        )

    batch.run(inputs, output, job, as_json)


@grouped(poses=pose_options, batch=Batch)
def reconstruct(
    inputs: Annotated[list[Path], typer.Argument(metavar="SWEEP", help=f"{SWEEP_HELP} {_MANY}")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .nrrd, .nii, .nii.gz or .mha file, or a folder.")],
    config: ConfigOption = None,
    channel: ChannelOption = "bone",
    spacing: SpacingOption = None,
    surface: SurfaceOption = None,
    points: PointsOption = None,
    region: Annotated[
        tuple[float, float, float, float, float, float] | None,
        typer.Option(metavar="R A S R A S", help="Save only the part between these two corners, rounded outwards."),
    ] = None,
    pixel_mm: PixelOption = None,
    probe: ProbeOption = None,
    until: UntilOption = None,
    model: Annotated[
        str | None, typer.Option(help="default, classic, paper or FILE.onnx. A recording names its own.")
    ] = None,
    model_only: ModelOnlyOption = False,
    fill_holes: Annotated[
        bool | None,
        typer.Option(
            "--fill-holes/--no-fill-holes",
            help="Fill the gaps between frames in the intensity channel. By default, as the configuration says.",
        ),
    ] = None,
    beam: Annotated[
        str | None,
        typer.Option(metavar="+y", help="For one untracked 3-D image: the file's axis along which the beam runs."),
    ] = None,
    voxel_mm: VoxelOption = None,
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

    def job(paths: "InputPaths") -> Reconstruct:
        reading = Reading(
            config=paths.given(config),
            poses=paths.given(poses.path),
            pose_options=poses.options,
            spacing_mm=spacing,
            pixel_mm=pixel_mm,
            probe=probe,
            until=until,
            beam=beam,
            voxel_mm=voxel_size(voxel_mm),
        )
        return Reconstruct(
            input=paths.input,
            reading=reading,
            output=paths.output(output, ".nrrd"),
            channel=channel,
            surface=paths.extra(surface),
            points=paths.extra(points),
            model=paths.model(model) if model else None,
            ct_prior=paths.given(ct_prior),
            ct_transform=paths.given(ct_transform),
            region_mm=region,
            model_only=model_only or None,
            fill_holes=fill_holes,
        )

    batch.run(inputs, output, job, as_json)


@grouped(poses=pose_options)
def convert(
    sweep: SweepArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .mha, .mhd or .nrrd sequence, such as a.igs.mha.")],
    config: ConfigOption = None,
    pixel_mm: PixelOption = None,
    probe: ProbeOption = None,
    until: UntilOption = None,
    *,
    poses: Poses,
) -> None:
    """Write any sweep as a PLUS sequence. Its configuration, if it has one, goes beside it as TOML."""
    from sonostream.clients.jobs.sweeps import Convert
    from sonostream.clients.sources import Reading

    reading = Reading(
        config=config, poses=poses.path, pose_options=poses.options, pixel_mm=pixel_mm, probe=probe, until=until
    )
    job = Convert(input=sweep, reading=reading, output=output)
    terminal.show(job.run(terminal.progress_bar), as_json=False)


@grouped(poses=pose_options)
def info(
    path: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A sweep, picture, volume, mesh, pose table, configuration or model."),
    ],
    config: ConfigOption = None,
    pixel_mm: PixelOption = None,
    probe: ProbeOption = None,
    as_json: JsonOption = False,
    *,
    poses: Poses,
) -> None:
    """Describe a file, and what is missing to reconstruct it."""
    from sonostream.clients.file_facts import facts_of
    from sonostream.clients.sources import Reading

    reading = Reading(config=config, poses=poses.path, pose_options=poses.options, pixel_mm=pixel_mm, probe=probe)
    facts = facts_of(path, reading)
    if as_json:
        terminal.print_json(facts)
        return
    missing = facts.pop("missing", [])
    for name, value in facts.items():
        if value not in (None, "", {}, []):
            print(f"{name:15} {_region_text(value) if name == 'region' else _fact_text(value)}")
    for problem in missing:
        print(f"{'missing':15} {problem}")


def _fact_text(value: Any) -> str:
    if isinstance(value, dict):
        return descriptions.fields(value)
    if isinstance(value, list | tuple):
        separator = ", " if isinstance(value[0], str) else " x "
        return separator.join(map(str, value))
    return str(value)


def _region_text(region: dict[str, Any]) -> str:
    columns = [round(x) for x, _ in region["outline_px"]]
    rows = [round(y) for _, y in region["outline_px"]]
    text = f"{region['geometry']}, columns {min(columns)} to {max(columns)}, rows {min(rows)} to {max(rows)}"
    for name in ("face_width_px", "tick_px"):
        if region.get(name):
            text += f", {name} {region[name]}"
    return text
