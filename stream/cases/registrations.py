"""A case's CTs, each bone's latest registration, and any withdrawal of trust."""

import time
import uuid
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import rigid_only, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.registration.plan import CtPlan
from sonostream.engine.registration.result import Registration
from sonostream.engine.volume.dense import Volume
from sonostream.stream import protocol
from sonostream.stream.cases.probes import ProbeQueue
from sonostream.stream.cases.roster import OPERATOR, Roster
from sonostream.stream.parts import Part
from sonostream.stream.recording.records import CtImageLoaded, CtLoaded, Registered, TrustWithdrawn
from sonostream.stream.results import ct_image_from_wire, surface_from_wire
from sonostream.stream.status import LiveRegistration
from sonostream.stream.storage.state import RegistrationsState

_FEWEST_POINTS = 100
_MOST_POINTS = 1_000_000
_FARTHEST_MM = 1e5
_MOST_BONES = 32
_MOST_IMAGE_BYTES = 192 << 20  # A recording that starts must be able to take them all at once.
_MOST_PARTS = 512
_LONGEST_NAME = 200
_CONTRADICTION_MM = 10.0


def surface_file(ct: CtLoaded) -> str:
    """The name of the file, in the case's folder, that holds a CT's surface."""
    return f"ct-{ct.surface}.bin"


def image_file(image: CtImageLoaded) -> str:
    """The name of the file, in the case's folder, that holds a CT's picture."""
    return f"ct-image-{image.id}.bin"


def distrusted(result: Registration, doubt: str) -> Registration:
    """A result with this doubt first, in place of any other of its kind."""
    others = [other for other in result.doubts if other.partition(":")[0] != doubt.partition(":")[0]]
    return replace(result, trusted=False, doubts=[doubt, *others])


class HeldImage(NamedTuple):
    """A CT's picture, as it came on the wire."""

    loaded: CtImageLoaded
    voxels: Part

    def volume(self) -> Volume:
        return ct_image_from_wire(self.loaded.image, self.voxels)


