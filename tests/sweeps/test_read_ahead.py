"""Reading frames ahead on another thread."""

import threading

import pytest

from sonostream import SonostreamError
from sonostream.clients import read_ahead as module


@pytest.fixture(params=[1, 4], autouse=True)
def cores(request, monkeypatch):
    monkeypatch.setattr(module, "usable_cores", lambda: request.param)


def test_everything_before_a_damaged_frame_comes_first_and_in_order():
    def damaged():
        yield from range(20)
        raise SonostreamError("It is damaged at frame 20.")

    got = []
    with pytest.raises(SonostreamError, match="frame 20"):
        for item in module.read_ahead(damaged()):
            got.append(item)
    assert got == list(range(20))


def test_a_reader_that_is_left_reads_little_more_and_leaves_no_thread():
    threads = threading.active_count()
    items = iter(range(1000))
    assert next(module.read_ahead(items)) == 0
    assert next(items) <= 5
    assert threading.active_count() <= threads
