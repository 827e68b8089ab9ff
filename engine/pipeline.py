"""The one per-frame pipeline: screen the frame, map its bone, and compound it."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from sonostream.engine.arguments import check_kind
from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.bone.maps import BoneMap
from sonostream.engine.bone.models import BoneModel, load_model
from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Command, Configure, Drop, Event, Frame, Pose, Restore, Scan
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.scans.placement import scan_placement
from sonostream.engine.screening import Screening, ScreeningState
from sonostream.engine.state import unpack_state
from sonostream.engine.tracking.transforms import TransformGraph
from sonostream.engine.volume.sparse import SparseVolume

Prior = Callable[[ScanGrid, Matrix], Array]
"""Further evidence for each cell of a placed frame, as log-likelihood ratios."""


@dataclass(frozen=True)
class Result:
    """A frame's fate: `compounded`, or the reason that it was skipped, which `message` explains.

    planes: for a 3-D scan, the result of each of its planes. The other fields are then the middle one's.
    """

    fate: str
    message: str = ""
    grey: Array | None = None
    map: BoneMap | None = None
    image_to_reference: Matrix | None = None
    planes: tuple["Result", ...] = ()

    def _repr_png_(self) -> bytes | None:
        from sonostream.engine.previews import frame_preview

        if self.grey is None or self.map is None:
            return None
        return frame_preview(self.grey, self.map.on_pixels(), caption=self.fate)


Announce = Callable[[Result], None]
"""Is given a frame's result as soon as its fate is certain, which is usually before it is compounded."""


class PipelineState(msgspec.Struct, frozen=True):
    """All of a pipeline but its model and its volume's voxels."""

    config: Config
    paused: bool
    epoch: int
    screening: ScreeningState


