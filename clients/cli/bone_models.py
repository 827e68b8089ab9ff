"""The commands that train and score bone models."""

from pathlib import Path
from typing import Annotated

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.groups import Poses, grouped, pose_options
from sonostream.clients.cli.options import SWEEP_HELP, ConfigOption, JsonOption, ModelOption, PixelOption
from sonostream.engine.errors import SonostreamError

_STEPS = 68_000
_FINE_TUNING_STEPS = 1500
_SIMULATED = 3000
_FEW_SIMULATED = 600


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
    steps: Annotated[
        int | None, typer.Option(min=3, help=f"By default {_STEPS}, or {_FINE_TUNING_STEPS} to fine-tune.")
    ] = None,
    simulated: Annotated[
        int | None, typer.Option(min=20, help=f"Simulated frames: {_SIMULATED}, or {_FEW_SIMULATED} to fine-tune.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: JsonOption = False,
) -> None:
    """Reproduce the shipped bone model, or fine-tune it on your own labelled sweeps."""
    from sonostream.stream.formats.files.outputs import check_output, replacing

    sweeps = sweep or []
    label_files = labels or []
    if len(sweeps) != len(label_files):
        raise SonostreamError("Give one --labels for each --sweep.")
    classic = check_output(output, [".onnx", ".json"]) == ".json"
    options.require_training_packages()

    from sonostream.clients import bone_data, datasets
    from sonostream.clients.sources import Reading
    from sonostream.engine.bone.models import SHIPPED, load_model
    from sonostream.engine.bone.scoring import score_maps
    from sonostream.engine.bone.training import recipe
    from sonostream.engine.bone.training.architecture import from_onnx

    if sweeps and not start:
        start = SHIPPED / "bone.onnx"
    before = load_model(start) if start else None
    network = from_onnx(start) if start else None

    data = recipe.TrainingData()
    test = []
    folder = None if sweeps else datasets.data_folder()
    for path, label_file in zip(sweeps, label_files, strict=True):
        frames = datasets.labelled_frames(path, label_file, Reading(config, pixel_mm=pixel_mm))
        test += bone_data.add_sweep(data, list(frames))
    if folder:
        test += bone_data.add_sweep(data, list(datasets.fibula(folder)))
        bone_data.add_public_frames(data, folder)
    elif not sweeps:
        terminal.note("SONOSTREAM_DATA is not set, so this model learns from simulation alone.")

    count = simulated or (_FEW_SIMULATED if start or classic else _SIMULATED)
    with terminal.progress_bar("Simulating", count * (1 + bone_data.HYBRIDS_PER_SIMULATED)) as advance:
        bone_data.add_simulated_frames(data, folder, count, seed, advance)
    if classic:
        content = recipe.fit_classic(data, seed)
    else:
        steps = steps or (_FINE_TUNING_STEPS if start else _STEPS)
        with terminal.progress_bar("Training", steps) as advance:
            content = recipe.train_model(data, network, steps, seed, advance)
    with replacing(output) as draft:
        draft.write_bytes(content)

    report = {}
    if test and before:
        report["before"] = score_maps(before, test)
    if test:
        report["after"] = score_maps(load_model(output), test)
    if as_json:
        terminal.print_json({"model": str(output), "test_frames": len(test), **report})
        return
    for when, score in report.items():
        print(f"{when.capitalize()} training, on {len(test)} held-out frames: {descriptions.fields(score)}")
    print(f"Saved {output}")


@grouped(poses=pose_options)
def evaluate(
    sweep: Annotated[
        Path | None, typer.Argument(metavar="SWEEP", help=f"{SWEEP_HELP} Without one, simulated frames.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="The sweep's masks, or an .npz of rows.")] = None,
    ct: Annotated[Path | None, typer.Option(help="Its bone, as a mesh or a label map. The sweep needs poses.")] = None,
    ct_transform: Annotated[
        Path | None, typer.Option(help="That CT's registration, unless it lies in the reference frame.")
    ] = None,
    config: ConfigOption = None,
    pixel_mm: PixelOption = None,
    model: ModelOption = "default",
    model_only: options.ModelOnlyOption = False,
    as_json: JsonOption = False,
    *,
    poses: Poses,
) -> None:
    """Score a bone model against your own labels or CT."""
    has_one_truth = bool(labels) != bool(ct)
    is_complete = has_one_truth if sweep else not (labels or ct)
    if not is_complete or (ct_transform and not ct):
        raise SonostreamError("Give a sweep with either --labels or --ct. --ct-transform belongs to --ct.")
    from sonostream.clients import datasets
    from sonostream.clients.jobs.sweeps import warm_model
    from sonostream.clients.sources import OpenedSweep, Reading
    from sonostream.engine.bone.scoring import score_maps
    from sonostream.engine.bone.spec import model_spec
    from sonostream.engine.evaluation import score_against_ct
    from sonostream.simulators.bone.examples import simulated_frames
    from sonostream.stream.formats.geometry.transform_files import read_transform
    from sonostream.stream.formats.volumes.ct import read_bone_mesh

    reading = Reading(config, poses.path, poses.options, pixel_mm=pixel_mm)
    loaded = warm_model(model_spec(model, model_only), terminal.progress_bar)
    if sweep and ct:
        source = OpenedSweep(sweep, reading)
        mesh = read_bone_mesh(ct)
        if ct_transform:
            mesh = mesh.moved(read_transform(ct_transform))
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
        for name, value in scores.items():
            print(f"  {name:22} {value}")
