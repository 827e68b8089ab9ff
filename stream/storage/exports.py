"""Writes a volume that is about to be cleared as NRRD files, which users can open anywhere."""

import logging
from io import FileIO
from pathlib import Path

import numpy as np
from zlib_ng import zlib_ng

from sonostream.engine.arrays import Array, affine
from sonostream.engine.errors import OutputError
from sonostream.engine.volume.boxes import by_bone, divide
from sonostream.engine.volume.dense import BRICK, Channel
from sonostream.engine.volume.sparse import SparseVolume
from sonostream.stream.formats.files.private import free_path, safe_stem
from sonostream.stream.formats.volumes.nrrd_files import nrrd_header
from sonostream.stream.formats.volumes.voxel_data import GZIP
from sonostream.stream.storage import disk

_CHANNELS: tuple[Channel, ...] = ("bone", "intensity")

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
                paths.append(free_path(folder, safe_stem(f"{stem}{part}-{channel}"), ".nrrd"))
                disk.rename(draft, paths[-1])
    except OSError as error:
        for path in (draft, *paths):
            disk.remove(path)
        raise OutputError(f"The volume could not be saved in {folder}: {disk.cause(error)}.") from error
    saved = [str(path.absolute()) for path in paths]
    if saved:
        log.info("Saved %s.", " and ".join(saved))
    return saved


def _write_nrrd(file: FileIO, volume: SparseVolume, bricks: Array, channel: Channel) -> None:
    """Writes one layer of bricks at a time, since the whole box has no place in the server's memory."""
    positions = volume.positions()[bricks]
    first = positions.min(axis=0)
    nx, ny, nz = (np.ptp(positions, axis=0) + 1).tolist()
    voxel_to_reference = affine(volume.spacing_mm * np.eye(3), first * BRICK * volume.spacing_mm)
    disk.write(file, nrrd_header((nz * BRICK, ny * BRICK, nx * BRICK), np.dtype("<f4"), voxel_to_reference))
    packer = zlib_ng.compressobj(2, wbits=GZIP)
    for layer in range(first[2], first[2] + nz):
        own = volume.read(bricks[positions[:, 2] == layer], channel)
        x, y, _ = (own.positions - first).T
        voxels = np.zeros((BRICK, ny, BRICK, nx, BRICK), "<f4")
        voxels[:, y, :, x] = own.values
        disk.write(file, packer.compress(voxels.data))
    disk.write(file, packer.flush())
    disk.sync(file)
