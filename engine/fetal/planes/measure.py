"""Measures a fetal head on one 2-D plane, whether a scanner showed it or it was cut from a volume."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.brain import BrainMaps, find_edges, read_brain
from sonostream.engine.fetal.planes.crops import Pyramid2D
from sonostream.engine.fetal.planes.head import (
    HeadCandidate,
    disagreement,
    find_head,
    fit_skull_edge,
    is_hollow,
    longest_gap,
    look_closely,
)
from sonostream.engine.fetal.planes.model import PlaneModel, load_plane_model
from sonostream.engine.fetal.planes.results import (
    STRUCTURES,
    VIEWS,
    Distance,
    PlaneHead,
    PlaneReading,
    PlaneStructure,
    ViewScores,
)

_HEAD_LOG_ODDS = 3.0  # The networks met heads more often than not, and a search finds the most head-like spot.
_CLEAR_HEAD_LOG_ODDS = 6.0  # Without a skull that can be fitted, the rest must be this clear.
_HOPELESS_LOG_ODDS = -2.0  # Below this the scene network's candidate gets no closer look.
_LEAST_HEAD_PIXELS = 32
_LEAST_SHOWN = 0.5
_LEAST_SEEN = 0.5
_LEAST_SKULL_IN_PICTURE = 0.7
_LONGEST_GAP = 0.16  # In the skull, as a share of its outline.
_SD_GROWTH_WITH_GAP = 4.0
_LONGEST_GAP_IF_KNOWN = 0.22  # A head that was found in 3-D has had its size checked there too.
_LEAST_TRANSCEREBELLAR = 0.8
_MOST_OTHER_VIEW = 0.6
_MOST_SHEAR = 0.14  # Of one half of the skull against the other, along the midline.
_MOST_MIDLINE_ANGLE = np.radians(55)
_CLOSE_AGREEMENT = 0.04  # Between two networks' outlines, as a share of the radius.
_LOOSE_AGREEMENT = 0.08
_FLATTEST = 0.6  # The skull's width over its length.
_MOST_SKULL_ERROR = 0.02  # Expected, as a share of the radius.
# The largest spread of a width that still counts as seeing its edges, as a share of the skull's short radius.
_MOST_SPREAD = {"cerebellum": 0.06, "cisterna_magna": 0.05, "atrium": 0.06, "cavum": 0.05}
# A wide atrium or cisterna holds false walls, such as the choroid plexus's. To stop at one would call it normal.
_MOST_CHANCE_OF_WIDER = {"atrium": 0.05, "cisterna_magna": 0.05}
_THINNEST_HALF_VERMIS = 0.07  # As a share of the skull's short radius.
_UNCLEAR = "seen, but its edges are unclear"
_CUT_OFF = "seen, but partly cut off or in shadow"


def measure_plane(
    grey: Array,
    pixel_mm: float,
    structures: Iterable[str] = STRUCTURES,
    *,
    head: Ellipse | None = None,
    near: Mapping[str, Sequence[Array]] | None = None,
    circumference: bool = True,
    model: PlaneModel | None = None,
) -> PlaneReading:
    """Find the head, judge the view, and place the calipers of each structure that shows.

    The networks see neither the pixel size nor the age, so no value can lean towards a chart.

    grey: (rows, columns) uint8, with square pixels, at any rotation or mirrored.
    structures: which of `STRUCTURES` to look for.
    head: the skull to within about a tenth of its size, if it is known. The plane is then taken to show a head.
    near: for a structure, rough (x, y) places. It is looked for only there.
    circumference: if false, a given `head` is used as it is, and gets no sizes.
    """
    structures = tuple(structures)
    if unknown := sorted(set(structures) - set(STRUCTURES)):
        raise SonostreamError(f"A plane cannot give the {unknown[0]}. It can give: {', '.join(STRUCTURES)}.")
    if not 0 < pixel_mm < np.inf:
        raise SonostreamError(f"A pixel's size must be a positive number of millimetres, not {pixel_mm}.")
    model = model or load_plane_model()
    picture = _pyramid(grey)

    if head is None:
        candidate = find_head(picture, model.scene)
        is_tiny = 2 * candidate.ellipse.radii[1] < _LEAST_HEAD_PIXELS
        if candidate.log_odds < _HOPELESS_LOG_ODDS or is_tiny or is_hollow(picture, candidate.ellipse):
            return _no_head(float(expit(min(candidate.log_odds, _HOPELESS_LOG_ODDS) - _HEAD_LOG_ODDS)), structures)
        sized, maps, probability = _checked_head(picture, pixel_mm, model, candidate)
        if probability <= 0.5:
            return _no_head(probability, structures)
    else:
        sized = PlaneHead(head)
        if circumference:
            sized = _sized_head(picture, pixel_mm, model, head, is_known=True)
        maps = read_brain(picture, model.brain, sized.ellipse)
        probability = float(expit(maps.head_log_odds))

    near = near or {}
    found = {
        key: _measured(picture, pixel_mm, model, sized.ellipse, maps, key, near.get(key, ())) for key in structures
    }
    reading = PlaneReading(probability, sized, maps.scores().views, found)
    return reading if head else _true_to_its_view(reading, sized, maps.midline_angle)


def _true_to_its_view(reading: PlaneReading, head: PlaneHead, midline_angle: float) -> PlaneReading:
    """A picture's reading, less what its view cannot give. In a volume, the 3-D search vouches for the view."""
    views = reading.views
    structures = dict(reading.structures)
    for key, places in structures.items():
        in_fossa = key in ("cerebellum", "cisterna_magna")  # On other planes, cisterns and shadows mimic these.
        if in_fossa and views["transcerebellar"] < _LEAST_SHOWN:
            structures[key] = ()
        elif views["other"] > _MOST_OTHER_VIEW or (in_fossa and views["transcerebellar"] < _LEAST_TRANSCEREBELLAR):
            structures[key] = tuple(replace(place, width=None) for place in places)
    if views["other"] > _MOST_OTHER_VIEW or _is_lopsided(head.ellipse, midline_angle):
        head = PlaneHead(head.ellipse, refusal="seen, but not in a standard axial plane")
    return replace(reading, head=head, structures=structures)


