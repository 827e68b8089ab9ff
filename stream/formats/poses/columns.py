"""What a pose table's columns mean, from their names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.poses.options import UNITS

Form = Literal["matrix", "quaternion", "numbered quaternion", "Euler angles", "numbered angles"]

_SPELLINGS = {
    "mm": "millimet(er|re)s?",
    "cm": "centimet(er|re)s?",
    "m": "met(er|re)s?",
    "in": "inch(es)?",
    "deg": "degrees?|grad|°",
    "rad": "radians?",
    "s": "secs?|seconds?",
    "ms": "msecs?|millis(econds?)?",
    "us": "[µμ]s|usecs?|micros(econds?)?",
    "ns": "nsecs?|nanos(econds?)?",
}
# A name in lower case, without its unit and punctuation, and the role that it gives.
_ROLES = [
    (r"(?:pose|probe|transform)?(?:t|p|pos|position|trans|translation)?([xyz])", r"\1"),
    (r"(?:pose|probe|transform)?(?:q|quat|quaternion|orientation)([wxyz0-4])", r"q\1"),
    (r"(?:pose|probe|transform)?(?:r|rot|rotation|e|euler|a|angle)([wxyz])", r"r\1"),
    (r"(?:euler|angle|a)([123])", r"a\1"),
    (r"(?:m|t|r|a|h|mat|matrix|pose|transform)(\d\d?)", r"m\1"),
    (r"(?:file|image|img|picture)(?:name|file|path)?|path|frame(?:file|name|path)", "file"),
    (r"frame(?:number|no|index|idx|id)?", "frame"),
    (r"t|ts|time|timestamps?|stamp", "time"),
    (r"(?:is)?(?:valid|tracked|visible)", "valid"),
    (r"(?:tracking|tool|transform)?(?:status|state)", "status"),
    *{"w": "qw", "roll": "rx", "pitch": "ry", "yaw": "rz", "alpha": "a1", "beta": "a2", "gamma": "a3"}.items(),
]


def _grid(first: int, rows: int, columns: int) -> list[str]:
    return [f"m{first + row}{first + column}" for row in range(rows) for column in range(columns)]


_XYZ = ["x", "y", "z"]
_FLAT = [[f"m{first + n:0{width}}" for n in range(count)] for count in (16, 12) for first in (0, 1) for width in (1, 2)]
# In the order of preference. A matrix is row by row; any other form begins with the position.
_FORMS: list[tuple[Form, list[str]]] = [
    *(("matrix", _grid(first, rows, 4)) for rows in (4, 3) for first in (0, 1)),
    *(("matrix", names) for names in _FLAT),
    *(
        ("matrix", [name for row in range(3) for name in (*_grid(first, 3, 3)[3 * row : 3 * row + 3], _XYZ[row])])
        for first in (0, 1)
    ),
    *(
        ("quaternion", [*_XYZ, *names.split()])
        for names in ("qw qx qy qz", "q0 qx qy qz", "rw rx ry rz", "qw rx ry rz")
    ),
    *(("numbered quaternion", [*_XYZ, *names.split()]) for names in ("q0 q1 q2 q3", "q1 q2 q3 q4")),
    ("Euler angles", [*_XYZ, "rx", "ry", "rz"]),
    ("numbered angles", [*_XYZ, "a1", "a2", "a3"]),
]


@dataclass(frozen=True)
class Columns:
    """pose: the columns of the form's numbers. others: those of `file`, `frame`, `time`, `valid` and `status`."""

    names: list[str]
    form: Form
    pose: list[int]
    others: dict[str, int]
    units: list[str | None]


def unit_in(word: str) -> str | None:
    word = word.lower().strip("()[] ")
    return next((unit for unit, others in _SPELLINGS.items() if re.fullmatch(f"{unit}|{others}", word)), None)


def _role_and_unit(name: str) -> tuple[str | None, str | None]:
    words = re.findall(r"[^\W_]+|°", re.sub(r"(?<=[a-z])(?=[A-Z][a-z]+$)", " ", name[:80]).lower())
    unit = unit_in(words[-1]) if len(words) > 1 else None
    stem = "".join(words[:-1] if unit else words).removesuffix("in" if unit else "")
    roles = (match.expand(role) for pattern, role in _ROLES if (match := re.fullmatch(pattern, stem)))
    return next(roles, None), unit


def find_columns(names: Sequence[str]) -> Columns | None:
    """None if these names do not hold a whole pose."""
    if not 6 <= len(names) <= 1000:
        return None
    roles, units = zip(*map(_role_and_unit, names), strict=True)
    for form, wanted in _FORMS:
        if set(wanted) <= set(roles):
            others = [role for role in ("file", "frame", "time", "valid", "status") if role in roles]
            for role in (*wanted, *others):
                if len(twins := [name for name, own in zip(names, roles, strict=True) if own == role]) > 1:
                    raise SonostreamError(
                        f"Its columns {' and '.join(twins)} mean the same. Name the ones to use with --columns."
                    )
            pose = [roles.index(role) for role in wanted]
            return Columns(list(names), form, pose, {role: roles.index(role) for role in others}, list(units))
    return None


def stated_unit(columns: Columns, indices: Sequence[int], quantity: str) -> str | None:
    """The one unit in these columns' names."""
    known = next(names for kind, names in UNITS.items() if kind == quantity)
    stated = {unit for index in indices if (unit := columns.units[index])}
    if len(stated) > 1 or stated - known.keys():
        shown = ", ".join(columns.names[index] for index in indices)
        raise SonostreamError(f"Its columns {shown} must share one unit of {quantity}.")
    return next(iter(stated), None)
