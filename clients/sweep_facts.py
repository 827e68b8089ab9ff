"""What a sweep holds and whether it can be reconstructed, for `sonostream info`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sonostream.clients.sources import OpenedSweep, Reading
from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError, UnusableFrameError
from sonostream.engine.events import Drop, Frame, Pose, Scan
from sonostream.stream.formats.poses.posed_sweep import PosedSweep
from sonostream.stream.formats.sequences.reader import SequenceFile
from sonostream.stream.formats.sweeps.sweep import Sweep

if TYPE_CHECKING:
    from sonostream.engine.inspection import Inspection

_MOST_SAMPLES = 10


class _Samples:
    """A few of the valid pictures that are offered, spread evenly over them. A scan gives its middle plane."""

    def __init__(self) -> None:
        self.pictures: list[Array] = []
        self._offered = 0
        self._stride = 1

    def offer(self, image: Frame | Scan | Drop) -> None:
        if isinstance(image, Drop) or (isinstance(image, Frame) and not image.image_valid):
            return
        if self._offered % self._stride == 0:
            self.pictures.append(_picture(image))
        self._offered += 1
        if len(self.pictures) > _MOST_SAMPLES:
            self.pictures = self.pictures[::2]
            self._stride *= 2


def describe(path: Path, reading: Reading) -> dict[str, Any]:
    """A sweep's facts, by name. Its frames go through the same checks as in `reconstruct` and the server."""
    source = OpenedSweep(path, reading, strict=False)
    sweep = source.sweep
    if isinstance(sweep, SequenceFile) and not sweep.has_images:
        tools = Counter(name for pose in sweep.poses() for name in pose.transforms)
        missing = ["It holds no images. Give it to their sweep as --poses."]
        return {"kind": "PLUS sequence of poses", "poses": dict(tools), "missing": missing}
    first = next((event for event in _events(source) if isinstance(event, Frame | Scan)), None)
    if first is None:
        raise SonostreamError(f"{path} holds no valid image.")

    inspection, pictures, judged = _inspect(source)
    report = inspection.report()
    pixel_mm = report["pixel_mm"] or source.config.pixel_mm
    region = _region(pictures, source, pixel_mm)
    warnings = [source.warning, *report["warnings"], region.pop("warning", "")]
    missing = [] if report["ready"] else report["problems"]
    if source.contradiction:
        missing.append(source.contradiction)
    picture = _picture(first)
    rows, columns, *channels = picture.shape
    size_px = [columns, rows]
    if isinstance(first, Scan):
        size_px.append(len(first.volume.voxels))
    clip_px = source.config.clip_px
    return {
        "kind": sweep.kind,
        "frames": len(sweep),
        "size_px": size_px,
        "pixels": f"{picture.dtype.name} {'colour' if channels else 'grey'}",
        **_timing(sweep),
        "pixel_mm": pixel_mm,
        "region_px": dict(zip(("x", "y", "width", "height"), clip_px, strict=True)) if clip_px else None,
        "region": region or None,
        "transforms": ", ".join(report["tools"]),
        "paired_by": sweep.pairing if isinstance(sweep, PosedSweep) else None,
        "chain": report["chain"],
        "judged": judged,
        "fates": report["frames"],
        "warning": " ".join(dict.fromkeys(filter(None, warnings))),
        "ready": report["ready"] and not source.contradiction,
        "missing": missing,
    }


def _events(source: OpenedSweep) -> Iterator[Frame | Scan | Pose | Drop]:
    """A sweep's images. A recording without frames gives its scans, and the poses that place them."""
    if source.recording and next(source.images(), None) is None:
        return (event for event in source.events() if isinstance(event, Scan | Pose))
    return source.images()


def _inspect(source: OpenedSweep) -> tuple["Inspection", list[Array], int]:
    """Judge the frames. Returns the findings, a few of the pictures, and how many frames were read."""
    from sonostream.engine.inspection import Inspection

    inspection = Inspection(source.config)
    samples = _Samples()
    judged = 0
    for event in _events(source):
        inspection.add(event)
        if isinstance(event, Pose):
            continue
        samples.offer(event)
        judged += 1
        if inspection.has_enough:
            break
    return inspection, samples.pictures, judged


def _picture(image: Frame | Scan) -> Array:
    if isinstance(image, Frame):
        return image.pixels
    return image.volume.voxels[len(image.volume.voxels) // 2].copy()


def _region(pictures: list[Array], source: OpenedSweep, pixel_mm: tuple[float, float] | None) -> dict[str, Any]:
    from sonostream.engine.picture.description import describe_region

    if not pictures:
        return {}
    try:
        return describe_region(pictures, source.config, pixel_mm)
    except UnusableFrameError as problem:
        return {"warning": str(problem)}


def _timing(sweep: Sweep) -> dict[str, float | None]:
    times_s = sweep.times_s()
    if times_s is None or len(times_s) < 2 or not times_s[-1] > times_s[0]:
        return {"duration_s": None, "rate_hz": None}
    duration_s = float(times_s[-1] - times_s[0])
    return {"duration_s": round(duration_s, 3), "rate_hz": round((len(sweep) - 1) / duration_s, 1)}
