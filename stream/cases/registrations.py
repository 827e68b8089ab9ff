"""A case's CTs, each bone's latest registration, and any withdrawal of trust."""

import uuid

import msgspec
import numpy as np

from sonostream.engine.arrays import rigid_only
from sonostream.engine.errors import SonostreamError
from sonostream.stream import protocol
from sonostream.stream.cases.probes import ProbeQueue
from sonostream.stream.cases.roster import Roster
from sonostream.stream.protocol import Part
from sonostream.stream.recording.records import CtLoaded, Registered, TrustWithdrawn
from sonostream.stream.results import surface_from_wire
from sonostream.stream.status import LiveRegistration
from sonostream.stream.storage.state import RegistrationsState

_FEWEST_POINTS = 100
_MOST_POINTS = 1_000_000
_FARTHEST_MM = 1e5
_MOST_BONES = 32


def surface_file(ct: CtLoaded) -> str:
    """The name of the file, in the case's folder, that holds a CT's surface."""
    return f"ct-{ct.surface}.bin"


class Registrations:
    """Everything that is keyed by bone. A result counts only while the volume that it came from exists.

    cts: in the order of loading.
    surfaces: by their id, as they came on the wire.
    """

    def __init__(self, roster: Roster) -> None:
        self.cts: dict[str, CtLoaded] = {}
        self.surfaces: dict[str, Part] = {}
        self._roster = roster
        self._results: dict[str, Registered] = {}
        self._withdrawals: dict[str, TrustWithdrawn] = {}
        self._locked: set[str] = set()

    def state(self) -> RegistrationsState:
        return RegistrationsState(
            cts=list(self.cts.values()),
            results=list(self._results.values()),
            withdrawals=list(self._withdrawals.values()),
            locked=sorted(self._locked),
        )

    def restore(self, state: RegistrationsState) -> None:
        """Takes back the state. The CTs must have been loaded again first; a result without its CT is left out."""
        for result in state.results:
            self.note_result(result)
        for withdrawal in state.withdrawals:
            self.note_withdrawal(withdrawal)
        self._locked = set(state.locked)

    def check(self, request: protocol.LoadCt, part: Part) -> CtLoaded:
        """The event for a request to load a CT, if it can be granted."""
        surface = surface_from_wire(part)
        if not (_FEWEST_POINTS <= len(surface) <= _MOST_POINTS and np.abs(surface).max() < _FARTHEST_MM):
            raise SonostreamError(
                f"A CT surface has {_FEWEST_POINTS} to {_MOST_POINTS:,} finite points, in millimetres."
            )
        if request.start:
            rigid_only(np.reshape(request.start, (4, 4)), "The starting pose")
        if request.bone not in self.cts and len(self.cts) >= _MOST_BONES:
            raise SonostreamError(f"The case already has its limit of {_MOST_BONES} bones.")
        return CtLoaded(request.start, request.probe, request.bone, surface=uuid.uuid4().hex[:12], plan=request.plan)

    def load(self, ct: CtLoaded, surface: Part) -> None:
        if replaced := self.cts.pop(ct.bone, None):
            del self.surfaces[replaced.surface]
        self._results.pop(ct.bone, None)
        self.cts[ct.bone] = ct
        self.surfaces[ct.surface] = surface

    def note_result(self, result: Registered) -> None:
        if result.bone in self.cts and self.cts[result.bone].surface == result.surface:
            self._results[result.bone] = result

    def note_withdrawal(self, withdrawal: TrustWithdrawn) -> None:
        self._withdrawals[withdrawal.probe] = withdrawal

    def check_lock(self, locked: bool) -> None:
        """Refuses to lock where there is no trusted result."""
        if locked and not any(live.result and live.result.trusted for live in self.status("").values()):
            raise SonostreamError("There is no trusted registration to lock.")

    def note_lock(self, locked: bool) -> None:
        self._locked = {ct.surface for ct in self.cts.values()} if locked else set()

    def bump_frame(self, probe: ProbeQueue) -> int:
        """The number of the first frame after the reference marker was bumped."""
        frame = self._withdrawals[probe.name].frame if self.doubt_about(probe) else None
        if frame is None:
            raise SonostreamError("No bump of the reference marker is known, so there are no frames since it.")
        return frame

    def forget_probe(self, name: str) -> None:
        """The probe starts again, and counts its epochs afresh."""
        self._withdrawals.pop(name, None)
        self._results = {bone: result for bone, result in self._results.items() if result.probe != name}

    def find(self, bone: str | None) -> CtLoaded:
        """This bone's CT, or the one that was loaded last."""
        if not self.cts:
            raise SonostreamError("The server has no CT.")
        if bone is None:
            return list(self.cts.values())[-1]
        if bone not in self.cts:
            raise SonostreamError(f"The server has no CT of the bone {bone}.")
        return self.cts[bone]

    def probe_of(self, ct: CtLoaded) -> ProbeQueue:
        """The probe whose volume a CT is registered to. Once it has one, no other probe's frames change that."""
        if result := self._standing_result(ct):
            return self._roster.probes[result.probe]
        return self._roster.find(ct.probe)

    def unclaimed(self) -> list[Registered]:
        """An empty result for each CT that has none, and now has a volume to register to."""
        claims = []
        for ct in self.cts.values():
            if self._standing_result(ct):
                continue
            try:
                probe = self._roster.find(ct.probe)
            except SonostreamError:
                continue
            if probe.pipeline.compounded:
                claims.append(
                    Registered(ct.bone, ct.surface, probe.name, probe.pipeline.epoch, version=-1, result=None)
                )
        return claims

    def doubt_about(self, probe: ProbeQueue) -> str:
        """Why trust in any registration to this volume was withdrawn, if it was."""
        withdrawal = self._withdrawals.get(probe.name)
        if withdrawal and withdrawal.epoch == probe.pipeline.epoch:
            return withdrawal.doubt
        return ""

    def status(self, worker_problem: str) -> dict[str, LiveRegistration]:
        """Each bone's registration. While the worker is down nothing watches for a bump, so none is shown."""
        return {bone: self._live(ct, worker_problem) for bone, ct in self.cts.items()}

    def _standing_result(self, ct: CtLoaded) -> Registered | None:
        result = self._results.get(ct.bone)
        probe = self._roster.probes.get(result.probe) if result else None
        if result and probe and probe.pipeline.epoch == result.epoch:
            return result
        return None

    def _live(self, ct: CtLoaded, worker_problem: str) -> LiveRegistration:
        pending = LiveRegistration(ct.probe, None, worker_problem, current=False, ct=ct.surface, bone=ct.bone)
        try:
            probe = self.probe_of(ct)
        except SonostreamError as error:
            return msgspec.structs.replace(pending, problem=str(error))
        registered = self._standing_result(ct)
        if registered is None or worker_problem:
            return msgspec.structs.replace(pending, probe=probe.name)
        result = registered.result
        if result and (doubt := self.doubt_about(probe)):
            result = msgspec.structs.replace(result, trusted=False, doubts=[doubt, *result.doubts])
        current = registered.version == probe.pipeline.volume.version
        return LiveRegistration(probe.name, result, registered.problem, current, ct=ct.surface, bone=ct.bone)
