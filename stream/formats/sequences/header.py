"""The header of a PLUS sequence, in MetaImage or NRRD syntax."""

import codecs
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sonostream.engine.errors import SonostreamError

MAX_HEADER_BYTES = 512 << 20
MAX_FRAMES = 10_000_000
_MAX_LINE = 1 << 20
_FRAME_FIELD = re.compile(rb"Seq_Frame(\d{1,9})_([^\s=:]+)\s*:?=(.*)", re.DOTALL)
_FIELD = re.compile(r"([^=:]+)(?::=|:|=)(.*)")
_TYPES = {
    "u1": ("met_uchar", "uint8", "uchar", "unsigned char", "uint8_t"),
    "u2": ("met_ushort", "uint16", "ushort", "unsigned short", "unsigned short int", "uint16_t"),
    "i2": ("met_short", "int16", "short", "signed short", "short int", "signed short int", "int16_t"),
}
_LISTS = ("list", "time")
_SPACE = ("domain", "space")


@dataclass(frozen=True)
class Header:
    """frame_shape: (rows, columns) or (rows, columns, channels); empty if the file holds poses only.

    frame_fields: each frame's `Name=value` lines, kept as bytes since long recordings have very many.
    """

    count: int
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    orientation: str
    compressed: bool
    data_path: Path
    data_offset: int
    frame_fields: dict[int, bytearray]

    def fields(self, index: int) -> dict[str, str]:
        lines = self.frame_fields.get(index, b"").decode(errors="replace").split("\n")
        return {name: value.strip() for name, _, value in (line.partition("=") for line in lines if line)}


def _parsed(path: Path) -> tuple[bool, dict[str, str], dict[int, bytearray], int]:
    with path.open("rb") as file:
        if file.read(3) != codecs.BOM_UTF8:
            file.seek(0)
        nrrd = file.peek(4).startswith(b"NRRD")
        return nrrd, *_read_fields(file, nrrd), file.tell()


def is_sweep(path: Path) -> bool:
    """False for a file of 3-D volumes. Whatever cannot be read is left for the sweep reader to explain."""
    try:
        _, fields, frame_fields, _ = _parsed(path)
    except SonostreamError:
        return True
    sizes, kinds = fields.get("sizes", fields.get("dimsize", "")).split(), fields.get("kinds", "").lower().split()
    if len(sizes) == 3 and not frame_fields and set(fields.get("elementspacing", "1").split()) != {"1"}:
        return False  # Older PLUS versions call their reconstructions' third axis a list.
    if len(kinds) != len(sizes):
        return len(sizes) < 3 or (len(sizes) == 3 and bool(frame_fields))
    return sum(kind in _SPACE and size != "1" for kind, size in zip(kinds, sizes, strict=True)) < 3


def read_header(path: Path) -> Header:
    nrrd, fields, frame_fields, offset = _parsed(path)
    image_type = fields.get("ultrasoundimagetype", "")
    if image_type.upper().startswith("RF"):
        raise SonostreamError(f"It holds RF data ({image_type}), not B-mode. Scan-convert it with PLUS first.")
    count, frame_shape = _layout(fields, nrrd)

    encoding = fields.get("encoding", "raw").lower() if _flag(fields, "binarydata", True) else "text"
    if encoding not in ("raw", "gz", "gzip"):
        raise SonostreamError(f"Its encoding is {encoding}; only raw and gzip are read.")
    if any(fields.get(key, "0") != "0" for key in ("headersize", "byteskip", "lineskip")):
        raise SonostreamError("Its data follows a skipped block (HeaderSize, byte skip or line skip).")
    data_file = fields.get("elementdatafile", fields.get("datafile", "LOCAL"))
    local = data_file.upper() == "LOCAL"
    return Header(
        count,
        frame_shape,
        _pixel_type(fields) if frame_shape else np.dtype(np.uint8),
        _orientation(fields),
        encoding != "raw" or _flag(fields, "compresseddata"),
        path if local else path.parent / data_file,
        offset if local else 0,
        frame_fields,
    )


