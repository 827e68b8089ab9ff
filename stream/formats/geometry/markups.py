"""3D Slicer markups (.mrk.json): a line for each measurement, and a plane for each standard plane."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, key_for
from sonostream.engine.fetal.boxes import Annotation, Box
from sonostream.stream.formats.files.outputs import replacing

SUFFIX = ".mrk.json"
_SCHEMA = "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
_LPS = np.array([-1.0, -1, 1])


def write_markups(path: Path, annotation: Annotation) -> None:
    def markup(kind: str, name: str, points: Array, **more: object) -> dict[str, object]:
        controls = [
            {"label": f"{name}-{n}", "position": point, "positionStatus": "defined"}
            for n, point in enumerate((points * _LPS).tolist(), 1)
        ]
        return {
            "type": kind,
            "name": name,
            "coordinateSystem": "LPS",
            "coordinateUnits": "mm",
            "controlPoints": controls,
            **more,
        }

    markups = []
    for key, boxes in annotation.items():
        for box in boxes:
            corners = (
                box.centre
                + np.array([0 * box.centre, box.axes[0], np.cross(box.axes[2], box.axes[0])]) * max(box.size, 20) / 2
            )
            markups += [
                markup("Line", key, box.calipers),
                markup("Plane", f"{key} plane", corners, planeType="threePoints"),
            ]
    with replacing(path) as draft:
        draft.write_text(json.dumps({"@schema": _SCHEMA, "markups": markups}, indent=1), encoding="utf-8")


def read_markups(paths: Iterable[Path]) -> Annotation:
    """Lines and planes are known by a keyword: their own name, or else their file's.

    The head's line runs along the midline in either direction; the cerebellum tells which end is the front.
    """
    lines: dict[str, list[Array]] = {}
    normals: dict[str, Array] = {}
    for path in (paths := list(paths)):
        try:
            for markup in json.loads(path.read_bytes())["markups"]:
                _add(markup, path.name[: -len(SUFFIX)], lines, normals)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise SonostreamError(f"{path} is not a 3D Slicer markups file with finished lines and planes.") from error
    if not lines.keys() >= {HEAD, "cerebellum"}:
        raise SonostreamError(f"{', '.join(map(str, paths))} must hold lines named head and cerebellum.")
    (front, back), cerebellum = lines[HEAD][0], lines["cerebellum"][0]
    towards = (front + back) / 2 - cerebellum.mean(axis=0)
    front, back = (front, back) if (front - back) @ towards > 0 else (back, front)
    top = normals.get(HEAD, np.cross(front - back, cerebellum[1] - cerebellum[0]))
    top = top * np.sign(top @ towards)
    # The transcerebellar plane runs from the cerebellum to the cavum, a sixth of the head in front of its centre.
    oblique = np.cross(
        cerebellum[1] - cerebellum[0],
        towards + (front - back) / 6 + top / np.linalg.norm(top) * np.linalg.norm(front - back) / 20,
    )
    annotation = {HEAD: [Box.from_calipers(back, front, top)]}
    for key in lines.keys() - {HEAD}:
        normal = normals.get(key, oblique if ANATOMIES[key].plane == "transcerebellar" else top)
        annotation[key] = [Box.from_calipers(first, second, normal) for first, second in lines[key]]
    return annotation


def _add(markup: dict[str, Any], file_name: str, lines: dict[str, list[Array]], normals: dict[str, Array]) -> None:
    names = (
        re.sub(r"(?i)[\W_]*(plane|left|right)?[\W_\d]*$", "", name) for name in (markup.get("name", ""), file_name)
    )
    key = next(filter(None, map(key_for, names)), None)
    if key is None or markup["type"] not in ("Line", "Plane"):
        return
    flip = _LPS if markup.get("coordinateSystem", "LPS") == "LPS" else 1
    points = np.array([control["position"] for control in markup["controlPoints"]], float) * flip
    if markup["type"] == "Line":
        if not np.linalg.norm(np.diff(points.reshape(2, 3), axis=0)) > 0.1:
            raise ValueError
        lines.setdefault(key, []).append(points)
    else:
        normals[key] = (
            np.array(markup["normal"], float) * flip if "normal" in markup else np.cross(*(points[1:3] - points[0]))
        )
