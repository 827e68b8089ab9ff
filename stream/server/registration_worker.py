"""The process that registers a live volume, again each time that it has changed."""

import sys
import time
from contextlib import suppress

import numpy as np

from sonostream.engine.arrays import rigid_only
from sonostream.engine.errors import SonostreamError
from sonostream.engine.registration.register import register
from sonostream.engine.registration.surfaces import Surface
from sonostream.engine.registration.target import Target
from sonostream.engine.volume.dense import assemble
from sonostream.engine.volume.ridge import FLOOR
from sonostream.stream import protocol
from sonostream.stream.control import Control
from sonostream.stream.mirror import BrickMirror
from sonostream.stream.server.workers import become_worker


def main(address: str) -> None:
    token = become_worker()
    with Control(address, timeout_s=30) as control:
        header, parts = control.request(protocol.GetCt(), protocol.CtHeader)
        surface = protocol.array_from(parts[0], (len(parts[0]) // 24, 6), "float32").astype(float)
        target, mirror = Target(Surface(surface[:, :3], surface[:, 3:])), BrickMirror(FLOOR)
        start = rigid_only(np.reshape(header.start, (4, 4)), "The starting pose") if header.start else None
        while True:
            with suppress(SonostreamError):  # There is no probe yet. The server's status says so.
                if mirror.pull(control, header.probe) is not None:
                    try:
                        result, problem = register(assemble([mirror.bricks()], mirror.spacing_mm), target, start), ""
                    except SonostreamError as error:
                        result, problem = None, str(error) if mirror.values else "The volume shows no bone."
                    post = protocol.PostRegistration(token, mirror.epoch, mirror.version, result, problem)
                    control.request(post, protocol.Done)
            time.sleep(0.5)


if __name__ == "__main__":
    main(sys.argv[1])
