"""A case's plan, landmarks and checks, and its tools as they stand against the registered bones.

What is slow to prepare, the bones' search trees and the scanned surface, is made on a thread of its own. Until it is
ready, tools have tips but no figures.
"""

import math
import time
import zlib
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.navigation.anatomy import MarkedBones, RigidPiece, mark_bones, rigid_pieces
from sonostream.engine.navigation.checks import MAX_CHECKS, CheckLog, drift_doubt
from sonostream.engine.navigation.distances import SignedSurface
from sonostream.engine.navigation.figures import Landmark, LandmarkCheck, Markups, Tool, as_point
from sonostream.engine.navigation.guidance import PlacedBones
from sonostream.engine.navigation.tracker import STALE_S, TIP, ToolPose, UntrackedError
from sonostream.stream import protocol
from sonostream.stream.cases.probes import ProbeQueue
from sonostream.stream.cases.registrations import Registrations, distrusted
from sonostream.stream.cases.roster import OPERATOR, Roster
from sonostream.stream.results import surface_from_wire
from sonostream.stream.status import LiveRegistration, NavigationStatus
from sonostream.stream.storage.state import NavigationState

_STYLUS = "Stylus"
_PATIENT_LIFE_S = 0.25
_SCAN_LIFE_S = 1.0


class _Scanned(NamedTuple):
    """A probe's scanned surface: the latest that is ready, and the next. frames: how many had come by then."""

    epoch: str
    frames: int
    begun_at: float
    ready: SignedSurface | None
    coming: "Future[SignedSurface | None]"


class _Sight(NamedTuple):
    """The patient as one probe's tools may be shown against it, or why they may not. basis: what it was made from."""

    basis: object
    made_at: float
    patient: PlacedBones | None
    problem: str = ""


