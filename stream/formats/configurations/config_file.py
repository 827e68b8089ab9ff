"""Configuration files: Sonostream's TOML, or a PLUS device-set XML."""

import tomllib
from pathlib import Path

import tomli_w

from sonostream.engine.arrays import as_builtins
from sonostream.engine.config import Config, parse_config
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.configurations import plus_xml
from sonostream.stream.formats.files.outputs import check_output, write_files
from sonostream.stream.formats.files.text import read_text

SUFFIXES = (".toml", ".xml")
MAX_BYTES = 4 << 20


def read_config(path: str | Path) -> Config:
    """Read a `.toml` or `.xml` configuration. docs/configuration.md describes both."""
    path = Path(path)
    try:
        return _read(path)
    except OSError as error:
        raise SonostreamError(f"Cannot read the configuration {path}. {error.strerror}.") from error
    except SonostreamError as error:
        raise SonostreamError(f"Cannot read the configuration {path}. {error}") from error


def write_config(path: Path, config: Config) -> None:
    """Write a configuration as TOML, leaving out what has its default value."""
    check_output(path, [".toml"])
    write_files({path: toml_content(config)})


def toml_content(config: Config) -> bytes:
    """The content of a configuration's TOML file."""
    return tomli_w.dumps(as_builtins(config)).encode()


def _read(path: Path) -> Config:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise SonostreamError("A configuration is Sonostream's .toml, or a PLUS device-set .xml.")
    text = read_text(path, MAX_BYTES)
    if suffix == ".xml":
        return parse_config(plus_xml.config_fields(text))
    try:
        fields = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SonostreamError(f"It is not valid TOML: {error}.") from error
    return parse_config(fields)
