"""What goes wrong in a theatre, injected into a stream of frames from a seed."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Event, Frame, Pose
from sonostream.stream.protocol import FrameHeader, Part, encode

LAG_S = 0.175
FAULTS = {
    "dropouts": "runs of frames never come",
    "hidden": "a marker is hidden for a run of frames, which still carry a matrix",
    "jumps": "single poses leap by a metre",
    "lag": f"poses come apart from the images, which are stamped {LAG_S * 1000:.0f} ms late",
    "jitter": "timestamps are off by about 5 ms",
    "bursts": "frames are held back, then come all at once",
    "corrupt": "damaged messages come between the frames",
}


def parse_faults(text: str) -> set[str]:
    names = set(FAULTS) if text == "all" else set(filter(None, text.split(",")))
    if unknown := names - FAULTS.keys():
        raise SonostreamError(f"There is no fault {unknown.pop()!r}. Use all, or some of: {', '.join(FAULTS)}.")
    return names


def with_faults(events: Iterable[Event], faults: Collection[str], seed: int = 0) -> Iterator[Event | list[Part]]:
    """Events to send, and the parts of damaged messages to send raw."""
    rng, left, held = np.random.default_rng(seed), {"dropouts": 0, "hidden": 0, "bursts": 0}, list[Frame | Pose]()
    for frame in events:
        if not isinstance(frame, Frame):
            yield from (*held, frame)
            held.clear()
            continue
        left = {
            name: max(n - 1, 0) or int(name in faults and rng.random() < 0.01) * int(rng.integers(3, 20))
            for name, n in left.items()
        }
        if left["dropouts"]:
            continue
        if left["hidden"]:
            frame = replace(frame, statuses=dict.fromkeys(frame.transforms, "OUT_OF_VIEW"))
        if "jumps" in faults and rng.random() < 0.01:
            leap = np.eye(4, k=3) * 1000
            frame = replace(
                frame, transforms={n: m + leap * (i == 0) for i, (n, m) in enumerate(frame.transforms.items())}
            )
        if "lag" in faults:
            held.append(Pose(frame.transforms, frame.time_s, frame.statuses))
            frame = replace(frame, transforms={}, statuses={}, time_s=frame.time_s + LAG_S)
        held.append(replace(frame, time_s=frame.time_s + rng.normal(0, 0.005)) if "jitter" in faults else frame)
        if "corrupt" in faults and rng.random() < 0.02:
            header = bytearray(encode(FrameHeader("nobody", 1, frame.pixels.shape))[0])
            yield [bytes(header[: rng.integers(len(header))]), rng.bytes(100)]
        if not left["bursts"]:
            yield from held
            held.clear()
    yield from held
