"""A sender's messages as events, and those as records. What is malformed is an event too, so that it is counted."""

from collections.abc import Sequence

import msgspec

from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Command, Configure, Drop, Event, Frame, Pose
from sonostream.engine.picture.pixels import check_layout
from sonostream.stream import protocol
from sonostream.stream.protocol import Part, ProtocolError
from sonostream.stream.recording.records import Record
from sonostream.stream.server.sessions import Entry


def decode(parts: Sequence[Part]) -> protocol.ToServer:
    """A frame whose header is wrong is still counted, if its sender and number can be read."""
    try:
        return protocol.decode_request(parts)
    except ProtocolError as error:
        if error.fields.get("type") != "frame":
            raise
        try:
            stand_in = {**error.fields, "type": "drop", "reason": "malformed", "message": str(error)}
            return msgspec.convert(stand_in, protocol.Dropped)
        except msgspec.ValidationError:
            raise error from None


def to_event(message: protocol.Numbered, arrays: Sequence[Part]) -> Event:
    if isinstance(message, protocol.Dropped):
        return Drop(message.reason, " ".join(message.message.split())[:500])
    if isinstance(message, protocol.PoseHeader):
        return Pose(protocol.matrices(message.transforms), message.time_s, message.statuses)
    assert isinstance(message, protocol.FrameHeader)
    try:
        check_layout(message.shape, message.dtype)
        pixels = protocol.array_from(arrays[0] if arrays else b"", message.shape, message.dtype)
    except SonostreamError as error:
        return Drop("malformed", f"Frame {message.seq}: {error}")
    return Frame(pixels, protocol.matrices(message.transforms), message.time_s, message.statuses, message.image_valid)


def to_record(probe: str, source: protocol.Source, entry: Entry, failed: Drop | None) -> Record:
    """failed: stands in for a frame that the pipeline could not process, so that a replay does not try it again."""
    event, message, session = failed or entry.event, entry.message, entry.session
    return Record(
        probe,
        session.sender if session else "",
        message.seq if message else 0,
        session.consumed_seq if session else 0,
        source if isinstance(event, Configure) else None,
        event.config if isinstance(event, Configure) else None,
        event.action if isinstance(event, Command) else None,
        message if isinstance(message, protocol.FrameHeader) and len(entry.data) else None,
        message if isinstance(message, protocol.PoseHeader) else None,
        (event.reason, event.message) if isinstance(event, Drop) else None,
    )
