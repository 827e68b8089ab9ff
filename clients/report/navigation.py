"""The report's sections on landmarks and the plan, and its pictures of the CT."""

import math
import time

import numpy as np

from sonostream.clients.report.page import Page
from sonostream.clients.report.slices import PATIENT_PLANES, CtScene, planes_along, slice_views
from sonostream.engine.arrays import Array, transform_points
from sonostream.engine.navigation.figures import LandmarkCheck, Point
from sonostream.stream.cases.case import Case
from sonostream.stream.results import surface_from_wire
from sonostream.stream.status import LiveRegistration

_LEAST_WIDTH_MM = 100.0
_ON_THE_BONE_MM = 5.0
_SOME_POINTS = 2000


def add_check_summary(page: Page, case: Case) -> None:
    """Says in a line whether anything but its own fit vouches for the registration."""
    checks = case.navigator.log.checks
    passed = [check for check in checks if check.passed]
    failed = [check for check in checks if check.is_off]
    status = case.navigator.status()
    if status.doubt:
        page.warning(status.doubt)
    elif passed and not any(check.passed for check in status.checks):
        page.paragraph("No check has passed with the last sweep and calibration. The checks below are earlier.")
    elif passed:
        worst_mm = max(check.error_mm for check in passed)
        text = f"Landmark checks that passed: {len(passed)}, the worst at {worst_mm:.1f} mm."
        page.paragraph(f"{text} Checks that failed and were then answered: {len(failed)}." if failed else text)
    elif case.registrations.cts:
        page.paragraph("No landmark check has passed, so a calibration that is rigidly wrong would not have shown.")


def add_landmarks(page: Page, case: Case) -> None:
    """Lists every check in order, and the landmarks that had none."""
    status = case.navigator.status()
    checks = case.navigator.log.checks
    if not (checks or status.landmarks):
        return
    page.heading("Landmarks")
    if checks:
        header = ("Landmark", "Time", "Tool", "Error", "Off to R, A, S", "Result")
        page.table([_check_row(check, checks) for check in checks], header)
    for check in checks:
        if check.note:
            page.paragraph(f"Check {check.number}: {check.note}")
    checked = {check.landmark.position_mm for check in status.checks}
    if unchecked := [landmark.name for landmark in status.landmarks if landmark.position_mm not in checked]:
        page.paragraph(f"With no check that still stands: {', '.join(unchecked)}.")


def add_plan(page: Page, case: Case) -> None:
    """Lists the screws, and shows each in the two planes that hold it."""
    screws = case.navigator.status().screws
    if not screws:
        return
    page.heading("Plan")
    page.paragraph("These are the planned paths, in the CT's RAS millimetres. They do not show where a screw was put.")
    rows = [
        (
            screw.name,
            "on none" if screw.bone is None else screw.bone or "the CT",
            _numbers(screw.entry_mm),
            _numbers(screw.target_mm),
            f"{math.dist(screw.entry_mm, screw.target_mm):.1f} mm",
        )
        for screw in screws
    ]
    page.table(rows, header=("Screw", "Bone", "Entry", "Target", "Length"))
    for screw in screws:
        if screw.bone is not None:
            entry_mm = np.array(screw.entry_mm)
            target_mm = np.array(screw.target_mm)
            width_mm = max(_LEAST_WIDTH_MM, 1.3 * math.dist(entry_mm, target_mm))
            planes = planes_along(target_mm - entry_mm)
            png = slice_views(
                _scene(case, screw.bone), (entry_mm + target_mm) / 2, width_mm, planes, (entry_mm, target_mm)
            )
            page.picture(png, f"{screw.name}, along its path. The ring is the target.", width_percent=48)


def add_bone_slices(page: Page, case: Case, live: LiveRegistration, scanned_mm: Array) -> None:
    """Shows a bone in the patient's axes, with the (n, 3) scanned points where its registration puts them."""
    scene = _scene(case, live.bone)
    centre_mm = (scene.surface_mm.min(axis=0) + scene.surface_mm.max(axis=0)) / 2
    caption = f"{live.bone or 'The CT'}: axial, sagittal and coronal. Its surface is blue."
    if live.result and live.result.expected_error_mm is not None and len(scanned_mm):
        in_ct_mm = transform_points(np.linalg.inv(np.array(live.result.ct_to_reference)), scanned_mm)
        scene = scene._replace(scanned_mm=in_ct_mm)
        centre_mm = _middle_of_scan(case, live.bone, in_ct_mm, otherwise_mm=centre_mm)
        trust = "" if live.result.trusted else ", which is NOT TRUSTED"
        caption += f" The scanned bone is orange, at this registration{trust}."
    page.picture(slice_views(scene, centre_mm, 1.3 * _LEAST_WIDTH_MM, PATIENT_PLANES), caption)


def _middle_of_scan(case: Case, bone: str, scanned_mm: Array, otherwise_mm: Array) -> Array:
    """The scanned point on a bone that is nearest to the middle of them all."""
    piece = next(piece for piece in case.navigator.anatomy().result().pieces if piece.bone == bone)
    some_mm = scanned_mm[:: len(scanned_mm) // _SOME_POINTS + 1]
    own_mm = some_mm[np.isfinite(piece.surface.distances_mm(some_mm, _ON_THE_BONE_MM))]
    if not len(own_mm):
        return otherwise_mm
    return np.asarray(own_mm[np.linalg.norm(own_mm - np.median(own_mm, axis=0), axis=1).argmin()])


def _scene(case: Case, bone: str) -> CtScene:
    ct = case.registrations.find(bone)
    rows = surface_from_wire(case.registrations.surfaces[ct.surface])
    image = case.registrations.images.get(ct.surface)
    return CtScene(image.volume() if image else None, rows[ct.plan.rows_of(bone, len(rows)), :3])


def _check_row(check: LandmarkCheck, checks: list[LandmarkCheck]) -> tuple[str, ...]:
    result = f"passed (limit {check.tolerance_mm:g} mm)"
    if not (check.passed or check.is_off):
        result = "FAILED, for want of trust"
    elif not check.passed:
        answer = next((later.number for later in checks if check.number in later.answers), None)
        result = f"FAILED, answered by {answer}" if answer else "FAILED, never answered"
    return (
        f"{check.number}. {check.landmark.name}",
        time.strftime("%H:%M:%S", time.localtime(check.at_s)),
        check.tool,
        f"{check.error_mm:.1f} mm",
        _numbers(check.offset_mm),
        result,
    )


def _numbers(point_mm: Point) -> str:
    return ", ".join(f"{value:z.1f}" for value in point_mm)
