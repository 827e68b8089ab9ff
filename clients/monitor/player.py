"""Plays a recording to the server under the user's hand: play, pause, step, speed and seek. No Qt."""

import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from sonostream.clients.sources import Reading, Source
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.stream.control import Control
from sonostream.stream.sender import Sender

PROBE = "player"


class Player:
    """position: the frames sent. Going back empties the volume and sends again, so it always shows just those."""

    def __init__(self, path: Path, config: Path | None, server: str | None, poses: Path | None = None) -> None:
        self._source, self._server = Source(path, Reading(config, poses)), server
        self._config = self._source.config if self._source.configured else None
        self.name, self.length = path.name, len(self._source.sweep)
        self.position, self.playing, self.speed, self.problem = 0, True, 1.0, ""
        self._target: int | None = None
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def heading_for(self) -> int:
        target = self._target
        return self.position if target is None else target

    def seek(self, position: int) -> None:
        self._target = min(max(position, 0), self.length)

    def step(self) -> None:
        self.playing = False
        self.seek(self.heading_for + 1)

    def toggle(self) -> None:
        if self.position >= self.length:
            self.seek(0)
        self.playing = not self.playing

    def close(self) -> None:
        self._stop.set()
        self._thread.join(5)

    def _run(self) -> None:
        try:
            with Control(self._server) as control:
                while not self._stop.is_set():
                    with suppress(SonostreamError):  # The probe is not there the first time.
                        control.reset(PROBE, save=False)
                    with closing(Sender(self._config, self._server, PROBE, "replay")) as sender:
                        self._play(sender)
                        sender.flush()
        except (SonostreamError, OSError) as error:
            self.problem, self.playing = str(error), False

    def _play(self, sender: Sender) -> None:
        """Returns when it must start from the beginning again, or stop."""
        self.position, frames = 0, iter(self._source.sweep)
        frame: Frame | None = next(frames, None)
        due_at = time.monotonic()
        while not self._stop.is_set():
            target = self._target
            if target is not None and target < self.position:
                return
            if target is not None and (target == self.position or frame is None):
                self._target = None if self._target == target else self._target
            elif frame and (target is not None or (self.playing and time.monotonic() >= due_at)):
                sender.send(frame)
                time_s, frame, self.position = frame.time_s, next(frames, None), self.position + 1
                interval_s = frame.time_s - time_s if frame and 0 < frame.time_s - time_s < 5 else 1 / 30
                due_at = (
                    time.monotonic()
                    if target is not None
                    else max(due_at, time.monotonic() - 0.05) + interval_s / self.speed
                )
            else:
                self.playing = self.playing and frame is not None
                sender.poll()
                time.sleep(0.004 if self.playing else 0.02)
