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
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.engine.fetal.anatomy import Graph
    from sonostream.engine.fetal.model import Detector
    from sonostream.engine.fetal.training.examples import Example

_MOST_THREADS = 8
_SIMULATED = 1500
_FROM_SIMULATION = "The detector learned from simulation alone, and no individual's real 3-D scan has been scored."

FetalModelOption = Annotated[Path | None, typer.Option("--model", help="A model made by `train fetal`.")]
DataOption = Annotated[
    Path | None, typer.Option("--data", metavar="DIR", help="Your own volumes, with 3D Slicer markups.")
]


def train(
    output: Annotated[Path, typer.Option("--output", "-o", help="MODEL.npz")] = Path("fetal-model.npz"),
    data: DataOption = None,
    voxel_mm: VoxelOption = None,
    add: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEYWORD|FILE.toml",
            help="Train only this anatomy, or those that the file describes, and keep the model's others. Repeatable.",
        ),
    ] = None,
    model: Annotated[Path | None, typer.Option(help="With --add: the model to add to, if not the shipped one.")] = None,
    simulated: Annotated[
        int | None,
        typer.Option(
            min=0,
            show_default=f"{_SIMULATED}, or none for an anatomy of your own",
            help="Simulated volumes to learn from. Each takes about 2 MB of memory.",
        ),
    ] = None,
    steps: Annotated[
        int, typer.Option(min=1, help="For the cerebellum's network. The head's takes more, and a new anatomy's half.")
    ] = 3400,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", min=1, help=f"Threads. By default, one for each core, up to {_MOST_THREADS}."),
    ] = None,
) -> None:
    """Reproduce the shipped fetal model, train one with your own annotated volumes, or add an anatomy to one."""
    from sonostream.stream.formats.files.outputs import check_output, replacing
    from sonostream.stream.formats.files.private import as_private_as

    check_output(output, [".npz"])
    options.require_training_packages()
    from sonostream.engine.fetal.anatomy import ANATOMIES, STANDARD, check_graph
    from sonostream.engine.fetal.model import FetalModel, load_fetal_model

    if model and not add:
        raise SonostreamError("--model is the model that --add adds to. Without --add, a whole new one is trained.")
    base = load_fetal_model(model) if add else FetalModel({}, "")
    anatomies = _named_anatomies(add, base.anatomies) if add else ANATOMIES
    graph = {**base.anatomies, **anatomies}
    check_graph(graph)
    if simulated is None:
        simulated = _SIMULATED if anatomies.keys() & ANATOMIES.keys() else 0
    own = _own_examples(data, voxel_mm, graph) if data else []
    if not add and not simulated:  # Beyond the standard four, train only what the user has marked.
        marked = {key for example in own for key, boxes in example.annotation.items() if boxes}
        anatomies = {key: anatomy for key, anatomy in anatomies.items() if key in STANDARD or key in marked}

    detectors = _trained(base.detectors, anatomies, own, simulated=simulated, steps=steps, seed=seed, threads=jobs)
    source = f"{len(own)} annotated volumes and {simulated} simulated ones"
    if not own:
        provenance = base.provenance or _FROM_SIMULATION
    elif add:
        provenance = f"{base.provenance} It then learned {', '.join(anatomies)} from {source}."
    else:
        provenance = f"The detector learned from {source}."
    with as_private_as(data, model), replacing(output) as draft, draft.open("wb") as file:
        FetalModel(detectors, provenance).save(file)
    print(f"Saved {output}")


def _named_anatomies(names: list[str], in_model: "Graph") -> "Graph":
    """The anatomies that some keywords and TOML files name."""
    from sonostream.engine.fetal.anatomy import ANATOMIES, keys_for

    known = {**ANATOMIES, **in_model}
    keywords = [name for name in names if not name.lower().endswith(".toml")]
    keys = keys_for(keywords, known) if keywords else []
    anatomies = {key: anatomy for key, anatomy in known.items() if key in keys}
    for name in names:
        if name not in keywords:
            anatomies |= _read_anatomies(Path(name))
    return anatomies


