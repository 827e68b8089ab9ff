"""Files that are known by their content, since scanners give them any name."""

import mmap
from pathlib import Path

from sonostream.engine.errors import SonostreamError

_KRETZ = (
    "GE Kretz volume, whose voxels lie on the probe's own curved grid. Export it from the scanner or 4D View as "
    "a Cartesian volume, or open it in 3D Slicer with the SlicerHeart extension and save it as NRRD"
)


def is_dicom(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def refuse_private(path: Path) -> None:
    """Such a DICOM file also holds a preview picture, which must never be taken for the volume."""
    if not (path.is_file() and path.stat().st_size):
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[:9] == b"KRETZFILE":
            raise SonostreamError(f"{path} is a {_KRETZ}.")
        if is_dicom(path) and max(content.find(b"KRETZ_US"), content.find(b"KRETZFILE")) >= 0:
            raise SonostreamError(f"{path} wraps a {_KRETZ}. The picture in it is only a preview.")
