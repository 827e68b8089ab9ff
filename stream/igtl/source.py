"""A connection to a scanner's OpenIGTLink server."""

import socket
import time
from collections.abc import Iterator

from sonostream.engine.errors import SonostreamError
from sonostream.stream.igtl.contents import write_status
from sonostream.stream.igtl.framing import Packet, Unpacker, pack
from sonostream.stream.igtl.translator import Arrival, Translator

DEFAULT_PORT = 18944
_SILENCE_S = 5.0


def listen_to(address: tuple[str, int], translator: Translator, unpacker: Unpacker) -> Iterator[Arrival | None]:
    """Yields what arrives, and None at least five times a second. Ends with an error when the link is lost."""
    where = f"{address[0]}:{address[1]}"
    try:
        with socket.create_connection(address, timeout=2) as link:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            # PlusServer adds its status metadata only after it has seen a version-2 message. CLIENTINFO would do
            # too, but would also replace the streams that it was configured to send.
            link.sendall(pack(Packet("STATUS", "", write_status(), version=2)))
            link.settimeout(0.2)
            heard_at = time.monotonic()
            while True:
                yield None
                try:
                    data = link.recv(1 << 20)
                except TimeoutError:
                    if time.monotonic() - heard_at > _SILENCE_S:
                        # A cable that was pulled shows only when something is sent.
                        link.sendall(pack(Packet("GET_STATUS", "", b"")))
                        heard_at = time.monotonic()
                    continue
                if not data:
                    raise SonostreamError(f"The scanner at {where} closed the connection.")
                heard_at = time.monotonic()
                for packet in unpacker.feed(data):
                    yield translator.translate(packet, time.time())
    except OSError as error:
        raise SonostreamError(f"Cannot reach the scanner at {where}: {error.strerror or error}.") from error
