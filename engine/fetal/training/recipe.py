"""How a fetal model is made."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD
from sonostream.engine.fetal.locate import head_proposals
from sonostream.engine.fetal.model import Detector, FetalModel
from sonostream.engine.fetal.training.examples import Example
from sonostream.engine.fetal.training.networks import train_edges, train_refiner
from sonostream.engine.fetal.training.stages import fit_contexts, train_trees
from sonostream.engine.fetal.trees import Tree

RunAll = Callable[[list[Callable[[], Any]]], Iterable[Any]]
"""Runs independent jobs, perhaps at once, and gives their results in order."""

_TREE_EXAMPLES, _MISTAKE_EXAMPLES = 600, 1200
_HEAD_SHARE = 2.5  # The head's network has the hardest task, and gets this many times the steps.


def total_steps(steps: int) -> int:
    return int(_HEAD_SHARE * steps) + 2 * steps * (len(ANATOMIES) - 1)


def train_model(
    examples: list[Example], provenance: str, steps: int, seed: int, run_all: RunAll, advance: Callable[[], None]
) -> FetalModel:
    """The trees learn from the first examples only, so put the best first."""
    for key in ANATOMIES:
        if sum(bool(example.annotation.get(key)) for example in examples) < 5:
            raise SonostreamError(f"Training needs at least five volumes in which {key} is annotated.")
    contexts = {key: fit_contexts(key, examples, np.random.default_rng(seed)) for key in ANATOMIES}

    def trees_for(key: str) -> list[Tree]:
        return train_trees(key, examples[:_TREE_EXAMPLES], contexts[key], np.random.default_rng(seed))

    head_trees, *inner_trees = run_all([partial(trees_for, key) for key in ANATOMIES])
    list(run_all([partial(_note_mistakes, example, head_trees) for example in examples[:_MISTAKE_EXAMPLES]]))
    jobs: list[Callable[[], bytes]] = []
    for key in ANATOMIES:
        context = contexts[key].get(HEAD)
        jobs.append(
            partial(
                train_refiner, key, examples, context, steps if context else int(_HEAD_SHARE * steps), seed, advance
            )
        )
        jobs.append(partial(train_edges, key, examples, context, steps, seed, advance) if context else bytes)
    networks = iter(run_all(jobs))
    trees = dict(zip(ANATOMIES, (head_trees, *inner_trees), strict=True))
    return FetalModel(
        {key: Detector(trees[key], contexts[key], next(networks), next(networks)) for key in ANATOMIES}, provenance
    )


def _note_mistakes(example: Example, trees: list[Tree]) -> None:
    heads = example.annotation.get(HEAD, [])
    example.mistakes = [
        box
        for box in head_proposals(example.pyramid, trees)
        if not any(
            np.linalg.norm(box.centre - head.centre) < 0.22 * head.size
            and box.angle_deg(head) < 60
            and abs(np.log(box.size / head.size)) < 0.35
            for head in heads
        )
    ]
