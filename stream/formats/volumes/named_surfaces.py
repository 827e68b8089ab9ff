"""A segmented CT as registration wants it: each bone by name, with the bones that were not picked."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import one_per_cell, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.registration.surfaces import FEWEST_POINTS, MAX_POINTS, Surface
from sonostream.stream.formats.volumes.bones import Bone, read_bones
from sonostream.stream.formats.volumes.masks import Mask

# Whole-body segmenters label these too. Muscles lie so close to bone that they would take its points.
_SOFT_TISSUE = re.compile(
    r"liver|kidney|spleen|pancreas|bladder|stomach|duodenum|bowel|colon|o?esophagus|adrenal|thyroid|prostate|lung"
    r"|trachea|heart|atrial|brain|aorta|arter|vena|vein|trunk|spinal.cord|autochthon|iliopsoas|gluteus|muscle|skin"
    r"|cartilage|(?<![a-z])(discs?|fat)(?![a-z])",
    re.IGNORECASE,
)
_MOST_REST_POINTS = 300_000


def named_surface(
    path: Path, picked: list[Bone], by_label: bool, surface_of: Callable[[Sequence[Bone]], Surface]
) -> Surface:
    """The surface of the picked bones, by name.

    by_label: whether the user picked them. Then the file's other bones become the surface's `rest`.
    """
    if not by_label:
        return _surface(_without_soft_tissue(picked) or picked, surface_of, MAX_POINTS)
    surface = Surface.of_bones({bone.name: _outer(surface_of([bone]), bone, picked) for bone in picked})
    surface = _thinned(surface, MAX_POINTS)
    with suppress(SonostreamError):  # Others that cannot be read are no rivals, and were not asked for.
        others = [
            bone for bone in _without_soft_tissue(read_bones(path)) if not any(_clash(bone, one) for one in picked)
        ]
        if others:
            return replace(surface, rest=_surface(others, surface_of, _MOST_REST_POINTS))
    return surface


def _without_soft_tissue(bones: list[Bone]) -> list[Bone]:
    return [bone for bone in bones if not _SOFT_TISSUE.search(bone.name)]


def _clash(bone: Bone, other: Bone) -> bool:
    """Whether the two are one, or one is a margin or a part of the other."""
    if bone.name == other.name:
        return True
    if not (isinstance(bone.shape, Mask) and isinstance(other.shape, Mask) and bone.shape.shares_grid(other.shape)):
        return False
    return max(bone.shape.share_within(other.shape), other.shape.share_within(bone.shape)) > 0.5


def _surface(bones: list[Bone], surface_of: Callable[[Sequence[Bone]], Surface], most_points: int) -> Surface:
    """A speck among them is left out. If there are only specks, the first one's error is raised."""
    surfaces = {}
    for bone in bones:
        with suppress(SonostreamError):
            surface = _outer(surface_of([bone]), bone, bones)
            if len(surface.points) >= FEWEST_POINTS:
                surfaces[bone.name] = surface
    return _thinned(Surface.of_bones(surfaces or {bones[0].name: surface_of(bones)}), most_points)


def _outer(surface: Surface, bone: Bone, bones: list[Bone]) -> Surface:
    """A bone's surface, less what lies within another of the masks, where no sound can reach."""
    is_outer = np.ones(len(surface.points), bool)
    for other in bones:
        if other is bone or not isinstance(other.shape, Mask):
            continue
        volume = other.shape.volume
        indices = transform_points(np.linalg.inv(volume.voxel_to_reference), surface.points + 0.5 * surface.normals)
        indices = np.rint(indices[:, ::-1]).astype(int)
        in_box = np.flatnonzero(((indices >= 0) & (indices < volume.voxels.shape)).all(axis=1))
        is_outer[in_box[volume.voxels[tuple(indices[in_box].T)]]] = False
    return surface.where(is_outer) if is_outer.sum() >= FEWEST_POINTS else surface


def _thinned(surface: Surface, most_points: int) -> Surface:
    cell_mm = 1.0
    while len(surface.points) > most_points:
        cell_mm *= 1.25
        bones = surface.by_bone().items()
        surface = Surface.of_bones({name: one.where(np.sort(one_per_cell(one.points, cell_mm))) for name, one in bones})
    return surface
