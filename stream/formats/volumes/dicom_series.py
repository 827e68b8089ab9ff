"""Finding the one stack of slices that a DICOM file or folder stands for."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.parsing import parsing
from sonostream.stream.formats.volumes.dicom_slices import Slice, looks_like_dicom, may_belong_to, read_slices
from sonostream.stream.formats.volumes.stored import UnknownTypeError

_MOST_SCOUTS = 4
_PARALLEL = 5e-4
_MOST_LISTED = 12


def dicom_files(folder: Path) -> Iterator[Path]:
    """Every DICOM file in a folder and the folders below it, but for hidden ones."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = Path(parent, name)
            if not name.startswith(".") and looks_like_dicom(path):
                yield path


def find_stack(path: Path) -> list[Slice]:
    """The parallel slices of a folder, a DICOMDIR, a multi-frame file, or the series that one slice belongs to."""
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        folder = path if path.is_dir() else path.parent
        return _only_stack(_read_all(dicom_files(folder)), folder)
    slices = read_slices(path)
    if not slices:
        raise SonostreamError(
            "It holds no grey slices with positions. It may be a picture, a cine loop, a report or an RT structure "
            "set. Give a CT series, an enhanced multi-frame file or a DICOM SEG."
        )
    given = slices[0]
    if given.file.frame_count > 1 or given.file.segment_names:
        return _only_stack(slices, path.parent)
    beside = sorted(file for file in path.parent.iterdir() if not file.name.startswith("."))
    related = (file for file in beside if looks_like_dicom(file) and may_belong_to(file, given.file.series))
    stack = [one for one in _read_all(related) if _is_same_stack(one, given)]
    if len(stack) < 2:
        raise SonostreamError("It is a single slice, and no more of its series lie beside it.")
    return stack


def _read_all(paths: Iterable[Path]) -> list[Slice]:
    slices = []
    for path in paths:
        with parsing("file", path):
            slices += read_slices(path)
    return slices


def _is_same_stack(one: Slice, other: Slice) -> bool:
    if one.file is not other.file:
        if one.file.series != other.file.series or one.file.is_localiser != other.file.is_localiser:
            return False
        if one.file.segment_names or other.file.segment_names:
            return False  # Each segmentation numbers its segments for itself.
    return bool(np.abs(one.placement.directions - other.placement.directions).max() <= _PARALLEL)


def _only_stack(slices: list[Slice], folder: Path) -> list[Slice]:
    """Set localisers and scouts aside, and refuse to choose among what remains."""
    if not slices:
        raise UnknownTypeError("It holds no DICOM slices with positions.")
    stacks: list[list[Slice]] = []
    for one in slices:
        stack = next((stack for stack in reversed(stacks) if _is_same_stack(one, stack[0])), None)
        if stack is None:
            stacks.append([one])
        else:
            stack.append(one)
    stacks = [stack for stack in stacks if not stack[0].file.is_localiser] or stacks
    large = [stack for stack in stacks if len(stack) > _MOST_SCOUTS]
    if large:
        stacks = large
    elif len(stacks) > 1 and len({stack[0].file.series for stack in stacks}) == 1:
        raise SonostreamError("Its slices are not parallel. Export it as a Cartesian volume.")
    if len(stacks) == 1:
        return stacks[0]
    if all(stack[0].file is stacks[0][0].file for stack in stacks):
        raise SonostreamError(f"It holds {len(stacks)} stacks of slices, at different angles. Export one of them.")
    if all(len(stack) == 1 for stack in stacks):
        raise SonostreamError(
            f"Each of its {len(stacks)} slices is a series of its own, as some anonymisers leave them. "
            "Export it again, with one SeriesInstanceUID for all."
        )
    lines = [f"It holds {len(stacks)} DICOM series. Give one file of the series that you mean:"]
    for stack in stacks[:_MOST_LISTED]:
        first = stack[0]
        rows, columns = first.placement.shape
        size = f"{len(stack)} slices of {columns} x {rows}"
        lines.append(f"  {first.file.description}, {size}: {first.file.path.relative_to(folder)}")
    raise SonostreamError("\n".join(lines))
