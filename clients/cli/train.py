"""The command that trains bone models."""

from pathlib import Path
from typing import Annotated

import typer

from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.options import ConfigOption, JsonOption, PixelOption
from sonostream.engine.errors import SonostreamError


def bone(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="MODEL.onnx, or a .json for weights without a network.")
    ] = Path("bone.onnx"),
    sweep: Annotated[list[Path] | None, typer.Option(help="Fine-tune on this sweep. Repeat it for more.")] = None,
    labels: Annotated[list[Path] | None, typer.Option(help="Each sweep's masks, or an .npz of rows.")] = None,
    config: ConfigOption = None,
    pixel_mm: PixelOption = None,
    start: Annotated[
        Path | None, typer.Option("--from", help="The model to fine-tune. By default, the shipped one.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=3, help="By default 30000, or 1500 to fine-tune.")] = None,
    simulated: Annotated[
        int | None, typer.Option(min=20, help="Simulated frames: 10000, or 1000 to fine-tune.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: JsonOption = False,
) -> None:
    """Reproduce the shipped bone model, or fine-tune it on your own labelled sweeps."""
    from sonostream.stream.formats.outputs import check_output, replacing

    sweeps, label_files = sweep or [], labels or []
    if len(sweeps) != len(label_files):
        raise SonostreamError("Give one --labels for each --sweep.")
    classic = check_output(output, [".onnx", ".json"]) == ".json"
    options.require_training_packages()
    import msgspec

    from sonostream.clients import datasets
    from sonostream.engine.bone.models import SHIPPED, load_model
    from sonostream.engine.bone.scoring import MapScore
    from sonostream.engine.bone.training import recipe
    from sonostream.engine.bone.training.architecture import read_weights
    from sonostream.engine.bone.training.examples import Example
    from sonostream.simulators.bone.examples import simulated_frames

    start = start or (SHIPPED / "bone.onnx" if sweeps else None)
    data, test = recipe.TrainingData(), []
    sources = [
        datasets.labelled_frames(*pair, options.load_config(config, pixel_mm))
        for pair in zip(sweeps, label_files, strict=True)
    ]
    if not sweeps and (folder := datasets.data_folder()):
        sources = [datasets.fibula(folder)]
        data.no_bone = [Example.from_frame(*frame) for frame in datasets.pictures(folder, "no-bone")[::2]]
        data.unlabelled = [Example.from_frame(*f) for f in datasets.pictures(folder, "bone-unlabelled/cadaver-legs")]
    elif not sweeps:
        terminal.note("SONOSTREAM_DATA is not set, so this model learns from simulation alone.")
    for frames in map(list, sources):
        for index, frame in enumerate(frames):
            if (purpose := recipe.purpose(index, len(frames))) == "test":
                test.append(frame)
            elif purpose != "gap":
                getattr(data, purpose).append(Example.from_frame(*frame))

    def scored(model: Path) -> dict[str, float]:
        score, loaded = MapScore(), load_model(model)
        for grey, grid, outline in test:
            score.add(loaded.map(grey, grid).on_pixels(), outline, grid.pixel_mm)
        return score.summary()

    report = {"before": scored(start)} if start else {}
    weights = read_weights(start) if start else None
    count, steps = simulated or (1000 if start or classic else 10_000), steps or (1500 if start else 30_000)
    data.simulated = [
        Example.from_frame(*f) for f in terminal.tracked(simulated_frames(count, seed), "Simulating", count)
    ]
    if classic:
        content = msgspec.json.format(msgspec.json.encode(recipe.fit_classic(data, seed))) + b"\n"
    else:
        with terminal.progress_bar("Training", steps) as advance:
            content = recipe.train_model(data, weights, steps, seed, advance)
    with replacing(output) as draft:
        draft.write_bytes(content)
    report = report | {"after": scored(output)} if test else {}
    if as_json:
        terminal.print_json({"model": str(output), "test_frames": len(test), **report})
        return
    for when, score in report.items():
        print(f"{when.capitalize()} training, on {len(test)} held-out frames: {terminal.describe_fields(score)}")
    print(f"Saved {output}")
