"""A locator that is stopped, stored and restored goes on exactly as one that never stopped."""

from dataclasses import replace

import numpy as np
from feeds import CALIBRATION, CONFIG, FACE_PX, FRAMES, SHAPE, in_fan, judged, swept, tissue, with_margins
from hypothesis import given, settings
from hypothesis import strategies as st

from sonostream import Config, Frame
from sonostream.engine.config import Depth
from sonostream.engine.picture.locator import Locator, LocatorState
from sonostream.engine.picture.repeats import REMEMBERED_FRAMES
from sonostream.engine.state import pack_state, unpack_state
from sonostream.simulators import screen

FAULTS = {
    "none": lambda images, n: images[n],
    "frozen": lambda images, n: screen.with_noise(images[n // 6 * 6], 1, np.random.default_rng(n)),
    "review": lambda images, n: images[n // 2],
    "menu": lambda images, n: screen.with_menu(images[n], (70, 60, 250, 190)),
    "label": lambda images, n: screen.with_text(images[n], "Left tibia, distal", (90, 240)),
    "air": lambda images, n: screen.in_air(SHAPE, np.random.default_rng(n)),
    "deeper": lambda images, n: screen.zoomed(images[n], (0.8, 0.8), FACE_PX),
    "zoomed": lambda images, n: screen.zoomed(images[n], (1.3, 1.3), FACE_PX),
    "flipped": lambda images, n: images[n][::-1],
    "smaller": lambda images, n: images[n][::2, ::2],
    "10 bits": lambda images, n: images[n].astype(np.uint16) * 4,
}
DEEPER = {"ImageToProbe": (CALIBRATION @ screen.zoom_matrix((0.8, 0.8), FACE_PX)).tolist()}
CONFIGS = (
    CONFIG,
    Config(CONFIG.transforms, depths=(Depth(56, DEEPER),)),
    Config(depths=(Depth(45, CONFIG.transforms, face_width_px=220), Depth(56, DEEPER, face_width_px=176))),
)

episodes = st.lists(st.tuples(st.sampled_from(list(FAULTS)), st.integers(1, 8), st.booleans()), min_size=2, max_size=6)


def outcome(locator, frame):
    fate, message, located = judged(locator, frame)
    if located is None:
        return fate, message
    return fate, message, located.grid.region, located.grid.pixel_mm, located.changed, hash(located.grey.tobytes())


@settings(max_examples=30)
@given(episodes, st.sampled_from([with_margins, in_fan]), st.sampled_from(CONFIGS))
def test_a_locator_restored_before_every_frame_gives_the_same_regions_and_fates(episodes, look, config):
    images = look(tissue())
    steps = [(fault, is_hidden) for fault, length, is_hidden in episodes for _ in range(length)]
    frames = swept(FAULTS[fault](images, n) for n, (fault, _) in enumerate(steps))
    unbroken = Locator(config)
    stored = pack_state(unbroken.state())
    for frame, (fault, is_hidden) in zip(frames, steps, strict=True):
        if is_hidden and fault != "none":
            frame = replace(frame, statuses={"ProbeToReference": "MISSING"})
        restored = Locator(config)
        restored.restore(unpack_state(stored, LocatorState))
        state = unbroken.state()
        assert outcome(restored, frame) == outcome(unbroken, frame)
        assert pack_state(state) == stored, "A later frame changed a state that had been taken."
        stored = pack_state(restored.state())


def test_the_state_stops_growing():
    locator = Locator(CONFIG)
    sizes = []
    for lap in range(REMEMBERED_FRAMES // FRAMES + 3):
        for frame in swept(np.roll(tissue(), 7 * lap, axis=2), start=lap * FRAMES):
            assert judged(locator, Frame(frame.pixels, frame.transforms))[0] == "live"
        sizes.append(len(pack_state(locator.state())))
    assert sizes[-1] < sizes[-2] + 100 < 500_000
