"""What can be asked for. A model carries its own copy of this graph, and may have more anatomies in it."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated

import msgspec

from sonostream.engine.errors import SonostreamError

HEAD = "head"
CEREBELLUM = "cerebellum"
STANDARD = (HEAD, "cerebellum", "cisterna_magna", "lateral_ventricles")
"""What a query with no keyword asks for."""
EVERYTHING = "all"

_Direction = tuple[float, float, float]
_FRONT = (1.0, 0.0, 0.0)
_BACK = (-1.0, 0.0, 0.0)
_SIDE = (0.0, 1.0, 0.0)
_TOP = (0.0, 0.0, 1.0)
_LONGEST_PHRASE = 5  # Words.


class Anatomy(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One node of the graph. Directions are in the head's frame: front, side, top.

    plane: the name of its standard plane.
    keywords: what else it may be called, beside its key.
    parents: the anatomies that say where to look for it. The first is the head.
    direction: about where its line points.
    normal: about where its plane's normal points.
    box_factor: the side of the box that the trees look at, over the length of its line.
    view: the side of the block that its network sees, in head lengths.
    paired: whether each hemisphere has one.
    measured: whether it can have a value. Otherwise it has only a plane and a place.
    vouches: whether it is asked to confirm a head that is in doubt.
    """

    title: str
    plane: str
    keywords: tuple[str, ...] = ()
    parents: tuple[str, ...] = (HEAD,)
    direction: _Direction = _SIDE
    normal: _Direction = _TOP
    box_factor: Annotated[float, msgspec.Meta(ge=1, le=20)] = 2.5
    view: Annotated[float, msgspec.Meta(ge=0.2, le=2)] = 0.6
    paired: bool = False
    measured: bool = False
    vouches: bool = False


Graph = Mapping[str, Anatomy]
"""Anatomies by key. Each comes after its parents."""

ANATOMIES: Graph = {
    HEAD: Anatomy(
        title="Head circumference",
        plane="transthalamic",
        keywords=("HC", "head circumference", "BPD", "biparietal diameter", "OFD", "occipitofrontal diameter", "skull"),
        parents=(),
        direction=_FRONT,
        box_factor=1.5,
        view=1.3,
        measured=True,
    ),
    "cerebellum": Anatomy(
        title="Transcerebellar diameter",
        plane="transcerebellar",
        keywords=("TCD", "CER", "cerebellar diameter", "transcerebellar diameter", "transverse cerebellar diameter"),
        box_factor=2,
        view=0.72,
        measured=True,
        vouches=True,
    ),
    "cisterna_magna": Anatomy(
        title="Cisterna magna",
        plane="transcerebellar",
        keywords=("CM", "cisterna"),
        parents=(HEAD, "cerebellum"),
        direction=_BACK,
        box_factor=7,
        measured=True,
        vouches=True,
    ),
    "lateral_ventricles": Anatomy(
        title="Atrium of the lateral ventricle",
        plane="transventricular",
        keywords=("LV", "ventricles", "atrium", "atria", "atrial width", "Vp"),
        box_factor=5,
        paired=True,
        measured=True,
        vouches=True,
    ),
    "cavum": Anatomy(
        title="Cavum septi pellucidi",
        plane="transthalamic",
        keywords=("CSP", "cavum septi pellucidi", "cavum septum pellucidum"),
        box_factor=6,
        view=0.5,
        measured=True,
    ),
    "thalami": Anatomy(title="Thalami", plane="transthalamic", keywords=("thalamus",), box_factor=2),
    "choroid_plexus": Anatomy(
        title="Choroid plexus",
        plane="transventricular",
        keywords=("CP", "choroid", "plexus", "choroid plexuses", "glomus"),
        parents=(HEAD, "lateral_ventricles"),
        direction=_FRONT,
        paired=True,
    ),
    "vermis": Anatomy(
        title="Cerebellar vermis",
        plane="midsagittal",
        keywords=("cerebellar vermis",),
        parents=(HEAD, "cerebellum"),
        direction=_TOP,
        normal=_SIDE,
    ),
    "corpus_callosum": Anatomy(
        title="Corpus callosum",
        plane="midsagittal",
        keywords=("CC", "callosum"),
        direction=_FRONT,
        normal=_SIDE,
        box_factor=1.6,
    ),
    "sylvian_fissure": Anatomy(
        title="Sylvian fissure",
        plane="transthalamic",
        keywords=("SF", "Sylvian", "lateral sulcus", "insula"),
        direction=_FRONT,
        paired=True,
    ),
}


