"""CURVE keys, which a server needs to listen beyond its own machine."""

import re
import tomllib
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import tomli_w
import zmq

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.outputs import write_files
from sonostream.stream.formats.files.private import private_outputs

Role = Literal["sender", "viewer", "operator"]
SERVER_FILE = "server.key"
_KEY_CHARACTERS = 40


class ClientKey(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A client's key pair, and the server's public key."""

    server: str
    public: str
    secret: str


class Permit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What the server knows of one client."""

    role: Role
    public: str


class ServerKeys(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The server's key pair, and the clients that it lets in, by name."""

    public: str
    secret: str
    clients: dict[str, Permit] = {}

    def issue(self, name: str, role: Role) -> ClientKey:
        """Adds a client, and returns its key."""
        public, secret = _new_pair()
        self.clients[name] = Permit(role, public)
        return ClientKey(server=self.public, public=public, secret=secret)


_Keys = TypeVar("_Keys", ClientKey, ServerKeys)


def read_keys(path: Path, kind: type[_Keys]) -> _Keys:
    """The keys in a file. The server's may be given by their folder."""
    if path.is_dir() and kind is ServerKeys:
        path = path / SERVER_FILE
    try:
        keys = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), kind)
        if zmq.curve_public(keys.secret.encode()).decode() != keys.public:
            raise ValueError("The keys are not a pair.")
        if isinstance(keys, ClientKey) and len(keys.server) != _KEY_CHARACTERS:
            raise ValueError("The server's key is not a key.")
    except (ValueError, msgspec.ValidationError, zmq.ZMQError) as error:
        whose = "a client's key" if kind is ClientKey else "the server's keys"
        raise SonostreamError(f"{path} does not hold {whose}, as `sonostream keys` writes them.") from error
    return keys


def add_clients(folder: Path, roles: dict[str, Role]) -> list[Path]:
    """Makes a key for each named client, and the server's if the folder has none. Returns the clients' files."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    server_path = folder / SERVER_FILE
    keys = read_keys(server_path, ServerKeys) if server_path.exists() else ServerKeys(*_new_pair())
    contents = {}
    for name, role in roles.items():
        path = folder / f"{name}.key"
        if not re.fullmatch(r"\w[\w.-]{0,63}", name) or path.name.lower() == SERVER_FILE:
            raise SonostreamError(f"{name!r} cannot name a client. Use letters, digits, dots and dashes.")
        if name in keys.clients or path.exists():
            raise SonostreamError(f"{folder} already has a client {name}.")
        contents[path] = _as_toml(keys.issue(name, role))
    with private_outputs():
        write_files(contents | {server_path: _as_toml(keys)})
    return list(contents)


def _new_pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


def _as_toml(keys: ClientKey | ServerKeys) -> bytes:
    return tomli_w.dumps(msgspec.to_builtins(keys)).encode()
