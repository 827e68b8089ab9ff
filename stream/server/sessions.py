"""What the server remembers of each sender, and the acknowledgements that it owes them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from sonostream.engine.events import Event
from sonostream.engine.pipeline import Result
from sonostream.stream import protocol
from sonostream.stream.protocol import Part
from sonostream.stream.recording.writer import Recorder


def fate_of(seq: int, result: Result | None) -> protocol.Fate:
    return protocol.Fate(seq, result.fate, result.message) if result else protocol.Fate(seq, "applied")


@dataclass(eq=False)
class Entry:
    """A waiting event, and who must hear what became of it: a session, or a request's route and id.

    message, data: as they came, for the recording. ticket: its place in the recorder's queue.
    """

    event: Event
    arrived_at: float
    session: "Session | None" = None
    message: protocol.Numbered | None = None
    data: Part = b""
    request: tuple[bytes, int] | None = None
    receipt_owed: bool = False
    save_first: bool = True
    fate: protocol.Fate | None = None
    ticket: tuple[Recorder, int] | None = None


@dataclass(eq=False)
class Session:
    """Poses may overtake a frame that waits for them, but a sender hears of its messages in order.

    consumed_seq: the pipeline has taken every message up to this one. fates: those already sent.
    """

    sender: str
    probe: str
    route: bytes
    heard_at: float
    received_seq: int = 0
    consumed_seq: int = 0
    fates: deque[protocol.Fate] = field(default_factory=lambda: deque(maxlen=1024))
    _waiting: deque[Entry] = field(default_factory=deque)
    _consumed: deque[Entry] = field(default_factory=deque)

    @classmethod
    def restored(cls, sender: str, probe: str, seq: int) -> Self:
        return cls(sender, probe, b"", float("-inf"), seq, seq)

    @property
    def owes(self) -> bool:
        return bool(self._consumed)

    def expect(self, entry: Entry) -> None:
        self._waiting.append(entry)

    def note_fate(self, entry: Entry, fate: protocol.Fate) -> None:
        entry.fate = fate
        while self._waiting and (known := self._waiting[0].fate):
            self.consumed_seq = known.seq
            self._consumed.append(self._waiting.popleft())

    def known_fates(self) -> list[protocol.Fate]:
        return [*self.fates, *(entry.fate for entry in self._consumed if entry.fate)]

    def due(self) -> Iterator[protocol.Reply]:
        """The acknowledgements that can go now. While recording, they wait until the event is in the file."""
        while self._consumed and (not (ticket := self._consumed[0].ticket) or ticket[0].is_done(ticket[1])):
            entry = self._consumed.popleft()
            assert entry.fate is not None
            if entry.receipt_owed:
                yield protocol.Received(entry.fate.seq)
            self.fates.append(entry.fate)
            yield entry.fate
