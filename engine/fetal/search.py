"""Sequential sampling: position, then scale, then orientation (the paper's section 2.3)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.fetal.boxes import Box, uniform_rotations
from sonostream.engine.fetal.context import Context, Expectation
from sonostream.engine.fetal.sampling import Pyramid, lattice
from sonostream.engine.fetal.trees import Cube, Tree

HEAD_CELLS = 24.0
"""A head is looked for at the level on which it is about this long."""
LEVELS_MM = (4.6, 3.4, 2.5, 1.85, 1.35)
_MOST_CELLS = 3e6  # A volume so large holds no head that needs the finest levels.
_ALIGNED_CELLS, _ALIGNED_SPAN = 48, 1.3
_REACH = -5.0  # The log-density below which context rules a place out.
_KEPT = (40, 4)
_PROMISING = (5000, 60)  # Positions that pass a tree's root, then the whole tree.


class Candidates(NamedTuple):
    """Boxes in a scene's cells, best first. Later stages fill in the sizes, then the axes."""

    scores: Array
    centres: Array
    sizes: Array
    axes: Array

    def best(self, count: int) -> "Candidates":
        return self.at(np.argsort(-self.scores)[:count])

    def at(self, indices: Array) -> "Candidates":
        return Candidates(*(array[indices] for array in self))

    def frames(self, box_factor: float) -> Array:
        return self.axes * (box_factor * self.sizes)[:, None, None]


@dataclass(frozen=True)
class Scene:
    """A cube to search, and the values to try in each of the three stages, with their log priors."""

    cube: Cube
    to_reference: Matrix
    choices: tuple[tuple[Array, Array], ...]

    def expand(self, stage: int, found: Candidates | None) -> Candidates:
        """Every earlier candidate with every choice of this stage, scored by the priors alone."""
        values, priors = self.choices[stage]
        if found is None:
            return Candidates(priors, values, np.ones(len(values)), np.broadcast_to(np.eye(3), (len(values), 3, 3)))
        earlier, choice = np.divmod(np.arange(len(found.scores) * len(values)), len(values))
        grown = found.at(earlier)._replace(scores=found.scores[earlier] / 2 + priors[choice])
        return grown._replace(sizes=values[choice]) if stage == 1 else grown._replace(axes=values[choice])

    def search(
        self, trees: Sequence[Tree], box_factor: float, found: Candidates | None = None, stage: int = 0
    ) -> Candidates:
        """Runs the trees from `stage` on. The last of three keeps every candidate."""
        for index in range(stage, len(trees)):
            found = self.expand(index, found)
            probability = trees[index].probability(
                self.cube, found.centres, found.frames(box_factor) if index else None
            )
            found = found._replace(scores=found.scores + np.log(probability + 1e-9))
            found = found.best(_KEPT[index] if index < len(_KEPT) else len(probability))
        assert found is not None
        return found

    def boxes(self, found: Candidates, count: int, apart_deg: float) -> list[Box]:
        """The best candidates whose orientations differ, in the reference frame."""
        chosen, free = list[Box](), np.ones(len(found.scores), bool)
        while len(chosen) < count and free.any():
            n = int(free.argmax())
            chosen.append(
                Box(found.centres[n].astype(float), found.axes[n], float(found.sizes[n])).moved(self.to_reference)
            )
            free &= np.einsum("nij,ij->n", found.axes, found.axes[n]) < 1 + 2 * np.cos(np.radians(apart_deg))
        return chosen


@cache
def _rotations(count: int, within_deg: float = 180.0) -> Array:
    every = uniform_rotations(count)
    return every[np.trace(every, axis1=1, axis2=2) >= 1 + 2 * np.cos(np.radians(within_deg)) - 1e-9]


def _cells(shape: tuple[int, ...], stride: int) -> Array:
    return np.mgrid[tuple(slice(stride // 2, n, stride) for n in shape)].reshape(3, -1).T


def head_scenes(pyramid: Pyramid, axes: Array | None = None, levels_mm: Sequence[float] = LEVELS_MM) -> Iterator[Scene]:
    """The whole volume, coarse to fine. axes: the lattice's; by default the volume's own."""
    to_reference, last = pyramid.original.voxel_to_reference, np.array(pyramid.original.voxels.shape[::-1]) - 1
    if axes is None:
        axes = np.linalg.qr(to_reference[:3, :3])[0].T[::-1].copy()
        axes[0] *= np.linalg.det(axes).round()
    centre, size_mm = to_reference[:3] @ np.append(last / 2, 1), np.abs(axes @ to_reference[:3, :3]) @ last
    sizes, rotations = HEAD_CELLS * np.exp(np.linspace(-0.24, 0.24, 7)), _rotations(1500)
    for cell_mm in levels_mm:
        shape = tuple(np.maximum(size_mm / cell_mm, 2).astype(int).tolist())
        if np.prod(shape) <= _MOST_CELLS and max(shape) > 0.6 * HEAD_CELLS:
            matrix, centres = lattice(centre, axes * cell_mm, shape), _cells(shape, 2)
            choices = tuple((values, np.zeros(len(values))) for values in (centres, sizes, rotations))
            yield Scene(Cube(pyramid.sample(matrix, shape)), matrix, choices)


def narrowed(scene: Scene, tree: Tree) -> Scene:
    """A head's scene, cut down to the neighbours of the best among a quarter of its positions."""
    centres = scene.choices[0][0]
    best = centres[((centres[:, 1:] - centres[:, :1]) % 4 == 0).all(axis=1)]
    root = tree._replace(counts=tree.counts * (np.arange(len(tree.counts)) == 0))
    for judge, count in zip((root, tree), _PROMISING, strict=True):
        best = best[np.sort(np.argsort(-judge.probability(scene.cube, best))[:count])]
    around = (best[:, None] + 2 * (_cells((3, 3, 3), 1) - 1)).reshape(-1, 3)
    shape = scene.cube.voxels.shape
    numbers = np.ravel_multi_index(tuple(around.clip(centres[0], centres[-1]).T), shape)
    near = np.column_stack(np.unravel_index(np.unique(numbers), shape))
    return replace(scene, choices=((near, np.zeros(len(near))), *scene.choices[1:]))


def aligned_cube(pyramid: Pyramid, head: Box) -> tuple[Cube, Matrix]:
    """The head, upright and at a fixed size: the global context for everything inside it."""
    shape = (_ALIGNED_CELLS,) * 3
    matrix = lattice(
        head.centre - 0.08 * head.size * head.axes[2], head.axes * head.size * _ALIGNED_SPAN / _ALIGNED_CELLS, shape
    )
    return Cube(pyramid.sample(matrix, shape)), matrix


def inner_scene(aligned: tuple[Cube, Matrix], parents: Sequence[tuple[Context, Box]]) -> Scene:
    """The places that the context allows. The first parent is the head."""
    cube, matrix = aligned
    inverse = np.linalg.inv(matrix)
    expected = Expectation([(context, box.moved(inverse)) for context, box in parents])
    centres = _cells((19,) * 3, 1) - 9 + expected.box.centre.round()
    priors = expected.of_centres(centres)
    allowed = priors >= priors.max() + _REACH
    sizes = expected.box.size * np.exp(np.linspace(-2.5, 2.5, 7) * expected.size_spread)
    rotations = _rotations(20_000, 20.0) @ expected.box.axes
    choices = (
        (centres[allowed], priors[allowed]),
        (sizes, expected.of_sizes(sizes)),
        (rotations, expected.of_axes(rotations)),
    )
    return Scene(cube, matrix, choices)
