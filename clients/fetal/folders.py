"""The separate scans in a folder. They may be of different fetuses, so they are never pooled unasked."""

import os
from pathlib import Path

from sonostream.clients.fetal.report_files import earlier_report
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.sweeps import opening
from sonostream.stream.formats.sweeps.picture_folder import file_names
from sonostream.stream.formats.sweeps.vendors import is_dicom
from sonostream.stream.formats.volumes.images import READ_SUFFIXES, volume_files

_SUFFIXES = (*opening.SUFFIXES, *READ_SUFFIXES)


def scans_in(path: Path, skipped: Path | None = None) -> list[Path]:
    """The scans that a path stands for, with those in its subfolders. A folder that holds one volume is that scan.

    skipped: a folder of outputs, which may lie among the inputs.
    """
    if not os.path.isdir(path):  # noqa: PTH112  Path.is_dir raises for a name that is too long.
        return [path]
    if scans := _scans_within(path, skipped):
        return scans
    return [path]  # The reader will say what it lacks.


def _scans_within(folder: Path, skipped: Path | None) -> list[Path]:
    entries = [folder / name for name in file_names(folder) if name.upper() != "DICOMDIR"]
    reported = set(earlier_report(folder))
    files = [path for path in entries if path.is_file() and path not in reported and _is_scan(path)]
    if files and _is_slice(files[len(files) // 2]):
        return [folder]
    deeper = []
    for inner in entries:
        is_output = skipped is not None and inner.resolve() == skipped.resolve()
        if inner.is_dir() and not inner.is_symlink() and not is_output:
            deeper += _scans_within(inner, skipped)
    if len(files) == 1 and files == volume_files(folder) and not deeper:
        return [folder]
    return files + deeper


def _is_scan(file: Path) -> bool:
    return file.name.lower().endswith(_SUFFIXES) or (os.access(file, os.R_OK) and is_dicom(file))


def _is_slice(file: Path) -> bool:
    """Whether a file is one slice of a DICOM volume."""
    if not (os.access(file, os.R_OK) and is_dicom(file)):
        return False
    from sonostream.stream.formats.sweeps.dicom import DicomCine, is_frame

    try:
        return not is_frame(file) and len(DicomCine(file)) == 1
    except SonostreamError:
        return False  # Its own row of the batch will name the cause.
