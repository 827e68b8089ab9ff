"""Bone labels for a sweep: a sequence of masks, or each column's row in a NumPy archive."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.outline import Outline, first_run_middles
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.sweeps.opening import open_sweep


def read_labels(path: Path, frames: int) -> Iterator[Outline]:
    """One outline for each of the sweep's frames."""
    if path.suffix.lower() == ".npz":
        rows, facing = read_rows(path)
        count, outlines = len(rows), (Outline.from_rows(row, faces) for row, faces in zip(rows, facing, strict=True))
    else:
        masks = open_sweep(path)
        count, outlines = len(masks), (_from_mask(frame.pixels) for frame in masks)
    if count != frames:
        raise SonostreamError(f"{path} labels {count} frames, but the sweep has {frames}.")
    return outlines


def read_rows(path: Path) -> tuple[Array, Array]:
    try:
        with np.load(path) as archive:
            rows = np.atleast_2d(archive["row"]).astype(float)
            return rows, np.isfinite(rows) & (archive["facing"].astype(bool) if "facing" in archive else True)
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise SonostreamError(f"{path} must hold `row`, and may hold `facing`, as (frames, columns).") from error


def _from_mask(pixels: Array) -> Outline:
    return Outline.from_rows(first_run_middles(np.atleast_3d(pixels)[..., :3].max(axis=2) > 0))
