"""What the networks read from one plane. Positions are (x, y) in the picture's pixels."""

from dataclasses import dataclass

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.ellipse import Ellipse

VIEWS = ("transthalamic", "transventricular", "transcerebellar", "other", "not_a_head")
STRUCTURES = ("cerebellum", "cisterna_magna", "atrium", "cavum")
MEASUREMENTS = ("circumference", "bpd", "ofd", *STRUCTURES)
SLOTS = ("cerebellum", "cisterna_magna", "cavum", "atrium", "atrium")
"""What the brain network looks for. The atria are those above and below the midline in its crop."""


@dataclass(frozen=True)
class Distance:
    """A measured value, its standard deviation, and the (2, 2) ends of its calipers."""

    value_mm: float
    sd_mm: float
    calipers: Array


@dataclass(frozen=True)
class PlaneHead:
    """The skull's outer edge and its sizes, which are None where too little of it can be seen.

    Both diameters are outer to outer. The circumference has the calipers of the OFD.
    refusal: why it has no sizes, in a few words that stand in for the value.
    """

    ellipse: Ellipse
    circumference: Distance | None = None
    bpd: Distance | None = None
    ofd: Distance | None = None
    refusal: str | None = None


@dataclass(frozen=True)
class PlaneStructure:
    """A structure that the plane shows.

    direction: the unit vector along which it is measured.
    width: None where its edges cannot be seen.
    """

    probability: float
    centre: Array
    direction: Array
    width: Distance | None = None


@dataclass(frozen=True)
class ViewScores:
    """The probability of each of `VIEWS`, and of the plane showing each of `STRUCTURES`."""

    views: dict[str, float]
    structures: dict[str, float]


@dataclass(frozen=True)
class PlaneReading:
    """Everything that one plane gives.

    head: None if it shows no head.
    views: the probability of each of `VIEWS`.
    structures: for each one asked for, those that show, the clearest first. Only atria can be two.
    """

    head_probability: float
    head: PlaneHead | None
    views: dict[str, float]
    structures: dict[str, tuple[PlaneStructure, ...]]