class Registrations:
    """Everything that is keyed by bone. A result counts only while the volume that it came from exists.

    cts: in the order of loading.
    surfaces: by their id, as they came on the wire.
    images: by the same id, for the CTs that have one.
    wall_clock: what a result's age is counted to.
    """

    def __init__(self, roster: Roster) -> None:
        self.cts: dict[str, CtLoaded] = {}
        self.surfaces: dict[str, Part] = {}
        self.images: dict[str, HeldImage] = {}
        self.wall_clock: Callable[[], float] = time.time
        self._roster = roster
        self._results: dict[str, Registered] = {}
        self._withdrawals: dict[str, TrustWithdrawn] = {}
        self._locked: set[str] = set()
        self._since_lock: dict[str, Registered] = {}

    def state(self) -> RegistrationsState:
        return RegistrationsState(
            cts=list(self.cts.values()),
            results=list(self._results.values()),
            withdrawals=list(self._withdrawals.values()),
            locked=sorted(self._locked),
            images=[image.loaded for image in self.images.values()],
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
        _check_plan(request.plan, len(surface))
        if request.start:
            rigid_only(np.reshape(request.start, (4, 4)), "The starting pose")
        if request.bone not in self.cts and len(self.cts) >= _MOST_BONES:
            raise SonostreamError(f"The case already has its limit of {_MOST_BONES} bones.")
        ct = CtLoaded(request.start, request.probe, request.bone, surface=uuid.uuid4().hex[:12], plan=request.plan)
        taken = {name for other in self.cts.values() if other.bone != ct.bone for name in _names(other)}
        if clashes := taken.intersection(_names(ct)):
            raise SonostreamError(f"Another of the case's CTs already has a bone named {min(clashes)}.")
        return ct

    def load(self, ct: CtLoaded, surface: Part) -> None:
        if replaced := self.cts.pop(ct.bone, None):
            del self.surfaces[replaced.surface]
            self.images.pop(replaced.surface, None)
            self._locked.discard(replaced.surface)
        self._since_lock.pop(ct.bone, None)
        self._results.pop(ct.bone, None)
        self.cts[ct.bone] = ct
        self.surfaces[ct.surface] = surface

    def check_image(self, request: protocol.LoadCtImage, part: Part) -> CtImageLoaded:
        """The event for a request to give a CT its picture, if it can be granted."""
        ct = self.find(request.bone)
        ct_image_from_wire(request.image, part)
        others = [image for surface, image in self.images.items() if surface != ct.surface]
        if len(part) + sum(len(image.voxels) for image in others) > _MOST_IMAGE_BYTES:
            raise SonostreamError(f"The pictures of a case's CTs take at most {_MOST_IMAGE_BYTES >> 20} MiB in all.")
        return CtImageLoaded(ct.surface, uuid.uuid4().hex[:12], request.image)

    def load_image(self, image: CtImageLoaded, voxels: Part) -> None:
        if image.surface in self.surfaces:
            self.images[image.surface] = HeldImage(image, voxels)

    def unsegmented(self) -> dict[str, Volume]:
        """The pictures of the CTs that name no bones, by their ids."""
        unnamed = [ct.surface for ct in self.cts.values() if not any(run.name for run in ct.plan.bones)]
        return {surface: self.images[surface].volume() for surface in unnamed if surface in self.images}

    def note_result(self, result: Registered) -> None:
        """Takes a new result into use. A locked one stays, and the new one can only cast doubt on it."""
        ct = self.cts.get(result.bone)
        if ct is None or ct.surface != result.surface:
            return
        if self._is_locked(ct):
            self._since_lock[ct.bone] = result
        else:
            self._locked.discard(ct.surface)  # The volume that it was locked to is gone.
            self._since_lock.pop(ct.bone, None)
            self._results[ct.bone] = result

    def note_withdrawal(self, withdrawal: TrustWithdrawn) -> None:
        self._withdrawals[withdrawal.probe] = withdrawal

    def note_lock(self, locked: bool) -> None:
        """Locks each CT that has a trusted result, or unlocks all and takes their latest results into use."""
        if locked:
            self._locked |= {live.ct for live in self.status("").values() if live.result and live.result.trusted}
            return
        self._locked = set()
        for result in list(self._since_lock.values()):
            self.note_result(result)

    def bump_frame(self, probe: ProbeQueue) -> int:
        """The number of the first frame after the reference marker was last bumped."""
        frames = [self._withdrawals[probe.name].frame] if self.doubt_about(probe) else []
        for registered in (*self._results.values(), *self._since_lock.values()):
            if (registered.probe, registered.epoch) == (probe.name, probe.pipeline.epoch):
                frames += [result.checks.moved_at_frame for result in _by_name(registered).values()]
        known = [frame for frame in frames if frame is not None]
        if not known:
            raise SonostreamError("No bump of the reference marker is known, so there are no frames since it.")
        return max(known)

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
        for ct in self.cts.values():
            if bone == ct.bone or bone in _names(ct):
                return ct
        raise SonostreamError(f"The server has no CT of the bone {bone}.")

    def probe_of(self, ct: CtLoaded) -> ProbeQueue:
        """The probe whose volume a CT is registered to. It keeps that probe through a reset."""
        result = self._results.get(ct.bone)
        probe = self._roster.probes.get(result.probe) if result else None
        if probe is None:
            return self._roster.find(ct.probe)
        if ct.probe is None:
            for other in self._roster.probes.values():
                if other.pipeline.compounded and _takes_over(other, probe):
                    return other
        return probe

    def unclaimed(self) -> list[Registered]:
        """An empty result for each CT that has none, and now has a volume to register to."""
        claims = []
        for ct in self.cts.values():
            if self._standing_result(ct):
                continue
            try:
                probe = self.probe_of(ct)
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
        """Each bone's registration, leaving the landmarks aside: `Navigator.registrations` adds what they say.

        While the worker is down nothing watches for a bump, so none is shown.
        """
        return {name: self._live(ct, name, worker_problem) for ct in self.cts.values() for name in _names(ct)}

    def _standing_result(self, ct: CtLoaded) -> Registered | None:
        result = self._results.get(ct.bone)
        if result is None or result.probe not in self._roster.probes:
            return None
        probe = self.probe_of(ct)
        return result if (probe.name, probe.pipeline.epoch) == (result.probe, result.epoch) else None

    def _is_locked(self, ct: CtLoaded) -> bool:
        return ct.surface in self._locked and self._standing_result(ct) is not None

    def _live(self, ct: CtLoaded, name: str, worker_problem: str) -> LiveRegistration:
        pending = LiveRegistration(ct.probe, None, worker_problem, current=False, ct=ct.surface, bone=name)
        if ct.surface in self.images:
            pending = replace(pending, image=self.images[ct.surface].loaded.id)
        try:
            probe = self.probe_of(ct)
        except SonostreamError as error:
            return replace(pending, problem=str(error))
        registered = self._standing_result(ct)
        if registered is None or worker_problem:
            return replace(pending, probe=probe.name)
        result = _by_name(registered).get(name)
        if result and (doubt := probe.doubt or self.doubt_about(probe) or self._contradiction(ct, name, result)):
            result = distrusted(result, doubt)
        return replace(
            pending,
            probe=probe.name,
            result=result,
            problem=registered.problem,
            current=registered.version == probe.pipeline.volume.version,
            age_s=round(max(self.wall_clock() - registered.at_s, 0.0), 1) if result and registered.at_s else None,
            locked=self._is_locked(ct),
        )

    def _contradiction(self, ct: CtLoaded, name: str, locked: Registration) -> str:
        """Why later frames show a locked result to be wrong, if they do. That they fit poorly is not enough."""
        later = _by_name(self._since_lock[ct.bone]).get(name) if ct.bone in self._since_lock else None
        if later is None:
            return ""
        checks = later.checks
        if checks.moved_at_frame is not None or checks.image_scale or checks.ct_scale:
            return later.doubts[0]
        if not later.trusted:
            return ""
        difference = np.subtract(later.ct_to_reference, locked.ct_to_reference)
        points = self._some_points(ct, name)
        apart_mm = np.linalg.norm(transform_points(difference, points), axis=1).mean()
        if apart_mm > _CONTRADICTION_MM:
            return f"Later frames put the bone {apart_mm:.0f} mm from the locked registration. Unlock it."
        return ""

    def _some_points(self, ct: CtLoaded, name: str) -> np.ndarray:
        rows = surface_from_wire(self.surfaces[ct.surface])
        rows = rows[ct.plan.rows_of(name, len(rows))]
        return rows[:: len(rows) // 50 + 1, :3]


def _names(ct: CtLoaded) -> list[str]:
    """What a CT's results are called in the status."""
    return [run.name for run in ct.plan.bones] if ct.plan.each_bone else [ct.bone]


def _by_name(registered: Registered) -> dict[str, Registration]:
    return {registered.bone: registered.result} if registered.result else registered.bones


def _takes_over(other: ProbeQueue, probe: ProbeQueue) -> bool:
    """Whether a CT leaves its probe for another: a guest's for an operator's, or a spent replay for a live one."""
    if other.owner == OPERATOR and probe.owner not in ("", OPERATOR):
        return True
    is_spent = probe.origin == "replay" and not probe.pipeline.compounded
    return is_spent and other.origin == "live" and other.owner == probe.owner


def _check_plan(plan: CtPlan, point_count: int) -> None:
    runs = [*plan.bones, *plan.rest]
    picked_count = point_count - plan.rest_count
    if len(runs) > _MOST_PARTS or any(run.count < 1 or len(run.name) > _LONGEST_NAME for run in runs):
        raise SonostreamError(
            f"A CT has at most {_MOST_PARTS} bones, each with some points and at most {_LONGEST_NAME} letters of name."
        )
    if picked_count < _FEWEST_POINTS or (plan.bones and sum(run.count for run in plan.bones) != picked_count):
        raise SonostreamError("The counts of the CT's bones do not add up to its points.")
    if len({run.name for run in runs}) < len(runs):
        raise SonostreamError("Two of the CT's bones have the same name.")
    if plan.each_bone and not (plan.bones and all(run.name for run in plan.bones)):
        raise SonostreamError("The CT does not name its bones, so they cannot each have a pose.")
    if plan.target_mm and not np.abs(plan.target_mm).max() < _FARTHEST_MM:
        raise SonostreamError("The target is a point of the CT, in millimetres.")
