"""Results and errors in words."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from sonostream.engine.errors import SonostreamError, UnusableFrameError

if TYPE_CHECKING:
    from sonostream.engine.registration.result import Registration
    from sonostream.stream.status import LiveRegistration

# Control characters, line and paragraph separators, and the marks that reverse the order of text.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """The text on one line, with each character that could steer a terminal written as an escape such as \\x1b."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def error_text(error: BaseException) -> str:
    """What went wrong, for a user."""
    if isinstance(error, SonostreamError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory for this job."
    if isinstance(error, OSError):
        cause = error.strerror or str(error)
        return f"{cause}: {printable(error.filename)}" if error.filename else cause
    return f"Unexpected {type(error).__name__}: {error}"


def unmappable(problem: UnusableFrameError) -> SonostreamError:
    """Why a frame has no map, for a command that needs no poses."""
    if problem.reason in ("missing_transform", "invalid_pose"):
        return SonostreamError(
            "The pixel size is unknown. Give --pixel-mm, or a --config with the ImageToProbe calibration."
        )
    return problem


def frames(count: int) -> str:
    """A count of frames, in words."""
    return "1 frame" if count == 1 else f"{count} frames"


def fates(compounded: int, skipped: Mapping[str, int], problems: Mapping[str, str]) -> str:
    """How many frames were compounded, then a line for each reason that others were skipped.

    skipped: the count for each reason.
    problems: the latest message for each reason.
    """
    return f"{frames(compounded)} compounded, {skips(skipped, problems)}"


def skips(skipped: Mapping[str, int], problems: Mapping[str, str]) -> str:
    """How many frames were skipped, then a line for each reason. The arguments are those of `fates`."""
    lines = [f"{sum(skipped.values())} skipped."]
    for reason, count in skipped.items():
        lines.append(f"  {count} {reason}: {printable(problems.get(reason, ''))}")
    return "\n".join(lines)


def require_frames(compounded: int, skipped: Mapping[str, int], problems: Mapping[str, str], warning: str = "") -> None:
    """Fail with the reasons if no frame was compounded, unless that is because of a pause alone.

    warning: the sweep's own, which may be the reason, as when a recording ends with a reset.
    """
    if not compounded and set(skipped) != {"paused"}:
        raise SonostreamError(f"{fates(compounded, skipped, problems)}\n{warning}".rstrip())


def fields(values: Mapping[str, Any]) -> str:
    """Names and values on one line, as in "f1 0.98, recall 0.97"."""
    return ", ".join(f"{name} {value}" for name, value in values.items())


def matrix(rows: Iterable[Iterable[float]], width: int = 13, decimals: int = 6) -> str:
    """A matrix as lines of aligned numbers."""
    return "\n".join("".join(f"{value:{width}.{decimals}f}" for value in row) for row in rows)


def registration(result: "Registration") -> str:
    """A registration's verdict with its expected error, then its doubts, its notes and its matrix."""
    if not result.trusted:
        verdict = "Registration NOT TRUSTED."
    elif result.expected_error_mm is None:
        verdict = "Registration trusted."
    else:
        place = "at the target" if result.target_mm else "over the scanned bone"
        verdict = (
            f"Registration trusted. Expected error {result.expected_error_mm:.1f} mm {place}, "
            f"and under {result.error_bound_mm:.1f} mm 19 times in 20."
        )
    lines = [verdict, *(f"  {printable(sentence)}" for sentence in (*result.doubts, *result.notes))]
    if result.checks.moved_at_frame and not result.trusted:
        lines.append("  `register --since-bump` keeps only the frames since the marker moved.")
    if not result.fitting_share:
        return "\n".join(lines)
    if (moved := result.movement) and (moved.shift_mm or moved.turn_deg):
        lines.append(
            f"Since the CT it has moved {moved.shift_mm:.1f} mm and turned {moved.turn_deg:.1f} degrees "
            f"against {printable(moved.against)}."
        )
    weakest = result.weakest
    lines += [
        f"Median residual {result.residual_mm:.2f} mm; {result.fitting_share:.0%} of the scan lies within 2 mm.",
        f"Weakest direction {weakest.direction}, to about {weakest.uncertainty_mm:.1f} mm.",
        f"Weakest turn about {weakest.rotation_axis}, to about {weakest.uncertainty_deg:.1f} degrees.",
        "ct_to_reference, in RAS millimetres:",
        matrix(result.ct_to_reference, width=12, decimals=4),
    ]
    return "\n".join(lines)


def registration_age(live: "LiveRegistration") -> str:
    """How old a server's registration is, and whether it takes in every frame."""
    age = "Registered" if live.age_s is None else f"Registered {live.age_s:.0f} s ago"
    if live.locked:
        return f"{age}, and LOCKED."
    return f"{age}, from every frame." if live.current else f"{age}. Newer frames are not in it yet."
