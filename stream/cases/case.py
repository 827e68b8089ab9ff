"""One patient's case, which owns everything about them. A new case replaces it whole.

Whatever changes a case is a `Record`: the case takes it in, notes that it must be saved, and records it if it is
recording. Resuming takes in the same records by the same code. Only the server's thread touches a case.
"""

import logging
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from enum import Enum, auto

from sonostream.engine.bone.models import BoneModel
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Command, Configure, Frame, Pose, Scan
from sonostream.engine.navigation.figures import Markups
from sonostream.engine.pipeline import Announce, Pipeline, PipelineState, Result
from sonostream.engine.state import pack_state, unpack_state
from sonostream.engine.volume.sparse import SparseVolume
from sonostream.stream import protocol
from sonostream.stream.cases.handover import Handover, thumbnail
from sonostream.stream.cases.navigator import Navigator
from sonostream.stream.cases.probes import ProbeQueue
from sonostream.stream.cases.recorder import CaseRecorder, record_of
from sonostream.stream.cases.registrations import Registrations, image_file, surface_file
from sonostream.stream.cases.roster import Roster
from sonostream.stream.cases.scans import Scans, answer_file, scan_file, stored_fate
from sonostream.stream.cases.sessions import Queued, Session, fate_of
from sonostream.stream.parts import Part, flattened, matrices
from sonostream.stream.recording.records import Record
from sonostream.stream.status import CaseStatus, Origin
from sonostream.stream.storage.archive import UNUSED_FILE, CaseFolder
from sonostream.stream.storage.exports import export_volume
from sonostream.stream.storage.saver import Moment, Saver
from sonostream.stream.storage.state import FORMAT, CaseInfo, CaseState, NumberedSurfaces

_AWAITING_S = 0.005

log = logging.getLogger("sonostream")


class Phase(Enum):
    """Where a case is in its life. Only an open one takes anything in."""

    OPEN = auto()
    DRAINING = auto()  # It finishes what it has accepted.
    SAVING = auto()
    ENDED = auto()


_TRANSITIONS: dict[tuple[Phase, str], Phase] = {
    (Phase.OPEN, "end"): Phase.DRAINING,
    (Phase.DRAINING, "drained"): Phase.SAVING,
    (Phase.SAVING, "saved"): Phase.ENDED,
    (Phase.SAVING, "not saved"): Phase.OPEN,
}


