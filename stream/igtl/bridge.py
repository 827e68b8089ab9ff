"""Feeds a scanner into the server, as one more live sender, on a thread of its own.

The thread never waits for the pipeline: a PlusServer stalls all of its clients when one stops reading.
"""

import logging
import threading
from contextlib import closing

from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Volume
from sonostream.stream.connection import Endpoint
from sonostream.stream.control import Control
from sonostream.stream.igtl.framing import Unpacker
from sonostream.stream.igtl.source import listen_to
from sonostream.stream.igtl.translator import Translator
from sonostream.stream.protocol import Scanner
from sonostream.stream.sender import Sender

log = logging.getLogger("sonostream")


class Bridge:
    def __init__(self, address: tuple[str, int], probe: str, config: Config, image_name: str | None = None) -> None:
        self._address, self._probe, self._config = address, probe, config
        self._translator = Translator(config, image_name)
        self._connected, self._problem, self._damaged = False, "", 0
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, server: Endpoint) -> None:
        self._thread = threading.Thread(target=self._run, args=(server,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(3)

    def state(self) -> Scanner:
        translator = self._translator
        problem, damaged = self._problem or translator.problem(), self._damaged + translator.unreadable
        return Scanner(
            f"{self._address[0]}:{self._address[1]}",
            self._probe,
            self._connected,
            problem,
            damaged,
            dict(translator.streams),
        )

    def _run(self, server: Endpoint) -> None:
        while not self._stop.is_set():
            try:
                with closing(Sender(self._config, server, self._probe)) as sender, Control(server) as control:
                    while not self._stop.wait(0.25):
                        self._relay(sender, control)
            except SonostreamError as error:
                self._report(str(error))
                self._stop.wait(1)

    def _relay(self, sender: Sender, control: Control) -> None:
        unpacker, counted = Unpacker(), 0
        try:
            for arrival in listen_to(self._address, self._translator, unpacker):
                if self._stop.is_set():
                    return
                if not self._connected:
                    self._connected, self._problem = True, ""
                    log.info("Connected to the scanner at %s:%d.", *self._address)
                self._damaged, counted = self._damaged + unpacker.damaged - counted, unpacker.damaged
                if isinstance(arrival, Volume):
                    try:
                        control.send_volume(arrival)
                    except SonostreamError as error:
                        self._report(f"A 3-D image was refused. {error}")
                elif arrival is None:
                    sender.poll()
                else:
                    sender.send(arrival)
        except SonostreamError as error:
            self._report(str(error))
        finally:
            self._connected = False

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("%s", problem)
        self._problem = problem
