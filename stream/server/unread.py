"""Bounds the memory of replies that a client has not read."""

from collections import deque

import zmq

MAX_UNREAD_BYTES = 32 << 20


class UnreadReplies:
    """For each client, the large replies that ZeroMQ still holds."""

    def __init__(self) -> None:
        self._held: dict[bytes, deque[tuple[zmq.MessageTracker, int]]] = {}
        self._bytes: dict[bytes, int] = {}

    def has_room(self, route: bytes) -> bool:
        self._forget_sent(route)
        return self._bytes.get(route, 0) < MAX_UNREAD_BYTES

    def add(self, route: bytes, tracker: zmq.MessageTracker, size_bytes: int) -> None:
        self._held.setdefault(route, deque()).append((tracker, size_bytes))
        self._bytes[route] = self._bytes.get(route, 0) + size_bytes

    def tidy(self) -> None:
        """Forgets clients that have read everything, or have gone."""
        for route in list(self._held):
            self._forget_sent(route)

    def _forget_sent(self, route: bytes) -> None:
        held = self._held.get(route)
        while held and held[0][0].done:
            _, size_bytes = held.popleft()
            self._bytes[route] -= size_bytes
        if held is not None and not held:
            del self._held[route]
            del self._bytes[route]
