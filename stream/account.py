"""The token by which a server knows the account that started it, and the private folder that holds it.

A server without keys makes a new token at each start. That account's clients read it, so they need no option.
"""

import getpass
import os
import secrets
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.private import open_private


def account_folder() -> Path:
    """This account's private folder, which is made if need be."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(0o700, exist_ok=True)
            if _is_own(folder) and os.access(folder, os.W_OK):
                folder.chmod(0o700)
                return folder
    names = " or ".join(map(str, _folders()))
    raise SonostreamError(f"Cannot write in {names}, where a server keeps its token.")


def issue_token(host: str, port: int) -> tuple[str, Path]:
    """A new token for the server at this address, and the file that holds it."""
    token = secrets.token_hex(24)
    path = account_folder() / _file_name(host, port)
    try:
        path.unlink(missing_ok=True)
        with open_private(path) as file:
            file.write(token.encode())
    except OSError as error:
        raise SonostreamError(f"Cannot write the server's token to {path}: {error.strerror}.") from error
    return token, path


def find_token(host: str, port: int) -> str:
    """The token of this account's server at this address, or "" if it has none there."""
    if token := os.environ.get("SONOSTREAM_TOKEN"):
        return token
    for folder in _folders():
        with suppress(OSError, ValueError):
            if _is_own(folder):
                return (folder / _file_name(host, port)).read_text(encoding="ascii")
    return ""


def remember_cases_folder(port: int, folder: Path) -> None:
    """Notes where the server on this port keeps its cases."""
    with suppress(OSError, SonostreamError):
        (account_folder() / f"cases-{port}.path").write_bytes(os.fsencode(folder.absolute()))


def cases_folder_to_resume(port: int, default: Path) -> Path:
    """Where the last server on this port kept its cases, unless one has used the default folder since."""
    try:
        note = account_folder() / f"cases-{port}.path"
        remembered = Path(os.fsdecode(note.read_bytes()))
        noted_at = note.stat().st_mtime
    except (OSError, SonostreamError):
        return default
    if default.exists() and default.stat().st_mtime > noted_at:
        return default
    return remembered


def _file_name(host: str, port: int) -> str:
    if host == "localhost":
        host = "127.0.0.1"
    return f"{host}-{port}.token"


def _folders() -> list[Path]:
    """The second serves accounts whose home is missing or read-only, as in many containers."""
    account = getpass.getuser() if sys.platform == "win32" else os.geteuid()
    in_home = Path(os.path.expanduser("~"), ".sonostream")  # noqa: PTH111 - pathlib raises where there is no home.
    return [in_home, Path(tempfile.gettempdir(), f"sonostream-{account}")]


def _is_own(folder: Path) -> bool:
    if sys.platform == "win32":  # Both folders lie in the user's profile.
        return True
    return folder.lstat().st_uid == os.geteuid()
