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
    "lag": f"poses are sent separately from the images, which are stamped {LAG_S * 1000:.0f} ms late",
    "jitter": "timestamps are off by about 5 ms",
    "bursts": "frames are held back, then come all at once",
    "corrupt": "damaged messages come between the frames",
}

_RUN_CHANCE = 0.01
_JUMP_CHANCE = 0.01
_DAMAGE_CHANCE = 0.02
_JUMP_MM = 1000.0
_JITTER_S = 0.005


def parse_faults(text: str) -> set[str]:
    """The faults in a list with commas, or every one for `all`."""
    if text == "all":
        return set(FAULTS)
    names = {name for name in text.split(",") if name}
    if unknown := names - FAULTS.keys():
        raise SonostreamError(f"There is no fault {unknown.pop()!r}. Use all, or some of: {', '.join(FAULTS)}.")
    return names


class _Runs:
    """A fault that begins by chance, and then lasts for 3 to 19 frames."""

    def __init__(self, wanted: bool, rng: np.random.Generator) -> None:
        self._wanted = wanted
        self._rng = rng
        self._frames_left = 0

    def next_frame(self) -> bool:
        """Whether the next frame has the fault."""
        self._frames_left = max(self._frames_left - 1, 0)
        if not self._frames_left:
            begins = self._wanted and self._rng.random() < _RUN_CHANCE
            length = int(self._rng.integers(3, 20))
            if begins:
                self._frames_left = length
        return self._frames_left > 0


def with_faults(events: Iterable[Event], faults: Collection[str], seed: int = 0) -> Iterator[Event | list[Part]]:
    """The events to send, and the parts of damaged messages to send raw."""
    rng = np.random.default_rng(seed)
    dropouts = _Runs("dropouts" in faults, rng)
    hidings = _Runs("hidden" in faults, rng)
    bursts = _Runs("bursts" in faults, rng)
    held: list[Event] = []
    for event in events:
        if not isinstance(event, Frame):
            yield from held
            held.clear()
            yield event
            continue
        frame = event
        dropped = dropouts.next_frame()
        hidden = hidings.next_frame()
        in_burst = bursts.next_frame()
        if dropped:
            continue
        if hidden:
            frame = replace(frame, statuses=dict.fromkeys(frame.transforms, "OUT_OF_VIEW"))
        if "jumps" in faults and rng.random() < _JUMP_CHANCE:
            frame = _leapt(frame)
        if "lag" in faults:
            held.append(Pose(frame.transforms, frame.time_s, frame.statuses))
            frame = replace(frame, transforms={}, statuses={}, time_s=frame.time_s + LAG_S)
        if "jitter" in faults:
            frame = replace(frame, time_s=frame.time_s + rng.normal(0, _JITTER_S))
        held.append(frame)
        if "corrupt" in faults and rng.random() < _DAMAGE_CHANCE:
            yield _damaged_message(frame, rng)
        if not in_burst:
            yield from held
            held.clear()
    yield from held


def _leapt(frame: Frame) -> Frame:
    """The frame with its first transform a metre away."""
    transforms = dict(frame.transforms)
    if transforms:
        name = next(iter(transforms))
        transforms[name] = transforms[name] + np.eye(4, k=3) * _JUMP_MM
    return replace(frame, transforms=transforms)


def _damaged_message(frame: Frame, rng: np.random.Generator) -> list[Part]:
    header = bytes(encode(FrameHeader("nobody", 1, frame.pixels.shape))[0])
    return [header[: rng.integers(len(header))], rng.bytes(100)]
