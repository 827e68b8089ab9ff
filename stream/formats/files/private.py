"""Files that hold a patient's data: readable by their owner alone, and never written over."""

import itertools
import os
import re
from pathlib import Path
from typing import BinaryIO


def open_private(path: Path) -> BinaryIO:
    """A new file. Raises FileExistsError rather than replace one."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def create_private(folder: Path, stem: str, suffix: str) -> tuple[Path, BinaryIO]:
    """The stem may be any text. It is made safe as a file name, and numbered if it is taken."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    safe = re.sub(r"[^\w-]+", "_", stem).encode()[:200].decode(errors="ignore")
    for number in itertools.count(1):
        path = folder / f"{safe}{f'-{number}' * (number > 1)}{suffix}"
        try:
            return path, open_private(path)
        except FileExistsError:
            continue
    raise AssertionError
