"""A case's results, volumes, CTs and scans, as messages."""

from collections.abc import Callable, Sequence

import numpy as np

from sonostream.engine.bone.maps import as_bytes
from sonostream.engine.errors import SonostreamError
from sonostream.engine.pipeline import Result
from sonostream.engine.state import unpack_state
from sonostream.engine.volume.dense import BRICK
from sonostream.stream import protocol
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.probes import ProbeQueue
from sonostream.stream.cases.scans import answer_file, scan_file, split_pictures
from sonostream.stream.cases.sessions import Answer, Queued
from sonostream.stream.parts import Part, array_bytes
from sonostream.stream.recording.records import QueryAnswered, ScanStored
from sonostream.stream.results import surfaces_to_wire
from sonostream.stream.status import LiveRegistration

_PAGE_BRICKS = 256  # About a millisecond's work, so that a pull never holds frames up for long.

Question = (
    protocol.GetLatest
    | protocol.GetBricks
    | protocol.GetSurfaces
    | protocol.GetCt
    | protocol.GetCtImage
    | protocol.GetNavigation
    | protocol.GetConfig
    | protocol.GetVolume
    | protocol.GetFindings
)


def answer_question(case: Case, question: Question, answer: Answer, now: float) -> None:
    """Answers a request that changes nothing, at once or when its file has been read."""
    match question:
        case protocol.GetLatest():
            _answer_latest(case, question, answer)
        case protocol.GetBricks():
            _answer_bricks(case, question, answer)
        case protocol.GetSurfaces():
            _answer_surfaces(case, question, answer)
        case protocol.GetCt():
            ct = case.registrations.find(question.bone)
            header = protocol.CtHeader(ct.start, ct.probe, bone=ct.bone, ct=ct.surface, plan=ct.plan)
            answer(header, case.registrations.surfaces[ct.surface])
        case protocol.GetCtImage():
            image = case.registrations.images.get(case.registrations.find(question.bone).surface)
            if image is None:
                raise SonostreamError("The CT was loaded without its voxels.")
            answer(protocol.CtImageHeader(image.loaded.image, image.loaded.surface), image.voxels)
        case protocol.GetNavigation():
            _answer_navigation(case, question, answer, now)
        case protocol.GetConfig():
            probe = case.roster.find(question.probe)
            answer(protocol.ConfigReply(probe.name, probe.config))
        case protocol.GetVolume():
            _answer_from_file(case, scan_file(case.scans.find(question.volume)), _send_scan, answer)
        case protocol.GetFindings():
            if not case.scans.answers:
                raise SonostreamError("No fetal query has been answered in this case.")
            _answer_from_file(case, answer_file(case.scans.answers), _send_findings, answer)


def status_message(case: Case, registrations: dict[str, LiveRegistration], now: float) -> protocol.Status:
    """The status, as far as the case alone knows it."""
    probes = case.roster.probes
    return protocol.Status(
        probes={name: probe.counts() for name, probe in probes.items()},
        details={name: probe.details(now) for name, probe in probes.items()},
        rejected_messages=0,
        case=case.status(now),
        registration=list(registrations.values())[-1] if registrations else None,
        volumes=list(case.scans.latest),
        registrations=registrations,
        navigation=case.navigator.status(),
    )


def navigation_message(case: Case, probe: ProbeQueue, now: float) -> protocol.Navigation:
    """A probe's tools as they are now."""
    return protocol.Navigation(probe.name, case.info.id, probe.tracker.time_s, case.navigator.tools(probe, now))


def result_message(
    case: Case, probe: str, queued: Queued, result: Result, cue: str | None = None, with_cues: bool = False
) -> tuple[protocol.ResultHeader, list[Part]]:
    """A mapped frame's header, and its map and surface points. with_cues: name the cues, and show `cue` if given."""
    assert result.map is not None and result.grey is not None and queued.session is not None
    assert isinstance(queued.message, protocol.FrameHeader | protocol.ScanHeader)
    grid = result.map.grid
    pose = result.image_to_reference
    cues = result.map.cues() | {"visibility": result.map.visibility} if with_cues else {}
    shown = cues.get(cue or "", result.map.probability)
    header = protocol.ResultHeader(
        probe=probe,
        sender=queued.session.sender,
        seq=queued.message.seq,
        time_s=queued.message.time_s,
        fate=result.fate,
        message=result.message,
        frame_shape=result.grey.shape,
        pixel_mm=grid.pixel_mm,
        map_shape=grid.raster.shape,
        map_origin_px=grid.raster.origin_px,
        map_step_px=grid.raster.step,
        image_to_reference=None if pose is None else pose.ravel().tolist(),
        outline_px=grid.outline_px,
        cues=list(cues),
        case=case.info.id,
    )
    surface_px = result.map.surface_px().astype(np.float32)
    return header, [array_bytes(as_bytes(grid.on_raster(shown))), array_bytes(surface_px)]


