"""The stored form of a stateful part: structs, plain values and arrays, as msgpack.

Each stateful part has `state()`, which gives a struct that later work does not change, and `restore(state)`.
Stored states must open in every later release, so a struct only ever gains fields, each with a default.
"""

import io
from typing import Any, TypeVar

import msgspec
import numpy as np

from sonostream.engine.errors import SonostreamError

_State = TypeVar("_State")

_ARRAY_CODE = 1


def pack_state(state: object) -> bytes:
    """The bytes of a state, which `unpack_state` reads."""
    return msgspec.msgpack.encode(state, enc_hook=_pack_array)


def unpack_state(content: bytes | memoryview, kind: type[_State]) -> _State:
    """The state of this kind that the bytes hold. Its arrays are writable copies."""
    try:
        return msgspec.msgpack.decode(content, type=kind, ext_hook=_unpack_array, dec_hook=_as_array)
    except (msgspec.DecodeError, ValueError, EOFError) as error:
        raise SonostreamError(f"A stored {kind.__name__} cannot be read: {error}") from error


def _pack_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(f"A state cannot hold a {type(value).__name__}.")
    file = io.BytesIO()
    np.save(file, value, allow_pickle=False)
    return msgspec.msgpack.Ext(_ARRAY_CODE, file.getbuffer())


def _unpack_array(code: int, content: memoryview) -> Any:
    return np.load(io.BytesIO(content), allow_pickle=False)


def _as_array(kind: type, value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        raise TypeError(f"Expected an array, got {type(value).__name__}")
    return value
