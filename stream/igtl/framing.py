"""OpenIGTLink's envelope, without sockets: the header, the checksum and version 2's metadata."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from fastcrc import crc64

from sonostream.engine.errors import SonostreamError

MAX_BODY_BYTES = 256 << 20
_HEADER = struct.Struct(">H12s20sIIQQ")
_EXTENSION = struct.Struct(">HHII")
_ENTRY = struct.Struct(">HHI")
_UTF8 = 106


class LostPlaceError(SonostreamError):
    """The bytes are not a header, so the next message cannot be found. Only reconnecting helps."""


@dataclass(frozen=True)
class Packet:
    """time_s: 0 means unset. metadata: needs version 2."""

    kind: str
    name: str
    content: bytes
    time_s: float = 0.0
    metadata: dict[str, str] = field(default_factory=dict)
    version: int = 1


def text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")


def pack(packet: Packet) -> bytes:
    body = packet.content
    if packet.version > 1:
        pairs = [(key.encode(), value.encode()) for key, value in packet.metadata.items()]
        index = struct.pack(">H", len(pairs)) + b"".join(_ENTRY.pack(len(k), _UTF8, len(v)) for k, v in pairs)
        values = b"".join(key + value for key, value in pairs)
        body = b"".join([_EXTENSION.pack(_EXTENSION.size, len(index), len(values), 0), body, index, values])
    seconds, fraction = divmod(round(min(max(packet.time_s, 0), 2**32 - 1) * 2**32), 2**32)
    names = packet.kind.encode(), packet.name.encode()
    return _HEADER.pack(packet.version, *names, seconds, fraction, len(body), crc64.ecma_182(body)) + body


class Unpacker:
    """Bytes in, packets out. damaged: how many were skipped for a wrong checksum or impossible sizes."""

    def __init__(self) -> None:
        self.damaged = 0
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Packet]:
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            version, kind, name, seconds, fraction, size, checksum = _HEADER.unpack_from(self._buffer)
            if version not in (1, 2) or not text(kind).isidentifier():
                raise LostPlaceError("The stream is not OpenIGTLink with header version 1 or 2, or has lost its place.")
            if size > MAX_BODY_BYTES:
                raise LostPlaceError(f"A message claims {size:,} bytes; the limit is {MAX_BODY_BYTES >> 20} MiB.")
            if len(self._buffer) < _HEADER.size + size:
                return
            body = bytes(self._buffer[_HEADER.size : _HEADER.size + size])
            del self._buffer[: _HEADER.size + size]
            try:
                if crc64.ecma_182(body) != checksum:
                    raise ValueError
                content, metadata = _split(body) if version > 1 and body else (body, {})
            except (ValueError, struct.error):
                self.damaged += 1
                continue
            yield Packet(text(kind), text(name), content, seconds + fraction / 2**32, metadata, version)


def _split(body: bytes) -> tuple[bytes, dict[str, str]]:
    start, index_size, values_size, _ = _EXTENSION.unpack_from(body)
    end, at, metadata = len(body) - index_size - values_size, len(body) - values_size, {}
    if not _EXTENSION.size <= start <= end:
        raise ValueError
    count = struct.unpack_from(">H", body, end)[0] if index_size >= 2 else 0
    for key_size, _, value_size in _ENTRY.iter_unpack(body[end + 2 : end + 2 + count * _ENTRY.size]):
        metadata[text(body[at : at + key_size])] = text(body[at + key_size : at + key_size + value_size])
        at += key_size + value_size
        if at > len(body):
            raise ValueError
    return body[start:end], metadata
