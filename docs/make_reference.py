"""Writes `reference.md` from the public API's signatures and docstrings. Run it with `make docs`."""

import inspect
import pkgutil
import re
from functools import cached_property
from pathlib import Path

import sonostream

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# API reference

These are the names that you import from `sonostream`, and the main types that they return.
[Python API](api.md) has examples. `make docs` writes this page from the
docstrings, so edit those. An `Array` is a NumPy array, and a `Matrix` is one of 4 × 4.
"""
_RETURNED = (
    "engine.bone.maps:BoneMap",
    "engine.fetal.findings:Detection",
    "engine.fetal.findings:Finding",
    "engine.mesh:Mesh",
    "engine.navigation.figures:Guidance",
    "engine.navigation.figures:Tool",
    "engine.pipeline:Result",
    "engine.registration.result:Registration",
    "stream.formats.sweeps.sweep:Sweep",
    "stream.results:Update",
)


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
    text = re.sub(r"^([a-z_0-9]+(?:, [a-z_0-9]+)*): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"(?<=\.) ([a-z_0-9]+(?:, [a-z_0-9]+)*): ", r"\n- `\1`: ", text)


def members(kind):
    """The sections on a class's own public methods and properties."""
    for name, member in vars(kind).items():
        if name.startswith("_"):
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


def documented():
    """Each public name and each type that they return, with what it stands for."""
    things = {name: getattr(sonostream, name) for name in sonostream.__all__}
    for path in _RETURNED:
        things[path.rpartition(":")[2]] = pkgutil.resolve_name(f"sonostream.{path}")
    return dict(sorted(things.items(), key=lambda item: item[0].lower()))


def sections():
    yield INTRODUCTION.strip()
    things = documented()
    yield ", ".join(f"[{name}](#{name.lower()})" for name in things)
    for name, thing in things.items():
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
