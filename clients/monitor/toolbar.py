"""The operator's controls, each with a shortcut.

The case can change while a dialog is open, so each action notes the case and the probe before it opens one.
"""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QFileDialog, QInputDialog, QMessageBox, QToolBar

from sonostream.clients.monitor import registration_text, theme
from sonostream.clients.monitor.feed import Feed
from sonostream.clients.monitor.player import PROBE, Player
from sonostream.clients.monitor.replay_bar import ReplayBar
from sonostream.clients.monitor.state import MonitorState
from sonostream.clients.monitor.tasks import Tasks, require_case
from sonostream.clients.sources import Reading
from sonostream.engine.volume.boxes import SparseChannel
from sonostream.engine.volume.dense import Channel
from sonostream.stream.control import Control
from sonostream.stream.formats.sweeps import opening, pictures
from sonostream.stream.formats.sweeps.picture_folder import picture_names

_NEED_A_PROBE = ("Pause", "Reset", "Save")
_LEAST_SLICES = 5


class Toolbar(QToolBar):
    """The buttons that act on the server, and the list of probes. by_name: each button's action."""

    def __init__(self, feed: Feed, tasks: Tasks, replay_bar: ReplayBar) -> None:
        super().__init__()
        self._feed = feed
        self._tasks = tasks
        self._replay_bar = replay_bar
        self._state = MonitorState()
        self.by_name: dict[str, QAction] = {}
        self._add("New case", "Ctrl+N", self._new_case)
        self._add("Pause", "Ctrl+P", self._pause_or_resume)
        self._add("Reset", "Ctrl+Backspace", self._reset)
        self._add("Record", "Ctrl+R", self._toggle_recording)
        self._add("Save", "Ctrl+S", self._save)
        self._add("Load CT", "Ctrl+L", self._load_ct)
        self._add("Lock", "Ctrl+K", self._toggle_lock)
        self._add("Keep since bump", "Ctrl+B", self._keep_since_bump)
        self._add("Open recording", "Ctrl+O", self._open_recording)

        self.probes = theme.drop_down()
        self.probes.activated.connect(self._choose_probe)
        self.addWidget(self.probes)
        next_probe = QAction(self)
        next_probe.setShortcut("Ctrl+Tab")
        next_probe.triggered.connect(lambda: self._choose_probe((self.probes.currentIndex() + 1) % self.probes.count()))
        self.probes.addAction(next_probe)

    def display(self, state: MonitorState) -> None:
        self._state = state
        for name, action in self.by_name.items():
            action.setEnabled(state.details is not None if name in _NEED_A_PROBE else state.status is not None)
        self.by_name["Pause"].setText("Resume" if self._paused else "Pause")
        self.by_name["Record"].setText("Stop recording" if self._recording else "Record")
        registrations = registration_text.by_urgency(state.status)
        self.by_name["Lock"].setVisible(self._locked or any(live.result for live in registrations))
        self.by_name["Lock"].setText("Unlock" if self._locked else "Lock")
        self.by_name["Keep since bump"].setVisible(registration_text.bumped(state.status) is not None)

        names = list(state.status.probes) if state.status else []
        if state.awaited_probe:
            names.append(state.awaited_probe)
        theme.set_items(self.probes, {None: "Any probe", **{name: name for name in names}})
        chosen = self._feed.choices.probe
        self.probes.setCurrentIndex(self.probes.findData(chosen) if chosen in names else 0)

    @property
    def _paused(self) -> bool:
        return self._state.details is not None and self._state.details.paused

    @property
    def _recording(self) -> bool:
        return self._state.status is not None and self._state.status.case.recording

    @property
    def _locked(self) -> bool:
        return any(live.locked for live in registration_text.by_urgency(self._state.status))

    def _add(self, name: str, keys: str, handler: Callable[[], None]) -> None:
        action = self.addAction(name)
        action.setShortcut(keys)
        action.setToolTip(keys)
        action.triggered.connect(handler)
        self.by_name[name] = action

    def _choose_probe(self, index: int) -> None:
        self._feed.choices.probe = self.probes.itemData(index)

    def _new_case(self) -> None:
        case_id = self._state.case_id
        question = "The volumes are saved, then everything is cleared.\nThe new case's name:"
        name, agreed = QInputDialog.getText(self, "New case", question)
        if not agreed:
            return
        self._replay_bar.stop()
        self._tasks.start(
            "Beginning the case",
            case_id,
            lambda control: control.new_case(name.strip() or None),
            when_done=_saved_files,
            outlives_case=True,
        )

    def _pause_or_resume(self) -> None:
        probe = self._state.probe
        command = Control.resume if self._paused else Control.pause
        self._tasks.start("Asking the server", self._state.case_id, lambda control: command(control, probe), _nothing)

    def _reset(self) -> None:
        state = self._state
        if self._confirmed("Reset", "Empty the volume on show? The server saves it first."):
            self._tasks.start(
                "Saving and resetting", state.case_id, lambda control: control.reset(state.probe), _saved_files
            )

    def _keep_since_bump(self) -> None:
        case_id = self._state.case_id
        bumped = registration_text.bumped(self._state.status)
        question = "Empty the volume, and register to the frames since the marker moved? The server saves it first."
        if bumped and self._confirmed("Keep since bump", question):
            self._tasks.start("Saving", case_id, lambda control: control.keep_since_bump(bumped.probe), _saved_files)

    def _toggle_lock(self) -> None:
        wanted = not self._locked
        case_id = self._state.case_id
        self._tasks.start("Asking the server", case_id, lambda control: control.lock_registration(wanted), _nothing)

    def _toggle_recording(self) -> None:
        wanted = not self._recording
        self._tasks.start("Asking the server", self._state.case_id, lambda control: control.record(wanted), _nothing)

    def _save(self) -> None:
        state = self._state
        kinds = "Volume (*.nrrd *.nii.gz *.mha);;Surface (*.stl *.ply)"
        name, kind = QFileDialog.getSaveFileName(self, "Save the volume or surface", "", kinds)
        if not name:
            return
        if not Path(name).suffix:
            name += ".stl" if "Surface" in kind else ".nrrd"
        self._tasks.start("Saving", state.case_id, lambda control: _save_bone(control, state, Path(name)))

    def _load_ct(self) -> None:
        state = self._state
        path = self._choose_file("Load a CT and register", "CT, label map, mesh, or any slice of a DICOM series (*)")
        if path:
            self._tasks.start("Reading the CT", state.case_id, lambda control: _send_ct(control, state.probe, path))

    def _open_recording(self) -> None:
        case_id = self._state.case_id
        patterns = " ".join(f"*{suffix}" for suffix in opening.SUFFIXES)
        title = "Open a recording, or any picture of a folder"
        path = self._choose_file(title, f"Recordings ({patterns});;All files (*)")
        if path is None:
            return
        reading = self._ask_how_to_read(path)
        in_folder = path.suffix.lower() in pictures.SUFFIXES and len(picture_names(path.parent)) > 1
        sweep = path.parent if in_folder else path
        self._replay_bar.stop()
        self._tasks.start("Opening", case_id, lambda _: Player(sweep, reading, self._feed.server, case_id), self._play)

    def _ask_how_to_read(self, path: Path) -> Reading:
        """Ask for the configuration and the poses, unless this kind of file holds them."""
        suffix = path.suffix.lower()
        if suffix == ".mcap":
            return Reading()
        title = "Its configuration; cancel if the frames carry their own calibration"
        config = self._choose_file(title, "Configurations (*.toml *.xml)", path.parent)
        if suffix in opening.SEQUENCES:
            return Reading(config=config)
        return Reading(config=config, poses=self._choose_file("Its poses", "Tables (*.csv *.tsv *.txt)", path.parent))

    def _play(self, player: Player) -> None:
        self._replay_bar.start(player)
        self._feed.choices.probe = PROBE

    def _confirmed(self, title: str, question: str) -> bool:
        yes = QMessageBox.StandardButton.Yes
        no = QMessageBox.StandardButton.No
        return QMessageBox.question(self, title, question, yes | no, no) == yes

    def _choose_file(self, title: str, kinds: str, folder: Path = Path()) -> Path | None:
        name, _ = QFileDialog.getOpenFileName(self, title, str(folder), kinds)
        return Path(name) if name else None


