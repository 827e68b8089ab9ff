"""How a fetal model is made: the head first, then each other anatomy on its own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import HEAD, Graph, check_graph
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.heads import head_proposals
from sonostream.engine.fetal.model import Detector
from sonostream.engine.fetal.patches import HEAD_BLOCK, INNER_BLOCK
from sonostream.engine.fetal.search import head_scenes
from sonostream.engine.fetal.training.architecture import Refiner
from sonostream.engine.fetal.training.examples import Example
from sonostream.engine.fetal.training.networks import train_refiner, with_network
from sonostream.engine.fetal.training.stages import fit_contexts, train_trees

RunAll = Callable[[list[Callable[[], Any]]], Iterable[Any]]
"""Runs independent jobs, perhaps at once, and gives their results in order."""

_FEWEST_EXAMPLES = 5
_HEAD_TREE_EXAMPLES = 600
_INNER_TREE_EXAMPLES = 200
_SEARCHED_HEADS = 600


def _in_turn(jobs: list[Callable[[], Any]]) -> list[Any]:
    return [job() for job in jobs]


def _proposals(example: Example, head: Detector) -> list[Box]:
    return head_proposals(head_scenes(example.pyramid, head.anatomy.box_factor), head.trees)


def check_marked(anatomies: Graph, examples: list[Example]) -> None:
    """Refuse to train an anatomy that too few examples show."""
    for key in anatomies:
        if sum(bool(example.annotation.get(key)) for example in examples) < _FEWEST_EXAMPLES:
            raise SonostreamError(f"Training needs at least five volumes in which {key} is marked.")


def total_steps(anatomies: Graph, steps: int) -> int:
    """How often training these anatomies calls `advance`."""
    return sum(_steps_for(key, anatomies, steps) for key in anatomies)


def _steps_for(key: str, anatomies: Graph, steps: int) -> int:
    """The head's network has the hardest task, and those that vouch for the head the next."""
    if key == HEAD:
        return 5 * steps // 2
    if anatomies[key].vouches:
        return steps
    return max(steps // 2, 1)


@dataclass(frozen=True)
class Training:
    """Trains detectors on some examples. The trees learn from the first ones only, so put the best first.

    steps: for the network of an anatomy that vouches for the head.
    advance: called after each step.
    """

    examples: list[Example]
    steps: int
    seed: int = 0
    run_all: RunAll = _in_turn
    advance: Callable[[], None] = lambda: None

    def add(self, detectors: dict[str, Detector], anatomies: Graph) -> dict[str, Detector]:
        """The detectors, with a new one for each of these anatomies. All others stay exactly as they are.

        An anatomy's detector does not depend on which others are trained with it.
        """
        graph = {key: detector.anatomy for key, detector in detectors.items()} | dict(anatomies)
        check_graph(graph)
        check_marked(anatomies, self.examples)
        new = {key: self._with_contexts(key, graph) for key in anatomies}
        grown = self.run_all([partial(self._with_trees, key, graph, detector) for key, detector in new.items()])
        new = dict(zip(new, grown, strict=True))
        self._propose_heads((detectors | new)[HEAD])
        # Exporting waits for every job, since the head's own job exports between its rounds.
        networks = list(self.run_all([partial(self._network, key, graph, detector) for key, detector in new.items()]))
        for key, network in zip(new, networks, strict=True):
            new[key] = with_network(new[key], network)
        return detectors | new

    def _with_contexts(self, key: str, graph: Graph) -> Detector:
        return Detector(
            anatomy=graph[key],
            trees=[],
            contexts=fit_contexts(key, graph, self.examples, np.random.default_rng(self.seed)),
            refiner_onnx=b"",
            block_cells=HEAD_BLOCK if key == HEAD else INNER_BLOCK,
        )

    def _with_trees(self, key: str, graph: Graph, detector: Detector) -> Detector:
        examples = self.examples[:_HEAD_TREE_EXAMPLES]
        if key != HEAD:
            examples = [example for example in self.examples if example.annotation.get(key)][:_INNER_TREE_EXAMPLES]
        trees = train_trees(key, graph, detector.contexts, examples, np.random.default_rng(self.seed))
        return replace(detector, trees=trees)

    def _network(self, key: str, graph: Graph, detector: Detector) -> Refiner:
        return train_refiner(key, detector, self.examples, _steps_for(key, graph, self.steps), self.seed, self.advance)

    def _propose_heads(self, head: Detector) -> None:
        """Search the first volumes, and all that hold no head, which teach the most about false alarms."""
        wanted = [
            example
            for index, example in enumerate(self.examples)
            if example.proposals is None and (index < _SEARCHED_HEADS or not example.head)
        ]
        found = self.run_all([partial(_proposals, example, head) for example in wanted])
        for example, boxes in zip(wanted, found, strict=True):
            example.proposals = boxes
