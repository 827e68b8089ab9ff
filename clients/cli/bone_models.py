"""The commands that train and score bone models."""

from pathlib import Path
from typing import Annotated

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.groups import Poses, grouped, pose_options
from sonostream.clients.cli.options import SWEEP_HELP, ConfigOption, JsonOption, ModelOption, PixelOption
from sonostream.engine.errors import SonostreamError


def train(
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
    from sonostream.stream.formats.files.outputs import check_output, replacing

    sweeps, label_files = sweep or [], labels or []
    if len(sweeps) != len(label_files):
        raise SonostreamError("Give one --labels for each --sweep.")
    classic = check_output(output, [".onnx", ".json"]) == ".json"
    options.require_training_packages()
    import msgspec

    from sonostream.clients import datasets
    from sonostream.clients.sources import Reading
    from sonostream.engine.bone.models import SHIPPED, load_model
    from sonostream.engine.bone.scoring import score_maps
    from sonostream.engine.bone.training import recipe
    from sonostream.engine.bone.training.architecture import read_weights
    from sonostream.engine.bone.training.examples import Example
    from sonostream.simulators.bone.examples import simulated_frames

    start = start or (SHIPPED / "bone.onnx" if sweeps else None)
    data, test = recipe.TrainingData(), []
    sources = [
        datasets.labelled_frames(*pair, Reading(config, pixel_mm=pixel_mm))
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

    report = {"before": score_maps(load_model(start), test)} if start else {}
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
    report = report | {"after": score_maps(load_model(output), test)} if test else {}
    if as_json:
        terminal.print_json({"model": str(output), "test_frames": len(test), **report})
        return
    for when, score in report.items():
        print(f"{when.capitalize()} training, on {len(test)} held-out frames: {descriptions.fields(score)}")
    print(f"Saved {output}")


@grouped(poses=pose_options)
def evaluate(
    sweep: Annotated[
        Path | None, typer.Argument(metavar="[SWEEP]", help=f"{SWEEP_HELP} Without one, simulated frames.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="The sweep's masks, or an .npz of rows.")] = None,
    ct: Annotated[Path | None, typer.Option(help="Its bone, as a mesh or a label map. The sweep needs poses.")] = None,
    ct_transform: Annotated[
        Path | None, typer.Option(help="That CT's registration, unless it lies in the reference frame.")
    ] = None,
    config: ConfigOption = None,
    pixel_mm: PixelOption = None,
    model: ModelOption = "default",
    as_json: JsonOption = False,
    *,
    poses: Poses,
) -> None:
    """Score a bone model against your own labels or CT."""
    if bool(labels) + bool(ct) != bool(sweep) or (ct_transform and not ct):
        raise SonostreamError("Give a sweep with either --labels or --ct. --ct-transform belongs to --ct.")
    from sonostream.clients import datasets
    from sonostream.clients.jobs.sweeps import warm_model
    from sonostream.clients.sources import Reading, Source
    from sonostream.engine.bone.scoring import score_maps
    from sonostream.engine.evaluation import score_against_ct
    from sonostream.simulators.bone.examples import simulated_frames
    from sonostream.stream.formats.geometry.transform_files import read_transform
    from sonostream.stream.formats.volumes.ct import read_bone_mesh

    reading, loaded = Reading(config, *poses, pixel_mm=pixel_mm), warm_model(model, terminal.progress_bar)
    if sweep and ct:
        source, mesh = Source(sweep, reading), read_bone_mesh(ct)
        mesh = mesh.moved(read_transform(ct_transform)) if ct_transform else mesh
        frames = terminal.tracked(source.sweep, "Evaluating", len(source.sweep))
        scores = score_against_ct(frames, source.config, loaded, mesh)
        terminal.note(source.sweep.warning)
    else:
        labelled = datasets.labelled_frames(sweep, labels, reading) if sweep else simulated_frames(600, seed=999)
        scores = score_maps(loaded, terminal.tracked(labelled, "Evaluating", None))
    if as_json:
        terminal.print_json({"simulated": not sweep, "model": loaded.name, **scores})
    else:
        print(f"{loaded.name} on {sweep or 'simulated frames'}")
        print(*(f"  {name:22} {value}" for name, value in scores.items()), sep="\n")
