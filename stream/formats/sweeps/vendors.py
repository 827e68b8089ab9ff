"""Files that are known by their content, since scanners give them any name."""

import mmap
from pathlib import Path

from sonostream.engine.errors import SonostreamError

_KRETZ = (
    "GE Kretz volume, whose voxels lie on the probe's own curved grid. Export it from the scanner or 4D View as "
    "a Cartesian volume, or open it in 3D Slicer with the SlicerHeart extension and save it as NRRD"
)
_DICOM_PREAMBLE_BYTES = 128


def is_dicom(path: Path) -> bool:
    """Whether this is a file that begins as DICOM does."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(_DICOM_PREAMBLE_BYTES)
        return file.read(4) == b"DICM"


def refuse_private(path: Path) -> None:
    """Refuse a maker's private volume. Wrapped in DICOM it has a preview picture, which must never be taken for it."""
    if not (path.is_file() and path.stat().st_size):
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[:9] == b"KRETZFILE":
            raise SonostreamError(f"{path} is a {_KRETZ}.")
        if is_dicom(path) and any(content.find(mark) >= 0 for mark in (b"KRETZ_US", b"KRETZFILE")):
            raise SonostreamError(f"{path} wraps a {_KRETZ}. The picture in it is only a preview.")