def _is_lopsided(skull: Ellipse, midline_angle: float) -> bool:
    """Whether the midline fails to run down the skull's length, as on a tipped or a coronal plane."""
    elongation = skull.radii[0] / skull.radii[1]
    shear = abs(np.sin(2 * midline_angle)) * (elongation - 1 / elongation) / 2  # A round skull has no length.
    return bool(shear > _MOST_SHEAR or abs(midline_angle) > _MOST_MIDLINE_ANGLE)


def judge_view(grey: Array, head: Ellipse, model: PlaneModel | None = None) -> ViewScores:
    """How much a plane through a known head looks like each standard view, and what it shows."""
    return read_brain(_pyramid(grey), (model or load_plane_model()).brain, head).scores()


def _pyramid(grey: Array) -> Pyramid2D:
    if grey.ndim != 2 or grey.dtype != np.uint8 or not grey.size:
        raise SonostreamError(f"A plane must be (rows, columns) uint8, not {grey.shape} {grey.dtype}.")
    return Pyramid2D(grey)


def _no_head(probability: float, structures: Sequence[str]) -> PlaneReading:
    views = dict.fromkeys(VIEWS, 0.0) | {"other": probability, "not_a_head": 1 - probability}
    return PlaneReading(probability, None, views, dict.fromkeys(structures, ()))


def _in_picture(points: Array, shape: tuple[int, ...]) -> Array:
    return np.asarray(((points >= 0) & (points <= np.array(shape[::-1]) - 1)).all(axis=1))


def _checked_head(
    picture: Pyramid2D, pixel_mm: float, model: PlaneModel, candidate: HeadCandidate
) -> tuple[PlaneHead, BrainMaps, float]:
    """A candidate's outline, its brain, and the probability that it is a head.

    It has sizes only if the scene and skull networks agree on its outline. The less it looks like a head, the more
    closely they must agree: an early fetus's amniotic cavity looks a little like one.
    """
    sized = _sized_head(picture, pixel_mm, model, candidate.ellipse, is_known=False)
    if disagreement(sized.ellipse, candidate.ellipse) > _CLOSE_AGREEMENT:
        candidate = look_closely(picture, model.scene, sized.ellipse)
    maps = read_brain(picture, model.brain, sized.ellipse)
    log_odds = (candidate.log_odds + maps.head_log_odds) / 2
    tolerance = _LOOSE_AGREEMENT if log_odds > _CLEAR_HEAD_LOG_ODDS else _CLOSE_AGREEMENT
    if sized.circumference and disagreement(sized.ellipse, candidate.ellipse) > tolerance:
        sized = PlaneHead(sized.ellipse, refusal=_UNCLEAR)
    needed = _HEAD_LOG_ODDS if sized.circumference else _CLEAR_HEAD_LOG_ODDS
    return sized, maps, float(expit(log_odds - needed))


