"""The one per-frame pipeline: locate the frame, map it, check its pose, compound it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonostream.engine.arrays import Array, Matrix
from sonostream.engine.bone.maps import BoneMap
from sonostream.engine.bone.models import BoneModel, load_model
from sonostream.engine.config import Config
from sonostream.engine.errors import UnusableFrameError
from sonostream.engine.events import Command, Configure, Drop, Event, Frame, Pose
from sonostream.engine.geometry.grid import ScanGrid
from sonostream.engine.picture.freeze import FreezeGate
from sonostream.engine.picture.locator import Located, Locator
from sonostream.engine.tracking.gates import JumpGate
from sonostream.engine.volume.sparse import SparseVolume

Prior = Callable[[ScanGrid, Matrix], Array]
"""Further evidence for each cell of a placed frame, as log-likelihood ratios."""


@dataclass(frozen=True)
class Result:
    """A frame's fate: `compounded`, or the reason that it was skipped, which `message` explains."""

    fate: str
    message: str = ""
    grey: Array | None = None
    map: BoneMap | None = None
    image_to_reference: Matrix | None = None


class Pipeline:
    """One probe's state. Not thread-safe: one thread owns it."""

    def __init__(
        self, config: Config | None = None, model: BoneModel | str | Path = "default", prior: Prior | None = None
    ) -> None:
        self._model = model if isinstance(model, BoneModel) else load_model(model)
        self._prior = prior
        self.paused = False
        self.epoch = 0
        """Counts the times that the volume started again."""
        self._start(config or Config())

    @property
    def warning(self) -> str:
        """A doubt about frames that are being compounded all the same."""
        return "The tracker repeats one pose while the image changes." if self._freezes.stuck >= 10 else ""

    @property
    def has_poses(self) -> bool:
        return bool(self._locator.poses)

    def awaits_poses(self, frame: Frame) -> bool:
        return self._locator.poses.is_behind(frame)

    def handle(self, event: Event) -> Result | None:
        """Frames and drops give a result; other events give none."""
        match event:
            case Frame():
                return self.process(event)
            case Drop(reason, message):
                return self._counted(Result(reason, message))
            case Pose():
                self._locator.poses.add(event)
            case Configure(config):
                self._start(config)
            case Command("reset"):
                poses = self._locator.poses  # A calibration that was sent once outlives the volume.
                self._start(self.config)
                self._locator.poses = poses
            case Command(action):
                self.paused = action == "pause"
        return None

    def process(self, frame: Frame) -> Result:
        try:
            located = self._locator.locate(frame)
        except UnusableFrameError as problem:
            return self._counted(Result(problem.reason, str(problem)))
        pose = None if isinstance(located.pose, UnusableFrameError) else located.pose
        prior = self._prior(located.grid, pose) if self._prior and pose is not None else None
        bone = self._model.map(located.grey, located.grid, prior)
        try:
            self._compound(located, bone)
        except UnusableFrameError as problem:
            return self._counted(Result(problem.reason, str(problem), located.grey, bone, pose))
        return self._counted(Result("compounded", "", located.grey, bone, pose))

    def _compound(self, located: Located, bone: BoneMap) -> None:
        if self.paused:
            raise UnusableFrameError("paused", "Compounding is paused.")
        if isinstance(located.pose, UnusableFrameError):
            raise located.pose.detached()
        rows, columns = located.grey.shape
        centre_mm = tuple((a * columns + b * rows) / 2 + shift for a, b, _, shift in located.pose.tolist()[:3])
        if self._jumps.check(centre_mm) and self.compounded == 1:
            # Nothing could vouch for the first pose, and its successors agree that it was the stray one.
            self._empty_volume()
            self.skipped["pose_jump"] += 1
        self._freezes.check(located.grey, centre_mm)
        self.volume.insert(located.grey, bone, located.pose)

    def _counted(self, result: Result) -> Result:
        if result.fate == "compounded":
            self.compounded += 1
        else:
            self.skipped[result.fate] += 1
            self.problems[result.fate] = result.message
        return result

    def _start(self, config: Config) -> None:
        self.config = config
        self.skipped: Counter[str] = Counter()
        self.problems: dict[str, str] = {}
        """The latest message for each reason in `skipped`."""
        self._locator, self._jumps, self._freezes = Locator(config), JumpGate(), FreezeGate()
        self._empty_volume()

    def _empty_volume(self) -> None:
        error_mm = float(np.hypot(self.config.tracker_error_mm, self.config.calibration_error_mm))
        self.volume = SparseVolume(self.config.spacing_mm, error_mm)
        self.compounded = 0
        self.epoch += 1
