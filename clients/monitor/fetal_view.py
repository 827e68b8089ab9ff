"""Pick a volume and a keyword, see the plane, correct it, and save it."""

from pathlib import Path

from PySide6.QtWidgets import (
    QComboBox,
    QDoubleSpinBox,
    QFileDialog,
    QHBoxLayout,
    QLineEdit,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from sonostream.clients.fetal_correction import corrected
from sonostream.clients.fetal_report import describe, write_report
from sonostream.clients.monitor import theme
from sonostream.clients.monitor.fetal_planes import FetalPlanes
from sonostream.clients.monitor.jobs import Jobs
from sonostream.clients.monitor.state import State
from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, keys_for
from sonostream.engine.fetal.findings import Detection
from sonostream.engine.volume.dense import Volume
from sonostream.stream.control import Control


class FetalView(QWidget):
    """One query measures everything, so a keyword only chooses what is shown."""

    def __init__(self, jobs: Jobs) -> None:
        super().__init__()
        self.key, self._jobs, self._case = "cerebellum", jobs, ""
        self.shown: tuple[int, Detection, Volume] | None = None
        self._published: object = None
        self.volumes, self.keyword, self.weeks = QComboBox(), QLineEdit(placeholderText="Keyword"), QDoubleSpinBox()
        self.volumes.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.weeks.setRange(7.5, 44)
        self.weeks.setDecimals(1)
        self.weeks.setSuffix(" weeks")
        self.weeks.setSpecialValueText("Age unknown")
        self.weeks.setKeyboardTracking(False)
        self.buttons = {key: theme.switch(key.replace("_", " ").capitalize()) for key in ANATOMIES}
        self.open, self.save = QPushButton("Open volume"), QPushButton("Save report")
        self.save.setToolTip("The report, its pictures, and the volume with its markups for retraining")
        self.answer, self.note = theme.label("", 18, wrap=True), theme.label("", 10, theme.DIM, wrap=True)
        self.planes = FetalPlanes(self._correct)
        row, layout = QHBoxLayout(), QVBoxLayout(self)
        for widget in (self.open, self.volumes, self.weeks, self.keyword, *self.buttons.values(), self.save):
            row.addWidget(widget)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(row)
        layout.addWidget(self.answer)
        layout.addWidget(self.planes, 1)
        layout.addWidget(self.note)
        for key, button in self.buttons.items():
            button.clicked.connect(lambda _=False, key=key: self.ask(key))
        self.keyword.returnPressed.connect(lambda: self.ask(self.keyword.text()))
        self.volumes.activated.connect(lambda _: self.ask(self.key))
        self.weeks.valueChanged.connect(lambda _: self.shown and self.ask(self.key))
        self.open.clicked.connect(self._open)
        self.save.clicked.connect(self._save)
        self._draw()

    def display(self, state: State) -> None:
        if (status := state.status) is None:
            return
        if self._case not in ("", status.case.id):
            self.shown = None
            self.weeks.setValue(self.weeks.minimum())
            self._draw()
        self._case, held = status.case.id, [volume.number for volume in reversed(status.volumes)]
        if held != [self.volumes.itemData(index) for index in range(self.volumes.count())]:
            self.volumes.clear()
            for number in held:
                self.volumes.addItem(f"Volume {number}", number)
        if state.detection is not self._published:
            self._published = state.detection
            if (
                answer := state.detection
            ) and self.shown is None:  # Another client's answer never displaces a user's work.
                self._jobs.start(
                    "Fetching the volume",
                    lambda control: (*answer, control.held_volume(answer[0])),
                    self._show_unless_busy,
                )

    def ask(self, keyword: str, path: Path | None = None) -> None:
        try:
            self.key = keys_for([keyword])[0]
        except SonostreamError as error:
            self._jobs.message, self._jobs.failed = str(error), True
            return
        number, weeks = self.volumes.currentData(), self.weeks.value() if self.weeks.value() >= 8 else None
        if (
            self.shown
            and not path
            and (self.shown[0], self.shown[1].result.weeks) == (number, weeks)
            and self.key in self.shown[1].result.findings
        ):
            self._draw()
            return

        def query(control: Control) -> tuple[int, Detection, Volume]:
            from sonostream.stream.formats.volumes.scans import read_scan

            used, detection = control.detect((), weeks, control.send_volume(read_scan(path)) if path else number)
            return used, detection, control.held_volume(used)

        self._jobs.start("Measuring", query, self._show)

    def _show_unless_busy(self, shown: tuple[int, Detection, Volume]) -> None:
        if self.shown is None:
            self.key = self.key if self.key in shown[1].result.findings else next(iter(shown[1].result.findings))
            self.weeks.setValue(shown[1].result.weeks or self.weeks.minimum())
            self._show(shown)

    def _show(self, shown: tuple[int, Detection, Volume]) -> None:
        self.shown = shown
        self._draw()

    def _draw(self, planes: bool = True) -> None:
        number, detection, volume = self.shown or (0, None, None)
        finding = detection.result.findings.get(self.key) if detection else None
        for key, button in self.buttons.items():
            button.setChecked(key == self.key and finding is not None)
        self.save.setEnabled(detection is not None)
        self.answer.setText(
            f"{ANATOMIES[self.key].title}: {describe(finding)}" if finding else "Open or pick a volume, then a keyword."
        )
        self.note.setText(
            f"Volume {number}. Drag a caliper to correct it. {detection.result.note}" if detection else ""
        )
        self.planes.show_chart(
            self.key, finding.value_mm if finding else None, detection.result.weeks if detection else None
        )
        if planes:
            self.planes.show_planes(
                finding, detection.pictures.get(self.key) if detection else None, volume, self.key == HEAD
            )

    def _correct(self, ends_mm: Array) -> None:
        assert self.shown is not None
        self.shown = self.shown[0], corrected(self.shown[1], self.key, ends_mm), self.shown[2]
        self._draw(planes=False)

    def _open(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Open a 3-D scan")[0]:
            self.ask(self.key, Path(name))

    def _save(self) -> None:
        if not (
            self.shown and (name := QFileDialog.getExistingDirectory(self, "Save the report in a new folder within"))
        ):
            return
        number, detection, volume = self.shown

        def save(_: Control) -> str:
            from sonostream.stream.formats.volumes.images import write_volume

            folder = next(path for n in range(1, 100_000) if not (path := Path(name, f"report-{n}")).exists())
            write_report(folder, f"volume {number}", detection)
            write_volume(folder / "volume.nrrd", volume)
            return f"Saved {folder}"

        self._jobs.start("Saving", save)
