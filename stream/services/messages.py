"""What the server and its workers say to each other, over their own pipes. None of it is public."""

import msgspec

from sonostream.engine.fetal.findings import Findings
from sonostream.engine.registration.result import Registration


class RegistrationReport(msgspec.Struct, frozen=True):
    """A bone's registration to one version of a volume. drift: why new frames cast doubt on it, if they do."""

    bone: str
    surface: str
    probe: str
    epoch: str
    version: int
    result: Registration | None
    problem: str = ""
    drift: str = ""


class FetalQuery(msgspec.Struct, frozen=True):
    """A query on one of the case's scans."""

    volume: int
    keys: list[str]
    weeks: float | None


class FetalReport(msgspec.Struct, frozen=True):
    """The findings and their pictures, one after another, or why there are none."""

    result: Findings | None
    pictures: bytes = b""
    problem: str = ""
