"""Brings a case back from its checkpoint and the tail of its recording."""

import logging
from pathlib import Path
from typing import Any

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.errors import SonostreamError
from sonostream.stream import protocol
from sonostream.stream.recording.reader import Recording
from sonostream.stream.recording.records import Record
from sonostream.stream.server.checkpoint import read_checkpoint
from sonostream.stream.server.probe import ProbeState
from sonostream.stream.server.roster import Roster
from sonostream.stream.server.sessions import Session, fate_of

log = logging.getLogger("sonostream")


def last_recording(folder: Path, case: str | None) -> Recording:
    """The one written to last, of this case if one is named.

    An empty case that only came of starting the server does not count. One that was asked for does, or the next
    patient's frames would join the last one's volume.
    """
    for path in sorted(folder.glob("*.mcap"), key=lambda path: -path.stat().st_mtime):
        try:
            recording = Recording(path)
        except SonostreamError:
            continue
        if case in (None, recording.about["name"]) and (
            recording.about["deliberate"] or next(recording.records(), None)
        ):
            return recording
    raise SonostreamError(f"{folder} holds no recording{f' of the case {case}' if case else ''} to resume.")


def state_of(roster: Roster, ct: Record | None) -> Any:
    """Plain values and engine objects, for a checkpoint."""
    probes = {name: (probe.source, probe.pipeline) for name, probe in roster.probes.items()}
    senders = [
        (s.sender, s.probe, s.consumed_seq, [(f.seq, f.fate, f.message) for f in s.known_fates()])
        for s in roster.sessions.values()
    ]
    return probes, senders, ct and ct.ct and (ct.ct.start, ct.ct.probe, bytes(ct.data))


def resume(recording: Recording, roster: Roster, model: BoneModel, now: float) -> tuple[int, Record | None]:
    """Fills the roster. Returns where the last whole record ends, and the case's CT if it has one."""
    checkpoint = read_checkpoint(recording.path, model)
    end, (probes, senders, ct_at) = checkpoint or (recording.start, (dict[str, Any](), [], None))
    for name, (source, pipeline) in probes.items():
        roster.probes[name] = ProbeState(name, source, pipeline, now)
    for sender, probe, seq, fates in senders:
        roster.sessions[sender] = Session.restored(sender, probe, seq)
        roster.sessions[sender].fates.extend(protocol.Fate(*fate) for fate in fates)
    ct, count = ct_at and Record("", ct=protocol.LoadCt(ct_at[0], probe=ct_at[1]), data=ct_at[2]), 0
    for stamped in recording.records(end):
        record, end = stamped.record, stamped.end
        if (event := record.event()) is None:
            ct = record
            continue
        if record.config and record.source:
            roster.probes.setdefault(
                record.probe, roster.new_probe(record.probe, record.source, record.config, now)
            ).source = record.source
        result, count = roster.probes[record.probe].pipeline.handle(event), count + 1
        if record.sender:
            session = roster.sessions.setdefault(record.sender, Session.restored(record.sender, record.probe, 0))
            session.received_seq = session.consumed_seq = record.settled
            session.fates.append(fate_of(record.seq, result))
    for session in roster.sessions.values():  # Poses that overtook the last frame will be sent again.
        settled = {fate.seq: fate for fate in session.fates if fate.seq <= session.consumed_seq}
        session.fates.clear()
        session.fates.extend(settled[seq] for seq in sorted(settled))
    roster.probes |= {
        name: ProbeState(name, probe.source, probe.pipeline, now) for name, probe in roster.probes.items()
    }
    log.info(
        "Resumed the case %s from %s and %d recorded events.",
        recording.about["name"],
        "a checkpoint" if checkpoint else "its start",
        count,
    )
    return end, ct
