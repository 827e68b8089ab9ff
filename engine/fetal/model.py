"""A fetal model, and its file: a NumPy archive of plain arrays, with no pickle."""

import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES
from sonostream.engine.fetal.context import Context
from sonostream.engine.fetal.trees import FEATURE, Tree
from sonostream.engine.learning.runtime import Runner

SHIPPED = Path(__file__).with_name("fetal-model.npz")
_FORMAT = 1


@dataclass(frozen=True)
class Detector:
    """One anatomy's trees for position, scale and orientation, its context by parent, and its ONNX networks."""

    trees: list[Tree]
    contexts: dict[str, Context]
    refiner_onnx: bytes
    edges_onnx: bytes

    @cached_property
    def refiner(self) -> Runner:
        return Runner(self.refiner_onnx)

    @cached_property
    def edges(self) -> Runner:
        return Runner(self.edges_onnx)


@dataclass(frozen=True)
class FetalModel:
    """provenance: a sentence on what it learned from, which every result repeats."""

    detectors: dict[str, Detector]
    provenance: str

    def save(self, file: BinaryIO) -> None:
        arrays = {"format": np.array(_FORMAT), "provenance": np.array(self.provenance)}
        for key, detector in self.detectors.items():
            arrays[f"{key}.refiner"] = np.frombuffer(detector.refiner_onnx, np.uint8)
            arrays[f"{key}.edges"] = np.frombuffer(detector.edges_onnx, np.uint8)
            parts: list[tuple[object, Tree | Context]] = [*enumerate(detector.trees), *detector.contexts.items()]
            for name, part in parts:
                arrays |= {f"{key}.{name}.{field}": array for field, array in part._asdict().items()}
        np.savez_compressed(file, allow_pickle=False, **arrays)


def load_fetal_model(path: str | Path | None = None) -> FetalModel:
    try:
        with np.load(path or SHIPPED) as arrays:
            if arrays["format"] != _FORMAT:
                raise SonostreamError(f"{path} has model format {arrays['format']}. Upgrade Sonostream to read it.")
            detectors = {
                key: Detector(
                    [_checked(Tree(*(arrays[f"{key}.{n}.{field}"] for field in Tree._fields))) for n in range(3)],
                    {p: Context(*(arrays[f"{key}.{p}.{field}"] for field in Context._fields)) for p in anatomy.parents},
                    arrays[f"{key}.refiner"].tobytes(),
                    arrays[f"{key}.edges"].tobytes(),
                )
                for key, anatomy in ANATOMIES.items()
                if f"{key}.refiner" in arrays
            }
            return FetalModel(detectors, str(arrays["provenance"]))
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise SonostreamError(f"{path} is not a model made by `sonostream train fetal`.") from error


def _checked(tree: Tree) -> Tree:
    """Kernels do not check their indices."""
    nodes, most, width = tree.stumps.shape
    fits = width == FEATURE + 3 and tree.counts.shape == tree.shares.shape == (nodes,) and tree.counts.max() <= most
    if not (fits and tree.counts[0] > 0) or tree.counts[(nodes - 1) // 2 :].any():
        raise ValueError("A tree is malformed.")
    return tree
