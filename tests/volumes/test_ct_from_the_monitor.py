"""A file dialog cannot choose a folder, so the monitor is given one slice of a series."""

from types import SimpleNamespace

import numpy as np
import pytest
from dicom_files import BALL_RAS, along_z, centre_of, write_series

from sonostream.clients.monitor.file_tasks import send_ct_picture


def test_the_chosen_slice_picks_its_series_among_several(tmp_path):
    write_series(tmp_path, along_z(np.arange(0, 44, 2)))
    write_series(tmp_path, along_z(range(100, 108)), prefix="other", SeriesInstanceUID="1.2.4")
    sent = []
    send_ct_picture(SimpleNamespace(load_ct_image=sent.append), tmp_path / "IM13")
    assert centre_of(sent[0]) == pytest.approx(BALL_RAS, abs=0.1)
