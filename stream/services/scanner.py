"""Feeds an OpenIGTLink scanner into the server, as one more live sender, on a thread of its own.

The thread never waits for the pipeline: a PlusServer stalls all of its clients when one stops reading.
"""

import logging
import threading
from contextlib import closing

from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Scan
from sonostream.stream.connection import Endpoint
from sonostream.stream.igtl.framing import Unpacker
from sonostream.stream.igtl.source import listen_to
from sonostream.stream.igtl.translator import Translator
from sonostream.stream.sender import Sender
from sonostream.stream.status import Scanner

_RECONNECT_S = 0.25
_RETRY_S = 1.0
_STOP_S = 3.0

log = logging.getLogger("sonostream")


class Bridge:
    """The service for one scanner. It reconnects by itself.

    image_name: the stream to use. By default, the first.
    server: must be set before it starts.
    """

    def __init__(self, address: tuple[str, int], probe: str, config: Config, image_name: str | None = None) -> None:
        self.probe = probe
        self.server: Endpoint | None = None
        self._address = address
        self._config = config
        self._translator = Translator(config, image_name)
        self._connected = False
        self._problem = ""
        self._damaged = 0
        self._failure = ""
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._failure = ""
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(self._stop,), name="scanner", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(_STOP_S)
        self._thread = None

    def failure(self) -> str:
        return self._failure

    def status(self) -> Scanner:
        translator = self._translator
        return Scanner(
            address=f"{self._address[0]}:{self._address[1]}",
            probe=self.probe,
            connected=self._connected,
            problem=self._failure or self._problem or translator.problem(),
            damaged_messages=self._damaged + translator.unreadable,
            streams=dict(translator.streams),
        )

    def _run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with closing(Sender(self._config, self.server, self.probe)) as sender:
                    while not stop.wait(_RECONNECT_S):
                        self._relay(sender, stop)
            except SonostreamError as error:
                self._report(str(error))
                stop.wait(_RETRY_S)
            except Exception as error:  # The supervisor reports it, and starts another thread.
                log.exception("The link to the scanner failed.")
                self._failure = f"Internal error: {error!r}"
                return

    def _relay(self, sender: Sender, stop: threading.Event) -> None:
        """Passes on everything from one connection."""
        unpacker = Unpacker()
        damaged_before = self._damaged
        try:
            sender.poll()
            for arrival in listen_to(self._address, self._translator, unpacker):
                if stop.is_set():
                    return
                if not self._connected:
                    self._connected = True
                    self._problem = ""
                    log.info("Connected to the scanner at %s:%d.", *self._address)
                self._damaged = damaged_before + unpacker.damaged
                if arrival is None:
                    sender.poll()
                elif isinstance(arrival, Scan):
                    self._send_scan(sender, arrival)
                else:
                    sender.send(arrival)
        except SonostreamError as error:
            self._report(str(error))
        finally:
            self._connected = False

    def _send_scan(self, sender: Sender, scan: Scan) -> None:
        try:
            sender.send(scan)
        except SonostreamError as error:
            self._report(f"A 3-D image was refused. {error}")

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("%s", problem)
        self._problem = problem