class Navigator:
    """The navigation of one case. Only the server's thread calls it.

    worker_problem: why the registration worker is down, if it is. Nothing watches for a bump meanwhile.
    waits: whether to wait for what is being prepared, as a finished case may.
    last_job: once it is done, so is everything that was being prepared.
    """

    def __init__(self, roster: Roster, registrations: Registrations) -> None:
        self.markups = Markups()
        self.log = CheckLog()
        self.worker_problem = ""
        self.waits = False
        self._roster = roster
        self._registrations = registrations
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="navigation")
        self._pieces: dict[str, list[RigidPiece]] = {}  # It belongs to that thread.
        self._anatomy: tuple[object, Future[MarkedBones]] | None = None
        self.last_job: Future[Any] | None = None
        self._scanned: dict[str, _Scanned] = {}
        self._sights: dict[str, _Sight] = {}

    def state(self) -> NavigationState:
        return NavigationState(self.markups, list(self.log.checks))

    def restore(self, state: NavigationState) -> None:
        self.markups = state.markups
        self.log = CheckLog(state.checks)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def note_change(self) -> None:
        """Something has happened that may bear on trust."""
        self._sights.clear()

    def forget_probe(self, name: str) -> None:
        """The probe starts again, and counts its epochs afresh. No pass may seem to be of one of its new volumes."""
        self.log.checks = [
            replace(check, setup="ended") if check.setup.startswith(f"{name}/") else check for check in self.log.checks
        ]

    def place(self, markups: Markups) -> "Future[MarkedBones]":
        """Finds the bone of each screw and landmark among the CTs that are loaded."""
        cts = [(ct, self._registrations.surfaces[ct.surface]) for ct in self._registrations.cts.values()]

        def place() -> MarkedBones:
            self._pieces = {
                ct.surface: self._pieces.get(ct.surface)
                or rigid_pieces(ct.surface, ct.bone, ct.plan, surface_from_wire(part))
                for ct, part in cts
            }
            return mark_bones([piece for own in self._pieces.values() for piece in own], markups)

        self.last_job = self._thread.submit(place)
        return self.last_job

    @property
    def is_busy(self) -> bool:
        """Whether anything is still being prepared."""
        return self.last_job is not None and not self.last_job.done()

    def anatomy(self) -> "Future[MarkedBones]":
        """The bones, with the case's own screws and landmarks."""
        basis = (tuple(self._registrations.surfaces), replace(self.markups, chosen_screw=None))
        if self._anatomy is None or self._anatomy[0] != basis:
            self._anatomy = basis, self.place(self.markups)
        if self.waits:
            self._anatomy[1].result()
        return self._anatomy[1]

    def status(self) -> NavigationStatus:
        markups = self.markups
        if (markups.screws or markups.landmarks) and self.anatomy().done():
            markups = self.anatomy().result().markups
        landmarks = markups.landmarks
        return NavigationStatus(
            screws=markups.screws,
            chosen_screw=self.markups.chosen_screw,
            landmarks=landmarks,
            tolerance_mm=self.markups.tolerance_mm,
            next_landmark=self.log.next_landmark(landmarks),
            checks=self._standing_checks(self._registrations.status("").values()) if self.log.checks else [],
            doubt=self.log.doubt(landmarks, bones=()),
        )

    def registrations(self) -> dict[str, LiveRegistration]:
        """Each bone's registration, with trust withdrawn wherever the landmarks speak against it."""
        registrations = self._registrations.status(self.worker_problem)
        if not self.log.checks:
            return registrations
        standing = self._standing_checks(registrations.values())
        for bone, live in registrations.items():
            if live.result is None:
                continue
            doubts = [self.log.doubt(self.markups.landmarks, registrations, bone)]
            doubts += [drift_doubt(check, live.result) for check in standing if check.landmark.bone == bone]
            if doubt := next(filter(None, doubts), ""):
                registrations[bone] = replace(live, result=distrusted(live.result, doubt))
        return registrations

    def tools(self, probe: ProbeQueue, now: float) -> dict[str, Tool]:
        """Each of a probe's tools, with the figures that can be vouched for."""
        tools = {}
        for name in probe.tracker.tools():
            try:
                tools[name] = self._located(probe, name, probe.tracker.pose(name, now), now)
            except UntrackedError as error:
                tools[name] = Tool(problem=str(error))
        return tools

    def find_tracker(self, name: str | None) -> ProbeQueue:
        """The named probe, or else the one whose calibrated tools were heard of last. An operator's comes first."""
        calibrated = [probe for probe in self._roster.probes.values() if any(probe.tracker.tools().values())]
        if name is not None or not calibrated:
            return self._roster.find(name)
        recent_at = max(probe.tracker.heard_at for probe in calibrated) - STALE_S
        recent = [probe for probe in calibrated if probe.tracker.heard_at >= recent_at]
        return max(recent, key=lambda probe: (probe.owner == OPERATOR, probe.tracker.heard_at))

    def check(self, request: protocol.CheckLandmark, now: float) -> LandmarkCheck:
        """The error at a landmark, if it can be measured now. It counts once the case has taken it in."""
        if len(self.log.checks) >= MAX_CHECKS:
            raise SonostreamError(f"The case already has its limit of {MAX_CHECKS:,} checks.")
        landmarks = self.anatomy().result().markups.landmarks
        landmark = _named_landmark(landmarks, request.landmark)
        registrations = self._registrations.status(self.worker_problem)
        live = None if landmark.bone is None else registrations[landmark.bone]
        if live is None:
            raise SonostreamError(f"{landmark.name} was not marked on any bone that is registered now.")
        if live.result is None:
            raise SonostreamError(f"{landmark.bone or 'The CT'} is not registered yet. {live.problem}".strip())
        probe = self.find_tracker(request.probe)
        if problem := self._other_reference(probe, live.probe):
            raise SonostreamError(problem)
        tool = _named_tool(probe, request.tool)
        held = probe.tracker.held_tip(tool, now)
        tip_in_ct_mm = transform_points(np.linalg.inv(np.array(live.result.ct_to_reference)), held.tip_mm)
        error_mm = math.dist(tip_in_ct_mm, landmark.position_mm)
        nearest = min(landmarks, key=lambda other: math.dist(tip_in_ct_mm, other.position_mm))
        is_off = error_mm > self.markups.tolerance_mm
        note = ""
        if is_off and nearest != landmark and math.dist(tip_in_ct_mm, nearest.position_mm) < error_mm / 2:
            note = f"The tip is shown at {nearest.name}. If it was on {landmark.name}, the level may be wrong."
        elif not live.result.trusted:
            note = " ".join(["The registration itself is not trusted, so no check passes.", *live.result.doubts[:1]])
        check = LandmarkCheck(
            number=len(self.log.checks) + 1,
            landmark=landmark,
            probe=probe.name,
            tool=tool,
            passed=live.result.trusted and not is_off,
            error_mm=error_mm,
            tolerance_mm=self.markups.tolerance_mm,
            offset_mm=as_point(tip_in_ct_mm - landmark.position_mm),
            tip_mm=as_point(held.tip_mm),
            spread_mm=held.spread_mm,
            trusted=live.result.trusted,
            setup=self._setup(live, probe.name, tool),
            at_s=time.time(),
            note=note,
        )
        return self.log.judged(check, landmarks, registrations)

    def _located(self, probe: ProbeQueue, name: str, pose: ToolPose, now: float) -> Tool:
        bare = Tool(as_point(pose.tip_mm), as_point(pose.direction))
        if other := self._roster.newer_tip_at(probe, f"{name}{TIP}To{name}"):
            return Tool(problem=f"{name} was calibrated again at the probe {other}, but {probe.name} has its old tip.")
        if not self._registrations.cts:
            surface = self._scanned_surface(probe, now)
            distance_mm = float(surface.distances_mm(pose.tip_mm[None])[0]) if surface else math.inf
            return replace(bare, distance_mm=distance_mm) if math.isfinite(distance_mm) else bare
        sight = self._sight(probe, now)
        if sight.patient is None:
            return replace(bare, problem=sight.problem)
        if doubt := self.log.doubt_about_tool(name):
            return replace(bare, problem=doubt)
        return sight.patient.locate(pose)

    def _sight(self, probe: ProbeQueue, now: float) -> _Sight:
        anatomy = self.anatomy()
        basis = (anatomy.done(), self.worker_problem, [other.epoch for other in self._roster.probes.values()])
        sight = self._sights.get(probe.name)
        if sight is None or sight.basis != basis or not 0 <= now - sight.made_at < _PATIENT_LIFE_S:
            try:
                sight = _Sight(basis, now, self._patient(probe, anatomy))
            except SonostreamError as error:
                sight = _Sight(basis, now, None, str(error))
            self._sights[probe.name] = sight
        return sight

    def _patient(self, probe: ProbeQueue, anatomy: "Future[MarkedBones]") -> PlacedBones:
        registered = [live for live in self.registrations().values() if live.result]
        if not registered:
            raise SonostreamError(self.worker_problem or "The CT is not registered yet.")
        usable = [live for live in registered if not self._other_reference(probe, live.probe)]
        if not usable:
            raise SonostreamError(self._other_reference(probe, registered[0].probe))
        results = {live.bone: live.result for live in usable if live.result}
        if not any(result.trusted for result in results.values()):
            doubts = [doubt for result in results.values() for doubt in result.doubts]
            raise SonostreamError(" ".join(["The registration is not trusted.", *doubts[:1]]))
        if not anatomy.done():
            raise SonostreamError("The CT is being prepared.")
        return PlacedBones(anatomy.result(), results, self.markups.chosen_screw, self._registrations.unsegmented())

    def _other_reference(self, probe: ProbeQueue, scanned_by: str | None) -> str:
        """Why a probe's tools cannot be shown against another's scan, or "" if it is a tracker beside that probe."""
        scanner = self._roster.probes.get(scanned_by or "")
        if scanner is probe:
            return ""
        if scanner is None or probe.pipeline.compounded:
            return f"The CT is registered to the probe {scanned_by}, and these tools come with {probe.name}."
        if scanner.origin != probe.origin:
            return f"The tools are {probe.origin} and the scan is {scanner.origin}, and the two never mix."
        if probe.owner not in (OPERATOR, scanner.owner):
            return f"The tools come from another sender than the probe {scanner.name}."
        if probe.config.reference_frame != scanner.config.reference_frame:
            return f"The tools have another reference frame than the probe {scanner.name}."
        return ""

    def _scanned_surface(self, tracker: ProbeQueue, now: float) -> SignedSurface | None:
        probes = [probe for probe in self._roster.probes.values() if probe.pipeline.compounded]
        probe = next((probe for probe in probes if not self._other_reference(tracker, probe.name)), None)
        if probe is None:
            return None
        scanned = self._scanned.get(probe.name)
        if scanned and scanned.epoch != probe.epoch:
            scanned = None
        frames = probe.pipeline.compounded
        is_due = scanned is None or (scanned.coming.done() and not 0 <= now - scanned.begun_at < _SCAN_LIFE_S)
        if scanned is None or (is_due and scanned.frames != frames):
            coming = self.last_job = self._thread.submit(SignedSurface.of_scan, probe.surfaces.batches())
            scanned = _Scanned(probe.epoch, frames, now, scanned.coming.result() if scanned else None, coming)
            self._scanned[probe.name] = scanned
        return scanned.coming.result() if self.waits or scanned.coming.done() else scanned.ready

    def _setup(self, live: LiveRegistration, tracker: str, tool: str) -> str:
        """An id that changes with the sweep, or with the tool's calibration."""
        probes = self._roster.probes
        if live.probe not in probes or tracker not in probes:
            return ""
        tip = [rows for name, rows in probes[tracker].config.transforms.items() if name.startswith(tool + TIP)]
        return f"{live.probe}/{probes[live.probe].pipeline.epoch}/{zlib.crc32(np.array(tip, float).tobytes()):08x}"

    def _standing_checks(self, registrations: Collection[LiveRegistration]) -> list[LandmarkCheck]:
        """Each landmark's latest check. A pass says nothing of a later sweep, calibration or lower limit."""
        standing = []
        for check in self.log.latest(self.markups.landmarks):
            is_current = any(check.setup == self._setup(live, check.probe, check.tool) for live in registrations)
            if check.is_off or (is_current and check.error_mm <= self.markups.tolerance_mm):
                standing.append(check)
        return standing


