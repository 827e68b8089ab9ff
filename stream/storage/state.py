"""A case's state, in the one form that serves both its periodic save and the start of a mid-case recording.

Stored states must open in every later release, so these structs only ever gain fields, each with a default.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.navigation.figures import LandmarkCheck, Markups
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.stream.protocol import Fate
from sonostream.stream.recording.records import CtImageLoaded, CtLoaded, Registered, TrustWithdrawn
from sonostream.stream.status import HeldVolume, Origin

FORMAT = 1


class CaseInfo(msgspec.Struct, frozen=True):
    """What a case is, and what it needs in order to be resumed.

    model: the bone model's name. model_source: what loads it. model_digest: the SHA-256 of its weights.
    configs: by probe, for senders that send no configuration. The one under "" serves every other probe.
    """

    id: str
    name: str
    model: str
    model_source: str
    model_digest: str
    configs: dict[str, Config] = {}


class NumberedSurfaces(msgspec.Struct, frozen=True):
    """Some frames' bone points. numbers: (frames,) int64, ascending."""

    numbers: Array
    surfaces: FrameSurfaces

    @classmethod
    def joined(cls, batches: Sequence["NumberedSurfaces"]) -> "NumberedSurfaces":
        """Several batches as one."""
        numbers = np.concatenate([np.empty(0, np.int64), *(batch.numbers for batch in batches)])
        return cls(numbers, FrameSurfaces.joined([batch.surfaces for batch in batches]))

    def where(self, chosen: Array) -> "NumberedSurfaces":
        """The frames that a mask picks."""
        return NumberedSurfaces(self.numbers[chosen], self.surfaces.where(chosen))


class SurfacesState(msgspec.Struct, frozen=True):
    """A probe's kept frames: the files that hold the earlier ones, and the rest."""

    files: list[str]
    tail: NumberedSurfaces
    next_number: int


class ProbeState(msgspec.Struct, frozen=True):
    """One probe, but for its volume's pages.

    owner: who may feed it, besides operators.
    pipeline: a packed `PipelineState`.
    used: whether anything was ever sent to it.
    thumbnail: a small copy of a live probe's last image, so that the next case can refuse it.
    tip_calibrations: those that came with its poses.
    doubt: why its senders said that no registration to it may be trusted, if they did.
    """

    origin: Origin
    owner: str
    pipeline: bytes
    volume_version: int
    page_count: int
    used: bool
    surfaces: SurfacesState
    thumbnail: Array | None = None
    tip_calibrations: dict[str, list[float]] = {}
    doubt: str = ""


class SenderState(msgspec.Struct, frozen=True):
    """What is remembered of one sender.

    consumed_seq: the state takes in every message up to this one.
    fates: the latest of those messages' fates.
    ahead: the fates of later poses that overtook a waiting frame. The state takes them in too.
    """

    probe: str
    owner: str
    consumed_seq: int
    fates: list[Fate]
    ahead: list[Fate]


class RegistrationsState(msgspec.Struct, frozen=True):
    """The CTs in the order of loading, but for their surfaces, and what came of them."""

    cts: list[CtLoaded] = []
    results: list[Registered] = []
    withdrawals: list[TrustWithdrawn] = []
    locked: list[str] = []  # The ids of the CTs whose result is not replaced.
    images: list[CtImageLoaded] = []


class NavigationState(msgspec.Struct, frozen=True):
    """The plan, the landmarks and every check of them."""

    markups: Markups = Markups()
    checks: list[LandmarkCheck] = []


class Recalibration(msgspec.Struct, frozen=True):
    """The configuration that a probe's senders brought, and the one that an operator has put in its place."""

    sent: Config
    current: Config


class ScansState(msgspec.Struct, frozen=True):
    """The latest 3-D scans, and how many queries were answered. Each scan and each answer is a file of its own."""

    latest: list[HeldVolume] = []
    answers: int = 0

    @property
    def count(self) -> int:
        return self.latest[-1].number if self.latest else 0


class CaseState(msgspec.Struct, frozen=True):
    """A whole case, but for its large arrays.

    paused_probes: live probes that were paused when the case began, and have not joined it yet.
    notes: what was found on resuming.
    """

    format: int
    info: CaseInfo
    probes: dict[str, ProbeState]
    senders: dict[str, SenderState]
    registrations: RegistrationsState
    scans: ScansState
    paused_probes: list[str] = []
    notes: list[str] = []
    navigation: NavigationState = NavigationState()
    recalibrations: dict[str, Recalibration] = {}
