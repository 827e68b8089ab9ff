"""Each frame's bone points stay with the case, for registration."""

import numpy as np
import pytest

from sonostream import Control, SonostreamError
from sonostream.engine.events import Restore
from sonostream.stream.cases import surfaces
from sonostream.stream.recording.playback import RecordedSweep
from sonostream.stream.services.messages import RegistrationReport

from scenes import plates, send
from wire import Wire, frame_message


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(surfaces, "_FILE_FRAMES", 4)


def test_they_can_be_pulled_and_outlive_a_resume_but_not_a_reset(serving, tmp_path):
    with serving() as server, Control(server.address) as control:
        send(server.address, plates(9))
        control.pause()
        send(server.address, plates(1, first=9))
        control.record()
        send(server.address, plates(1, first=10))
    with serving(resume=True) as server, Control(server.address) as control:
        header, numbers, frames = control.surfaces()
        assert numbers.tolist() == frames.image_to_reference[:, 2, 3].tolist() == list(range(11))
        assert frames.paused.tolist() == [False] * 9 + [True] * 2
        assert np.median(frames.points_mm()[:, 1]) == pytest.approx(20, abs=0.5)
        assert control.surfaces(epoch=header.epoch, since=7).numbers.tolist() == [7, 8, 9, 10]
        control.reset()
        assert len(control.surfaces(epoch=header.epoch, since=7).frames) == 0
    assert not list(tmp_path.rglob("frames-*"))
    events = RecordedSweep(next(tmp_path.rglob("*.mcap"))).events(earlier_work=True)
    assert [len(event.surfaces) for event in events if isinstance(event, Restore)] == [10]


def test_a_probe_that_goes_to_and_fro_for_hours_keeps_every_place_in_bounded_memory(wire, monkeypatch):
    monkeypatch.setattr(surfaces, "MAX_FRAMES", 36)
    places_mm = [*range(0, 20, 2), *[20.1, 20.2, 20.3] * 50]
    for seq, z_mm in enumerate(places_mm, 1):
        wire.say(frame_message(seq, z_mm))
        wire.hub.step(0)
    kept = wire.hub.case.roster.probes["p"].surfaces.since(0)
    assert len(kept.numbers) <= 40
    assert set(range(10)) | {159} <= set(kept.numbers.tolist())
    assert kept.surfaces.image_to_reference[:, 2, 3].tolist() == [places_mm[number] for number in kept.numbers]


@pytest.mark.parametrize("record", [False, True])
def test_the_frames_since_a_bump_can_outlive_the_reset_that_clears_it(model, tmp_path, record):
    with Wire(model, tmp_path, record=record) as wire:
        for seq in range(1, 11):
            wire.say(frame_message(seq))
        wire.settle()
        assert "No bump" in wire.ask("command", action="reset", since_bump=True)["message"]
        wire.ask("load_ct", np.ones((100, 6), np.float32).tobytes())
        epoch = wire.ask("get_surfaces")["epoch"]
        wire.workers["registration"].tell(
            RegistrationReport("", "", "p", epoch, -1, None, drift="Bump.", drift_frame=7)
        )
        wire.settle()
        assert len(wire.ask("command", action="reset", since_bump=True)["saved"]) == 2
    if record:
        for path in tmp_path.glob("*/state.*"):
            path.write_bytes(b"")
    with Wire(model, tmp_path, resume=True) as wire:
        assert wire.hub.case.roster.probes["p"].surfaces.since(0).numbers.tolist() == [7, 8, 9]
        assert wire.settle().compounded == 0


def test_there_is_nothing_to_lock_without_a_trusted_registration(address):
    with Control(address) as control, pytest.raises(SonostreamError, match="no trusted registration"):
        control.lock_registration()
