"""The commands that train and score a fetal model."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sonostream.clients import descriptions
from sonostream.clients.cli import options, terminal
from sonostream.clients.cli.options import JsonOption, VoxelOption

if TYPE_CHECKING:
    from sonostream.engine.fetal.model import FetalModel
    from sonostream.engine.fetal.training.examples import Example

_MOST_THREADS = 8

FetalModelOption = Annotated[Path | None, typer.Option("--model", help="A model made by `train fetal`.")]
DataOption = Annotated[
    Path | None, typer.Option("--data", metavar="DIR", help="Your own volumes, with 3D Slicer markups.")
]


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
