"""What one column's name says: its role, the tool that it belongs to, and its unit."""

import re
from functools import lru_cache
from typing import NamedTuple

from sonostream.stream.formats.poses.cells import is_number
from sonostream.stream.formats.poses.units import unit_in

# Words in lower case, joined without punctuation, and the role that they give.
_ROLES = [
    (r"(?:t|p|pos|position|trans|translation|loc|location)?([xyz])", r"\1"),
    (r"(?:pos|position|trans|translation)(?:mm)?([0-3])", r"p\1"),
    (r"(?:q|quat|quaternion|ori|orientation)([wxyz0-4])", r"q\1"),
    (r"w", "qw"),
    (r"(?:r|rot|rotation|e|euler|a|angle)([wxyz])", r"r\1"),
    (r"roll", "rx"),
    (r"pitch", "ry"),
    (r"yaw", "rz"),
    (r"(?:euler|angle|a)([123])", r"a\1"),
    (r"alpha", "a1"),
    (r"beta", "a2"),
    (r"gamma", "a3"),
    (r"(?:m|t|r|a|h|mat|matrix|pose|transform|rot|rotation)(\d\d?)", r"m\1"),
    (r"(?:file|image|img|picture)(?:name|file|path)?|path|frame(?:file|name|path)", "file"),
    (r"frame(?:number|no|index|idx|id)?", "frame"),
    (r"t|ts|time|timestamps?|stamp|timespec", "time"),
    (r"header(?:time)?stamp", "capture time"),
    (r"(?:is)?(?:valid|tracked|visible)", "valid"),
    (r"(?:is)?(?:missing|occluded|hidden|invalid|lost)", "hidden"),
    (r"(?:tracking|tool|transform)?(?:status|state)", "status"),
    (r"(?:tool|port|sensor|(?:rigid)?body|geometry|trackable)(?:name|id|handle|info|index)?|childframeid", "tool"),
    (r"(?:marker|device|object|transform)(?:name|id)?|name|id|label|handle|topic", "label"),
]
_PATTERNS = [(re.compile(pattern), role) for pattern, role in _ROLES]
# ROS and others put these around a name. They are not a tool's.
_FILLERS = {"field", "msg", "pose", "poses", "transform", "transforms0", "header", "data"}
_UNITS_ANYWHERE = ("mm", "cm", "deg", "rad")
_GLUED_TOOL = re.compile(r"(probe|reference|ref|pose|transform)(.+)")
_GLUED_ENDING = re.compile(r"(.+?)(probe|reference|ref)")
_GLUED_NUMBER = re.compile(r"([a-z]+|q0)(\d+)")
_TRANSFORM_ENTRY = re.compile(r"\bto\b.* \d\d?$")


class ColumnName(NamedTuple):
    """A column's name, taken apart. `ref_pos_x [m]` has the role `x`, the tool `ref` and the unit `m`."""

    role: str | None
    tool: str = ""
    unit: str | None = None


def words_of(name: str) -> list[str]:
    """A name's words in lower case. They are parted by punctuation, or by a capital after a small letter."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200])
    return re.findall(r"[^\W_]+|°", spaced.lower())


@lru_cache(maxsize=4096)
def parse_name(name: str) -> ColumnName:
    """Take a name apart. Its role is None if it says nothing of a pose."""
    if is_number(name):
        return ColumnName(role=None)
    words, unit = _without_unit(words_of(name)[:12])
    if _TRANSFORM_ENTRY.search(" ".join(words)) and not _role("".join(words[-2:])):
        words.insert(-1, "m")  # As in ProbeToTracker_03.
    for attempt in (words, _unglued(words)):
        # The role is at the end or else at the start, and takes as many words as it can.
        splits = [(attempt[cut:], attempt[:cut]) for cut in range(len(attempt))]
        splits += [(attempt[:cut], attempt[cut:]) for cut in range(len(attempt) - 1, 0, -1)]
        found = [(role, others) for own, others in splits if (role := _role("".join(own)))]
        if found:
            # A tool may be called Tool or Sensor, so those words are a role only where no other is.
            role, others = min(found, key=lambda split: split[0] in ("tool", "label") and bool(split[1]))
            return ColumnName(role=role, tool=" ".join(word for word in others if word not in _FILLERS), unit=unit)
    return ColumnName(role=None, unit=unit)


def _without_unit(words: list[str]) -> tuple[list[str], str | None]:
    if len(words) > 1 and (unit := unit_in(words[-1])):
        is_sentence = len(words) > 2 and words[-2] == "in"  # As in `x in mm`.
        return words[: -2 if is_sentence else -1], unit
    for unit in _UNITS_ANYWHERE:
        if unit in words[1:]:
            return [word for word in words if word != unit], unit
    return words, None


def _unglued(words: list[str]) -> list[str]:
    """Part words such as `refx`, `xref` and `tx2`."""
    parted: list[str] = []
    for word in words:
        match = _GLUED_TOOL.fullmatch(word) or _GLUED_ENDING.fullmatch(word) or _GLUED_NUMBER.fullmatch(word)
        parted.extend(match.groups() if match else [word])
    return parted


def _role(stem: str) -> str | None:
    for pattern, role in _PATTERNS:
        if match := pattern.fullmatch(stem):
            return match.expand(role)
    return None
