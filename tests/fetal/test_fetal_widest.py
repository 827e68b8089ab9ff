"""The cerebellum is measured on the plane where it is widest."""

from dataclasses import replace

import pytest

from sonostream.engine.fetal.agreement import agreed_values, projected
from sonostream.engine.fetal.cuts import read_plane
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.engine.fetal.views import view_through
from sonostream.engine.fetal.widest import widest_picture

import fetus


@pytest.fixture(scope="module")
def measure():
    """Measures with a box that is a fifth too large, on planes whose widths are these shares of the true one."""
    (head,) = fetus.scan().annotation["head"]
    (true,) = fetus.scan().annotation["cerebellum"]
    view = view_through(true.centre, true.axes[2], head.as_pose())
    picture = read_plane(Pyramid(fetus.scan().volume), view, true.axes[2], head, {"cerebellum": [true.centre]})
    (structure,) = picture.reading.structures["cerebellum"]
    box = true.resized(1.2 * true.size)

    def with_width(share):
        ends = structure.centre + share * (structure.width.calipers - structure.centre)
        shown = replace(structure, width=replace(structure.width, calipers=ends) if share else None)
        return replace(picture, reading=replace(picture.reading, structures={"cerebellum": (shown,)}))

    def measured_share(shares):
        pictures = map(with_width, shares)
        chosen = widest_picture(box, head, lambda plane: next(pictures))
        values = agreed_values("cerebellum", projected(box, chosen), chosen, head)
        return values[0].value_mm / structure.width.value_mm if values else None

    return measured_share


def test_the_widest_of_the_parallel_planes_is_taken(measure):
    assert measure([0.97, 1.0, 0.95, 1.03, 0]) == pytest.approx(1.03, abs=0.005)


def test_a_width_that_nothing_bears_out_is_passed_over(measure):
    assert measure([1.0, 1.45, 0.98, 0, 0]) == pytest.approx(1.0, abs=0.005)
    assert measure([1.0, 0, 0, 0, 0]) is None
