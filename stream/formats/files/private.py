"""Who may read a patient's data: private files, and outputs that are as private as their source.

These are POSIX permissions. On Windows a new file takes its folder's access list.
"""

import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple

_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_LOOSE_FILES = 4
_MAX_STEM_BYTES = 200
_KEPT_END_BYTES = 80


class _Privacy(NamedTuple):
    """What the outputs of the current task must withhold.

    denied: permission bits that no output has.
    sheltered: a source lies under a folder that only its owner can enter.
    """

    denied: int = 0
    sheltered: bool = False


_ORDINARY = _Privacy()
_privacy = ContextVar("privacy", default=_ORDINARY)


@contextmanager
def private_outputs() -> Iterator[None]:
    """Within the block, every output that this thread writes can be read by its owner alone."""
    with _withholding(_Privacy(denied=_GROUP_AND_OTHERS)):
        yield


@contextmanager
def as_private_as(*sources: Path | None) -> Iterator[None]:
    """Within the block, this thread's outputs are closed to whoever cannot read the source files or folders."""
    denied = 0
    sheltered = False
    for source in sources:
        if source is None or not source.exists():
            continue
        denied |= _denied_by(source)
        if source.is_dir():
            for path in _content(source):
                denied |= _denied_by(path)
        sheltered = sheltered or _is_sheltered(source)
    with _withholding(_Privacy(denied=denied, sheltered=sheltered)):
        yield


def denied_permissions(output: Path) -> int:
    """The permission bits that a new file or folder at this path must not have.

    A source that only its folder protects makes a private output, unless such a folder protects the output too.
    """
    privacy = _privacy.get()
    if privacy.sheltered and not _is_sheltered(output):
        return _GROUP_AND_OTHERS
    return privacy.denied


def open_private(path: Path) -> BinaryIO:
    """Create a file that only its owner can read. Raises FileExistsError rather than replace one."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def safe_stem(text: str) -> str:
    """Turn any text into the stem of a file name. A long one loses its middle, since both ends tell files apart."""
    encoded = re.sub(r"[^\w-]+", "_", text).encode()
    if len(encoded) > _MAX_STEM_BYTES:
        start = encoded[: _MAX_STEM_BYTES - _KEPT_END_BYTES - 1]
        encoded = start + b"_" + encoded[-_KEPT_END_BYTES:]
    return encoded.decode(errors="ignore")


def numbered(stem: str) -> Iterator[str]:
    """The names to try until one is free: the stem itself, then STEM-2, STEM-3 and so on."""
    yield stem
    for number in itertools.count(2):
        yield f"{stem}-{number}"


def free_path(folder: Path, stem: str, suffix: str) -> Path:
    """The first of the `numbered` names that no file in the folder has."""
    paths = (folder / f"{name}{suffix}" for name in numbered(stem))
    return next(path for path in paths if not path.exists())


@contextmanager
def _withholding(more: _Privacy) -> Iterator[None]:
    outer = _privacy.get()
    token = _privacy.set(_Privacy(denied=outer.denied | more.denied, sheltered=outer.sheltered or more.sheltered))
    try:
        yield
    finally:
        _privacy.reset(token)


def _content(folder: Path) -> Iterator[Path]:
    """A folder's visible files. Where it has only a few, as a DICOM export's top does, also the folders below."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = [Path(parent, name) for name in names if not name.startswith(".")]
        yield Path(parent)
        yield from filter(Path.exists, files)
        if len(files) > _LOOSE_FILES:
            folders.clear()


def _denied_by(source: Path) -> int:
    status = source.stat()
    if status.st_mode & stat.S_IROTH:
        return 0
    if status.st_mode & stat.S_IRGRP and status.st_gid == os.getegid():
        return stat.S_IRWXO
    return _GROUP_AND_OTHERS


def _is_sheltered(path: Path) -> bool:
    folders = (folder for folder in path.resolve().parents if folder.exists())
    return any(not folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for folder in folders)
