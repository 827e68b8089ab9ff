"""The demo's spine case, step by step. It knows only what a lab would, and looks at the truth just to score itself."""

import itertools
import logging
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from sonostream.clients import descriptions
from sonostream.clients.calibration import known_tip_mm
from sonostream.clients.calibration_live import LiveCalibration
from sonostream.clients.cli import calibrate, navigation_text, terminal
from sonostream.clients.cli.calibrate_live import Caption, LiveChoices, guided, save_picture
from sonostream.clients.monitor.camera import Camera
from sonostream.clients.monitor.launch import save_screenshot
from sonostream.clients.monitor.mirror import SurfaceMirror
from sonostream.clients.monitor.pictures import frame_picture, surface_picture
from sonostream.clients.outputs import Outputs
from sonostream.clients.report.case_report import write_report
from sonostream.engine.arrays import transform_points
from sonostream.engine.bone.models import BoneModel
from sonostream.engine.calibration.chains import with_probe_calibration, with_transform
from sonostream.engine.calibration.collectors import WireCollector
from sonostream.engine.calibration.feeds import ToolFeed
from sonostream.engine.calibration.guides import PivotGuide, TouchGuide, WireGuide
from sonostream.engine.calibration.result import Calibration
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose
from sonostream.engine.tracking.names import TransformName
from sonostream.simulators.lab.bench import CalibrationBench
from sonostream.simulators.lab.equipment import Equipment
from sonostream.simulators.lab.files import write_lab
from sonostream.simulators.lab.patient import USUAL_LANDMARK, USUAL_SCREW, SimulatedPatient
from sonostream.simulators.replay import paced
from sonostream.stream.control import Control
from sonostream.stream.formats.configurations.config_file import write_config
from sonostream.stream.formats.configurations.plus_frames import CalibrationFrames
from sonostream.stream.formats.geometry.plans import read_landmarks, read_plan
from sonostream.stream.formats.volumes.ct import read_ct
from sonostream.stream.formats.volumes.images import read_volume
from sonostream.stream.sender import Sender

_Result = TypeVar("_Result")

_STEPS = 7
_PROBE = "simulated"
_PATIENCE_S = 60.0
_BENCH_SPEED = 3.0
_PAUSE_S = 3.0


class DemoStopped(Exception):
    """The user has closed the window."""


