"""Begins a case, or brings one back from the disk."""

import logging
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgspec

from sonostream.engine.arrays import Array
from sonostream.engine.bone.models import BoneModel
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.handover import EVERY_PROBE, Handover
from sonostream.stream.cases.restoring import bring_back
from sonostream.stream.recording.records import Record
from sonostream.stream.storage import disk
from sonostream.stream.storage.archive import Archive, CaseFolder
from sonostream.stream.storage.finding import find_case
from sonostream.stream.storage.saved_case import read_latest
from sonostream.stream.storage.state import CaseInfo

log = logging.getLogger("sonostream")


@dataclass(frozen=True)
class Opener:
    """Opens the cases of one server. Each is on the disk, and named as the current one, before it is returned.

    configs: by probe, for senders that send no configuration. The one under "" serves every other probe.
    """

    archive: Archive
    model: BoneModel
    configs: Mapping[str, Config]

    def first(self, name: str | None, record: bool, now: float) -> Case:
        """The empty case with which a server starts."""
        with self._on_disk():
            unfinished = self._unfinished_cases()
            for waiting in unfinished:
                log.warning(
                    "An unfinished case is waiting in %s. This server starts an empty one. "
                    "To go on with that case, stop it and start it with --resume --case %s",
                    waiting.path,
                    waiting.path.name,
                )
            forgot_to_resume = any(waiting.stored_name() == name for waiting in unfinished)
            folder = self.archive.create(name, unused=name is None or forgot_to_resume)
            case = Case(self._info(name), folder, self.model, Handover(self._images_before(folder)), now)
            self._make_current(case, record, now, fresh=True)
        return case

    def next(self, name: str | None, last: Case, now: float) -> Case:
        """The next patient's case. If it cannot begin, the last one is still the current one."""
        with self._on_disk():
            folder = self.archive.create(name, unused=False)
            case = Case(self._info(name), folder, self.model, last.handed_over(), now)
            self._make_current(case, record=last.recorder.current is not None, now=now, fresh=True, after=last.folder)
        log.info("The case %s begins.", case.info.name)
        return case

    def resumed(self, name: str | None, record: bool, now: float) -> Case:
        """The case that was current, or the named one."""
        stored = find_case(self.archive, name)
        if stored.info.model != self.model.name:
            raise SonostreamError(f"{stored.path} was made with the model {stored.info.model}. Give that --model.")
        last_saved = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(stored.saved_at))
        info = msgspec.structs.replace(self._info(stored.info.name), id=stored.info.id)
        with self._on_disk(advice=" The case is intact: make room there, or move the folder, and resume it then."):
            unfinished = self._unfinished_cases()
            folder = stored.folder or self.archive.create(info.name, unused=False)
            folder.open()
            case = Case(info, folder, self.model, Handover(self._images_before(folder)), now)
            try:
                record |= bring_back(case, stored, now)
            except BaseException:
                case.close(finished=False)
                raise
            if stored.info.model_digest not in ("", info.model_digest):
                case.note(
                    f"The model {info.model} has other weights than when this case began (SHA-256 "
                    f"{info.model_digest[:12]}, not {stored.info.model_digest[:12]}). Frames from now on use them."
                )
            if unfinished and folder.path not in [waiting.path for waiting in unfinished]:
                _pause_live_probes(case, unfinished[0])
            self._make_current(case, record, now, fresh=stored.folder is None)
        log.info("Resumed the case %s from %s, as it was at %s.", info.name, stored.path, last_saved)
        return case

    def _info(self, name: str | None) -> CaseInfo:
        return CaseInfo(
            id=uuid.uuid4().hex,
            name=name or time.strftime("%Y-%m-%d %H.%M.%S"),
            model=self.model.name,
            model_source=self.model.spec,
            model_digest=self.model.digest,
            configs=dict(self.configs),
        )

    @contextmanager
    def _on_disk(self, advice: str = "") -> Iterator[None]:
        try:
            self.archive.check_space()
            yield
        except OSError as error:
            problem = f"Cannot keep a case in {self.archive.folder}: {disk.cause(error)}."
            raise SonostreamError(problem + advice) from error

    def _make_current(self, case: Case, record: bool, now: float, fresh: bool, after: CaseFolder | None = None) -> None:
        """Saves the case, and then names it as the current one. fresh: its folder is removed if that fails."""
        try:
            if record:
                self.archive.claim_recording()
            if record and not case.recorder.is_on:
                case.start_recording()
            case.saver.save_now(now)
            self.archive.make_current(case.folder, after)
        except BaseException:
            case.close(finished=False)
            if fresh:
                case.folder.delete()
            raise

    def _unfinished_cases(self) -> list[CaseFolder]:
        try:
            return [folder for folder in self.archive.waiting() if folder.is_unfinished]
        except SonostreamError:  # The list of current cases is damaged. It is written afresh.
            return []

    def _images_before(self, folder: CaseFolder) -> list[Array]:
        """The last images of the latest other case that had a live probe. A scanner may still be frozen on one."""
        for path in self.archive.latest_others(folder):
            with suppress(SonostreamError):
                probes = read_latest(path).saved.state.probes.values()
                if images := [probe.thumbnail for probe in probes if probe.thumbnail is not None]:
                    return images
        return []


def _pause_live_probes(case: Case, unfinished: CaseFolder) -> None:
    """Another case was cut short, so a scanner that is still connected may be on that patient."""
    case.handover.paused.add(EVERY_PROBE)
    for probe in case.roster.probes.values():
        if probe.origin == "live":
            case.happen(Record(probe=probe.name, action="pause"))
    case.note(
        f"This is not the case that was cut short, which is in {unfinished.path.name}. So live probes start paused. "
        "Check the patient, then run `sonostream resume`."
    )
