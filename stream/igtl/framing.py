"""OpenIGTLink's envelope, without sockets: the header, the checksum and version 2's metadata."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from fastcrc import crc64

from sonostream.engine.errors import SonostreamError

MAX_BODY_BYTES = 256 << 20
NAME_BYTES = 20

_HEADER = struct.Struct(">H12s20sIIQQ")  # Version, type, name, seconds, fraction, body size, checksum.
_EXTENSION = struct.Struct(">HHII")  # Its own size, the sizes of the metadata's index and values, a message id.
_COUNT = struct.Struct(">H")
_ENTRY = struct.Struct(">HHI")  # Key size, encoding, value size.
_UTF8 = 106
_TICKS_PER_S = 2**32


class LostPlaceError(SonostreamError):
    """The bytes are not a header, so the next message cannot be found. Only reconnecting helps."""


@dataclass(frozen=True)
class Packet:
    """One OpenIGTLink message. A `time_s` of 0 means unset. Only version 2 carries `metadata`."""

    kind: str
    name: str
    content: bytes
    time_s: float = 0.0
    metadata: dict[str, str] = field(default_factory=dict)
    version: int = 1


def text(raw: bytes) -> str:
    """The text in a field that is padded with zeros."""
    return raw.partition(b"\0")[0].decode(errors="replace")


def pack(packet: Packet) -> bytes:
    """The bytes of a packet. Its name is cut to 20 bytes."""
    body = packet.content if packet.version == 1 else _join_body(packet.content, packet.metadata)
    time_s = min(max(packet.time_s, 0), 2**32 - 1)
    seconds, fraction = divmod(round(time_s * _TICKS_PER_S), _TICKS_PER_S)
    header = _HEADER.pack(
        packet.version, packet.kind.encode(), packet.name.encode(), seconds, fraction, len(body), crc64.ecma_182(body)
    )
    return header + body


class Unpacker:
    """Turns a stream of bytes into packets.

    damaged: how many were skipped for a wrong checksum or impossible sizes.
    """

    def __init__(self) -> None:
        self.damaged = 0
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Packet]:
        """The packets that these bytes complete."""
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            version, kind, name, seconds, fraction, size, checksum = _HEADER.unpack_from(self._buffer)
            if version not in (1, 2) or not text(kind).isidentifier():
                raise LostPlaceError("The stream is not OpenIGTLink with header version 1 or 2, or has lost its place.")
            if size > MAX_BODY_BYTES:
                raise LostPlaceError(f"A message claims {size:,} bytes; the limit is {MAX_BODY_BYTES >> 20} MiB.")
            end = _HEADER.size + size
            if len(self._buffer) < end:
                return
            body = bytes(self._buffer[_HEADER.size : end])
            del self._buffer[:end]
            if crc64.ecma_182(body) != checksum:
                self.damaged += 1
                continue
            try:
                content, metadata = _split_body(body) if version > 1 and body else (body, {})
            except (ValueError, struct.error):
                self.damaged += 1
                continue
            yield Packet(text(kind), text(name), content, seconds + fraction / _TICKS_PER_S, metadata, version)


def _join_body(content: bytes, metadata: dict[str, str]) -> bytes:
    """A version-2 body: the extension, the content, the metadata's index, and its keys and values."""
    pairs = [(key.encode(), value.encode()) for key, value in metadata.items()]
    index = _COUNT.pack(len(pairs)) + b"".join(_ENTRY.pack(len(key), _UTF8, len(value)) for key, value in pairs)
    values = b"".join(key + value for key, value in pairs)
    extension = _EXTENSION.pack(_EXTENSION.size, len(index), len(values), 0)
    return b"".join([extension, content, index, values])


def _split_body(body: bytes) -> tuple[bytes, dict[str, str]]:
    content_start, index_size, values_size, _ = _EXTENSION.unpack_from(body)
    index_start = len(body) - index_size - values_size
    if not _EXTENSION.size <= content_start <= index_start:
        raise ValueError("The sizes do not add up.")
    count = _COUNT.unpack_from(body, index_start)[0] if index_size >= _COUNT.size else 0
    entries_start = index_start + _COUNT.size
    metadata = {}
    key_start = len(body) - values_size
    for key_size, _, value_size in _ENTRY.iter_unpack(body[entries_start : entries_start + count * _ENTRY.size]):
        value_start = key_start + key_size
        value_end = value_start + value_size
        if value_end > len(body):
            raise ValueError("The metadata runs past the body.")
        metadata[text(body[key_start:value_start])] = text(body[value_start:value_end])
        key_start = value_end
    return body[content_start:index_start], metadata
