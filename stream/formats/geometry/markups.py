"""3D Slicer markups (.mrk.json). A fetal annotation is a line for each measurement and a plane for each view.

Slicer saves no node's name, but it keeps each point's description. So that is where a line says who placed it.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, Anatomy, key_for
from sonostream.engine.fetal.boxes import Annotation, Box
from sonostream.stream.formats.files.outputs import write_files
from sonostream.stream.formats.files.parsing import parsing
from sonostream.stream.formats.files.text import read_text

SUFFIX = ".mrk.json"

_SCHEMA = "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
_SIGNS_TO_RAS = {"LPS": np.array([-1.0, -1, 1]), "RAS": np.ones(3)}
_MM_PER_UNIT = {"mm": 1.0, "um": 0.001}
_STATUSES = ("defined", "undefined", "preview", "missing")
_KINDS = ("Fiducial", "Line", "Angle", "Curve", "ClosedCurve", "Plane", "ROI")
_MAX_BYTES = 64 << 20
_FARTHEST_MM = 1e9
_SHORTEST_LINE_MM = 0.1
_SMALLEST_PLANE_MM = 20
_NAME_ENDING = re.compile(r"([\W_]*(plane|left|right|automatic|not[ _]visible)){0,3}[\W_\d]*$", re.IGNORECASE)
_FILE_ENDING = re.compile(r"(\.mrk( ?\(\d+\))?)?\.json$", re.IGNORECASE)  # A second download is NAME.mrk (1).json.
_NOT_VISIBLE = re.compile(r"not[ _]visible", re.IGNORECASE)
_AUTOMATIC = re.compile(r"Automatic, (\d+\.\d+) mm")
_CONFIRMED = "Confirmed"
_LONGEST_NAME = 80
_UNMOVED_MM = 0.002
_HIDDEN_IF_UNMARKED = ("cisterna_magna", "lateral_ventricles")


@dataclass(frozen=True)
class Markup:
    """One node of a markups file, in RAS millimetres.

    kind: Slicer's type, such as Fiducial, Line, Plane or ROI.
    name: its own, or else its file's.
    key: the anatomy that its name, or else its file's, stands for.
    points: (n, 3), the control points that have been placed.
    labels: each point's.
    normal: (3,), a plane's, if the file gives it.
    description: the one that its points share, or else empty.
    """

    kind: str
    name: str
    key: str | None
    points: Array
    labels: list[str]
    normal: Array | None
    description: str = ""

    @property
    def is_confirmed(self) -> bool:
        """Whether this line was saved as one that a person placed or checked, or has been moved since it was found."""
        return self.description == _CONFIRMED or (bool(_AUTOMATIC.match(self.description)) and not self.is_automatic)

    @property
    def is_not_visible(self) -> bool:
        """Whether this node says that its anatomy cannot be seen."""
        return bool(_NOT_VISIBLE.search(self.name))

    @property
    def is_automatic(self) -> bool:
        """Whether this is a line that the detector placed, and that nobody has moved or confirmed since."""
        stated = _AUTOMATIC.match(self.description)
        if not stated or len(self.points) != 2:
            return False
        return bool(abs(np.linalg.norm(self.points[1] - self.points[0]) - float(stated[1])) < _UNMOVED_MM)


class _DrawnPlane(NamedTuple):
    """A plane node, by its first point and its normal."""

    point: Array
    normal: Array


def read_nodes(path: Path, anatomies: Mapping[str, Anatomy] = ANATOMIES) -> list[Markup]:
    """Read every node of a markups file, of any kind."""
    with parsing("markups", path):
        try:
            document = json.loads(read_text(path, _MAX_BYTES))
        except json.JSONDecodeError as error:
            raise SonostreamError(f"Line {error.lineno} is not valid JSON: {error.msg}.") from None
        if "markups" not in document:
            raise SonostreamError("It is not a 3D Slicer markups file.")
        file_stem = _FILE_ENDING.sub("", path.name)
        nodes = [_node(fields, file_stem, anatomies) for fields in document["markups"]]
    # Where lines name themselves, one without a keyword is something else, whatever the file is called.
    self_named = {node.kind for node in nodes if node.key}
    return [node if node.kind in self_named else replace(node, key=_key(file_stem, anatomies)) for node in nodes]


def read_points(path: Path) -> Array:
    """Read the points of a markups file's point lists and curves, as (n, 3) RAS millimetres."""
    lists = [node.points for node in read_nodes(path) if node.kind in ("Fiducial", "Curve", "ClosedCurve")]
    if not sum(map(len, lists)):
        raise SonostreamError(f"{path} holds no point list.")
    return np.concatenate(lists)


