"""Text files, as editors and spreadsheets save them."""

import codecs
from contextlib import suppress
from pathlib import Path

from sonostream.engine.errors import SonostreamError


def read_text(path: Path, max_bytes: int) -> str:
    """Read a file in UTF-8, UTF-16 or Windows-1252, with any line ending. The caller adds its name to errors."""
    if path.stat().st_size > max_bytes:
        raise SonostreamError(f"It is over {max_bytes >> 20} MiB.")
    text = _decoded(path.read_bytes())
    if not text.strip():
        raise SonostreamError("It is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decoded(content: bytes) -> str:
    """What is valid UTF-8 is UTF-8. A guess from the look of the letters would take "45°" for "45Â°"."""
    is_utf_16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if is_utf_16 else ["utf-8-sig", "cp1252"]:
        with suppress(UnicodeDecodeError):
            return content.decode(encoding)
    raise SonostreamError("It is not text. Save it as UTF-8.")
