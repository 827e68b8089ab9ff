"""Reads a recording one record at a time, whether or not it was closed."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgpack
import msgspec
from mcap import records as mcap
from mcap.exceptions import EndOfFile, McapError
from mcap.stream_reader import StreamReader

from sonostream.engine.errors import SonostreamError
from sonostream.stream.protocol import MAX_PART_BYTES
from sonostream.stream.recording.records import FORMAT, Record, unpack

_DAMAGE = (
    McapError,
    struct.error,
    ValueError,
    TypeError,
    OverflowError,
    msgspec.ValidationError,
    msgpack.UnpackException,
    SonostreamError,
)


class Stamped(NamedTuple):
    """time_s: the server's clock when it was written. end: where the next record begins."""

    record: Record
    time_s: float
    end: int


class Recording:
    """about: the case's `name` and `id`, and the bone `model`. cut_off: after reading, whether it ended in mid-air."""

    def __init__(self, path: Path) -> None:
        self.path, self.cut_off = path, False
        with path.open("rb") as file:
            try:
                records = _records(file, skip_magic=False)
                _, about, _ = next(records), next(records), next(records)
                self.about: dict[str, str] = about.metadata  # type: ignore[attr-defined]
                version, self.start = self.about["format"], file.tell()
            except (*_DAMAGE, KeyError, AttributeError, StopIteration) as error:
                raise SonostreamError(f"{path} is not a recording made by `sonostream serve`.") from error
        if version != FORMAT:
            raise SonostreamError(f"{path} has recording format {version}. Upgrade Sonostream to read it.")

    def records(self, start: int = 0) -> Iterator[Stamped]:
        """From a record's offset, or from the first. Damage anywhere but at the very end is an error."""
        with self.path.open("rb") as file:
            file.seek(at := start or self.start)
            try:
                for record in _records(file, skip_magic=True):
                    if isinstance(record, mcap.DataEnd):
                        return
                    if isinstance(record, mcap.Message):
                        content = unpack(record.data)
                        content.image()
                        yield Stamped(content, record.log_time / 1e9, at := file.tell())
            except _DAMAGE as error:
                if not isinstance(error, EndOfFile) and file.read(1):
                    raise SonostreamError(
                        f"{self.path} is damaged at byte {at:,}. --until can read what comes before."
                    ) from error
                self.cut_off = True


def _records(file: BinaryIO, skip_magic: bool) -> Iterator[mcap.McapRecord]:
    return StreamReader(file, skip_magic, emit_chunks=True, record_size_limit=MAX_PART_BYTES + (1 << 20)).records
