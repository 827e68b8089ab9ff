"""The operator's controls, each with a shortcut."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QComboBox, QFileDialog, QInputDialog, QMessageBox, QToolBar

from sonostream.clients.monitor.feed import Feed
from sonostream.clients.monitor.jobs import Jobs
from sonostream.clients.monitor.player import PROBE, Player
from sonostream.clients.monitor.state import State
from sonostream.stream.control import Control
from sonostream.stream.formats.sweeps import opening as sweeps
from sonostream.stream.formats.sweeps import pictures
from sonostream.stream.formats.sweeps.picture_folder import picture_names

_ANY_PROBE = "Any probe"


def _saved(paths: list[str]) -> str:
    return f"The server saved {' and '.join(paths)}" if paths else "Done."


class Toolbar(QToolBar):
    def __init__(self, feed: Feed, jobs: Jobs, use_player: Callable[[Player | None], None]) -> None:
        super().__init__()
        self._feed, self._jobs, self._use_player = feed, jobs, use_player
        self.by_name: dict[str, QAction] = {}
        for name, keys, handler in (
            ("New case", "Ctrl+N", self._new_case),
            ("Pause", "Ctrl+P", self._pause),
            ("Reset", "Ctrl+Backspace", self._reset),
            ("Record", "Ctrl+R", self._record),
            ("Save", "Ctrl+S", self._save),
            ("Load CT", "Ctrl+L", self._load_ct),
            ("Open recording", "Ctrl+O", self._open),
        ):
            self.by_name[name] = action = self.addAction(name)
            action.setShortcut(keys)
            action.setToolTip(keys)
            action.triggered.connect(handler)
        self.probes = QComboBox()
        self.probes.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.probes.activated.connect(self._choose_probe)
        self.addWidget(self.probes)
        (cycle := QAction(self)).setShortcut("Ctrl+Tab")
        cycle.triggered.connect(lambda: self._choose_probe((self.probes.currentIndex() + 1) % self.probes.count()))
        self.probes.addAction(cycle)

    def display(self, state: State) -> None:
        status, details = state.status, state.details
        for name, action in self.by_name.items():
            action.setEnabled(bool(details if name in ("Pause", "Reset", "Save") else status))
        self.by_name["Pause"].setText("Resume" if details and details.paused else "Pause")
        self.by_name["Record"].setText("Stop recording" if status and status.case.recording else "Record")
        names = list(dict.fromkeys([_ANY_PROBE, *(status.probes if status else ()), *filter(None, [self._feed.probe])]))
        if names != list(map(self.probes.itemText, range(self.probes.count()))):
            self.probes.clear()
            self.probes.addItems(names)
        self.probes.setCurrentText(self._feed.probe or _ANY_PROBE)

    def _choose_probe(self, index: int) -> None:
        self._feed.probe = self.probes.itemText(index) if index else None

    def _new_case(self) -> None:
        name, agreed = QInputDialog.getText(
            self, "New case", "The volumes are saved, then everything is cleared.\nThe new case's name:"
        )
        if agreed:
            self._use_player(None)
            self._feed.probe = None if self._feed.probe == PROBE else self._feed.probe
            self._jobs.start("Beginning the case", lambda control: control.new_case(name.strip() or None), _saved)

    def _pause(self) -> None:
        probe, details = self._feed.state.probe, self._feed.state.details
        command = Control.resume if details and details.paused else Control.pause
        self._jobs.start("Asking the server", lambda control: command(control, probe), lambda _: "")

    def _reset(self) -> None:
        probe, buttons = self._feed.state.probe, QMessageBox.StandardButton
        question = "Empty the volume on show? The server saves it first."
        if QMessageBox.question(self, "Reset", question, buttons.Yes | buttons.No, buttons.No) == buttons.Yes:
            self._jobs.start("Saving and resetting", lambda control: control.reset(probe), _saved)

    def _record(self) -> None:
        on = not (self._feed.state.status and self._feed.state.status.case.recording)
        self._jobs.start("Asking the server", lambda control: control.record(on), lambda _: "")

    def _save(self) -> None:
        kinds = "Volume (*.nrrd *.nii.gz *.mha);;Surface (*.stl *.ply)"
        (name, kind), probe = (
            QFileDialog.getSaveFileName(self, "Save the volume or surface", "", kinds),
            self._feed.state.probe,
        )

        def save(control: Control) -> str:
            from sonostream.engine.volume.ridge import ridge_surface
            from sonostream.stream.formats.geometry import meshes
            from sonostream.stream.formats.volumes import images as volumes

            path, bone = (
                Path(name if Path(name).suffix else name + (".stl" if "Surface" in kind else ".nrrd")),
                control.snapshot("bone", probe),
            )
            if path.suffix.lower() in meshes.OUTPUT_SUFFIXES:
                meshes.write_mesh(path, ridge_surface(bone))
            else:
                volumes.write_volume(path, bone)
            return f"Saved {path}"

        if name:
            self._jobs.start("Saving", save)

    def _load_ct(self) -> None:
        kinds = "CT, label map, mesh, or any slice of a DICOM series (*)"
        name, probe = QFileDialog.getOpenFileName(self, "Load a CT and register", "", kinds)[0], self._feed.state.probe

        def load(control: Control) -> str:
            from sonostream.stream.formats.volumes.ct import read_ct

            path = Path(name)
            sliced = path.suffix.lower() in ("", ".dcm") and len(list(path.parent.glob(f"*{path.suffix}"))) > 4
            control.load_ct(read_ct(path.parent if sliced else path), probe=probe)
            return "The CT is loaded. It is registered as the volume grows."

        if name:
            self._jobs.start("Reading the CT", load)

    def _open(self) -> None:
        def chosen(title: str, near: Path, kinds: str) -> Path | None:
            name = QFileDialog.getOpenFileName(self, title, str(near), kinds)[0]
            return Path(name) if name else None

        kinds = f"Recordings ({' '.join(f'*{suffix}' for suffix in sweeps.SUFFIXES)});;All files (*)"
        if not (path := chosen("Open a recording, or any picture of a folder", Path(), kinds)):
            return
        suffix, config, poses = path.suffix.lower(), None, None
        if suffix != ".mcap":
            title = "Its configuration; cancel if the frames carry their own calibration"
            config = chosen(title, path.parent, "Configurations (*.toml *.xml)")
        if suffix not in (".mcap", *sweeps.SEQUENCES):
            poses = chosen("Its poses", path.parent, "Tables (*.csv *.tsv *.txt)")
        sweep = path.parent if suffix in pictures.SUFFIXES and len(picture_names(path.parent)) > 1 else path

        def play(player: Player) -> None:
            self._use_player(player)
            self._feed.probe = PROBE

        self._use_player(None)
        self._jobs.start("Opening", lambda _: Player(sweep, config, self._feed.server, poses), play)
