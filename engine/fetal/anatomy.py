"""The anatomies that can be asked for. A new one needs an entry here and annotated volumes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from sonostream.engine.errors import SonostreamError

HEAD = "head"


@dataclass(frozen=True)
class Anatomy:
    """Directions are in the head's frame: front, side, top. Lengths are in head lengths.

    parents: the anatomies that give its context. They come earlier in the table.
    direction: roughly where its calipers point, from the first to the second.
    box_factor: the paper's k: its box's side, over its measurement.
    view, strip: how much the refining network sees, and how far the calipers' strip runs.
    paired: whether each hemisphere has one. widest: whether it is measured where it is widest.
    """

    title: str
    plane: str
    keywords: tuple[str, ...]
    parents: tuple[str, ...]
    direction: tuple[float, float, float]
    box_factor: float
    view: float
    strip: float = 0.0
    paired: bool = False
    widest: bool = False


ANATOMIES = {
    HEAD: Anatomy(
        "Head circumference",
        "transthalamic",
        ("head", "HC", "head circumference", "BPD", "biparietal diameter", "OFD", "occipitofrontal diameter", "skull"),
        (),
        (1, 0, 0),
        1.5,
        1.3,
    ),
    "cerebellum": Anatomy(
        "Transcerebellar diameter",
        "transcerebellar",
        (
            "cerebellum",
            "TCD",
            "CER",
            "cerebellar diameter",
            "transcerebellar diameter",
            "transverse cerebellar diameter",
        ),
        (HEAD,),
        (0, 1, 0),
        2,
        0.72,
        0.72,
        widest=True,
    ),
    "cisterna_magna": Anatomy(
        "Cisterna magna",
        "transcerebellar",
        ("cisterna magna", "CM", "cisterna"),
        (HEAD, "cerebellum"),
        (-1, 0, 0),
        7,
        0.6,
        0.45,
    ),
    "lateral_ventricles": Anatomy(
        "Atrium of the lateral ventricle",
        "transventricular",
        ("lateral ventricles", "LV", "ventricles", "atrium", "atria", "atrial width", "Vp"),
        (HEAD, "cerebellum", "cisterna_magna"),
        (0, 1, 0),
        5,
        0.6,
        0.5,
        paired=True,
    ),
}


def _plain(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold()).removesuffix("s")


_VOCABULARY = {_plain(word): key for key, anatomy in ANATOMIES.items() for word in anatomy.keywords}


def key_for(keyword: str) -> str | None:
    return _VOCABULARY.get(_plain(keyword))


def keys_for(keywords: Iterable[str]) -> list[str]:
    """In the order asked; none means all. A phrase may come as separate words, as a shell passes it."""
    words, keys = [word for keyword in keywords for word in re.split(r"[\s,]+", keyword) if word], []
    while words:
        length = next((n for n in (3, 2, 1) if key_for("".join(words[:n]))), 0)
        if not length:
            known = "; ".join(", ".join(anatomy.keywords) for anatomy in ANATOMIES.values())
            raise SonostreamError(f"{words[0]!r} is not a keyword. The keywords are: {known}.")
        keys.append(_VOCABULARY[_plain("".join(words[:length]))])
        words = words[length:]
    return list(dict.fromkeys(keys)) or list(ANATOMIES)
