"""Writes `reference.md` from the public API's signatures and docstrings. Run it with `make docs`."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import sonostream

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# API reference

Every name here is imported from `sonostream`. [Python API](api.md) has examples. `make docs` writes this page from the
docstrings, so edit those. An `Array` is a NumPy array, and a `Matrix` is one of 4 × 4.
"""
_SHOWN_SPECIALS = ("__getitem__",)


def signature_text(name, function):
    """A call with its parameters and their defaults. The docstring gives the types that matter."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "self" or parameter.name.startswith("_"):
            continue
        text = str(parameter.replace(annotation=parameter.empty))
        parameters.append(re.sub(r"=<.*>", "=...", text))
    return f"{name}({', '.join(parameters)})"


def prose(thing):
    """A docstring as Markdown, in which each `argument: text` line is an item of a list."""
    text = inspect.cleandoc(thing.__doc__ or "")
    return re.sub(r"^([a-z_0-9]+(?:, [a-z_0-9]+)*): ", r"- `\1`: ", text, flags=re.MULTILINE)


def members(kind):
    """The sections on a class's own public methods and properties."""
    for name, member in vars(kind).items():
        if name.startswith("_") and name not in _SHOWN_SPECIALS:
            continue
        if isinstance(member, property | cached_property):
            title = name
        elif inspect.isroutine(member):
            member = getattr(kind, name)
            title = signature_text(name, member)
        else:
            continue
        if member.__doc__:
            yield f"**`.{title}`**\n\n{prose(member)}"


def sections():
    yield INTRODUCTION.strip()
    names = sorted(sonostream.__all__, key=str.lower)
    yield ", ".join(f"[{name}](#{name.lower()})" for name in names)
    for name in names:
        thing = getattr(sonostream, name)
        yield f"## {name}"
        is_error = inspect.isclass(thing) and issubclass(thing, Exception)
        if not (is_error or inspect.isabstract(thing)):
            yield f"`{signature_text(name, thing)}`"
        yield prose(thing)
        if inspect.isclass(thing):
            yield from members(thing)


def reference():
    """The page's text."""
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
