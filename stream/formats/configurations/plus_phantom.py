"""A calibration phantom's definition in a PLUS device-set file, and a copy of such a file with new calibrations."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from sonostream.engine.calibration.phantom import CalibrationPhantom, NWire
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.tracking.names import TransformName
from sonostream.stream.formats.configurations.config_file import MAX_BYTES, read_config
from sonostream.stream.formats.configurations.plus_xml import numbers_of, parse_root, transform_name
from sonostream.stream.formats.files.parsing import parsing
from sonostream.stream.formats.files.text import read_text

_MAX_LANDMARKS = 64


def has_phantom(path: Path) -> bool:
    """Whether a configuration's file defines a phantom."""
    if path.suffix.lower() != ".xml":
        return False
    with parsing("phantom in", path):
        return parse_root(read_text(path, MAX_BYTES)).find(".//PhantomDefinition") is not None


def read_phantom(path: Path) -> CalibrationPhantom:
    """The wires and landmarks under `PhantomDefinition`."""
    with parsing("phantom in", path):
        if path.suffix.lower() != ".xml":
            raise SonostreamError("A phantom is defined in a PLUS device-set .xml.")
        geometry = parse_root(read_text(path, MAX_BYTES)).find(".//PhantomDefinition/Geometry")
        if geometry is None:
            raise SonostreamError("It has no PhantomDefinition with a Geometry.")
        patterns = [pattern for pattern in geometry.iter("Pattern") if pattern.get("Type", "").lower() == "nwire"]
        landmarks = [_point(landmark, "Position") for landmark in geometry.iter("Landmark")]
        if len(landmarks) > _MAX_LANDMARKS:
            raise SonostreamError(f"It has {len(landmarks)} landmarks; the limit is {_MAX_LANDMARKS}.")
        return CalibrationPhantom(tuple(map(_n_wire, patterns)), np.array(landmarks).reshape(-1, 3))


def phantom_content(phantom: CalibrationPhantom) -> bytes:
    """The content of a device-set file that defines this phantom, and nothing else."""
    root = Element("PlusConfiguration", version="2.1")
    geometry = ElementTree.SubElement(ElementTree.SubElement(root, "PhantomDefinition"), "Geometry")
    for number, pattern in enumerate(phantom.patterns):
        wires = ElementTree.SubElement(geometry, "Pattern", Type="NWire")
        for place, (front, back) in enumerate(pattern.ends, 3 * number + 1):
            ElementTree.SubElement(wires, "Wire", Name=str(place), EndPointFront=_text(front), EndPointBack=_text(back))
    landmarks = ElementTree.SubElement(geometry, "Landmarks")
    for number, point in enumerate(phantom.landmarks, 1):
        ElementTree.SubElement(landmarks, "Landmark", Name=f"#{number}", Position=_text(point))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8") + b"\n"


def calibrated_copy(path: Path, config: Config, errors_mm: Mapping[str, float]) -> bytes:
    """The file's content with a configuration's transforms in place of its own. errors_mm: of the new ones, by name."""
    root = parse_root(read_text(path, MAX_BYTES))
    definitions = root.find(".//CoordinateDefinitions")
    if definitions is None:
        definitions = ElementTree.SubElement(root, "CoordinateDefinitions")
    stored = read_config(path).transforms
    changed = [name for name in stored | config.transforms if stored.get(name) != config.transforms.get(name)]
    for element in definitions.findall("Transform"):
        if transform_name(element) in changed:
            definitions.remove(element)
    for name, rows in config.transforms.items():
        if name in changed:
            start, end = TransformName.parse(name)
            element = ElementTree.SubElement(definitions, "Transform", From=start, To=end)
            element.set("Matrix", "  ".join(map(_text, rows)))
            if name in errors_mm:
                element.set("Error", f"{errors_mm[name]:.3f}")
    ElementTree.indent(definitions, level=1)
    return ElementTree.tostring(root, encoding="utf-8") + b"\n"


def _text(numbers: Iterable[float]) -> str:
    return " ".join(f"{value:.9g}" for value in numbers)


def _n_wire(pattern: Element) -> NWire:
    wires = pattern.findall("Wire")
    if len(wires) != 3:
        raise SonostreamError(f"An NWire pattern has {len(wires)} wires; it needs 3.")
    return NWire(np.array([[_point(wire, "EndPointFront"), _point(wire, "EndPointBack")] for wire in wires]))


def _point(element: Element, name: str) -> list[float]:
    point = numbers_of(element, name, 3)
    if point is None:
        raise SonostreamError(f"A {element.tag} needs {name}.")
    return point
