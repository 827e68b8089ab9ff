"""The wire format, without sockets. docs/protocol.md specifies it."""

# ruff: noqa: F403

from sonostream.stream.parts import Part as Part
from sonostream.stream.parts import ProtocolError as ProtocolError
from sonostream.stream.protocol.codec import *
from sonostream.stream.protocol.common import *
from sonostream.stream.protocol.replies import *
from sonostream.stream.protocol.requests import *
from sonostream.stream.protocol.sending import *
