"""Sequential sampling: position, then size, then orientation (the paper's section 2.3)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.context import Context, Expectation
from sonostream.engine.fetal.rotations import angles_deg, uniform_rotations
from sonostream.engine.fetal.sampling import Pyramid, lattice
from sonostream.engine.fetal.trees import Cube, Tree

HEAD_CELLS = 24.0
"""A head is looked for at the level on which it is about this long."""
LEVELS_MM = (4.6, 3.4, 2.5, 1.85, 1.35)

_MOST_CELLS = 3e6  # A volume so large holds no head that needs the finest levels.
_HEAD_ROTATIONS = 1500
_UPRIGHT_CELLS = 48
_UPRIGHT_SPAN = 1.3  # Head lengths.
_INNER_REACH = 9  # Cells from the expected place.
_RULED_OUT = -5.0  # The log-density below which context rules a place out.


class Breadth(NamedTuple):
    """How many of a level's positions go on from the first tree's root, and then from the whole tree."""

    after_root: int
    after_tree: int


BROAD = Breadth(after_root=5000, after_tree=60)
NARROW = Breadth(after_root=300, after_tree=8)


class Stage(IntEnum):
    """What each of an anatomy's trees chooses."""

    POSITION = 0
    SIZE = 1
    ORIENTATION = 2


_KEPT = {Stage.POSITION: 40, Stage.SIZE: 4, Stage.ORIENTATION: None}


class Candidates(NamedTuple):
    """Boxes in a scene's cells. Later stages fill in the sizes, then the axes."""

    scores: Array
    centres: Array
    sizes: Array
    axes: Array

    def best(self, count: int | None) -> "Candidates":
        """This many, or all, best first."""
        return self.at(np.argsort(-self.scores)[:count])

    def at(self, indices: Array | slice) -> "Candidates":
        return Candidates(*(array[indices] for array in self))

    def frames(self, stage: Stage, box_factor: float) -> Array | None:
        """Each box's axes times its side, as steerable features take them. The first stage has none."""
        if stage == Stage.POSITION:
            return None
        return self.axes * (box_factor * self.sizes)[:, None, None]


class Choices(NamedTuple):
    """The values to try in one stage, and the log of each one's prior."""

    values: Array
    priors: Array

    @classmethod
    def equal(cls, values: Array) -> "Choices":
        return cls(values, np.zeros(len(values)))


@dataclass(frozen=True)
class Scene:
    """A cube to search for one anatomy.

    choices: for each stage.
    box_factor: the anatomy's.
    """

    cube: Cube
    to_reference: Matrix
    choices: tuple[Choices, ...]
    box_factor: float

    def expand(self, stage: Stage, found: Candidates | None) -> Candidates:
        """Every earlier candidate with every choice of this stage, not yet judged by its tree."""
        values, priors = self.choices[stage]
        if found is None:
            return Candidates(priors, values, np.ones(len(values)), np.broadcast_to(np.eye(3), (len(values), 3, 3)))
        earlier, choice = np.divmod(np.arange(len(found.scores) * len(values)), len(values))
        grown = found.at(earlier)._replace(scores=found.scores[earlier] / 2 + priors[choice])
        if stage == Stage.SIZE:
            return grown._replace(sizes=values[choice])
        return grown._replace(axes=values[choice])

    def advance(self, stage: Stage, tree: Tree, found: Candidates | None) -> Candidates:
        """The best candidates after one more stage, best first."""
        found = self.expand(stage, found)
        probability = tree.probability(self.cube, found.centres, found.frames(stage, self.box_factor))
        return found._replace(scores=found.scores + np.log(probability + 1e-9)).best(_KEPT[stage])

    def search(self, trees: Sequence[Tree]) -> Candidates:
        """The best candidates after the stages that these trees are for, which start with the first."""
        found = self.advance(Stage.POSITION, trees[0], None)
        for stage in list(Stage)[1 : len(trees)]:
            found = self.advance(stage, trees[stage], found)
        return found

    def box(self, found: Candidates, index: int = 0) -> Box:
        """One candidate, in the reference frame."""
        in_cells = Box(found.centres[index].astype(float), found.axes[index], float(found.sizes[index]))
        return in_cells.moved(self.to_reference)

    def boxes(self, found: Candidates, count: int, apart_deg: float) -> list[Box]:
        """The best candidates whose orientations differ, in the reference frame."""
        chosen: list[Box] = []
        free = np.ones(len(found.scores), bool)
        while len(chosen) < count and free.any():
            index = int(free.argmax())
            chosen.append(self.box(found, index))
            free &= angles_deg(found.axes, found.axes[index]) > apart_deg
        return chosen


