"""One 3-D ultrasound image that was not tracked, as a sweep."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sonostream.engine.events import Frame, Scan
from sonostream.engine.scans.untracked import placed_scan
from sonostream.stream.formats.sweeps.sweep import Sweep, not_frames_error
from sonostream.stream.formats.volumes.scans import read_scan


class SingleScan(Sweep):
    """A volume file, which stays where its header puts it.

    beam: the index axis along which the beam runs, such as `+y`. voxel_mm: one or three sizes, in place of the file's.
    """

    kind = "3-D image"
    holds_scans = True

    def __init__(self, path: Path, beam: str, voxel_mm: Sequence[float] | None = None) -> None:
        self._path = path
        self._scan = placed_scan(read_scan(path, voxel_mm), beam)

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Frame]:
        raise not_frames_error(self._path)

    def scans(self) -> Iterator[Scan]:
        yield self._scan
