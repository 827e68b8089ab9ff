"""The bone points of each of a probe's frames, which live registration works from.

Frames are numbered from 0, and keep their numbers. Past a limit, those that repeat a place are thinned out, so that
a long case takes no more memory than a short one.
"""

import uuid
from collections.abc import Callable

import numpy as np

from sonostream.engine.arrays import Array, cell_numbers
from sonostream.engine.registration.frames import FrameSurface, FrameSurfaces
from sonostream.engine.state import pack_state
from sonostream.stream.storage.saver import Saver
from sonostream.stream.storage.state import NumberedSurfaces, SurfacesState

MAX_FRAMES = 24_000
_FILE_FRAMES = 500
_PLACE_MM = 2.0


class KeptSurfaces:
    """One probe's frames since its volume last started again.

    files: full batches, by the name of the file that holds each. The rest are saved with the case's state.
    """

    def __init__(self, saver: Saver) -> None:
        self.files: dict[str, NumberedSurfaces] = {}
        self.next_number = 0
        self._saver = saver
        self._tail = NumberedSurfaces.joined([])
        self._newest: list[FrameSurface] = []

    def __len__(self) -> int:
        return sum(len(batch.numbers) for batch in self.files.values()) + len(self._tail.numbers) + len(self._newest)

    def state(self) -> SurfacesState:
        self._gather()
        return SurfacesState(list(self.files), self._tail, self.next_number)

    def restore(self, state: SurfacesState, read: Callable[[str], NumberedSurfaces | None]) -> None:
        """Goes on from a state. read: gives the batch in a file, or None if it is lost."""
        self.files = {name: batch for name in state.files if (batch := read(name))}
        self.next_number = state.next_number
        self._tail = state.tail

    def add(self, frame: FrameSurface) -> None:
        self._newest.append(frame)
        self.next_number += 1
        if len(self._tail.numbers) + len(self._newest) < _FILE_FRAMES:
            return
        self._gather()
        self._file(self._tail)
        self._tail = NumberedSurfaces.joined([])
        if len(self) > MAX_FRAMES:
            everything = self.since(0)
            self._replace(everything.where(_worth_keeping(everything.surfaces)))

    def since(self, number: int) -> NumberedSurfaces:
        """The frames from this number on."""
        self._gather()
        batches = [batch for batch in self.files.values() if batch.numbers[-1] >= number]
        joined = NumberedSurfaces.joined([*batches, self._tail])
        return joined.where(joined.numbers >= number)

    def batches(self) -> list[FrameSurfaces]:
        """Every frame, uncopied. Later frames do not change these, so another thread may read them."""
        self._gather()
        return [batch.surfaces for batch in (*self.files.values(), self._tail)]

    def start_again(self, keep_from: int | None = None) -> None:
        """Forgets every frame, or those before this number."""
        self._replace(self.since(self.next_number if keep_from is None else keep_from))

    def _gather(self) -> None:
        if self._newest:
            numbers = np.arange(self.next_number - len(self._newest), self.next_number)
            newest = NumberedSurfaces(numbers, FrameSurfaces.of(self._newest))
            self._tail = NumberedSurfaces.joined([self._tail, newest])
            self._newest = []

    def _file(self, batch: NumberedSurfaces) -> None:
        name = f"frames-{uuid.uuid4().hex[:12]}.bin"
        self.files[name] = batch
        self._saver.attach(name, [pack_state(batch)])

    def _replace(self, kept: NumberedSurfaces) -> None:
        for name in self.files:
            self._saver.detach(name)
        self.files = {}
        self._tail = NumberedSurfaces.joined([])
        if len(kept.numbers):
            self._file(kept)


def _worth_keeping(frames: FrameSurfaces) -> Array:
    """A mask of half of the limit: the latest frames, and of the others the first few at each place."""
    kept = np.zeros(len(frames), bool)
    kept[-MAX_FRAMES // 6 :] = True
    earlier = np.flatnonzero(~kept & ~frames.paused)
    if not len(earlier):
        return kept
    places = cell_numbers(frames.image_to_reference[earlier, :3, 3], _PLACE_MM)
    by_place = np.argsort(places, kind="stable")
    visit = np.empty(len(earlier), int)
    visit[by_place] = np.arange(len(earlier)) - np.searchsorted(places[by_place], places[by_place])
    kept[earlier[np.argsort(visit, kind="stable")[: MAX_FRAMES // 3]]] = True
    return kept
