"""The bytes of navigation's messages, and who may send them."""

import json
from pathlib import Path

import msgpack
import pytest

from sonostream import Config, SonostreamError
from sonostream.engine.navigation.figures import Guidance, Landmark, LandmarkCheck, Screw, Tool, ToolInCt
from sonostream.stream import protocol
from sonostream.stream.keys import ServerKeys, add_clients, read_keys
from sonostream.stream.server.access import Access
from sonostream.stream.status import CaseStatus, NavigationStatus

from golden import assert_holds

ASKED = {"id": 7, "probe": "p", "token": "t", "case": "c"}
SCREW = Screw("L4 left", (1.0, 2.0, 3.0), (4.0, 5.0, 6.0), "L4")
LANDMARK = Landmark("tip", (7.0, 8.0, 9.0), "L4")
CHECK = LandmarkCheck(
    2, LANDMARK, "p", "Stylus", True, 0.5, 2.0, (0.5, 0.0, 0.0), (1.0, 1.0, 1.0), 0.25, True, [1], "s", 9.5
)
GUIDANCE = Guidance("L4 left", 1.0, 2.0, 3.0, 4.0, 5.0, (1.0, 0.0, 0.0), (0.0, 4.0, 0.0))
TOOL = Tool((1.0, 2.0, 3.0), (0.0, 0.0, 1.0), -2.5, "L4", ToolInCt("L4", (3.0, 2.0, 1.0), (0.0, 1.0, 0.0)), GUIDANCE)
IMAGE = protocol.CtImage((2, 3, 4), (1.0, 2.0, 3.0), (0.5, 0.5, 1.0), (-450.0, 1350.0))
QUESTIONS = [protocol.GetCtImage("L4", **ASKED), protocol.GetNavigation(**ASKED), protocol.GetConfig(**ASKED)]
ORDERS = [
    protocol.LoadCtImage(IMAGE, "L4", **ASKED),
    protocol.LoadPlan([SCREW], **ASKED),
    protocol.ChooseScrew("L4 left", **ASKED),
    protocol.LoadLandmarks([LANDMARK], 1.5, **ASKED),
    protocol.CheckLandmark("tip", "Stylus", **ASKED),
    protocol.Calibrate({"lag_s": 0.25}, **ASKED),
]
FOLLOWING = protocol.Detect(["head"], 20.0, 1, True, protocol.ChosenPlane((1.0, 2.0, 3.0), (0.5,) * 9), **ASKED)
REPLIES = [
    protocol.CtImageHeader(IMAGE, "ct", id=7),
    protocol.ConfigReply("p", Config(lag_s=0.25), id=7),
    protocol.Checked(CHECK, "doubt", "problem", id=7),
    protocol.Navigation("p", "c", 1.5, {"Stylus": TOOL, "Needle": Tool(problem="hidden")}),
    protocol.RawHeader("p", "c", protocol.PoseHeader("s", 3, 1.5, {"AToB": [0.5] * 16}, {"AToB": "OK"})),
    protocol.Status(
        probes={},
        details={},
        rejected_messages=0,
        case=CaseStatus("name", "c", False, "", 0, ""),
        navigation=NavigationStatus([SCREW], "L4 left", [LANDMARK], 1.5, "tip", [CHECK], "doubt"),
    ),
]
MESSAGES = {message.__struct_config__.tag: message for message in (*QUESTIONS, *ORDERS, FOLLOWING, *REPLIES)}
GOLDEN = Path(__file__).with_name("messages.json")


@pytest.mark.parametrize("name", MESSAGES)
def test_a_message_keeps_its_bytes(name):
    message = MESSAGES[name]
    header = bytes.fromhex(json.loads(GOLDEN.read_bytes())[name])
    decode = protocol.decode_reply if message in REPLIES else protocol.decode_request
    assert decode([header]) == message
    assert_holds(msgpack.unpackb(protocol.encode(message)[0]), msgpack.unpackb(header))


def test_a_viewer_may_only_ask_and_a_sender_not_even_that(tmp_path):
    add_clients(tmp_path / "keys", {role: role for role in ("sender", "viewer", "operator")})
    keys = read_keys(tmp_path / "keys", ServerKeys)
    for role, allowed in (("sender", []), ("viewer", QUESTIONS), ("operator", QUESTIONS + ORDERS)):
        for message in QUESTIONS + ORDERS:
            if message in allowed:
                assert Access(keys).admit(message, b"route", keys.clients[role].public).route == b"route"
            else:
                with pytest.raises(SonostreamError, match=f"A {role}'s key"):
                    Access(keys).admit(message, b"route", keys.clients[role].public)
    for message in QUESTIONS + ORDERS:
        with pytest.raises(SonostreamError, match="Only the account"):
            Access(token="another").admit(message, b"route", "")
