"""Trains an anatomy's context and its three trees. Each tree's negatives are the earlier trees' mistakes."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.context import Context
from sonostream.engine.fetal.search import (
    HEAD_CELLS,
    LEVELS_MM,
    Candidates,
    Scene,
    aligned_cube,
    head_scenes,
    inner_scene,
)
from sonostream.engine.fetal.training.boosting import grow_tree, haar_pool, steerable_pool
from sonostream.engine.fetal.training.examples import Example, as_found, shaken
from sonostream.engine.fetal.trees import Tree, features

# A candidate is wrong if it is farther than this from the truth: in cells, in the log of its size, in degrees.
_WRONG = (3.0, 0.2, 30.0)
_OTHER_LEVEL = (0.2, 0.25, 0.25, 0.2, 0.1)
_WRONG_INSIDE = (2.0, 0.2, 14.0)


def fit_contexts(key: str, examples: list[Example], rng: np.random.Generator) -> dict[str, Context]:
    views = [example.view(rng) for example in examples if HEAD in example.annotation]
    return {
        parent: Context.fit(
            [
                (as_found(seen[parent], head.size, rng), seen[key])
                for head, seen in views
                if {key, parent} <= seen.keys()
            ]
        )
        for parent in ANATOMIES[key].parents
    }


def train_trees(
    key: str, examples: list[Example], contexts: dict[str, Context], rng: np.random.Generator
) -> list[Tree]:
    factor, trees = ANATOMIES[key].box_factor, list[Tree]()
    for stage, again in ((0, False), (0, True), (1, False), (2, False)):  # The second pass adds the first's mistakes.
        pool, rows, labels = steerable_pool(rng) if stage else haar_pool(rng), [], []
        for scene, truth in _scenes(key, examples, contexts, rng):
            every = scene.expand(stage, scene.search(trees, factor) if stage else None)
            drawn = [every.at(rng.integers(len(every.scores), size=16 if key == HEAD else 30))]
            drawn += [scene.search(trees, factor).at(rng.integers(20, size=16))] if again else []
            right = [] if truth is None else _near(truth, scene, stage, rng)
            drawn += (
                [scene.expand(stage, right[0]).at(rng.integers(len(scene.choices[stage][0]), size=25))]
                if right and stage
                else []
            )
            drawn = [found.at(np.flatnonzero(_is_wrong(found, truth, stage, key))) for found in drawn]
            for found, positive in (*((found, False) for found in drawn), *((found, True) for found in right)):
                rows.append(features(pool, scene.cube, found.centres, found.frames(factor) if stage else None))
                labels.append(np.full(len(found.scores), positive))
        trees[stage:] = [grow_tree(pool, np.concatenate(rows), np.concatenate(labels))]
    return trees


def _scenes(
    key: str, examples: list[Example], contexts: dict[str, Context], rng: np.random.Generator
) -> Iterator[tuple[Scene, Box | None]]:
    """With the true box in the scene's cells, if there is one."""
    for example in examples:
        if key == HEAD:
            own_axes = np.eye(3)[np.roll([0, 1, 2], rng.integers(3))] * rng.permutation([[1, -1, -1], [1, 1, 1]])[0]
            axes = own_axes if rng.random() < 0.7 else Rotation.from_quat(rng.normal(size=4)).as_matrix()
            heads = example.annotation.get(HEAD)
            # The levels that fit the head, and one other: the finest are slow, and full of easy negatives.
            levels = [mm for mm in LEVELS_MM if heads and abs(np.log(heads[0].size / mm / HEAD_CELLS)) < 0.3]
            for scene in head_scenes(example.pyramid, axes, list({*levels, rng.choice(LEVELS_MM, p=_OTHER_LEVEL)})):
                yield scene, heads[0].moved(np.linalg.inv(scene.to_reference)) if heads else None
        elif example.annotation.get(key):
            head, seen = example.view(rng)
            if key in seen:
                parents = [
                    (context, as_found(seen[name], head.size, rng))
                    for name, context in contexts.items()
                    if name in seen
                ]
                scene = inner_scene(aligned_cube(example.pyramid, parents[0][1]), parents)
                yield scene, seen[key].moved(np.linalg.inv(scene.to_reference))


def _near(truth: Box, scene: Scene, stage: int, rng: np.random.Generator) -> list[Candidates]:
    """Positives: the truth, moved by as much as the search's own steps would. None on the wrong level."""
    sizes, whole_head = scene.choices[1][0], len(scene.choices[2][0]) > 1000
    if whole_head and not sizes[0] < truth.size < sizes[-1]:
        return []
    boxes = [shaken(truth, 1, rng, 0.55, 0.04, 6 if whole_head else 3) for _ in range(12)]
    centres = np.array([box.centre for box in boxes]).round()
    axes = np.array([box.axes if stage == 2 else np.eye(3) for box in boxes])
    return [Candidates(np.zeros(len(boxes)), centres, np.array([box.size for box in boxes]), axes)]


def _is_wrong(found: Candidates, truth: Box | None, stage: int, key: str) -> Array:
    if truth is None:
        return np.ones(len(found.scores), bool)
    cosines = (np.einsum("nij,ij->n", found.axes, truth.axes) - 1) / 2
    errors = (
        np.linalg.norm(found.centres - truth.centre, axis=1),
        np.abs(np.log(found.sizes / truth.size)),
        np.degrees(np.arccos(cosines.clip(-1, 1))),
    )
    return np.asarray(((_WRONG if key == HEAD else _WRONG_INSIDE) < np.array(errors).T)[:, : stage + 1].any(axis=1))