class Case:
    """The probes, CTs, registrations, scans and findings of one patient, with their folder and their recording.

    notes: what was found on resuming.
    owed: the senders that have acknowledgements coming.
    """

    def __init__(self, info: CaseInfo, folder: CaseFolder, model: BoneModel, handover: Handover, now: float) -> None:
        self.info = info
        self.opened_at = now
        self.folder = folder
        self.handover = handover
        self.phase = Phase.OPEN
        self.roster = Roster(info.configs, self._start_probe)
        self.registrations = Registrations(self.roster)
        self.roster.recalibrations = dict(handover.recalibrations)
        self.navigator = Navigator(self.roster, self.registrations)
        self.scans = Scans()
        self.recorder = CaseRecorder(folder.path)
        self.saver = Saver(folder.path, self._moment, self._replace_lost_files)
        self.notes: list[str] = []
        self.owed: set[Session] = set()
        self._model = model
        self._unused = folder.is_unused
        self._background = ThreadPoolExecutor(1, thread_name_prefix="export")
        self._awaited: list[tuple[Callable[[], bool], Callable[[float], None]]] = []

    def change_phase(self, cause: str) -> None:
        self.phase = _TRANSITIONS[self.phase, cause]

    def state(self) -> CaseState:
        sessions = self.roster.sessions
        return CaseState(
            format=FORMAT,
            info=self.info,
            probes={name: probe.state() for name, probe in self.roster.probes.items()},
            senders={name: session.state() for name, session in sessions.items() if not session.has_left},
            registrations=self.registrations.state(),
            scans=self.scans.state(),
            paused_probes=sorted(self.handover.paused),
            notes=list(self.notes),
            navigation=self.navigator.state(),
            recalibrations=dict(self.roster.recalibrations),
        )

    def restore(self, state: CaseState, read_frames: Callable[[str], NumberedSurfaces | None], now: float) -> None:
        """Goes on from a state whose CTs have been loaded. The volumes are left empty, for the caller to fill.

        read_frames: gives what a file of kept frames holds, or None if it is lost.
        """
        self.roster.probes.clear()
        for name, saved in state.probes.items():
            pipeline = Pipeline(model=self._model)
            pipeline.restore(unpack_state(saved.pipeline, PipelineState))
            probe = self.roster.probes[name] = ProbeQueue(name, saved.origin, saved.owner, pipeline, self.saver, now)
            probe.surfaces.restore(saved.surfaces, read_frames)
            probe.used = saved.used
            probe.doubt = saved.doubt
            probe.last_image = saved.thumbnail
            probe.tracker.add(Pose(matrices(saved.tip_calibrations), time_s=0.0), now=-math.inf)
            if name in state.recalibrations:
                probe.configure_tools(state.recalibrations[name].current)
        self.roster.recalibrations = dict(state.recalibrations)
        self.navigator.restore(state.navigation)
        self.roster.sessions = {name: Session.restored(name, saved) for name, saved in state.senders.items()}
        self.registrations.restore(state.registrations)
        self.scans.restore(state.scans)
        self.handover.paused = set(state.paused_probes)
        self.notes = list(state.notes)

    def status(self, now: float) -> CaseStatus:
        recorder = self.recorder.current
        problems = [self.saver.problem(now)]
        if recorder:
            problems += [recorder.problem, recorder.lost]
        return CaseStatus(
            name=self.info.name,
            id=self.info.id,
            recording=self.recorder.is_on,
            file=f"{self.folder.path.name}/{recorder.path.name}" if recorder else "",
            recorded_bytes=recorder.size_bytes if recorder else 0,
            problem=" ".join(filter(None, problems)),
            folder=self.folder.path.name,
            unsaved_s=round(self.saver.unsaved_s(now), 3),
            notes=list(self.notes),
        )

    def note(self, text: str) -> None:
        """Tells the user something about this case, for as long as it lasts. An empty text says nothing."""
        if not text:
            return
        log.warning("%s", text)
        if text not in self.notes:
            self.notes.append(text)
            self.saver.note_change()

    def mark_used(self) -> None:
        """Makes this the case to resume. It must come before anything of the patient's is accepted."""
        if not self._unused:
            return
        self._unused = False
        try:
            self.folder.mark_used()
        except OSError:  # Saves fail too, and say why. The first that works removes the mark.
            self.saver.detach(UNUSED_FILE)

    def happen(self, record: Record, data: Part = b"", now: float = 0.0) -> None:
        """Takes in something that needs no place in a probe's queue, and records it."""
        self._take_in(record, data, now)
        self.recorder.write(record, data)

    def consume(self, probe: ProbeQueue, queued: Queued, now: float, publish: Announce | None = None) -> None:
        """Takes in an event whose turn has come, and records it."""
        result = None
        scan = None
        if isinstance(queued.event, Scan):
            scan = self.scans.next_stored(queued.event, probe.pipeline)
            self._take_in(Record(scan=scan), queued.data, now)
        if isinstance(queued.event, Configure):
            self.roster.note_calibration(probe, queued.event.config)
        if queued.event is not None:
            result = probe.consume(queued, queued.event, publish)
        if queued.session and queued.message:
            if scan and not result:
                queued.fate = stored_fate(queued.message.seq, scan)
            queued.fate = queued.fate or fate_of(queued.message.seq, result)
            queued.session.note_consumed(queued)
            self.owed.add(queued.session)
        self.saver.note_change()
        if self.recorder.is_on:
            queued.recorded = self.recorder.write(record_of(probe, queued, scan), queued.data)

    def replay(self, record: Record, now: float, heard_at: float = -math.inf) -> Result | None:
        """Takes in a record from the case's recording, and returns a frame's result.

        heard_at: when its poses count as having arrived. By default they are stale.
        """
        result = None
        event = record.event()
        if event is None or isinstance(event, Configure) or record.scan:
            self._take_in(record, record.content(), now)
        probe = self.roster.probes.get(record.probe)
        if probe is None:  # The record is about no probe, or the one that made its probe was lost.
            return None
        if event is not None and not isinstance(event, Configure):
            result = probe.handle(event, record.keep_from)
        if isinstance(event, Frame | Scan | Pose):
            probe.tracker.add(event, heard_at)
        if isinstance(event, Frame):
            probe.last_image = event.pixels
        if record.sender:
            probe.used = True
            session = self.roster.sessions.get(record.sender) or Session(record.sender, record.probe, record.owner)
            self.roster.sessions[record.sender] = session
            fate = stored_fate(record.seq, record.scan) if record.scan and not result else fate_of(record.seq, result)
            session.note_replayed(fate, record.settled)
        return result

    def start_recording(self) -> None:
        """Begins a new recording, which first holds everything so far, so that it stands alone."""
        self.recorder.start(self.info)
        for name, probe in self.roster.probes.items():
            pipeline = probe.pipeline
            made = Record(probe=name, owner=probe.owner, source=probe.origin, config=probe.config, doubt=probe.doubt)
            self.recorder.write(made)
            if calibrations := flattened(pipeline.calibrations() | probe.tracker.calibrations()):
                pose = protocol.PoseHeader(sender="server", seq=1, time_s=0.0, transforms=calibrations)
                self.recorder.write(Record(probe=name, pose=pose))
            if pipeline.paused:
                self.recorder.write(Record(probe=name, action="pause"))
            for file, frames in probe.surfaces.files.items():
                self.recorder.write(Record(probe=name, frames_file=file), pack_state(frames))
        for ct in self.registrations.cts.values():
            self.recorder.write(Record(ct=ct), self.registrations.surfaces[ct.surface])
        for image in self.registrations.images.values():
            self.recorder.write(Record(ct_image=image.loaded), image.voxels)
        if self.navigator.markups != Markups():
            self.recorder.write(Record(markups=self.navigator.markups))
        self.recorder.write(Record(state=True), pack_state(self.state()))
        scans = (self.saver.attachment(scan_file(number), count=2) for number in range(1, self.scans.count + 1))
        self.recorder.copy_earlier_work(self._volumes(), scans)
        self.when(lambda: not self.recorder.is_copying, lambda now: self.saver.note_change())

    def export(self, probes: list[ProbeQueue]) -> "Future[list[str]]":
        """Saves these probes' volumes for the user, in the background. They must take no event meanwhile."""
        volumes = {probe.name: probe.pipeline.volume for probe in probes}
        folder = self.folder.path

        def write() -> list[str]:
            saved = []
            for name, volume in volumes.items():
                saved += export_volume(folder, f"{folder.name}-{name}", volume)
            return saved

        return self._background.submit(write)

    def when(self, condition: Callable[[], bool], then: Callable[[float], None]) -> None:
        """Has `step` call `then`, with the time, once the condition holds."""
        self._awaited.append((condition, then))

    def go_on(self, now: float) -> None:
        """Calls whatever was waiting for a condition that now holds."""
        for condition, then in list(self._awaited):
            if condition():
                self._awaited.remove((condition, then))
                then(now)

    def step(self, now: float) -> float | None:
        """Does a little of the saving. Returns how soon it wants to be called again, or None while it is idle."""
        self.go_on(now)
        if self.phase is Phase.ENDED:
            return None
        waits_s = [self.recorder.step(), self.saver.step(now), _AWAITING_S if self._awaited else None]
        return min((wait_s for wait_s in waits_s if wait_s is not None), default=None)

    def handed_over(self) -> Handover:
        """What the next case must know."""
        live = [probe for probe in self.roster.probes.values() if probe.origin == "live"]
        images = [thumbnail(probe.last_image).copy() for probe in live if probe.last_image is not None]
        if not live or len(images) < len(live):  # A scanner may still show an image from the case before this one.
            images += self.handover.images[: len(live) or None]
        paused = {probe.name for probe in live if probe.pipeline.paused}
        recent = [image for probe in live for image in probe.recent_images]
        return Handover(
            images, paused | self.handover.paused, recent or self.handover.recent, self.roster.recalibrations
        )

    def close(self, finished: bool) -> None:
        """Lets go of the disk. finished: everything is saved, and the user asked for the end."""
        self.recorder.close()
        self.saver.close()
        self._background.shutdown()
        self.navigator.close()
        self.folder.close(finished)

    def _take_in(self, record: Record, data: Part, now: float) -> None:
        if record.config and record.source:
            self._add_probe(record, record.source, now)
        elif (config := record.config or record.tool_config) and (probe := self.roster.probes.get(record.probe)):
            self.roster.note_calibration(probe, config)
            if record.config:
                probe.handle(Configure(config, same_feed=True))
        elif record.action:
            self.roster.probes[record.probe].pipeline.handle(Command(record.action))
        elif record.ct or record.ct_image:
            self._load_ct(record, data)
        elif record.markups:
            self.navigator.markups = record.markups
        elif record.check:
            self.navigator.log.add(record.check)
        elif record.registration:
            self.registrations.note_result(record.registration)
        elif record.withdrawal:
            self.registrations.note_withdrawal(record.withdrawal)
        elif record.lock is not None:
            self.registrations.note_lock(record.lock)
        elif record.scan:
            self.scans.add(record.scan)
            self.saver.attach(scan_file(record.scan.number), [pack_state(record.scan), data])
        elif record.findings:
            self.scans.answers += 1
            self.saver.attach(answer_file(self.scans.answers), [pack_state(record.findings), data])
        self.navigator.note_change()
        self.saver.note_change()

    def _add_probe(self, record: Record, origin: Origin, now: float) -> None:
        probe = ProbeQueue(record.probe, origin, record.owner, Pipeline(record.config, self._model), self.saver, now)
        probe.doubt = record.doubt
        self.roster.add(probe)
        self.registrations.forget_probe(probe.name)
        self.navigator.forget_probe(probe.name)
        self.handover.paused.discard(probe.name)

    def _load_ct(self, record: Record, data: Part) -> None:
        """Takes in a CT or its picture. A picture that it replaces leaves the disk."""
        earlier_images = [image.loaded for image in self.registrations.images.values()]
        if record.ct:
            self.registrations.load(record.ct, data)
            self.saver.attach(surface_file(record.ct), [data])
        if record.ct_image:
            self.registrations.load_image(record.ct_image, data)
            self.saver.attach(image_file(record.ct_image), [data])
        kept = [image.loaded for image in self.registrations.images.values()]
        for image in earlier_images:
            if image not in kept:
                self.saver.detach(image_file(image))

    def _start_probe(self, hello: protocol.Hello, owner: str, config: Config, now: float) -> None:
        replaced = self.roster.probes.get(hello.probe)
        paused = replaced.pipeline.paused if replaced else self.handover.is_paused(hello.probe, hello.source)
        made = Record(probe=hello.probe, owner=owner, source=hello.source, config=config, doubt=hello.doubt)
        self.happen(made, now=now)
        if paused:
            self.happen(Record(probe=hello.probe, action="pause"))

    def _replace_lost_files(self) -> None:
        """Someone has deleted or moved the case's files. The saver writes the volumes again, and this does the rest."""
        with suppress(OSError, SonostreamError):  # The next save fails too, and says why.
            self.folder.make_again()
        for ct in self.registrations.cts.values():
            self.saver.attach(surface_file(ct), [self.registrations.surfaces[ct.surface]])
        for image in self.registrations.images.values():
            self.saver.attach(image_file(image.loaded), [image.voxels])
        for probe in self.roster.probes.values():
            for name, frames in probe.surfaces.files.items():
                self.saver.attach(name, [pack_state(frames)])
        self.note(
            f"Files were removed from {self.folder.path} while the case was open. The volumes and CTs are saved "
            "again, but any earlier 3-D scans and recordings are only where they were moved to."
        )

    def _volumes(self) -> dict[str, SparseVolume]:
        return {name: probe.pipeline.volume for name, probe in self.roster.probes.items()}

    def _moment(self) -> Moment:
        taken_in = [(session, session.consumed_seq) for session in self.roster.sessions.values()]

        def release(problem: str) -> None:
            """Even after a failure, since senders cannot hold more than a few seconds."""
            for session, seq in taken_in:
                session.release(seq)
                self.owed.add(session)

        return Moment(self.state(), self._volumes(), self.recorder.place(), release)
