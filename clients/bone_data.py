"""The public frames that the shipped bone model learns from and is scored on, and how they are split."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from scipy import ndimage

from sonostream.clients import datasets
from sonostream.clients.sources import Reading
from sonostream.engine.arrays import Array
from sonostream.engine.bone import training
from sonostream.engine.bone.outline import Outline
from sonostream.engine.bone.training.examples import BoneExample
from sonostream.engine.bone.training.recipe import Purpose, TrainingData, purpose
from sonostream.engine.errors import SonostreamError
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.simulators.bone.examples import frames_in_air, simulated_frames
from sonostream.simulators.bone.hybrids import hybrid_examples
from sonostream.simulators.bone.shapes import spine_stretches, vertebrae
from sonostream.stream.formats.volumes.images import read_volume

MUSCLE = "soft-tissue/muscle"
LIVER = "soft-tissue/liver"
NERVE = "soft-tissue/nerve"
RIBS = "bone-unlabelled/ribs"
HIPS = "bone-unlabelled/infant-hips"
LEGS = "bone-unlabelled/cadaver-legs"
FEMURS = "fetal/planes"
TRUNK_CT = "ct/pelvis_ct.nii.gz"
HYBRIDS_PER_SIMULATED = 12

_PIXEL_MM = {HIPS: 0.15, LEGS: 0.108}  # These have no table. The hips' size is a guess.
_FEMUR_PIXEL_MM = 0.4  # A guess too.
_RIB_VOLUNTEERS: dict[str, Purpose] = {"convex 1": "fit", "convex 4": "test"}
_HIP_PAIRS: tuple[Purpose, ...] = ("train", "train", "test", "train", "fit", "train", "train", "test")
_MODEL_LABELS = Path(training.__file__).with_name("model_labels.json")

Polyline = list[tuple[int, int]]


class ModelLabel(msgspec.Struct):
    """Bone surfaces that a model traced by eye, from left to right in pixel x and y. With none, there is no bone."""

    bone: list[Polyline] = []
    unsure: list[Polyline] = []

    def outline(self) -> Outline | None:
        """One point for each column. An unsure surface is neither wanted nor wrong, like one that faces away."""
        pieces = []
        for polyline in self.bone + self.unsure:
            x, y = np.transpose(polyline)
            columns = np.arange(x[0], x[-1] + 1)
            pieces.append([columns, np.interp(columns, x, y), np.full(len(columns), polyline in self.bone)])
            pieces.append([np.array([np.nan]), np.array([np.nan]), np.array([False])])
        if not pieces:
            return None
        x, y, facing = np.concatenate(pieces, axis=1)
        return Outline(x, y, facing > 0)


class PublicFrame(NamedTuple):
    """One picture of a public set. label: None if nothing is known about it."""

    purpose: Purpose
    grey: Array
    grid: ScanGrid
    label: ModelLabel | None

    def example(self) -> BoneExample:
        """The frame for training. Lines at an unsure surface, or just beyond a traced one, count for nothing."""
        example = BoneExample.from_frame(self.grey, self.grid, self.label.outline() if self.label else None)
        near_bone = ndimage.binary_dilation(np.isfinite(example.surface), iterations=3)
        return replace(example, known=example.facing | ~near_bone)


def public_frames(folder: Path, name: str, *purposes: Purpose) -> Iterator[PublicFrame]:
    """The frames of one set under the data folder that serve any of these purposes."""
    home = folder / name
    if not home.is_dir():
        raise SonostreamError(f"SONOSTREAM_DATA is {folder}, which has no folder {name}.")
    if name in _PIXEL_MM:
        rows = [{"file": p.name, "pixel_mm": str(_PIXEL_MM[name]), "group": ""} for p in sorted(home.glob("*.png"))]
    else:
        rows = list(csv.DictReader((home / "table.csv").read_text().splitlines()))
    labels = msgspec.json.decode(_MODEL_LABELS.read_bytes(), type=dict[str, dict[str, ModelLabel]]).get(name, {})
    if name == FEMURS:  # The set holds many other planes.
        rows = [row for row in rows if row["file"] in labels]
    for row in rows:
        group = [other for other in rows if other["group"] == row["group"]]
        use = _purpose_in_set(name, row["group"], group.index(row), len(group))
        if use not in purposes:
            continue
        reading = Reading(pixel_mm=float(row["pixel_mm"] or _FEMUR_PIXEL_MM))
        grey, grid, _ = next(datasets.labelled_frames(home / row["file"], None, reading))
        label = ModelLabel() if name in (MUSCLE, LIVER) else labels.get(row["file"])
        yield PublicFrame(purpose=use, grey=grey, grid=grid, label=label)


def _purpose_in_set(name: str, group: str, index: int, count: int) -> Purpose:
    """What the frame at this place in its group is for. Where a set names no subjects, neighbours stay together."""
    if name == RIBS:
        return _RIB_VOLUNTEERS.get(group, "train")
    if name == FEMURS:
        return "test" if int(group) % 4 == 0 else "train"
    if name == HIPS:
        return _HIP_PAIRS[index // 2 % len(_HIP_PAIRS)]
    if name == MUSCLE:
        tenth = 10 * index // count
    elif name == LIVER:
        tenth = index // 10 % 10
    else:
        return "train"
    if tenth < 7:
        return "train"
    return "fit" if tenth == 7 else "test"


def add_public_frames(data: TrainingData, folder: Path) -> None:
    """Add every set of single pictures, without its test frames."""
    for name in (MUSCLE, LIVER, NERVE, RIBS, HIPS, LEGS):
        for frame in public_frames(folder, name, "train", "fit"):
            if frame.label is not None:
                _labelled_list(data, name, frame).append(frame.example())
            elif frame.purpose == "train" and name != NERVE:  # Nerve frames without a label are too doubtful.
                data.unlabelled.append(frame.example())
    for frame in public_frames(folder, FEMURS, "train"):
        example = frame.example()
        data.femurs.append(replace(example, known=example.facing))  # The fetus's other bones were not traced.


def _labelled_list(data: TrainingData, name: str, frame: PublicFrame) -> list[BoneExample]:
    if frame.purpose == "fit":
        return data.fit
    if name == RIBS:
        return data.ribs
    if name == LIVER:
        return data.deep_tissue
    if frame.label == ModelLabel():
        return data.shallow_tissue
    return data.limbs


def add_sweep(data: TrainingData, frames: list[datasets.Labelled]) -> list[datasets.Labelled]:
    """Add a labelled sweep. Returns the frames that are kept out, for testing."""
    test = []
    for index, frame in enumerate(frames):
        match purpose(index, len(frames)):
            case "train":
                data.sweeps.append(BoneExample.from_frame(*frame))
            case "fit":
                data.fit.append(BoneExample.from_frame(*frame))
            case "test":
                test.append(frame)
    return test


def add_simulated_frames(
    data: TrainingData, folder: Path | None, count: int, seed: int, advance: Callable[[], None]
) -> None:
    """Add this many frames of the phantom, and hybrids made from the tissue that is there already.

    folder: the public data, for its real vertebrae.
    advance: called after each frame.
    """
    for frame in simulated_frames(count, seed):
        data.simulated.append(BoneExample.from_frame(*frame))
        advance()
    tissues = data.shallow_tissue + data.deep_tissue
    if not tissues:
        tissues = [example for example in data.simulated if np.isnan(example.surface).all()]
    if not tissues:
        return
    spines = [vertebrae(seed + index, levels=4) for index in range(3)]
    if folder:
        spines += spine_stretches(read_volume(folder / TRUNK_CT))
    for example in hybrid_examples(tissues, spines, count * HYBRIDS_PER_SIMULATED, seed):
        data.hybrids.append(example)
        advance()
    if folder:
        data.in_air = _in_air(tissues, count, seed)


def _in_air(tissues: list[BoneExample], count: int, seed: int) -> list[BoneExample]:
    simulated = [BoneExample.from_frame(*frame) for frame in frames_in_air(count // 10, seed + 1)]
    return simulated + list(hybrid_examples(tissues, [], count // 3, seed + 1, scenes={"air": 1}))
