"""A report's files. They take the place of their folder's earlier report, and of nothing else."""

import base64
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sonostream.stream.formats.files.outputs import make_folder, write_files
from sonostream.stream.formats.geometry import markups

PAGE_START = '<!doctype html><html lang="en"><meta charset="utf-8">\n<title>Fetal brain measurements</title>'

_DIGESTS = "sonostream-files"
_PAGE_NAME = re.compile(r"report(-\d+)?\.html")
_OWN_MARKUPS_START = b'{\n "@schema"'  # 3D Slicer indents by four.
_MAX_OWN_BYTES = 32 << 20


def write_report_files(
    folder: Path, files: Mapping[str, bytes], page: Callable[[str], str], inputs: Sequence[Path] = ()
) -> Path:
    """Write the files and report.html, and return its path. Where a name is taken, the new file is numbered.

    files: their contents, by name.
    page: gives the page, which begins with PAGE_START, around the tag by which a later report knows these files.
    inputs: files that stay, even if they were part of the earlier report.
    """
    make_folder(folder)
    earlier = [file for file in earlier_report(folder) if not any(map(file.samefile, inputs))]

    def free(name: str) -> Path:
        stem, _, suffix = name.partition(".")
        numbered = (f"{stem}-{number}.{suffix}" for number in itertools.count(2))
        paths = (folder / own for own in itertools.chain([name], numbered))
        return next(path for path in paths if path in earlier or not os.path.lexists(path))

    contents = {free(name): content for name, content in files.items()}
    digests = " ".join(_digest(content) for content in contents.values())
    names = " ".join(path.name for path in contents)
    report = free("report.html")
    tag = f'<meta name="{_DIGESTS}" content="{digests}" data-names="{names}">'
    contents[report] = page(tag).encode(errors="replace")
    write_files(contents)
    for file in earlier:
        if file not in contents:
            file.unlink(missing_ok=True)
    return report


def earlier_report(folder: Path) -> list[Path]:
    """The pages of the reports in a folder, and those of their files that nobody has changed or renamed since."""
    own = []
    for path in sorted(folder.iterdir()):
        page = _content(path) if _PAGE_NAME.fullmatch(path.name) else b""
        if page[: 2 * len(PAGE_START)].replace(b"\r", b"").startswith(PAGE_START.encode()):
            own += [path, *_files_of(page, folder)]
    return list(dict.fromkeys(own))


def _files_of(page: bytes, folder: Path) -> list[Path]:
    """A page lists its files. One from 0.1.0 does not, but holds each picture, and its markups have a known layout."""
    if listed := re.search(rf'name="{_DIGESTS}" content="([^"]*)" data-names="([^"]*)"'.encode(), page):
        digests = dict(zip(listed[2].decode(errors="replace").split(), listed[1].split(), strict=False))
        named = [file for file in folder.iterdir() if file.name in digests]
        return [file for file in named if _digest(_content(file)).encode() == digests[file.name]]
    pictures = [folder / f"{key}.png" for key in ("head", "cerebellum", "cisterna_magna", "lateral_ventricles")]
    files = [file for file in pictures if b"base64," + base64.b64encode(_content(file)) + b'"' in page]
    calipers = folder / f"calipers{markups.SUFFIX}"
    if _content(calipers).replace(b"\r", b"").startswith(_OWN_MARKUPS_START):
        files.append(calipers)
    return files


def _content(file: Path) -> bytes:
    """A file's content, or none if it cannot be one of a report's."""
    if not file.is_file() or file.is_symlink() or not os.access(file, os.R_OK):
        return b""
    return file.read_bytes() if file.stat().st_size <= _MAX_OWN_BYTES else b""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
