"""The two files that say what a case's folder holds.

Each save writes the same content over both, one after the other. So one is always whole, whenever the server is
killed, and damage to one costs nothing.
"""

from pathlib import Path
from typing import NamedTuple

import msgspec

from sonostream.engine.errors import SonostreamError
from sonostream.engine.state import unpack_state
from sonostream.stream.storage import disk
from sonostream.stream.storage.page_files import PageTable
from sonostream.stream.storage.state import FORMAT, CaseState

STATE_FILES = ("state.copy1", "state.copy2")


class RecordingPlace(msgspec.Struct, frozen=True):
    """The point of the recording at which a state was taken.

    offset: where the next record begins. records: how many come before it.
    stands_alone: the file holds all of the work done before it began.
    """

    file: str
    offset: int
    records: int
    stands_alone: bool


class SavedCase(msgspec.Struct, frozen=True):
    """One save of a case. number: rises with each. volumes: by probe. recording: None unless one was being made."""

    number: int
    state: CaseState
    volumes: dict[str, PageTable]
    recording: RecordingPlace | None


class LatestSave(NamedTuple):
    """The newer of the two copies. file: the name of one that holds it. damage: what was wrong with the other."""

    saved: SavedCase
    file: str
    damage: str


def read_latest(folder: Path) -> LatestSave:
    """A case's last save. Raises DamageError if neither copy is whole."""
    copies: dict[str, SavedCase] = {}
    damage = []
    for name in STATE_FILES:
        try:
            (content,) = disk.read_blocks(folder / name, count=1)
        except disk.DamageError as error:
            damage.append(str(error))
            continue
        copies[name] = unpack_state(content, SavedCase)
        if copies[name].state.format > FORMAT:
            raise SonostreamError(f"{folder} was saved by a later version. Upgrade Sonostream to open it.")
    if not copies:
        raise disk.DamageError(" ".join(damage))
    newest = max(copies, key=lambda name: copies[name].number)
    return LatestSave(copies[newest], newest, " ".join(damage))
