"""Where each input's other files are, and where its outputs go."""

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.text import read_text

_Optional = TypeVar("_Optional", Path, Path | None)
_NAME = "{name}"
_FILE = re.compile(r"(\.(igs|seq))?\.(nii\.gz|[a-z][a-z0-9]{1,4})$", re.IGNORECASE)


def absolute(path: Path) -> Path:
    """Links are kept, since their names are the user's."""
    return Path(os.path.normpath(path.absolute()))


def stem(path: Path) -> str:
    name = absolute(path).name
    return name if path.is_dir() else _FILE.sub("", name) or name


def listed(arguments: list[Path]) -> list[Path]:
    """`@FILE` stands for the paths in it, one to a line. An input given twice counts once."""
    inputs: list[Path] = []
    for argument in arguments:
        if str(argument).startswith("@") and not argument.exists():
            lines = read_text(Path(str(argument)[1:]), 1 << 30).splitlines()
            inputs += [Path(line.strip().strip('"')) for line in lines if line.strip()]
        else:
            inputs.append(argument)
    return list({absolute(path): path for path in inputs}.values())


def is_for_many(output: Path) -> bool:
    return _NAME in str(output) or output.is_dir() or not _FILE.search(output.name)


def home_of(output: Path | None) -> Path:
    """The folder of a batch's outputs."""
    return absolute(Path(*itertools.takewhile(lambda part: _NAME not in part, output.parts if output else ())))


@dataclass(frozen=True)
class Place:
    """name: in a batch, what this input's outputs are called. home: the batch's folder."""

    input: Path
    name: str = ""
    home: Path = Path()

    @property
    def in_batch(self) -> bool:
        return bool(self.name)

    def given(self, path: _Optional) -> _Optional:
        """A file to read. In a batch, a bare name is first looked for inside the input's own folder."""
        if path is None:
            return path
        parts = {"name": stem(self.input), "folder": str(self.input.parent), "input": str(self.input)}
        filled = Path(re.sub(r"\{(name|folder|input)\}", lambda match: parts[match[1]], str(path)))
        if not self.in_batch:
            return filled
        return absolute(self.input / filled if len(filled.parts) == 1 and (self.input / filled).is_file() else filled)

    def model(self, name: str) -> str | Path:
        return self.given(Path(name)) if Path(name).suffix else name

    def output(self, path: _Optional, suffix: str) -> _Optional:
        """The main output. suffix: for when `path` is only a folder."""
        if path is None or not self.in_batch:
            return path
        if _NAME in str(path):
            return absolute(Path(str(path).replace(_NAME, self.name)))
        return absolute(path / f"{self.name}{suffix}" if not suffix or is_for_many(path) else path)

    def extra(self, path: Path | None) -> Path | None:
        """A further output. In a batch, `bone.stl` becomes NAME-bone.stl, beside the main one."""
        if path is None or not self.in_batch or _NAME in str(path):
            return self.output(path, "")
        if not _FILE.search(path.name):
            raise SonostreamError(f"In a batch, give {path} as a name such as bone.ply, or {_NAME}.ply.")
        return absolute((path.parent if len(path.parts) > 1 else self.home) / f"{self.name}-{path.name}")
