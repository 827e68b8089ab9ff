"""Puts what a scan's checks of itself found into numbers and words."""

from typing import NamedTuple

from msgspec.structs import replace

from sonostream.engine.registration.corrections import ASSUMED_SOUND_SPEED_M_S
from sonostream.engine.registration.explanations import Explanation, Fault
from sonostream.engine.registration.result import Checks
from sonostream.engine.registration.splits import Divide, Split
from sonostream.engine.registration.study import Study

_NEED_FRAMES = ["lag", "speed of sound", "depth setting", "moved marker", "beam directions"]
_LEAST_NOTED_SHARE = 0.05


class CheckReport(NamedTuple):
    """What a scan's checks found.

    doubts: faults that withhold trust. notes: what was corrected, left out or not checked.
    """

    checks: Checks
    doubts: list[str]
    notes: list[str]


def findings(study: Study) -> CheckReport:
    """What the checks found."""
    checks, notes = _corrections(study)
    left_out = len(study.fit.left_out.points)
    share = left_out / (left_out + len(study.fit.cloud.points))
    if share >= _LEAST_NOTED_SHARE:
        notes.append(f"{share:.0%} of the scan lies apart from the CT's bone, and was left out.")
    doubts = []
    if bump := study.moved_marker():
        checks = replace(checks, moved_at_frame=bump.frame, moved_mm=bump.size_mm and round(bump.size_mm, 1))
        doubts.append(bump.doubt)
    elif study.is_brief() and (study.fault or study.second_fit or study.late_bump):
        doubts.append("The scan's few frames do not agree on a pose. Scan more of the bone.")
    elif isinstance(study.fault, Explanation):
        checks, doubt = _of_scale(checks, study.fault)
        doubts.append(doubt)
    elif isinstance(study.fault, Split):
        doubts.append(_disagreement(study.fault.divide, study.fault.apart_mm))
    elif study.second_fit:
        doubts.append(_disagreement(Divide.PLACE, study.second_fit.apart_mm))
    return CheckReport(checks, doubts, notes)


def of_calibration(checks: Checks, shift_mm: float) -> tuple[Checks, str]:
    """The checks with a wrong calibration among them, and the doubt about it."""
    doubt = (
        f"The probe's calibration seems {shift_mm:.1f} mm off. Check that its marker has not slipped, "
        "and calibrate it again."
    )
    return replace(checks, calibration_shift_mm=round(shift_mm, 1)), doubt


def _corrections(study: Study) -> tuple[Checks, list[str]]:
    frames = study.fit.cloud.frames
    if frames is None:
        listed = ", ".join(_NEED_FRAMES)
        return Checks(not_made=_NEED_FRAMES), [f"Not checked, for lack of the frames: {listed}. Give the sweep itself."]
    checks = Checks()
    notes = []
    if not frames.can_show_lag():
        checks = Checks(not_made=["lag"])
        notes.append("Not checked: lag. It needs a run of frames or 3-D scans, each with a time of its own.")
    if study.first_frame:
        notes.append(f"The first {study.first_frame} frames were left out, since the marker moved after them.")
    correction = study.correction
    if lag_s := correction.whole_lag_s(frames):
        checks = replace(checks, lag_s=round(lag_s, 3))
        order = "behind" if lag_s > 0 else "ahead of"
        notes.append(
            f"Corrected: the images are {abs(lag_s) * 1000:.0f} ms {order} the poses. The volume is not corrected."
        )
    if correction.depth_factor != 1:
        speed = round(ASSUMED_SOUND_SPEED_M_S * correction.depth_factor)
        checks = replace(checks, sound_speed_m_s=speed)
        notes.append(
            f"Corrected: sound travels at {speed} m/s here, not {ASSUMED_SOUND_SPEED_M_S:.0f}. "
            "The volume is not corrected."
        )
    return checks, notes


def _of_scale(checks: Checks, fault: Explanation) -> tuple[Checks, str]:
    factor = round(fault.factor, 3)
    size = f"{abs(factor - 1):.0%} {'larger' if factor > 1 else 'smaller'}"
    match fault.fault:
        case Fault.CT_SCALE:
            doubt = f"The CT is {size} than the scanned bone. Check its voxel size, and that it is this patient's."
            return replace(checks, ct_scale=factor), doubt
        case Fault.DEPTH_OFFSET:
            return of_calibration(checks, abs(fault.correction.depth_offset_mm))
        case Fault.IMAGE_SCALE:
            doubt = f"The image's pixels are {size} than the calibration says. Check the scanner's depth and zoom."
            return replace(checks, image_scale=factor), doubt
        case Fault.SOUND_SPEED:
            doubt = (
                f"Depths are {size} than the calibration says, which no speed of sound explains. "
                "Check the scanner's depth and the calibration."
            )
            return replace(checks, image_scale=factor), doubt
    return checks, "The images lag behind the poses by no steady time. Check the clocks."


def _disagreement(divide: Divide, apart_mm: float) -> str:
    if divide is Divide.BEAM:
        return f"Views from two directions put the bone {apart_mm:.1f} mm apart. Check the probe's calibration."
    return (
        f"Two parts of the scan fit the CT in poses {apart_mm:.1f} mm apart. If bones have moved against each other, "
        "register each bone. Otherwise the marker has moved, or the CT is not of this bone."
    )