def _read_fields(file: BinaryIO, nrrd: bool) -> tuple[dict[str, str], dict[int, bytearray]]:
    """General fields come back with their names in lower case and without spaces."""
    fields: dict[str, str] = {}
    frame_fields: dict[int, bytearray] = {}
    size = 0
    while raw := file.readline(_MAX_LINE):
        size += len(raw)
        if size > MAX_HEADER_BYTES or len(fields) > 10_000:
            raise SonostreamError(f"Its header is over {MAX_HEADER_BYTES >> 20} MiB or 10,000 general fields.")
        line = raw.strip()
        if per_frame := _FRAME_FIELD.match(line):
            frame_fields.setdefault(int(per_frame[1]), bytearray()).extend(b"%s=%s\n" % per_frame.group(2, 3))
        elif not line and nrrd:
            break
        elif line and not line.startswith((b"#", b"NRRD")):
            general = _FIELD.match(line.decode(errors="replace"))
            if general is None or not general[1].replace("\t", " ").isprintable():
                raise SonostreamError(f"It is not a MetaImage or NRRD file: its header holds {line[:40]!r}.")
            fields["".join(general[1].lower().split())] = general[2].strip()
            if "elementdatafile" in fields:
                break
    if not nrrd and "elementdatafile" not in fields:
        raise SonostreamError("Its header is cut off before ElementDataFile." if size else "It is empty.")
    return fields, frame_fields


def _flag(fields: dict[str, str], key: str, default: bool = False) -> bool:
    return fields[key].lower().startswith(("t", "1")) if key in fields else default


def _numbers(fields: dict[str, str], name: str, default: str = "") -> list[int]:
    text = fields.get(name.lower(), default)
    if not re.fullmatch(r"[0-9]{1,12}(\s+[0-9]{1,12})*", text):
        raise SonostreamError(f"Its {name} is {text[:60] or 'missing'}; whole numbers are needed.")
    return [int(word) for word in text.split()]


def _layout(fields: dict[str, str], nrrd: bool) -> tuple[int, tuple[int, ...]]:
    name = "sizes" if nrrd else "DimSize"
    if not nrrd and "dimsize" not in fields:
        return 0, ()
    sizes, kinds = _numbers(fields, name), fields.get("kinds", "").lower().split()
    channels = _numbers(fields, "ElementNumberOfChannels", "1")[0]
    if len(kinds) != len(sizes):
        kinds = ["domain"] * len(sizes) if len(sizes) < 3 else ["domain"] * (len(sizes) - 1) + ["list"]
    if kinds[0] in _LISTS:
        raise SonostreamError("It is a 3D Slicer .seq.nrrd, which has no poses. Save it as .igs.mha or .seq.mha.")
    if kinds[0] not in _SPACE:
        channels, sizes, kinds = sizes[0], sizes[1:], kinds[1:]
    count = sizes.pop() if kinds and kinds[-1] in _LISTS else 1
    if count > MAX_FRAMES:
        raise SonostreamError(f"It claims {count:,} frames; the limit is {MAX_FRAMES:,}.")
    if math.prod(sizes) <= 1:
        return count, ()
    if len(sizes) < 2 or math.prod(sizes[2:]) > 1:
        raise SonostreamError(f"It holds images of {' x '.join(map(str, sizes))}, not a sweep of 2-D frames.")
    return count, (sizes[1], sizes[0]) if channels == 1 else (sizes[1], sizes[0], channels)


def _pixel_type(fields: dict[str, str]) -> np.dtype:
    name = fields.get("elementtype", fields.get("type", "missing"))
    code = next((code for code, names in _TYPES.items() if name.lower().removesuffix("_array") in names), None)
    if code is None:
        raise SonostreamError(f"Its pixel type is {name}; B-mode frames have 8-bit or 16-bit pixels.")
    big = _flag(fields, "binarydatabyteordermsb") or _flag(fields, "elementbyteordermsb")
    return np.dtype((">" if big or fields.get("endian") == "big" else "<") + code)


def _orientation(fields: dict[str, str]) -> str:
    letters = fields.get("ultrasoundimageorientation", "").upper()[:2]
    if letters in ("", "??", "XX"):
        return "MF"
    if letters not in ("MF", "UF", "MN", "UN"):
        raise SonostreamError(f"Its orientation is {letters}, an RF or volume layout. B-mode is MF, UF, MN or UN.")
    return letters
