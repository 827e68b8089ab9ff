"""What the operator can ask of the server.

The case can change while a dialog is open, so each action notes the case and the probe before it opens one.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QInputDialog, QMessageBox, QWidget

from sonostream.clients.monitor import file_tasks, registration_text, words
from sonostream.clients.monitor.follower import ViewChoices
from sonostream.clients.monitor.player import PROBE, Player
from sonostream.clients.monitor.replay_bar import ReplayBar
from sonostream.clients.monitor.state import MonitorState
from sonostream.clients.monitor.tasks import Tasks
from sonostream.clients.sources import Reading
from sonostream.engine.errors import SonostreamError
from sonostream.stream.control import Control
from sonostream.stream.formats.sweeps import opening, pictures
from sonostream.stream.formats.sweeps.picture_folder import picture_names
from sonostream.stream.protocol import Checked

_CT_FILES = "CT, label map, mesh, or any slice of a DICOM series (*)"
_REFUSAL_S = 4.0


class Operator:
    """The operator's actions. Each opens its dialogs over `window`, and leaves the work to `tasks`.

    state: the one on show.
    """

    def __init__(
        self, window: QWidget, server: str | None, choices: ViewChoices, tasks: Tasks, replay_bar: ReplayBar
    ) -> None:
        self.state = MonitorState()
        self._window = window
        self._server = server
        self._choices = choices
        self._tasks = tasks
        self._replay_bar = replay_bar
        self._chosen_landmark: tuple[str, str] | None = None  # With its case's id.
        self._refused_until = 0.0

    @property
    def paused(self) -> bool:
        return self.state.details is not None and self.state.details.paused

    @property
    def recording(self) -> bool:
        return self.state.status is not None and self.state.status.case.recording

    @property
    def locked(self) -> bool:
        return any(live.locked for live in self.state.registrations)

    @property
    def landmark(self) -> str | None:
        """The landmark to touch: the user's choice, or else the server's."""
        for landmark in self.state.navigation.landmarks:
            if (landmark.name, self.state.case_id) == self._chosen_landmark:
                return landmark.name
        return self.state.navigation.next_landmark

    @property
    def check_refused(self) -> bool:
        """Whether a check has just been refused, as with a moving tip. The last result must not pass for its own."""
        return time.monotonic() < self._refused_until

    def next_landmark(self) -> None:
        names = [landmark.name for landmark in self.state.navigation.landmarks]
        if self.landmark in names:
            self._chosen_landmark = (names[(names.index(self.landmark) + 1) % len(names)], self.state.case_id)

    def check_landmark(self) -> None:
        name = self.landmark

        def check(control: Control) -> Checked:
            self._refused_until = 0.0
            try:
                return control.check_landmark(name)
            except SonostreamError:
                self._refused_until = time.monotonic() + _REFUSAL_S
                raise

        def report(checked: Checked) -> str:
            self._chosen_landmark = None
            return words.check_result(checked.check)

        self._tasks.start(f"Checking {name}", self.state.case_id, check, report, urgent=True)

    def next_screw(self) -> None:
        """Choose each screw in turn, and then whichever is nearest."""
        choices = [*(screw.name for screw in self.state.navigation.screws), None]
        name = choices[(choices.index(self.state.navigation.chosen_screw) + 1) % len(choices)]
        message = f"Guiding to {name or 'the nearest path'}."
        self._tasks.start(
            "Choosing", self.state.case_id, lambda control: control.choose_screw(name), lambda _: message, urgent=True
        )

    def load_plan(self) -> None:
        self._load_markups("Load a plan", file_tasks.send_plan)

    def load_landmarks(self) -> None:
        self._load_markups("Load landmarks", file_tasks.send_landmarks)

    def new_case(self) -> None:
        case_id = self.state.case_id
        question = "The volumes are saved, then everything is cleared.\nThe new case's name:"
        name, agreed = QInputDialog.getText(self._window, "New case", question)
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

    def pause_or_resume(self) -> None:
        probe = self.state.probe
        command = Control.resume if self.paused else Control.pause
        self._tasks.start("Asking the server", self.state.case_id, lambda control: command(control, probe), _nothing)

    def reset(self) -> None:
        state = self.state
        if self._confirmed("Reset", "Empty the volume on show? The server saves it first."):
            self._tasks.start(
                "Saving and resetting", state.case_id, lambda control: control.reset(state.probe), _saved_files
            )

    def keep_since_bump(self) -> None:
        case_id = self.state.case_id
        bumped = registration_text.bumped(self.state.registrations)
        question = "Empty the volume, and register to the frames since the marker moved? The server saves it first."
        if bumped and self._confirmed("Keep since bump", question):
            self._tasks.start("Saving", case_id, lambda control: control.keep_since_bump(bumped.probe), _saved_files)

    def toggle_lock(self) -> None:
        wanted = not self.locked
        case_id = self.state.case_id
        self._tasks.start("Asking the server", case_id, lambda control: control.lock_registration(wanted), _nothing)

    def toggle_recording(self) -> None:
        wanted = not self.recording
        self._tasks.start("Asking the server", self.state.case_id, lambda control: control.record(wanted), _nothing)

    def save(self) -> None:
        state = self.state
        kinds = "Volume (*.nrrd *.nii.gz *.mha);;Surface (*.stl *.ply)"
        name, kind = QFileDialog.getSaveFileName(self._window, "Save the volume or surface", "", kinds)
        if not name:
            return
        if not Path(name).suffix:
            name += ".stl" if "Surface" in kind else ".nrrd"
        self._tasks.start("Saving", state.case_id, lambda control: file_tasks.save_bone(control, state, Path(name)))

    def load_ct(self, each_bone: bool = False) -> None:
        send = partial(file_tasks.send_ct, probe=self.state.probe, each_bone=each_bone)
        self._choose_and_send_ct("Load a CT and register", _CT_FILES, send)

    def load_ct_picture(self) -> None:
        kinds = "CT, or any slice of a DICOM series (*)"
        self._choose_and_send_ct("Load the CT that the bones were segmented from", kinds, file_tasks.send_ct_picture)

    def open_recording(self) -> None:
        case_id = self.state.case_id
        patterns = " ".join(f"*{suffix}" for suffix in opening.SUFFIXES)
        title = "Open a recording, or any picture of a folder"
        path = self._choose_file(title, f"Recordings ({patterns});;All files (*)")
        if path is None:
            return
        reading = self._ask_how_to_read(path)
        in_folder = path.suffix.lower() in pictures.SUFFIXES and len(picture_names(path.parent)) > 1
        sweep = path.parent if in_folder else path
        self._replay_bar.stop()
        self._tasks.start("Opening", case_id, lambda _: Player(sweep, reading, self._server, case_id), self._play)

    def _choose_and_send_ct(self, title: str, kinds: str, send: Callable[[Control, Path], str]) -> None:
        case_id = self.state.case_id
        if path := self._choose_file(title, kinds):
            self._tasks.start(
                "Reading the CT", case_id, lambda _: file_tasks.in_own_process(send, self._server, case_id, path)
            )

    def _load_markups(self, title: str, send: Callable[[Control, list[Path]], str]) -> None:
        case_id = self.state.case_id
        names, _ = QFileDialog.getOpenFileNames(self._window, title, "", "Slicer's markups (*.json *.fcsv)")
        if names:
            self._tasks.start("Reading", case_id, lambda control: send(control, [Path(name) for name in names]))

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
        self._choices.probe = PROBE

    def _confirmed(self, title: str, question: str) -> bool:
        yes = QMessageBox.StandardButton.Yes
        no = QMessageBox.StandardButton.No
        return QMessageBox.question(self._window, title, question, yes | no, no) == yes

    def _choose_file(self, title: str, kinds: str, folder: Path = Path()) -> Path | None:
        name, _ = QFileDialog.getOpenFileName(self._window, title, str(folder), kinds)
        return Path(name) if name else None


def _nothing(_: object) -> None:
    """No message, for a task whose result the window shows anyway."""


def _saved_files(paths: list[str]) -> str:
    return f"The server saved {' and '.join(paths)}" if paths else "Done."
