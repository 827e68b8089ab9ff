"""Configuration files: our TOML, or a PLUS device-set XML."""

import tomllib
from pathlib import Path

import msgspec
import tomli_w

from sonostream.engine.config import Config, parse_config
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.configurations import plus_xml
from sonostream.stream.formats.files.outputs import check_output, replacing
from sonostream.stream.formats.files.text import read_text

SUFFIXES = (".toml", ".xml")
MAX_BYTES = 4 << 20


def read_config(path: str | Path) -> Config:
    path = Path(path)
    try:
        if path.suffix.lower() not in SUFFIXES:
            raise SonostreamError("The name must end in .toml or .xml.")
        text = read_text(path, MAX_BYTES)
        return parse_config(plus_xml.config_fields(text) if path.suffix.lower() == ".xml" else tomllib.loads(text))
    except (SonostreamError, OSError, tomllib.TOMLDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SonostreamError(f"Cannot read the configuration {path}. {cause}") from error


def write_config(path: Path, config: Config) -> None:
    check_output(path, [".toml"])
    with replacing(path) as draft:
        draft.write_text(tomli_w.dumps(msgspec.to_builtins(config)), encoding="utf-8")
