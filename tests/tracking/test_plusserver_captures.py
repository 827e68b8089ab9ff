"""Bytes that a real PlusServer 2.9 sent, in each of its usual configurations."""

import json

import numpy as np
import pytest
from igtl_feeds import error_mm, judged, on_the_wire, translated

from sonostream import Config, Frame, read_config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Drop
from sonostream.simulators.plus_server import PlusServer
from sonostream.stream.igtl.framing import Unpacker
from sonostream.stream.igtl.translator import Translator

SHAPE = (135, 159)
MARKERS = {3, 4, 7}

# The frames that a hidden marker spoils. These captures need no configuration, and must not be harmed by theirs.
SELF_CONTAINED = {
    "image_reference": set(),
    "image_reference_v1": set(),
    "image_reference_mixer": set(),
    "image_image_imagetoreference": set(),
    "image_probe": set(),
    "image_tracker": set(),
    "image_transducer": set(),
    "usimage_reference": set(),
    "trackedframe_embedded": set(),
    "trackedframe_embedded_nonames": set(),
    "colour": set(),
    "trackedframe_colour": set(),
    "orientation_un": set(),
    "clientinfo": set(),
    "second_probe_hidden": set(),
    "hidden_reference_valid_only": MARKERS,
    "hidden_reference_all": MARKERS,
    "hidden_reference_v1": MARKERS,
    "hidden_trackedframe": MARKERS,
    "hidden_trackedframe_nonames": MARKERS,
    "hidden_linearprobe": {3, 4},
    "hidden_ras": MARKERS,
}
NEED_CALIBRATION = {
    "image_image": set(),
    "image_image_v1": set(),
    "trackedframe": set(),
    "tdata": set(),
    "tdata_v1": set(),
    "tdata_unrequested": set(),
    "position": set(),
    "position_v1": set(),
    "hidden_image_valid_only": MARKERS,
    "hidden_image_all": MARKERS,
    "hidden_image_composed_valid_only": MARKERS,
    "hidden_image_all_v1": MARKERS,
}
OTHERS = {"hidden_image_valid_only_v1", "usmessage", "rf_image", "stock_hololens_trackedframe"}


@pytest.fixture
def captures(data):
    return data / "plusserver"


@pytest.fixture
def truth(captures):
    return np.array(json.loads((captures / "truth.json").read_text())["image_to_reference"])


def outcomes(captures, name, config):
    """The last ten, since some captures have a lead-in."""
    return judged(translated((captures / f"{name}.bin").read_bytes(), config), config)[-10:]


def assert_placed(found, truth, hidden):
    assert len(found) == 10
    for index, outcome in enumerate(found):
        if index in hidden:
            assert outcome.reason == "invalid_pose", index
            assert ("Reference" if index == 7 else "Probe") in str(outcome)
        else:
            assert not isinstance(outcome, UnusableFrameError), (index, outcome)
            assert error_mm(outcome, truth[index], SHAPE) < 0.005, index


def test_no_capture_is_left_out(captures):
    assert {path.stem for path in captures.glob("*.bin")} == {*SELF_CONTAINED, *NEED_CALIBRATION, *OTHERS}


@pytest.mark.parametrize(("name", "hidden"), (SELF_CONTAINED | NEED_CALIBRATION).items())
def test_with_its_configuration(captures, truth, name, hidden):
    assert_placed(outcomes(captures, name, read_config(captures / f"{name}.xml")), truth, hidden)


@pytest.mark.parametrize(("name", "hidden"), SELF_CONTAINED.items())
def test_with_no_configuration(captures, truth, name, hidden):
    assert_placed(outcomes(captures, name, Config()), truth, hidden)


@pytest.mark.parametrize("name", NEED_CALIBRATION)
def test_the_missing_calibration_is_named(captures, name):
    assert "ImageToProbe, is missing" in str(outcomes(captures, name, Config())[-1])


def test_an_old_servers_short_gaps_are_interpolated(captures, truth):
    name = "hidden_image_valid_only_v1"
    found = outcomes(captures, name, read_config(captures / f"{name}.xml"))
    assert max(error_mm(pose, true, SHAPE) for pose, true in zip(found, truth, strict=True)) < 0.6


@pytest.mark.parametrize("name", ["image_image", "tdata", "tdata_unrequested", "trackedframe", "position"])
def test_a_lag_of_one_frame_gives_each_image_the_pose_before(captures, truth, name):
    config = Config(read_config(captures / f"{name}.xml").transforms, lag_s=0.1)
    first, *others = outcomes(captures, name, config)
    assert "NO_POSE_AT_THIS_TIME" in str(first)
    assert max(error_mm(pose, true, SHAPE) for pose, true in zip(others, truth[:-1], strict=True)) < 0.02


def test_an_unread_type_and_rf_data_are_named(captures):
    translator = Translator(Config())
    events = translated((captures / "usmessage.bin").read_bytes(), translator=translator)
    assert not any(isinstance(event, Frame) for event in events)
    assert "USMESSAGE is not read" in translator.problem()
    (drop,) = translated((captures / "rf_image.bin").read_bytes())
    assert isinstance(drop, Drop)
    assert "RF data" in drop.message


@pytest.mark.parametrize("configured", [False, True])
def test_a_stock_configuration_is_placed_by_its_embedded_matrix(captures, configured):
    name = "stock_hololens_trackedframe"
    config = read_config(captures / f"{name}.xml") if configured else Config()
    frames = translated((captures / f"{name}.bin").read_bytes(), config)
    assert [frame.statuses["ImageToReference"] for frame in frames] == ["OK", "OK"]
    # Its ImageToProbe is the identity, which would make the image 82 cm wide.
    assert all("no pixel scale" in str(problem) for problem in judged(frames, config))


@pytest.mark.parametrize(
    ("name", "version", "valid_only"),
    [("hidden_reference_valid_only", 2, True), ("hidden_reference_all", 2, False), ("hidden_reference_v1", 1, True)],
)
def test_the_stand_in_sends_what_the_real_one_did(captures, name, version, valid_only):
    def described(data):
        packets = [packet for packet in Unpacker().feed(data) if packet.kind != "STATUS"]
        return [
            (packet.kind, packet.name, packet.time_s, packet.metadata if packet.kind == "TRANSFORM" else None)
            for packet in packets
        ]

    real = (captures / f"{name}.bin").read_bytes()
    with_metadata = real if version == 2 else (captures / "hidden_reference_all.bin").read_bytes()
    frames = [event for event in translated(with_metadata) if isinstance(event, Frame)]
    times_s = sorted({time_s for _, _, time_s, _ in described(real)})
    stand_in = PlusServer(("127.0.0.1", 0), read_config(captures / f"{name}.xml"), valid_only)
    stand_in.close()
    packets = []
    for frame, time_s in zip(frames, times_s, strict=True):
        tools = {tool: frame.transforms[tool] for tool in ("ProbeToTracker", "ReferenceToTracker")}
        packets += stand_in.packets(Frame(frame.pixels, tools, time_s, frame.statuses))
    assert described(on_the_wire(packets, version)) == described(real)
