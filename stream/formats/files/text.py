"""Text files, as editors and spreadsheets save them."""

from pathlib import Path

from sonostream.engine.errors import SonostreamError


def read_text(path: Path, max_bytes: int) -> str:
    from charset_normalizer import from_path

    if path.stat().st_size > max_bytes:
        raise SonostreamError(f"It is over {max_bytes >> 20} MiB.")
    text = from_path(path, threshold=100, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise SonostreamError("It is not text. Save it as UTF-8.")
    if not str(text).strip():
        raise SonostreamError("It is empty.")
    return str(text)
