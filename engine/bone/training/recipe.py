"""How a bone model is made: which frames serve which purpose, and in what order."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import msgspec
import numpy as np

from sonostream.engine.bone.models import POOL_KEY, Pool
from sonostream.engine.bone.network import Network
from sonostream.engine.bone.pools import probability_of
from sonostream.engine.bone.training.architecture import initial_weights, to_onnx
from sonostream.engine.bone.training.examples import Example, Mixture
from sonostream.engine.bone.training.pool import fit_pool
from sonostream.engine.learning.layers import Weights

Purpose = Literal["train", "fit", "test", "gap"]

_STRETCHES = 4
_ENDS: tuple[tuple[float, Purpose], ...] = ((0.6, "train"), (0.63, "gap"), (0.75, "fit"), (0.78, "gap"), (0.97, "test"))
_MOST_FIT_FRAMES = 250


def purpose(index: int, count: int) -> Purpose:
    """Neighbouring frames are near copies, so a sweep is split into whole stretches, with gaps between them."""
    stretches = min(max(count // 30, 1), _STRETCHES)
    phase = index * stretches % count / count
    return next((name for end, name in _ENDS if phase < end), "gap")


@dataclass
class TrainingData:
    """train: real frames for the network. fit: other real frames, for the pool."""

    simulated: list[Example] = field(default_factory=list)
    train: list[Example] = field(default_factory=list)
    fit: list[Example] = field(default_factory=list)
    no_bone: list[Example] = field(default_factory=list)
    unlabelled: list[Example] = field(default_factory=list)


def fit_classic(data: TrainingData, seed: int) -> Pool:
    real = _spread(data.train + data.fit, _MOST_FIT_FRAMES)
    return fit_pool(real + _spread(data.simulated, 150) + data.no_bone * 10, None, seed)


def train_model(data: TrainingData, start: Weights | None, steps: int, seed: int, advance: Callable[[], None]) -> bytes:
    """An ONNX file's content, with its pool. start: the weights to fine-tune."""
    from sonostream.engine.bone.training.network import train

    held_out = min(len(data.simulated) // 5, 400)
    sets = [
        (data.simulated[held_out:], 0.4 if start else 0.62),
        (data.train, 0.6 if start else 0.22),
        (data.no_bone, 0.05),
    ]
    weights, pace = start or initial_weights(seed), 0.2 if start else 1.0
    if data.unlabelled:
        weights = train(weights, Mixture(sets, data.no_bone, seed), steps // 3, pace, advance)
        teacher = Network(to_onnx(weights))
        sets.append(([_model_labelled(example, teacher) for example in data.unlabelled], 0.15))
        steps, pace = steps - steps // 3, pace * 0.7
    weights = train(weights, Mixture(sets, data.no_bone, seed + 1), steps, pace, advance)
    real = _spread(data.fit, _MOST_FIT_FRAMES)
    unseen = real * 2 + _spread(data.simulated[:held_out], 200)
    pool = fit_pool(unseen, Network(to_onnx(weights)), seed)
    return to_onnx(weights, {POOL_KEY: msgspec.json.encode(pool).decode()})


def _spread(examples: list[Example], most: int) -> list[Example]:
    return examples[:: len(examples) // (most + 1) + 1]


def _model_labelled(example: Example, teacher: Network) -> Example:
    """Labels the lines on which the teacher is sure, whichever way round it sees the frame."""
    mirrored = replace(example, grey=np.ascontiguousarray(example.grey[:, ::-1]))
    probability = (probability_of(teacher(example.lines())) + probability_of(teacher(mirrored.lines()))[:, ::-1]) / 2
    best, depths = probability.max(axis=0), np.arange(len(probability))[:, None]
    band = probability * (np.abs(depths - probability.argmax(axis=0)) <= 4)
    surface = np.where(best > 0.65, (band * depths).sum(axis=0) / (band.sum(axis=0) + 1e-9), np.nan)
    return replace(example, surface=surface, facing=best > 0.65, known=(best > 0.65) | (best < 0.08))
