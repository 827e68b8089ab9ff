"""Where a calibration's result goes: to a configuration's file with a picture, to the server, and to the terminal."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sonostream.clients import descriptions
from sonostream.clients.calibration_live import LiveCalibration
from sonostream.clients.calibration_picture import calibration_picture
from sonostream.clients.cli import terminal
from sonostream.engine.calibration.result import Calibration
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.tracking.names import TransformName
from sonostream.stream.formats.configurations.config_file import toml_content
from sonostream.stream.formats.configurations.plus_phantom import calibrated_copy
from sonostream.stream.formats.files.outputs import check_output, keep_inputs, write_files
from sonostream.stream.formats.files.private import as_private_as


class NewTransform(NamedTuple):
    """A calibration's result.

    updated: gives any configuration with the result in it.
    axes, samples: what its coverage's axes and its samples are, in words.
    """

    name: TransformName
    calibration: Calibration
    updated: Callable[[Config], Config]
    axes: str
    samples: str


def check_destination(output: Path | None, source: Path | None, *inputs: Path | None) -> None:
    """Check an output before any work. Only a TOML configuration may be rewritten in place; of XML a copy is made."""
    if output is None:
        return
    is_xml = check_output(output, [".toml", ".xml"]) == ".xml"
    if is_xml and not (source and source.suffix.lower() == ".xml"):
        raise SonostreamError("An .xml output is a copy of a PLUS device-set file. Give one, or write a .toml file.")
    keep_inputs(output, *inputs, source if is_xml else None)


def save(new: NewTransform, known: Config, source: Path | None, output: Path | None) -> None:
    """Write the known configuration with the result in it, if there is an output, and a picture beside it."""
    if output is None:
        return
    config = new.updated(known)
    if source and output.suffix.lower() == ".xml":
        content = calibrated_copy(source, config, {str(new.name): new.calibration.error_mm})
    else:
        content = toml_content(config)
    picture_path = output.with_name(f"{output.stem}.errors.png")
    with as_private_as(source):
        write_files({output: content, picture_path: calibration_picture(new.calibration, str(new.name), new.axes)})
    terminal.note(f"Wrote {output} and {picture_path}.")


def send(new: NewTransform, live: LiveCalibration[Any]) -> None:
    """Have the server use the result."""
    saved = live.apply(new.updated)
    terminal.note(f"The server now uses this {new.name}.")
    if saved:
        terminal.note(f"Its volume starts again. The earlier one is in {', '.join(saved)}.")


def show(new: NewTransform, fields: dict[str, Any], lines: Sequence[str], as_json: bool) -> None:
    """Print the result, as these fields or these lines, with its counts and its error."""
    result = new.calibration
    if as_json:
        figures = {"error_mm": round(result.error_mm, 4), "used": result.used, "offered": result.offered}
        terminal.print_json(fields | figures)
        return
    print("\n".join(lines))
    print(f"It used {result.used} of {result.offered} {new.samples}.")
    print(f"The mean error is {result.error_mm:.2f} mm, on data that it was not fitted to.")


def matrix_lines(new: NewTransform) -> list[str]:
    """The transform's name and its rows."""
    return [str(new.name), descriptions.matrix(new.calibration.matrix)]


def millimetres(point: Sequence[float]) -> str:
    """A point, in words."""
    return f"({', '.join(f'{value:.2f}' for value in point)}) mm"
