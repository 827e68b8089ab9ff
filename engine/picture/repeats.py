"""Notices a picture that was taken somewhere else: a frozen one, or an earlier one under cine review.

A picture that comes again at its own pose is harmless. So is a recording that is played again with all its
poses moved as one, which no hand does.
"""

import math

import msgspec
import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.jit import kernel
from sonostream.engine.picture.speckle import grain_strength, has_lasting_speckle
from sonostream.engine.picture.thumbnail import DARK_SUM, FLAT_SPREAD, SHAPE, Thumbnail

REMEMBERED_FRAMES = 1800

_TILES = 8
_PRINT = _TILES * _TILES
_UNIT = 24
"""The sum that one step of a fingerprint stands for."""
_NOISE_ERROR = 4.0
_CODEC_ERROR = 10.0
"""The most that a frame grabber's noise, and a lossy codec, change a fingerprint by, in steps for each tile."""
_CODEC_ERROR_IN_REVIEW = 12.0
_MOST_ERROR_FOR_GRAIN = 0.3
"""Fresh noise gives an error of 0.46 steps for each unit of its standard deviation."""
_MOST_TILE_ERROR = 32
_UNLIKE_TILE = 16
_FEWEST_TILES = 10
_TILE_SHAPE = (SHAPE[0] // _TILES, SHAPE[1] // _TILES)
_TILE_SIGNS = np.random.RandomState(0).permutation(np.resize(np.array([1, -1], np.int16), math.prod(_TILE_SHAPE)))
_SIGNS = np.tile(_TILE_SIGNS.reshape(_TILE_SHAPE), (_TILES, _TILES))
"""Stored fingerprints depend on these, and RandomState's numbers are the same in every version of NumPy."""
_SAME_PLACE_MM = 1.5
_LEAP_MM = 3.0
_SAME_STEP_MM = 0.005
_REPEATS_WITHOUT_A_POSE = 4
"""After more than these, nobody knows where a picture was taken."""
_REMEMBERED_REPEATS = 3
"""A slow probe's next frames pass for repeats, and a review shows them too."""
_LIVELY_PICTURES = 10
"""A feed that has shown this many brief pictures is expected to go on changing, even if it has few echoes."""
_MESSAGES = {
    "frozen_image": "The image is frozen while the probe moves.",
    "reviewed_image": "The scanner shows images that were taken elsewhere, as in cine review. Unfreeze it.",
}


class LookUp(msgspec.Struct, frozen=True):
    """A picture that was looked for among the remembered ones.

    match: the one that it showed out of its place, or -1.
    is_replay: whether the probe came to `pose` by the very step that it took the first time.
    """

    fingerprint: np.ndarray
    pose: np.ndarray
    match: int = -1
    is_replay: bool = False


class RepeatsState(msgspec.Struct, frozen=True):
    """Poses are the top three rows of `image_to_reference`, as float32.

    fingerprints, poses: of the remembered frames, by their number modulo REMEMBERED_FRAMES. count: of all so far.
    first_pose: where the present picture was first seen. repeats: how often it has come again since.
    is_judged, refusal: whether that picture has been looked up, and the reason that it is refused for, if any.
    brief_pictures: how many came no more than twice in a row.
    """

    fingerprints: np.ndarray
    poses: np.ndarray
    count: int
    first_pose: np.ndarray | None
    repeats: int
    is_judged: bool
    refusal: str
    last: LookUp
    brief_pictures: int = 0


class RepeatGate:
    """Refuses pictures that do not belong to their poses. A single repeat is normal."""

    def __init__(self) -> None:
        self._fingerprints = np.zeros((REMEMBERED_FRAMES, _PRINT), np.uint8)
        self._poses = np.zeros((REMEMBERED_FRAMES, 3, 4), np.float32)
        self._count = 0
        self._first_pose: Array | None = None
        self._repeats = 0
        self._brief_pictures = 0
        self._is_judged = False
        self._refusal = ""
        self._last = LookUp(np.zeros(_PRINT, np.uint8), np.zeros((3, 4), np.float32))
        self._seen: tuple[Thumbnail, Array, Array] | None = None

    @property
    def is_frozen(self) -> bool:
        """Whether the present picture has been refused as frozen."""
        return self._refusal == "frozen_image" and self._is_judged

    def state(self) -> RepeatsState:
        return RepeatsState(
            fingerprints=self._fingerprints[: self._count].copy(),
            poses=self._poses[: self._count].copy(),
            count=self._count,
            first_pose=self._first_pose,
            repeats=self._repeats,
            is_judged=self._is_judged,
            refusal=self._refusal,
            last=self._last,
            brief_pictures=self._brief_pictures,
        )

    def restore(self, state: RepeatsState) -> None:
        self._fingerprints[: state.count] = state.fingerprints
        self._poses[: state.count] = state.poses
        self._count = state.count
        self._first_pose = state.first_pose
        self._repeats = state.repeats
        self._is_judged = state.is_judged
        self._refusal = state.refusal
        self._last = state.last
        self._brief_pictures = state.brief_pictures

    def see(self, changed: bool, thumbnail: Thumbnail, inside: Array, pose: Matrix | UnusableFrameError) -> None:
        """Follow the feed. It sees every frame, so it also knows an image that froze during a pause."""
        if changed:
            if self._repeats <= 1:
                self._brief_pictures += 1
            self._first_pose = None
            self._repeats = 0
            self._is_judged = False
        else:
            self._repeats += 1
        if isinstance(pose, UnusableFrameError):
            self._seen = None
            return
        rows = pose[:3].astype(np.float32, order="C")
        self._seen = (thumbnail, inside, rows)
        if self._first_pose is None and self._repeats <= _REPEATS_WITHOUT_A_POSE:
            self._first_pose = rows

    def check(self, frame_shape: tuple[int, ...], shown: Thumbnail | None) -> None:
        """Raise UnusableFrameError if the frame last seen was taken at another pose.

        shown: the frame at which the picture last changed.
        """
        if self._seen is None:
            return
        thumbnail, inside, pose = self._seen
        if not self._is_judged:
            self._is_judged = True
            is_reviewed = self._is_reviewed(thumbnail, inside, pose, frame_shape)
            self._refusal = "reviewed_image" if is_reviewed else ""
        elif not self._refusal and self._last.match < 0 and self._repeats <= _REMEMBERED_REPEATS:
            fingerprint, weights = _fingerprint(thumbnail.sums, thumbnail.spreads, inside, _SIGNS)
            if _compare(self._last.fingerprint, fingerprint, weights)[1] > _NOISE_ERROR:
                self._remember(fingerprint, pose)
        first = self._first_pose
        has_moved = first is None or _displacement_mm(first, pose, *frame_shape) > _SAME_PLACE_MM
        if self._repeats > 1 and self._refusal != "reviewed_image":
            # A drawn plate looks the same from everywhere, so only speckle shows a freeze.
            is_lively = self._brief_pictures >= _LIVELY_PICTURES
            is_frozen = has_moved and (
                self.is_frozen or has_lasting_speckle(shown or thumbnail, thumbnail, inside, may_be_sparse=is_lively)
            )
            self._refusal = "frozen_image" if is_frozen else ""
        if self._refusal:
            raise UnusableFrameError(self._refusal, _MESSAGES[self._refusal])

    def _remember(self, fingerprint: Array, pose: Array) -> None:
        self._fingerprints[self._count % REMEMBERED_FRAMES] = fingerprint
        self._poses[self._count % REMEMBERED_FRAMES] = pose
        self._count += 1

    def _is_reviewed(self, thumbnail: Thumbnail, inside: Array, pose: Array, frame_shape: tuple[int, ...]) -> bool:
        fingerprint, weights = _fingerprint(thumbnail.sums, thumbnail.spreads, inside, _SIGNS)
        last = self._last
        unmoved, novelty = _compare(last.fingerprint, fingerprint, weights)
        was_reviewed = self._refusal == "reviewed_image"
        if unmoved > 0.5:  # A drawn scene with one fixed speckle: all its pictures have nearly one fingerprint.
            self._last = replace(last, fingerprint=fingerprint)
            return was_reviewed
        # A true match is much closer than the last picture is, however faint the speckle.
        most_error = _CODEC_ERROR_IN_REVIEW if was_reviewed else min(0.55 * novelty, _CODEC_ERROR)
        remembered = self._fingerprints[: self._count]
        match, error, off_mm = _recall(remembered, self._poses, fingerprint, weights, most_error, pose, *frame_shape)
        is_doubtful = match >= 0 and off_mm > _SAME_PLACE_MM and error > _NOISE_ERROR
        if is_doubtful and error > _MOST_ERROR_FOR_GRAIN * grain_strength(thumbnail, inside):
            match = -1  # One outline, in fresh noise, comes as close.
        if match < 0 and self._repeats <= 1:
            self._remember(fingerprint, pose)
        if match < 0 or off_mm <= _SAME_PLACE_MM:
            self._last = LookUp(fingerprint, pose)
            return False
        if last.match < 0:
            self._last = LookUp(fingerprint, pose, match)
            # One frame cannot show a replay, but a replay begins with the first picture or with a leap.
            may_be_replay = match == 0 or _displacement_mm(last.pose, pose, *frame_shape) > _LEAP_MM
            return bool(self._refusal) or (error < 0.25 * novelty and not may_be_replay)
        then = _step(self._poses[last.match], self._poses[match])
        is_replay = _displacement_mm(then, _step(last.pose, pose), *frame_shape) < _SAME_STEP_MM
        self._last = LookUp(fingerprint, pose, match, is_replay)
        return not (is_replay or last.is_replay)  # A replay that starts over makes one odd step.


def _step(start: Array, end: Array) -> Array:
    """The second pose in millimetres along the first one's own axes."""
    axes = start[:, :3] / np.linalg.norm(start[:, :3], axis=0)
    moved = end.astype(float)
    moved[:, 3] -= start[:, 3]
    return np.ascontiguousarray(axes.T @ moved, np.float32)


@kernel
def _displacement_mm(first: Array, second: Array, rows: int, columns: int) -> float:
    """How far an image moved: its centre's distance, or half of its farthest corner's if that is more."""
    most = 0.0
    for x, y, weight in ((0.5, 0.5, 1.0), (0.0, 0.0, 0.5), (1.0, 0.0, 0.5), (0.0, 1.0, 0.5), (1.0, 1.0, 0.5)):
        squared = 0.0
        for axis in range(3):
            across = (first[axis, 0] - second[axis, 0]) * x * columns
            down = (first[axis, 1] - second[axis, 1]) * y * rows
            squared += (across + down + first[axis, 3] - second[axis, 3]) ** 2
        most = max(most, weight * math.sqrt(squared))
    return most


@kernel
def _fingerprint(sums: Array, spreads: Array, inside: Array, signs: Array) -> tuple[Array, Array]:
    """A byte for each tile of cells, and 1 for each tile that is full of speckle.

    The byte is the tile's sum with half of its cells negated, so it follows the speckle and not the gain.
    """
    fingerprint = np.empty(_PRINT, np.uint8)
    weights = np.empty(_PRINT, np.uint8)
    height, width = _TILE_SHAPE
    signed = np.empty(SHAPE[1], np.int16)
    speckled = np.empty(SHAPE[1], np.int16)
    for band in range(_TILES):
        signed[:] = 0
        speckled[:] = 0
        for row in range(band * height, (band + 1) * height):
            for column in range(SHAPE[1]):
                signed[column] += signs[row, column] * sums[row, column]
                is_lit = inside[row, column] & (sums[row, column] > DARK_SUM)
                speckled[column] += is_lit & (spreads[row, column] > FLAT_SPREAD)
        for tile in range(_TILES):
            total = count = 0
            for column in range(tile * width, (tile + 1) * width):
                total += signed[column]
                count += speckled[column]
            fingerprint[band * _TILES + tile] = (total // _UNIT) & 255
            weights[band * _TILES + tile] = count > height * width // 3
    return fingerprint, weights


@kernel
def _compare(first: Array, second: Array, weights: Array) -> tuple[float, float]:
    """Over the speckled tiles: the share whose bytes are equal, and their mean difference, each within a limit."""
    equal = error = tiles = 0
    for tile in range(_PRINT):
        difference = abs(int(np.int8(first[tile] - second[tile])))
        equal += weights[tile] * (difference == 0)
        error += weights[tile] * min(difference, _MOST_TILE_ERROR)
        tiles += weights[tile]
    return equal / max(tiles, 1), error / max(tiles, 1)


@kernel
def _recall(
    fingerprints: Array,
    poses: Array,
    fingerprint: Array,
    weights: Array,
    most_error: float,
    pose: Array,
    rows: int,
    columns: int,
) -> tuple[int, float, float]:
    """The best remembered match, or -1, its error, and how far off the nearest match was taken."""
    tiles = weights.sum()
    best = -1
    least_error = np.inf
    nearest_mm = np.inf
    if tiles < _FEWEST_TILES:
        return best, least_error, nearest_mm
    for index in range(len(fingerprints)):
        earlier = fingerprints[index]
        unlike = np.uint8(0)
        for tile in range(_PRINT):
            is_unlike = np.uint8(earlier[tile] - fingerprint[tile] + np.uint8(_UNLIKE_TILE)) > np.uint8(
                2 * _UNLIKE_TILE
            )
            unlike = np.uint8(unlike + (weights[tile] & is_unlike))
        if 5 * unlike > tiles:
            continue
        _, error = _compare(earlier, fingerprint, weights)
        if error > most_error:
            continue
        nearest_mm = min(nearest_mm, _displacement_mm(poses[index], pose, rows, columns))
        if error < least_error:
            best = index
            least_error = error
    return best, least_error, nearest_mm
