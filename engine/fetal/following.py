"""Follows a series of volumes or pictures of one fetus, and reports each value from its best views."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median, stdev
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.findings import Detection, Finding, Findings, Followed, FollowedValue, Measurement, Side
from sonostream.engine.fetal.growth import centile, z_score
from sonostream.engine.fetal.measurements import measurements_of
from sonostream.engine.volume.dense import Volume

if TYPE_CHECKING:
    from sonostream.engine.fetal.model import FetalModel

BEST_VIEWS = 5
_LEAST_SHARE_OF_BEST = 0.6  # A view whose quality is under this share of the best one's does not count.


class _Reading(NamedTuple):
    """One measurement, in the view with this number."""

    number: int
    quality: float
    measurement: Measurement


@dataclass
class _Tally:
    """The best readings of one value, best first, and how many there have been."""

    best: list[_Reading] = field(default_factory=list)
    count: int = 0

    def add(self, reading: _Reading) -> None:
        self.count += 1
        ranked = sorted([*self.best, reading], key=lambda one: _rank(one.quality, one.measurement.uncertainty_mm))
        least_quality = _LEAST_SHARE_OF_BEST * ranked[0].quality
        self.best = [one for one in ranked[:BEST_VIEWS] if one.quality >= least_quality]


class Follower:
    """Answers one query on each of a series. Its memory does not grow with their number.

    Example:
        follower = Follower(["head", "cerebellum"], weeks=22)
        for volume in volumes:
            latest = follower.add_volume(volume)
        values = follower.best().result.followed.values
    """

    def __init__(
        self, keywords: Iterable[str] | str = (), weeks: float | None = None, model: "FetalModel | None" = None
    ) -> None:
        self._keywords = keywords if isinstance(keywords, str) else tuple(keywords)
        self._weeks = weeks
        self._model = model
        self._count = 0
        self._with_head = 0
        self._last_with_head: Findings | None = None
        self._tallies: dict[tuple[str, str, Side | None], _Tally] = {}
        self._best: dict[str, Detection] = {}

    def add_volume(self, volume: Volume) -> Detection:
        """The answer for the next volume. The search starts from the last answer that had a head."""
        from sonostream.engine.fetal.detect import detect

        return self.add(detect(volume, self._keywords, self._weeks, self._model, start=self._last_with_head))

    def add_picture(self, pixels: Array, pixel_mm: float) -> Detection:
        """The answer for the next frame of a cine."""
        from sonostream.engine.fetal.detect import measure_plane

        return self.add(measure_plane(pixels, pixel_mm, self._keywords, self._weeks))

    def add(self, detection: Detection) -> Detection:
        """Take in the next answer, wherever it was made. Returns it with the summary so far as its `followed`."""
        result = detection.result
        for key, finding in result.findings.items():
            for side in finding.sides or [finding]:
                for measurement in measurements_of(key, side):
                    tally = self._tallies.setdefault((key, measurement.name, side.side), _Tally())
                    tally.add(_Reading(self._count, _quality(side), measurement))
            if key not in self._best or _finding_rank(finding) < _finding_rank(self._best[key].result.findings[key]):
                self._best[key] = detection
        self._count += 1
        if result.head_pose or any(finding.found for finding in result.findings.values()):
            self._with_head += 1
            self._last_with_head = result
        return Detection(replace(result, followed=self._summary()), detection.pictures)

    def best(self) -> Detection:
        """Each anatomy's best view so far, with the summary. The head's pose is that in the first one's view."""
        if not self._best:
            raise SonostreamError("The series is empty.")
        findings = {key: detection.result.findings[key] for key, detection in self._best.items()}
        pictures = {key: detection.pictures[key] for key, detection in self._best.items() if key in detection.pictures}
        first = next(iter(self._best.values())).result
        return Detection(replace(first, findings=findings, followed=self._summary()), pictures)

    def _summary(self) -> Followed:
        values = tuple(self._value(key, name, side, tally) for (key, name, side), tally in self._tallies.items())
        return Followed(count=self._count, with_head=self._with_head, values=values)

    def _value(self, key: str, name: str, side: Side | None, tally: _Tally) -> FollowedValue:
        values_mm = [reading.measurement.value_mm for reading in tally.best]
        value_mm = round(median(values_mm), 2)
        spread_mm = round(stdev(values_mm), 2) if len(values_mm) > 1 else None
        own_mm = median(reading.measurement.uncertainty_mm or 0 for reading in tally.best)
        return FollowedValue(
            key=key,
            name=name,
            side=side,
            value_mm=value_mm,
            spread_mm=spread_mm,
            uncertainty_mm=round(max(own_mm, spread_mm or 0), 2),
            centile=centile(name, self._weeks, value_mm),
            z_score=z_score(name, self._weeks, value_mm),
            best=tuple(reading.number for reading in tally.best),
            measured=tally.count,
        )


def _quality(finding: Finding) -> float:
    if finding.view_quality is None:
        return finding.probability
    return finding.probability * finding.view_quality


def _rank(quality: float, uncertainty_mm: float | None) -> tuple[float, float]:
    """Lower is better. Among views that are about as good, the sharper edges win."""
    return -round(quality, 1), uncertainty_mm or 0


def _finding_rank(finding: Finding) -> tuple[float, ...]:
    lacks = (finding.value_mm is None, finding.presence != "seen", not finding.found)
    return *lacks, *_rank(_quality(finding), finding.uncertainty_mm)
