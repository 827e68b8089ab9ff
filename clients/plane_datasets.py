"""The public 2-D planes under SONOSTREAM_DATA, with their labels, for training and scoring the plane networks."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.ellipse import Ellipse
from sonostream.engine.fetal.planes.crops import Pyramid2D
from sonostream.engine.fetal.planes.training.examples import LabelledPlane, Split, model_labels, split_of

_NOT_FETAL: dict[str, Split] = {
    "soft-tissue/liver": "training",
    "soft-tissue/muscle": "training",
    "bone-unlabelled/cadaver-legs": "training",
    "soft-tissue/nerve": "settings",
    "bone-unlabelled/ribs": "test",
    "bone-unlabelled/infant-hips": "test",
}
_SQUARE_ROWS = 294  # The true height of the ventricle pictures that were stretched out of square.
_LABELS = {"cavum": 2, "atrium": 3}
# What each view does not show, and how surely. A transthalamic plane often catches part of the atrium.
_ABSENT = {
    "first_trimester": {"cerebellum": 1.0, "cisterna_magna": 1.0, "atrium": 1.0, "cavum": 1.0},
    "transthalamic": {"cerebellum": 0.5, "cisterna_magna": 0.5, "atrium": 0.15},
    "transventricular": {"cerebellum": 1.0, "cisterna_magna": 1.0},
    "transcerebellar": {"atrium": 1.0, "cisterna_magna": 0.3},
    "other": {"cerebellum": 0.5, "cisterna_magna": 0.5, "atrium": 1.0, "cavum": 0.5},
}


def public_planes(folder: Path) -> list[LabelledPlane]:
    """Every plane. Fetal sets are split by patient, and other ultrasound by whole source."""
    planes = [*_heads(folder / "fetal/heads")]
    classed = {plane.name: plane for plane in _classed(folder / "fetal/planes")}
    for plane in _ventricles(folder / "fetal/ventricles"):
        classed.pop(plane.name, None)  # Some pictures are in both sets.
        planes.append(plane)
    planes.extend(classed.values())
    for source, split in _NOT_FETAL.items():
        for path in sorted((folder / source).iterdir()):
            if path.suffix in (".jpg", ".png") and not path.stem.endswith("_labels"):
                planes.append(LabelledPlane(path.name, Path(source).name, split, _picture(path), "not_a_head"))
    return planes


def _rows(home: Path) -> list[dict[str, str]]:
    with (home / "table.csv").open(newline="") as table:
        return list(csv.DictReader(table))


def _picture(path: Path) -> Pyramid2D:
    with Image.open(path) as image:
        return Pyramid2D(np.array(image.convert("L")))


def _labels(path: Path) -> Array:
    with Image.open(path.with_name(f"{path.stem}_labels.png")) as image:
        return np.array(image)


def _points(mask: Array) -> Array:
    return np.argwhere(mask)[:, ::-1].astype(float)


def _outline(mask: Array) -> Ellipse | None:
    """The ellipse through a mask's edge. Where the picture cuts the mask off, there is no edge."""
    sides = _points(mask[:, 1:] != mask[:, :-1]) + np.array([0.5, 0])
    ends = _points(mask[1:] != mask[:-1]) + np.array([0, 0.5])
    return Ellipse.fit(np.concatenate([sides, ends]))


def _heads(home: Path) -> Iterator[LabelledPlane]:
    for row in _rows(home):
        skull = _outline(_labels(home / row["file"]) > 0)
        assert skull is not None
        pixel_mm = float(row["pixel_mm"])
        to_measured = float(row["circumference_mm"]) / (skull.perimeter * pixel_mm)
        yield LabelledPlane(
            name=row["file"],
            source="heads",
            split=split_of(f"heads {row['group']}"),
            picture=_picture(home / row["file"]),
            view=None,
            pixel_mm=pixel_mm,
            skull=replace(skull, radii=skull.radii * to_measured),
            exact_skull=True,
            absent=_ABSENT["first_trimester" if float(row["circumference_mm"]) < 100 else "transthalamic"],
        )


def _classed(home: Path) -> Iterator[LabelledPlane]:
    labels = model_labels()
    for row in _rows(home):
        view = row["view"] if row["plane"] == "brain" else "not_a_head"
        yield LabelledPlane(
            name=row["file"],
            source="planes",
            split=split_of(row["group"]),
            picture=_picture(home / row["file"]),
            view=view,
            calipers=labels.get(row["file"], {}),
            absent=_ABSENT.get(view, {}),
        )


def _ventricles(home: Path) -> Iterator[LabelledPlane]:
    for row in _rows(home):
        picture = _picture(home / row["file"])
        labels = _labels(home / row["file"])
        if not row["pixel_mm"]:
            size = (labels.shape[1], _SQUARE_ROWS)
            picture = Pyramid2D(np.array(Image.fromarray(picture.grey).resize(size, Image.Resampling.BICUBIC)))
            labels = np.array(Image.fromarray(labels).resize(size, Image.Resampling.NEAREST))
        yield LabelledPlane(
            name=row["file"],
            source="ventricles",
            split=split_of(row["group"]),
            picture=picture,
            view="transventricular",
            pixel_mm=float(row["pixel_mm"]) if row["pixel_mm"] else None,
            skull=_outline(labels > 0) if (labels == 1).any() else None,
            calipers={key: [_short_side(labels == label)] for key, label in _LABELS.items() if label in labels},
            absent=_ABSENT["transventricular"] | {"atrium": 0.3, "cavum": 0.3},
        )


def _short_side(rectangle: Array) -> Array:
    """The calipers across the middle of a rotated rectangle's mask."""
    moments = Ellipse.of_region(_points(rectangle))
    return replace(moments, radii=moments.radii * np.sqrt(3) / 2).diameter(1)