def read_markups(paths: Iterable[Path], anatomies: Mapping[str, Anatomy] = ANATOMIES) -> Annotation:
    """Read a fetal annotation. Lines and planes are known by a keyword: their own name, or else their file's.

    The head's line runs along the midline in either direction; the cerebellum tells which end is the front.
    An anatomy with an automatic line is left out, since nobody has vouched for it. One that is hidden has no boxes.
    """
    paths = list(paths)
    lines: dict[str, list[Array]] = {}
    planes: dict[str, list[_DrawnPlane]] = {}
    automatic = set()
    hidden = set()
    is_reviewed = False
    for path in paths:
        for node in read_nodes(path, anatomies):
            if node.key is None:
                continue
            is_reviewed |= node.is_confirmed or node.is_automatic
            if node.is_not_visible:
                hidden.add(node.key)
            elif node.is_automatic:
                automatic.add(node.key)
            elif node.kind == "Line":
                lines.setdefault(node.key, []).append(_ends(node, path))
            elif node.kind == "Plane":
                planes.setdefault(node.key, []).append(_drawn_plane(node, path))
    names = ", ".join(map(str, paths))
    if unconfirmed := sorted(automatic & {HEAD, "cerebellum"}):
        raise SonostreamError(
            f"In {names}, the calipers of the {' and the '.join(unconfirmed)} are automatic, so they are no truth. "
            "Confirm them in the monitor, or in 3D Slicer move them or clear their points' descriptions."
        )
    if not lines.keys() >= {HEAD, "cerebellum"}:
        raise SonostreamError(f"{names} must hold lines named head and cerebellum.")
    lines = {key: pairs for key, pairs in lines.items() if key not in automatic}
    with np.errstate(all="ignore"):
        annotation = _annotation(lines, planes, anatomies)
    if not all(np.isfinite(box.axes).all() for boxes in annotation.values() for box in boxes):
        raise SonostreamError(f"The lines in {names} give no plane: some are parallel, or lie along a plane's normal.")
    if not is_reviewed:
        hidden.update(_HIDDEN_IF_UNMARKED)
    return annotation | {key: [] for key in sorted(hidden - annotation.keys() - automatic)}


def normal_of(line: Markup, nodes: Iterable[Markup], implied: Array, path: Path) -> Array:
    """The normal of a line's plane: the nearest of its name among a file's nodes, or else the implied one."""
    planes = [node for node in nodes if node.kind == "Plane" and node.key == line.key]
    normal = _nearest_normal([_drawn_plane(plane, path) for plane in planes], line.points, implied)
    return Box.from_calipers(line.points[0], line.points[1], normal).axes[2]


def write_markups(path: Path, annotation: Annotation) -> None:
    """Write an annotation as the truth."""
    write_files({path: markups_content(annotation)})


def markups_content(confirmed: Annotation, automatic: Annotation | None = None) -> bytes:
    """The content of a markups file with a line and a plane for each box.

    confirmed: what a person has placed or checked. An anatomy with no boxes is marked as not visible.
    automatic: what only the detector has placed. `read_markups` does not take it for the truth.
    """
    nodes = []
    for key, boxes in confirmed.items():
        if not boxes:
            nodes.append(_named("Fiducial", f"{key} not visible", np.empty((0, 3))))
        for box in boxes:
            nodes += [_named("Line", key, box.calipers, _CONFIRMED), _plane(key, box)]
    for key, boxes in (automatic or {}).items():
        for box in boxes:
            description = f"Automatic, {box.size:.3f} mm. To confirm it, move a point or clear this description."
            nodes += [_named("Line", f"{key} (automatic)", box.calipers, description), _plane(key, box)]
    return nodes_content(nodes)


def nodes_content(nodes: Iterable[Markup]) -> bytes:
    """The content of a markups file with these nodes. A plane is given by three points."""
    return json.dumps({"@schema": _SCHEMA, "markups": [_fields(node) for node in nodes]}, indent=1).encode()


def _plane(key: str, box: Box) -> Markup:
    reach_mm = max(box.size, _SMALLEST_PLANE_MM) / 2
    along = box.axes[0]
    across = np.cross(box.axes[2], along)
    return _named("Plane", f"{key} plane", box.centre + reach_mm * np.array([np.zeros(3), along, across]))


def _named(kind: str, name: str, points: Array, description: str = "") -> Markup:
    labels = [f"{name}-{number}" for number in range(1, len(points) + 1)]
    return Markup(kind=kind, name=name, key=None, points=points, labels=labels, normal=None, description=description)


def _fields(node: Markup) -> dict[str, object]:
    controls = [
        {"label": label, "description": node.description, "position": point, "positionStatus": "defined"}
        for label, point in zip(node.labels, (node.points * _SIGNS_TO_RAS["LPS"]).tolist(), strict=True)
    ]
    fields: dict[str, object] = {
        "type": node.kind,
        "name": node.name,
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "controlPoints": controls,
    }
    if node.kind == "Plane":
        fields["planeType"] = "threePoints"
    return fields


