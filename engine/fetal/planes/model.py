"""A plane model: a folder with four ONNX networks, and a manifest that says what they take and give."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.planes.crops import BRAIN_SHAPE, EDGE_SHAPE, RAY_SAMPLES, RAYS, SCENE_SHAPE
from sonostream.engine.fetal.planes.results import MEASUREMENTS, STRUCTURES, VIEWS
from sonostream.engine.learning.runtime import Runner

VERSION = 1
CROP_SHAPES = {"scene": SCENE_SHAPE, "skull": (RAYS, RAY_SAMPLES), "brain": BRAIN_SHAPE, "edges": EDGE_SHAPE}
_MANIFEST = "manifest.json"
_SHIPPED = Path(__file__).with_name("weights")


class PlaneManifest(msgspec.Struct, frozen=True):
    """A model's description.

    note: what it learned from, for reports.
    networks: the SHA-256 of each network's file.
    sd_factors: for each measurement, the ratio of its error on held-out patients to the network's own estimate.
    """

    version: int
    note: str
    views: tuple[str, ...]
    structures: tuple[str, ...]
    networks: dict[str, str]
    sd_factors: dict[str, float]


@dataclass(frozen=True)
class PlaneModel:
    """The networks, ready to run. digest: the SHA-256 of the manifest, and so of the whole model."""

    scene: Runner
    skull: Runner
    brain: Runner
    edges: Runner
    sd_factors: Mapping[str, float]
    note: str
    digest: str


def load_plane_model(folder: Path | None = None) -> PlaneModel:
    """The model in a folder, or the one that ships with Sonostream."""
    return _shipped() if folder is None else _load(folder)


def save_plane_model(folder: Path, networks: Mapping[str, bytes], sd_factors: Mapping[str, float], note: str) -> None:
    """Write a model. networks: the content of the ONNX file for each of `CROP_SHAPES`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in networks.items():
        (folder / f"{name}.onnx").write_bytes(content)
    manifest = PlaneManifest(
        version=VERSION,
        note=note,
        views=VIEWS,
        structures=STRUCTURES,
        networks={name: hashlib.sha256(content).hexdigest() for name, content in networks.items()},
        sd_factors=dict(sd_factors),
    )
    (folder / _MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


@cache
def _shipped() -> PlaneModel:
    return _load(_SHIPPED)


def _load(folder: Path) -> PlaneModel:
    text = _read(folder / _MANIFEST)
    try:
        manifest = msgspec.json.decode(text, type=PlaneManifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SonostreamError(f"The manifest of the plane model {folder} is damaged: {error}") from error
    if manifest.version != VERSION:
        raise SonostreamError(f"{folder} is a plane model of version {manifest.version}. This one reads {VERSION}.")
    if (manifest.views, manifest.structures) != (VIEWS, STRUCTURES):
        raise SonostreamError(f"{folder} was made for other views or structures than {VIEWS} and {STRUCTURES}.")
    for measurement in MEASUREMENTS:
        if not manifest.sd_factors.get(measurement, 0) > 0:
            raise SonostreamError(f"The manifest of {folder} has no positive SD factor for the {measurement}.")
    runners = {}
    for name in CROP_SHAPES:
        path = folder / f"{name}.onnx"
        content = _read(path)
        if hashlib.sha256(content).hexdigest() != manifest.networks.get(name):
            raise SonostreamError(f"{path} is not the network that its manifest describes.")
        runners[name] = Runner(content)
    digest = hashlib.sha256(text).hexdigest()
    return PlaneModel(**runners, sd_factors=manifest.sd_factors, note=manifest.note, digest=digest)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SonostreamError(f"Cannot read {path}, which a plane model needs: {error.strerror}.") from error
