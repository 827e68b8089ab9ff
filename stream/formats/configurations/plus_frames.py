"""What a PLUS device-set file calls the frames of its calibrations."""

from pathlib import Path
from typing import NamedTuple

from sonostream.engine.tracking.names import TransformName
from sonostream.stream.formats.configurations.config_file import MAX_BYTES
from sonostream.stream.formats.configurations.plus_xml import (
    PHANTOM_CALIBRATION,
    PIVOT_CALIBRATION,
    PROBE_CALIBRATION,
    frame_name,
    parse_root,
)
from sonostream.stream.formats.files.parsing import parsing
from sonostream.stream.formats.files.text import read_text


class CalibrationFrames(NamedTuple):
    """The frames' names, which are PLUS's usual ones unless a file gives others.

    phantom_marker: what the phantom is fixed to, or None for the configuration's reference frame.
    pivoted, touching: the tip against its marker, of the tool that swivels and of the one that touches landmarks.
    """

    probe: str = "Probe"
    phantom: str = "Phantom"
    phantom_marker: str | None = None
    pivoted: TransformName = TransformName("StylusTip", "Stylus")
    touching: TransformName = TransformName("StylusTip", "Stylus")

    def tip_of(self, marker: str) -> TransformName:
        """The name of the calibration of the tool with this marker."""
        for name in (self.pivoted, self.touching):
            if name.end == marker:
                return name
        return TransformName(f"{marker}Tip", marker)


def read_frames(path: Path | None) -> CalibrationFrames:
    """The names in a configuration's file. Only PLUS's XML has any."""
    if path is None or path.suffix.lower() != ".xml":
        return CalibrationFrames()
    with parsing("configuration", path):
        root = parse_root(read_text(path, MAX_BYTES))
        marker = frame_name(root, "ObjectMarker", PIVOT_CALIBRATION) or "Stylus"
        pivoted = TransformName(frame_name(root, "ObjectPivotPoint", PIVOT_CALIBRATION) or f"{marker}Tip", marker)
        tip = frame_name(root, "StylusTip", PHANTOM_CALIBRATION) or pivoted.start
        touching = pivoted
        if tip != pivoted.start:
            defined = [each for each in root.iterfind(".//CoordinateDefinitions/Transform") if each.get("From") == tip]
            own_marker = defined[0].get("To") if defined else tip.removesuffix("Tip")
            touching = TransformName(tip, own_marker or marker)
        return CalibrationFrames(
            probe=frame_name(root, "Probe", PROBE_CALIBRATION) or "Probe",
            phantom=frame_name(root, "Phantom", PROBE_CALIBRATION, PHANTOM_CALIBRATION) or "Phantom",
            phantom_marker=frame_name(root, "Reference", PHANTOM_CALIBRATION),
            pivoted=pivoted,
            touching=touching,
        )
