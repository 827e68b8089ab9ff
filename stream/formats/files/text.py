"""Text files, as editors and spreadsheets save them."""

from pathlib import Path

from sonostream.engine.errors import SonostreamError


def read_text(path: Path, max_bytes: int) -> str:
    """Read a file in UTF-8, UTF-16 or Windows-1252, with any line ending. The caller adds its name to errors."""
    from charset_normalizer import from_path

    if path.stat().st_size > max_bytes:
        raise SonostreamError(f"It is over {max_bytes >> 20} MiB.")
    # The first encoding that fits is to win. Judged by the look of a longer sample, "45°" in UTF-8 becomes "45Â°".
    match = from_path(path, steps=1, chunk_size=1, threshold=100, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None:
        raise SonostreamError("It is not text. Is it the right file? If so, save it as UTF-8.")
    text = str(match)
    if not text.strip():
        raise SonostreamError("It is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
