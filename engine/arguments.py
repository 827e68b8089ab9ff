"""Refuses the wrong kind of argument to a public call, such as a file's name in place of what the file holds."""

from os import PathLike
from types import UnionType

from sonostream.engine.errors import SonostreamError


def check_kind(value: object, kind: type | UnionType, wanted: str) -> None:
    """Raise SonostreamError unless the value is of this kind.

    wanted: what to give instead and where to get it, such as `a Config, as read_config gives`.
    """
    if isinstance(value, kind):
        return
    if isinstance(value, PathLike):
        given = f"the path {value}"
    elif isinstance(value, str):
        given = f"the text {value!r}"
    else:
        given = f"a value of type {type(value).__name__}"
    raise SonostreamError(f"Expected {wanted}, but got {given}.")


def refuse_path(value: object, wanted: str) -> None:
    """Raise SonostreamError for a file's name where a collection is wanted, since text passes for one."""
    if isinstance(value, str | PathLike):
        raise SonostreamError(f"Expected {wanted}, but got the path {value}.")
