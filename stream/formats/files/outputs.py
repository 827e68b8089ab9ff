"""Output files, which appear whole or not at all.

Write through Python's own files. Libraries that open a path in C can pass over a full disk in silence.
"""

import os
import secrets
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sonostream.engine.errors import OutputError, SonostreamError
from sonostream.stream.formats.files.private import denied_permissions


def check_output(path: Path, suffixes: Sequence[str]) -> str:
    """Check, before any work is done, that an output can be written, and make its folder.

    Returns whichever of the lower-case suffixes the name ends in.
    """
    suffix = next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise SonostreamError(f"Cannot write {path}: the name must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise OutputError(f"Cannot write {path}: it is a folder.")
    make_folder(path.parent)
    if not os.access(path.parent, os.W_OK):
        raise OutputError(f"Cannot write {path}: the folder is read-only.")
    return suffix


def make_folder(folder: Path) -> None:
    """Make a folder for outputs, as private as they are, unless it exists."""
    with explained(folder):
        folder.mkdir(0o777 & ~denied_permissions(folder), parents=True, exist_ok=True)


def keep_inputs(output: Path, *inputs: Path | None) -> None:
    """Refuse an output that is one of the inputs, under any name."""
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise SonostreamError(f"{output} is an input. Give the output another name.")


@contextmanager
def replacing(path: Path, suffix: str = "") -> Iterator[Path]:
    """Yield an empty draft, whose name ends in `suffix`, which takes the place of `path` if the block succeeds.

    The draft lies beside `path`, so that it has that folder's access list on Windows. It is never more open than
    the file that it replaces. An OSError, such as a full disk, becomes an OutputError, and the old file stays.
    """
    draft = path.with_name(f".sonostream-{secrets.token_hex(8)}{suffix}")
    with explained(path):
        mode = 0o666 & ~denied_permissions(path)
        if path.exists():
            mode &= path.stat().st_mode | stat.S_IRWXU
        draft.touch(mode, exist_ok=False)
        try:
            yield draft
            _flush(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write files that belong together. No old file is replaced until every new one is on the disk."""
    with ExitStack() as drafts:
        for path, content in contents.items():
            draft = drafts.enter_context(replacing(path))
            draft.write_bytes(content)
            _flush(draft)


def _flush(path: Path) -> None:
    """Wait until the file is on the disk. A network drive reports that it is full only now."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into an OutputError that names this output."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error
