"""A connection to a scanner's OpenIGTLink server."""

import socket
import time
from collections.abc import Iterator

from sonostream.engine.errors import SonostreamError
from sonostream.stream.igtl.contents import write_status, write_tools_request
from sonostream.stream.igtl.framing import Packet, Unpacker, pack
from sonostream.stream.igtl.translator import Arrival, Translator

DEFAULT_PORT = 18944
_CONNECT_S = 2.0
_POLL_S = 0.2
_SILENCE_S = 5.0

# PlusServer adds its status metadata only after it has seen a version-2 message. CLIENTINFO would do too, but would
# also replace the streams that it was configured to send. It sends TDATA only to a client that asks.
_GREETING = pack(Packet("STATUS", "", write_status(), version=2)) + pack(Packet("STT_TDATA", "", write_tools_request()))


def listen_to(address: tuple[str, int], translator: Translator, unpacker: Unpacker) -> Iterator[Arrival | None]:
    """Yield what arrives, and None at least five times a second. It ends with an error when the link is lost."""
    where = f"{address[0]}:{address[1]}"
    try:
        link = socket.create_connection(address, timeout=_CONNECT_S)
    except OSError as error:
        raise SonostreamError(f"Cannot reach the scanner at {where}: {error.strerror or error}.") from error
    translator.connect()
    with link:
        try:
            yield from _receive(link, translator, unpacker)
            problem = f"The scanner at {where} closed the connection."
        except OSError as error:
            problem = f"The connection to the scanner at {where} was lost: {error.strerror or error}."
        except SonostreamError as error:
            problem = str(error)
    yield from translator.disconnect()
    raise SonostreamError(problem)


def _receive(link: socket.socket, translator: Translator, unpacker: Unpacker) -> Iterator[Arrival | None]:
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    link.sendall(_GREETING)
    link.settimeout(_POLL_S)
    heard_at = time.monotonic()
    while True:
        yield None
        try:
            data = link.recv(1 << 20)
        except TimeoutError:
            yield from translator.release()
            if time.monotonic() - heard_at > _SILENCE_S:
                # A cable that was pulled shows only when something is sent.
                link.sendall(pack(Packet("GET_STATUS", "", b"")))
                heard_at = time.monotonic()
            continue
        if not data:
            return
        heard_at = time.monotonic()
        for packet in unpacker.feed(data):
            yield from translator.translate(packet, time.time())
