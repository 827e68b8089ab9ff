"""Writes a volume that is about to be cleared as NRRD files, which users can open anywhere."""

import itertools
import logging
from io import FileIO
from pathlib import Path

import numpy as np
from zlib_ng import zlib_ng

from sonostream.engine.arrays import Array
from sonostream.engine.errors import OutputError
from sonostream.engine.volume.boxes import by_bone, divide
from sonostream.engine.volume.dense import BRICK, Channel
from sonostream.engine.volume.sparse import SparseVolume
from sonostream.stream.formats.files.private import safe_stem
from sonostream.stream.storage import disk

_CHANNELS: tuple[Channel, ...] = ("bone", "intensity")
_GZIP = 31  # zlib's code for a gzip stream.

log = logging.getLogger("sonostream")


def export_volume(folder: Path, stem: str, volume: SparseVolume) -> list[str]:
    """Saves the bone and the intensity under names that are free, and returns the files.

    Either every file appears or none does. Nothing may change the volume meanwhile.
    """
    positions = volume.positions()
    boxes = divide(positions)
    if len(boxes) > 1:
        boxes = by_bone(boxes, positions, volume.channel("bone").bricks)
    draft = folder / "export.draft"
    paths: list[Path] = []
    try:
        for number, box in enumerate(boxes, 1):
            part = "" if number == 1 else f"-part{number}"
            for channel in _CHANNELS:
                disk.remove(draft)
                with disk.open_for_writing(draft) as file:
                    _write_nrrd(file, volume, np.sort(box), channel)
                paths.append(_free_name(folder, safe_stem(f"{stem}{part}-{channel}")))
                disk.rename(draft, paths[-1])
    except OSError as error:
        for path in (draft, *paths):
            disk.remove(path)
        raise OutputError(f"The volume could not be saved in {folder}: {disk.cause(error)}.") from error
    saved = [str(path.absolute()) for path in paths]
    if saved:
        log.info("Saved %s.", " and ".join(saved))
    return saved


def _free_name(folder: Path, stem: str) -> Path:
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(folder / f"{name}.nrrd" for name in names if not (folder / f"{name}.nrrd").exists())


def _write_nrrd(file: FileIO, volume: SparseVolume, bricks: Array, channel: Channel) -> None:
    """Writes one layer of bricks at a time, since the whole box has no place in the server's memory."""
    positions = volume.positions()[bricks]
    first = positions.min(axis=0)
    nx, ny, nz = (np.ptp(positions, axis=0) + 1).tolist()
    spacing = volume.spacing_mm
    right, anterior, superior = (first * BRICK * spacing).tolist()
    header = [
        "NRRD0004",
        "type: float",
        "dimension: 3",
        "space: left-posterior-superior",
        f"sizes: {nx * BRICK} {ny * BRICK} {nz * BRICK}",
        f"space directions: ({-spacing},0,0) (0,{-spacing},0) (0,0,{spacing})",
        "kinds: domain domain domain",
        "endian: little",
        "encoding: gzip",
        f"space origin: ({-right},{-anterior},{superior})",
    ]
    disk.write(file, ("\n".join(header) + "\n\n").encode())
    packer = zlib_ng.compressobj(2, wbits=_GZIP)
    for layer in range(first[2], first[2] + nz):
        own = volume.read(bricks[positions[:, 2] == layer], channel)
        x, y, _ = (own.positions - first).T
        voxels = np.zeros((BRICK, ny, BRICK, nx, BRICK), "<f4")
        voxels[:, y, :, x] = own.values
        disk.write(file, packer.compress(voxels.data))
    disk.write(file, packer.flush())
    disk.sync(file)
