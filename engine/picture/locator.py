"""Works out, for each frame of one feed, its grey pixels, its scan-line grid, its place, and whether it is live.

Every judgement uses earlier frames only, and no clock, so a live feed, its replay and its file give one volume.
"""

from dataclasses import dataclass

import msgspec

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Frame
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.picture.depth import DepthState, DepthWatch, LiveFrame
from sonostream.engine.picture.layout import Layout, LayoutState
from sonostream.engine.picture.pixels import GreyScale
from sonostream.engine.picture.repeats import RepeatGate, RepeatsState
from sonostream.engine.picture.screen import NO_ECHOES, Picture, Screen, ScreenState
from sonostream.engine.picture.thumbnail import summarise
from sonostream.engine.tracking.transforms import FramePoses, TransformGraph, pixel_size


@dataclass(frozen=True)
class LocatedFrame:
    """A frame, ready to be mapped.

    grey: (rows, columns) uint8, without any text that was written over the image.
    grid: it leaves out whatever is no tissue.
    pose: `image_to_reference`, or why there is none.
    changed: whether the image differs from the last one by more than noise.
    problem: why the picture must not be compounded, wherever it was taken.
    """

    grey: Array
    grid: ScanGrid
    pose: Matrix | UnusableFrameError
    changed: bool = True
    problem: UnusableFrameError | None = None


class LocatorState(msgspec.Struct, frozen=True):
    """All that a `Locator` remembers of the pictures. It holds nothing of the pose history."""

    grey_bits: int
    tracked: LayoutState | None
    untracked: LayoutState | None
    screen: ScreenState
    depth: DepthState
    repeats: RepeatsState


