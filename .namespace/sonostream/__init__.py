"""Live tracked ultrasound to a 3-D bone volume. The public API is imported on first use."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Git on Windows checks the links to the four folders out as text files.
if (Path(__file__).parent / "engine").is_file():
    __path__.append(str(Path(__file__).parents[2]))

if TYPE_CHECKING:
    from sonostream.clients.report.case_report import write_report as write_report
    from sonostream.engine.bone.models import BoneModel as BoneModel
    from sonostream.engine.bone.models import load_model as load_model
    from sonostream.engine.config import Config as Config
    from sonostream.engine.errors import SonostreamError as SonostreamError
    from sonostream.engine.events import Frame as Frame
    from sonostream.engine.events import Pose as Pose
    from sonostream.engine.events import Scan as Scan
    from sonostream.engine.fetal.detect import detect as detect
    from sonostream.engine.fetal.detect import measure_at as measure_at
    from sonostream.engine.fetal.detect import measure_head as measure_head
    from sonostream.engine.fetal.detect import measure_plane as measure_plane
    from sonostream.engine.fetal.following import Follower as Follower
    from sonostream.engine.fetal.views import aligned_volume as aligned_volume
    from sonostream.engine.navigation.figures import Landmark as Landmark
    from sonostream.engine.navigation.figures import Screw as Screw
    from sonostream.engine.pipeline import Pipeline as Pipeline
    from sonostream.engine.registration.frames import FrameSurfaces as FrameSurfaces
    from sonostream.engine.registration.frames import frame_surface as frame_surface
    from sonostream.engine.registration.register import register as register
    from sonostream.engine.registration.register import register_bones as register_bones
    from sonostream.engine.registration.target import Target as Target
    from sonostream.engine.scans.untracked import placed_scan as placed_scan
    from sonostream.engine.volume.dense import Volume as Volume
    from sonostream.engine.volume.ridge import ridge_surface as ridge_surface
    from sonostream.stream.cases.viewer import CaseViewer as CaseViewer
    from sonostream.stream.control import Control as Control
    from sonostream.stream.formats.configurations.config_file import read_config as read_config
    from sonostream.stream.formats.geometry.meshes import read_mesh as read_mesh
    from sonostream.stream.formats.geometry.meshes import write_mesh as write_mesh
    from sonostream.stream.formats.geometry.plans import read_landmarks as read_landmarks
    from sonostream.stream.formats.geometry.plans import read_plan as read_plan
    from sonostream.stream.formats.geometry.transform_files import write_transform as write_transform
    from sonostream.stream.formats.poses.options import PoseOptions as PoseOptions
    from sonostream.stream.formats.poses.posed_sweep import with_poses as with_poses
    from sonostream.stream.formats.sequences.writer import SequenceWriter as SequenceWriter
    from sonostream.stream.formats.sweeps.opening import open_sweep as open_sweep
    from sonostream.stream.formats.volumes.ct import read_ct as read_ct
    from sonostream.stream.formats.volumes.images import read_volume as read_volume
    from sonostream.stream.formats.volumes.images import write_volume as write_volume
    from sonostream.stream.formats.volumes.scans import read_scan as read_scan
    from sonostream.stream.sender import Sender as Sender
    from sonostream.stream.subscriber import RawSubscriber as RawSubscriber
    from sonostream.stream.subscriber import Subscriber as Subscriber
    from sonostream.stream.subscriber import ToolSubscriber as ToolSubscriber

_HOMES = {
    "BoneModel": "engine.bone.models",
    "CaseViewer": "stream.cases.viewer",
    "Config": "engine.config",
    "Control": "stream.control",
    "Follower": "engine.fetal.following",
    "Frame": "engine.events",
    "FrameSurfaces": "engine.registration.frames",
    "Landmark": "engine.navigation.figures",
    "Pipeline": "engine.pipeline",
    "Pose": "engine.events",
    "PoseOptions": "stream.formats.poses.options",
    "RawSubscriber": "stream.subscriber",
    "Scan": "engine.events",
    "Screw": "engine.navigation.figures",
    "Sender": "stream.sender",
    "SequenceWriter": "stream.formats.sequences.writer",
    "SonostreamError": "engine.errors",
    "Subscriber": "stream.subscriber",
    "Target": "engine.registration.target",
    "ToolSubscriber": "stream.subscriber",
    "Volume": "engine.volume.dense",
    "aligned_volume": "engine.fetal.views",
    "detect": "engine.fetal.detect",
    "frame_surface": "engine.registration.frames",
    "load_model": "engine.bone.models",
    "measure_at": "engine.fetal.detect",
    "measure_head": "engine.fetal.detect",
    "measure_plane": "engine.fetal.detect",
    "open_sweep": "stream.formats.sweeps.opening",
    "placed_scan": "engine.scans.untracked",
    "read_config": "stream.formats.configurations.config_file",
    "read_ct": "stream.formats.volumes.ct",
    "read_landmarks": "stream.formats.geometry.plans",
    "read_mesh": "stream.formats.geometry.meshes",
    "read_plan": "stream.formats.geometry.plans",
    "read_scan": "stream.formats.volumes.scans",
    "read_volume": "stream.formats.volumes.images",
    "register": "engine.registration.register",
    "register_bones": "engine.registration.register",
    "ridge_surface": "engine.volume.ridge",
    "with_poses": "stream.formats.poses.posed_sweep",
    "write_mesh": "stream.formats.geometry.meshes",
    "write_report": "clients.report.case_report",
    "write_transform": "stream.formats.geometry.transform_files",
    "write_volume": "stream.formats.volumes.images",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sonostream' has no attribute {name!r}")
    return getattr(import_module(f"sonostream.{_HOMES[name]}"), name)
