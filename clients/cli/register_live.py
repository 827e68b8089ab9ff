"""The registration command, on a live server."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sonostream.clients.cli import terminal
from sonostream.engine.errors import SonostreamError

if TYPE_CHECKING:
    from sonostream.clients.jobs.register import CtChoice
    from sonostream.stream.control import Control
    from sonostream.stream.status import LiveRegistration

_PATIENCE_S = 120.0
_POLL_S = 0.1


class LiveOrder(NamedTuple):
    """The command's options that need no CT. lock: None leaves it as it is."""

    server: str | None
    probe: str | None
    since_bump: bool
    lock: bool | None
    output: Path | None
    as_json: bool


class LiveCt(NamedTuple):
    """A CT to load, and what is wanted of it. image: the CT that it was segmented from."""

    choice: "CtChoice"
    start: Path | None
    each_bone: bool
    target_mm: tuple[float, float, float] | None
    image: Path | None = None


def register_live(order: LiveOrder, ct: LiveCt | None) -> None:
    """Carry out the order, with a new CT if there is one, and show or save the registration that is then in use."""
    from sonostream.clients.jobs.register import check_pose_folder, check_transform_output
    from sonostream.stream.control import Control
    from sonostream.stream.formats.files.private import private_outputs
    from sonostream.stream.formats.geometry.transform_files import read_transform
    from sonostream.stream.formats.volumes.ct_voxels import read_ct_voxels

    with private_outputs():
        if order.output and (order.output.suffix or (ct and not ct.each_bone)):
            check_transform_output(order.output, *([ct.choice.ct] if ct else []))
        elif order.output:
            check_pose_folder(order.output)
        start = read_transform(ct.start) if ct and ct.start else None
        with Control(order.server) as control:
            case = control.status().case.id  # Ties the request to this case: a CT read slowly cannot join the next.
            surface = ct.choice.surface(ct.each_bone) if ct else None
            voxels = read_ct_voxels(ct.choice.ct, ct.image) if ct else None
            if order.since_bump:
                control.keep_since_bump(order.probe)
            if ct and surface:
                control.load_ct(surface, start, order.probe, each_bone=ct.each_bone, target_mm=ct.target_mm)
            if voxels:
                control.load_ct_image(voxels)
            bones = _first_results(control, case, only_latest=ct is not None)
            if order.lock:
                _require_trust(bones, is_new=ct is not None)
            if order.lock is not None:
                control.lock_registration(order.lock)
                bones = _first_results(control, case, only_latest=ct is not None)
        _show(bones, order, keys=ct.choice.keys() if ct and ct.each_bone else {})


def _first_results(control: "Control", case: str, only_latest: bool) -> "dict[str, LiveRegistration]":
    """Wait until each bone has a result or a problem. only_latest: leave out the CTs that were loaded earlier."""
    deadline = time.monotonic() + _PATIENCE_S
    with terminal.progress_bar("Registering", None):
        while True:
            status = control.status()
            if status.case.id != case:
                raise SonostreamError("The case has ended, and its CT with it.")
            if status.registration is None:
                raise SonostreamError("The server has no CT. Give one: `sonostream register CT`.")
            latest = status.registration.ct
            bones = {name: live for name, live in status.registrations.items() if live.ct == latest or not only_latest}
            if all(live.result or live.problem for live in bones.values()):
                return bones
            if time.monotonic() > deadline:
                raise SonostreamError("The server has the CT but no result yet. `sonostream status` will show it.")
            time.sleep(_POLL_S)


def _require_trust(bones: "dict[str, LiveRegistration]", is_new: bool) -> None:
    """Refuse to lock unless a bone is trusted, and say why none is. is_new: this command has loaded the CT."""
    if any(live.result and live.result.trusted for live in bones.values()):
        return
    causes = [" ".join(live.result.doubts) if live.result else live.problem for live in bones.values()]
    sentences = ["There is no trusted registration to lock.", *dict.fromkeys(causes)]
    if is_new:
        sentences.append("The server now has this CT, unlocked.")
    raise SonostreamError(" ".join(sentences))


def _show(bones: "dict[str, LiveRegistration]", order: LiveOrder, keys: dict[str, str]) -> None:
    import msgspec

    from sonostream.clients import descriptions
    from sonostream.clients.jobs.job import Outcome
    from sonostream.clients.jobs.register import saved, saved_bones

    results = {name: live.result for name, live in bones.items() if live.result}
    last = list(bones.values())[-1]
    if not results:
        message = f"The server has the CT, but no result yet. {last.problem}"
        if order.as_json or order.output:
            raise SonostreamError(message)
        print(f"{message}\nIt registers as the volume grows; `sonostream status` shows the result.")
        return
    outcome = saved(results[""], order.output) if list(bones) == [""] else saved_bones(results, order.output, keys)
    fields = msgspec.to_builtins(outcome.result) | {"age_s": last.age_s, "locked": last.locked}
    terminal.show(Outcome(fields, f"{descriptions.registration_age(last)}\n{outcome.text}"), order.as_json)