class UprightHead(NamedTuple):
    """The head, upright and at a fixed size: the global context for everything inside it."""

    cube: Cube
    to_reference: Matrix

    @classmethod
    def of(cls, pyramid: Pyramid, head: Box) -> "UprightHead":
        shape = (_UPRIGHT_CELLS,) * 3
        centre = head.centre - 0.08 * head.size * head.axes[2]
        matrix = lattice(centre, head.axes * head.size * _UPRIGHT_SPAN / _UPRIGHT_CELLS, shape)
        return cls(Cube(pyramid.sample(matrix, shape)), matrix)


def head_scenes(
    pyramid: Pyramid, box_factor: float, axes: Array | None = None, levels_mm: Sequence[float] = LEVELS_MM
) -> Iterator[Scene]:
    """The whole volume, at each level. axes: the lattice's; by default the volume's own."""
    to_reference = pyramid.original.voxel_to_reference
    last = np.array(pyramid.original.voxels.shape[::-1]) - 1
    if axes is None:
        axes = np.linalg.qr(to_reference[:3, :3])[0].T[::-1].copy()
        axes[0] *= np.linalg.det(axes).round()
    centre = to_reference[:3] @ np.append(last / 2, 1)
    size_mm = np.abs(axes @ to_reference[:3, :3]) @ last
    sizes = Choices.equal(HEAD_CELLS * np.exp(np.linspace(-0.24, 0.24, 7)))
    rotations = Choices.equal(_rotations(_HEAD_ROTATIONS))
    for cell_mm in levels_mm:
        shape = tuple(np.maximum(size_mm / cell_mm, 2).astype(int).tolist())
        if np.prod(shape) <= _MOST_CELLS and max(shape) > 0.6 * HEAD_CELLS:
            matrix = lattice(centre, axes * cell_mm, shape)
            centres = Choices.equal(_cells(shape, stride=2))
            yield Scene(Cube(pyramid.sample(matrix, shape)), matrix, (centres, sizes, rotations), box_factor)


def narrowed(scene: Scene, tree: Tree, breadth: Breadth = BROAD) -> Scene:
    """A head's scene, cut down to the neighbours of the best among a quarter of its positions."""
    centres = scene.choices[Stage.POSITION].values
    first, second, third = centres.T
    best = centres[((second - first) | (third - first)) & 3 == 0]
    for judge, count in ((tree.root(), breadth.after_root), (tree, breadth.after_tree)):
        if len(best) > count:
            best = best[np.sort(np.argpartition(-judge.probability(scene.cube, best), count)[:count])]
    around = (best[:, None] + 2 * (_cells((3, 3, 3)) - 1)).reshape(-1, 3)
    shape = scene.cube.voxels.shape
    numbers = np.ravel_multi_index(tuple(around.clip(centres[0], centres[-1]).T), shape)
    near = np.column_stack(np.unravel_index(np.unique(numbers), shape))
    return replace(scene, choices=(Choices.equal(near), *scene.choices[1:]))


def inner_scene(head: UprightHead, box_factor: float, parents: Sequence[tuple[Context, Box]]) -> Scene:
    """The places inside a head that the context allows. The first parent is the head."""
    to_cells = np.linalg.inv(head.to_reference)
    expected = Expectation([(context, box.moved(to_cells)) for context, box in parents])
    centres = _cells((2 * _INNER_REACH + 1,) * 3) - _INNER_REACH + expected.box.centre.round()
    priors = expected.of_centres(centres)
    allowed = priors >= priors.max() + _RULED_OUT
    sizes = expected.box.size * np.exp(np.linspace(-2.5, 2.5, 7) * expected.size_spread)
    rotations = _rotations(20_000, within_deg=20) @ expected.box.axes
    choices = (
        Choices(centres[allowed], priors[allowed]),
        Choices(sizes, expected.of_sizes(sizes)),
        Choices(rotations, expected.of_axes(rotations)),
    )
    return Scene(head.cube, head.to_reference, choices, box_factor)


@cache
def _rotations(count: int, within_deg: float = 180) -> Array:
    every = uniform_rotations(count)
    return every[angles_deg(every, np.eye(3)) <= within_deg]


def _cells(shape: tuple[int, ...], stride: int = 1) -> Array:
    """(n, 3) indices, spread through an array of this shape."""
    return np.mgrid[tuple(slice(stride // 2, side, stride) for side in shape)].reshape(3, -1).T
