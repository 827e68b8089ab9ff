"""What the server and its workers say to each other, over their own pipes. None of it is public."""

import msgspec

from sonostream.engine.fetal.findings import Findings
from sonostream.engine.registration.result import Registration
from sonostream.stream.protocol import ChosenPlane


class RegistrationReport(msgspec.Struct, frozen=True):
    """A bone's registration to one version of a volume.

    version: -1 if it reports only a drift.
    bones: where each bone has its own pose, the result of each.
    drift, drift_frame: why new frames cast doubt on it, if they do, and the number of the first such frame.
    """

    bone: str
    surface: str
    probe: str
    epoch: str
    version: int
    result: Registration | None
    problem: str = ""
    bones: dict[str, Registration] = {}
    drift: str = ""
    drift_frame: int | None = None


class FetalQuery(msgspec.Struct, frozen=True):
    """A query on one of the case's scans."""

    volume: int
    keys: list[str]
    weeks: float | None
    follow: bool = False
    plane: ChosenPlane | None = None


class FetalReport(msgspec.Struct, frozen=True):
    """The findings and their pictures, one after another, or why there are none."""

    result: Findings | None
    pictures: bytes = b""
    problem: str = ""
