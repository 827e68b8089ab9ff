"""The fetal page: pick a volume and a keyword, see the plane, correct it, and save it."""

import itertools
from pathlib import Path
from typing import NamedTuple

from PySide6.QtWidgets import QDoubleSpinBox, QFileDialog, QHBoxLayout, QLineEdit, QPushButton, QVBoxLayout, QWidget

from sonostream.clients.fetal_correction import corrected
from sonostream.clients.fetal_report import describe, write_report
from sonostream.clients.monitor import theme
from sonostream.clients.monitor.fetal_planes import FetalPlanes
from sonostream.clients.monitor.state import MonitorState
from sonostream.clients.monitor.tasks import Tasks
from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, keys_for
from sonostream.engine.fetal.findings import Detection
from sonostream.engine.volume.dense import Volume
from sonostream.stream.control import Control

_LEAST_WEEKS = 8
_AGE_UNKNOWN = 7.5  # The age field shows its lowest value as words.


class MeasuredScan(NamedTuple):
    """A 3-D scan, its number on the server, and what was found in it."""

    number: int
    detection: Detection
    volume: Volume


class FetalView(QWidget):
    """The fetal page. One query measures every anatomy, so a keyword only chooses which is shown.

    shown: the scan on show, with the user's corrections.
    """

    def __init__(self, tasks: Tasks) -> None:
        super().__init__()
        self.shown: MeasuredScan | None = None
        self._tasks = tasks
        self._key = "cerebellum"
        self._case_id = ""
        self._published: tuple[int, Detection] | None = None
        self._answer = theme.TextLabel(points=18, wrap=True)
        self._note = theme.TextLabel(points=10, colour=theme.DIM, wrap=True)
        self.planes = FetalPlanes(on_drag=self._correct)

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(self._make_controls())
        layout.addWidget(self._answer)
        layout.addWidget(self.planes, stretch=1)
        layout.addWidget(self._note)
        self._draw()

    def display(self, state: MonitorState) -> None:
        self.setEnabled(bool(state.case_id))  # Until then, there is no case for a task to belong to.
        if state.status is None:
            return
        if self._case_id not in ("", state.case_id):
            self.shown = None
            self.weeks.setValue(_AGE_UNKNOWN)
            self._draw()
        self._case_id = state.case_id
        numbers = [volume.number for volume in reversed(state.status.volumes)]
        theme.set_items(self.volumes, {number: f"Volume {number}" for number in numbers})
        if state.detection is not self._published:
            self._published = state.detection
            if state.detection is not None and self.shown is None:
                self._fetch_published(*state.detection)

    def ask(self, keyword: str) -> None:
        """Show an anatomy. The server is queried only if the volume or the age has changed."""
        try:
            self._key = keys_for([keyword])[0]
        except SonostreamError as error:
            self._tasks.report_failure(str(error))
            return
        number = self.volumes.currentData()
        weeks = self._age_weeks()
        if self.shown is not None and self.shown.number == number:
            result = self.shown.detection.result
            if result.weeks == weeks and self._key in result.findings:
                self._draw()
                return
        self._tasks.start("Measuring", self._case_id, lambda control: _measure(control, number, weeks), self._show)

    def _make_controls(self) -> QHBoxLayout:
        self.open = QPushButton("Open volume")
        self.open.clicked.connect(self._open)
        self.volumes = theme.drop_down()
        self.volumes.activated.connect(lambda: self.ask(self._key))
        self.weeks = QDoubleSpinBox(minimum=_AGE_UNKNOWN, maximum=44, decimals=1, suffix=" weeks")
        self.weeks.setSpecialValueText("Age unknown")
        self.weeks.setKeyboardTracking(False)
        self.weeks.valueChanged.connect(self._age_changed)
        self.keyword = QLineEdit(placeholderText="Keyword")
        self.keyword.returnPressed.connect(lambda: self.ask(self.keyword.text()))
        self._buttons = {key: self._anatomy_button(key) for key in ANATOMIES}
        self.save = QPushButton("Save report")
        self.save.setToolTip("The report, its pictures, and the volume with its markups for retraining")
        self.save.clicked.connect(self._save)

        row = QHBoxLayout()
        for widget in (self.open, self.volumes, self.weeks, self.keyword, *self._buttons.values(), self.save):
            row.addWidget(widget)
        return row

    def _anatomy_button(self, key: str) -> QPushButton:
        button = theme.toggle_button(key.replace("_", " ").capitalize())
        button.clicked.connect(lambda: self.ask(key))
        return button

    def _age_weeks(self) -> float | None:
        return self.weeks.value() if self.weeks.value() >= _LEAST_WEEKS else None

    def _age_changed(self) -> None:
        if self.shown is not None:
            self.ask(self._key)

    def _fetch_published(self, number: int, detection: Detection) -> None:
        def fetch(control: Control) -> MeasuredScan:
            return MeasuredScan(number=number, detection=detection, volume=control.held_volume(number))

        self._tasks.start("Fetching the volume", self._case_id, fetch, self._show_published)

    def _show_published(self, scan: MeasuredScan) -> None:
        """Show another client's answer, unless it would displace the user's own work."""
        if self.shown is not None:
            return
        result = scan.detection.result
        if self._key not in result.findings:
            self._key = next(iter(result.findings))
        self.weeks.setValue(result.weeks or _AGE_UNKNOWN)
        self._show(scan)

    def _show(self, scan: MeasuredScan) -> None:
        self.shown = scan
        self._draw()

    def _draw(self) -> None:
        self._draw_measurement()
        scan = self.shown
        if scan is None or self._key not in scan.detection.pictures:
            self.planes.clear_planes()
            return
        finding = scan.detection.result.findings[self._key]
        self.planes.show_planes(finding, scan.detection.pictures[self._key], scan.volume, is_head=self._key == HEAD)

    def _draw_measurement(self) -> None:
        """Draw everything but the planes, which must stay as they are while a caliper is dragged."""
        scan = self.shown
        finding = scan.detection.result.findings.get(self._key) if scan else None
        for key, button in self._buttons.items():
            button.setChecked(finding is not None and key == self._key)
        self.save.setEnabled(scan is not None)
        if scan is None or finding is None:
            self._answer.setText("Open or pick a volume, then a keyword.")
            self._note.setText("")
            self.planes.show_chart(self._key, value_mm=None, weeks=None)
            return
        self._answer.setText(f"{ANATOMIES[self._key].title}: {describe(finding)}")
        self._note.setText(f"Volume {scan.number}. Drag a caliper to correct it. {scan.detection.result.note}")
        self.planes.show_chart(self._key, finding.value_mm, scan.detection.result.weeks)

    def _correct(self, ends_mm: Array) -> None:
        assert self.shown is not None
        self.shown = self.shown._replace(detection=corrected(self.shown.detection, self._key, ends_mm))
        self._draw_measurement()

    def _open(self) -> None:
        case_id = self._case_id
        weeks = self._age_weeks()
        name, _ = QFileDialog.getOpenFileName(self, "Open a 3-D scan")

        def send_and_measure(control: Control) -> MeasuredScan:
            from sonostream.stream.formats.volumes.scans import read_scan

            return _measure(control, control.send_volume(read_scan(Path(name))), weeks)

        if name:
            self._tasks.start("Measuring", case_id, send_and_measure, self._show)

    def _save(self) -> None:
        scan = self.shown
        if scan is None:
            return
        name = QFileDialog.getExistingDirectory(self, "Save the report in a new folder within")
        if name:
            self._tasks.start_here("Saving", lambda: _save_report(Path(name), scan))


def _measure(control: Control, number: int | None, weeks: float | None) -> MeasuredScan:
    """Measure every anatomy in one of the server's volumes, by default the latest."""
    number, detection = control.detect(weeks=weeks, volume=number)
    return MeasuredScan(number=number, detection=detection, volume=control.held_volume(number))


def _save_report(parent: Path, scan: MeasuredScan) -> str:
    from sonostream.stream.formats.volumes.images import write_volume

    folders = (parent / f"report-{number}" for number in itertools.count(1))
    folder = next(folder for folder in folders if not folder.exists())
    write_report(folder, f"volume {scan.number}", scan.detection)
    write_volume(folder / "volume.nrrd", scan.volume)
    return f"Saved {folder}"
