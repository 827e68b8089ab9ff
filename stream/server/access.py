"""Who a client is, and what it may do.

With keys, a client's key gives its role. Without, the account that started the server proves itself with a token and
is the operator. Anyone else on the machine is a guest, who may only send.
"""

import secrets
from typing import NamedTuple

from sonostream.engine.errors import SonostreamError
from sonostream.stream import protocol
from sonostream.stream.cases.roster import OPERATOR
from sonostream.stream.keys import Role, ServerKeys

GUEST = "guest"

_ALLOWED: dict[Role, tuple[type, ...]] = {
    "sender": (protocol.Greet, protocol.Hello, protocol.Numbered, protocol.Sync, protocol.Bye, protocol.PutVolume),
    "viewer": (
        protocol.Greet,
        protocol.GetStatus,
        protocol.GetLatest,
        protocol.GetBricks,
        protocol.GetSurfaces,
        protocol.GetCt,
        protocol.GetCtImage,
        protocol.GetNavigation,
        protocol.GetConfig,
        protocol.GetVolume,
        protocol.GetFindings,
        protocol.Detect,
    ),
    "operator": (protocol.Message,),
}


class Caller(NamedTuple):
    """Where a message came from. owner: the name under which it owns probes and senders."""

    route: bytes
    owner: str


class Access:
    """The rules of one server. It has either keys or a token."""

    def __init__(self, keys: ServerKeys | None = None, token: str = "") -> None:
        self.has_keys = keys is not None
        self._roles = {permit.public: permit.role for permit in keys.clients.values()} if keys else {}
        self.token = token

    def admit(self, message: protocol.Message, route: bytes, public_key: str) -> Caller:
        """The message's sender, if it may send this. public_key: the one that its handshake proved."""
        if self.has_keys:
            role = self._roles[public_key]
            if not isinstance(message, _ALLOWED[role]):
                raise SonostreamError(f"A {role}'s key does not allow this.")
            return Caller(route, OPERATOR if role == "operator" else public_key)
        if self.is_token(getattr(message, "token", "")):
            return Caller(route, OPERATOR)
        if not isinstance(message, _ALLOWED["sender"]):
            raise SonostreamError(
                "Only the account that started this server may read or control it. "
                "This client's token is missing or wrong. One from 0.1.0 must be upgraded, and other accounts need "
                "a server that was started with --keys."
            )
        return Caller(route, GUEST)

    def is_token(self, token: str) -> bool:
        return bool(self.token) and secrets.compare_digest(token.encode(), self.token.encode())

    def may_connect(self, public_key: str, to_results: bool) -> bool:
        """Whether a key may connect to the socket for requests, or to that for results."""
        role = self._roles.get(public_key)
        return role is not None and not (to_results and role == "sender")
