"""Saves a phantom's sweep with everything needed to reconstruct and score it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.volume_probe import VolumePhantom
from sonostream.stream.formats.configurations.config_file import write_config
from sonostream.stream.formats.geometry.meshes import write_mesh
from sonostream.stream.formats.sequences.writer import SequenceWriter


def write_phantom(path: Path, phantom: BonePhantom, advance: Callable[[], None] = lambda: None) -> list[Path]:
    """Save a phantom's sweep. Returns the paths of the sweep, its configuration, its labels and its bone."""
    config = _beside(path, ".toml")
    labels = _beside(path, ".truth.npz")
    bone = _beside(path, ".truth.stl")
    rows = []
    facing = []
    poses = []
    with SequenceWriter(path) as writer:
        for index in range(len(phantom)):
            frame, truth = phantom.frame(index)
            writer.write(frame)
            row, faces = truth.outline.by_column(frame.pixels.shape[1])
            rows.append(row.astype(np.float32))
            facing.append(faces)
            poses.append(truth.image_to_reference)
            advance()
    write_config(config, phantom.config)
    np.savez_compressed(labels, row=rows, facing=facing, image_to_ct=poses, pixel_mm=phantom.probe.pixel_mm)
    write_mesh(bone, phantom.mesh)
    return [path, config, labels, bone]


def write_volume_phantom(path: Path, phantom: VolumePhantom, advance: Callable[[], None] = lambda: None) -> list[Path]:
    """Save a 3-D probe's sweep. Returns the paths of the sweep, its configuration and its bone."""
    config = _beside(path, ".toml")
    bone = _beside(path, ".truth.stl")
    with SequenceWriter(path) as writer:
        for scan in phantom:
            writer.write(scan)
            advance()
    write_config(config, phantom.config)
    write_mesh(bone, phantom.mesh)
    return [path, config, bone]


def _beside(sweep: Path, ending: str) -> Path:
    return sweep.with_name(sweep.stem.removesuffix(".igs") + ending)
