"""The few ways in which a server changes the disk. Its files are private, and none is ever shortened."""

import os
import shutil
import struct
from collections.abc import Sequence
from io import FileIO
from pathlib import Path

from zlib_ng.zlib_ng import crc32

from sonostream.engine.errors import SonostreamError
from sonostream.stream.parts import Part

_MAGIC = b"SONOSTRM"
_FILE_HEADER = struct.Struct("<8sI")  # The magic, and the count of blocks.
_BLOCK_HEADER = struct.Struct("<QI")  # A block's length, and its CRC-32.
_SEED = 1  # So that a run of zeros is not a valid, empty block.


class DamageError(SonostreamError):
    """A stored file is missing, or does not match its checksum."""


def open_for_writing(path: Path, create: bool = True) -> FileIO:
    """A private, unbuffered file, with whatever it already holds."""
    more_flags = os.O_CREAT if create else 0
    return FileIO(path, "r+", opener=lambda name, flags: os.open(name, flags | more_flags, 0o600))


def write(file: FileIO, content: Part) -> None:
    """Writes all of the content at the file's position."""
    remaining = memoryview(content).cast("B")
    while remaining:
        remaining = remaining[file.write(remaining) :]


def sync(file: FileIO) -> None:
    """Waits until the file is on the disk."""
    os.fsync(file.fileno())


def rename(draft: Path, path: Path) -> None:
    """Puts a draft in a file's place, in one step."""
    draft.replace(path)


def remove(path: Path) -> None:
    """Deletes a file, if it exists. This works even on a full disk."""
    path.unlink(missing_ok=True)


def remove_folder(path: Path) -> None:
    """Deletes a folder and everything in it, as far as it can."""
    shutil.rmtree(path, ignore_errors=True)


def write_blocks(path: Path, blocks: Sequence[Part]) -> None:
    """Writes blocks of bytes, each with a checksum, over the start of a file."""
    with open_for_writing(path) as file:
        write(file, _FILE_HEADER.pack(_MAGIC, len(blocks)))
        for block in blocks:
            write(file, _BLOCK_HEADER.pack(len(block), crc32(block, _SEED)))
            write(file, block)
        sync(file)


def replace_blocks(path: Path, blocks: Sequence[Part]) -> None:
    """As `write_blocks`, but the file is always either the old one or the new one."""
    draft = path.with_name(f"{path.name}.draft")
    try:
        write_blocks(draft, blocks)
        rename(draft, path)
    finally:
        remove(draft)


def read_blocks(path: Path, count: int) -> list[bytes]:
    """The blocks that `write_blocks` wrote, of which there must be this many."""
    blocks = []
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if file.read(_FILE_HEADER.size) != _FILE_HEADER.pack(_MAGIC, count):
                raise DamageError(f"{path} is damaged: its header is wrong.")
            for _ in range(count):
                length, checksum = _BLOCK_HEADER.unpack(file.read(_BLOCK_HEADER.size))
                blocks.append(file.read(min(length, size)))
                if len(blocks[-1]) != length or crc32(blocks[-1], _SEED) != checksum:
                    raise DamageError(f"{path} is damaged: its checksum is wrong.")
    except struct.error as error:
        raise DamageError(f"{path} is damaged: it is cut off.") from error
    except OSError as error:
        raise DamageError(f"{path} cannot be read: {error.strerror}.") from error
    return blocks


def cause(error: BaseException) -> str:
    """Why a write failed, as a clause for the user."""
    if isinstance(error, OSError):
        return error.strerror or str(error)
    if isinstance(error, SonostreamError):
        return str(error).removesuffix(".")
    return f"Internal error: {error!r}"
