"""3D Slicer markups (.mrk.json). A fetal annotation is a line for each measurement and a plane for each view."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, key_for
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
_NAME_ENDING = re.compile(r"[\W_]*(plane|left|right)?[\W_\d]*$", re.IGNORECASE)


@dataclass(frozen=True)
class Markup:
    """One node of a markups file, in RAS millimetres.

    kind: Slicer's type, such as Fiducial, Line, Plane or ROI.
    name: its own, or else its file's.
    key: the anatomy that its name, or else its file's, stands for.
    points: (n, 3), the control points that have been placed.
    labels: each point's.
    normal: (3,), a plane's, if the file gives it.
    """

    kind: str
    name: str
    key: str | None
    points: Array
    labels: list[str]
    normal: Array | None


def read_nodes(path: Path) -> list[Markup]:
    """Read every node of a markups file, of any kind."""
    with parsing("markups", path):
        try:
            document = json.loads(read_text(path, _MAX_BYTES))
        except json.JSONDecodeError as error:
            raise SonostreamError(f"Line {error.lineno} is not valid JSON: {error.msg}.") from None
        if "markups" not in document:
            raise SonostreamError("It is not a 3D Slicer markups file.")
        file_stem = path.name[: -len(SUFFIX)]
        nodes = [_node(fields, file_stem) for fields in document["markups"]]
    # Where lines name themselves, one without a keyword is something else, whatever the file is called.
    self_named = {node.kind for node in nodes if node.key}
    return [node if node.kind in self_named else replace(node, key=_key(file_stem)) for node in nodes]


def read_points(path: Path) -> Array:
    """Read the points of a markups file's point lists and curves, as (n, 3) RAS millimetres."""
    lists = [node.points for node in read_nodes(path) if node.kind in ("Fiducial", "Curve", "ClosedCurve")]
    if not sum(map(len, lists)):
        raise SonostreamError(f"{path} holds no point list.")
    return np.concatenate(lists)


def read_markups(paths: Iterable[Path]) -> Annotation:
    """Read a fetal annotation. Lines and planes are known by a keyword: their own name, or else their file's.

    The head's line runs along the midline in either direction; the cerebellum tells which end is the front.
    """
    paths = list(paths)
    lines: dict[str, list[Array]] = {}
    normals: dict[str, Array] = {}
    for path in paths:
        for node in read_nodes(path):
            if node.key and node.kind == "Line":
                lines.setdefault(node.key, []).append(_ends(node, path))
            elif node.key and node.kind == "Plane":
                normals[node.key] = _normal(node, path)
    names = ", ".join(map(str, paths))
    if not lines.keys() >= {HEAD, "cerebellum"}:
        raise SonostreamError(f"{names} must hold lines named head and cerebellum.")
    with np.errstate(all="ignore"):
        annotation = _annotation(lines, normals)
    if not all(np.isfinite(box.axes).all() for boxes in annotation.values() for box in boxes):
        raise SonostreamError(f"The lines in {names} give no plane: some are parallel, or lie along a plane's normal.")
    return annotation


def write_markups(path: Path, annotation: Annotation) -> None:
    """Write a line and a plane for each box of an annotation."""
    write_files({path: markups_content(annotation)})


def markups_content(annotation: Annotation) -> bytes:
    """The content of an annotation's markups file."""
    nodes = []
    for key, boxes in annotation.items():
        for box in boxes:
            reach_mm = max(box.size, _SMALLEST_PLANE_MM) / 2
            along = box.axes[0]
            across = np.cross(box.axes[2], along)
            corners = box.centre + reach_mm * np.array([np.zeros(3), along, across])
            nodes.append(_fields("Line", key, box.calipers))
            nodes.append(_fields("Plane", f"{key} plane", corners) | {"planeType": "threePoints"})
    return json.dumps({"@schema": _SCHEMA, "markups": nodes}, indent=1).encode()


def _fields(kind: str, name: str, points: Array) -> dict[str, object]:
    controls = [
        {"label": f"{name}-{number}", "position": point, "positionStatus": "defined"}
        for number, point in enumerate((points * _SIGNS_TO_RAS["LPS"]).tolist(), 1)
    ]
    return {"type": kind, "name": name, "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": controls}


def _node(fields: dict[str, Any], file_stem: str) -> Markup:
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
    return Markup(
        kind=_one_of(_KINDS, fields["type"], "type", is_open=True),
        name=name or file_stem,
        key=_key(name),
        points=points * signs * mm_per_unit,
        labels=[str(control.get("label", "")) for control in placed],
        normal=normal,
    )


def _key(name: str) -> str | None:
    return key_for(_NAME_ENDING.sub("", name))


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


def _normal(plane: Markup, path: Path) -> Array:
    if plane.normal is not None and len(plane.points):
        return plane.normal
    if len(plane.points) < 3:
        raise SonostreamError(f"The plane {plane.name!r} in {path} is not finished.")
    first, second, third = plane.points[:3]
    return np.cross(second - first, third - first)


def _annotation(lines: dict[str, list[Array]], normals: dict[str, Array]) -> Annotation:
    """Give each line its standard plane: the one that was drawn, or else one that the head and cerebellum imply."""
    front, back = lines[HEAD][0]
    cerebellum = lines["cerebellum"][0]
    sideways = cerebellum[1] - cerebellum[0]
    to_centre = (front + back) / 2 - cerebellum.mean(axis=0)
    if (front - back) @ to_centre <= 0:
        front, back = back, front
    forwards = front - back
    top = normals.get(HEAD, np.cross(forwards, sideways))
    top = top * np.sign(top @ to_centre)
    # The transcerebellar plane runs from the cerebellum to the cavum, a sixth of the head in front of its centre.
    to_cavum = to_centre + forwards / 6 + top / np.linalg.norm(top) * np.linalg.norm(forwards) / 20
    transcerebellar = np.cross(sideways, to_cavum)

    annotation = {HEAD: [Box.from_calipers(back, front, top)]}
    for key, pairs in lines.items():
        if key != HEAD:
            implied = transcerebellar if ANATOMIES[key].plane == "transcerebellar" else top
            annotation[key] = [Box.from_calipers(first, second, normals.get(key, implied)) for first, second in pairs]
    return annotation
