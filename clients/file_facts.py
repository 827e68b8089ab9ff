"""What any file holds, for `sonostream info`."""

from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from sonostream.clients import sweep_facts
from sonostream.clients.sources import Reading
from sonostream.engine.errors import SonostreamError
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.stream.formats.configurations import config_file
from sonostream.stream.formats.poses import table
from sonostream.stream.formats.sweeps import opening
from sonostream.stream.formats.sweeps.vendors import is_dicom, refuse_private

Facts = dict[str, Any]
_ITK_TRANSFORM_START = b"#Insight Transform"


def facts_of(path: Path, reading: Reading) -> Facts:
    """A file's or a folder's facts, by name. `missing` lists what stops it from being used."""
    if not path.exists():
        raise SonostreamError(f"There is no file {path}.")
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in config_file.SUFFIXES:
        return _configuration(path)
    if suffix in table.SUFFIXES and not _is_itk_transform(path) and not is_dicom(path):
        return _table(table.PoseTable(path, reading.pose_options))
    if suffix == ".onnx":
        return _bone_model(path)
    if suffix == ".npz":
        return _archive(path)
    if reading.poses or not opening.holds_volumes(path):
        return sweep_facts.describe(path, reading)
    return _volume_or_geometry(path)


def _volume_or_geometry(path: Path) -> Facts:
    from sonostream.stream.formats.geometry.transform_files import NotATransformError
    from sonostream.stream.formats.volumes import facts

    is_known = path.is_dir() or path.name.lower().endswith(facts.SUFFIXES)
    if not (is_known or is_dicom(path) or _is_itk_transform(path)):
        refuse_private(path)
        raise _unknown_type(path)
    try:
        return facts.describe(path)
    except NotATransformError:
        raise _unknown_type(path) from None


def _unknown_type(path: Path) -> SonostreamError:
    from sonostream.stream.formats.geometry import meshes
    from sonostream.stream.formats.volumes import images

    kinds = [
        f"sweeps: {opening.WHAT_IS_READ}",
        f"poses: a table as text ({', '.join(table.SUFFIXES)})",
        f"configurations: {', '.join(config_file.SUFFIXES)}",
        f"volumes and segmentations: DICOM, {', '.join(images.READ_SUFFIXES)}",
        f"meshes: {', '.join(meshes.SUFFIXES)}",
        "registrations and markups, as 3D Slicer saves them",
        "models and labels: .onnx, .npz",
    ]
    return SonostreamError("\n  ".join([f"Cannot read {path}: it is of no kind that is read. These are:", *kinds]))


def _is_itk_transform(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_ITK_TRANSFORM_START)) == _ITK_TRANSFORM_START


def _table(poses: table.PoseTable) -> Facts:
    positions = poses.matrices[[status == "OK" for status in poses.statuses], :3, 3]
    pairings = []
    if poses.files:
        pairings.append("file")
    if poses.times is not None:
        pairings.append("time")
    return {
        "kind": "pose table",
        "rows": len(poses),
        "form": poses.form,
        "tools": ", ".join(poses.tools),
        "statuses": dict(Counter(poses.statuses)),
        "first_position_mm": dict(zip("RAS", positions[0].round(3).tolist(), strict=True)),
        "travel_mm": np.ptp(positions, axis=0).round(1).tolist(),
        "pairs_by": ", ".join([*pairings, "order"]),
        "warning": poses.note,
    }


def _configuration(path: Path) -> Facts:
    config = config_file.read_config(path)
    graph = TransformGraph(config)
    pixel_mm = graph.pixel_mm({})
    facts = {
        "kind": "configuration",
        **msgspec.to_builtins(config),
        "transforms": ", ".join(config.transforms),
        "spacing_mm": config.spacing_mm,
        "pixel_mm": [round(size, 4) for size in pixel_mm] if pixel_mm else None,
        "missing": [],
    }
    if config.depths:
        facts["depths"] = ", ".join(f"{depth.depth_mm:g} mm" for depth in config.depths)
    if not graph.is_calibrated:
        facts["missing"] = [f"The calibration, {config.image_frame}ToProbe, unless frames carry it."]
    return facts


def _bone_model(path: Path) -> Facts:
    from sonostream.engine.bone.models import load_model

    return {"kind": "bone model", "sha256": load_model(path).digest}


def _archive(path: Path) -> Facts:
    """A NumPy archive holds either bone labels or a fetal model."""
    from sonostream.engine.fetal.model import load_fetal_model
    from sonostream.stream.formats.sweeps.labels import read_rows

    try:
        rows, _ = read_rows(path)
    except SonostreamError:
        return {"kind": "fetal model", "note": load_fetal_model(path).provenance}
    return {"kind": "bone labels", "frames": len(rows)}
