"""Gives a server the CTs, the plan and the landmarks of a recording that is about to be replayed."""

from collections.abc import Iterable
from pathlib import Path

from sonostream.engine.navigation.figures import Markups
from sonostream.stream import protocol
from sonostream.stream.control import Control
from sonostream.stream.recording.reader import Recording
from sonostream.stream.recording.records import Record
from sonostream.stream.results import ct_image_from_wire, surface_from_wire

_PATIENCE_S = 300.0


def send_recorded_ct(path: Path, control: Control, probe: str) -> str:
    """Loads what a recording had at its end, to be registered to this probe. Returns a note for the user, or "".

    A server that has a CT keeps it, since it may be that of a patient on the table.
    """
    cts: dict[str, Record] = {}
    images: dict[str, Record] = {}
    markups = Markups()
    for record in Recording(path).records():
        if record.ct:
            cts.pop(record.ct.bone, None)
            cts[record.ct.bone] = record
        elif record.ct_image:
            kept = {loaded.ct.surface for loaded in cts.values() if loaded.ct}
            images = {surface: image for surface, image in images.items() if surface in kept}
            images[record.ct_image.surface] = record
        elif record.markups:
            markups = record.markups
    if not cts:
        return ""
    status = control.status()
    if status.registrations:
        return "The server already has a CT, so the recording's was not loaded."
    for record in cts.values():
        _send_ct(control, record, images, probe, status.case.id)
    if markups.screws or markups.landmarks:
        _send_markups(control, markups, cts.values())
    return ""


def _send_markups(control: Control, markups: Markups, cts: Iterable[Record]) -> None:
    """Those that were marked on an earlier CT are left out."""
    from sonostream.engine.navigation.anatomy import mark_bones, rigid_pieces

    pieces = []
    for record in cts:
        assert record.ct is not None
        pieces += rigid_pieces(record.ct.surface, record.ct.bone, record.ct.plan, surface_from_wire(record.content()))
    placed = mark_bones(pieces, markups).markups
    control.load_plan(screw for screw in placed.screws if screw.bone is not None)
    control.load_landmarks((mark for mark in placed.landmarks if mark.bone is not None), markups.tolerance_mm)


def _send_ct(control: Control, record: Record, images: dict[str, Record], probe: str, case: str) -> None:
    ct = record.ct
    assert ct is not None
    request = protocol.LoadCt(ct.start, ct.bone, ct.plan, probe=probe, case=case)
    control.request(request, protocol.Done, surface_from_wire(record.content()), patience_s=_PATIENCE_S)
    if (picture := images.get(ct.surface)) and picture.ct_image:
        image = picture.ct_image.image
        voxels = ct_image_from_wire(image, picture.content()).voxels
        control.request(protocol.LoadCtImage(image, ct.bone, case=case), protocol.Done, voxels, patience_s=_PATIENCE_S)
