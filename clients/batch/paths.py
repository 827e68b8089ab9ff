"""The paths of a batch: its inputs, each input's other files, and each input's outputs."""

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sonostream.engine.bone.spec import ModelSpec
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.text import read_text

_PathOrNone = TypeVar("_PathOrNone", Path, Path | None)
_NAME_FIELD = "{name}"
_FILE_SUFFIX = re.compile(r"(\.(igs|seq))?\.(nii\.gz|[a-z][a-z0-9]{1,4})\Z", re.IGNORECASE)
_MAX_LIST_BYTES = 1 << 30


def absolute(path: Path) -> Path:
    """The path from the root, without any `..`. Links are kept, since their names are the user's."""
    return Path(os.path.normpath(path.absolute()))


def is_plain_name(name: str) -> bool:
    """Whether the name stands for something inside a folder, unlike `..`. Windows ignores final dots and spaces."""
    return bool(name.strip(". "))


def stem(path: Path) -> str:
    """A folder's name, or a file's name without a suffix such as .nii.gz, if that leaves a name."""
    name = absolute(path).name
    if os.path.isdir(path):  # noqa: PTH112  Path.is_dir raises for a name that is too long.
        return name
    shortened = _FILE_SUFFIX.sub("", name)
    return shortened if is_plain_name(shortened) else name


def expand_inputs(arguments: list[Path]) -> list[Path]:
    """The distinct inputs that the arguments name. `@FILE` stands for the paths in that file, one to a line."""
    inputs: list[Path] = []
    for argument in arguments:
        if str(argument).startswith("@") and not argument.exists():
            inputs += _read_list(Path(str(argument).removeprefix("@")))
        else:
            inputs.append(argument)
    return list({absolute(path): path for path in inputs}.values())


def _read_list(path: Path) -> list[Path]:
    try:
        text = read_text(path, _MAX_LIST_BYTES)
        if "\0" in text:
            raise SonostreamError("It is not text.")
    except SonostreamError as error:
        raise SonostreamError(f"Cannot read the list of inputs {path}. {error}") from error
    return [Path(line.strip().strip('"')) for line in text.splitlines() if line.strip()]


def names_many_outputs(output: Path) -> bool:
    """Whether the path is a folder, or a pattern with {name}, rather than one file."""
    return _NAME_FIELD in str(output) or output.is_dir() or not _FILE_SUFFIX.search(output.name)


def output_folder(output: Path | None) -> Path:
    """The folder that holds all of a batch's outputs: the path up to its first {name}, or the current folder."""
    if output is None:
        return Path.cwd()
    return absolute(Path(*itertools.takewhile(lambda part: _NAME_FIELD not in part, output.parts)))


@dataclass(frozen=True)
class InputPaths:
    """Turns the paths in a command's options into those for one input.

    name: in a batch, what this input's outputs are called. Otherwise it is empty.
    folder: the batch's output folder.
    """

    input: Path
    name: str = ""
    folder: Path = Path()

    @property
    def in_batch(self) -> bool:
        return bool(self.name)

    def given(self, path: _PathOrNone) -> _PathOrNone:
        """A file to read, with {name}, {folder} and {input} filled in.

        In a batch, a bare name is first looked for inside the input, if that is a folder.
        """
        if path is None:
            return path
        values = {"name": stem(self.input), "folder": str(self.input.parent), "input": str(self.input)}
        filled = Path(re.sub(r"\{(name|folder|input)\}", lambda match: values[match[1]], str(path)))
        if not self.in_batch:
            return filled
        if len(filled.parts) == 1 and os.path.isfile(self.input / filled):  # noqa: PTH113
            return absolute(self.input / filled)
        return absolute(filled)

    def model(self, name: str) -> str | Path:
        """A shipped bone model's name as it is, or a model's file as `given` finds it, followed by its options."""
        spec = ModelSpec.parse(name)
        if not Path(spec.source).suffix:
            return name
        return Path(f"{self.given(Path(spec.source))}{spec.options}")

    def output(self, path: _PathOrNone, suffix: str) -> _PathOrNone:
        """The main output.

        suffix: the file's, where `path` is only a folder. With none, the output is itself a folder.
        """
        if path is None or not self.in_batch:
            return path
        if _NAME_FIELD in str(path):
            return absolute(Path(str(path).replace(_NAME_FIELD, self.name)))
        if suffix and not names_many_outputs(path):
            return absolute(path)
        return absolute(path / f"{self.name}{suffix}")

    def extra(self, path: Path | None) -> Path | None:
        """A further output. In a batch, `bone.stl` becomes NAME-bone.stl, beside the main output."""
        if path is None or not self.in_batch or _NAME_FIELD in str(path):
            return self.output(path, "")
        if not _FILE_SUFFIX.search(path.name):
            raise SonostreamError(f"In a batch, give {path} as a name such as bone.ply, or {_NAME_FIELD}.ply.")
        folder = path.parent if len(path.parts) > 1 else self.folder
        return absolute(folder / f"{self.name}-{path.name}")
