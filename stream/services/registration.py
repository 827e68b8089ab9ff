"""The process that registers each of the case's CTs to its volume, again each time that the volume has changed."""

import time
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arrays import rigid_only, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.registration.drift import DriftWatch
from sonostream.engine.registration.register import register
from sonostream.engine.registration.surfaces import Surface
from sonostream.engine.registration.target import Target
from sonostream.engine.volume.ridge import FLOOR
from sonostream.stream import protocol
from sonostream.stream.control import Control
from sonostream.stream.mirror import BrickMirror
from sonostream.stream.results import Update, surface_from_wire
from sonostream.stream.services.messages import RegistrationReport
from sonostream.stream.services.processes import Post, run_worker
from sonostream.stream.status import LiveRegistration
from sonostream.stream.subscriber import Subscriber

_WATCHING_S = 0.5


class BoneFollower:
    """One bone's CT, its copy of the volume, and its watch on new frames."""

    def __init__(self, control: Control, live: LiveRegistration) -> None:
        header, parts = control.request(protocol.GetCt(live.bone), protocol.CtHeader)
        points_and_normals = surface_from_wire(parts[0]).astype(float)
        self.surface = header.ct
        self._bone = live.bone
        self._target = Target(Surface(points_and_normals[:, :3], points_and_normals[:, 3:]))
        self._start = rigid_only(np.reshape(header.start, (4, 4)), "The starting pose") if header.start else None
        self._mirror = BrickMirror(FLOOR)
        self._watch = DriftWatch(self._target)
        self._last_report: RegistrationReport | None = None

    def register(self, control: Control, probe: str) -> RegistrationReport | None:
        """Registers again if the volume has changed."""
        mirror = self._mirror
        epoch = mirror.epoch
        if mirror.pull(control, probe) is None:
            return None
        if mirror.epoch != epoch:
            self._watch = DriftWatch(self._target)
        report = RegistrationReport(self._bone, self.surface, probe, mirror.epoch, mirror.version, result=None)
        try:
            result = register(mirror.channel(), self._target, self._start)
        except SonostreamError as error:
            self._last_report = replace(report, problem=str(error), drift=self._watch.doubt)
        else:
            self._watch.note(result)
            self._last_report = replace(report, result=result, drift=self._watch.doubt)
        return self._last_report

    def watch(self, update: Update) -> RegistrationReport | None:
        """Compares a new frame with the CT. Returns a report as soon as frames have drifted from it."""
        last = self._last_report
        if last is None or last.drift or update.probe != last.probe:
            return None
        if update.fate != "compounded" or update.image_to_reference is None:
            return None
        on_image_plane = np.pad(update.surface_px, ((0, 0), (0, 1)))
        self._watch.add(transform_points(update.image_to_reference, on_image_plane))
        if not self._watch.doubt:
            return None
        self._last_report = replace(last, drift=self._watch.doubt)
        return self._last_report


def main() -> None:
    post: Post[str] = Post(str)
    followers: dict[str, BoneFollower] = {}
    with Control(post.server, timeout_s=60) as control, Subscriber(post.server, patience_s=60) as results:
        while True:
            status = control.status()
            for bone, live in status.registrations.items():
                if bone not in followers or followers[bone].surface != live.ct:
                    followers[bone] = BoneFollower(control, live)
                if live.probe in status.probes:
                    with suppress(SonostreamError):  # The probe went between two requests.
                        if report := followers[bone].register(control, live.probe):
                            post.report(report)
            deadline = time.monotonic() + _WATCHING_S
            while (left_s := deadline - time.monotonic()) > 0 and (update := results.receive(left_s)):
                for follower in followers.values():
                    if report := follower.watch(update):
                        post.report(report)


if __name__ == "__main__":
    run_worker(main)
