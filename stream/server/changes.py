"""The requests that change a case. Each is answered once it is on the disk, and nothing is cleared unsaved."""

from collections.abc import Callable
from concurrent.futures import Future

from sonostream.engine.config import Config, parse_config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Command, Configure
from sonostream.engine.navigation.tracker import TIP
from sonostream.engine.tracking.names import parsed
from sonostream.stream import protocol
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.handover import EVERY_PROBE
from sonostream.stream.cases.probes import ProbeQueue
from sonostream.stream.cases.roster import differing
from sonostream.stream.cases.sessions import Answer, Queued
from sonostream.stream.parts import Part
from sonostream.stream.recording.records import Record, ScanStored
from sonostream.stream.results import volume_from_wire
from sonostream.stream.server.intake import MAX_UNSAVED_BYTES
from sonostream.stream.storage import disk
from sonostream.stream.storage.archive import Archive

AfterEnding = Callable[[list[str], str, float], None]
"""Is given the files in which the volumes were saved, why saving failed or "", and the time."""


def queue_command(case: Case, request: protocol.GiveCommand, answer: Answer, now: float) -> None:
    """Puts a command behind the frames that came before it."""
    if request.action == "resume" and (absent := _paused_and_absent(case, request.probe)):
        case.handover.paused -= {absent, EVERY_PROBE}
        answer_once_saved(case, answer, probe=absent)
        return
    probe = case.roster.find(request.probe)
    if request.action == "resume":
        case.handover.paused.discard(EVERY_PROBE)
    save_first = request.action == "reset" and (request.save or probe.origin == "live")  # Only a replay can be redone.
    queued = Queued(Command(request.action), now, answer=answer, save_first=save_first)
    if request.action == "reset" and request.since_bump:
        queued.keep_from = case.registrations.bump_frame(probe)
    probe.add(queued)


def calibrate(case: Case, request: protocol.Calibrate, answer: Answer, now: float) -> None:
    """Gives a probe a new configuration. One that moves its frames waits for those before it, as a reset does."""
    probe = case.roster.find(request.probe)
    config = parse_config(request.config)
    changed = differing(config, probe.config)
    for name in changed:
        if name in config.transforms and (rival := probe.tracker.rival_of(name, config)):
            raise SonostreamError(
                f"The sender's own {rival} would be used, and not the new {name}. Give the sender the calibration."
            )
    if any(isinstance(queued.event, Configure) for queued in probe.queue):
        raise SonostreamError(f"Another calibration of {probe.name} is still being taken into use.")
    case.mark_used()
    placing = probe.tracker.image_chain(probe.config) | probe.tracker.image_chain(config)
    if all(_is_of_tip_or_phantom(name, config) and name not in placing for name in changed):
        case.happen(Record(probe=probe.name, tool_config=config))
        answer_once_saved(case, answer, probe=probe.name)
    else:
        probe.add(Queued(Configure(config, same_feed=True), now, answer=answer, save_first=True))


def carry_out_command(case: Case, probe: ProbeQueue, queued: Queued, now: float) -> None:
    """Takes in a command whose turn has come. What empties the volume first saves it, while later frames wait."""
    answer = queued.answer
    assert answer is not None
    if not queued.save_first:
        case.consume(probe, queued, now)
        answer_once_saved(case, answer, probe=probe.name)
        return
    probe.hold()
    export = case.export([probe])

    def reset(now: float) -> None:
        probe.let_go(now)
        saved, problem = _outcome(export)
        if problem:
            answer(protocol.Failure("refused", f"{problem} It was not reset."))
            return
        case.consume(probe, queued, now)
        answer_once_saved(case, answer, probe=probe.name, saved=saved)

    case.when(export.done, reset)


def load_ct(case: Case, request: protocol.LoadCt, part: Part, answer: Answer) -> None:
    """Adds a CT to the case, or replaces that bone's."""
    ct = case.registrations.check(request, part)
    _check_room(case)
    case.mark_used()
    case.happen(Record(ct=ct), part)
    answer_once_saved(case, answer)


