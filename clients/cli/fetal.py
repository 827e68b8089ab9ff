"""The fetal commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.options import JsonOption, KeyOption, ServerOption, VoxelOption
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.engine.fetal.findings import Detection

FetalModelOption = Annotated[Path | None, typer.Option("--model", help="A model made by `train fetal`.")]
DataOption = Annotated[
    Path | None, typer.Option("--data", metavar="DIR", help="Your own volumes, with 3D Slicer markups.")
]


def detect(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[VOLUME] [KEYWORD]...",
            help="A volume, or a picture of the head's plane; leave it out for the server's latest volume. "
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
) -> None:
    """Find and measure fetal brain anatomy."""
    from sonostream.clients.fetal_report import describe, write_report
    from sonostream.engine.fetal.anatomy import ANATOMIES, keys_for
    from sonostream.stream.formats import pictures

    words = arguments or []
    is_path = bool(words) and (Path(words[0]).suffix or len(Path(words[0]).parts) > 1 or _is_input(words[0]))
    path, words = (Path(words[0]), words[1:]) if is_path else (None, words)
    keys = keys_for(words)
    if path and path.suffix.lower() in pictures.SUFFIXES:
        from sonostream.engine.fetal.detect import measure_head

        if pixel_mm is None or (words and keys != ["head"]):
            raise SonostreamError("On a picture only the head can be measured, and that needs --pixel-mm.")
        detection, name = measure_head(pictures.read_picture(path), pixel_mm, weeks), path.name
    elif path and not server:
        detection, name = _here(path, keys, weeks, voxel_mm, model), path.name
    elif model:
        raise SonostreamError("A server uses its own model. Choose it with `serve --fetal-model`.")
    else:
        from sonostream.stream.control import Control

        with Control(server) as control:
            if path:
                from sonostream.stream.formats.scans import read_scan

                volume = control.send_volume(read_scan(path, options.voxel_size(voxel_mm)))
            number, detection = control.detect(keys, weeks, volume)
        name = path.name if path else f"volume {number}"
    if out:
        write_report(out, name, detection)
    if as_json:
        terminal.print_json(detection.result)
        return
    for anatomy, finding in detection.result.findings.items():
        print(f"{ANATOMIES[anatomy].title}: {describe(finding)}")
    print(detection.result.note + (f"\nSaved the report in {out}" if out else ""))


def _is_input(word: str) -> bool:
    """A folder that happens to be named like a keyword, such as an earlier --out, is not a volume."""
    from sonostream.engine.fetal.anatomy import key_for

    return Path(word).exists() and not key_for(word)


def _here(path: Path, keys: list[str], weeks: float | None, voxel_mm: str | None, model: Path | None) -> "Detection":
    from sonostream.stream.formats.scans import read_scan

    scan = read_scan(path, options.voxel_size(voxel_mm))
    with terminal.progress_bar("Detecting", 1) as advance:
        from sonostream.engine.fetal.detect import detect as run
        from sonostream.engine.fetal.model import load_fetal_model

        detection = run(scan, keys, weeks, load_fetal_model(model))
        advance()
    return detection


def train(
    output: Annotated[Path, typer.Option("--output", "-o", help="MODEL.npz")] = Path("fetal-model.npz"),
    data: DataOption = None,
    voxel_mm: VoxelOption = None,
    simulated: Annotated[
        int, typer.Option(min=0, help="Simulated volumes to add. Each takes about 2.5 MB of memory.")
    ] = 2600,
    steps: Annotated[int, typer.Option(min=1, help="Per network.")] = 4800,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Reproduce the shipped fetal model, or train one with your own annotated volumes."""
    import os
    from concurrent.futures import ThreadPoolExecutor

    from sonostream.stream.formats.outputs import check_output, replacing

    check_output(output, [".npz"])
    options.require_training_packages()
    import torch

    from sonostream.clients.datasets import annotated_volumes
    from sonostream.engine.fetal.sampling import Pyramid
    from sonostream.engine.fetal.training import recipe
    from sonostream.engine.fetal.training.examples import Example
    from sonostream.simulators.fetal.examples import simulated_example

    own = (
        [Example(Pyramid(scan), boxes) for scan, boxes in annotated_volumes(data, options.voxel_size(voxel_mm))]
        if data
        else []
    )
    provenance = "This model learned from simulation alone, and has not been validated on clinical scans."
    if own:
        provenance = f"This model learned from {len(own)} annotated volumes and {simulated} simulated ones."
    torch.set_num_threads(1)
    threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        examples = list(
            terminal.tracked(
                threads.map(lambda n: simulated_example(n, seed), range(simulated)), "Simulating", simulated
            )
        )
        # The user's own volumes are repeated until they are about a third of the whole, and spread evenly.
        for index, example in enumerate(own * max(simulated // (2 * len(own)), 1) if own else ()):
            examples.insert(3 * index, example)
        terminal.note("Growing the trees, then training the networks.")
        with terminal.progress_bar("Training", recipe.total_steps(steps)) as advance:
            model = recipe.train_model(
                examples, provenance, steps, seed, lambda jobs: threads.map(lambda job: job(), jobs), advance
            )
    except KeyboardInterrupt:
        os._exit(130)  # The threads would otherwise run on for many minutes. Nothing has been written.
    finally:
        threads.shutdown(cancel_futures=True)
    with replacing(output) as draft, draft.open("wb") as file:
        model.save(file)
    print(f"Saved {output}")


def evaluate(
    data: DataOption = None,
    voxel_mm: VoxelOption = None,
    count: Annotated[int, typer.Option(min=1, max=10_000, help="Without --data: how many simulated heads.")] = 200,
    seed: Annotated[int, typer.Option(min=0, max=900_000, help="The first head's. Training uses none of these.")] = 0,
    model: FetalModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the position, scale and orientation errors, on simulated heads or your own."""
    from sonostream.clients.datasets import annotated_volumes
    from sonostream.engine.fetal.detect import detect as run
    from sonostream.engine.fetal.evaluation import FetalScore
    from sonostream.engine.fetal.model import load_fetal_model
    from sonostream.simulators.fetal.scan import simulate_scan

    loaded, score = load_fetal_model(model), FetalScore()
    if data:
        for volume, annotation in terminal.tracked(
            annotated_volumes(data, options.voxel_size(voxel_mm)), "Evaluating", None
        ):
            score.add(run(volume, model=loaded).result, annotation)
    else:
        for scan in terminal.tracked(map(simulate_scan, range(seed, seed + count)), "Evaluating", count):
            score.add(run(scan.volume, model=loaded).result, scan.annotation, scan.circumference_mm)
    if as_json:
        terminal.print_json({"simulated": data is None, "anatomies": score.summary()})
        return
    print(f"On the volumes in {data}" if data else f"On {count} simulated heads")
    for key, fields in score.summary().items():
        print(f"{key}: {terminal.describe_fields({k: v for k, v in fields.items() if not isinstance(v, dict)})}")
        for name, errors in fields.items():
            print(f"  {name:17} {terminal.describe_fields(errors)}\n" if isinstance(errors, dict) else "", end="")
