"""The fetal page: pick a scan and a structure, check its plane and calipers, correct them, and save a report."""

import copy
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PySide6.QtWidgets import (
    QFileDialog,
    QHBoxLayout,
    QInputDialog,
    QLabel,
    QLineEdit,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from sonostream.clients.fetal.ages import age_text, parse_age
from sonostream.clients.fetal.review import Review, Structure
from sonostream.clients.fetal.review_files import save_review
from sonostream.clients.fetal.values import finding_text, side_title, size_doubt
from sonostream.clients.monitor import fetal_scans, theme
from sonostream.clients.monitor.fetal_choice import ScanChoice
from sonostream.clients.monitor.fetal_panels import GrowthChart, StructureList
from sonostream.clients.monitor.fetal_planes import FetalPlanes
from sonostream.clients.monitor.fetal_scans import Exam, ShownScan
from sonostream.clients.monitor.state import MonitorState
from sonostream.clients.monitor.tasks import Tasks
from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, keys_for, title_for
from sonostream.engine.fetal.findings import Finding, View

_PLANES = {"own": "Its own plane", "axial": "Axial", "midsagittal": "Mid-sagittal", "coronal": "Coronal"}
_LARGEST_SIZE_MM = 3
_MOVING = "Scroll, or drag a dashed line, to move the plane; drag its rings to tilt it. Ctrl+scroll zooms."


class FetalView(QWidget):
    """The fetal page. It holds none of the user's work itself: a scan's `Review` does, on disk.

    structure: what is on show in the scan.
    """

    def __init__(self, tasks: Tasks) -> None:
        super().__init__()
        self.structure = Structure(HEAD)
        self._tasks = tasks
        self._choice = ScanChoice(tasks, on_change=self._draw_scan, ask_size=self._ask_size)
        self._exam: Exam | None = None
        self.planes = FetalPlanes(on_place=self._place, on_touch=self._stop_following, on_move=self._draw_values)
        self.structures = StructureList(on_choice=self.choose)
        self._chart = GrowthChart()
        self._answer = theme.TextLabel(points=14)
        self._series = theme.TextLabel(points=10)
        self._hint = theme.TextLabel(points=10, colour=theme.DIM)
        self._note = theme.TextLabel(points=9, colour=theme.DIM, wrap=True)
        self._lay_out()
        self._draw()

    @property
    def shown(self) -> ShownScan | None:
        """The scan on show."""
        return self._choice.shown

    def display(self, state: MonitorState) -> None:
        self.setEnabled(bool(state.case_id))  # Until then, there is no case for a task to belong to.
        if state.status is not None:
            self._choice.update(state.case_id, [volume.number for volume in state.status.volumes], state.detection)
            self._list_scans()

    def open_file(self, path: Path) -> None:
        """Measure and show a volume, a 4-D file, a picture or a cine loop."""
        self._choice.open_file(path, self._choice.case_id)

    def ask(self, keyword: str) -> None:
        """Show the anatomy that a keyword stands for."""
        try:
            key = keys_for([keyword])[0]
        except SonostreamError as error:
            self._tasks.report_failure(str(error))
            return
        self.choose(_best_side(self.shown.review, key) if self.shown else Structure(key))

    def choose(self, structure: Structure) -> None:
        """Show a structure. The server is queried only if it has not yet looked for it in this volume."""
        self.structure = structure
        scan = self.shown
        if scan is None:
            if not self._choice.is_following:
                self._pick_scan()
            return
        if scan.is_partial and structure.key not in scan.review.detection.result.findings:
            self._choice.measure_everything()
        self._draw()

    def _lay_out(self) -> None:
        self.open = _button("Open scan", self._ask_for_file, "A volume, a 4-D file, a picture, DICOM or a video")
        self.volumes = theme.drop_down()
        self.volumes.activated.connect(self._pick_scan)
        self.follow = theme.toggle_button("Follow")
        self.follow.setToolTip("Measure each volume as it arrives. They must all be of one fetus.")
        self.follow.clicked.connect(self._toggle_following)
        self.weeks = QLineEdit(placeholderText="unknown; type as 22+3")
        self.weeks.editingFinished.connect(self._age_typed)
        self.keyword = QLineEdit(placeholderText="Keyword")
        self.keyword.returnPressed.connect(lambda: self.ask(self.keyword.text()))
        self.plane_names = theme.drop_down()
        theme.set_items(self.plane_names, _PLANES)
        self.plane_names.activated.connect(self._pick_plane)
        self.measure = _button("Measure here", self._measure_here, "Let the detector place the calipers on this plane")
        self.confirm = _button("Confirm", self._editor(Review.confirm), "These calipers are right")
        self.not_visible = _button("Not visible", self._editor(lambda review, own: review.put(own, None)), "")
        self.undo = _button("Undo", self._editor(Review.undo), "Take back the last change to this structure")
        self.save = _button("Save report", self._save, "The report, and the volume with its confirmed calipers")

        controls = QHBoxLayout()
        for widget in (self.open, self.volumes, self.follow, QLabel("Age"), self.weeks, self.keyword, self.plane_names):
            controls.addWidget(widget)
        for widget in (self.measure, self.confirm, self.not_visible, self.undo, self.save):
            controls.addWidget(widget)
        pictures = QHBoxLayout()
        for panel, stretch in ((self.structures, 10), (self.planes, 40), (self._chart, 13)):
            panel.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
            pictures.addWidget(panel, stretch)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(controls)
        layout.addWidget(self._answer)
        layout.addLayout(pictures, stretch=1)
        for label in (self._series, self._hint, self._note):
            layout.addWidget(label)

    # Which scan is on show.

    def _list_scans(self) -> None:
        """List the case's volumes, newest first, or the frames of the 2-D file on show."""
        scan = self.shown
        items = {f"volume {number}": f"Volume {number}" for number in reversed(self._choice.numbers)}
        current = f"volume {scan.number}" if scan else ""
        if scan and scan.exam.planes is not None:
            frames = range(1, len(scan.exam.planes) + 1)
            items = {f"frame {number}": f"Frame {number}" for number in frames} | items
            current = f"frame {scan.number}"
        if not self.volumes.view().isVisible():
            theme.set_items(self.volumes, items)
            self.volumes.setCurrentIndex(max(self.volumes.findData(current), 0))

    def _ask_for_file(self) -> None:
        case_id = self._choice.case_id
        name, _ = QFileDialog.getOpenFileName(self, "Open a fetal scan")
        if name:
            self._choice.open_file(Path(name), case_id)

    def _ask_size(self, of: str) -> float | None:
        question = f"This file states no {of} size. How many millimetres is it?"
        size_mm, is_given = QInputDialog.getDouble(self, "Size", question, 0, 0, _LARGEST_SIZE_MM, 4)
        return size_mm if is_given else None

    def _pick_scan(self) -> None:
        if not self.volumes.count():
            return
        kind, number = self.volumes.currentData().split()
        if kind == "frame" and self.shown:
            self._choice.pick_frame(int(number))
        elif kind == "volume":
            self._choice.pick_volume(int(number))

    def _toggle_following(self) -> None:
        if self._choice.is_following:
            self._stop_following()
        else:
            self._choice.follow()
            self._draw_values()

    def _stop_following(self) -> None:
        self._choice.stop_following()
        self.follow.setChecked(False)

    # What the user does to it.

    def _editor(self, change: Callable[[Review, Structure], None]) -> Callable[[], None]:
        """An action that changes the structure on show, and draws it again."""

        def act() -> None:
            self._stop_following()
            if scan := self.shown:
                self._choice.edit(scan.review, lambda: change(scan.review, self.structure))
                self._draw()

        return act

    def _place(self, ends_mm: Array, view: View) -> None:
        self._editor(lambda review, structure: review.place(structure, ends_mm, view))()

    def _age_typed(self) -> None:
        scan = self.shown
        if scan is None or not self.weeks.isModified():
            return

        def set_age() -> None:
            text = self.weeks.text().strip()
            scan.exam.weeks = parse_age(text) if text else None
            scan.review.set_age(scan.exam.weeks)

        self._choice.edit(scan.review, set_age)
        self._draw_age()
        self._draw_values()

    def _pick_plane(self) -> None:
        name = self.plane_names.currentData()
        if name == "own":
            self._draw()
        else:
            self.planes.move_to(self.planes.named_pose(name))

    def _measure_here(self) -> None:
        self._stop_following()
        scan = self.shown
        structure = self.structure
        pose = self.planes.pose
        assert scan is not None and pose is not None
        first, second = self.planes.calipers[:2]
        along = (second - first) / np.linalg.norm(second - first)
        axes = np.array([along, np.cross(pose.axes[2], along), pose.axes[2]])

        def measured(finding: Finding | None) -> str:
            if finding is None:
                return "The detector sees no edges to measure on this plane. Move it, or place the calipers yourself."
            self._choice.edit(scan.review, lambda: scan.review.put(structure, finding))
            self._draw()
            return ""

        self._tasks.start(
            "Measuring",
            self._choice.case_id,
            lambda control: fetal_scans.measure_on(control, scan, structure, (first + second) / 2, axes),
            measured,
        )

    def _save(self) -> None:
        self._age_typed()
        self._stop_following()
        scan = self.shown
        assert scan is not None
        review = copy.copy(scan.review)  # As it is now, whatever the user does while it is written.
        name = QFileDialog.getExistingDirectory(self, "Save the report in a new folder within")
        if name:
            self._tasks.start_here("Saving", lambda: save_review(Path(name), scan.name, review, scan.writing))

    # Drawing.

    def _draw_scan(self) -> None:
        """Draw another scan, or none."""
        scan = self.shown
        exam = scan.exam if scan else None
        if exam is not self._exam or not self.weeks.isModified():  # A followed volume must not interrupt typing.
            self._draw_age()
        self._exam = exam
        if scan and self.structure not in scan.review.structures():
            keys = [structure.key for structure in scan.review.structures()]
            self.structure = _best_side(scan.review, self.structure.key if self.structure.key in keys else keys[0])
        self._list_scans()
        self._draw()

    def _draw(self) -> None:
        if self.shown is None:
            self.planes.clear_planes()
        else:
            self.planes.show_structure(self.shown.review, self.structure)
        self.plane_names.setCurrentIndex(0)
        self._draw_values()

    def _draw_age(self) -> None:
        weeks = self.shown.review.weeks if self.shown else None
        self.weeks.setText(age_text(weeks) if weeks else "")

    def _draw_values(self) -> None:
        """Draw everything but the planes."""
        scan = self.shown
        self.structures.display(scan.review if scan else None, self.structure)
        for widget in (self.weeks, self.not_visible, self.save):
            widget.setEnabled(scan is not None)
        self.plane_names.setEnabled(self.planes.can_move)
        anatomy = ANATOMIES.get(self.structure.key)
        self.measure.setEnabled(self.planes.can_move and anatomy is not None and anatomy.measured)
        self.follow.setChecked(self._choice.is_following)
        self._series.setText(f"{size_doubt(scan.review.result())} {scan.exam.summary}".strip() if scan else "")
        self._series.setVisible(bool(self._series.text()))
        self.undo.setEnabled(scan is not None and scan.review.is_edited(self.structure))
        if scan is None:
            self.confirm.setEnabled(False)
            self._answer.setText("Waiting for a volume." if self._choice.is_following else "Open or pick a scan.")
            self._hint.setText("")
            self._note.setText("")
            self._chart.display("", measurement=None, weeks=None)
            return
        review = scan.review
        finding = review.finding(self.structure)
        first = next(iter(finding.measurements), None)
        self.confirm.setEnabled(first is not None and first.origin == "automatic" and self.planes.is_on_finding)
        if review.is_hidden(self.structure):
            self._answer.setText(f"{side_title(title_for(self.structure.key), self.structure.side)}: not visible")
        else:
            self._answer.setText(finding_text(self.structure.key, finding, review.weeks))
        self._hint.setText(f"{self._next_step(finding)} {_MOVING if self.planes.can_move else 'Scroll to zoom.'}")
        self._note.setText(f"{scan.name}. {review.detection.result.note}")
        self._chart.display(self.structure.key, first, review.weeks)

    def _next_step(self, finding: Finding) -> str:
        if finding.measurements and not self.planes.is_on_finding:
            return "The value is of its own plane, until you measure on this one or drag a ring."
        if self.planes.unplaced:
            return "To measure it, drag each ring to an edge."
        return "Drag a caliper to correct it."


def _button(text: str, action: Callable[[], None], tip: str) -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tip)
    button.clicked.connect(lambda: action())
    return button


def _best_side(review: Review, key: str) -> Structure:
    """An anatomy or, of a pair, the side with the larger value."""
    return max(review.sides_of(key), key=lambda own: (review.finding(own).value_mm or 0, review.finding(own).found))