def load_ct_image(case: Case, request: protocol.LoadCtImage, part: Part, answer: Answer) -> None:
    """Gives a CT its picture."""
    image = case.registrations.check_image(request, part)
    _check_room(case)
    case.happen(Record(ct_image=image), part)
    answer_once_saved(case, answer)


def lock_registration(case: Case, locked: bool, answer: Answer) -> None:
    """Locks or unlocks the registrations in use."""
    if locked and not any(live.result and live.result.trusted for live in case.navigator.registrations().values()):
        raise SonostreamError("There is no trusted registration to lock.")
    case.happen(Record(lock=locked))
    answer_once_saved(case, answer)


def store_volume(case: Case, request: protocol.PutVolume, part: Part, answer: Answer) -> None:
    """Adds a 3-D scan that belongs to no probe."""
    volume_from_wire(request, part)
    _check_room(case)
    case.mark_used()
    scan = ScanStored(case.scans.count + 1, request.shape, request.dtype, request.voxel_to_reference)
    case.happen(Record(scan=scan), part)
    case.saver.save_soon(lambda problem: answer(protocol.Stored(scan.number, problem)))


def set_recording(case: Case, on: bool, archive: Archive, answer: Answer) -> None:
    """Starts or stops recording. Neither is done until the file holds the work from before it began."""
    if on and not case.recorder.is_on:
        archive.claim_recording()
        case.start_recording()

    def finish(now: float) -> None:
        if not on:
            case.recorder.stop()
        answer_once_saved(case, answer)

    case.when(lambda: not case.recorder.is_copying, finish)


def end_case(case: Case, after: AfterEnding) -> None:
    """Finishes what the case has accepted, then saves it and its volumes. `after` decides whether it has ended."""
    case.change_phase("end")
    probes = list(case.roster.probes.values())

    def is_drained() -> bool:
        return all(probe.is_idle for probe in probes) and not (case.recorder.is_copying or case.navigator.is_busy)

    def save(now: float) -> None:
        case.change_phase("drained")
        case.saver.save_soon(export)

    def export(problem: str) -> None:
        exported = case.export(probes)

        def finish(now: float) -> None:
            saved, export_problem = _outcome(exported)
            after(saved, problem or export_problem, now)

        case.when(exported.done, finish)

    case.when(is_drained, save)


def _paused_and_absent(case: Case, name: str | None) -> str | None:
    """The probe that is meant, if it was paused in the last case and has not joined this one yet."""
    if name is not None:
        return name if name in case.handover.paused else None
    if len(case.handover.paused) == 1 and not case.roster.probes:
        return next(iter(case.handover.paused))
    return None


def _is_of_tip_or_phantom(setting: str, config: Config) -> bool:
    """Whether a setting is a transform of a tool's tip, or of a phantom that is not itself the reference."""
    frames = set(parsed(setting) or ()) - {config.reference_frame}
    return config.image_frame not in frames and any(frame.endswith(TIP) or frame == "Phantom" for frame in frames)


def _check_room(case: Case) -> None:
    if case.saver.attachment_bytes > MAX_UNSAVED_BYTES:
        raise SonostreamError("The server cannot take any more until its disk has caught up.")


def answer_once_saved(case: Case, answer: Answer, probe: str = "", saved: list[str] | None = None) -> None:
    """Replies with `Done` once the case is on the disk as it is now."""

    def reply(problem: str) -> None:
        answer(protocol.Done(probe, saved or [], case=case.info.id, problem=problem))

    case.saver.save_soon(reply)


def _outcome(export: "Future[list[str]]") -> tuple[list[str], str]:
    """The files that an export wrote, and why it failed or ""."""
    if error := export.exception():
        return [], f"{disk.cause(error)}."
    return export.result(), ""
