"""Numbers 64-bit keys in the order that they are first seen. A dictionary took a twentieth of a frame's time."""

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.jit import kernel
from sonostream.engine.simd import prefetch
from sonostream.engine.volume.memory import reserved

_FEWEST_SLOTS = 1 << 14


class KeyIndex:
    """A hash table from keys to numbers. The caller keeps the count within `capacity`.

    keys: each number's key.
    """

    def __init__(self, capacity: int) -> None:
        self.count = 0
        self.keys = reserved((capacity,), np.int64)
        self._slots = np.zeros(_FEWEST_SLOTS, np.int32)  # Each holds a number plus one, or zero.

    def find(self, keys: Array) -> Array:
        """Each key's number, or -1."""
        return _look_up(self._slots, self.keys, self.count, keys, False)[0]

    def add(self, keys: Array) -> Array:
        """Each key's number, new ones included."""
        self._make_room(self.count + len(keys))
        numbers, self.count = _look_up(self._slots, self.keys, self.count, keys, True)
        return numbers

    def _make_room(self, count: int) -> None:
        """Keeps half of the slots free. A table made at its full size would hold up the first frame."""
        if 2 * count <= len(self._slots):
            return
        self._slots = np.zeros(4 << count.bit_length(), np.int32)
        _look_up(self._slots, self.keys, 0, self.keys[: self.count], True)


@kernel
def _look_up(slots: Array, known: Array, count: int, keys: Array, add: bool) -> tuple[Array, int]:
    numbers = np.empty(len(keys), np.int64)
    mask = len(slots) - 1
    for i in range(len(keys)):
        numbers[i] = (((keys[i] ^ (keys[i] >> 29)) * 0x2545F4914F6CDD1D) >> 32) & mask
        prefetch(slots, numbers[i])
    for i in range(len(keys)):
        slot = numbers[i]
        while slots[slot] and known[slots[slot] - 1] != keys[i]:
            slot = (slot + 1) & mask
        if add and not slots[slot]:
            known[count] = keys[i]
            count += 1
            slots[slot] = count
        numbers[i] = slots[slot] - 1
    return numbers, count
