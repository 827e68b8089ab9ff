"""Trains an anatomy's context and its three trees. Each tree's negatives are the earlier trees' mistakes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import HEAD, Graph
from sonostream.engine.fetal.boxes import Box, as_seen_from
from sonostream.engine.fetal.context import Context
from sonostream.engine.fetal.rotations import angles_deg
from sonostream.engine.fetal.search import (
    HEAD_CELLS,
    LEVELS_MM,
    Candidates,
    Scene,
    Stage,
    UprightHead,
    head_scenes,
    inner_scene,
    narrowed,
)
from sonostream.engine.fetal.training.boosting import grow_tree, haar_pool, steerable_pool
from sonostream.engine.fetal.training.examples import Example, as_found, jittered
from sonostream.engine.fetal.trees import Tree, features

_LEVEL_CHANCES = (0.2, 0.25, 0.25, 0.2, 0.1)  # The finest is slow, and full of easy negatives.
_POSITIVES = 12  # From each scene.


class _Sampling(NamedTuple):
    """How a tree's examples are drawn from a scene.

    wrong_beyond: the error that makes a candidate a negative, in cells, in the log of its size and in degrees.
    """

    wrong_beyond: tuple[float, float, float]
    random_negatives: int
    jitter_deg: float


_FOR_THE_HEAD = _Sampling(wrong_beyond=(3.0, 0.2, 30.0), random_negatives=16, jitter_deg=6)
_FOR_THE_INSIDE = _Sampling(wrong_beyond=(2.0, 0.2, 14.0), random_negatives=30, jitter_deg=3)


def fit_contexts(key: str, graph: Graph, examples: list[Example], rng: np.random.Generator) -> dict[str, Context]:
    """An anatomy's context under each of its parents."""
    contexts = {}
    for parent in graph[key].parents:
        pairs = []
        for example in examples:
            if example.head:
                seen = _seen(example, (key, parent), graph, rng)
                if key in seen and parent in seen:
                    pairs.append((as_found(seen[parent], example.head.size, rng), seen[key]))
        if len(pairs) < 2:
            raise SonostreamError(f"Training needs more volumes in which both {key} and {parent} are marked.")
        contexts[parent] = Context.fit(pairs)
    return contexts


def train_trees(
    key: str, graph: Graph, contexts: dict[str, Context], examples: list[Example], rng: np.random.Generator
) -> list[Tree]:
    """The trees for position, size and orientation. The first is grown twice, the second time with its mistakes."""
    sampling = _FOR_THE_HEAD if key == HEAD else _FOR_THE_INSIDE
    trees: list[Tree] = []
    for stage in (Stage.POSITION, Stage.POSITION, Stage.SIZE, Stage.ORIENTATION):
        pool = haar_pool(rng) if stage == Stage.POSITION else steerable_pool(rng)
        if key == HEAD:
            scenes = _head_scenes(graph[HEAD].box_factor, examples, rng)
        else:
            scenes = _inner_scenes(key, graph, contexts, examples, rng)
        rows = []
        labels = []
        for scene, truth in scenes:
            positives = _positives(scene, truth, stage, sampling, rng)
            searched = narrowed(scene, trees[0]) if key == HEAD and trees else scene
            for found in _negatives(scene, searched, trees, positives, stage, sampling, rng):
                wrong = found.at(_is_wrong(found, truth, stage, sampling))
                rows.append(features(pool, scene.cube, wrong.centres, wrong.frames(stage, scene.box_factor)))
                labels.append(np.zeros(len(wrong.scores), bool))
            if positives:
                rows.append(features(pool, scene.cube, positives.centres, positives.frames(stage, scene.box_factor)))
                labels.append(np.ones(_POSITIVES, bool))
        trees[stage:] = [grow_tree(pool, np.concatenate(rows), np.concatenate(labels))]
    return trees


def _seen(example: Example, keys: tuple[str, ...], graph: Graph, rng: np.random.Generator) -> dict[str, Box]:
    """Those of these anatomies that are marked, as seen from the head or from its mirror image."""
    head = example.either_way(rng)
    seen = {}
    for key in keys:
        if box := as_seen_from(head, graph[key], example.annotation.get(key, ())):
            seen[key] = box
    return seen


