"""Screws and landmarks from 3D Slicer's markups."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sonostream.engine.errors import SonostreamError
from sonostream.engine.navigation.figures import Landmark, Point, Screw, as_point
from sonostream.stream.formats.geometry.fcsv import read_fcsv
from sonostream.stream.formats.geometry.markups import Markup, read_nodes
from sonostream.stream.protocol import MAX_MARKUPS

_WORD_BREAK = r"(?:(?<![^\W\d_])|(?![^\W\d_])|(?<=[a-z])(?=[A-Z]))"  # As in L4_entry, Entry2 or LeftEntry.
_END = re.compile(rf"{_WORD_BREAK}(?i:(entry|target)(?:[\s_-]*point)?){_WORD_BREAK}")
_DEFAULT_NAME = re.compile(r"(L|F|OC|Line|Markups[A-Za-z]*)?(_\d+)?")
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
    by_file = _nodes(paths)
    nodes = [node for own in by_file.values() for node in own]
    files = ", ".join(map(str, by_file))
    lines = [node for node in nodes if (node.kind == "Line" and len(node.points)) or _is_straight_curve(node)]
    screws = [_screw_of(node, nodes) for node in lines]
    pairs, unpaired = _paired(nodes)
    screws += [Screw(entry.screw, entry.position_mm, target.position_mm) for entry, target in pairs]
    if lone := [point.name for point in unpaired if point.end]:
        raise SonostreamError(f"{lone[0]!r} in {files} needs one entry and one target, whose labels otherwise agree.")
    if not screws and all(len(node.points) == 2 for node in nodes if node.kind == "Fiducial"):
        lines = [node for node in nodes if node.kind == "Fiducial"]
        screws = [_screw_of(node, nodes) for node in lines]
    for file, own in by_file.items():  # A screw that was left out would be guided to its neighbour.
        has_line = any(node is line for node in own for line in lines)
        if not (has_line or _paired(own)[0] or any(point.end for point in _paired(own)[1])):
            raise SonostreamError(f"There is no screw in {file}. Draw a line from each entry to its target.")
    names = _names([screw.name for screw in screws], "screw", files)
    return [Screw(name, screw.entry_mm, screw.target_mm) for name, screw in zip(names, screws, strict=True)]


def read_landmarks(paths: str | Path | Iterable[str | Path]) -> list[Landmark]:
    """Read the points of the point lists in one or more markups files. A screw's entry and target are left out."""
    by_file = _nodes(paths)
    files = ", ".join(map(str, by_file))
    _, points = _paired([node for own in by_file.values() for node in own])
    if not points:
        raise SonostreamError(f"There is no landmark in {files}. Place them in a point list.")
    names = _names([point.name for point in points], "landmark", files)
    return [Landmark(name, point.position_mm) for name, point in zip(names, points, strict=True)]


def _nodes(paths: str | Path | Iterable[str | Path]) -> dict[Path, list[Markup]]:
    files = [Path(paths)] if isinstance(paths, str | Path) else list(dict.fromkeys(map(Path, paths)))
    by_file = {file: [read_fcsv(file)] if file.suffix.lower() == ".fcsv" else read_nodes(file) for file in files}
    nodes = [node for own in by_file.values() for node in own]
    if sum(len(node.points) for node in nodes if node.kind in ("Line", "Fiducial")) > 3 * MAX_MARKUPS:
        raise SonostreamError(f"A case takes at most {MAX_MARKUPS} screws and {MAX_MARKUPS} landmarks.")
    return by_file


def _is_straight_curve(node: Markup) -> bool:
    return node.kind == "Curve" and len(node.points) == 2


def _screw_of(node: Markup, nodes: list[Markup]) -> Screw:
    """The screw between a node's two points.

    Its points' labels keep the name that it had when they were placed, so they name it only if its own name cannot.
    """
    if len(node.points) != 2:
        raise SonostreamError(f"The line {node.name!r} is not finished: it needs an entry and a target.")
    entry_mm, target_mm = map(as_point, node.points)
    first, second = (_end(label)[0] for label in node.labels)
    if first == "target" or second == "entry":
        entry_mm, target_mm = map(as_point, node.points[::-1])
    stem, other_stem = (_POINT_NUMBER.sub("", label) for label in node.labels)
    is_shared = sum(other.name == node.name and other.kind == node.kind for other in nodes) > 1
    has_own_name = not (is_shared or _DEFAULT_NAME.fullmatch(node.name))
    is_named_by_labels = not has_own_name and stem == other_stem and not _DEFAULT_NAME.fullmatch(stem)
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
