"""How a bone model is made: which frames serve which purpose, and in what order."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from msgspec import structs

from sonostream.engine.bone.manifest import MANIFEST_KEY, Manifest, Pool
from sonostream.engine.bone.network import GridNetwork
from sonostream.engine.bone.pools import probability_of
from sonostream.engine.bone.runtime import OnnxNetwork
from sonostream.engine.bone.training.examples import BoneExample
from sonostream.engine.bone.training.mixture import ExampleSet, Mixture
from sonostream.engine.bone.training.pool import fit_pool

if TYPE_CHECKING:
    from sonostream.engine.bone.training.architecture import BoneNet

Purpose = Literal["train", "fit", "test", "gap"]
"""What a frame is for: training the network, fitting the pool and choosing settings, the final test, or nothing."""

_STRETCHES = 4
_ENDS: tuple[tuple[float, Purpose], ...] = ((0.6, "train"), (0.63, "gap"), (0.75, "fit"), (0.78, "gap"), (0.97, "test"))
_MOST_FIT_FRAMES = 400
_FINE_TUNING_RATE = 0.2
_SURE_OF_BONE = 0.65
_SURE_OF_NONE = 0.08
_UNFAMILIAR_BONE = 0.25  # Log-odds. A network is less sure of bone from other scanners than of the frames for its pool.
_TEMPTED = -1.0  # Log-odds of bone in a frame without any.


class _Round(NamedTuple):
    """One round of training: its share of the steps, and its relative learning rate.

    hard_cases: whether it also draws the hybrids that fooled the last round's network, and fetal femurs, whose weak
        shadows make them hard to tell from fascia.
    polish: whether it draws more of the frames whose labels are surest: the sweeps, and probes in air.
    """

    share: float
    rate: float
    hard_cases: bool = False
    polish: bool = False


_ROUNDS = [
    _Round(share=8 / 68, rate=1.0),
    _Round(share=21 / 68, rate=0.8),
    _Round(share=21 / 68, rate=0.6, hard_cases=True),
    _Round(share=18 / 68, rate=0.4, hard_cases=True, polish=True),
]


def purpose(index: int, count: int) -> Purpose:
    """What one frame of a sweep is for.

    Neighbouring frames are near copies, so a sweep is split into whole stretches, with gaps between them.
    """
    stretches = min(max(count // 30, 1), _STRETCHES)
    phase = index * stretches % count / count
    for end, name in _ENDS:
        if phase < end:
            return name
    return "gap"


@dataclass
class TrainingData:
    """Every example that a model learns from. Any list may be empty.

    simulated: frames of the phantom.
    hybrids: bone, and what looks like it, painted into frames without any.
    in_air: simulated and painted frames of a probe in air.
    sweeps: real frames whose labels came with them.
    limbs, ribs, femurs: real frames with model labels.
    shallow_tissue, deep_tissue: real frames without bone, from linear and from curvilinear probes.
    unlabelled: real frames that a first network labels.
    fit: real frames for the pool, which the network never sees.
    """

    simulated: list[BoneExample] = field(default_factory=list)
    hybrids: list[BoneExample] = field(default_factory=list)
    in_air: list[BoneExample] = field(default_factory=list)
    sweeps: list[BoneExample] = field(default_factory=list)
    limbs: list[BoneExample] = field(default_factory=list)
    ribs: list[BoneExample] = field(default_factory=list)
    femurs: list[BoneExample] = field(default_factory=list)
    shallow_tissue: list[BoneExample] = field(default_factory=list)
    deep_tissue: list[BoneExample] = field(default_factory=list)
    unlabelled: list[BoneExample] = field(default_factory=list)
    fit: list[BoneExample] = field(default_factory=list)


def fit_classic(data: TrainingData, seed: int) -> bytes:
    """The content of a JSON file with a pool of the cues that need no network."""
    real = _spread(data.sweeps + data.fit, _MOST_FIT_FRAMES)
    pool = fit_pool(real + _spread(data.simulated, 150), None, seed)
    return Manifest.current(pool).to_json().encode()


def train_model(
    data: TrainingData, start: "BoneNet | None", steps: int, seed: int, advance: Callable[[], None]
) -> bytes:
    """The content of an ONNX file with a trained network and its manifest.

    start: the network to fine-tune. Without one, training starts from random weights.
    advance: called after each step.
    """
    import torch

    from sonostream.engine.bone.training.architecture import BoneNet, to_onnx
    from sonostream.engine.bone.training.trainer import train

    torch.manual_seed(seed)
    network = start or BoneNet()
    simulated, unseen_simulated = _hold_out(data.simulated)
    hybrids, unseen_hybrids = _hold_out(data.hybrids)
    sets = [
        ExampleSet(simulated, 0.14),
        ExampleSet(hybrids, 0.44),
        ExampleSet(data.sweeps, 0.9 if start else 0.14),
        ExampleSet(data.limbs, 0.045),
        ExampleSet(data.ribs, 0.035),
        ExampleSet(data.shallow_tissue, 0.07),
        ExampleSet(data.deep_tissue, 0.1),
    ]
    rounds = _ROUNDS if data.unlabelled else [_Round(share=1, rate=_FINE_TUNING_RATE if start else 1.0)]
    for index, this_round in enumerate(rounds):
        taught = []
        if index:
            taught = _taught_sets(data, hybrids, _runnable(to_onnx(network)), this_round)
        mixture = Mixture(sets + taught, data.shallow_tissue, seed + index)
        train(network, mixture, round(this_round.share * steps), this_round.rate, advance)

    pool = _fit_to_unseen(to_onnx(network), data, unseen_simulated + unseen_hybrids, seed)
    return to_onnx(network, {MANIFEST_KEY: Manifest.current(pool).to_json()})


def _taught_sets(
    data: TrainingData, hybrids: list[BoneExample], teacher: GridNetwork, this_round: _Round
) -> list[ExampleSet]:
    """What the last round's network adds: labels for frames without any, and the tissue that it took for bone."""

    def hard_negatives(tissue: list[BoneExample]) -> list[BoneExample]:
        return [example for example in tissue if teacher(example.lines()).max() > _TEMPTED]

    sets = [
        ExampleSet([_model_labelled(example, teacher) for example in data.unlabelled], 0.11),
        ExampleSet(hard_negatives(data.shallow_tissue), 0.05),
        ExampleSet(hard_negatives(data.deep_tissue), 0.035),
    ]
    if this_round.hard_cases:
        without_bone = [example for example in hybrids if np.isnan(example.surface).all()]
        sets.append(ExampleSet(hard_negatives(without_bone), 0.025))
        sets.append(ExampleSet(data.femurs, 0.04))
    if this_round.polish:
        sets += [ExampleSet(data.sweeps, 0.1), ExampleSet(data.in_air, 0.05)]
    return sets


