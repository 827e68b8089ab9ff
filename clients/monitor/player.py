"""Plays a recording to the server under the user's control: play, pause, step, speed and seek. There is no Qt here."""

import threading
import time
from contextlib import closing
from pathlib import Path

from sonostream.clients.descriptions import error_text
from sonostream.clients.monitor.tasks import require_case
from sonostream.clients.monitor.transport import Transport
from sonostream.clients.sources import OpenedSweep, Reading
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.stream.control import Control
from sonostream.stream.recording.ct_playback import send_recorded_ct
from sonostream.stream.sender import Sender

PROBE = "player"
_DEFAULT_INTERVAL_S = 1 / 30
_MAX_INTERVAL_S = 5
_MAX_CATCH_UP_S = 0.05


class Player(Transport):
    """A recording that plays to the probe `player`, in one case only. Its positions count the frames that were sent.

    The volume always holds just the frames before `position`. Going back empties it and sends them again.
    """

    def __init__(self, path: Path, reading: Reading, server: str | None, case_id: str) -> None:
        self._source = _opened(path, reading)
        super().__init__(length=len(self._source.sweep))
        self.playing = True
        self.case_id = case_id
        self._path = path
        self._has_unsent_ct = self._source.recording is not None
        self._server = server
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def progress(self) -> str:
        return f"{self.position} / {self.length}"

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join(timeout=5)

    def _run(self) -> None:
        try:
            with Control(self._server) as control:
                while not self._stop.is_set():
                    self._play_from_start(control)
        except Exception as error:  # The window shows it. Nobody would see it on this thread.
            self.problem = error_text(error)
            self.playing = False

    def _play_from_start(self, control: Control) -> None:
        if PROBE in require_case(control, self.case_id).probes:
            control.reset(PROBE, save=False)
        config = self._source.config if self._source.configured else None
        with closing(Sender(config, self._server, PROBE, "replay", doubt=self._source.doubt)) as sender:
            require_case(control, self.case_id)  # The sender itself stops at any later case.
            if self._has_unsent_ct:
                self._has_unsent_ct = False
                self.note = send_recorded_ct(self._path, control, PROBE)
            self._send_frames(sender)
            sender.flush()

    def _send_frames(self, sender: Sender) -> None:
        """Send frames as they fall due. Returns when the player is closed, or must go back."""
        self.position = 0
        frames = iter(self._source.sweep)
        frame = next(frames, None)
        due_at = time.monotonic()
        while not self._stop.is_set():
            sought = self.sought
            if sought is not None and sought < self.position:
                return
            if sought is not None and (sought == self.position or frame is None):
                self.end_seek(sought)
                due_at = time.monotonic()
            elif frame is not None and (sought is not None or (self.playing and time.monotonic() >= due_at)):
                sender.send(frame)
                self.position += 1
                following = next(frames, None)
                due_at = max(due_at, time.monotonic() - _MAX_CATCH_UP_S) + _interval_s(frame, following) / self.speed
                frame = following
            else:
                if frame is None:
                    self.playing = False
                sender.poll()
                time.sleep(0.004 if self.playing else 0.02)


def _opened(path: Path, reading: Reading) -> OpenedSweep:
    """The recording. A reader's advice may name an option, which the window has no place for."""
    try:
        return OpenedSweep(path, reading)
    except SonostreamError as error:
        if " --" not in str(error):
            raise
        raise SonostreamError(f"Play this one with `sonostream replay`, which takes options. {error}") from error


def _interval_s(frame: Frame, following: Frame | None) -> float:
    if following is not None and 0 < following.time_s - frame.time_s < _MAX_INTERVAL_S:
        return following.time_s - frame.time_s
    return _DEFAULT_INTERVAL_S
