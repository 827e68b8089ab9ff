"""The text at the start of a MetaImage or NRRD file, as named fields."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from sonostream.engine.errors import SonostreamError

MAX_HEADER_BYTES = 512 << 20
_MAX_LINE_BYTES = 16 << 20  # 3D Slicer puts every frame's time on one line.
_MAX_GENERAL_FIELDS = 10_000
_FRAME_FIELD = re.compile(rb"Seq_Frame(?P<index>\d{1,20})_(?P<name>[^\s=:]+)\s*:?=(?P<value>.*)", re.DOTALL)
_GENERAL_FIELD = re.compile(r"(?P<name>[^=:]+)(?::=|:|=)(?P<value>.*)")


@dataclass(frozen=True)
class HeaderFields:
    """A header's fields, not yet interpreted.

    general: by name, in lower case and without spaces.
    per_frame: each frame's `Name=value` lines, kept as bytes since long recordings have very many.
    end: where the header ends in the file.
    """

    is_nrrd: bool
    general: dict[str, str]
    per_frame: dict[int, bytearray]
    end: int

    def text(self, *names: str, default: str = "") -> str:
        """The first of these general fields that is present."""
        for name in names:
            key = _key(name)
            if key in self.general:
                return self.general[key]
        return default

    def flag(self, name: str, default: bool = False) -> bool:
        """A field that is True or False."""
        return self.text(name, default=str(default)).lower().startswith(("t", "1"))

    def whole_numbers(self, name: str, default: str = "") -> list[int]:
        """A field of one or more whole numbers."""
        text = self.text(name, default=default)
        if not re.fullmatch(r"[0-9]{1,12}(\s+[0-9]{1,12}){0,15}", text):
            raise SonostreamError(f"Its {name} is {text[:60]!r}; whole numbers are needed.")
        return [int(word) for word in text.split()]

    def of_frame(self, number: int) -> dict[str, str]:
        """The fields whose names begin with `Seq_Frame` and this number."""
        fields = {}
        for line in self.per_frame.get(number, b"").decode(errors="replace").split("\n"):
            if line:
                name, _, value = line.partition("=")
                fields[name] = value.strip()
        return fields


def read_fields(path: Path) -> HeaderFields:
    """Read a file's header. Its syntax is told from its first line, not from the file's name."""
    with path.open("rb") as file:
        if file.read(3) != codecs.BOM_UTF8:
            file.seek(0)
        return _read(file, is_nrrd=file.peek(4).startswith(b"NRRD"))


def _read(file: BinaryIO, is_nrrd: bool) -> HeaderFields:
    general: dict[str, str] = {}
    per_frame: dict[int, bytearray] = {}
    size = 0
    while raw := file.readline(_MAX_LINE_BYTES):
        size += len(raw)
        if size > MAX_HEADER_BYTES or len(general) > _MAX_GENERAL_FIELDS:
            raise SonostreamError(
                f"Its header is over {MAX_HEADER_BYTES >> 20} MiB or {_MAX_GENERAL_FIELDS:,} general fields."
            )
        line = raw.strip()
        if match := _FRAME_FIELD.match(line):
            lines = per_frame.setdefault(int(match["index"]), bytearray())
            lines.extend(b"%s=%s\n" % (match["name"], match["value"]))
        elif is_nrrd and not line:
            break
        elif line and not line.startswith((b"#", b"NRRD")):
            name, value = _general_field(line)
            general[name] = value
            if name == "elementdatafile":
                break
    if not size:
        raise SonostreamError("It is empty.")
    if not is_nrrd and "elementdatafile" not in general:
        raise SonostreamError("Its header is cut off before ElementDataFile.")
    return HeaderFields(is_nrrd=is_nrrd, general=general, per_frame=per_frame, end=file.tell())


def _general_field(line: bytes) -> tuple[str, str]:
    match = _GENERAL_FIELD.match(line.decode(errors="replace"))
    if match is None or not match["name"].replace("\t", " ").isprintable():
        raise SonostreamError(f"It is not a MetaImage or NRRD file: its header holds {line[:40]!r}.")
    return _key(match["name"]), match["value"].strip()


def _key(name: str) -> str:
    return "".join(name.lower().split())
