"""A case's 3-D scans, and the answers to fetal queries on them. Each is a file of its own in the case's folder."""

import math
from collections import deque

from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Scan
from sonostream.engine.pipeline import Pipeline
from sonostream.stream.parts import Part, flattened
from sonostream.stream.protocol import Fate
from sonostream.stream.recording.records import QueryAnswered, ScanStored
from sonostream.stream.results import volume_header
from sonostream.stream.status import HeldVolume
from sonostream.stream.storage.state import ScansState

_LISTED_SCANS = 100


def scan_file(number: int) -> str:
    """The name of the file that holds a packed `ScanStored` and its voxels."""
    return f"scan-{number:06}.bin"


def answer_file(number: int) -> str:
    """The name of the file that holds a packed `QueryAnswered` and its pictures."""
    return f"findings-{number:06}.bin"


def split_pictures(answer: QueryAnswered, data: Part) -> list[Part]:
    """The picture of each finding that has a view."""
    pictures: list[Part] = []
    start = 0
    for finding in answer.result.findings.values():
        if finding.view:
            end = start + math.prod(finding.view.shape)
            pictures.append(data[start:end])
            start = end
    return pictures


def stored_fate(seq: int, scan: ScanStored) -> Fate:
    """The fate of a scan that was kept, but not compounded."""
    return Fate(seq, "stored", f"The scan is volume {scan.number}.")


class Scans:
    """The count of scans and answers. Scans are numbered from 1, and any can be asked for.

    expects_query: a scan has come that no tracker placed, as those of a fetus do.
    """

    def __init__(self) -> None:
        self.latest: deque[HeldVolume] = deque(maxlen=_LISTED_SCANS)
        self.answers = 0
        self.expects_query = False

    @property
    def count(self) -> int:
        return self.latest[-1].number if self.latest else 0

    def state(self) -> ScansState:
        return ScansState(list(self.latest), self.answers)

    def restore(self, state: ScansState) -> None:
        self.latest = deque(state.latest, maxlen=_LISTED_SCANS)
        self.answers = state.answers

    def add(self, scan: ScanStored) -> None:
        if scan.number <= self.count:  # A recording that begins in mid-case repeats the earlier ones.
            return
        self.latest.append(HeldVolume(scan.number, scan.shape))
        self.expects_query |= scan.placed is None

    def next_stored(self, scan: Scan, pipeline: Pipeline) -> ScanStored:
        """A scan as the next one to add, with the poses that its probe has for its time."""
        transforms, statuses = pipeline.poses_at(scan)
        placed = pipeline.placement(scan)
        header = volume_header(scan.volume)
        return ScanStored(
            number=self.count + 1,
            shape=header.shape,
            dtype=header.dtype,
            voxel_to_reference=header.voxel_to_reference,
            time_s=scan.time_s,
            transforms=flattened(transforms),
            statuses=statuses,
            image_valid=scan.image_valid,
            carried=list(scan.transforms),
            placed=None if placed is None else placed.ravel().tolist(),
        )

    def find(self, number: int | None) -> int:
        """This scan's number if it exists, or by default the latest's."""
        if not self.count:
            raise SonostreamError("The server holds no volume; send one with `sonostream replay`.")
        if number and number > self.count:
            raise SonostreamError(f"There is no volume {number}. The server holds volumes 1 to {self.count}.")
        return number or self.count
