"""The process that registers a live volume, again each time that it has changed."""

import time
from contextlib import suppress

import numpy as np

from sonostream.engine.arrays import rigid_only, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.registration.drift import DriftWatch
from sonostream.engine.registration.register import register
from sonostream.engine.registration.surfaces import Surface
from sonostream.engine.registration.target import Target
from sonostream.engine.volume.dense import assemble
from sonostream.engine.volume.ridge import FLOOR
from sonostream.stream import protocol
from sonostream.stream.control import Control
from sonostream.stream.mirror import BrickMirror
from sonostream.stream.server.workers import become_worker
from sonostream.stream.subscriber import Subscriber


def main() -> None:
    token, server = become_worker()
    with Control(server, timeout_s=30) as control, Subscriber(server) as results:
        header, parts = control.request(protocol.GetCt(), protocol.CtHeader)
        surface = protocol.array_from(parts[0], (len(parts[0]) // 24, 6), "float32").astype(float)
        target, mirror = Target(Surface(surface[:, :3], surface[:, 3:])), BrickMirror(FLOOR)
        start = rigid_only(np.reshape(header.start, (4, 4)), "The starting pose") if header.start else None
        watch, epoch = DriftWatch(target), ""
        while True:
            with suppress(SonostreamError):  # There is no probe yet. The server's status says so.
                if mirror.pull(control, header.probe) is not None:
                    if mirror.epoch != epoch:
                        watch, epoch = DriftWatch(target), mirror.epoch
                    try:
                        result, problem = (
                            watch.judged(register(assemble([mirror.bricks()], mirror.spacing_mm), target, start)),
                            "",
                        )
                    except SonostreamError as error:
                        result, problem = None, str(error) if mirror.values else "The volume shows no bone."
                    post = protocol.PostRegistration(token, mirror.epoch, mirror.version, result, problem)
                    control.request(post, protocol.Done)
            deadline = time.monotonic() + 0.5
            while (left_s := deadline - time.monotonic()) > 0 and (update := results.receive(left_s)):
                if (
                    update.probe == mirror.probe
                    and update.fate == "compounded"
                    and update.image_to_reference is not None
                ):
                    watch.add(transform_points(update.image_to_reference, np.pad(update.surface_px, ((0, 0), (0, 1)))))


if __name__ == "__main__":
    main()
