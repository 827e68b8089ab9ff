"""Screws and landmarks from 3D Slicer's markups."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sonostream.engine.errors import SonostreamError
from sonostream.engine.navigation.figures import Landmark, Point, Screw, as_point
from sonostream.stream.formats.geometry.markups import Markup, read_nodes
from sonostream.stream.protocol import MAX_MARKUPS

_END = re.compile(r"(?<![^\W\d_])(entry|target)(?:[\s_-]*point)?(?![^\W\d_])", re.IGNORECASE)
_POINT_NUMBER = re.compile(r"-\d+$")  # Slicer labels a node's points NAME-1, NAME-2 and so on.
_LONGEST_NAME = 90


class _Marked(NamedTuple):
    """One point of a point list. end: `entry`, `target` or "". screw: the rest of the text that says so."""

    name: str
    position_mm: Point
    end: str
    screw: str


def read_plan(paths: str | Path | Iterable[str | Path]) -> list[Screw]:
    """Read the screws in one or more markups files, in RAS millimetres.

    A screw is a line from its entry to its target, or two points whose labels say `entry` and `target` and otherwise
    agree. Files that hold neither may each be a list of just two points, the entry first.
    """
    nodes, files = _nodes(paths)
    screws = [_screw_of(node) for node in nodes if node.kind == "Line" and len(node.points)]
    pairs, unpaired = _paired(nodes)
    screws += [Screw(entry.screw, entry.position_mm, target.position_mm) for entry, target in pairs]
    if lone := [point.name for point in unpaired if point.end]:
        raise SonostreamError(f"{lone[0]!r} in {files} needs one entry and one target, whose labels otherwise agree.")
    if not screws and all(len(node.points) == 2 for node in nodes if node.kind == "Fiducial"):
        screws = [_screw_of(node) for node in nodes if node.kind == "Fiducial"]
    if not screws:
        raise SonostreamError(f"There is no screw in {files}. Draw a line from each entry to its target.")
    names = _names([screw.name for screw in screws], "screw", files)
    return [Screw(name, screw.entry_mm, screw.target_mm) for name, screw in zip(names, screws, strict=True)]


def read_landmarks(paths: str | Path | Iterable[str | Path]) -> list[Landmark]:
    """Read the points of the point lists in one or more markups files. A screw's entry and target are left out."""
    nodes, files = _nodes(paths)
    _, points = _paired(nodes)
    if not points:
        raise SonostreamError(f"There is no landmark in {files}. Place them in a point list.")
    names = _names([point.name for point in points], "landmark", files)
    return [Landmark(name, point.position_mm) for name, point in zip(names, points, strict=True)]


def _nodes(paths: str | Path | Iterable[str | Path]) -> tuple[list[Markup], str]:
    files = [Path(paths)] if isinstance(paths, str | Path) else list(dict.fromkeys(map(Path, paths)))
    nodes = [node for file in files for node in read_nodes(file)]
    if sum(len(node.points) for node in nodes if node.kind in ("Line", "Fiducial")) > 3 * MAX_MARKUPS:
        raise SonostreamError(f"A case takes at most {MAX_MARKUPS} screws and {MAX_MARKUPS} landmarks.")
    return nodes, ", ".join(map(str, files))


def _screw_of(node: Markup) -> Screw:
    """The screw between a node's two points. Slicer saves no node's name, but its points' labels begin with it."""
    if len(node.points) != 2:
        raise SonostreamError(f"The line {node.name!r} is not finished: it needs an entry and a target.")
    entry_mm, target_mm = map(as_point, node.points)
    first, second = (_end(label)[0] for label in node.labels)
    if first == "target" or second == "entry":
        entry_mm, target_mm = target_mm, entry_mm
    stem, other_stem = (_POINT_NUMBER.sub("", label) for label in node.labels)
    is_named_by_labels = stem == other_stem and not re.fullmatch(r"([LF](_\d+)?)?", stem)
    return Screw(stem if is_named_by_labels else node.name, entry_mm, target_mm)


def _paired(nodes: list[Markup]) -> tuple[list[tuple[_Marked, _Marked]], list[_Marked]]:
    """Each entry with its target, and the other points."""
    points = [point for node in nodes if node.kind == "Fiducial" for point in _marked(node)]
    pairs = []
    for screw in dict.fromkeys(point.screw.casefold() for point in points if point.end):
        own = [point for point in points if point.end and point.screw.casefold() == screw]
        own.sort(key=lambda point: point.end)
        if [point.end for point in own] == ["entry", "target"]:
            pairs.append((own[0], own[1]))
    return pairs, [point for point in points if not any(point in pair for pair in pairs)]


def _marked(node: Markup) -> Iterator[_Marked]:
    for number, (label, position_mm) in enumerate(zip(node.labels, node.points, strict=True), 1):
        end, screw = _end(label)
        if not end and len(node.points) == 1:
            end, screw = _end(node.name)
        yield _Marked(label or f"{node.name}-{number}", as_point(position_mm), end, screw)


def _end(text: str) -> tuple[str, str]:
    """Which end of a screw a text names, if just one, and the rest of the text."""
    found = _END.findall(text)
    if len(found) != 1:
        return "", ""
    rest = " ".join(_END.sub(" ", text).split()).strip(" _-:")
    return found[0].lower(), f"screw {rest}" if rest.isdecimal() else rest


def _names(texts: list[str], kind: str, files: str) -> list[str]:
    """The texts as names of one line each. The second and later of one name are numbered: L4, L4 (2)."""
    if len(texts) > MAX_MARKUPS:
        raise SonostreamError(f"There are {len(texts)} {kind}s in {files}, and a case takes at most {MAX_MARKUPS}.")
    taken: Counter[str] = Counter()
    names = []
    for text in texts:
        printable = "".join(letter if letter.isprintable() else " " for letter in text)
        name = stem = " ".join(printable.split())[:_LONGEST_NAME] or kind
        while taken[name.casefold()]:
            taken[stem.casefold()] += 1
            name = f"{stem} ({taken[stem.casefold()]})"
        taken[name.casefold()] += 1
        names.append(name)
    return names
