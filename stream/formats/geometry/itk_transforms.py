"""ITK's transform files: text (.tfm), HDF5 (.h5) and MATLAB (.mat).

SimpleITK only says what the parameters mean. It is never given a path: on Windows it cannot open one that is not
ASCII, and it writes a cut file to a full disk in silence.
"""

import io
import re
import struct
from typing import NamedTuple

import numpy as np

from sonostream.engine.arrays import Array, Matrix, affine
from sonostream.engine.errors import SonostreamError

TEXT_MAGIC = "#Insight Transform File"
HDF5_MAGIC = b"\x89HDF"

_AFFINE = "AffineTransform_double_3_3"
_TYPE = re.compile(r"(\w+?)_(?:double|float)_(\d)_(\d)")
_MATRIX_KINDS = (
    "AffineTransform",
    "MatrixOffsetTransformBase",
    "Rigid3DTransform",
    "FixedCenterOfRotationAffineTransform",
)
_OTHER_LINEAR_KINDS = (
    "Euler3DTransform",
    "ScaleSkewVersor3DTransform",
    "ScaleVersor3DTransform",
    "Similarity3DTransform",
    "VersorRigid3DTransform",
    "VersorTransform",
)
_MOST_PARAMETERS = 64


class NotATransformError(SonostreamError):
    """A file holds something other than a transform."""


class ItkTransform(NamedTuple):
    """One transform as ITK stores it. type_name: such as AffineTransform_double_3_3."""

    type_name: str
    parameters: Array
    fixed_parameters: Array


def to_matrix(transforms: list[ItkTransform]) -> Matrix:
    """Combine a file's transforms into one matrix, still in LPS and in ITK's direction."""
    kinds = [_kind(transform) for transform in transforms]
    if kinds[:1] == ["CompositeTransform"]:
        transforms = transforms[1:]
    elif len(transforms) > 1:
        raise SonostreamError(f"It holds {len(transforms)} separate transforms. Save one by itself.")
    if not transforms:
        raise ValueError("There is no transform.")
    matrix = np.eye(4)
    for transform in transforms:
        matrix = matrix @ _matrix(transform)
    return matrix


def parse_text(text: str) -> list[ItkTransform]:
    """The transforms of a .tfm file."""
    transforms = []
    for block in re.split(r"(?m)^\s*Transform\s*:", text)[1:]:
        type_name, *lines = block.strip().splitlines()
        fields = {key.strip(): value for key, _, value in (line.partition(":") for line in lines)}
        if type_name.startswith(("CompositeTransform", "IdentityTransform")):
            fields = {"Parameters": "", "FixedParameters": ""}
        parameters = np.array(fields["Parameters"].split(), float)
        transforms.append(
            ItkTransform(type_name.strip(), parameters, np.array(fields["FixedParameters"].split(), float))
        )
    return transforms


def parse_hdf5(content: bytes) -> list[ItkTransform]:
    """The transforms of a .h5 file."""
    import h5py

    def text(dataset: h5py.Dataset) -> str:
        return (dataset[0] if dataset.dtype.kind == "S" else _heap_string(content, dataset.id.get_offset())).decode()

    def numbers(group: h5py.Group, name: str) -> Array:
        # Older versions of ITK misspelt the names.
        dataset = group.get(f"Transform{name}", group.get(f"Tranform{name}"))
        if dataset is None or dataset.dtype.kind != "f" or dataset.size > _MOST_PARAMETERS:
            return np.empty(0)
        return np.array(dataset, float).ravel()

    transforms = []
    with h5py.File(io.BytesIO(content), "r") as file:
        if "TransformGroup" not in file:
            raise NotATransformError("It is an HDF5 file that holds something else.")
        for number in sorted(file["TransformGroup"], key=int):
            group = file["TransformGroup"][number]
            transform = ItkTransform(
                type_name=text(group["TransformType"]),
                parameters=numbers(group, "Parameters"),
                fixed_parameters=numbers(group, "FixedParameters"),
            )
            transforms.append(transform)
    return transforms