class Pipeline:
    """Turns one probe's events into bone maps and a volume. Not thread-safe: one thread owns it.

    A frame's fate depends only on the events before it, so the same events always give the same volume.

    bone_only: compound only the volume's bone channel, which is faster and takes half the memory.
    epoch: changes whenever `volume` is replaced by an empty one.
    """

    def __init__(
        self,
        config: Config | None = None,
        model: BoneModel | str | Path = "default",
        prior: Prior | None = None,
        *,
        bone_only: bool = False,
    ) -> None:
        check_kind(config, Config | None, "a Config, as read_config gives")
        self._model = model if isinstance(model, BoneModel) else load_model(model)
        self._prior = prior
        self._bone_only = bone_only
        self.paused = False
        self.epoch = 0
        self._configure(config or Config())

    @property
    def compounded(self) -> int:
        """How many frames are in the volume."""
        return self._screening.accepted

    @property
    def skipped(self) -> Counter[str]:
        """How many frames were skipped, by reason."""
        return self._screening.skipped

    @property
    def problems(self) -> dict[str, str]:
        """The latest message for each reason in `skipped`."""
        return self._screening.problems

    @property
    def warning(self) -> str:
        """A doubt about the latest frames, or an empty string."""
        return self._screening.warning

    @property
    def has_poses(self) -> bool:
        """Whether any pose has arrived apart from the images."""
        return bool(self._screening.poses)

    def awaits_poses(self, frame: Frame | Scan) -> bool:
        """Whether poses that are still to come would serve this frame better."""
        return self._screening.poses.is_behind(frame)

    def poses_at(self, event: Frame | Scan) -> tuple[dict[str, Matrix], dict[str, str]]:
        """The event's own transforms and those paired with it by time, and their statuses. It changes nothing."""
        return self._screening.poses.peek(event)

    def tracks(self, scan: Scan) -> bool:
        """Whether a 3-D scan is one to compound, as opposed to one that no tracker places."""
        return self._screening.poses.tracks(scan)

    def placement(self, scan: Scan) -> Matrix | None:
        """A scan's `voxel_to_reference` by the poses at its time, or None if they give none. It changes nothing."""
        transforms, statuses = self.poses_at(scan)
        poses = TransformGraph(self.config).at(replace(scan, transforms=transforms, statuses=statuses))
        try:
            return scan_placement(scan, poses)
        except UnusableFrameError:
            return None

    def calibrations(self) -> dict[str, Matrix]:
        """The fixed transforms that arrived as `Pose` events. They outlive a reset."""
        return self._screening.poses.calibrations()

    def verdict(self) -> str:
        """Why the volume is of no use although frames were compounded, or an empty string."""
        return self._screening.verdict()

    def state(self) -> PipelineState:
        """The state after the last event. Later events do not change it."""
        return PipelineState(self.config, self.paused, self.epoch, self._screening.state())

    def restore(self, state: PipelineState) -> None:
        """Go on from a state. `volume` is left empty, for the caller to fill."""
        self._configure(state.config)
        self.paused = state.paused
        self.epoch = state.epoch
        self._screening.restore(state.screening)

    def handle(self, event: Event, announce: Announce | None = None) -> Result | None:
        """Consume an event. Frames, tracked scans and drops give a result; other events give none.

        announce: is called once with any result, at the earliest moment.
        """
        if isinstance(event, Frame):
            return self.process(event, announce)
        check_kind(event, Event, "a Frame, a Scan or a Pose")
        result = self._handle_other(event)
        if result and announce:
            announce(result)
        return result

    def process(self, frame: Frame, announce: Announce | None = None) -> Result:
        """Map a frame, and compound it unless a check refuses it."""
        check_kind(frame, Frame, "a Frame, such as Frame(pixels, transforms, time_s)")
        result = self._mapped(frame)
        is_due = result.fate == "compounded"
        if announce and is_due and result.map and self.volume.surely_has_room(result.map.grid):
            announce(result)
            return self._compounded(result)
        if is_due:
            result = self._compounded(result)
        if announce:
            announce(result)
        return result

    def _handle_other(self, event: Event) -> Result | None:
        match event:
            case Scan() if self.tracks(event):
                return self._process_scan(event)
            case Drop(reason, message):
                self._screening.drop(reason, message)
                return Result(reason, message)
            case Pose():
                self._screening.poses.add(event)
            case Configure(config, same_feed):
                sent_once = self.calibrations() if same_feed else {}
                self._configure(config)
                kept = {name: matrix for name, matrix in sent_once.items() if name not in config.transforms}
                self._screening.poses.add(Pose(kept, time_s=0.0))
            case Restore(state, pages):
                self.restore(unpack_state(state, PipelineState))
                self.volume.restore(pages(), version=1)
            case Command("reset"):
                self._screening.start_again()
                self._empty_volume()
            case Command(action):
                self.paused = action == "pause"
        return None

    def _mapped(self, frame: Frame) -> Result:
        """A frame's result. If it passed every check, it has yet to be compounded and counted."""
        located, problem, starts_again = self._screening.screen(frame, self.paused)
        if starts_again:
            self._empty_volume()
        if located is None:
            assert problem is not None
            return self._counted(problem)
        pose = None if isinstance(located.pose, UnusableFrameError) else located.pose
        prior = self._prior(located.grid, pose) if self._prior and pose is not None else None
        try:
            if frame.bone_map is None:
                bone = self._model.map(located.grey, located.grid, prior)
            else:
                bone = self._model.map_from_picture(located.grey, located.grid, frame.bone_map, prior)
        except UnusableFrameError as error:
            return self._counted(error.detached())
        if problem is not None:
            return self._counted(problem, located.grey, bone, pose)
        return Result("compounded", grey=located.grey, map=bone, image_to_reference=pose)

    def _compounded(self, mapped: Result) -> Result:
        assert mapped.grey is not None and mapped.map and mapped.image_to_reference is not None
        try:
            self.volume.insert(mapped.grey, mapped.map, mapped.image_to_reference)
        except UnusableFrameError as error:
            return self._counted(error.detached(), mapped.grey, mapped.map, mapped.image_to_reference)
        self._screening.count(None)
        return mapped

    def _process_scan(self, scan: Scan) -> Result:
        """Map a tracked scan's planes, and compound them unless a check refuses it. It counts as one frame."""
        planes = []
        try:
            grid, placed, problem = self._screening.screen_scan(scan, self.paused)
            fate = problem.reason if problem else "compounded"
            for grey, pose in placed:
                bone = self._model.map(grey, grid, self._prior(grid, pose) if self._prior else None)
                planes.append(Result(fate, str(problem or ""), grey, bone, pose))
                if problem is None:
                    self.volume.insert(grey, bone, pose)
        except UnusableFrameError as error:
            return self._counted(error.detached())
        self._screening.count(problem)
        return replace(planes[len(planes) // 2], planes=tuple(planes))

    def _counted(
        self,
        problem: UnusableFrameError,
        grey: Array | None = None,
        bone: BoneMap | None = None,
        pose: Matrix | None = None,
    ) -> Result:
        self._screening.count(problem)
        return Result(problem.reason, str(problem), grey, bone, pose)

    def _configure(self, config: Config) -> None:
        self.config = config
        self._screening = Screening(config)
        self._empty_volume()

    def _empty_volume(self) -> None:
        error_mm = math.hypot(self.config.tracker_error_mm, self.config.calibration_error_mm)
        self.volume = SparseVolume(self.config.spacing_mm, error_mm, bone_only=self._bone_only)
        self.epoch += 1
