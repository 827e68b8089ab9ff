"""A keyword in; the standard plane and its measurements out."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import HEAD, keys_for
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.cuts import picture_of, read_plane
from sonostream.engine.fetal.findings import Detection, Finding, Findings, HeadPose, View
from sonostream.engine.fetal.greys import plane_grey
from sonostream.engine.fetal.locate import FOUND, locate_head
from sonostream.engine.fetal.measurements import as_point, with_age
from sonostream.engine.fetal.measuring import Measurer
from sonostream.engine.fetal.model import FetalModel, load_fetal_model
from sonostream.engine.fetal.pictures import STRUCTURES, ReadPicture
from sonostream.engine.fetal.planes import measure
from sonostream.engine.fetal.planes.model import load_plane_model
from sonostream.engine.fetal.sampling import Pyramid
from sonostream.engine.fetal.views import view_through
from sonostream.engine.fetal.voxel_size import check_pixel_size, check_voxel_size
from sonostream.engine.volume.dense import Volume

IN_A_PLANE = (HEAD, *STRUCTURES)
"""What one picture can give."""

_WIDEST_CUT_MM = 170.0
_THROUGH_THE_HEAD = 0.25  # Head lengths from its centre, for a plane that the user chose.
_AXIAL_COSINE = 0.7

_shipped_model = cache(load_fetal_model)


def detect(
    volume: Volume,
    keywords: Iterable[str] | str = (),
    weeks: float | None = None,
    model: FetalModel | None = None,
    start: Findings | None = None,
) -> Detection:
    """Find anatomies in a 3-D scan, and measure each on its standard plane.

    keywords: none means the head, cerebellum, cisterna magna and ventricles, and `all` means every anatomy.
    weeks: the gestational age. It is used for centiles only.
    start: the answer for an earlier volume of the same fetus. The search starts there, and is far quicker unless the
        head has moved out of reach.
    """
    check_kind(volume, Volume, "a Volume, as read_scan gives")
    model = model or _shipped_model()
    keys = keys_for(keywords, model.anatomies)
    check_voxel_size(volume)
    head = locate_head(Pyramid(volume), model, start)
    findings = dict.fromkeys(keys, Finding(found=False, probability=0.0))
    pictures = {}
    pose = None
    if head and head.probability > FOUND:
        pose = head.box.as_pose()
        measurer = Measurer(head, refine=not head.hints)
        for key in keys:
            findings[key], picture = measurer.finding(key)
            if picture is not None:
                pictures[key] = picture
    elif head and HEAD in keys:
        findings[HEAD] = Finding(found=False, probability=round(head.probability, 3))
    return Detection(_answer(findings, weeks, model, pose), pictures)


def measure_plane(
    pixels: Array, pixel_mm: float, keywords: Iterable[str] | str = (), weeks: float | None = None
) -> Detection:
    """Measure one 2-D picture. Positions are millimetres from its first pixel: x to the right and y down.

    pixels: square ones, grey or in colour, of any number type.
    keywords: none means all that a plane can give. What this plane does not show is not found.
    """
    check_kind(pixels, np.ndarray, "a picture's pixels as a NumPy array")
    words = [keywords] if isinstance(keywords, str) else list(keywords)
    keys = keys_for(words) if "".join(words).strip() else list(IN_A_PLANE)
    grey = plane_grey(pixels)
    check_pixel_size(grey.shape, pixel_mm)
    view = View((grey.shape[0], grey.shape[1]), (0.0, 0.0, 0.0), (pixel_mm, 0.0, 0.0), (0.0, pixel_mm, 0.0))
    reading = measure.measure_plane(grey, pixel_mm, [STRUCTURES[key] for key in keys if key in STRUCTURES])
    picture = ReadPicture(grey, view, np.array([0.0, 0, 1]), reading)
    findings = {key: picture.finding(key) if key in IN_A_PLANE else Finding(False, 0.0) for key in keys}
    pictures = {key: grey for key, finding in findings.items() if finding.found}
    return Detection(_answer(findings, weeks), pictures)


def measure_head(pixels: Array, pixel_mm: float, weeks: float | None = None) -> Detection:
    """Measure only the head, as `measure_plane` does."""
    return measure_plane(pixels, pixel_mm, HEAD, weeks)


def measure_at(
    volume: Volume,
    key: str,
    center_mm: Sequence[float] | Array,
    axes: Sequence[Sequence[float]] | Array,
    weeks: float | None = None,
    model: FetalModel | None = None,
    head: HeadPose | None = None,
) -> Detection:
    """Measure an anatomy on exactly the plane that the user chose.

    The finding always has that plane's view and picture, also where the anatomy is not found on it.
    axes: (3, 3), whose last row is the plane's normal.
    head: where it lies, if an earlier answer found it.
    """
    check_kind(volume, Volume, "a Volume, as read_scan gives")
    model = model or _shipped_model()
    key = keys_for([key])[0] if key not in model.anatomies else key
    check_voxel_size(volume)
    centre = np.array(center_mm, float)
    along, _, normal = np.array(axes, float)
    span_mm = min(float((volume.spacing_mm * volume.voxels.shape[::-1]).max()) * 1.2, _WIDEST_CUT_MM)
    view = view_through(centre, normal, head, span_mm)
    normal /= np.linalg.norm(normal)
    pyramid = Pyramid(volume)
    finding = Finding(found=False, probability=0.0)
    if key in IN_A_PLANE:
        box = Box.from_pose(head) if head else None
        crossed = box if box and _crosses_axially(box, centre, normal) else None
        picture = read_plane(pyramid, view, normal, crossed, near={key: []} if key in STRUCTURES else {})
        finding = picture.finding(key, box)
    if not finding.found or finding.probability <= FOUND:
        plane_axes = (as_point(along, 6), as_point(np.cross(normal, along), 6), as_point(normal, 6))
        finding = Finding(False, finding.probability, center_mm=as_point(centre), axes=plane_axes, view=view)
    return Detection(_answer({key: finding}, weeks, model, head), {key: picture_of(pyramid, view)})


def _crosses_axially(head: Box, centre: Array, normal: Array) -> bool:
    """Whether the skull in this plane is about the ellipse that the head's pose suggests."""
    is_near = abs((centre - head.centre) @ normal) < _THROUGH_THE_HEAD * head.size
    return bool(is_near and abs(normal @ head.axes[2]) > _AXIAL_COSINE)


def _answer(
    findings: dict[str, Finding], weeks: float | None, model: FetalModel | None = None, head: HeadPose | None = None
) -> Findings:
    """The findings, charted for the age, with what gave them. model: None for a picture."""
    planes = load_plane_model()
    result = Findings(findings, weeks, planes.note, head_pose=head, models={"planes": planes.digest})
    if model:
        models = {"detector": model.digest} | result.models
        result = replace(result, note=f"{model.provenance} {planes.note}", models=models)
    return with_age(result, weeks)
