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

_TREE_EXAMPLES, _SEARCHED_EXAMPLES = 600, 900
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
    # Volumes without a head teach the most about false alarms, so they all get proposals.
    searched = [
        example for n, example in enumerate(examples) if n < _SEARCHED_EXAMPLES or HEAD not in example.annotation
    ]
    for example, boxes in zip(
        searched, run_all([partial(head_proposals, e.pyramid, head_trees) for e in searched]), strict=True
    ):
        example.proposals = boxes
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
