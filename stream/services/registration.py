"""The process that registers each of the case's CTs to its probe's frames, again each time that there are more.

Registering takes up to a second, so it runs on a second thread. The first goes on watching new frames for a bump.
"""

import time
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import Array, rigid_only
from sonostream.engine.errors import SonostreamError
from sonostream.engine.registration.bumps import Bump, BumpWatch
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.registration.judgement import Judgement
from sonostream.engine.registration.result import Registration
from sonostream.engine.registration.study import study
from sonostream.engine.registration.surfaces import Surface
from sonostream.engine.registration.target import Target
from sonostream.stream import protocol
from sonostream.stream.control import Control
from sonostream.stream.results import surface_from_wire
from sonostream.stream.services.messages import RegistrationReport
from sonostream.stream.services.processes import Post, run_worker

_POLL_S = 0.08
_REST_S = 0.4  # Between two registrations of one CT.
_PAUSED_FRAMES = 30  # So many more are worth a look, though they add nothing to the volume.
_SAME_BUMP_FRAMES = 15


class FramesCopy(NamedTuple):
    """A copy of one probe's frames. numbers: the server's for each. version: of the volume that they make."""

    probe: str
    epoch: str = ""
    version: int = -1
    numbers: Array = np.empty(0, int)
    frames: FrameSurfaces = FrameSurfaces.of([])

    def updated(self, control: Control) -> "FramesCopy":
        """The copy with the frames that have come since."""
        since = int(self.numbers[-1]) + 1 if len(self.numbers) else 0
        header, numbers, frames = control.surfaces(self.probe, self.epoch, since)
        if header.epoch != self.epoch:
            return FramesCopy(self.probe, header.epoch, header.version, numbers, frames)
        if len(self.numbers) > 1.5 * header.held:  # The server has thinned them out.
            return FramesCopy(self.probe).updated(control)
        if not len(numbers):
            return self._replace(version=header.version)
        return self._replace(
            version=header.version,
            numbers=np.concatenate([self.numbers, numbers]),
            frames=FrameSurfaces.joined([self.frames, frames]),
        )


class _Outcome(NamedTuple):
    """What one registration gave.

    watch: None unless some result is trusted. bump: by the frame's number. is_proven: by more than a better fit.
    """

    report: RegistrationReport
    watch: BumpWatch | None = None
    bump: Bump | None = None
    is_proven: bool = False