def _nothing(_: object) -> None:
    """No message, for a task whose result the window shows anyway."""


def _saved_files(paths: list[str]) -> str:
    return f"The server saved {' and '.join(paths)}" if paths else "Done."


def _save_bone(control: Control, state: MonitorState, path: Path) -> str:
    """Save the bone of the state's case and probe, as a volume or a surface by the file's suffix."""
    from sonostream.clients.outputs import Outputs
    from sonostream.engine.volume.ridge import ridge_surface
    from sonostream.stream.formats.geometry import meshes

    def read(channel: Channel) -> SparseChannel:
        bricks = control.channel(channel, state.probe)
        require_case(control, state.case_id)
        return bricks

    if path.suffix.lower() not in meshes.OUTPUT_SUFFIXES:
        return Outputs(path, "bone").save(read)
    meshes.write_mesh(path, ridge_surface(read("bone")))
    return f"Saved {path}"


def _send_ct(control: Control, probe: str | None, path: Path) -> str:
    """Give the server a CT. A file dialog cannot choose a folder, so one slice stands for its DICOM series."""
    from sonostream.stream.formats.volumes.ct import read_ct

    if path.suffix.lower() in ("", ".dcm") and len(list(path.parent.glob(f"*{path.suffix}"))) >= _LEAST_SLICES:
        path = path.parent
    control.load_ct(read_ct(path), probe=probe)
    return "The CT is loaded. It is registered as the volume grows."
