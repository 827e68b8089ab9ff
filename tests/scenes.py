"""Small scenes with known answers."""

import os
import socket
import time
import traceback
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np

from sonostream import Frame, Sender, Volume
from sonostream.engine.bone.maps import BoneMap
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.geometry.region import Region
from sonostream.simulators.bone.phantom import rigid

PIXEL_MM = 0.2
SHAPE = (200, 160)
SCALE = np.diag([PIXEL_MM, PIXEL_MM, 1, 1])
GRID = ScanGrid(Region((0, 0, SHAPE[1], SHAPE[0])), SHAPE, (PIXEL_MM, PIXEL_MM))
PATIENCE_S = 90

_TESTS = Path(__file__).parent
_PORTS = deque(range(20_000, 32_000))  # Below those that systems hand out for port 0 and for outgoing connections.
_PORTS.rotate(os.getpid() * 997)
_claims = deque()


def plate_image(depth_mm=20.0, seed=0):
    """Speckled tissue, then a flat echo, then shadow."""
    past = np.arange(SHAPE[0])[:, None] * PIXEL_MM - depth_mm
    echo = 230 * np.exp(-0.5 * ((past - 0.25) / np.where(past < 0.25, 0.4, 0.8)) ** 2)
    speckle = np.random.default_rng(seed).uniform(0.6, 1.4, SHAPE)
    return np.maximum(echo, np.where(past < 0, 70, 4) * speckle).astype(np.uint8)


def plate_frame(z_mm=0.0, seed=0, **fields):
    return Frame(plate_image(seed=seed), {"ImageToReference": rigid((0, 0, 0), (0, 0, z_mm)) @ SCALE}, **fields)


def drawn_map(depth_mm=None, lit_to_mm=100.0):
    """A map with a band at this depth, if any, that sees nothing beyond `lit_to_mm`."""
    depth = GRID.y_px * PIXEL_MM
    probability = 0.95 * np.exp(-0.5 * ((depth - (depth_mm or 1e3)) / 0.6) ** 2)
    return BoneMap(GRID, probability.astype(np.float32), (depth < lit_to_mm).astype(np.float32), dict)


def turned_about(point_mm, degrees):
    """`image_to_reference` for an image turned in its own plane."""
    return rigid((0, 0, degrees), point_mm) @ rigid((0, 0, 0), np.negative(point_mm)) @ SCALE


def free_port():
    """A TCP port that stays free while the test is not using it.

    The UDP port of the same number is held as a claim on it, which the tests in other processes respect.
    """
    if len(_claims) > 50:
        _claims.popleft().close()
    for _ in range(len(_PORTS)):
        _PORTS.rotate()
        address = ("127.0.0.1", _PORTS[0])
        claim = socket.socket(type=socket.SOCK_DGRAM)
        with suppress(OSError):
            claim.bind(address)
            socket.create_server(address).close()
            _claims.append(claim)
            return _PORTS[0]
        claim.close()
    raise AssertionError("No port is free.")


def eventually(condition, patience_s=PATIENCE_S):
    """Waits until the condition gives something true, and returns that.

    A condition that reaches into something that has not arrived, as in `probes["live"].received`, does not hold yet.
    An error from the product is raised at once.
    """
    deadline = time.monotonic() + patience_s
    while True:
        missing = None
        try:
            if result := condition():
                return result
        except (LookupError, AttributeError, TypeError) as error:
            if not _is_raised_by_a_test(error):
                raise
            missing = error
        if time.monotonic() > deadline:
            raise AssertionError("The condition never held.") from missing
        time.sleep(0.02)


def _is_raised_by_a_test(error):
    return all(Path(frame.filename).is_relative_to(_TESTS) for frame in traceback.extract_tb(error.__traceback__))


def plates(count, first=0):
    """Frames of a plate, a millimetre apart."""
    return [plate_frame(z, z, time_s=z / 30) for z in range(first, first + count)]


def send(address, events, config=None, probe=None, source="replay"):
    """Sends events one at a time, so that even a live probe loses none. Returns their fates."""
    with Sender(config, address, probe, source) as sender:
        for event in events:
            sender.send(event)
            if source == "live":
                sender.flush()
    return sender.fates


def small_scan(seed=0):
    """A 3-D scan of noise."""
    voxels = np.random.default_rng(seed).integers(0, 255, (40, 40, 40), np.uint8)
    return Volume(voxels, np.diag([0.6, 0.6, 0.6, 1]))


def flip_bit(path, offset, bit=0):
    with path.open("r+b") as file:
        file.seek(offset)
        (byte,) = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ (1 << bit)]))
