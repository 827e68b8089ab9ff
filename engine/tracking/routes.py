"""Finds the chain of transforms between two frames, and declares each of its links fixed or tracked.

This is the only place that decides what a calibration is, and it works on names alone. A link is fixed if

1. the configuration holds it and the feed does not;
2. PLUS's conventions put both of its frames on one rigid body, as they do Image and Probe; or
3. it comes before the tool's own pose in the chain, and has not been seen to move. The tool's own pose is the last
   link from the feed that points away from the chain's start, as a tracker names its poses: `ToolToTracker`.

Every other link is tracked: it holds for one moment only.
"""

from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from sonostream.engine.tracking.names import parsed

PROBE_FRAMES = frozenset({"Image", "Probe", "Transducer", "TransducerOrigin", "TransducerOriginPixel"})
STYLUS_FRAMES = frozenset({"StylusTip", "Stylus"})


class Step(NamedTuple):
    """One transform on a path, and whether the path goes from its end to its start."""

    name: str
    inverted: bool


class Link(NamedTuple):
    """A step of a route. fed: its matrix comes from the feed. conventional: it is fixed by rule 2."""

    name: str
    inverted: bool
    fed: bool
    tracked: bool
    conventional: bool


class Edges(NamedTuple):
    """The names of the transforms that are to hand. moving: those of `fed` that have been seen to move."""

    fed: tuple[str, ...]
    configured: tuple[str, ...]
    image_frame: str
    moving: frozenset[str] = frozenset()


class Route(NamedTuple):
    """A chain of links, in the order applied.

    tracked: the names of its tracked links, the tool's own first. conflict: why it must not be used, if so.
    """

    links: tuple[Link, ...]
    tracked: tuple[str, ...]
    conflict: str = ""

    def __str__(self) -> str:
        return " then ".join(f"inverse({link.name})" if link.inverted else link.name for link in self.links)


@lru_cache(maxsize=256)
def paths_from(source: str, names: tuple[str, ...]) -> dict[str, tuple[Step, ...]]:
    """The shortest path from `source` to each frame that it reaches, nearest first. Earlier names win ties."""
    neighbours: dict[str, list[tuple[str, Step]]] = {}
    for text in names:
        if name := parsed(text):
            neighbours.setdefault(name.start, []).append((name.end, Step(text, inverted=False)))
            neighbours.setdefault(name.end, []).append((name.start, Step(text, inverted=True)))
    paths: dict[str, tuple[Step, ...]] = {source: ()}
    queue = deque([source])
    while queue:
        here = queue.popleft()
        for there, step in neighbours.get(here, ()):
            if there not in paths:
                paths[there] = (*paths[here], step)
                queue.append(there)
    return paths


def is_conventional(text: str, image_frame: str) -> bool:
    """Whether PLUS's conventions put both frames of this transform on one rigid body."""
    name = parsed(text)
    if name is None:
        return False
    frames = set(name)
    return frames <= PROBE_FRAMES | {image_frame} or frames <= STYLUS_FRAMES


@lru_cache(maxsize=256)
def find_route(source: str, target: str, edges: Edges) -> Route | None:
    """The shortest chain from `source` to `target`. The feed's transforms take the place of the configuration's."""
    route = _shortest(source, target, edges)
    if route is None:
        return None
    for link in route.links:
        if link.fed:
            continue
        others = tuple(name for name in edges.configured if name != link.name)
        rival = _shortest(source, target, edges._replace(configured=others))
        if rival and set(rival.tracked) > set(route.tracked):
            conflict = (
                f"The configuration fixes {link.name}, but the tracker moves it, through {rival}. "
                f"Remove {link.name} from the configuration."
            )
            return route._replace(conflict=conflict)
    return route


def _shortest(source: str, target: str, edges: Edges) -> Route | None:
    path = paths_from(source, edges.fed + edges.configured).get(target)
    if path is None:
        return None
    conventional = [is_conventional(step.name, edges.image_frame) for step in path]
    tool_index = 0
    for index, step in enumerate(path):
        if step.name in edges.fed and not step.inverted and not conventional[index]:
            tool_index = index
    links = []
    for index, step in enumerate(path):
        fed = step.name in edges.fed
        fixed = not fed or conventional[index] or (index < tool_index and step.name not in edges.moving)
        links.append(Link(step.name, step.inverted, fed=fed, tracked=not fixed, conventional=conventional[index]))
    return Route(tuple(links), tracked=tuple(link.name for link in links if link.tracked))


def explain_missing_link(reference_frame: str, edges: Edges) -> str:
    """Say which transform would join the image to the reference, where no chain does."""
    image_frame = edges.image_frame
    names = edges.fed + edges.configured
    near = list(paths_from(image_frame, names))
    far = list(paths_from(reference_frame, names))
    poses = [name for text in edges.fed if (name := parsed(text)) and not is_conventional(text, image_frame)]
    near_poses = [name for name in poses if name.start in near]
    far_poses = [name for name in poses if name.start in far]
    far_end = far_poses[0].end if far_poses else reference_frame

    if not poses:
        advice = "The frames carry no poses: give a table of them (--poses)"
        if len(near) == 1:
            advice += f", and a configuration with the calibration, {image_frame}ToProbe (--config)"
        advice += "."
    elif near_poses:
        near_end = near_poses[0].end
        advice = f"A link such as {near_end}To{reference_frame} is missing."
        if not far_poses:
            advice += f" If there is no reference marker, set the reference frame to {near_end}."
    elif "Probe" in near:
        advice = f"A link such as ProbeTo{far_end} is missing."
    else:
        tools = [name.start for name in poses if name.start != reference_frame]
        probe = tools[0] if len(tools) == 1 and tools[0] not in STYLUS_FRAMES else "Probe"
        advice = f"The calibration, {image_frame}To{probe}, is missing: give a configuration that holds it (--config)."
    return f"No chain of transforms leads from {image_frame} to {reference_frame}. {advice} Seen: {_listed(names)}."


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names)) or "no transforms"