class DemoCase:
    """One case on a server, with a simulated lab. Without a window it does not wait, and saves pictures instead.

    cases: the folder that the server keeps its cases in.
    stop: set it to end the step that runs, which then raises `DemoStopped`.
    """

    def __init__(self, address: str, cases: Path, out: Path, model: BoneModel, has_window: bool) -> None:
        self.address = address
        self.out = out
        self.stop = threading.Event()
        self._cases = cases
        self._lab = out / "simulated-lab"
        self._model = model
        self._has_window = has_window
        self._speed = 1.0 if has_window else None
        self._steps = itertools.count(1)
        equipment = Equipment()
        self._bench = CalibrationBench(equipment)
        self._patient = SimulatedPatient(equipment)

    def announce(self, step: str) -> None:
        self._wait(0)
        print(f"\n{next(self._steps)} of {_STEPS}. {step}", flush=True)

    def calibrate(self) -> None:
        """Calibrate the stylus, the phantom and the probe, live. Call it from the main thread."""
        self.announce("Calibrate the stylus, the phantom and the probe")
        bench = self._bench

        def on_pivot(config: Config) -> PivotGuide:
            return PivotGuide(ToolFeed("Stylus", config, needs_reference=False))

        def on_landmarks(config: Config) -> TouchGuide:
            feed = ToolFeed("Stylus", config, needs_reference=True)
            return TouchGuide(feed, known_tip_mm(CalibrationFrames().touching, config), bench.phantom.landmarks)

        def on_wires(config: Config) -> WireGuide:
            return WireGuide(WireCollector("Probe", bench.phantom.patterns, config))

        live, tip = self._calibrated(on_pivot, "Stylus", bench.pivoting(), calibrate.PIVOT)
        live.apply(lambda config: with_transform(config, TransformName("StylusTip", "Stylus"), tip.matrix))
        live, pose = self._calibrated(on_landmarks, "Stylus", bench.touching(), calibrate.PHANTOM)
        live.apply(lambda config: with_transform(config, TransformName("Phantom", "Reference"), pose.matrix))
        with _without_warnings():  # Until the probe is calibrated, the server rightly skips its frames.
            live, image = self._calibrated(on_wires, None, bench.scanning(200), calibrate.WIRES)
        live.apply(lambda config: with_probe_calibration(config, TransformName("Image", "Probe"), image, None))
        with self._control() as control:
            write_config(self.out / "simulated-probe.toml", control.config())
        if not self._has_window:
            with suppress(SonostreamError):  # Without Qt's system libraries there are still the other pictures.
                save_picture(live, calibrate.WIRES, self.out / "calibration.png", offscreen=True)

    def sweep(self, frames: int) -> None:
        self.announce("Sweep a spine")
        with self._sender() as sender, self._control() as control:
            events = paced(self._patient.sweeping(frames), self._speed)
            for index, frame in enumerate(terminal.tracked(events, "Sweeping", frames)):
                self._wait(0)
                sender.send(frame)
                if index == frames // 4:
                    sender.flush()
                    Image.fromarray(frame_picture(control.latest())).save(self.out / "frame.png")
            sender.flush()
            Outputs(self.out / "bone.nrrd", "bone", surface=self.out / "bone.stl").save(control.channel)
            Outputs(self.out / "intensity.nrrd", "intensity").save(control.channel)
        print(descriptions.fates(sender.fates.pop("compounded", 0), sender.fates, sender.problems))

    def register(self) -> bool:
        """Load the CT, and register each of its levels. Returns whether the level to operate on is trusted."""
        self.announce("Register each level to the CT. They have moved since it was taken")
        lab = self._lab
        with self._control() as control:
            with terminal.progress_bar("Registering", None):
                write_lab(lab, self._bench, self._patient)
                control.load_ct(read_ct(lab / "bones.seg.nrrd"), each_bone=True)
                control.load_ct_image(read_volume(lab / "ct.nrrd"))
                while not all(live.result or live.problem for live in control.status().registrations.values()):
                    self._wait(0.1)
            levels = control.status().registrations
            self._save_volume_picture(control)
        for name, live in levels.items():
            if live.result and live.result.trusted:
                print(f"{name}: trusted, with an expected error of {live.result.expected_error_mm:.1f} mm.")
            else:
                print(f"{name}: not trusted. {live.result.doubts[0] if live.result else live.problem}")
        self._pause()
        chosen = levels[self._patient.screws[USUAL_SCREW].bone].result
        if not (chosen and chosen.trusted):
            print("Without trust there is no guidance, so the next two steps are left out. Try a longer sweep.")
            self._steps = itertools.count(next(self._steps) + 2)
        return bool(chosen and chosen.trusted)

    def check_landmark(self) -> None:
        self.announce("Check a landmark")
        with self._control() as control:
            control.load_plan(read_plan(self._lab / "plan.mrk.json"))
            control.load_landmarks(read_landmarks(self._lab / "landmarks.mrk.json"))
            checked = self._at_rest(
                self._patient.touching, USUAL_LANDMARK, lambda: control.check_landmark(USUAL_LANDMARK)
            )
        print(navigation_text.check(checked.check))

    def guide_screw(self) -> None:
        self.announce("Guide a screw")
        with self._control() as control:
            control.choose_screw(USUAL_SCREW)

            def look() -> str:
                shown = navigation_text.tools(control.navigation())
                if not self._has_window:
                    with suppress(SonostreamError):
                        save_screenshot(self.address, None, self.out / "monitor.png")
                return shown

            print(self._at_rest(self._patient.drilling, USUAL_SCREW, look))
            screw = self._patient.screws[USUAL_SCREW]
            result = control.status().registrations[screw.bone].result
        assert result is not None
        difference = np.subtract(result.ct_to_reference, self._patient.ct_to_reference[screw.bone])
        error_mm = np.linalg.norm(transform_points(difference, screw.target_mm))
        print(f"By the simulator's truth, the target is shown {error_mm:.2f} mm from where it is.")

    def report(self) -> None:
        self.announce("End the case, and report on it")
        with self._control() as control, terminal.progress_bar("Reporting", None):
            folder = self._cases / control.status().case.folder
            control.new_case()
            # A report never replaces another, but the demo's own may.
            page, *_ = write_report(folder, self._cases / "report", self._model)
            saved = shutil.copytree(page.parent, self.out / "simulated-report", dirs_exist_ok=True)
        print(f"Saved {saved / page.name}")

    def _calibrated(
        self, start: Callable[[Config], Any], tool: str | None, events: Iterable[Frame | Pose], caption: Caption
    ) -> tuple[LiveCalibration[Any], Calibration]:
        """Run one live calibration while the simulated hand moves."""
        live = LiveCalibration(self.address, _PROBE, tool, Config(), start)
        is_listening = threading.Event()

        def move() -> None:
            is_listening.wait()
            self._send_until(paced(events, _BENCH_SPEED if self._has_window else None, poses_too=True), live.stop)

        with ThreadPoolExecutor(1) as thread:
            moving = thread.submit(move)
            try:
                if self._has_window:
                    guide = guided(live, LiveChoices(), caption, is_listening.set)
                else:
                    guide = live.run(_PATIENCE_S, is_listening.set)
            finally:
                live.stop.set()
                is_listening.set()
            moving.result()
        result: Calibration = guide.result()
        print(f"Calibrated {caption.title}, with a held-out error of {result.error_mm:.2f} mm.", flush=True)
        return live, result

    def _at_rest(
        self, movement: Callable[[str, float], Iterator[Pose]], name: str, action: Callable[[], _Result]
    ) -> _Result:
        """Move the tool to a landmark or a target, and take an action while it stays there."""
        poses = movement(name, _PATIENCE_S)
        arriving = itertools.islice(poses, len(list(movement(name, 1.0))))
        self._send_until(paced(arriving, self._speed, poses_too=True), self.stop)
        self._wait(0)
        is_done = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            holding = thread.submit(self._send_until, paced(poses, poses_too=True), is_done)
            try:
                result = action()
                self._pause()
            finally:
                is_done.set()
            holding.result()
        return result

    def _save_volume_picture(self, control: Control) -> None:
        mirror = SurfaceMirror()
        mirror.pull(control, None, *control.status().registrations.values())
        scenery = mirror.scenery
        camera = Camera.facing(scenery.points_mm, control.latest().image_to_reference)
        picture, _ = surface_picture(
            scenery.points_mm, scenery.spacing_mm, camera, (960, 720), scenery.ct_mm, scenery.residuals_mm
        )
        Image.fromarray(picture).save(self.out / "volume.png")

    def _send_until(self, events: Iterable[Frame | Pose], enough: threading.Event) -> None:
        with self._sender() as sender:
            for event in itertools.takewhile(lambda _: not enough.is_set(), events):
                sender.send(event)

    def _sender(self) -> Sender:
        return Sender(None, self.address, _PROBE, "replay", _PATIENCE_S)

    def _control(self) -> Control:
        return Control(self.address, _PATIENCE_S)

    def _pause(self) -> None:
        self._wait(_PAUSE_S if self._has_window else 0)

    def _wait(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise DemoStopped


@contextmanager
def _without_warnings() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