def _sized_head(picture: Pyramid2D, pixel_mm: float, model: PlaneModel, rough: Ellipse, is_known: bool) -> PlaneHead:
    """The skull's edge and its sizes, or only an ellipse if they cannot be trusted. is_known: it was found in 3-D."""
    fit = fit_skull_edge(picture, model.skull, rough)
    ellipse = fit.ellipse
    if not fit.settled or fit.errors[0] > _MOST_SKULL_ERROR * ellipse.radii.mean():
        return PlaneHead(rough, refusal=_UNCLEAR)
    if _in_picture(ellipse.outline(64)[0], picture.grey.shape).mean() < _LEAST_SKULL_IN_PICTURE:
        return PlaneHead(rough, refusal=_CUT_OFF)
    gap = longest_gap(picture.grey, ellipse, is_screen=not is_known)
    if gap > (_LONGEST_GAP_IF_KNOWN if is_known else _LONGEST_GAP):
        return PlaneHead(ellipse, refusal=_CUT_OFF)
    if ellipse.radii[1] < _FLATTEST * ellipse.radii[0]:
        return PlaneHead(ellipse, refusal="seen, but too flat: are the pixels square?")
    errors = fit.errors * (1 + _SD_GROWTH_WITH_GAP * gap)
    mean_mm, long_mm, short_mm = (errors * pixel_mm * np.sqrt(np.pi / 2)).tolist()  # From mean errors to SDs.
    ofd_mm, bpd_mm = (2 * pixel_mm * ellipse.radii).tolist()
    factors = model.sd_factors
    return PlaneHead(
        ellipse,
        circumference=Distance(
            ellipse.perimeter * pixel_mm, 2 * np.pi * mean_mm * factors["circumference"], ellipse.diameter(0)
        ),
        bpd=Distance(bpd_mm, 2 * short_mm * factors["bpd"], ellipse.diameter(1)),
        ofd=Distance(ofd_mm, 2 * long_mm * factors["ofd"], ellipse.diameter(0)),
    )


def _measured(
    picture: Pyramid2D,
    pixel_mm: float,
    model: PlaneModel,
    skull: Ellipse,
    maps: BrainMaps,
    structure: str,
    near: Sequence[Array],
) -> tuple[PlaneStructure, ...]:
    """Each place where the structure shows, with its width if both edges can be seen."""
    found = []
    for place in maps.candidates(structure, near):
        if place.probability <= _LEAST_SHOWN:
            continue
        edges = find_edges(picture, model.edges, skull, structure, place)
        clear = edges.seen > _LEAST_SEEN and edges.spread < _MOST_SPREAD[structure] * skull.radii[1]
        whole = edges.wider <= _MOST_CHANCE_OF_WIDER.get(structure, 1)
        if structure == "cisterna_magna" and not _is_behind_cerebellum(edges.calipers, skull, maps):
            clear = False
        if clear and whole and _in_picture(edges.calipers, picture.grey.shape).all():
            width = Distance(
                value_mm=float(np.linalg.norm(edges.calipers[1] - edges.calipers[0])) * pixel_mm,
                sd_mm=edges.spread * pixel_mm * model.sd_factors[structure],
                calipers=edges.calipers,
            )
            place = replace(place, centre=edges.calipers.mean(axis=0), width=width)
        found.append(place)
    return tuple(found)


def _is_behind_cerebellum(cisterna: Array, skull: Ellipse, maps: BrainMaps) -> bool:
    """Whether a cerebellum shows, and a cisterna's calipers stop short of its middle, as they do at the vermis."""
    if maps.scores().structures["cerebellum"] <= _LEAST_SHOWN:
        return False
    middle = maps.candidates("cerebellum")[0].centre
    return bool(np.linalg.norm(cisterna - middle, axis=1).min() > _THINNEST_HALF_VERMIS * skull.radii[1])
