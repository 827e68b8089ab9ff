"""Real frames for training and scoring: a user's own, or the public sets under SONOSTREAM_DATA."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from sonostream.clients.descriptions import unmappable
from sonostream.clients.sources import OpenedSweep, Reading
from sonostream.engine.arrays import Array
from sonostream.engine.bone.outline import Outline
from sonostream.engine.errors import SonostreamError, UnusableFrameError
from sonostream.engine.fetal.anatomy import ANATOMIES, Graph
from sonostream.engine.fetal.boxes import Annotation
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.picture.locator import Locator
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.geometry.markups import SUFFIX as MARKUPS
from sonostream.stream.formats.geometry.markups import read_markups
from sonostream.stream.formats.sweeps.labels import read_labels
from sonostream.stream.formats.volumes.scans import read_scan, volume_files

Labelled = tuple[Array, ScanGrid, Outline | None]
"""A frame's grey pixels, its grid, and its bone if it has any."""


def data_folder() -> Path | None:
    """The folder of public data that SONOSTREAM_DATA names, if it is set."""
    if not (name := os.environ.get("SONOSTREAM_DATA")):
        return None
    if not Path(name, "fibula").is_dir():
        raise SonostreamError(f"SONOSTREAM_DATA is {name}, which has no folder fibula.")
    return Path(name)


def labelled_frames(path: Path, labels: Path | None, reading: Reading) -> Iterator[Labelled]:
    """A sweep's frames with their labels. Frames that the scanner marked as invalid are left out."""
    source = OpenedSweep(path, reading)
    sweep = source.sweep
    locator = Locator(source.config)
    outlines = read_labels(labels, len(sweep)) if labels else itertools.repeat(None)
    for frame, outline in zip(sweep, outlines, strict=False):
        if not frame.image_valid:
            continue
        try:
            located = locator.locate(frame)
        except UnusableFrameError as error:
            raise SonostreamError(f"Cannot use {path}. {unmappable(error)}") from error
        if outline and len(outline.x) != located.grey.shape[1]:
            raise SonostreamError(
                f"{labels} has {len(outline.x)} columns, but the frames have {located.grey.shape[1]}."
            )
        yield located.grey, located.grid, outline


def fibula(folder: Path) -> Iterator[Labelled]:
    """The public sweep along a cadaver's fibula, labelled from its CT."""
    home = folder / "fibula"
    return labelled_frames(home / "sweep.igs.mha", home / "sweep.truth.npz", Reading(home / "config.xml"))


def annotated_volumes(
    folder: Path, voxel_mm: Sequence[float] | None = None, anatomies: Graph = ANATOMIES
) -> Iterator[tuple[Volume, Annotation]]:
    """Each volume under the folder with its markups: NAME.mrk.json, or every markups file in its own folder."""
    count = 0
    for home in (folder, *sorted(path for path in folder.iterdir() if path.is_dir())):
        files = volume_files(home)
        for path in files:
            own = path.with_name(Path(path.name.removesuffix(".gz")).stem + MARKUPS)
            markups = []
            if own.exists():
                markups = [own]
            elif len(files) == 1:
                markups = sorted(home.glob(f"*{MARKUPS}"))
            if not markups:
                raise SonostreamError(
                    f"{path} has no markups. Save them as {own.name}, or give it a folder of its own."
                )
            yield read_scan(path, voxel_mm), read_markups(markups, {**ANATOMIES, **anatomies})
            count += 1
    if not count:
        raise SonostreamError(f"{folder} holds no NIfTI, NRRD or MHA volume.")
