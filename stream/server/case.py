"""A case: one patient's work, with its recording and its saved volumes."""

import logging
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.errors import SonostreamError
from sonostream.engine.pipeline import Pipeline
from sonostream.stream import protocol
from sonostream.stream.formats.files.private import create_private
from sonostream.stream.protocol import Part
from sonostream.stream.recording.records import Record
from sonostream.stream.recording.writer import Recorder
from sonostream.stream.server.autosave import Autosave
from sonostream.stream.server.checkpoint import write_checkpoint

CHECKPOINT_FRAMES = 1500
_CHECKPOINT_BACKLOG_BYTES = 8 << 20

log = logging.getLogger("sonostream")


def lock_folder(folder: Path) -> FileLock:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", blocking=False, mode=0o600, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise SonostreamError(f"Another server is recording in {folder}.") from None
    return lock


class Case:
    """The server's current one. folder: where recordings and saved volumes go; with None, nothing is kept."""

    def __init__(self, name: str | None, folder: Path | None, model: BoneModel) -> None:
        self.folder = folder
        self.recorder: Recorder | None = None
        self._model, self._autosave = model, Autosave(folder or Path())
        self._closing, self._locked = ExitStack(), False
        self._checkpoint: Iterator[None] | None = None
        self._frames_since_checkpoint = 0
        self.begin(name, deliberate=name is not None)

    def begin(self, name: str | None, identity: str = "", deliberate: bool = True) -> None:
        """deliberate: whether someone asked for this case, rather than merely starting the server."""
        self.stop_recording()
        self._deliberate = deliberate
        self.name, self.id = name or time.strftime("%Y-%m-%d %H.%M.%S"), identity or uuid.uuid4().hex
        self._stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{name or 'case'}"

    def state(self) -> protocol.CaseState:
        if (recorder := self.recorder) is None:
            return protocol.CaseState(self.name, self.id, False, "", 0, "")
        return protocol.CaseState(
            self.name, self.id, not recorder.problem, recorder.path.name, recorder.size_bytes, recorder.problem
        )

    def lock(self) -> Path:
        if self.folder is None:
            raise SonostreamError("This server has no folder to record in.")
        if not self._locked:
            self._closing.callback(lock_folder(self.folder).release)
            self._locked = True
        return self.folder

    def start_recording(self, resumed: tuple[Path, int] | None = None) -> None:
        """resumed: a recording to carry on, and where its last whole record ends."""
        self.stop_recording()
        try:
            folder = self.lock()
            if resumed:
                path, file = resumed[0], resumed[0].open("r+b")
                file.truncate(file.seek(resumed[1]))
            else:
                path, file = create_private(folder, self._stem, ".mcap")  # type: ignore[assignment]
        except OSError as error:
            raise SonostreamError(f"Cannot record in {self.folder}: {error.strerror}.") from error
        about = {"name": self.name, "id": self.id, "model": self._model.name, "deliberate": "yes" * self._deliberate}
        self.recorder = Recorder(path, file, about)
        self._closing.callback(self.recorder.wait)
        log.info("Recording to %s.", path.absolute())

    def stop_recording(self) -> None:
        if self.recorder:
            self.recorder.close()
        self.recorder = self._checkpoint = None

    def record(self, record: Record, data: Part = b"") -> tuple[Recorder, int] | None:
        """What to ask whether it has reached the disk."""
        self._frames_since_checkpoint += record.frame is not None
        return (self.recorder, self.recorder.write(record, data)) if self.recorder else None

    @property
    def checkpoint_due(self) -> bool:
        return bool(self.recorder and not self._checkpoint and self._frames_since_checkpoint >= CHECKPOINT_FRAMES)

    def start_checkpoint(self, state: Any) -> None:
        assert self.recorder is not None
        self._checkpoint, self._frames_since_checkpoint = write_checkpoint(self.recorder, self._model, state), 0
        next(self._checkpoint, None)

    def continue_checkpoint(self) -> bool:
        """Returns whether there is more to do."""
        if self._checkpoint and self.recorder and self.recorder.backlog_bytes < _CHECKPOINT_BACKLOG_BYTES:
            self._checkpoint = None if next(self._checkpoint, True) else self._checkpoint
        return self._checkpoint is not None

    def save(self, probe: str, pipeline: Pipeline) -> "list[Future[list[str]]]":
        """For a volume that is about to be discarded."""
        return (
            [self._autosave.save(f"{self._stem}-{probe}", pipeline.volume)]
            if self.folder and pipeline.volume.size_bytes
            else []
        )

    def close(self) -> bool:
        """Returns whether every volume was saved."""
        self.stop_recording()
        self._closing.close()
        return self._autosave.close()
