"""The way out of the server's logic, which the sockets provide."""

from collections.abc import Sequence
from typing import Protocol

from sonostream.stream.parts import Part


class Outlet(Protocol):
    """Where replies and publications go."""

    port: int
    publish_port: int

    def reply(self, route: bytes, parts: Sequence[Part]) -> None:
        """Sends a message to one client."""

    def has_room(self, route: bytes) -> bool:
        """Whether this client reads its replies, so that it may have more."""

    def wanted(self, topic: bytes) -> bool:
        """Whether anyone has subscribed to this topic."""

    def publish(self, topic: bytes, parts: Sequence[Part]) -> None:
        """Sends a message to the topic's subscribers."""