def _read_anatomies(path: Path) -> "Graph":
    """Read a TOML file with a table for each anatomy."""
    import msgspec

    from sonostream.engine.fetal.anatomy import Anatomy
    from sonostream.stream.formats.files.parsing import parsing
    from sonostream.stream.formats.files.text import read_text

    with parsing("anatomies", path):
        try:
            anatomies = msgspec.toml.decode(read_text(path, 1 << 20), type=dict[str, Anatomy])
        except msgspec.DecodeError as error:
            raise SonostreamError(f"{error}.") from None
        if not anatomies:
            raise SonostreamError("It needs a table for each anatomy, such as [hippocampus].")
    return anatomies


def _own_examples(folder: Path, voxel_mm: str | None, anatomies: "Graph") -> "list[Example]":
    from sonostream.clients.datasets import annotated_volumes
    from sonostream.engine.fetal.sampling import Pyramid
    from sonostream.engine.fetal.training.examples import Example

    annotated = annotated_volumes(folder, options.voxel_size(voxel_mm), anatomies)
    return [Example(Pyramid(volume), annotation) for volume, annotation in annotated]


def _trained(
    detectors: "dict[str, Detector]",
    anatomies: "Graph",
    own: "list[Example]",
    simulated: int,
    steps: int,
    seed: int,
    threads: int | None,
) -> "dict[str, Detector]":
    """Train these anatomies on the user's own examples and this many simulated ones, on several threads."""
    import torch

    from sonostream.clients.read_ahead import usable_cores
    from sonostream.engine.fetal.training.recipe import Training, check_marked, total_steps
    from sonostream.simulators.fetal.examples import simulated_example

    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads or min(usable_cores(), _MOST_THREADS))

    def run_all(jobs: Iterable[Callable[[], Any]]) -> Iterable[Any]:
        return pool.map(lambda job: job(), jobs)

    try:
        simulations = pool.map(lambda number: simulated_example(number, seed), range(simulated))
        examples = list(terminal.tracked(simulations, "Simulating", simulated))
        check_marked(anatomies, examples + own)
        if own:
            # The user's own volumes are repeated until they are about a third of the whole, and spread evenly.
            repeats = max(simulated // (2 * len(own)), 1)
            for index, example in enumerate(own * repeats):
                examples.insert(3 * index, example)
        terminal.note("Growing the trees, then training the networks.")
        with terminal.progress_bar("Training", total_steps(anatomies, steps)) as advance:
            return Training(examples, steps, seed, run_all, advance).add(detectors, anatomies)
    except KeyboardInterrupt:
        os._exit(130)  # The threads would otherwise run on for many minutes. Nothing has been written.
    finally:
        pool.shutdown(cancel_futures=True)


def train_planes(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The model's folder.")] = Path(
        "plane-model"
    ),
) -> None:
    """Train the networks for fetal planes, from the public data that SONOSTREAM_DATA names."""
    options.require_training_packages()
    from sonostream.clients.datasets import data_folder
    from sonostream.clients.plane_training import train_plane_model
    from sonostream.engine.fetal.planes.training.recipe import total_steps

    data = data_folder()
    if data is None:
        raise SonostreamError("Set SONOSTREAM_DATA to the folder of public data, which holds the real planes.")
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise SonostreamError(f"{output} already exists. Give --output a new or empty folder.")
    output.mkdir(parents=True, exist_ok=True)  # Fail now, rather than after training.
    with terminal.progress_bar("Training", total_steps(1.0)) as advance:
        train_plane_model(data, output, advance)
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
    from sonostream.engine.fetal.anatomy import EVERYTHING
    from sonostream.engine.fetal.detect import detect
    from sonostream.engine.fetal.evaluation import FetalScore
    from sonostream.engine.fetal.model import load_fetal_model
    from sonostream.simulators.fetal.scan import simulate_scan

    loaded = load_fetal_model(model)
    score = FetalScore()
    if data:
        annotated = annotated_volumes(data, options.voxel_size(voxel_mm), loaded.anatomies)
        for volume, annotation in terminal.tracked(annotated, "Evaluating", None):
            score.add(detect(volume, EVERYTHING, model=loaded).result, annotation)
    else:
        scans = map(simulate_scan, range(seed, seed + count))
        for scan in terminal.tracked(scans, "Evaluating", count):
            score.add(detect(scan.volume, EVERYTHING, model=loaded).result, scan.annotation, scan.circumference_mm)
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
