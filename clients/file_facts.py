"""What a file holds, for `sonostream info`."""

from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from sonostream.clients.sources import Reading, Source
from sonostream.engine.errors import SonostreamError
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.stream.formats.configurations import config_file
from sonostream.stream.formats.geometry import meshes
from sonostream.stream.formats.poses import table
from sonostream.stream.formats.poses.posed_sweep import PosedSweep
from sonostream.stream.formats.sequences.reader import SequenceFile
from sonostream.stream.formats.sweeps import opening as sweeps

Facts = dict[str, Any]
_ENOUGH_FRAMES = 30


def facts_of(path: Path, reading: Reading) -> Facts:
    """`missing` lists what stops a sweep from being reconstructed."""
    if not path.exists():
        raise SonostreamError(f"There is no file {path}.")
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in config_file.SUFFIXES:
        return _configuration(path)
    if suffix in table.SUFFIXES:
        return _table(table.PoseTable(path, reading.pose_options))
    if suffix in meshes.SUFFIXES:
        return _mesh(path)
    if suffix in (".tfm", ".h5", ".onnx", ".npz", ".json"):
        return _own_file(path, suffix)
    return _volume(path) if sweeps.holds_volumes(path) else _sweep(path, reading)


def _sweep(path: Path, reading: Reading) -> Facts:
    from sonostream.engine.inspection import Inspection

    source = Source(path, reading)
    sweep, inspection, layout = source.sweep, Inspection(source.config), {}
    if isinstance(sweep, SequenceFile) and not sweep.has_images:
        tools = Counter(name for pose in sweep.poses() for name in pose.transforms)
        missing = ["It holds no images. Give it to their sweep as --poses."]
        return {"kind": "PLUS sequence of poses", "poses": dict(tools), "missing": missing}
    for frame in sweep:
        rows, columns, *channels = frame.pixels.shape
        layout = {"size_px": [columns, rows], "pixels": f"{frame.pixels.dtype.name} {'colour' if channels else 'grey'}"}
        inspection.add(frame)
        if max(inspection.fates["usable"], inspection.fates["missing_transform"]) >= _ENOUGH_FRAMES:
            break
    report, times_s = inspection.report(), sweep.times_s()
    ready, timed = bool(inspection.fates["usable"]), times_s is not None and times_s[-1] > times_s[0]
    duration_s = float(times_s[-1] - times_s[0]) if timed and times_s is not None else None
    return {
        "kind": sweep.kind,
        "frames": len(sweep),
        **layout,
        "duration_s": duration_s and round(duration_s, 3),
        "rate_hz": duration_s and round((len(sweep) - 1) / duration_s, 1),
        "pixel_mm": report["pixel_mm"] or source.config.pixel_mm,
        "region_px": (clip := source.config.clip_px) and dict(zip(("x", "y", "width", "height"), clip, strict=True)),
        "transforms": ", ".join(report["tools"]),
        "paired_by": sweep.pairing if isinstance(sweep, PosedSweep) else None,
        "chain": report["chain"],
        "warning": sweep.warning,
        "ready": ready,
        "missing": [] if ready else report["problems"],
    }


def _volume(path: Path) -> Facts:
    from sonostream.stream.formats.sweeps.vendors import refuse_private
    from sonostream.stream.formats.volumes.images import read_image
    from sonostream.stream.formats.volumes.scans import stated_size, volume_files

    if path.is_dir() and (files := volume_files(path)):
        return {"kind": "folder of files", "files": len(files), "first": files[0].name}
    refuse_private(path)
    image = read_image(path)
    size_mm = stated_size(image)
    return {
        "kind": "volume" if image.GetDimension() == 3 else "series of volumes",
        "size": image.GetSize(),
        "voxels": image.GetPixelIDTypeAsString(),
        "voxel_mm": [round(size, 4) for size in size_mm or image.GetSpacing()[:3]],
        "missing": [] if size_mm else ["A believable voxel size. To detect in it, give --voxel-mm."],
    }


def _mesh(path: Path) -> Facts:
    mesh = meshes.read_mesh(path)
    return {
        "kind": "mesh" if len(mesh.faces) else "point cloud",
        "points": len(mesh.vertices),
        "faces": len(mesh.faces),
        "size_mm": np.ptp(mesh.vertices, axis=0).round(1).tolist(),
        "centre_ras_mm": dict(zip("RAS", mesh.vertices.mean(axis=0).round(1).tolist(), strict=True)),
    }


def _table(poses: table.PoseTable) -> Facts:
    positions = poses.matrices[[status == "OK" for status in poses.statuses], :3, 3]
    return {
        "kind": "pose table",
        "rows": len(poses),
        "form": poses.form,
        "statuses": dict(Counter(poses.statuses)),
        "travel_mm": np.ptp(positions, axis=0).round(1).tolist(),
        "pairs_by": ", ".join(["file"] * bool(poses.files) + ["time"] * (poses.times is not None) + ["order"]),
    }


def _configuration(path: Path) -> Facts:
    config = config_file.read_config(path)
    pixel_mm = TransformGraph(config).pixel_mm({})
    calibrated = any(config.image_frame in name for name in config.transforms)
    return {
        "kind": "configuration",
        **msgspec.to_builtins(config),
        "transforms": ", ".join(config.transforms),
        "spacing_mm": config.spacing_mm,
        "pixel_mm": pixel_mm and [round(size, 4) for size in pixel_mm],
        "missing": [] if calibrated else [f"The calibration, {config.image_frame}ToProbe, unless frames carry it."],
    }


def _own_file(path: Path, suffix: str) -> Facts:
    if suffix == ".onnx":
        from sonostream.engine.bone.models import load_model

        return {"kind": "bone model", "sha256": load_model(path).digest}
    if suffix == ".npz":
        from sonostream.engine.fetal.model import load_fetal_model
        from sonostream.stream.formats.sweeps.labels import read_rows

        try:
            return {"kind": "bone labels", "frames": len(read_rows(path)[0])}
        except SonostreamError:
            return {"kind": "fetal model", "note": load_fetal_model(path).provenance}
    if path.name.lower().endswith(".mrk.json"):
        from sonostream.stream.formats.geometry.markups import read_markups

        sizes = {key: round(boxes[0].size, 1) for key, boxes in read_markups([path]).items()}
        return {"kind": "markups", "lengths_mm": sizes}
    from sonostream.stream.formats.geometry.transform_files import read_transform

    return {"kind": "transform", "ct_to_reference": dict(enumerate(read_transform(path).round(5).tolist()))}