def title_for(key: str) -> str:
    """What to call an anatomy, also one that only a user's model knows."""
    if key in ANATOMIES:
        return ANATOMIES[key].title
    return key.replace("_", " ").capitalize()


def key_for(keyword: str, anatomies: Graph = ANATOMIES) -> str | None:
    """The anatomy that a keyword names. Case, spaces and plurals do not matter."""
    wanted = _plain(keyword)
    for key, anatomy in anatomies.items():
        if any(_plain(word) == wanted for word in (key, *anatomy.keywords)):
            return key
    return None


def keys_for(keywords: Iterable[str] | str, anatomies: Graph = ANATOMIES) -> list[str]:
    """The anatomies that keywords name, in the order asked.

    No keyword means the standard four, and `all` means every one. A phrase may come as separate words, as a shell
    passes it.
    """
    text = keywords if isinstance(keywords, str) else " ".join(keywords)
    words = text.replace(",", " ").split()
    if not words:
        return [key for key in STANDARD if key in anatomies]
    keys: list[str] = []
    while words:
        named, length = _first_phrase(words, anatomies)
        keys += named
        words = words[length:]
    return list(dict.fromkeys(keys))


def check_graph(anatomies: Graph) -> None:
    """Refuse a graph that cannot be searched, or in which a keyword has two meanings."""
    if list(anatomies)[:1] != [HEAD]:
        raise SonostreamError("The first anatomy must be the head.")
    earlier: dict[str, Anatomy] = {}
    for key, anatomy in anatomies.items():
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", key):
            raise SonostreamError(f"The key {key!r} must be up to 40 small letters, digits and underscores.")
        if key != HEAD and anatomy.parents[:1] != (HEAD,):
            raise SonostreamError(f"The first parent of {key} must be the head.")
        for parent in anatomy.parents:
            if parent not in earlier:
                raise SonostreamError(f"{key} has the parent {parent!r}, which is not among the anatomies before it.")
        if not (any(anatomy.direction) and any(anatomy.normal)):
            raise SonostreamError(f"The direction and the normal of {key} must not be zero.")
        if anatomy.measured and not (key in ANATOMIES and ANATOMIES[key].measured):
            raise SonostreamError(f"{key} cannot be measured: no calipers for it have been checked on real images.")
        for word in (key, *anatomy.keywords):
            if _plain(word) in ("", EVERYTHING) or key_for(word, earlier):
                raise SonostreamError(f"The keyword {word!r} of {key} is empty, or already has a meaning.")
        earlier[key] = anatomy


def _first_phrase(words: list[str], anatomies: Graph) -> tuple[list[str], int]:
    """What the longest keyword at the start of the words names, and how many words it takes."""
    for length in range(_LONGEST_PHRASE, 0, -1):
        if key := key_for("".join(words[:length]), anatomies):
            return [key], length
    if words[0].casefold() == EVERYTHING:
        return list(anatomies), 1
    for length in range(_LONGEST_PHRASE, 0, -1):
        if key := key_for("".join(words[:length])):
            raise SonostreamError(f"This model was not trained to find {key}. It finds: {', '.join(anatomies)}.")
    known = "; ".join(", ".join((key.replace("_", " "), *anatomy.keywords)) for key, anatomy in anatomies.items())
    raise SonostreamError(f"{words[0]!r} is not a keyword. The keywords are: {known}; {EVERYTHING}.")


def _plain(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold()).removesuffix("s")