def _heap_string(content: bytes, reference_at: int) -> bytes:
    """Read an HDF5 string of variable length. The HDF5 library hangs or crashes on a damaged one.

    A reference gives the length, the heap and the entry's number. The heap and each entry have a 16-byte header.
    """
    length, heap_at, wanted = struct.unpack_from("<IQI", content, reference_at)
    position = heap_at + 16
    while True:
        number, size = struct.unpack_from("<H6xQ", content, position)
        position += 16
        if number == wanted:
            return content[position : position + length]
        position += size + -size % 8


def parse_matlab(content: bytes) -> list[ItkTransform]:
    """The transform of a .mat file, as 3D Slicer and ANTs write it."""
    from scipy.io import loadmat

    if b"CompositeTransform" in content or len(re.findall(rb"_(?:double|float)_\d_\d\0", content)) > 1:
        raise SonostreamError("It holds several transforms. Save it as .h5 or .tfm.")
    variables = loadmat(io.BytesIO(content))
    names = [name for name in variables if _TYPE.fullmatch(name)]
    if not names:
        raise NotATransformError("It is a MATLAB file that holds something else.")
    return [ItkTransform(name, variables[name].ravel(), variables["fixed"].ravel()) for name in names]


def as_text(matrix: Matrix) -> bytes:
    """The content of a .tfm file for a matrix that is already in LPS and in ITK's direction."""
    lines = [
        f"{TEXT_MAGIC} V1.0",
        "#Transform 0",
        f"Transform: {_AFFINE}",
        f"Parameters: {' '.join(map(str, _affine_parameters(matrix).tolist()))}",
        "FixedParameters: 0 0 0",
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def as_hdf5(matrix: Matrix) -> bytes:
    """The content of a .h5 file for a matrix that is already in LPS and in ITK's direction."""
    import h5py

    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        group = file.create_group("TransformGroup/0")
        group.create_dataset("TransformType", data=[_AFFINE], dtype=h5py.string_dtype("ascii"))
        group["TransformParameters"] = _affine_parameters(matrix)
        group["TransformFixedParameters"] = np.zeros(3)
    return content.getvalue()


def _affine_parameters(matrix: Matrix) -> Array:
    return np.concatenate([matrix[:3, :3].ravel(), matrix[:3, 3]])


def _kind(transform: ItkTransform) -> str:
    match = _TYPE.fullmatch(transform.type_name)
    if match is None:
        raise ValueError("The type's name is damaged.")
    if match.group(2, 3) != ("3", "3"):
        raise SonostreamError("It is not a 3-D transform.")
    return match[1]


def _matrix(stored: ItkTransform) -> Matrix:
    import SimpleITK as sitk

    kind = _kind(stored)
    if kind == "IdentityTransform":
        return np.eye(4)
    if kind == "TranslationTransform":
        transform = sitk.TranslationTransform(3)
    elif kind in _MATRIX_KINDS:
        transform = sitk.AffineTransform(3)
    elif kind in _OTHER_LINEAR_KINDS:
        transform = getattr(sitk, kind)()
    else:
        raise SonostreamError("It is not a linear transform, or not of a known kind. Save it as a rigid or affine one.")
    fixed_count = len(stored.fixed_parameters)
    if len(stored.parameters) != len(transform.GetParameters()) or fixed_count > 4:
        raise ValueError("The number of parameters is wrong.")
    if kind != "TranslationTransform":
        # The centre. An Euler transform's fourth number, which older files lack, gives the order of its turns.
        fixed = list(transform.GetFixedParameters())
        if not 3 <= fixed_count <= len(fixed):
            raise ValueError("The centre is missing.")
        fixed[:fixed_count] = stored.fixed_parameters.tolist()
        transform.SetFixedParameters(fixed)
    transform.SetParameters(stored.parameters.tolist())
    origin = np.array(transform.TransformPoint((0, 0, 0)))
    tips = np.array([transform.TransformPoint(unit) for unit in np.eye(3).tolist()])
    return affine(tips - origin, origin)
