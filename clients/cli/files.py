"""The commands that work on files, with no server."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.options import (
    ChannelOption,
    ConfigOption,
    JsonOption,
    LagOption,
    ModelOption,
    PixelOption,
    PointsOption,
    PosesOption,
    ProbeOption,
    SpacingOption,
    SurfaceOption,
    SweepArgument,
    UntilOption,
)
from sonostream.engine.errors import SonostreamError, UnusableFrameError
from sonostream.stream.formats.outputs import keep_inputs

if TYPE_CHECKING:
    from collections.abc import Callable

    from sonostream.engine.pipeline import Prior
    from sonostream.engine.volume.dense import Volume


def bone(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A sweep or one picture.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .mha, .mhd or .nrrd sequence, or a .png for one frame.")
    ],
    config: ConfigOption = None,
    pixel_mm: PixelOption = None,
    model: ModelOption = "default",
    cues: Annotated[bool, typer.Option("--cues", help="Also write each cue's own map, beside the output.")] = False,
) -> None:
    """Make each frame's bone map: 8-bit, where 255 is certainty. Needs no poses."""
    from dataclasses import replace

    import numpy as np

    from sonostream.engine.bone.maps import as_bytes
    from sonostream.engine.geometry.locator import Locator
    from sonostream.stream.formats.sweeps import FrameWriter, create_sweep, open_sweep

    keep_inputs(output, source)
    sweep = open_sweep(source)
    recorded = None if config or pixel_mm else getattr(sweep, "config", None)
    locator = Locator(recorded or options.load_config(config, pixel_mm))
    with ExitStack() as stack:
        maps = stack.enter_context(create_sweep(output, sweep))
        cue_maps: dict[str, FrameWriter] = {}
        bone_model, mapped, problem = terminal.warm_model(model), 0, None
        for index, frame in enumerate(terminal.tracked(sweep, "Mapping", len(sweep))):
            blank = replace(frame, pixels=np.zeros(frame.pixels.shape[:2], np.uint8), image_valid=False)
            try:
                located = locator.locate(frame)
            except UnusableFrameError as error:
                problem = error
                for writer in (maps, *cue_maps.values()):
                    writer.write(blank)
                continue
            result = bone_model.map(located.grey, located.grid)
            maps.write(replace(frame, pixels=as_bytes(result.on_pixels())))
            mapped += 1
            for name, cells in (result.cues() | {"visibility": result.visibility} if cues else {}).items():
                if name not in cue_maps:
                    cue_maps[name] = stack.enter_context(create_sweep(output.with_stem(f"{output.stem}-{name}"), sweep))
                    for _ in range(index):
                        cue_maps[name].write(blank)
                cue_maps[name].write(replace(frame, pixels=as_bytes(result.grid.on_pixels(cells))))
        if problem and not mapped:
            unknown_size = problem.reason in ("missing_transform", "invalid_pose")
            advice = "The pixel size is unknown. Give --pixel-mm, or a --config with the ImageToProbe calibration."
            raise SonostreamError(advice if unknown_size else str(problem))
    terminal.note(sweep.warning)
    terminal.note(f"{index + 1 - mapped} frames have empty maps. {problem}" if problem else "")
    print(f"Saved {output}")


def reconstruct(
    sweep: SweepArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .nrrd, .nii, .nii.gz or .mha file.")],
    config: ConfigOption = None,
    channel: ChannelOption = "bone",
    spacing: SpacingOption = None,
    surface: SurfaceOption = None,
    points: PointsOption = None,
    poses: PosesOption = None,
    lag: LagOption = None,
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
) -> None:
    """Compound a recorded sweep into a volume."""
    from sonostream.clients.outputs import Outputs
    from sonostream.clients.sources import Source
    from sonostream.engine.events import Frame
    from sonostream.engine.pipeline import Pipeline
    from sonostream.stream.protocol import Counts

    if lag and not poses and sweep.suffix.lower() != ".mcap":
        raise SonostreamError(
            "--lag applies to poses that were recorded apart from the images. Give them with --poses."
        )
    if ct_transform and not ct_prior:
        raise SonostreamError("--ct-transform needs --ct-prior.")
    outputs = Outputs(output, channel, surface, points, inputs=(sweep, ct_prior))
    source = Source(sweep, config, poses, lag, spacing, probe, until)
    bone_model = terminal.warm_model(model or source.model)

    def compounded(prior: "Prior | None") -> Pipeline:
        pipeline = Pipeline(source.config, bone_model, prior)
        with terminal.progress_bar("Reconstructing", len(source.sweep)) as advance:
            for event in source.events():
                pipeline.handle(event)
                if isinstance(event, Frame):
                    advance()
        terminal.note(source.sweep.warning)
        terminal.require_frames(pipeline.compounded, pipeline.skipped, pipeline.problems)
        return pipeline

    pipeline = compounded(
        _ct_prior(ct_prior, ct_transform, lambda: compounded(None).volume.snapshot()) if ct_prior else None
    )
    summary = terminal.describe_fates(pipeline.compounded, pipeline.skipped, pipeline.problems)
    saved = outputs.write(pipeline.volume.snapshot)
    if as_json:
        terminal.note(summary if pipeline.skipped else "")
        terminal.print_json(
            Counts(pipeline.compounded + pipeline.skipped.total(), pipeline.compounded, 0, dict(pipeline.skipped))
        )
    else:
        print(f"{summary}\n{saved}")


def _ct_prior(ct: Path, transform: Path | None, first_pass: "Callable[[], Volume]") -> "Prior":
    import numpy as np

    from sonostream.engine.registration.prior import CtPrior
    from sonostream.engine.registration.register import register
    from sonostream.engine.registration.target import Target
    from sonostream.stream.formats.ct import read_ct
    from sonostream.stream.formats.transform_files import read_transform

    target = Target(read_ct(ct))
    if transform:
        return CtPrior(target, read_transform(transform))
    result = register(first_pass(), target)
    if not result.trusted:
        raise SonostreamError(
            f"The CT cannot serve as a prior: its registration is not trusted. {' '.join(result.doubts)}"
        )
    return CtPrior(target, np.array(result.ct_to_reference))


def convert(
    sweep: SweepArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .mha, .mhd or .nrrd sequence.")],
    probe: ProbeOption = None,
    until: UntilOption = None,
) -> None:
    """Write a sweep or a recording as a PLUS sequence. A recording's configuration goes beside it, as TOML."""
    from sonostream.clients.sources import Source
    from sonostream.stream.formats.config_file import write_config
    from sonostream.stream.formats.sequence_writer import SequenceWriter

    keep_inputs(output, sweep)
    source, written = Source(sweep, None, probe=probe, until=until), [output]
    with SequenceWriter(output) as writer:
        for frame in terminal.tracked(source.sweep, "Converting", len(source.sweep)):
            writer.write(frame)
    if source.config:
        written.append(output.with_name(f"{output.name}.toml"))
        write_config(written[-1], source.config)
    terminal.note(source.sweep.warning)
    print("Saved", ", ".join(map(str, written)))
