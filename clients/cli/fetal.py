"""The fetal commands."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.batches import Batch
from sonostream.clients.cli.groups import grouped
from sonostream.clients.cli.options import JsonOption, KeyOption, ServerOption, VoxelOption
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.batch.paths import InputPaths
    from sonostream.engine.fetal.model import FetalModel
    from sonostream.engine.fetal.training.examples import Example

_MOST_THREADS = 8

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
    from sonostream.stream.formats.files.outputs import check_output, replacing
    from sonostream.stream.formats.files.private import as_private_as

    check_output(output, [".npz"])
    options.require_training_packages()
    from sonostream.clients.datasets import annotated_volumes
    from sonostream.engine.fetal.sampling import Pyramid
    from sonostream.engine.fetal.training.examples import Example

    own = []
    if data:
        for scan, boxes in annotated_volumes(data, options.voxel_size(voxel_mm)):
            own.append(Example(Pyramid(scan), boxes))
    model = _trained(own, simulated=simulated, steps=steps, seed=seed)
    with as_private_as(data), replacing(output) as draft, draft.open("wb") as file:
        model.save(file)
    print(f"Saved {output}")


def _trained(own: "list[Example]", simulated: int, steps: int, seed: int) -> "FetalModel":
    """Train on the user's own examples and this many simulated ones, on several threads."""
    import torch

    from sonostream.engine.fetal.training import recipe
    from sonostream.simulators.fetal.examples import simulated_example

    provenance = "This model learned from simulation alone, and has not been validated on clinical scans."
    if own:
        provenance = f"This model learned from {len(own)} annotated volumes and {simulated} simulated ones."
    torch.set_num_threads(1)
    threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))

    def run_all(jobs: Iterable[Callable[[], Any]]) -> Iterable[Any]:
        return threads.map(lambda job: job(), jobs)

    try:
        simulations = threads.map(lambda number: simulated_example(number, seed), range(simulated))
        examples = list(terminal.tracked(simulations, "Simulating", simulated))
        if own:
            # The user's own volumes are repeated until they are about a third of the whole, and spread evenly.
            repeats = max(simulated // (2 * len(own)), 1)
            for index, example in enumerate(own * repeats):
                examples.insert(3 * index, example)
        terminal.note("Growing the trees, then training the networks.")
        with terminal.progress_bar("Training", recipe.total_steps(steps)) as advance:
            return recipe.train_model(examples, provenance, steps, seed, run_all, advance)
    except KeyboardInterrupt:
        os._exit(130)  # The threads would otherwise run on for many minutes. Nothing has been written.
    finally:
        threads.shutdown(cancel_futures=True)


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
    from sonostream.engine.fetal.detect import detect as find_anatomy
    from sonostream.engine.fetal.evaluation import FetalScore
    from sonostream.engine.fetal.model import load_fetal_model
    from sonostream.simulators.fetal.scan import simulate_scan

    loaded = load_fetal_model(model)
    score = FetalScore()
    if data:
        annotated = annotated_volumes(data, options.voxel_size(voxel_mm))
        for volume, annotation in terminal.tracked(annotated, "Evaluating", None):
            score.add(find_anatomy(volume, model=loaded).result, annotation)
    else:
        scans = map(simulate_scan, range(seed, seed + count))
        for scan in terminal.tracked(scans, "Evaluating", count):
            score.add(find_anatomy(scan.volume, model=loaded).result, scan.annotation, scan.circumference_mm)
    if as_json:
        terminal.print_json({"simulated": data is None, "anatomies": score.summary()})
        return
    print(f"On the volumes in {data}" if data else f"On {count} simulated heads")
    for key, fields in score.summary().items():
        errors = {name: value for name, value in fields.items() if isinstance(value, dict)}
        counts = {name: value for name, value in fields.items() if name not in errors}
        print(f"{key}: {descriptions.fields(counts)}")
        for name, statistics in errors.items():
            print(f"  {name:17} {descriptions.fields(statistics)}")
