"""A fetal model, and its file: a NumPy archive of plain arrays with a JSON manifest, and no pickle."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, STANDARD, Anatomy, Graph, check_graph
from sonostream.engine.fetal.context import Context
from sonostream.engine.fetal.patches import HEAD_BLOCK, INNER_BLOCK, OUTPUTS, STEP_SCALES
from sonostream.engine.fetal.trees import Tree
from sonostream.engine.learning.runtime import Runner

SHIPPED = Path(__file__).with_name("fetal-model.npz")
_FORMAT = 2
_STAGES = 3  # Position, size and orientation.
_MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class Detector:
    """All that finds one anatomy.

    trees: for its position, its size and its orientation.
    contexts: by parent.
    block_cells: the side of its refining network's input.
    edges_onnx: the network that places its calipers, which only a model of format 1 has.
    """

    anatomy: Anatomy
    trees: list[Tree]
    contexts: dict[str, Context]
    refiner_onnx: bytes
    block_cells: int
    edges_onnx: bytes = b""

    @cached_property
    def refiner(self) -> Runner:
        return Runner(self.refiner_onnx)

    @cached_property
    def edges(self) -> Runner:
        return Runner(self.edges_onnx)


class _Manifest(msgspec.Struct, frozen=True):
    """What a model says of itself.

    block_cells: by anatomy.
    outputs, step_scales: what its networks say, which must be what this version expects.
    """

    provenance: str
    anatomies: dict[str, Anatomy]
    block_cells: dict[str, Annotated[int, msgspec.Meta(ge=8, le=64)]]
    outputs: tuple[str, ...] = OUTPUTS
    step_scales: tuple[float, ...] = tuple(STEP_SCALES.tolist())


@dataclass(frozen=True)
class FetalModel:
    """A detector for each anatomy, each after its parents.

    provenance: what it learned from, which every result repeats.
    digest: the SHA-256 of the file that it came from.
    """

    detectors: dict[str, Detector]
    provenance: str
    digest: str = ""

    @property
    def anatomies(self) -> Graph:
        return {key: detector.anatomy for key, detector in self.detectors.items()}

    def save(self, file: BinaryIO) -> None:
        block_cells = {key: detector.block_cells for key, detector in self.detectors.items()}
        manifest = _Manifest(self.provenance, dict(self.anatomies), block_cells)
        arrays = {"format": np.array(_FORMAT), "manifest": np.frombuffer(msgspec.json.encode(manifest), np.uint8)}
        for key, detector in self.detectors.items():
            arrays[f"{key}.refiner"] = np.frombuffer(detector.refiner_onnx, np.uint8)
            arrays[f"{key}.edges"] = np.frombuffer(detector.edges_onnx, np.uint8)
            for stage, tree in enumerate(detector.trees):
                arrays |= {f"{key}.{stage}.{field}": array for field, array in tree._asdict().items()}
            for parent, context in detector.contexts.items():
                arrays |= {f"{key}.{parent}.{field}": array for field, array in context._asdict().items()}
        np.savez_compressed(file, allow_pickle=False, **arrays)


def load_fetal_model(path: str | Path | None = None) -> FetalModel:
    """Read a model of this or any earlier format. With no path, the shipped one."""
    path = Path(path or SHIPPED)
    content = path.read_bytes()
    try:
        with np.load(io.BytesIO(content)) as arrays:
            if sum(member.file_size for member in arrays.zip.infolist()) > _MOST_BYTES:
                raise ValueError("It is too large.")
            manifest = _manifest(arrays, path)
            detectors = {key: _detector(arrays, key, manifest) for key in manifest.anatomies}
    except (KeyError, ValueError, TypeError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise SonostreamError(f"{path} is not a model made by `sonostream train fetal`, or is damaged.") from error
    return FetalModel(detectors, manifest.provenance, hashlib.sha256(content).hexdigest())


def _manifest(arrays: Mapping[str, Array], path: Path) -> _Manifest:
    version = int(arrays["format"])
    if version == 1:
        manifest = _manifest_of_format_1(arrays)
    elif version == _FORMAT:
        manifest = msgspec.json.decode(arrays["manifest"].tobytes(), type=_Manifest)
    else:
        raise SonostreamError(f"{path} has model format {version}. Upgrade Sonostream to read it.")
    if manifest.outputs != OUTPUTS or manifest.step_scales != tuple(STEP_SCALES):
        raise SonostreamError(f"The networks in {path} give other outputs than this version of Sonostream reads.")
    check_graph(manifest.anatomies)
    return manifest


def _manifest_of_format_1(arrays: Mapping[str, Array]) -> _Manifest:
    """0.1.0 wrote no manifest. Its models hold some of the standard anatomies, and a context for each parent."""
    anatomies: dict[str, Anatomy] = {}
    for key in STANDARD:
        if f"{key}.refiner" in arrays:
            parents = tuple(parent for parent in anatomies if f"{key}.{parent}.mean" in arrays)
            anatomies[key] = msgspec.structs.replace(ANATOMIES[key], parents=parents)
    block_cells = {key: HEAD_BLOCK if key == HEAD else INNER_BLOCK for key in anatomies}
    return _Manifest(str(arrays["provenance"]), anatomies, block_cells)


def _detector(arrays: Mapping[str, Array], key: str, manifest: _Manifest) -> Detector:
    anatomy = manifest.anatomies[key]
    trees = [Tree(*(arrays[f"{key}.{stage}.{field}"] for field in Tree._fields)) for stage in range(_STAGES)]
    if not all(tree.is_sound() for tree in trees):
        raise ValueError("A tree is malformed.")
    contexts = {}
    for parent in anatomy.parents:
        context = Context(*(arrays[f"{key}.{parent}.{field}"] for field in Context._fields))
        if context.mean.shape != (7,) or context.covariance.shape != (7, 7):
            raise ValueError("A context is malformed.")
        contexts[parent] = context
    return Detector(
        anatomy=anatomy,
        trees=trees,
        contexts=contexts,
        refiner_onnx=arrays[f"{key}.refiner"].tobytes(),
        block_cells=manifest.block_cells[key],
        edges_onnx=arrays[f"{key}.edges"].tobytes(),
    )
