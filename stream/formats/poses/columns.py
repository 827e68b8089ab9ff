"""Which of a table's columns hold which tool's pose, from their names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.poses.column_names import parse_name

Form = Literal["matrix", "quaternion", "numbered quaternion", "Euler angles", "numbered angles"]

MAX_COLUMNS = 5000
_STATE_ROLES = ("valid", "hidden", "status")
_ROW_ROLES = ("file", "frame", "time", "capture time", "tool", "label")
_POSITIONS = (["x", "y", "z"], ["p0", "p1", "p2"], ["p1", "p2", "p3"])
# Columns such as x_std describe a tool's pose, and are not another tool's.
_NOT_A_TOOL = re.compile(r"\b(std|stdev|sd|sigma|err|error|var|variance|cov|v|vel|velocity|speed|acc|twist|delta|d)\b")
_TRACKER = re.compile(r"probe|us|tracker|tracking|marker|sensor|tool|ref|reference")
_REFERENCE = re.compile(r"ref|patient|drb|drf", re.IGNORECASE)
_PORT = re.compile(r"port\W*\w*\d", re.IGNORECASE)


def _entries(first: int, row: int, columns: int) -> list[str]:
    return [f"m{first + row}{first + column}" for column in range(columns)]


def _forms() -> list[tuple[Form, list[str]]]:
    """The roles of each form, in the order of preference. A matrix is row by row; the rest begin with the position."""
    forms: list[tuple[Form, list[str]]] = []
    for rows in (4, 3):
        for first in (0, 1):
            forms.append(("matrix", [role for row in range(rows) for role in _entries(first, row, 4)]))
    for count in (16, 12):
        for first in (0, 1):
            forms.append(("matrix", [f"m{first + index}" for index in range(count)]))
            forms.append(("matrix", [f"m{first + index:02}" for index in range(count)]))
    for position in _POSITIONS:
        for first in (0, 1):
            forms.append(("matrix", [role for row in range(3) for role in (*_entries(first, row, 3), position[row])]))
        for roles in ("qw qx qy qz", "q0 qx qy qz", "rw rx ry rz", "qw rx ry rz"):
            forms.append(("quaternion", position + roles.split()))
        for roles in ("q0 q1 q2 q3", "q1 q2 q3 q4"):
            forms.append(("numbered quaternion", position + roles.split()))
        forms.append(("Euler angles", [*position, "rx", "ry", "rz"]))
        forms.append(("numbered angles", [*position, "a1", "a2", "a3"]))
    return forms


_FORMS = _forms()


@dataclass(frozen=True)
class ToolColumns:
    """The columns of one tool's pose.

    name: as the header gives it. It is empty for a table's only tool, and a number for one of several without names.
    pose: the columns of the form's numbers. state: those that say whether it was tracked, and their roles.
    """

    name: str
    form: Form
    pose: list[int]
    state: dict[int, str]

    @property
    def position(self) -> list[int]:
        return self.pose[3:12:4] if self.form == "matrix" else self.pose[:3]


@dataclass(frozen=True)
class Columns:
    """A table's columns.

    of_row: by role, the columns that describe a whole row: `file`, `frame`, `time`, `tool` and `label`.
    nanoseconds: the column that holds the time's fraction, where it is split in two as ROS does.
    stray_reference: columns that seem to be a reference marker's pose, but cannot be read as one.
    """

    names: list[str]
    units: list[str | None]
    tools: list[ToolColumns]
    of_row: dict[str, int]
    nanoseconds: int | None = None
    stray_reference: list[int] = field(default_factory=list)

    def shown(self, indices: Sequence[int]) -> str:
        """These columns' names, for a message."""
        return ", ".join(self.names[index] for index in indices)


@dataclass
class _Group:
    """Columns whose names have the same tool, or that stand together where the header repeats its names."""

    tool: str
    by_role: dict[str, list[int]] = field(default_factory=dict)
    title: str = ""

    def form(self) -> tuple[Form, list[str]] | None:
        if len(self.by_role) < 6 or _NOT_A_TOOL.search(self.tool):
            return None
        return next((entry for entry in _FORMS if self.by_role.keys() >= set(entry[1])), None)


