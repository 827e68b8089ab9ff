"""Output files appear whole or not at all."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sonostream.engine.errors import OutputError, SonostreamError


def check_output(path: Path, suffixes: Sequence[str]) -> str:
    """Fail before the work, not after it. Returns the path's suffix in lower case."""
    suffix = next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise SonostreamError(f"Cannot write {path}: the name must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise OutputError(f"Cannot write {path}: it is a folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise OutputError(f"Cannot write {path}: the folder is read-only.")
    return suffix


@contextmanager
def replacing(path: Path, suffix: str = "") -> Iterator[Path]:
    """Yields a path with this suffix, whose file takes the place of `path` if the block succeeds."""
    with TemporaryDirectory(prefix=".sonostream-", dir=path.parent) as folder:
        draft = Path(folder, f"draft{suffix}")
        yield draft
        draft.replace(path)


def keep_inputs(output: Path, *inputs: Path | None) -> None:
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise SonostreamError(f"{output} is an input. Give the output another name.")
