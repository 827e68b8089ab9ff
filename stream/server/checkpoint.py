"""A case's state at one point of its recording, so that resuming need only replay what came after.

It is a cache: one made by other code or another model, or damaged, is ignored, and the whole recording is replayed.
"""

import hashlib
import io
import itertools
import logging
import pickle
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import sonostream.engine
from sonostream.engine.bone.models import BoneModel
from sonostream.engine.volume.pages import Pages
from sonostream.stream.formats.files.private import open_private
from sonostream.stream.recording.writer import Recorder

_PAGES_PER_TURN = 128
_SAFE = {
    "builtins": {"set", "slice", "bytearray"},
    "collections": {"Counter", "deque"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
}

log = logging.getLogger("sonostream")


@cache
def _code_digest() -> str:
    sources = [
        *sorted(Path(sonostream.engine.__file__).parent.rglob("*.py")),
        Path(__file__),
        Path(__file__).with_name("resume.py"),
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _path(recording: Path) -> Path:
    return recording.with_suffix(".checkpoint")


class _Writer(pickle.Pickler):
    """Leaves out the model and the volumes' pages, and starts a copy of the pages as they are now."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.copies: list[Iterator[Any]] = []

    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, Pages):
            self.copies.append(iter(obj.copy_out(0).take, None))
        return "pages" if isinstance(obj, Pages) else "model" if isinstance(obj, BoneModel) else None


class _Reader(pickle.Unpickler):
    """Builds only arrays, containers and the engine's own classes, so that a file cannot run code."""

    def __init__(self, file: BinaryIO, model: BoneModel) -> None:
        super().__init__(file)
        self.pages: list[Pages] = []
        self._model = model

    def find_class(self, module: str, name: str) -> Any:
        ours = module.startswith(("sonostream.engine.geometry.", "sonostream.engine.volume.")) or module in (
            f"sonostream.engine.{part}" for part in ("config", "pipeline", "pixels")
        )
        found = (
            super().find_class(module, name) if (ours and "." not in name) or name in _SAFE.get(module, ()) else None
        )
        if found is None or (ours and not (isinstance(found, type) and found.__module__ == module)):
            raise pickle.UnpicklingError(f"{module}.{name} does not belong in a checkpoint.")
        return found

    def persistent_load(self, pid: Any) -> Any:
        if pid == "pages":
            self.pages.append(Pages())
        return self.pages[-1] if pid == "pages" else self._model


def write_checkpoint(recorder: Recorder, model: BoneModel, state: Any) -> Iterator[None]:
    """Takes the state at the first step, then copies a little of the volumes at each. The recorder's thread writes."""
    pickler = _Writer(content := io.BytesIO())
    pickler.dump(state)
    draft, files = _path(recorder.path).with_suffix(".checkpoint-draft"), list[BinaryIO]()

    def begin() -> None:
        draft.unlink(missing_ok=True)
        files.append(open_private(draft))
        pickle.dump((_code_digest(), model.digest, recorder.size_bytes), files[0])
        files[0].write(content.getbuffer())

    def finish() -> None:
        files[0].close()
        draft.replace(_path(recorder.path))

    recorder.submit(begin)
    for copy in pickler.copies:
        for batch in itertools.chain(copy, [None]):
            recorder.submit(partial(lambda part: pickle.dump(part, files[0], pickle.HIGHEST_PROTOCOL), batch), 600_000)
            yield
    recorder.submit(finish)


def read_checkpoint(recording: Path, model: BoneModel) -> tuple[int, Any] | None:
    """The offset in the recording at which the state was taken, and the state."""
    if not _path(recording).exists():
        return None
    try:
        with _path(recording).open("rb") as file:
            code, weights, offset = _Reader(file, model).load()
            if (code, weights) != (_code_digest(), model.digest) or offset > recording.stat().st_size:
                raise pickle.UnpicklingError("It was made by another version or model.")
            reader = _Reader(file, model)
            state = reader.load()
            for pages in reader.pages:
                for batch in iter(lambda: _Reader(file, model).load(), None):
                    pages.copy_in(batch, 1)
            return offset, state
    except Exception as error:  # A damaged pickle can raise anything.
        log.warning("The checkpoint cannot be used, so the whole recording is replayed. %s", error)
        return None
