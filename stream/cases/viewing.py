"""A stored case, brought back to be looked at. Its files stay as they are."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.errors import SonostreamError
from sonostream.engine.registration.register import register
from sonostream.engine.registration.surfaces import Surface
from sonostream.engine.registration.target import Target
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.handover import Handover
from sonostream.stream.cases.restoring import bring_back
from sonostream.stream.recording.reader import Recording
from sonostream.stream.recording.records import Record, Registered
from sonostream.stream.results import surface_from_wire
from sonostream.stream.storage.archive import CaseFolder
from sonostream.stream.storage.finding import StoredCase

REGISTERED_AGAIN = (
    "Version 0.1.0 did not record its registration. This one was made again from the frames, and may differ from the "
    "one that was shown."
)


def blank_case(stored: StoredCase, model: BoneModel) -> Case:
    """An empty case in a stored one's place. It saves only when it is stepped, so do not step it."""
    case = Case(stored.info, stored.folder or CaseFolder(stored.path.parent), model, Handover([]), now=0.0)
    case.navigator.waits = True
    return case


@contextmanager
def viewed(stored: StoredCase, model: BoneModel) -> Iterator[Case]:
    """The case as it was last."""
    case = blank_case(stored, model)
    try:
        bring_back(case, stored, now=0.0, read_only=True)
        if stored.recording and lacks_registrations(stored.recording):
            LateRegistrar().register(case)
        yield case
    finally:
        case.close(finished=False)


def lacks_registrations(recording: Recording) -> bool:
    """Whether a recording is of the format that kept a CT, but not what came of it."""
    return recording.about.format == "1"


class LateRegistrar:
    """Registers the CT of a recording that holds no results."""

    def __init__(self) -> None:
        self._target: tuple[object, Target] | None = None

    def register(self, case: Case) -> None:
        """Brings the case's registration up to date with its frames."""
        live = case.navigator.registrations().get("")
        probe = case.roster.probes.get(live.probe or "") if live else None
        if live is None or live.current or probe is None or not probe.pipeline.compounded:
            return
        ct = case.registrations.cts[""]
        surface = case.registrations.surfaces[ct.surface]
        registered = Registered("", ct.surface, probe.name, probe.pipeline.epoch, probe.pipeline.volume.version, None)
        try:
            if self._target is None or self._target[0] != surface:
                self._target = surface, Target(Surface.from_rows(surface_from_wire(surface), ct.plan))
            start = None if ct.start is None else np.reshape(ct.start, (4, 4))
            registered = replace(registered, result=register(probe.surfaces.since(0).surfaces, self._target[1], start))
        except SonostreamError as error:
            registered = replace(registered, problem=str(error))
        case.happen(Record(registration=registered))
        if REGISTERED_AGAIN not in case.notes:
            case.notes.append(REGISTERED_AGAIN)
