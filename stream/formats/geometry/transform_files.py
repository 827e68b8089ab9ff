"""A rigid `ct_to_reference` in a file.

ITK's files, which 3D Slicer reads, are LPS and hold the resampling direction: reference to CT.
"""

import json
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from sonostream.engine.arrays import Matrix, rigid_only
from sonostream.engine.config import Rows
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.outputs import check_output, replacing
from sonostream.stream.formats.volumes.images import LPS_TO_RAS

SUFFIXES = (".tfm", ".h5")


def write_transform(path: str | Path, ct_to_reference: Matrix | Rows) -> None:
    """In Slicer, apply the loaded transform to the CT."""
    path = Path(path)
    suffix = check_output(path, SUFFIXES)
    stored = LPS_TO_RAS @ np.linalg.inv(ct_to_reference) @ LPS_TO_RAS
    with replacing(path, suffix) as draft:
        sitk.WriteTransform(sitk.AffineTransform(stored[:3, :3].ravel().tolist(), stored[:3, 3].tolist()), str(draft))


def read_transform(path: Path) -> Matrix:
    """An ITK file, the JSON of `sonostream register`, or 16 RAS numbers, row by row."""
    content = path.read_bytes()
    try:
        if path.suffix.lower() in SUFFIXES or content.startswith(b"#Insight"):
            stored = sitk.ReadTransform(str(path))
            if not stored.IsLinear():
                raise ValueError
            origin, *tips = (np.array(stored.TransformPoint(point)) for point in np.eye(4, 3, -1).tolist())
            matrix = np.vstack([np.column_stack([*(tip - origin for tip in tips), origin]), [0, 0, 0, 1]])
            matrix = LPS_TO_RAS @ np.linalg.inv(matrix) @ LPS_TO_RAS
        elif path.suffix.lower() == ".json":
            matrix = np.array(json.loads(content)["ct_to_reference"], float).reshape(4, 4)
        else:
            matrix = np.array(content.decode("utf-8-sig").replace(",", " ").split(), float).reshape(4, 4)
    except (RuntimeError, ValueError, KeyError, TypeError) as error:
        raise SonostreamError(f"{path} is not a linear ITK transform, a registration's JSON or 16 numbers.") from error
    return rigid_only(matrix, str(path))