class CtFollower:
    """One CT: its registration in progress, and its watch on new frames."""

    def __init__(self, control: Control, bone: str, executor: Executor) -> None:
        self._header, parts = control.request(protocol.GetCt(bone), protocol.CtHeader, patience_s=60)
        surface = Surface.from_rows(surface_from_wire(parts[0]), self._header.plan)
        self._target = executor.submit(Target, surface)
        self._executor = executor
        self._follow(FramesCopy(probe=""))

    def _follow(self, sweep: FramesCopy) -> None:
        """Forgets what came of another volume."""
        self._volume = (sweep.probe, sweep.epoch)
        self._version = -1
        self._frame_count = 0
        self._due_at = 0.0
        self._running: Future[_Outcome] | None = None
        self._watch: BumpWatch | None = None
        self._watched_number = -1
        self._suspected: Bump | None = None

    def step(self, sweep: FramesCopy) -> Iterator[RegistrationReport]:
        """What there is to report, given the frames so far. It does not wait."""
        if (sweep.probe, sweep.epoch) != self._volume:
            self._follow(sweep)
        if self._running and self._running.done():
            yield self._finished(self._running.result())
        if bump := self._watched(sweep):
            self._watch = None
            yield replace(self._empty_report(sweep), version=-1, drift=bump.doubt, drift_frame=bump.frame)
        has_more = sweep.version != self._version or len(sweep.numbers) >= self._frame_count + _PAUSED_FRAMES
        if has_more and not self._running and time.monotonic() >= self._due_at:
            self._version = sweep.version
            self._frame_count = len(sweep.numbers)
            self._running = self._executor.submit(self._register, sweep)

    def _watched(self, sweep: FramesCopy) -> Bump | None:
        if self._watch is None or not len(sweep.numbers) or sweep.numbers[-1] == self._watched_number:
            return None
        since = int(np.searchsorted(sweep.numbers, self._watched_number, side="right"))
        self._watched_number = int(sweep.numbers[-1])
        bump = self._watch.check(sweep.frames, since)
        return bump and Bump(int(sweep.numbers[bump.frame]), bump.size_mm)

    def _finished(self, outcome: _Outcome) -> RegistrationReport:
        """A bump that only a better fit suggests withdraws trust for good once two registrations agree on it."""
        self._running = None
        self._due_at = time.monotonic() + _REST_S
        bump = outcome.bump
        repeats = bump and self._suspected and abs(bump.frame - self._suspected.frame) <= _SAME_BUMP_FRAMES
        self._suspected = bump
        if bump and self._watch and (outcome.is_proven or repeats):
            return replace(outcome.report, drift=bump.doubt, drift_frame=bump.frame)
        self._watch = outcome.watch or self._watch
        return outcome.report

    def _empty_report(self, sweep: FramesCopy) -> RegistrationReport:
        return RegistrationReport(self._header.bone, self._header.ct, sweep.probe, sweep.epoch, sweep.version, None)

    def _register(self, sweep: FramesCopy) -> _Outcome:
        header = self._header
        try:
            start = rigid_only(np.reshape(header.start, (4, 4)), "The starting pose") if header.start else None
            found = study(sweep.frames, self._target.result(), start)
            judgement = Judgement(found, header.plan.target_mm)
            results = judgement.of_each_bone() if header.plan.each_bone else {"": judgement.as_one_piece()}
        except SonostreamError as error:
            return _Outcome(replace(self._empty_report(sweep), problem=str(error)))
        results = {name: _numbered(result, sweep.numbers) for name, result in results.items()}
        if header.plan.each_bone:
            report = replace(self._empty_report(sweep), bones=results)
        else:
            report = replace(self._empty_report(sweep), result=results[""])
        if (bump := found.moved_marker()) and bump.is_certain:
            numbered = bump._replace(frame=int(sweep.numbers[bump.frame]))
            return _Outcome(report, bump=numbered, is_proven=found.bump is not None)
        return _Outcome(report, found.watch() if any(result.trusted for result in results.values()) else None)


def _numbered(result: Registration, numbers: Array) -> Registration:
    """The result, with the frame of a bump counted as the server counts it."""
    if result.checks.moved_at_frame is None:
        return result
    return replace(result, checks=replace(result.checks, moved_at_frame=int(numbers[result.checks.moved_at_frame])))


def main() -> None:
    post: Post[str] = Post(str)
    followers: dict[str, CtFollower] = {}
    sweeps: dict[str, FramesCopy] = {}
    with Control(post.server, timeout_s=60) as control, ThreadPoolExecutor(1) as executor:
        while True:
            status = control.status()
            cts = {live.ct: (name, live.probe) for name, live in status.registrations.items()}
            followers = {ct: follower for ct, follower in followers.items() if ct in cts}
            sweeps = {probe: sweep for probe, sweep in sweeps.items() if probe in status.probes}
            for ct, (name, probe) in cts.items():
                if probe is None or probe not in status.probes:
                    continue
                with suppress(SonostreamError):  # The probe or the CT went between two requests.
                    if ct not in followers:
                        followers[ct] = CtFollower(control, name, executor)
                    sweeps[probe] = sweeps.get(probe, FramesCopy(probe)).updated(control)
                    for report in followers[ct].step(sweeps[probe]):
                        post.report(report)
            time.sleep(_POLL_S)


if __name__ == "__main__":
    run_worker(main)
