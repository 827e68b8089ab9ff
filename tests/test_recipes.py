"""The manual's recipes, with stand-ins for the hardware."""

import shutil
import sys
from types import SimpleNamespace

import numpy as np
from test_docs import examples

from sonostream import Control, Subscriber
from sonostream.stream import connection
from sonostream.stream.cases import probes

from scenes import PATIENCE_S

COUNT = 30


class Hardware:
    """A clock, a grabber and a tracker that show one sweep. The probe's marker is hidden for its last ten frames."""

    def __init__(self, frames):
        self._frames = frames
        self._shown = 0

    def time(self):
        return 1000 + self._shown / 30

    def read(self):
        self._shown += 1
        return self._shown <= COUNT, np.dstack([self._frames[self._shown].pixels] * 3)

    def get_frame(self):
        probe = self._frames[self._shown].transforms["ProbeToReference"]
        reference = np.eye(4)
        reference[:3, 3] = (0, 0, -1500 + 0.01 * self._shown)
        if self._shown > COUNT - 10:
            probe = np.full((4, 4), np.nan)
        return [1, 2], [0, 0], [0, 0], [reference @ probe, reference], [0.1, 0.1]

    def start_tracking(self):
        pass

    stop_tracking = start_tracking


def test_the_grabber_feeds_the_dashboard(recording, frames, serving, tmp_path, monkeypatch):
    grabber, dashboard = examples("recipes.md", "python")[:2]
    hardware = Hardware(frames)
    monkeypatch.setitem(sys.modules, "cv2", SimpleNamespace(VideoCapture=lambda device: hardware))
    monkeypatch.setitem(sys.modules, "sksurgerynditracker.nditracker", SimpleNamespace(NDITracker=lambda _: hardware))
    monkeypatch.chdir(tmp_path)
    shutil.copy(recording[1], "probe.toml")
    lines = []

    def grab_once_subscribed(subscriber):
        exec(grabber.replace("import time\n", ""), {"time": hardware})
        return subscriber

    monkeypatch.setattr(Subscriber, "__enter__", grab_once_subscribed)
    monkeypatch.setattr(probes, "MAX_WAIT_S", PATIENCE_S)
    with serving() as server:
        monkeypatch.setattr(connection, "DEFAULT_PORT", server.port)
        exec(dashboard, {"print": lines.append})
        with Control() as control:
            counts = control.status().probes["grabber"]
    assert counts.received == COUNT
    assert counts.compounded == COUNT - 10
    assert any("bone on" in line for line in lines)
    assert any("ProbeToTracker" in line for line in lines)