def _node(fields: dict[str, Any], file_stem: str, anatomies: Mapping[str, Anatomy]) -> Markup:
    units = fields.get("coordinateUnits", "mm")
    if isinstance(units, list):  # A coded entry, whose first item is the code.
        units = units[0]
    mm_per_unit = _MM_PER_UNIT[_one_of(_MM_PER_UNIT, units, "coordinateUnits")]
    signs = _SIGNS_TO_RAS[_one_of(_SIGNS_TO_RAS, fields.get("coordinateSystem", "LPS"), "coordinateSystem")]
    placed = []
    for control in fields.get("controlPoints", []):
        if _one_of(_STATUSES, control.get("positionStatus", "defined"), "positionStatus") == "defined":
            placed.append(control)
    points = np.array([_three_numbers(control, "position") for control in placed]).reshape(-1, 3)
    normal = _three_numbers(fields, "normal") * signs if "normal" in fields else None
    name = str(fields.get("name") or "")
    descriptions = {str(control.get("description") or "") for control in placed}
    return Markup(
        kind=_one_of(_KINDS, fields["type"], "type", is_open=True),
        name=name or file_stem,
        key=_key(name, anatomies),
        points=points * signs * mm_per_unit,
        labels=[str(control.get("label", "")) for control in placed],
        normal=normal,
        description=descriptions.pop() if len(descriptions) == 1 else "",
    )


def _key(name: str, anatomies: Mapping[str, Anatomy]) -> str | None:
    return key_for(_NAME_ENDING.sub("", name[:_LONGEST_NAME]), anatomies)


def _one_of(choices: Iterable[str], value: object, field: str, is_open: bool = False) -> str:
    """The choice that a value spells, in any case. is_open: whether Slicer's extensions may add others."""
    for choice in choices:
        if choice.casefold() == str(value).strip().casefold():
            return choice
    if is_open and isinstance(value, str) and value.isascii() and value.isalnum():
        return value
    raise SonostreamError(f"Its {field} is {value!r:.40}, but must be {' or '.join(choices)}.")


def _three_numbers(fields: dict[str, Any], name: str) -> Array:
    with suppress(KeyError, TypeError, ValueError):
        numbers = np.array(fields[name], float).reshape(3)
        if np.abs(numbers).max() < _FARTHEST_MM:
            return numbers
    raise SonostreamError(f"A {name} is not three numbers.")


def _ends(line: Markup, path: Path) -> Array:
    if len(line.points) != 2 or np.linalg.norm(line.points[1] - line.points[0]) <= _SHORTEST_LINE_MM:
        raise SonostreamError(f"The line {line.name!r} in {path} is not finished: it needs two different points.")
    return line.points


def _drawn_plane(plane: Markup, path: Path) -> _DrawnPlane:
    if plane.normal is not None and len(plane.points):
        return _DrawnPlane(plane.points[0], plane.normal)
    if len(plane.points) < 3:
        raise SonostreamError(f"The plane {plane.name!r} in {path} is not finished.")
    first, second, third = plane.points[:3]
    return _DrawnPlane(first, np.cross(second - first, third - first))


def _nearest_normal(planes: list[_DrawnPlane], ends: Array, implied: Array) -> Array:
    """The normal of the plane whose first point is nearest to a line. Each ventricle may have its own."""
    if not planes:
        return implied
    return min(planes, key=lambda plane: float(np.linalg.norm(plane.point - ends.mean(axis=0)))).normal


def _annotation(
    lines: dict[str, list[Array]], planes: dict[str, list[_DrawnPlane]], anatomies: Mapping[str, Anatomy]
) -> Annotation:
    """Give each line its standard plane: the one that was drawn, or else one that the head and cerebellum imply."""
    head = lines[HEAD][0]
    cerebellum = lines["cerebellum"][0]
    sideways = cerebellum[1] - cerebellum[0]
    to_centre = head.mean(axis=0) - cerebellum.mean(axis=0)
    starts_at_front = (head[0] - head[1]) @ to_centre > 0
    front, back = head if starts_at_front else head[::-1]
    forwards = front - back
    top = _nearest_normal(planes.get(HEAD, []), head, implied=np.cross(forwards, sideways))
    top = top * np.sign(top @ to_centre)
    # The transcerebellar plane runs from the cerebellum to the cavum, a sixth of the head in front of its centre.
    to_cavum = to_centre + forwards / 6 + top / np.linalg.norm(top) * np.linalg.norm(forwards) / 20
    normals = {"transcerebellar": np.cross(sideways, to_cavum), "midsagittal": sideways, "coronal": forwards}

    annotation = {HEAD: [Box.from_calipers(back, front, top)]}
    for key, pairs in lines.items():
        if key == HEAD:
            continue
        implied = normals.get(anatomies[key].plane, top)
        annotation[key] = [
            Box.from_calipers(ends[0], ends[1], _nearest_normal(planes.get(key, []), ends, implied)) for ends in pairs
        ]
    return annotation
