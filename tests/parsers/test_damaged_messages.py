"""Requests, replies and PLUS's commands that are right except in one place."""

import logging
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import msgpack
import msgspec
import numpy as np
import pytest
from damage import DAMAGE, ODDITIES, damaged, with_odd_value
from hypothesis import given, settings
from hypothesis import strategies as st
from theatre import BACKS_MM, CONFIG, LANDMARKS, SCREWS, Theatre, ball

from sonostream import SonostreamError
from sonostream.engine.registration.surfaces import Surface
from sonostream.stream import protocol
from sonostream.stream.connection import parse_address
from sonostream.stream.igtl import contents
from sonostream.stream.igtl.framing import Packet, Unpacker, pack
from sonostream.stream.igtl.remote import Remote

from wire import TOKEN

pytestmark = pytest.mark.parser

PLACED = np.eye(4).ravel().tolist()
BONES = Surface.of_bones({"L4": ball(np.array([10.0, 20, 100]), count=200)})
PICTURE = protocol.CtImage((4, 5, 6), (-15.0, -5.0, 75.0), (10.0, 12.0, 25.0), (-450.0, 1350.0))
REQUESTS = [
    (protocol.LoadCt(PLACED, "femur", BONES.plan(True, (1, 2, 3))), BONES.rows().tobytes()),
    (protocol.LoadCtImage(PICTURE, "L4"), bytes(120)),
    (protocol.LoadPlan(SCREWS), b""),
    (protocol.ChooseScrew("L4 screw"), b""),
    (protocol.LoadLandmarks(LANDMARKS, 1.5), b""),
    (protocol.CheckLandmark("L4 back", "Stylus", probe="p"), b""),
    (protocol.Calibrate(msgspec.to_builtins(CONFIG), probe="p"), b""),
    (protocol.LockRegistration(True), b""),
    (protocol.GiveCommand("pause", probe="p"), b""),
    (protocol.PutVolume((4, 5, 6), "uint8", PLACED), bytes(120)),
    (protocol.GetBricks(through_mm=(16.0, 20.0, 2.0), probe="p"), b""),
    (protocol.GetSurfaces(probe="p"), b""),
    (protocol.GetCt("L4"), b""),
    (protocol.GetCtImage("L4"), b""),
    (protocol.GetNavigation(probe="p"), b""),
    (protocol.GetConfig(probe="p"), b""),
]


def fields_of(message):
    return msgpack.unpackb(protocol.encode(message)[0])


@pytest.fixture
def faults(monkeypatch):
    """The errors that the server logs as faults of its own, and outlives."""
    logged = []
    monkeypatch.setattr(logging.getLogger("sonostream"), "exception", lambda *words: logged.append(words))
    return logged


@settings(max_examples=min(settings.default.max_examples // 4, 2000))  # Each has a case of its own.
@given(st.sampled_from(REQUESTS), st.data())
def test_an_odd_request_is_answered_and_the_case_goes_on_and_resumes(model, faults, sample, data):
    message, part = sample
    fields = fields_of(message)
    kind = fields.pop("type")
    del fields["v"], fields["id"], fields["token"]
    fields = with_odd_value(fields, data, ODDITIES)
    faults.clear()
    with TemporaryDirectory() as folder:
        with Theatre(model, Path(folder)) as theatre:
            theatre.prepare()
            theatre.hold("L4", BACKS_MM["L4"])
            reply = theatre.wire.ask(kind, part, now=theatre.now, token=TOKEN, **fields)
            assert "Internal" not in reply.get("message", "")
            theatre.scan(1)
            theatre.show("L4", BACKS_MM["L4"])
            assert not theatre.status().case.problem
        with Theatre(model, Path(folder), resume=True) as theatre:
            assert not theatre.status().case.notes
    assert not faults


@pytest.fixture(scope="module")
def theatre(model, tmp_path_factory):
    with Theatre(model, tmp_path_factory.mktemp("cases")) as own:
        own.prepare()
        own.touch("L4")
        yield own


@pytest.fixture(scope="module")
def replies(theatre):
    return [fields_of(reply) for reply in (theatre.status(), theatre.navigation(), theatre.greet())]


@given(st.data(), DAMAGE)
def test_a_damaged_reply_is_read_or_refused(replies, data, damage):
    fields = data.draw(st.sampled_from(replies))
    for header in (msgpack.packb(with_odd_value(fields, data, ODDITIES)), damaged(msgpack.packb(fields), damage)):
        with suppress(SonostreamError):
            assert isinstance(protocol.decode_reply([header]), protocol.ToClient)


COMMANDS = [
    '<Command Name="RequestDeviceIds" DeviceType="VirtualCapture"/>',
    '<?xml version="1.0" encoding="UTF-8"?><Command Name="GetVolumeReconstructionSnapshot" OutputVolDeviceName="é"/>',
    '<Command Name="ReconstructVolume" InputSeqFilename="C:\\data\\Scout.mha"><Note>&amp;&#233;</Note></Command>',
]


@given(st.sampled_from(COMMANDS), st.booleans(), DAMAGE)
def test_a_damaged_plus_command_gets_one_reply_that_can_be_read(theatre, xml, as_string, damage):
    if as_string:
        packet = Packet("STRING", "CMD_7", damaged(contents.write_string(xml), damage))
    else:
        packet = Packet("COMMAND", "", damaged(contents.write_command(7, "Name", xml), damage), version=2)
    sent = b"".join(map(pack, Remote(theatre, None, allowed=True).answer(packet)))
    *_, reply = Unpacker().feed(sent)
    answer = contents.read_string(reply.content) if as_string else contents.read_command(reply.content)[1]
    assert ElementTree.fromstring(answer).get("Status") in ("SUCCESS", "FAIL")


@given(st.text("0169.:/[]-tcp ²٣", max_size=12))
def test_any_text_is_an_address_or_refused(text):
    with suppress(SonostreamError):
        host, port = parse_address(text, 18950)
        assert host and 0 < port < 65536
