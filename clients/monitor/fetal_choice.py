"""Which scan the fetal page shows: one that the user opened or picked, another client's, or each as it arrives."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sonostream.clients.fetal.review import Review
from sonostream.clients.fetal.series import VolumeSeries
from sonostream.clients.monitor import fetal_scans
from sonostream.clients.monitor.fetal_scans import Exam, ShownScan, SizeNeeded
from sonostream.clients.monitor.tasks import Tasks
from sonostream.engine.errors import SonostreamError
from sonostream.engine.fetal.findings import Detection
from sonostream.stream.control import Control
from sonostream.stream.results import NumberedDetection


class ScanChoice:
    """The scan on show. Only the user's latest request can change it, so nothing arrives under their hands.

    on_change: is called when another scan is on show, or none.
    ask_size: is given "pixel" or "voxel" for a file that states no size, and returns the user's, if they give one.
    numbers: those of the case's volumes.
    """

    def __init__(self, tasks: Tasks, on_change: Callable[[], None], ask_size: Callable[[str], float | None]) -> None:
        self.shown: ShownScan | None = None
        self.case_id = ""
        self.numbers: list[int] = []
        self._tasks = tasks
        self._on_change = on_change
        self._ask_size = ask_size
        self._request = 0
        self._user_has_asked = False
        self._exams: list[Exam] = []
        self._unsaved: dict[Path, Review] = {}
        self._published: NumberedDetection | None = None
        self._series: VolumeSeries | None = None
        self._last_followed = 0
        self._is_measuring = False

    @property
    def is_following(self) -> bool:
        return self._series is not None

    def update(self, case_id: str, numbers: list[int], published: NumberedDetection | None) -> None:
        """Take in the server's state. published: the latest answer to any client, with its volume's number."""
        if self.case_id not in ("", case_id):
            self._clear()
            self._user_has_asked = False
            self._exams = []
        self.case_id = case_id
        self.numbers = numbers
        if self._series is not None:
            self._follow_latest(self._series)
        elif published and published is not self._published and self.shown is None and not self._user_has_asked:
            self._fetch(*published)
        self._published = published

    def open_file(self, path: Path, case_id: str, size_mm: float | None = None) -> None:
        """Measure and show a file. case_id: the case that was on show when the user asked."""
        self._clear()  # So that an age that is typed meanwhile cannot go to the last fetus.
        show = self._shower()

        def opened(scan: ShownScan | SizeNeeded) -> str:
            if isinstance(scan, ShownScan):
                self._exams.append(scan.exam)
                return show(scan)
            if given_mm := self._ask_size(scan.of):
                self.open_file(path, case_id, given_mm)
            return ""

        self._tasks.start("Measuring", case_id, lambda control: fetal_scans.open_scan(control, path, size_mm), opened)

    def pick_volume(self, number: int) -> None:
        """Show one of the case's volumes. It is measured, unless the case's latest answer is on it."""
        self._clear()
        if self._published and self._published.number == number:
            self._fetch(*self._published)
        else:
            self._fetch(number, detection=None)

    def measure_everything(self) -> None:
        """Look for every anatomy in the volume on show. It stays on show if that fails, as in a finished case."""
        assert self.shown is not None
        self.stop_following()
        self._fetch(self.shown.number, detection=None)

    def pick_frame(self, number: int) -> None:
        """Measure and show another frame of the 2-D file on show."""
        assert self.shown is not None
        exam = self.shown.exam
        self._clear()
        self._tasks.start_here("Measuring", lambda: fetal_scans.frame_scan(number, exam), self._shower())

    def follow(self) -> None:
        """Show each volume that arrives from now on. They are one exam, whose age is not yet known."""
        self._clear()
        self._series = VolumeSeries()
        self._exams.append(Exam(numbers=self._series.numbers))
        self._last_followed = max(self.numbers, default=0)
        self._is_measuring = False

    def stop_following(self) -> None:
        """Stay on the volume on show."""
        if self._series is not None:
            self._series = None
            self._request += 1

    def edit(self, review: Review, change: Callable[[], None]) -> None:
        """Change a review, and report a failure. One that could not be written is kept for when its scan returns."""
        try:
            change()
        except SonostreamError as error:
            self._tasks.report_failure(str(error))
        if not review.is_saved:
            self._unsaved[review.path] = review

    def _clear(self) -> None:
        self._series = None
        self._request += 1
        self._user_has_asked = True
        self.shown = None
        self._on_change()

    def _fetch(self, number: int, detection: Detection | None) -> None:
        exam = next((exam for exam in self._exams if number in exam.numbers), Exam())

        def fetch(control: Control) -> ShownScan:
            return fetal_scans.held_scan(control, number, exam, detection)

        self._request += 1
        self._tasks.start("Measuring", self.case_id, fetch, self._shower())

    def _follow_latest(self, series: VolumeSeries) -> None:
        """Volumes that arrive while one is being measured are passed over, so that the page keeps up."""
        number = max(self.numbers, default=0)
        if self._is_measuring or number <= self._last_followed:
            return
        exam = next(exam for exam in self._exams if exam.numbers is series.numbers)

        def measure(control: Control) -> ShownScan:
            try:
                return fetal_scans.followed_scan(control, number, exam, series)
            finally:
                self._is_measuring = False

        self._last_followed = number
        self._is_measuring = True
        self._tasks.start("Following", self.case_id, measure, self._shower())

    def _shower(self) -> Callable[[ShownScan], str]:
        """A function that shows a scan, unless the user has asked for something else by then."""
        request = self._request

        def show(scan: ShownScan) -> str:
            if request != self._request:
                return ""
            if unsaved := self._unsaved.get(scan.review.path):
                unsaved.detection = scan.review.detection
                scan = replace(scan, review=unsaved)
            scan.exam.weeks = scan.exam.weeks or scan.review.weeks
            scan.review.weeks = scan.exam.weeks
            self.shown = scan
            self._on_change()
            return scan.message

        return show
