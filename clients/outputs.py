"""The files made from a volume, the same way whether it is live or offline."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.volume.boxes import ChannelReader, SparseChannel, dense_boxes
from sonostream.engine.volume.dense import Channel, Volume
from sonostream.stream.formats.files.outputs import check_output, keep_inputs
from sonostream.stream.formats.geometry import meshes
from sonostream.stream.formats.volumes import images


class Outputs:
    """A volume file and, if asked for, its bone surface. The names are checked at once, before any work is done.

    inputs: files that must not be written over.
    fill_holes: whether the gaps between frames are filled, in the intensity channel.
    region_mm: R, A and S of two opposite corners. Only what lies between them is saved.
    """

    def __init__(
        self,
        volume: Path,
        channel: Channel,
        surface: Path | None = None,
        points: Path | None = None,
        inputs: tuple[Path | None, ...] = (),
        region_mm: Sequence[float] | None = None,
        fill_holes: bool = False,
    ) -> None:
        if surface and surface == points:
            raise SonostreamError("Give --surface and --points different names.")
        self._volume = volume
        self._channel = channel
        self._surface = surface
        self._points = points
        self._inputs = inputs
        self._region_mm = region_mm
        self._fill_holes = fill_holes
        self._suffix = self._check(volume, images.SUFFIXES)
        if surface:
            self._check(surface, meshes.OUTPUT_SUFFIXES)
        if points:
            self._check(points, [".ply"])

    def save(self, read_whole: ChannelReader) -> str:
        """Writes the files, and returns the text that names them.

        Places that are too far apart for one volume go to further files, such as `bone.part2.nrrd`.
        """

        @cache
        def read(channel: Channel) -> SparseChannel:
            whole = read_whole(channel)
            if self._region_mm is None:
                return whole
            return whole.within(np.array(self._region_mm[:3]), np.array(self._region_mm[3:]))

        volumes: list[Path] = []
        for box in self._boxes(read):
            volumes.append(self._volume_path(number=len(volumes) + 1))
            images.write_volume(volumes[-1], box)
            del box  # So that two boxes are never held at once.
        saved = [*volumes, *self._save_surface(read)]
        text = "Saved " + ", ".join(str(path) for path in saved)
        if len(volumes) > 1:
            text += f"\nThe volume holds {len(volumes)} places far apart. {self._volume} has the most bone."
        return text

    def _boxes(self, read: ChannelReader) -> Iterator[Volume]:
        if self._fill_holes and self._channel == "intensity":
            from sonostream.engine.volume.holes import filled_boxes

            return filled_boxes(read)
        return dense_boxes(read, self._channel)

    def _check(self, path: Path, suffixes: Sequence[str]) -> str:
        keep_inputs(path, *self._inputs)
        return check_output(path, suffixes)

    def _volume_path(self, number: int) -> Path:
        if number == 1:
            return self._volume
        stem = self._volume.name[: -len(self._suffix)]
        path = self._volume.with_name(f"{stem}.part{number}{self._suffix}")
        keep_inputs(path, *self._inputs)
        return path

    def _save_surface(self, read: ChannelReader) -> list[Path]:
        if not (self._surface or self._points):
            return []
        from sonostream.engine.volume.ridge import ridge_surface

        try:
            mesh = ridge_surface(read("bone"))
        except SonostreamError as error:
            raise SonostreamError(f"Saved {self._volume}, but no surface. {error}") from error
        saved = []
        if self._surface:
            meshes.write_mesh(self._surface, mesh)
            saved.append(self._surface)
        if self._points:
            meshes.write_mesh(self._points, Mesh(mesh.vertices))
            saved.append(self._points)
        return saved
