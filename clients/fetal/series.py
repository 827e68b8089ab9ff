"""Follows one fetus through a series of volumes, in a file or on a server."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from sonostream.clients.fetal.report import ReportSource
from sonostream.engine.fetal.findings import Detection, HeadPose
from sonostream.engine.fetal.following import Follower
from sonostream.engine.volume.dense import Volume
from sonostream.stream.control import Control
from sonostream.stream.protocol import Status

if TYPE_CHECKING:
    from sonostream.engine.fetal.model import FetalModel

_POLL_S = 0.05


class VolumeSeries:
    """Volumes of one fetus. Each query starts from the answer before it.

    Every answer is that volume's own, with the series' values so far in `followed`.

    numbers: the server's numbers of the volumes that it has measured.
    best_index: which of the volumes shows the most, counted from 0. It is the one to export.
    """

    def __init__(
        self, keywords: Sequence[str] = (), weeks: float | None = None, model: "FetalModel | None" = None
    ) -> None:
        self.numbers: list[int] = []
        self.best_index = 0
        self._keywords = keywords
        self._weeks = weeks
        self._follower = Follower(keywords, weeks, model)
        self._count = 0
        self._best_score = -math.inf
        self._best_volume: Volume | None = None
        self._best_head: HeadPose | None = None

    def measure(self, volume: Volume) -> Detection:
        """Query one more volume, in this process."""
        detection = self._follower.add_volume(volume)
        if self._count_in(detection):
            self._best_volume = volume
        return detection

    def measure_held(self, control: Control, number: int) -> Detection:
        """Query one more of a server's volumes."""
        _, detection = control.detect(self._keywords, self._weeks, number, follow=bool(self.numbers))
        if _score(detection) > self._best_score:
            self._best_volume = control.held_volume(number)  # Once the case has ended, it could not be fetched.
        self._count_in(detection)
        self.numbers.append(number)
        return self._follower.add(detection)

    def best(self) -> Detection:
        """Each anatomy's best view, with the series' values."""
        return self._follower.best()

    def source(self, name: str) -> ReportSource:
        """The series as a report's source. It must have a volume."""
        assert self._best_volume is not None
        return ReportSource.of_volume(name, self._best_volume, self._best_head, self._count)

    def _count_in(self, detection: Detection) -> bool:
        """Count one more volume, and return whether it is the best so far."""
        is_best = _score(detection) > self._best_score
        if is_best:
            self.best_index = self._count
            self._best_score = _score(detection)
            self._best_head = detection.result.head_pose
        self._count += 1
        return is_best


def _score(detection: Detection) -> float:
    """How well one volume shows what was asked."""
    if detection.result.head_pose is None:
        return -1.0
    found = [finding for finding in detection.result.findings.values() if finding.found]
    return sum(finding.probability + (finding.view_quality or 0) for finding in found)


def arriving_volumes(control: Control, first: int | None, wait_s: float) -> Iterator[int]:
    """The number of each volume of the case from `first` on, by default from the next to arrive.

    It ends when none has come for `wait_s`, or when the case does.
    """
    status = control.status()
    case_id = status.case.id
    number = first or _latest_number(status) + 1
    deadline = time.monotonic() + wait_s
    while True:
        status = control.status()
        if status.case.id != case_id:
            return
        if number <= _latest_number(status):
            yield number
            number += 1
            deadline = time.monotonic() + wait_s
        elif time.monotonic() < deadline:
            time.sleep(_POLL_S)
        else:
            return


def _latest_number(status: Status) -> int:
    return status.volumes[-1].number if status.volumes else 0
