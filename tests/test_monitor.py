import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from sonostream import Sender
from sonostream.clients.monitor.feed import Feed
from sonostream.clients.monitor.pictures import MAP_COLOUR

from scenes import eventually, plate_frame

widgets = pytest.importorskip("PySide6.QtWidgets", reason="Qt's system libraries are missing", exc_type=ImportError)


@pytest.fixture(scope="module")
def window_class():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    application = widgets.QApplication.instance() or widgets.QApplication([])
    from sonostream.clients.monitor.window import Window

    yield Window
    application.processEvents()


def test_the_window_follows_a_server_through_a_restart(serving, window_class):
    def shows(text):
        window.display(feed.state)
        return text in f"{window.headline.text()} {window.counts.text()} {window.problems.text()}"

    with serving() as first:
        feed, window = Feed(first.address, None), window_class(first.address)
        feed.start()
        eventually(lambda: shows("WAITING FOR FRAMES"))
        with Sender(server=first.address, probe="<b>left", source="replay") as sender:
            for z in range(10):
                sender.send(plate_frame(z, z))
            sender.send(plate_frame(statuses={"ImageToReference": "OUT_OF_VIEW"}))
        eventually(
            lambda: shows("Compounded 10") and shows("OUT_OF_VIEW") and shows("NO FRAMES FOR") and shows("<b>left")
        )
        assert np.median(window.volume_view.state.points_mm[:, 1]) == pytest.approx(20, abs=0.6)
        assert window.frame_view.shown.seq == 11
    with closing(feed):
        eventually(lambda: shows("NO SERVER"))
        with serving(first.port):
            eventually(lambda: shows("WAITING FOR FRAMES"))
            assert not len(window.volume_view.state.points_mm) and window.frame_view.shown is None


def test_a_screenshot_shows_the_map_and_the_volume(cli, address, phantom, frames, tmp_path):
    with Sender(phantom.config, address, source="replay") as sender:
        for frame in frames[:50]:
            sender.send(frame)
    cli("monitor", "--server", address, "--screenshot", "shot.png")
    left, right = np.split(np.asarray(Image.open(tmp_path / "shot.png").convert("RGB"))[90:-90].astype(int), 2, axis=1)
    assert (left[..., 0] - left[..., 2] > 0.3 * (MAP_COLOUR[0] - MAP_COLOUR[2])).sum() > 300
    assert (right.min(axis=2) > 100).sum() > 10_000


def test_the_window_loads_no_kernels():
    check = "import sys, sonostream.clients.monitor.window; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "False"
