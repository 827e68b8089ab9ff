"""Bone labels for a sweep: a sequence of masks, or each column's row in a NumPy archive."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.bone.outline import Outline, first_run_middles
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.sweeps.opening import open_sweep


def read_labels(path: Path, frames: int) -> Iterator[Outline]:
    """One outline for each of a sweep's frames."""
    if path.suffix.lower() == ".npz":
        rows, facing = read_rows(path)
        count = len(rows)
        outlines = map(Outline.from_rows, rows, facing)
    else:
        masks = open_sweep(path, as_frames=True)
        count = len(masks)
        outlines = map(_from_mask, (frame.pixels for frame in masks))
    if count != frames:
        raise SonostreamError(f"{path} labels {count} frames, but the sweep has {frames}.")
    return outlines


def read_rows(path: Path) -> tuple[Array, Array]:
    """An archive's bone rows, and where the bone faces the probe. Both are (frames, columns)."""
    try:
        with np.load(path) as archive:
            rows = np.atleast_2d(archive["row"]).astype(float)
            facing = np.isfinite(rows)
            if "facing" in archive:
                facing &= archive["facing"].astype(bool)
            return rows, facing
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # zipfile and NumPy raise whatever they run into.
        raise SonostreamError(f"{path} must hold `row`, and may hold `facing`, as (frames, columns).") from error


def _from_mask(pixels: Array) -> Outline:
    marked = np.atleast_3d(pixels)[..., :3].max(axis=2) > 0
    return Outline.from_rows(first_run_middles(marked))
