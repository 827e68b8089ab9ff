"""Results in words."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sonostream.engine.errors import SonostreamError, UnusableFrameError

if TYPE_CHECKING:
    from sonostream.engine.registration.result import Registration


def error_text(error: BaseException) -> str:
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}"
    if isinstance(error, MemoryError):
        return "There is not enough memory for this job."
    return str(error) if isinstance(error, SonostreamError) else f"Unexpected {type(error).__name__}: {error}"


def unmappable(problem: UnusableFrameError) -> SonostreamError:
    """Why a frame has no map, for a command that needs no poses."""
    if problem.reason in ("missing_transform", "invalid_pose"):
        return SonostreamError(
            "The pixel size is unknown. Give --pixel-mm, or a --config with the ImageToProbe calibration."
        )
    return problem


def fates(compounded: int, skipped: Mapping[str, int], problems: Mapping[str, str]) -> str:
    reasons = [f"  {count} {reason}: {problems.get(reason, '')}" for reason, count in skipped.items()]
    return "\n".join([f"{compounded} frames compounded, {sum(skipped.values())} skipped.", *reasons])


def require_frames(compounded: int, skipped: Mapping[str, int], problems: Mapping[str, str]) -> None:
    if not compounded and set(skipped) != {"paused"}:
        raise SonostreamError(fates(compounded, skipped, problems))


def fields(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())


def registration(result: "Registration") -> str:
    weakest = result.weakest
    return "\n".join(
        [
            "Registration trusted." if result.trusted else "Registration NOT TRUSTED.",
            *(f"  {doubt}" for doubt in result.doubts),
            f"Median residual {result.residual_mm:.2f} mm; {result.fitting_share:.0%} of the scan lies within 2 mm.",
            f"Weakest direction {weakest.direction}, to about {weakest.uncertainty_mm:.1f} mm.",
            f"Weakest turn about {weakest.rotation_axis}, to about {weakest.uncertainty_deg:.1f} degrees.",
            "ct_to_reference, in RAS millimetres:",
            *("".join(f"{value:12.4f}" for value in row) for row in result.ct_to_reference),
        ]
    )
