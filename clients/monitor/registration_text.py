"""What the monitor says of registrations.

The figure is always the expected error. A residual is often a tenth of that, and an untrusted result has no figure.
"""

from sonostream.stream.protocol import Status
from sonostream.stream.status import LiveRegistration

_MAX_BONES = 4
_BUMP_DOUBT = "The reference marker"


def doubts(live: LiveRegistration) -> list[str]:
    """Why a registration is not trusted. There is no doubt before there is a result."""
    return live.result.doubts if live.result else []


def by_urgency(status: Status | None) -> list[LiveRegistration]:
    """The registrations: those that are not trusted first, then the one whose CT was loaded last."""
    if status is None:
        return []
    return sorted(status.registrations.values(), key=lambda live: (not doubts(live), live != status.registration))


def bumped(status: Status | None) -> LiveRegistration | None:
    """A registration that lost its trust because the reference marker moved, if there is one."""
    for live in by_urgency(status):
        if any(doubt.startswith(_BUMP_DOUBT) for doubt in doubts(live)):
            return live
    return None


def verdict(live: LiveRegistration) -> str:
    """One registration in a few words."""
    if live.result is None:
        return "waiting"
    if not live.result.trusted:
        return "NOT TRUSTED"
    if live.result.expected_error_mm is None:
        return "trusted"
    return f"trusted, about {live.result.expected_error_mm:.1f} mm"


def details(status: Status | None) -> str:
    """A line for each bone, then the notes on the first."""
    registrations = by_urgency(status)
    lines = [_line(live) for live in registrations[:_MAX_BONES]]
    if len(registrations) > _MAX_BONES:
        lines.append(f"`sonostream status` shows {len(registrations) - _MAX_BONES} more bones.")
    if registrations and registrations[0].result and registrations[0].result.notes:
        lines.append(" ".join(registrations[0].result.notes))
    return "\n".join(lines)


def _line(live: LiveRegistration) -> str:
    result = live.result
    parts = [verdict(live)]
    if result and result.trusted and result.error_bound_mm is not None:
        where = "at the target" if result.target_mm else "over the scanned bone"
        parts.append(f"95% under {result.error_bound_mm:.1f} mm {where}")
    if result and live.age_s is not None:
        parts.append(f"found {live.age_s:.0f} s ago")
    if live.locked:
        parts.append("LOCKED")
    if live.problem:
        parts.append(live.problem)
    return f"{live.bone or 'CT'}: {'; '.join(parts)}"
