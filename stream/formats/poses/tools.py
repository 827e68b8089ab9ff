"""Which of a table's tools is the probe, and which is the marker on the patient."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.poses.column_names import words_of
from sonostream.stream.formats.poses.options import PoseOptions

MAX_TOOLS = 32
_PROBE = re.compile(r"\b(us|usprobe|probe|transducer|ultrasound|sonde)\d*\b")
_REFERENCE = re.compile(r"\b(ref|reference|patient|drb|drf)\d*\b")
_INSTRUMENT = re.compile(r"\b(stylus|pointer|needle)\d*\b")
_LEAST_GAP_MM = 15.0
_LEAST_GAP_STEPS = 5


class ToolChoice(NamedTuple):
    """The names of the tools to use."""

    probe: str
    reference: str | None


def choose_tools(tools: Mapping[str, str], options: PoseOptions) -> ToolChoice:
    """Take the tools that the user named, or whose own names leave no doubt.

    tools: each tool's name, and where it is in the table, for messages.
    """
    listed = "; ".join(f"{name} ({place})" for name, place in list(tools.items())[:8])
    probe = _named(tools, options.probe_tool, listed) if options.probe_tool else _probe_by_name(tools, listed)
    start, end = _ends(probe)
    if _PROBE.search(end) and not _PROBE.search(start):
        raise SonostreamError(f"Its pose {probe} leads to the probe. Give the inverse, which leads from the probe.")
    others = [name for name in tools if name != probe]
    if options.reference_tool:
        if options.reference_tool.lower() == "none":
            return ToolChoice(probe, None)
        reference = _named(tools, options.reference_tool, listed)
        if reference == probe:
            raise SonostreamError(f"{probe} cannot be both the probe and the reference.")
        return ToolChoice(probe, reference)

    is_already_relative = _REFERENCE.search(f"{start} {end}") and not _is_reference(probe)
    references = [name for name in others if _is_reference(name)]
    unknown = [name for name in others if not _INSTRUMENT.search(_ends(name)[0])]
    if is_already_relative or not unknown:
        return ToolChoice(probe, None)
    if len(references) == 1 and _ends(references[0])[1] == end:
        return ToolChoice(probe, references[0])
    raise SonostreamError(
        f"It holds several tools: {listed}. Give --reference-tool with the marker on the patient, or "
        "--reference-tool none if the patient's frame is the one that the probe's poses are in."
    )


def count_alternating(positions_mm: Array) -> int:
    """How many tools take turns in these consecutive positions, judged by how they jump back and forth."""

    def usual_step_mm(stride: int) -> float:
        return float(np.median(np.linalg.norm(positions_mm[stride:] - positions_mm[:-stride], axis=1)))

    for stride in range(2, min(len(positions_mm) // 3, 8) + 1):
        if usual_step_mm(1) > max(_LEAST_GAP_MM, _LEAST_GAP_STEPS * usual_step_mm(stride)):
            return stride
    return 1


def _is_reference(name: str) -> bool:
    """Whether a tool's name is that of a reference marker, and not of a pose relative to one."""
    start, _ = _ends(name)
    return bool(_REFERENCE.search(start)) and not (_PROBE.search(start) or _INSTRUMENT.search(start))


def _ends(name: str) -> tuple[str, str]:
    """The words before and after the `to` of a name such as ProbeToTracker."""
    start, _, end = " ".join(words_of(name)).partition(" to ")
    return start, end.removesuffix(" transform")


def _probe_by_name(tools: Mapping[str, str], listed: str) -> str:
    if len(tools) == 1:
        (only,) = tools
        start, end = _ends(only)
        if (_is_reference(only) or start == "image") and not _PROBE.search(end):
            raise SonostreamError(f"Its only tool, {listed}, seems not to be the probe. If it is, give --probe-tool.")
        return only
    probes = [name for name in tools if _PROBE.search(_ends(name)[0])]
    relative = [name for name in probes if _REFERENCE.search(" ".join(words_of(name)))]
    if len(relative or probes) == 1:
        return (relative or probes)[0]
    raise SonostreamError(
        f"It holds several tools: {listed}. Give --probe-tool with the probe's name, and --reference-tool with "
        "the marker on the patient or none."
    )


def _named(tools: Mapping[str, str], wanted: str, listed: str) -> str:
    """The tool with this name, or the only one whose name has these words."""
    words = words_of(wanted)
    exact = [name for name in tools if "".join(words_of(name)) == "".join(words)]
    matches = exact or [name for name in tools if set(words) <= set(words_of(name))]
    if len(matches) == 1:
        return matches[0]
    if list(tools) == [""]:
        raise SonostreamError(f"It has one tool, without a name, so {wanted} cannot be chosen.")
    raise SonostreamError(f"{wanted} does not name one of its tools: {listed}.")
