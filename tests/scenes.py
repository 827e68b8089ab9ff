"""Small scenes with known answers."""

import socket
import time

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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition, patience_s=90):
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.02)
    return result


def plates(count, first=0):
    """Frames of a plate, a millimetre apart."""
    return [plate_frame(z, z, time_s=z / 30) for z in range(first, first + count)]


def send(address, events, config=None, probe=None, source="replay"):
    """Sends events one at a time, so that even a live probe loses none. Returns their fates."""
    with Sender(config, address, probe, source, timeout_s=60) as sender:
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