def _answer_latest(case: Case, request: protocol.GetLatest, answer: Answer) -> None:
    probe = case.roster.find(request.probe)
    if probe.latest is None:
        raise SonostreamError(f"Probe {probe.name} has no mapped frame yet.")
    queued, result = probe.latest
    assert result.grey is not None
    header, parts = result_message(case, probe.name, queued, result, request.cue, with_cues=True)
    answer(header, *parts, array_bytes(result.grey))


def _answer_navigation(case: Case, request: protocol.GetNavigation, answer: Answer, now: float) -> None:
    """The answer waits for any surface that is being prepared, which asking may itself begin."""
    probe = case.navigator.find_tracker(request.probe)
    finished_job = None if case.navigator.is_busy else case.navigator.last_job
    navigation = navigation_message(case, probe, now)
    job = case.navigator.last_job
    if job is None or job is finished_job:
        answer(navigation)
    else:
        case.when(job.done, lambda now: answer(navigation_message(case, probe, now)))


def _answer_bricks(case: Case, request: protocol.GetBricks, answer: Answer) -> None:
    probe = case.roster.find(request.probe)
    volume = probe.pipeline.volume
    same_volume = request.epoch == probe.epoch
    changed = volume.changed_since(request.since if same_volume else 0)
    if request.through_mm and len(changed):
        crossing = np.floor(np.rint(np.divide(request.through_mm, volume.spacing_mm)) / BRICK)
        changed = changed[(volume.positions()[changed] == crossing).any(axis=1)]
    if same_volume:
        changed = changed[np.searchsorted(changed, request.start) :]
    bricks = volume.read(changed[:_PAGE_BRICKS], request.channel)
    filled = bricks.values.max(axis=(1, 2, 3), initial=0) >= request.floor
    header = protocol.BricksHeader(
        probe=probe.name,
        epoch=probe.epoch,
        version=volume.version,
        spacing_mm=volume.spacing_mm,
        count=len(filled),
        filled=int(filled.sum()),
        next_start=int(changed[_PAGE_BRICKS]) if len(changed) > _PAGE_BRICKS else None,
        case=case.info.id,
    )
    filled_first = np.argsort(~filled, kind="stable")
    answer(header, array_bytes(bricks.positions[filled_first]), array_bytes(bricks.values[filled]))


def _answer_surfaces(case: Case, request: protocol.GetSurfaces, answer: Answer) -> None:
    probe = case.roster.find(request.probe)
    kept = probe.surfaces.since(request.since if request.epoch == probe.epoch else 0)
    version = probe.pipeline.volume.version
    header = protocol.SurfacesHeader(probe.name, probe.epoch, version, len(kept.numbers), held=len(probe.surfaces))
    answer(header, *surfaces_to_wire(kept.numbers, kept.surfaces))


def _answer_from_file(
    case: Case, name: str, send: Callable[[Case, Sequence[Part], Answer], None], answer: Answer
) -> None:
    blocks = case.saver.attachment(name, count=2)

    def reply(now: float) -> None:
        try:
            send(case, blocks.result(), answer)
        except SonostreamError as error:
            answer(protocol.Failure("refused", str(error)))

    case.when(blocks.done, reply)


def _send_scan(case: Case, blocks: Sequence[Part], answer: Answer) -> None:
    scan = unpack_state(blocks[0], ScanStored)
    volume = protocol.PutVolume(scan.shape, scan.dtype, scan.placed or scan.voxel_to_reference)
    answer(protocol.HeldScan(volume, scan.time_s, scan.transforms, scan.statuses), blocks[1])


def _send_findings(case: Case, blocks: Sequence[Part], answer: Answer) -> None:
    found = unpack_state(blocks[0], QueryAnswered)
    answer(protocol.FindingsHeader(found.volume, found.result, case.info.id), *split_pictures(found, blocks[1]))