def find_columns(names: Sequence[str], above: Sequence[str] = ()) -> Columns | None:
    """Interpret a header. None if its names hold no whole pose.

    above: the row before the header, which may name the tools.
    """
    if not 6 <= len(names) <= MAX_COLUMNS:
        return None
    groups = _grouped(names)
    if not any(group.form() for group in groups):
        groups = _grouped(names, ignored_tool="probe")  # As in probe_x, probe_y, probe_z, qw, qx, qy, qz.
    whole = [group for group in groups if group.form()]
    if not whole:
        return None
    _check_repeats(names, groups, whole)
    without_pose = [group for group in groups if "x" not in group.by_role and not group.form()]
    shared = [group for group in without_pose if not group.tool or (len(whole) == 1 and _TRACKER.fullmatch(group.tool))]
    tools = []
    for number, group in enumerate(whole, 1):
        name = group.tool or group.title
        if not name and len(whole) > 1:
            name = _title_above(above, group) or str(number)
        tools.append(_tool_columns(names, name, group, shared))
    of_row, nanoseconds = _row_columns(names, [group for group in groups if not group.tool] + whole)
    return Columns(
        names=list(names),
        units=[parse_name(name).unit for name in names],
        tools=tools,
        of_row=of_row,
        nanoseconds=nanoseconds,
        stray_reference=_stray_reference(names, groups),
    )


def _grouped(names: Sequence[str], ignored_tool: str = "") -> list[_Group]:
    groups: list[_Group] = []
    current: dict[str, _Group] = {}
    for index, name in enumerate(names):
        role, tool, _ = parse_name(name)
        if _PORT.match(name) and role in (None, "tool"):  # NDI begins each tool's columns with its port.
            current[""] = _Group("", title=name.partition(":")[0].strip())
            groups.append(current[""])
            continue
        if role is None:
            continue
        if tool == ignored_tool:
            tool = ""
        group = current.get(tool)
        if group is None or any(names[other].lower() == name.lower() for other in group.by_role.get(role, [])):
            group = _Group(tool)
            current[tool] = group
            groups.append(group)
        group.by_role.setdefault(role, []).append(index)
    return groups


def _check_repeats(names: Sequence[str], groups: list[_Group], whole: list[_Group]) -> None:
    """Refuse repeated names where a stray marker's position could be taken for a tool's."""
    for tool in {group.tool for group in whole}:
        placed = [group for group in groups if group.tool == tool and "x" in group.by_role]
        orders = {
            tuple(role for role in group.by_role if role in ("x", "qx", "rx")) for group in placed if group.form()
        }
        if len(orders) > 1 or (placed and not placed[0].form() and orders):
            name = names[placed[0].by_role["x"][0]]
            raise SonostreamError(f"Several columns are called {name}. Name the ones to use with --columns.")


def _only(names: Sequence[str], indices: list[int]) -> int:
    if len(indices) > 1:
        twins = " and ".join(names[index] for index in indices)
        raise SonostreamError(f"Its columns {twins} mean the same. Name the ones to use with --columns.")
    return indices[0]


def _tool_columns(names: Sequence[str], name: str, group: _Group, shared: list[_Group]) -> ToolColumns:
    entry = group.form()
    assert entry
    form, roles = entry
    state = {}
    for owner in (group, *shared):
        for role in owner.by_role.keys() & _STATE_ROLES:
            state[_only(names, owner.by_role[role])] = role
    return ToolColumns(name=name, form=form, pose=[_only(names, group.by_role[role]) for role in roles], state=state)


def _row_columns(names: Sequence[str], groups: list[_Group]) -> tuple[dict[str, int], int | None]:
    found: dict[str, list[int]] = {}
    for group in groups:
        for role in _ROW_ROLES:
            if role in group.by_role:
                found.setdefault(role, group.by_role[role])
    if "capture time" in found:  # ROS also gives the time when each message was saved.
        found["time"] = found.pop("capture time")
    nanoseconds = None
    if [parse_name(names[index]).unit for index in found.get("time", [])] == ["s", "ns"]:
        seconds, nanoseconds = found["time"]
        found["time"] = [seconds]
    of_row = {}
    for role, indices in found.items():
        of_row[role] = indices[0] if role in ("tool", "label") else _only(names, indices)
    return of_row, nanoseconds


def _stray_reference(names: Sequence[str], groups: list[_Group]) -> list[int]:
    named = [group for group in groups if _REFERENCE.search(group.tool)]
    if any(group.form() for group in named):
        return []
    indices = [index for index, name in enumerate(names) if _REFERENCE.search(name)]
    has_position = any(group.by_role.keys() >= {"x", "y", "z"} for group in named)
    return indices if has_position or len(indices) >= 6 else []


def _title_above(above: Sequence[str], group: _Group) -> str:
    """The one name that stands over a tool's columns, as Vicon and many spreadsheets put it."""
    own = [indices[0] for role, indices in group.by_role.items() if role not in (*_ROW_ROLES, *_STATE_ROLES)]
    titles = {above[index] for index in own if index < len(above)} - {""}
    return titles.pop() if len(titles) == 1 else ""
