"""What the monitor says of registrations.

The figure is the expected error, or the bound where that allows for a hidden bump. A residual is often a tenth of the
error, and an untrusted result has no figure.
"""

from sonostream.stream.status import LiveRegistration

_MOST_NAMES = 3
_MOST_BOUND_PER_ERROR = 2.5  # Without a hidden bump, the bound is at most 2.1 times the expected error.
_BUMP_DOUBT = "The reference marker"


def doubts(live: LiveRegistration) -> list[str]:
    """Why a registration is not trusted. There is no doubt before there is a result."""
    return live.result.doubts if live.result else []


def by_urgency(registrations: list[LiveRegistration]) -> list[LiveRegistration]:
    """The same registrations: those that are not trusted first, and then those that have no result."""
    return sorted(registrations, key=lambda live: (not doubts(live), live.result is not None))


def trusted(registrations: list[LiveRegistration]) -> list[LiveRegistration]:
    """Those of the registrations that are trusted."""
    return [live for live in registrations if live.result and live.result.trusted]


def bumped(registrations: list[LiveRegistration]) -> LiveRegistration | None:
    """A registration that lost its trust because the reference marker moved, if there is one."""
    for live in registrations:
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


def names(registrations: list[LiveRegistration]) -> str:
    """Some bones, as a short list."""
    listed = ", ".join(live.bone or "the CT" for live in registrations[:_MOST_NAMES])
    if len(registrations) > _MOST_NAMES:
        return f"{listed} and {len(registrations) - _MOST_NAMES} more"
    return listed


def worst_error_mm(registrations: list[LiveRegistration]) -> float | None:
    """The largest expected error of some trusted registrations."""
    errors_mm = [live.result.expected_error_mm for live in registrations if live.result]
    return max((error_mm for error_mm in errors_mm if error_mm is not None), default=None)


def widened_bound_mm(registrations: list[LiveRegistration]) -> float | None:
    """The largest bound of some trusted registrations, of those that allow for a bump which the scan could not show."""
    bounds_mm = []
    for result in filter(None, (live.result for live in registrations)):
        if result.expected_error_mm is None or result.error_bound_mm is None:
            continue
        if result.error_bound_mm > _MOST_BOUND_PER_ERROR * result.expected_error_mm:
            bounds_mm.append(result.error_bound_mm)
    return max(bounds_mm, default=None)


def expected_error(registrations: list[LiveRegistration]) -> str:
    """The error of some trusted registrations, as a sentence."""
    if bound_mm := widened_bound_mm(registrations):
        return f"Off by up to {bound_mm:.0f} mm if the marker moved. Scan an end of the bone again."
    error_mm = worst_error_mm(registrations)
    return "" if error_mm is None else f"Expect an error of about {error_mm:.1f} mm."


def details(registrations: list[LiveRegistration]) -> list[str]:
    """A line for each bone, then the notes on the first."""
    registrations = by_urgency(registrations)
    lines = [_line(live) for live in registrations]
    if registrations and registrations[0].result:
        lines += registrations[0].result.notes
    return lines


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