def _fit_to_unseen(network: bytes, data: TrainingData, synthetic: list[BoneExample], seed: int) -> Pool:
    """The network's pool. Real frames, where there are any, outweigh the synthetic ones."""
    real = _spread(data.fit, _MOST_FIT_FRAMES) * 2
    if real:
        synthetic = _spread(synthetic, len(real))
    pool = fit_pool(real + synthetic, _runnable(network), seed)
    return structs.replace(pool, prior=round(pool.prior + _UNFAMILIAR_BONE, 4))


def _runnable(content: bytes) -> GridNetwork:
    return GridNetwork(OnnxNetwork(content, "The new network"), scale="logits")


def _hold_out(examples: list[BoneExample]) -> tuple[list[BoneExample], list[BoneExample]]:
    """Those to train on, and those to keep for the pool."""
    kept = min(len(examples) // 5, 300)
    return examples[kept:], examples[:kept]


def _spread(examples: list[BoneExample], most: int) -> list[BoneExample]:
    return examples[:: len(examples) // (most + 1) + 1]


def _model_labelled(example: BoneExample, teacher: GridNetwork) -> BoneExample:
    """Label the lines on which the teacher is sure, whichever way round it sees the frame."""
    mirrored = replace(example, grey=example.grey[:, ::-1])
    probability = (probability_of(teacher(example.lines())) + probability_of(teacher(mirrored.lines()))[:, ::-1]) / 2
    best = probability.max(axis=0)
    depths = np.arange(len(probability))[:, None]
    band = probability * (np.abs(depths - probability.argmax(axis=0)) <= 4)
    middles = (band * depths).sum(axis=0) / (band.sum(axis=0) + 1e-9)
    is_bone = best > _SURE_OF_BONE
    return replace(
        example, surface=np.where(is_bone, middles, np.nan), facing=is_bone, known=is_bone | (best < _SURE_OF_NONE)
    )
