"""A stored case, brought back to be looked at. Its files stay as they are."""

from collections.abc import Iterator
from contextlib import contextmanager

from sonostream.engine.bone.models import BoneModel
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.handover import Handover
from sonostream.stream.cases.restoring import bring_back
from sonostream.stream.storage.archive import CaseFolder
from sonostream.stream.storage.finding import StoredCase


@contextmanager
def viewed(stored: StoredCase, model: BoneModel) -> Iterator[Case]:
    """The case as it was last. It saves only when it is stepped, so do not step it."""
    case = Case(stored.info, stored.folder or CaseFolder(stored.path.parent), model, Handover([]), now=0.0)
    try:
        bring_back(case, stored, now=0.0, read_only=True)
        yield case
    finally:
        case.close(finished=False)
