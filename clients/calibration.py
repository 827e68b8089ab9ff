"""Calibration from recordings: reads the poses and frames, and writes the new configuration."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.calibration.chains import Chain, outdated_by
from sonostream.engine.calibration.phantom import CalibrationPhantom
from sonostream.engine.calibration.pivot import calibrate_pivot
from sonostream.engine.calibration.probe import WireView, view_of
from sonostream.engine.calibration.result import Calibration
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose
from sonostream.engine.picture.pixels import GreyScale
from sonostream.engine.tracking.names import TransformName, parsed
from sonostream.stream.formats.configurations.config_file import toml_content
from sonostream.stream.formats.configurations.plus_phantom import calibrated_copy
from sonostream.stream.formats.poses import table
from sonostream.stream.formats.poses.options import PoseOptions
from sonostream.stream.formats.poses.posed_sweep import open_poses
from sonostream.stream.formats.poses.table import PoseTable

_BARE_COLUMNS = ("x,y,z,qx,qy,qz,qw", "x,y,z,qw,qx,qy,qz")


def tool_poses(
    path: Path, tool: str, config: Config, options: PoseOptions, needs_reference: bool = False
) -> tuple[Array, Array | None]:
    """A tool's valid (n, 4, 4) poses in the reference frame, and their times.

    needs_reference: otherwise the tracker's frame serves, where no reference marker was seen.
    """
    track = open_poses(path, options)
    if isinstance(track, PoseTable):
        is_valid = np.array(track.statuses) == "OK"
        if track.times is None or track.time_unit_s is None:
            return track.matrices[is_valid], None
        return track.matrices[is_valid], track.times[is_valid] * track.time_unit_s
    poses = [pose for pose in track.poses() if any(text.startswith(f"{tool}To") for text in pose.transforms)]
    if not poses:
        seen = dict.fromkeys(text for pose in track.poses() for text in pose.transforms)
        raise SonostreamError(f"There is no pose named {tool}To... Seen: {', '.join(seen) or 'none'}. Give --tool.")
    fixed_frame = config.reference_frame if needs_reference else _fixed_frame(poses, tool, config)
    chain = Chain(TransformName(tool, fixed_frame), config)
    followed = [(chain.at(pose), pose.time_s) for pose in poses]
    valid = [(matrix, time_s) for matrix, time_s in followed if matrix is not None]
    if not valid:
        raise SonostreamError(f"{path} holds no valid pose of {tool}. {chain.problem}")
    return np.array([matrix for matrix, _ in valid]), np.array([time_s for _, time_s in valid])


def _fixed_frame(poses: list[Pose], tool: str, config: Config) -> str:
    """The reference frame, if its marker was ever seen. Otherwise the frame that the tool's pose is given in."""
    valid = (text for pose in poses for text in pose.transforms if pose.statuses.get(text, "OK") == "OK")
    names = [name for text in dict.fromkeys(valid) if (name := parsed(text))]
    if any(config.reference_frame in name for name in names):
        return config.reference_frame
    return next((name.end for name in names if name.start == tool), config.reference_frame)


def pivot_from(path: Path, tool: str, config: Config, options: PoseOptions) -> Calibration:
    """The pivot calibration of a file's poses.

    A table of seven bare numbers does not say in which order its quaternions are, but only the right order swivels.
    """
    is_table = path.is_file() and path.suffix.lower() in table.SUFFIXES
    if options.columns or not (is_table and table.is_bare(path, columns=7)):
        return calibrate_pivot(tool_poses(path, tool, config, options)[0])
    found = []
    refusals = []
    for columns in _BARE_COLUMNS:
        try:
            found.append(calibrate_pivot(tool_poses(path, tool, config, replace(options, columns=columns))[0]))
        except SonostreamError as error:
            refusals.append(error)
    if len(found) == 2:
        raise SonostreamError(f"{path} has no header. Give --columns {' or --columns '.join(_BARE_COLUMNS)}.")
    if not found:
        raise refusals[0]
    return found[0]


def wire_views(frames: Iterable[Frame], probe: str, phantom: CalibrationPhantom, config: Config) -> list[WireView]:
    """What each tracked frame shows of the phantom."""
    chain = Chain(TransformName(probe, "Phantom"), config)
    to_grey = GreyScale()
    views = []
    for frame in _of_one_size(frames):
        probe_to_phantom = chain.at(frame)
        if probe_to_phantom is not None:
            views.append(view_of(to_grey(frame.pixels), np.linalg.inv(probe_to_phantom), phantom.patterns))
    if not views:
        raise SonostreamError(f"No frame has the probe's pose against the phantom. {chain.problem}")
    return views


def _of_one_size(frames: Iterable[Frame]) -> Iterator[Frame]:
    size = None
    for frame in frames:
        if frame.image_valid:
            size = size or frame.pixels.shape
            if frame.pixels.shape != size:
                raise SonostreamError("The frames change in size. A calibration is for one depth and one size.")
            yield frame


def config_content(
    output: Path, source: Path | None, old: Config, new: Config, fitted: Mapping[TransformName, tuple[Matrix, float]]
) -> bytes:
    """The new configuration as TOML, or for an .xml output a copy of the source with the fitted transforms."""
    if output.suffix.lower() == ".toml":
        return toml_content(new)
    assert source is not None
    return calibrated_copy(source, fitted, [text for name in fitted if (text := outdated_by(name, old))])
