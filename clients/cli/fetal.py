"""The fetal commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.batches import Batch
from sonostream.clients.cli.groups import grouped
from sonostream.clients.cli.options import JsonOption, KeyOption, ServerOption, VoxelOption
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.batch.places import Place

FetalModelOption = Annotated[Path | None, typer.Option("--model", help="A model made by `train fetal`.")]
DataOption = Annotated[
    Path | None, typer.Option("--data", metavar="DIR", help="Your own volumes, with 3D Slicer markups.")
]


@grouped(batch=Batch)
def detect(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[VOLUME]... [KEYWORD]...",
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
    *,
    batch: Batch,
) -> None:
    """Find and measure fetal brain anatomy."""
    from sonostream.clients.jobs.detect import Detect, reported
    from sonostream.engine.fetal.anatomy import keys_for

    words, voxel_size = arguments or [], options.voxel_size(voxel_mm)
    paths = [Path(word) for word in words if _is_input(word)]
    keywords = [word for word in words if not _is_input(word)]
    keys = keys_for(keywords)
    if paths and not server:

        def job(place: "Place") -> Detect:
            folder = place.output(out, "") if place.in_batch else out
            return Detect(place.input, tuple(keywords), weeks, voxel_size, pixel_mm, place.given(model), folder)

        batch.run(paths, out, job, as_json, writes_folder=True)
        return
    if model:
        raise SonostreamError("A server uses its own model. Choose it with `serve --fetal-model`.")
    if len(paths) > 1 or batch.asked:
        raise SonostreamError("A batch runs on files, without --server.")
    from sonostream.stream.control import Control

    with Control(server) as control:
        for path in paths:
            from sonostream.stream.formats.volumes.scans import read_scan

            volume = control.send_volume(read_scan(path, voxel_size))
        number, detection = control.detect(keys, weeks, volume)
    terminal.show(reported(detection, paths[0].name if paths else f"volume {number}", out), as_json)


def _is_input(word: str) -> bool:
    """A folder that happens to be named like a keyword, such as an earlier --out, is not a volume."""
    from sonostream.engine.fetal.anatomy import key_for

    path = Path(word)
    return not key_for(word) and bool(path.suffix or len(path.parts) > 1 or word.startswith("@") or path.exists())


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

    from sonostream.stream.formats.files.outputs import check_output, replacing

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
        print(f"{key}: {descriptions.fields({k: v for k, v in fields.items() if not isinstance(v, dict)})}")
        for name, errors in fields.items():
            print(f"  {name:17} {descriptions.fields(errors)}\n" if isinstance(errors, dict) else "", end="")
