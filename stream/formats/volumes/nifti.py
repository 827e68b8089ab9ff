"""NIfTI-1 and NIfTI-2 files, whose positions are RAS. nibabel reads and writes the header."""

import gzip
import itertools
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import nibabel
import numpy as np

from sonostream.engine.arrays import LPS_TO_RAS, Array, Matrix, transform_points
from sonostream.engine.errors import SonostreamError
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.files.parsing import CUT_OFF
from sonostream.stream.formats.volumes.stored import NOT_A_VOLUME, Segment, StoredImage
from sonostream.stream.formats.volumes.voxel_data import GZIP, VoxelData, is_gzip, write_voxels

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # By the spatial bits of xyzt_units: metres and microns.
_AGREEMENT_MM = 0.5
_SQUARE = 1e-4
_MAX_HEADER_BYTES = 1 << 20
_NO_EXTENSIONS = bytes(4)
_LABEL_ENTRY = re.compile(rb'<Label\s[^>]*?Key="(\d+)"[^>]*>\s*(?:<!\[CDATA\[)?([^<\]]+)')


def read_nifti(path: Path, may_be_flat: bool = False) -> StoredImage:
    """Read a .nii or .nii.gz file, or the .hdr of a pair. may_be_flat: take a 2-D image for one slice."""
    with _opened(path) as file:
        header = _header(file.read(nibabel.Nifti2Header.sizeof_hdr))
        file.seek(0)
        before_voxels = file.read(min(max(int(header["vox_offset"]), 0), _MAX_HEADER_BYTES))
    voxels = _scaled(_voxel_data(path, header, may_be_flat).read(), header)
    matrix, ambiguity = _position(header, voxels.shape[:0:-1])
    entries = _LABEL_ENTRY.findall(before_voxels)  # A label table in an extension, as TotalSegmentator writes.
    segments = [Segment(name.decode(errors="replace").strip(), int(label)) for label, name in entries if int(label)]
    is_sized = bool((header["pixdim"][1:4] != 0).all())
    return StoredImage(list(voxels), matrix, segments, is_sized=is_sized, ambiguity=ambiguity)


def count_slices(path: Path) -> int:
    """How many 2-D pictures a file holds, by its header alone."""
    with _opened(path) as file:
        header = _header(file.read(nibabel.Nifti2Header.sizeof_hdr))
    return math.prod(int(size) for size in header.get_data_shape()[2:])


def write_nifti(file: BinaryIO, volume: Volume, compress: bool) -> None:
    """Write a volume as NIfTI-1. A sheared grid has only an sform, since a qform cannot hold it."""
    header = nibabel.Nifti1Header(endianness="<")
    header.set_data_shape(volume.voxels.shape[::-1])
    header.set_data_dtype(volume.voxels.dtype.newbyteorder("<"))
    header.set_xyzt_units("mm")
    header.set_slope_inter(1, 0)
    header.set_sform(volume.voxel_to_reference, "scanner")
    is_sheared = _shear(volume.voxel_to_reference) > _SQUARE
    header.set_qform(volume.voxel_to_reference, "unknown" if is_sheared else "scanner")
    header.set_data_offset(header.single_vox_offset)
    write_voxels(file, volume.voxels, GZIP if compress else None, header.binaryblock + _NO_EXTENSIONS)


@contextmanager
def _opened(path: Path) -> Iterator[gzip.GzipFile | BinaryIO]:
    """The file's bytes, unpacked. Reading past the end of a compressed one is an error that says so."""
    with gzip.open(path) if is_gzip(path) else path.open("rb") as file:
        try:
            yield file
        except EOFError:
            raise SonostreamError(CUT_OFF) from None


def _header(start: bytes) -> Any:
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(start):
            return kind(start[: kind.sizeof_hdr], check=False)
    if len(start) < nibabel.Nifti1Header.sizeof_hdr:
        raise SonostreamError(CUT_OFF)
    raise SonostreamError("It has no NIfTI header.")


def _voxel_data(path: Path, header: Any, may_be_flat: bool) -> VoxelData:
    sizes = [int(size) for size in header.get_data_shape()]
    if len(sizes) == 2 and may_be_flat:
        sizes.append(1)
    dtype = header.get_data_dtype()
    if len(sizes) < 3 or math.prod(sizes[4:]) != 1 or dtype.kind not in "iuf":
        raise SonostreamError(NOT_A_VOLUME)
    skip = int(header["vox_offset"])
    if header["magic"] == header.pair_magic:
        path = path.with_suffix(".img")
    else:
        skip = max(skip, header.single_vox_offset)
    shape = (math.prod(sizes[3:]), *sizes[2::-1])
    return VoxelData(path, 0, shape, dtype, "deflate" if is_gzip(path) else "raw", skip)


def _scaled(voxels: Array, header: Any) -> Array:
    """Apply the header's slope and intercept, in place where 16 bits can hold the result."""
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope == 1 and intercept == 0):
        return voxels
    if slope == 1 and intercept % 1 == 0 and voxels.dtype in (np.int16, np.uint16):
        extremes = [intercept, voxels.max(), int(voxels.min()) + intercept, int(voxels.max()) + intercept]
        if max(map(abs, extremes)) <= np.iinfo(np.int16).max:
            voxels = voxels.view(np.int16)
            voxels += int(intercept)
            return voxels
    voxels = voxels.astype(np.float32, copy=False)
    voxels *= slope
    voxels += intercept
    return voxels


def _position(header: Any, size: tuple[int, ...]) -> tuple[Matrix, str]:
    """The matrix from voxels to RAS millimetres, and what is doubtful about it. size: along x, y and z."""
    scale = _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    to_mm = np.diag([scale, scale, scale, 1.0])
    header = header.copy()
    spacing = np.abs(header["pixdim"][1:4])
    spacing[spacing == 0] = 1
    header["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *spacing]
    if header["sform_code"] <= 0 and header["qform_code"] <= 0:
        return to_mm @ LPS_TO_RAS @ np.diag([*spacing, 1.0]), ""  # As ITK and 3D Slicer place it.
    if header["sform_code"] <= 0:
        return to_mm @ header.get_qform(), ""
    sform = to_mm @ header.get_sform()
    if header["qform_code"] <= 0:
        return sform, ""
    qform = to_mm @ header.get_qform()
    corners = np.array(list(itertools.product(*((0, count - 1) for count in size))))
    apart_mm = np.linalg.norm(transform_points(sform, corners) - transform_points(qform, corners), axis=1)
    # A qform cannot hold the shear of a tilted gantry, so it may stray from the first voxel on by as much.
    from_first_mm = np.linalg.norm(corners @ sform[:3, :3].T, axis=1)
    if apart_mm[0] <= _AGREEMENT_MM and apart_mm.max() <= _AGREEMENT_MM + 1.5 * _shear(sform) * from_first_mm.max():
        return sform, ""
    return sform, (
        f"Its header gives two positions, the sform and the qform, which disagree by up to {apart_mm.max():.3g} mm, "
        "and programs differ in which they use. Save it as NRRD from a program that shows it in the right place, "
        "or set the wrong one's code to 0."
    )


def _shear(matrix: Matrix) -> float:
    """The largest cosine between two of the axes."""
    axes = matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0)
    return float(np.abs(axes.T @ axes - np.eye(3)).max())