def _named_landmark(landmarks: Sequence[Landmark], name: str | None) -> Landmark:
    """It is never the nearest one: on the wrong level, the tip would be shown at the neighbour's, and pass."""
    return landmarks[find_name([landmark.name for landmark in landmarks], name, "landmark")]


def _named_tool(probe: ProbeQueue, name: str | None) -> str:
    """By default the stylus, even if it is hidden, and never whichever tool happens to lie in view."""
    tools = probe.tracker.tools()
    if not tools:
        raise SonostreamError("No tool is tracked.")
    calibrated = [tool for tool, route in tools.items() if route]
    if name is None and _STYLUS in (calibrated or tools):
        return _STYLUS
    choices = calibrated if name is None and calibrated else list(tools)
    return choices[find_name(choices, name, "tool")]


def find_name(names: Sequence[str], wanted: str | None, kind: str) -> int:
    """The index of a name, in any case of letters. It may be left out where there is only one."""
    if wanted in names:
        return names.index(wanted)
    matches = [index for index, name in enumerate(names) if wanted is None or name.casefold() == wanted.casefold()]
    if len(matches) == 1:
        return matches[0]
    start = f"Name the {kind}" if wanted is None else f"There is no {kind} {wanted}"
    raise SonostreamError(f"{start}. The case has {', '.join(names) or 'none'}.")
