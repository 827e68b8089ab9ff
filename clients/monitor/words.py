"""The server's own names, in the words that the monitor shows for them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from sonostream.clients.monitor.state import Notice
from sonostream.engine.navigation.figures import LandmarkCheck
from sonostream.engine.tracking.names import parsed


class Reason(NamedTuple):
    """Why frames are skipped, in a word or two, and what to do about it."""

    label: str
    advice: str


_REASONS = {
    "missing_transform": Reason("No pose", "Nothing says where the image lies. Check the tracker and the calibration."),
    "conflicting_transforms": Reason("Poses conflict", "A fixed pose stands beside the tracked one."),
    "invalid_pose": Reason("Probe not tracked", "The tracker gives no usable pose for the probe."),
    "pose_jump": Reason("Pose jumped", "The probe's pose leaps. Check its marker."),
    "repeated_pose": Reason("Tracker stuck", "The tracker repeats one pose while the image changes."),
    "clocks_disagree": Reason("Clocks disagree", "The images' and the poses' times are too far apart."),
    "poses_in_metres": Reason("Poses in metres", "The tracker must give millimetres."),
    "mirrored_pose": Reason("Pose mirrored", "One of the tracker's axes is reversed."),
    "no_echoes": Reason("No echoes", "The probe is in air, or the scanner's screen is blank."),
    "covered_image": Reason("Image covered", "Close the menu on the scanner."),
    "frozen_image": Reason("Image frozen", "Unfreeze the scanner."),
    "reviewed_image": Reason("Cine review", "The scanner shows earlier images. Go back to live scanning."),
    "depth_changed": Reason("Depth changed", "Restore the depth and zoom that the probe was calibrated at."),
    "display_flipped": Reason("Image flipped", "Flip the scanner's display back."),
    "upside_down": Reason("Upside down", "The image must have the probe at the top."),
    "frame_size_changed": Reason("Size changed", "Restore the depth, or send the new calibration."),
    "implausible_scale": Reason("Wrong scale", "The calibration gives the image an impossible size."),
    "outside_frame": Reason("Wrong region", "The configured region lies outside the frame."),
    "unusable_map": Reason("Unusable map", "The sender's own bone map cannot be used."),
    "invalid_image": Reason("Image not valid", "The scanner marks its images as not valid."),
    "malformed": Reason("Unreadable frames", "The sender's frames cannot be read."),
    "overload": Reason("Overloaded", "Frames come faster than the server can take them."),
    "earlier_case": Reason("Last case's image", "The scanner still shows an image from before this case."),
    "paused": Reason("Paused", "Frames stay out of the volume. Ctrl+P resumes."),
    "volume_full": Reason("Volume full", "Save the volume, and reset it."),
    "error": Reason("Server fault", "The server's log has the details."),
}
_MARKER_STATES = {
    "OK": "tracked",
    "MISSING": "hidden",
    "OUT_OF_VIEW": "hidden",
    "OUT_OF_VOLUME": "out of the tracker's range",
    "SILENT": "silent",
}
_WORD_BOUNDARY = re.compile(r"_|(?<=[a-z])(?=[A-Z0-9])")
_STATUS_CLAUSE = re.compile(r"has the status (\w+)")
_TRANSFORM = re.compile(r"\b[A-Z]\w*To(?:Tracker|Reference)\b")


def spaced(name: str) -> str:
    """A name such as `local_phase` or `BiopsyNeedle`, as separate small words."""
    return _WORD_BOUNDARY.sub(" ", name).lower()


def reason(name: str) -> Reason:
    """A reason for skipping frames. A newer server may have some that are not listed here."""
    return _REASONS.get(name) or Reason(spaced(name).capitalize(), "Frames stay out of the volume.")


def marker(transform: str) -> str:
    """What a transform such as `ProbeToTracker` tracks."""
    name = parsed(transform)
    if name is None:
        return spaced(transform)
    tracked = name.end if name.start == "Tracker" else name.start
    return "probe" if tracked == "Image" else spaced(tracked)


def marker_state(status: str) -> str:
    """A tracker's status, such as `OUT_OF_VIEW`."""
    return _MARKER_STATES.get(status, "not tracked")


def lost_markers(statuses: Mapping[str, str]) -> str:
    """A sentence for each marker that is not tracked. statuses: by transform."""
    lost = {marker(transform): status for transform, status in statuses.items() if status != "OK"}
    return " ".join(f"The {name} marker is {marker_state(status)}." for name, status in lost.items())


def tool_problem(name: str, problem: str) -> str:
    """Why a tool has no figures, in a sentence that names it."""
    return plain(problem) if name in problem else f"{name}: {plain(problem)}"


def check_verdict(check: LandmarkCheck) -> Notice:
    """How a check went. A small error proves nothing of a registration that was not trusted."""
    if check.is_off:
        return Notice("FAILED", "bad")
    return Notice("Passed", "good") if check.passed else Notice("Unproven", "warning")


def check_result(check: LandmarkCheck) -> str:
    """A landmark's check, in sentences."""
    error = f"{check.landmark.name} was {check.error_mm:.1f} mm off, and the limit is {check.tolerance_mm:g} mm."
    return f"{check_verdict(check).text}: {error} {check.note}".strip()


def plain(message: str) -> str:
    """A message of the server's, with its tracked transforms and their statuses in words."""

    def as_marker(match: re.Match[str]) -> str:
        begins_sentence = match.start() == 0 or match.string.endswith(". ", 0, match.start())
        return f"{'The' if begins_sentence else 'the'} {marker(match[0])} marker"

    message = _STATUS_CLAUSE.sub(lambda match: f"is {marker_state(match[1])}", message)
    return _TRANSFORM.sub(as_marker, message)
