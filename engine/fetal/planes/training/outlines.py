"""Gives an ellipse to the planes that have none, so that the later networks can learn from them."""

from collections.abc import Sequence
from dataclasses import replace

from sonostream.engine.fetal.planes.head import find_head, fit_skull_edge
from sonostream.engine.fetal.planes.training.examples import LabelledPlane
from sonostream.engine.learning.runtime import Runner


def with_outlines(planes: Sequence[LabelledPlane], scene: Runner, skull: Runner) -> list[LabelledPlane]:
    """The planes, each with an ellipse. Where there is no head, it is on what looks most like one."""
    outlined = []
    for plane in planes:
        ellipse = plane.skull
        if ellipse is None:
            ellipse = find_head(plane.picture, scene).ellipse
            fit = fit_skull_edge(plane.picture, skull, ellipse)
            if fit.settled:
                ellipse = fit.ellipse
            if not plane.is_head:
                ellipse = replace(ellipse, radii=ellipse.radii.clip(0.07 * max(plane.picture.grey.shape)))
        outlined.append(replace(plane, skull=ellipse))
    return outlined