class Locator:
    """Live frames with a valid pose teach it the imaged region.

    What the other frames teach is kept apart, and serves only their own maps.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._graph = TransformGraph(config)
        self._to_grey = GreyScale()
        self._tracked: Layout | None = None
        self._untracked: Layout | None = None
        self._screen = Screen()
        self._depth = DepthWatch(config)
        self._repeats = RepeatGate()

    def state(self) -> LocatorState:
        """What it remembers of the pictures so far. Later frames do not change it."""
        return LocatorState(
            grey_bits=self._to_grey.bits,
            tracked=self._tracked.state() if self._tracked else None,
            untracked=self._untracked.state() if self._untracked else None,
            screen=self._screen.state,
            depth=self._depth.state,
            repeats=self._repeats.state(),
        )

    def restore(self, state: LocatorState) -> None:
        """Go on from a state of a locator with the same configuration."""
        self._to_grey.bits = state.grey_bits
        self._tracked = self._restored(state.tracked)
        self._untracked = self._restored(state.untracked)
        self._screen.state = state.screen
        self._depth.state = state.depth
        self._repeats.restore(state.repeats)

    def afresh(self) -> "Locator":
        """A locator for a new volume. It keeps only which of the configuration's depths is on the screen."""
        locator = Locator(self._config)
        if self._config.depths:
            locator._depth.state = self._depth.state
            locator._screen.state = self._screen.state
        return locator

    def locate(self, frame: Frame, poses: FramePoses | None = None) -> LocatedFrame:
        """Raises UnusableFrameError if not even a map can be made. Without `poses`, the frame's own are used."""
        grey, poses = self._take(frame, poses)
        pose, layout = self._place(grey.shape, poses)
        if self._tracked and self._tracked.shape != grey.shape:
            picture = Screen().read(grey, layout)  # It must not disturb what is known of the usual frames.
        else:
            picture, pose, layout = self._read(grey, poses, pose, layout)
        is_placed = not isinstance(pose, UnusableFrameError)
        if picture.problem is None and (is_placed or layout is self._untracked):
            layout.learn_from_tissue(picture.grey)
        self._repeats.see(picture.changed, picture.thumbnail, layout.inside, pose)
        if picture.problem and picture.problem.reason == "upside_down":
            raise picture.problem.detached()
        grid = layout.grid if picture.hidden is None else layout.grid.without_lines_through(picture.hidden)
        return LocatedFrame(picture.grey, grid, pose, picture.changed, picture.problem)

    def locate_plane(self, plane: Frame) -> LocatedFrame:
        """As `locate`, for a slice of a 3-D scan. It is no screen, so it has no menus, and only air is looked for."""
        grey, poses = self._take(plane, None)
        pose, layout = self._place(grey.shape, poses)
        if not layout.live_frames:
            layout.learn(grey)
        if layout.air.judge(grey, summarise(grey), last=None):
            nowhere = layout.grid.without_lines_through((0, 0, grey.shape[1], grey.shape[0]))
            return LocatedFrame(grey, nowhere, pose, problem=UnusableFrameError("no_echoes", NO_ECHOES))
        layout.learn_from_tissue(grey)
        return LocatedFrame(grey, layout.grid, pose)

    def check(self, located: LocatedFrame) -> None:
        """Raise UnusableFrameError unless the frame just located is live tissue. Call it just before compounding."""
        if located.problem:
            raise located.problem.detached()
        self._repeats.check(located.grey.shape, self._screen.state.shown)

    def _take(self, frame: Frame, poses: FramePoses | None) -> tuple[Array, FramePoses]:
        """A frame's grey pixels and its poses."""
        if not frame.image_valid:
            raise UnusableFrameError("invalid_image", "The scanner marked the image as invalid.")
        grey = self._to_grey(frame.pixels)
        self._follow_size(grey.shape)
        return grey, poses or self._graph.at(frame)

    def _read(
        self, grey: Array, poses: FramePoses, pose: Matrix | UnusableFrameError, layout: Layout
    ) -> tuple[Picture, Matrix | UnusableFrameError, Layout]:
        """Judge the picture. If it shows another depth, the frame is placed again."""
        before = self._screen.state.live
        known = self._depth.state
        # Once a calibration fits, a flip is a change like any other.
        is_beginning = known.index is None or (known.index == 0 and not self._depth.has_changed)
        picture = self._screen.read(grey, layout, judge_orientation=is_beginning, is_frozen=self._repeats.is_frozen)
        if self._screen.state.upside_down:
            self._depth.state = DepthState()  # What it has seen so far was not the calibrated picture.
        if picture.problem is None and (picture.changed or known.index is None):
            probe_pose = self._probe_pose(poses) if known.index or isinstance(pose, UnusableFrameError) else pose
            live = LiveFrame(grey, picture.thumbnail, layout.inside, layout.fit, self._may_choose(poses), probe_pose)
            self._depth.see(live, before)
        now = self._depth.state
        if (now.index or 0) != (known.index or 0) or now.other_marks is not known.other_marks:
            if now.warp != known.warp:
                self._untracked = None
            pose, layout = self._place(grey.shape, poses)
        return picture, pose, layout

    def _probe_pose(self, poses: FramePoses) -> Matrix | None:
        """The pose under the first calibration, so that it follows the probe and not the depth."""
        try:
            return poses.image_to_reference(self._depth.calibrations.transforms(0))
        except UnusableFrameError:
            return None

    def _follow_size(self, shape: tuple[int, ...]) -> None:
        """Start again with frames of a new size, unless nothing says what they show."""
        if shape == self._screen.state.shape:
            return
        if self._tracked is None or self._depth.calibrations.has_size(shape):
            self._tracked = None
            self._screen.state = ScreenState(shape)
            self._depth.state = DepthState()

    def _place(self, shape: tuple[int, ...], poses: FramePoses) -> tuple[Matrix | UnusableFrameError, Layout]:
        """The frame's pose under the calibration in use, and the layout that serves it."""
        index = self._depth.state.index or 0
        calibration = self._depth.calibrations.transforms(index)
        if self._tracked and self._tracked.depth_index != index:
            self._tracked = None
        try:
            pose = poses.image_to_reference(calibration)
        except UnusableFrameError as error:
            if self._tracked and self._tracked.shape == shape and not self._depth.has_changed:
                return error.detached(), self._tracked
            pixel_mm = poses.pixel_mm(calibration)
            if pixel_mm is None:
                raise
            return error.detached(), self._untracked_layout(shape, pixel_mm)
        pixel_mm = pixel_size(pose)
        layout = self._tracked_layout(shape, pixel_mm)
        if problem := self._depth.problem():
            return problem, self._untracked_layout(shape, pixel_mm)
        return pose, layout

    def _tracked_layout(self, shape: tuple[int, ...], pixel_mm: tuple[float, float]) -> Layout:
        old = self._tracked
        if old and old.has_scale(pixel_mm):
            if old.shape == shape:
                return old
            raise UnusableFrameError(
                "frame_size_changed",
                f"Frames changed from {old.shape[1]} x {old.shape[0]} to {shape[1]} x {shape[0]} but the calibration "
                "did not. Restore the imaging depth, or send the calibration for the new one.",
            )
        self._tracked = self._new_layout(shape, pixel_mm, self._depth.state.index or 0)
        if old:
            self._screen.state = ScreenState(shape)
            self._depth.accept_picture()
        return self._tracked

    def _untracked_layout(self, shape: tuple[int, ...], calibrated_mm: tuple[float, float]) -> Layout:
        across, down = self._depth.state.warp.scale
        pixel_mm = (calibrated_mm[0] / abs(across), calibrated_mm[1] / abs(down))
        old = self._untracked
        if old is None or old.shape != shape or not old.has_scale(pixel_mm):
            old = self._untracked = self._new_layout(shape, pixel_mm, self._depth.state.index or 0)
        return old

    def _new_layout(self, shape: tuple[int, ...], pixel_mm: tuple[float, float], depth_index: int) -> Layout:
        return Layout(self._depth.calibrations.config(depth_index), shape, pixel_mm, depth_index)

    def _restored(self, state: LayoutState | None) -> Layout | None:
        if state is None:
            return None
        layout = self._new_layout(state.shape, state.pixel_mm, state.depth_index)
        layout.restore(state)
        return layout

    def _may_choose(self, poses: FramePoses) -> bool:
        """Whether the depths' calibrations apply. One that the feed carries takes their place."""
        name = self._depth.calibrations.name
        if name is None:
            return False
        route = poses.route()
        return route is None or any(link.name == name and not link.fed for link in route.links)
