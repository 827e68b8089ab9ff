"""CURVE keys, and what each role may do."""

import os
import re
import tomllib
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import tomli_w
import zmq

from sonostream.engine.errors import SonostreamError
from sonostream.stream import protocol

Role = Literal["sender", "viewer", "operator"]
SERVER_FILE = "server.key"

ALLOWED: dict[Role, tuple[type, ...]] = {
    "sender": (protocol.Greet, protocol.Hello, protocol.Numbered, protocol.Bye, protocol.PutVolume),
    "viewer": (
        protocol.Greet,
        protocol.GetStatus,
        protocol.GetLatest,
        protocol.GetBricks,
        protocol.Detect,
        protocol.GetCt,
        protocol.GetVolume,
    ),
    "operator": (protocol.Message,),
}


def _new_pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


class ClientKey(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    server: str
    public: str
    secret: str


class Permit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    role: Role
    public: str


class ServerKeys(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    public: str
    secret: str
    clients: dict[str, Permit] = {}

    def issue(self, name: str, role: Role) -> ClientKey:
        public, secret = _new_pair()
        self.clients[name] = Permit(role, public)
        return ClientKey(self.public, public, secret)


_Keys = TypeVar("_Keys", ClientKey, ServerKeys)


def read_keys(path: Path, kind: type[_Keys]) -> _Keys:
    path = path / SERVER_FILE if path.is_dir() and kind is ServerKeys else path
    try:
        keys = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), kind)
        if (
            zmq.curve_public(keys.secret.encode()).decode() != keys.public
            or len(getattr(keys, "server", keys.public)) != 40
        ):
            raise ValueError
    except (ValueError, msgspec.ValidationError, zmq.ZMQError) as error:
        whose = "a client's key" if kind is ClientKey else "the server's keys"
        raise SonostreamError(f"{path} does not hold {whose}, as `sonostream keys` writes them.") from error
    return keys


def add_clients(folder: Path, roles: dict[str, Role]) -> list[Path]:
    """Makes the server's keys if the folder has none. Returns the new clients' files."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    server_path, files = folder / SERVER_FILE, {name: folder / f"{name}.key" for name in roles}
    keys = read_keys(server_path, ServerKeys) if server_path.exists() else ServerKeys(*_new_pair())
    for name, path in files.items():
        if not re.fullmatch(r"\w[\w.-]{0,63}", name) or path.name.lower() == SERVER_FILE:
            raise SonostreamError(f"{name!r} cannot name a client. Use letters, digits, dots and dashes.")
        if name in keys.clients or path.exists():
            raise SonostreamError(f"{folder} already has a client {name}.")
    for name, path in files.items():
        _write_private(path, keys.issue(name, roles[name]))
    _write_private(draft := server_path.with_suffix(".new"), keys)
    draft.replace(server_path)
    return list(files.values())


def _write_private(path: Path, keys: ClientKey | ServerKeys) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
        file.write(tomli_w.dumps(msgspec.to_builtins(keys)))
