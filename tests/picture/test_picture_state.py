"""A locator that is stopped, stored and restored goes on exactly as one that never stopped."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sonostream import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.picture.locator import Locator, LocatorState
from sonostream.engine.state import pack_state, unpack_state

from scenes import plate_frame


def outcome(locator, frame):
    try:
        located = locator.locate(frame)
        if not isinstance(located.pose, UnusableFrameError):
            locator.check(located, tuple(located.pose[:3, 3]))
    except UnusableFrameError as problem:
        return problem.reason
    return located.grid.region, located.changed, located.grey.tobytes()


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(20, 160), st.booleans()), max_size=8), st.integers(0, 8))
def test_a_restored_locator_gives_the_same_regions_and_fates(steps, stop):
    frames = []
    for z_mm, (seed, width, hidden) in enumerate(steps):
        frame = plate_frame(z_mm, seed, statuses={"ImageToReference": "MISSING" if hidden else "OK"})
        frames.append(replace(frame, pixels=frame.pixels * (np.arange(160) < width)))
    first = Locator(Config())
    for frame in frames[:stop]:
        outcome(first, frame)
    state = first.state()
    expected = [outcome(first, frame) for frame in frames[stop:]]
    second = Locator(Config())
    second.restore(unpack_state(pack_state(state), LocatorState))
    assert [outcome(second, frame) for frame in frames[stop:]] == expected
