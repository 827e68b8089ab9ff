"""Registers a scan to a CT: `study` measures, and `Judgement` decides whether to trust the result."""

from collections.abc import Sequence

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import Matrix
from sonostream.engine.registration.judgement import Judgement
from sonostream.engine.registration.result import Registration
from sonostream.engine.registration.scan import AnyScan
from sonostream.engine.registration.study import study
from sonostream.engine.registration.surfaces import Surface
from sonostream.engine.registration.target import Target

_SCAN_WANTED = "the scan first: a Volume as read_volume gives, a mesh or FrameSurfaces"


def register(
    scan: AnyScan, target: Target | Surface, start: Matrix | None = None, target_mm: Sequence[float] | None = None
) -> Registration:
    """Find where a CT lies in the reference frame, as one rigid piece, and whether to trust that.

    scan: a sweep's `FrameSurfaces`, which allow every check, or a bone volume, a mesh or a point cloud.
    target: the CT, as `read_ct` gives it. For several scans, prepare it once as a `Target`.
    start: a rough `ct_to_reference`. The result lies within 35 mm and 50 degrees of it.
    target_mm: a point of the CT at which to state the error. By default it is stated over the scanned bone.
    """
    check_kind(scan, AnyScan, _SCAN_WANTED)
    return Judgement(study(scan, _prepared(target), start), target_mm).as_one_piece()


def register_bones(
    scan: AnyScan, target: Target | Surface, start: Matrix | None = None, target_mm: Sequence[float] | None = None
) -> dict[str, Registration]:
    """Find a pose and a verdict for each of a CT's bones, by its name. The arguments are those of `register`."""
    check_kind(scan, AnyScan, _SCAN_WANTED)
    return Judgement(study(scan, _prepared(target), start), target_mm).of_each_bone()


def _prepared(ct: Target | Surface) -> Target:
    return ct if isinstance(ct, Target) else Target(ct)
