"""The requests that change a case's plan, landmarks and checks."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from msgspec.structs import replace

from sonostream.engine.errors import SonostreamError
from sonostream.engine.navigation.anatomy import MARKUP_REACH_MM, MarkedBones
from sonostream.engine.navigation.figures import Landmark, Markups, Screw
from sonostream.stream import protocol
from sonostream.stream.cases.case import Case, Phase
from sonostream.stream.cases.navigator import find_name
from sonostream.stream.cases.sessions import Answer
from sonostream.stream.recording.records import Record
from sonostream.stream.server.changes import answer_once_saved

_SHORTEST_SCREW_MM = 1.0
_LONGEST_SCREW_MM = 1000.0
_FARTHEST_MM = 1e5

log = logging.getLogger("sonostream")


def load_plan(case: Case, request: protocol.LoadPlan, answer: Answer) -> None:
    """Replaces the case's screws, once each is known to lie at a bone."""
    _check_markups(case, request.screws)
    for screw in request.screws:
        _check_point(screw.name, screw.entry_mm)
        if not _SHORTEST_SCREW_MM <= math.dist(screw.entry_mm, screw.target_mm) <= _LONGEST_SCREW_MM:
            raise SonostreamError(f"The entry and the target of {screw.name} must be 1 to 1,000 mm apart.")

    def load(marked: MarkedBones, now: float) -> None:
        screws = marked.markups.screws
        _require_bones(screws, marked.astray)
        for screw in screws:
            if screw.bone is not None and marked.runs_backwards(screw):
                raise SonostreamError(
                    f"{screw.name} starts deep in the bone and comes out. Draw it from the entry to the target."
                )
        markups = replace(case.navigator.markups, screws=screws, screw_anchors=marked.markups.screw_anchors)
        if all(screw.name != markups.chosen_screw for screw in screws):
            markups = replace(markups, chosen_screw=None)
        _change(case, markups, answer)

    _once_placed(case, case.navigator.place(Markups(screws=request.screws)), load, answer)


def load_landmarks(case: Case, request: protocol.LoadLandmarks, answer: Answer) -> None:
    """Replaces the case's landmarks, once each is known to lie at a bone."""
    _check_markups(case, request.landmarks)
    for index, landmark in enumerate(request.landmarks):
        _check_point(landmark.name, landmark.position_mm)
        for other in request.landmarks[:index]:
            if math.dist(landmark.position_mm, other.position_mm) < 1:
                raise SonostreamError(f"{other.name} and {landmark.name} are the same point. Remove one.")

    def load(marked: MarkedBones, now: float) -> None:
        _require_bones(marked.markups.landmarks, marked.astray)
        markups = replace(
            case.navigator.markups,
            landmarks=marked.markups.landmarks,
            landmark_anchors=marked.markups.landmark_anchors,
            tolerance_mm=request.tolerance_mm,
        )
        _change(case, markups, answer)

    _once_placed(case, case.navigator.place(Markups(landmarks=request.landmarks)), load, answer)


def choose_screw(case: Case, name: str | None, answer: Answer) -> None:
    """Has every tool guided to one screw or, with None, each to the nearest."""
    markups = case.navigator.markups
    names = [screw.name for screw in markups.screws]
    chosen = None if name is None else names[find_name(names, name, "screw")]
    _change(case, replace(markups, chosen_screw=chosen), answer)


def check_landmark(case: Case, request: protocol.CheckLandmark, answer: Answer) -> None:
    """Records a landmark's error as it is at this moment."""
    if not case.navigator.markups.landmarks:
        raise SonostreamError("The case has no landmarks. Load them first.")

    def check(marked: MarkedBones, now: float) -> None:
        made = case.navigator.check(request, now)
        case.happen(Record(check=made))
        doubt = case.navigator.status().doubt
        case.saver.save_soon(lambda problem: answer(protocol.Checked(made, doubt, problem)))

    _once_placed(case, case.navigator.anatomy(), check, answer)


def _change(case: Case, markups: Markups, answer: Answer) -> None:
    case.happen(Record(markups=markups))
    case.when(case.navigator.anatomy().done, lambda now: answer_once_saved(case, answer))


def _once_placed(
    case: Case, placed: "Future[MarkedBones]", then: Callable[[MarkedBones, float], None], answer: Answer
) -> None:
    def go_on(now: float) -> None:
        try:
            if case.phase is not Phase.OPEN:
                raise SonostreamError("The case is ending, so nothing in it can change.")
            then(placed.result(), now)
        except SonostreamError as error:
            answer(protocol.Failure("refused", str(error)))
        except Exception as error:  # A fault of ours must not cost the volume.
            log.exception("A request for navigation could not be handled.")
            answer(protocol.Failure("refused", f"Internal error: {error!r}"))

    case.when(placed.done, go_on)


def _check_markups(case: Case, markups: Sequence[Screw] | Sequence[Landmark]) -> None:
    if markups and not case.registrations.cts:
        raise SonostreamError("The server has no CT. Load the CT first, and then what was planned on it.")
    for name, count in Counter(markup.name for markup in markups).items():
        if count > 1:
            raise SonostreamError(f"The name {name} is used {count} times. Give each a name of its own.")


def _check_point(name: str, point_mm: Sequence[float]) -> None:
    if not math.hypot(*point_mm) < _FARTHEST_MM:
        raise SonostreamError(f"{name} is not a point of the CT, in millimetres.")


def _require_bones(markups: Sequence[Screw] | Sequence[Landmark], astray: list[str]) -> None:
    """Some may lie on bones that were not picked for registration, but not all."""
    if astray:
        raise SonostreamError(
            f"There is no bone of the CT within {MARKUP_REACH_MM:g} mm of {', '.join(astray)}. "
            "Was it marked on this CT, and is its file's coordinate system (LPS or RAS) the true one?"
        )
    if markups and all(markup.bone is None for markup in markups):
        raise SonostreamError(f"{markups[0].name} lies on a bone that was not picked for registration.")
