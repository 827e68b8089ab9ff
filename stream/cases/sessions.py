"""What the server remembers of each sender, and the acknowledgements that it owes them."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

from sonostream.engine.events import Command, Configure, Drop, Frame, Pose, Scan
from sonostream.engine.pipeline import Result
from sonostream.stream import protocol
from sonostream.stream.parts import Part
from sonostream.stream.protocol import Fate
from sonostream.stream.recording.writer import Recorder
from sonostream.stream.storage.state import SenderState

_KEPT_FATES = 1024

Answer = Callable[..., None]
"""Sends a reply, and any parts after it, to whoever made a request."""


def fate_of(seq: int, result: Result | None) -> Fate:
    """The fate of a message that gave this result. A pose gives none."""
    if result is None:
        return Fate(seq, "applied")
    return Fate(seq, result.fate, result.message)


@dataclass(eq=False)
class Queued:
    """An event that waits for its turn, and who must hear what became of it.

    event: None for a message that changes nothing, such as a malformed pose.
    session, message, data: its sender, and its header and part as they came.
    receipt_owed: its `Received` waits until it is in the recording.
    is_late: it is a live scan that has waited too long, with another image behind it. It is kept, but not compounded.
    answer, save_first: for a command or a new calibration, how to reply, and whether it must first save the volume.
    keep_from: for a reset, the first frame whose bone points are kept.
    recorded: the recorder that it was given to, and its number there.
    """

    event: Frame | Scan | Pose | Drop | Command | Configure | None
    arrived_at: float
    session: "Session | None" = None
    message: protocol.Numbered | None = None
    data: Part = b""
    receipt_owed: bool = False
    is_late: bool = False
    answer: Answer | None = None
    save_first: bool = False
    keep_from: int | None = None
    fate: Fate | None = None
    consumed: bool = False
    recorded: tuple[Recorder, int] | None = None

    @property
    def is_recorded(self) -> bool:
        """Whether it has reached the recording, or never will."""
        if self.recorded is None:
            return True
        recorder, number = self.recorded
        return recorder.is_written(number)


@dataclass(eq=False)
class Session:
    """One sender. Poses may overtake a frame that waits for them, but it hears of its messages in order.

    owner: the key or the account that it proved.
    keeps: it keeps its messages until they are released.
    consumed_seq: the case has taken in every message up to this one.
    released_seq: the case was saved with every message up to this one.
    fates: those already sent, to be repeated if they were lost.
    """

    sender: str
    probe: str
    owner: str
    route: bytes = b""
    heard_at: float = -math.inf
    keeps: bool = False
    received_seq: int = 0
    consumed_seq: int = 0
    released_seq: int = 0
    release_owed: bool = False
    fates: deque[Fate] = field(default_factory=lambda: deque(maxlen=_KEPT_FATES))
    _waiting: deque[Queued] = field(default_factory=deque)
    _consumed: deque[Queued] = field(default_factory=deque)
    _ahead: dict[int, Fate] = field(default_factory=dict)  # Poses that an earlier run took in out of turn.
    has_left: bool = False

    @classmethod
    def restored(cls, sender: str, state: SenderState) -> Self:
        session = cls(sender, state.probe, state.owner)
        session.received_seq = state.consumed_seq
        session.consumed_seq = state.consumed_seq
        session.fates.extend(state.fates)
        session._ahead = {fate.seq: fate for fate in state.ahead}
        return session

    @property
    def owes(self) -> bool:
        return bool(self._consumed) or self.release_owed

    def state(self) -> SenderState:
        unsent = [queued.fate for queued in self._consumed if queued.fate]
        overtook = [queued.fate for queued in self._waiting if queued.consumed and queued.fate]
        return SenderState(
            probe=self.probe,
            owner=self.owner,
            consumed_seq=self.consumed_seq,
            fates=[*self.fates, *unsent],
            ahead=[*overtook, *self._ahead.values()],
        )

    def expect(self, queued: Queued) -> None:
        """Takes the next message. One that the case has already taken in is not taken in again."""
        self.received_seq += 1
        if fate := self._ahead.pop(self.received_seq, None):
            queued.event = None
            queued.fate = fate
        self._waiting.append(queued)

    def note_consumed(self, queued: Queued) -> None:
        """The case has taken in this message, which now has its fate."""
        queued.consumed = True
        while self._waiting and self._waiting[0].consumed:
            first = self._waiting.popleft()
            assert first.fate is not None
            self.consumed_seq = first.fate.seq
            self._consumed.append(first)

    def note_replayed(self, fate: Fate, settled_seq: int) -> None:
        """The case has taken in this message from its recording, which holds every one up to `settled_seq`."""
        self._ahead[fate.seq] = fate
        for seq in sorted(seq for seq in self._ahead if seq <= settled_seq):
            self.fates.append(self._ahead.pop(seq))
        self.received_seq = settled_seq
        self.consumed_seq = settled_seq

    def release(self, through_seq: int) -> None:
        self.release_owed |= self.keeps and through_seq > self.released_seq
        self.released_seq = max(self.released_seq, through_seq)

    def leave(self) -> None:
        self.has_left = True
        self.heard_at = -math.inf
        self.fates.clear()

    def due(self) -> Iterator[protocol.Reply]:
        """The acknowledgements that can go now. While recording, they wait until the event is in the file."""
        while self._consumed and self._consumed[0].is_recorded:
            queued = self._consumed.popleft()
            assert queued.fate is not None
            if queued.receipt_owed:
                yield protocol.Received(queued.fate.seq)
            self.fates.append(queued.fate)
            yield queued.fate
        next_fate = self._consumed[0].fate if self._consumed else None
        if self.release_owed and (next_fate is None or next_fate.seq > self.released_seq):
            self.release_owed = False
            yield protocol.Released(self.released_seq)
