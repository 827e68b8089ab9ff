"""What a landmark check says of a replay of its recording, and of a probe that starts again."""

import pytest
from theatre import BALLS, CONFIG, LANDMARKS, Theatre

from sonostream import Config, Control, SonostreamError, write_report
from sonostream.clients.cli.replay import to_server
from sonostream.clients.sources import OpenedSweep
from sonostream.stream import protocol
from sonostream.stream.recording.ct_playback import send_recorded_ct
from sonostream.stream.recording.playback import RecordedSweep

from wire import TOKEN


def recorded(model, folder, errors_mm):
    """A recording with two sweeps. The landmark is touched with the first error before the reset, the rest after."""
    with Theatre(model, folder, record=True) as theatre:
        theatre.prepare()
        theatre.touch("L3", errors_mm[0])
        theatre.reset()
        theatre.scan()
        theatre.register()
        for error_mm in errors_mm[1:]:
            theatre.touch("L3", error_mm)
    return next(folder.glob("*/*.mcap"))


def join(theatre, **fields):
    """Lets the theatre's sender leave and come back, with these fields in its hello."""
    theatre.wire.hub.case.roster.sessions.clear()
    theatre._seqs.clear()
    sender = f"p {id(theatre)} {theatre.wire.hub.case.info.id}"
    hello = protocol.Hello(sender, "p", "live", token=TOKEN, **fields)
    return theatre.wire.say(protocol.encode(hello), theatre.now, sender.encode())


@pytest.mark.parametrize(
    ("errors_mm", "until", "is_doubted"),
    [
        ([0], None, False),
        ([4], None, True),
        ([4, 0], None, False),
        ([4, 0], "reset", True),
        ([0, 4], "reset", True),
    ],
)
def test_a_recording_is_doubted_unless_each_failure_is_answered_within_it(
    model, tmp_path, errors_mm, until, is_doubted
):
    path = recorded(model, tmp_path, errors_mm)
    sweep = RecordedSweep(path, until=until)
    assert ("L3 back was 4.0 mm off" in sweep.doubt) == is_doubted
    assert sweep.doubt in sweep.warning


def test_a_senders_doubt_outlasts_a_reset_a_new_ct_a_resume_and_a_recording(model, tmp_path):
    with Theatre(model, tmp_path) as theatre:
        join(theatre, doubt="The calibration is wrong.")
        theatre.prepare()
        theatre.reset()
        theatre.scan()
        theatre.load_ct(BALLS, each_bone=True)
        theatre.register()
        assert theatre.trusted() == []
        assert theatre.show("L4", (10, 0, 100)).guidance is None
        assert "never mix" in join(theatre)["message"]
        theatre.record()
    with Theatre(model, tmp_path, resume=True) as theatre:
        assert theatre.status().registration.result.doubts == ["The calibration is wrong."]
        theatre.reset()
        assert join(theatre)["type"] == "welcome"
        theatre.scan()
        theatre.register()
        assert theatre.trusted() == ["L3", "L4"]
    assert RecordedSweep(next(tmp_path.glob("*/*.mcap")), until="reset").doubt == "The calibration is wrong."


def test_a_replay_brings_its_doubt_and_its_plan(model, tmp_path, address):
    path = recorded(model, tmp_path / "first", [4])
    source = OpenedSweep(path)
    to_server([source.events()], source.config, address, "replay", None, recording=source.recording)
    with pytest.raises(SonostreamError, match="landmark check failed never mix"):
        to_server([source.events()], source.config, address, "replay", None)
    with Control(address) as control:
        assert len(control.status().navigation.landmarks) == len(LANDMARKS)
        assert "already has a CT" in send_recorded_ct(path, control, "replay")


def test_a_pass_does_not_come_back_when_the_probe_starts_again_with_another_calibration(theatre):
    assert theatre.touch("L4").passed
    theatre.reset()
    other = {"transforms": CONFIG.transforms, "spacing_mm": 2 * Config().spacing_mm}
    assert join(theatre, config=other)["type"] == "welcome"
    theatre.scan()
    theatre.register()
    assert theatre.trusted() == ["L3", "L4"]
    assert theatre.status().navigation.checks == []


def test_a_report_does_not_count_a_pass_from_before_the_last_sweep(model, tmp_path):
    with Theatre(model, tmp_path / "cases") as theatre:
        theatre.prepare()
        theatre.touch("L4")
        theatre.reset()
        theatre.scan()
        theatre.register(untrusted=["L3"])
        theatre.touch("L3")
        folder = tmp_path / "cases" / theatre.status().case.folder
    page = write_report(folder, tmp_path / "report", model)[0].read_text(encoding="utf-8")
    assert "No check has passed with the last sweep" in page
