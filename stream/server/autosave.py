"""Saves volumes that are about to be discarded, on threads, since nothing changes them any more."""

import gzip
import logging
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import BRICK, Channel
from sonostream.engine.volume.sparse import SparseVolume
from sonostream.stream.formats.files.private import create_private

log = logging.getLogger("sonostream")


class Autosave:
    def __init__(self, folder: Path) -> None:
        self._folder, self._thread = folder, ThreadPoolExecutor(1)
        self._unsaved: list[tuple[str, SparseVolume]] = []

    def save(self, stem: str, volume: SparseVolume) -> "Future[list[str]]":
        """The result is the files' paths."""
        return self._thread.submit(self._save, stem, volume)

    def close(self) -> bool:
        """Tries again for volumes that could not be saved. Returns whether none is lost."""
        self._thread.submit(int).result()
        again, self._unsaved = self._unsaved, []
        for stem, volume in again:
            self.save(stem, volume)
        self._thread.shutdown()
        return not self._unsaved

    def _save(self, stem: str, volume: SparseVolume) -> list[str]:
        paths = []
        try:
            for channel in ("bone", "intensity"):
                path, file = create_private(self._folder, f"{stem}-{channel}", ".nrrd")
                paths.append(path.absolute())
                with file:
                    _write_nrrd(file, volume, channel)
        except OSError as error:
            for path in paths:
                path.unlink(missing_ok=True)
            self._unsaved.append((stem, volume))
            message = f"The volume could not be saved in {self._folder}: {error.strerror}. "
            message += "It is kept, for another try at shutdown."
            log.error("%s", message)
            raise SonostreamError(message) from error
        log.info("Saved %s.", " and ".join(map(str, paths)))
        return list(map(str, paths))


def _write_nrrd(file: BinaryIO, volume: SparseVolume, channel: Channel) -> None:
    """One layer of bricks at a time. ITK would need the whole box in memory twice, in the server's process."""
    positions = volume.positions()
    first, spacing = positions.min(axis=0), volume.spacing_mm
    nx, ny, nz = (np.ptp(positions, axis=0) + 1).tolist()
    x, y, z = (first * BRICK * spacing).tolist()
    header = [
        *("NRRD0004", "type: float", "dimension: 3", "space: left-posterior-superior"),
        f"sizes: {nx * BRICK} {ny * BRICK} {nz * BRICK}",
        f"space directions: ({-spacing},0,0) (0,{-spacing},0) (0,0,{spacing})",
        *("kinds: domain domain domain", "endian: little", "encoding: gzip", f"space origin: ({-x},{-y},{z})", "", ""),
    ]
    file.write("\n".join(header).encode())
    with gzip.GzipFile("", "wb", 1, file) as packed:
        for layer in range(nz):
            bricks, slab = (
                volume.read(np.flatnonzero(positions[:, 2] == first[2] + layer), channel),
                np.zeros((BRICK, ny, BRICK, nx, BRICK), "<f4"),
            )
            slab[:, bricks.positions[:, 1] - first[1], :, bricks.positions[:, 0] - first[0]] = bricks.values
            packed.write(slab.data)