def _head_scenes(
    box_factor: float, examples: list[Example], rng: np.random.Generator
) -> Iterator[tuple[Scene, Box | None]]:
    """The levels that fit each head and one other, on a turned lattice, with the true box in their cells."""
    for example in examples:
        axes = np.roll(np.eye(3), rng.integers(3), axis=0)
        if rng.random() < 0.5:
            axes = axes * [1, -1, -1]
        if rng.random() < 0.3:
            axes = Rotation.from_quat(rng.normal(size=4)).as_matrix()
        head = example.head
        levels_mm = {float(rng.choice(LEVELS_MM, p=_LEVEL_CHANCES))}
        if head:
            levels_mm.update(mm for mm in LEVELS_MM if abs(np.log(head.size / mm / HEAD_CELLS)) < 0.3)
        for scene in head_scenes(example.pyramid, box_factor, axes, sorted(levels_mm)):
            yield scene, head.moved(np.linalg.inv(scene.to_reference)) if head else None


def _inner_scenes(
    key: str, graph: Graph, contexts: dict[str, Context], examples: list[Example], rng: np.random.Generator
) -> Iterator[tuple[Scene, Box | None]]:
    """The inside of each head that shows the anatomy, with its true box in the scene's cells."""
    for example in examples:
        if not example.head:
            continue
        seen = _seen(example, (key, *contexts), graph, rng)
        if key in seen:
            found = {name: as_found(seen[name], example.head.size, rng) for name in contexts if name in seen}
            parents = [(contexts[name], box) for name, box in found.items()]
            scene = inner_scene(UprightHead.of(example.pyramid, found[HEAD]), graph[key].box_factor, parents)
            yield scene, seen[key].moved(np.linalg.inv(scene.to_reference))


def _positives(
    scene: Scene, truth: Box | None, stage: Stage, sampling: _Sampling, rng: np.random.Generator
) -> Candidates | None:
    """The truth, moved by as much as the search's own steps would. None on a level that does not fit the head."""
    sizes = scene.choices[Stage.SIZE].values
    if truth is None or (sampling is _FOR_THE_HEAD and not sizes[0] < truth.size < sizes[-1]):
        return None
    boxes = [jittered(truth, rng, shift=0.55, size=0.04, turn_deg=sampling.jitter_deg) for _ in range(_POSITIVES)]
    return Candidates(
        scores=np.zeros(_POSITIVES),
        centres=np.array([box.centre for box in boxes]).round(),
        sizes=np.array([box.size for box in boxes]),
        axes=np.array([box.axes if stage == Stage.ORIENTATION else np.eye(3) for box in boxes]),
    )


def _negatives(
    scene: Scene,
    searched: Scene,
    trees: list[Tree],
    positives: Candidates | None,
    stage: Stage,
    sampling: _Sampling,
    rng: np.random.Generator,
) -> Iterator[Candidates]:
    """Candidates that this stage will meet, most of which are wrong. searched: the scene as detection narrows it."""

    def some(found: Candidates, count: int) -> Candidates:
        return found.at(rng.integers(len(found.scores), size=count))

    if stage == Stage.POSITION:
        yield some(scene.expand(stage, None), sampling.random_negatives)
        if trees:
            yield some(searched.search(trees).best(20), 16)
        return
    yield some(scene.expand(stage, searched.search(trees)), sampling.random_negatives)
    if positives:
        yield some(scene.expand(stage, positives.at(slice(1))), 25)


def _is_wrong(found: Candidates, truth: Box | None, stage: Stage, sampling: _Sampling) -> Array:
    """Which candidates are far from the truth, in what this stage and the earlier ones choose."""
    if truth is None:
        return np.ones(len(found.scores), bool)
    errors = np.column_stack(
        [
            np.linalg.norm(found.centres - truth.centre, axis=1),
            np.abs(np.log(found.sizes / truth.size)),
            angles_deg(found.axes, truth.axes),
        ]
    )
    return np.asarray((errors > sampling.wrong_beyond)[:, : stage + 1].any(axis=1))
