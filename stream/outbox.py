"""The messages that a sender may still have to send, or to send again."""

from collections import deque
from typing import NamedTuple

from sonostream.stream.parts import Part

MAX_BYTES = 128 << 20
MAX_MESSAGES = 20_000
_OVERHEAD_BYTES = 300  # Python's own, for each message.


class Kept(NamedTuple):
    """One encoded message. is_pose: it stands for no image. kept_at: on the monotonic clock."""

    parts: list[Part]
    is_pose: bool
    kept_at: float = 0.0

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self.parts)) + _OVERHEAD_BYTES


class Outbox:
    """The messages numbered from `released_seq + 1` to `last_seq`."""

    def __init__(self) -> None:
        self.released_seq = 0
        self.last_seq = 0
        self.size_bytes = 0
        self._kept: dict[int, Kept] = {}
        self._images: deque[int] = deque()

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, seq: int) -> Kept:
        return self._kept[seq]

    @property
    def is_full(self) -> bool:
        """Whether it holds more than it should. One message alone is never too much."""
        return len(self) > MAX_MESSAGES or (self.size_bytes > MAX_BYTES and len(self) > 1)

    @property
    def oldest_image(self) -> int | None:
        """The number of the oldest message that still holds pixels."""
        return self._images[0] if self._images else None

    def add(self, message: Kept) -> None:
        """Keeps the message numbered `last_seq + 1`."""
        self.last_seq += 1
        self._kept[self.last_seq] = message
        self.size_bytes += message.size_bytes
        if len(message.parts) > 1:
            self._images.append(self.last_seq)

    def replace_oldest_image(self, stand_in: list[Part]) -> None:
        """Frees the pixels of `oldest_image`, and keeps a message without any in its place."""
        seq = self._images.popleft()
        self.size_bytes -= self._kept[seq].size_bytes
        self._kept[seq] = Kept(stand_in, is_pose=False)
        self.size_bytes += self._kept[seq].size_bytes

    def release(self, through_seq: int) -> None:
        """Forgets every message up to this one."""
        while self.released_seq < min(through_seq, self.last_seq):
            self.released_seq += 1
            self.size_bytes -= self._kept.pop(self.released_seq).size_bytes
            if self.oldest_image == self.released_seq:
                self._images.popleft()
