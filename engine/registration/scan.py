"""The scanned bone, as points to fit."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from sonostream.engine.arrays import Array, cell_numbers
from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.registration.corrections import Correction, line_starts_px, placed
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.volume.boxes import SparseChannel
from sonostream.engine.volume.dense import Volume
from sonostream.engine.volume.ridge import ridge_with_probability

AnyScan = Volume | SparseChannel | Mesh | FrameSurfaces

FEWEST_POINTS = 30
_MOST_POINTS = 3000
_MOST_CANDIDATES = 100_000
_CELL_MM = 3.0
_FARTHEST_MM = 1e5


@dataclass(frozen=True)
class Cloud:
    """A sample of a scan's points in random order, so that any first few stand for the whole.

    points: (n, 3), in the reference frame.
    frames: the sweep that they came from, if it is known. Then `frame` and `points_px` place each point in it.
    """

    points: Array
    frames: FrameSurfaces | None = None
    frame: Array | None = None
    points_px: Array | None = None

    def where(self, chosen: Array | slice) -> "Cloud":
        """Some of the points."""
        if self.frame is None or self.points_px is None:
            return Cloud(self.points[chosen])
        return Cloud(self.points[chosen], self.frames, self.frame[chosen], self.points_px[chosen])

    def corrected(self, correction: Correction) -> "Cloud":
        """The points as a correction places them. `frames` stays as it was, so corrections do not add up."""
        if self.frames is None or self.frame is None or self.points_px is None:
            return self
        poses = correction.poses(self.frames, self.frame)
        return replace(self, points=placed(poses, correction.pixels(self.frames, self.frame, self.points_px)))

    def beams(self) -> Array | None:
        """(n, 3): the unit direction of the sound that found each point, if the frames are known."""
        if self.frames is None or self.frame is None or self.points_px is None:
            return None
        poses = self.frames.image_to_reference[self.frame]
        starts_px = line_starts_px(self.frames, self.frame, self.points_px)
        beams = placed(poses, self.points_px) - placed(poses, starts_px)
        return np.asarray(beams / (np.linalg.norm(beams, axis=1, keepdims=True) + 1e-9))


def sample(scan: AnyScan) -> Cloud:
    """Draw points from a scan, in proportion to their bone probability.

    A spot that was scanned again and again counts no more than a typical one, and a lone stray counts less.
    """
    rng = np.random.default_rng(0)
    cloud, weights = _candidates(scan, rng)
    usable = np.flatnonzero((np.abs(cloud.points) < _FARTHEST_MM).all(axis=1))
    if len(usable) > _MOST_CANDIDATES:
        usable = rng.choice(usable, _MOST_CANDIDATES, replace=False)
    points = cloud.points[usable]
    size_mm = np.linalg.norm(np.ptp(np.percentile(points, [10, 90], axis=0), axis=0)) if len(points) else 0
    if len(points) < FEWEST_POINTS or not 2.5 < size_mm < 2500:
        raise SonostreamError(
            f"The scan has {len(points)} points of bone over {size_mm:.3g} units. "
            f"It needs {FEWEST_POINTS} or more, in millimetres."
        )
    cells = cell_numbers(points, _CELL_MM)
    crowd = np.bincount(cells)[cells]
    weights = weights[usable] * np.minimum(np.percentile(crowd, 35) / crowd, 1)
    return cloud.where(usable[np.argsort(rng.exponential(size=len(points)) / weights)[:_MOST_POINTS]])


def _candidates(scan: AnyScan, rng: np.random.Generator) -> tuple[Cloud, Array]:
    """Every point of the scan, and its weight."""
    if isinstance(scan, FrameSurfaces):
        frame = scan.frame_of_point()
        cloud = Cloud(scan.points_mm(), scan, frame, scan.points_px).where(~scan.paused[frame])
        if not len(cloud.points):
            raise SonostreamError("No frame of the scan shows bone." if len(scan) else "The scan has no frames yet.")
        return cloud, np.ones(len(cloud.points))
    if isinstance(scan, Mesh):
        points = scan.sampled(40_000, rng)[0] if len(scan.faces) and scan.area_mm2 > 0 else scan.vertices
        return Cloud(points), np.ones(len(points))
    if isinstance(scan, Volume) and not (scan.voxels.min() >= 0 and scan.voxels.max() <= 1.001):
        raise SonostreamError("The scan's values are not probabilities from 0 to 1. Save its bone channel.")
    surface, probability = ridge_with_probability(scan)
    return Cloud(surface.vertices), probability.astype(float) + 1e-6


def groups(points: Array, gap_mm: float) -> Array:
    """Each point's group, numbered from the largest. Groups are at least `gap_mm` apart, give or take a third."""
    cells = cell_numbers(points, gap_mm / 3)
    _, firsts = np.unique(cells, return_index=True)
    pairs = KDTree(points[firsts]).query_pairs(gap_mm, output_type="ndarray")
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(firsts), len(firsts)))
    group = csgraph.connected_components(graph, directed=False)[1][cells]
    rank = np.argsort(np.argsort(-np.bincount(group), kind="stable"))
    return np.asarray(rank[group])


def neighbours(points: Array, count: int = 15) -> Array:
    """(n, count): the indices of each point's nearest points, itself among them."""
    return np.asarray(KDTree(points).query(points, min(count, len(points)))[1])
