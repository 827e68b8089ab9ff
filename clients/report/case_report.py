"""Writes what a case holds: its probes' counts, calibrations and surfaces, its registrations, checks and plan."""

import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

from sonostream.clients import descriptions
from sonostream.clients.report import fetal, navigation
from sonostream.clients.report.page import Page
from sonostream.clients.report.views import surface_views
from sonostream.engine.arrays import Array, Matrix, transform_points
from sonostream.engine.bone.models import BoneModel, load_model
from sonostream.engine.config import Rows
from sonostream.engine.errors import SonostreamError
from sonostream.engine.mesh import Mesh
from sonostream.engine.navigation.tracker import is_tip_calibration
from sonostream.engine.tracking.names import TransformName
from sonostream.engine.volume.ridge import ridge_surface
from sonostream.stream.cases.case import Case
from sonostream.stream.cases.probes import ProbeQueue
from sonostream.stream.cases.timeline import Timeline
from sonostream.stream.cases.viewing import viewed
from sonostream.stream.formats.files.outputs import make_folder, write_files
from sonostream.stream.formats.files.private import as_private_as, numbered, safe_stem
from sonostream.stream.formats.geometry.meshes import write_mesh
from sonostream.stream.formats.geometry.transform_files import write_transform
from sonostream.stream.results import surface_from_wire
from sonostream.stream.status import LiveRegistration
from sonostream.stream.storage.finding import StoredCase, case_at

PAGE = "report.html"
_DRAWN_POINTS = 150_000


def check_report_folder(folder: Path) -> None:
    """Refuse a folder whose files could be taken for this case's."""
    if folder.is_file():
        raise SonostreamError(f"{folder} is a file. A report is a folder.")
    earlier = [path for pattern in (PAGE, "*.stl", "*.tfm") for path in folder.glob(pattern)]
    if earlier:
        raise SonostreamError(f"{earlier[0]} is in the way, and may be of another case. Give a new or empty folder.")


def write_report(case: str | Path, folder: str | Path, model: BoneModel | None = None) -> list[Path]:
    """Write the report on a finished case's folder or recording. Returns the files, the page first.

    model: by default, the one that the case names.
    """
    check_report_folder(Path(folder))
    stored = case_at(Path(case))
    model = model or load_model(stored.info.model_source)
    with viewed(stored, model) as opened, as_private_as(Path(case)):
        return CaseReport(opened, stored, model, Path(folder)).write()


class CaseReport:
    """The report on one case, in a folder of its own."""

    def __init__(self, case: Case, stored: StoredCase, model: BoneModel, folder: Path) -> None:
        self._case = case
        self._stored = stored
        self._model = model
        self._folder = folder
        self._registrations = case.navigator.registrations()
        self._timeline = Timeline(stored)
        self._page = Page(f"Case {case.info.name}")
        self._scanned_mm: dict[str, Array] = {}
        self._written: list[Path] = []

    def write(self) -> list[Path]:
        """Writes every file, the page last, and returns their paths."""
        make_folder(self._folder)
        self._add_summary()
        navigation.add_landmarks(self._page, self._case)
        for name, probe in self._case.roster.probes.items():
            self._add_probe(name, probe)
        if self._registrations:
            self._page.heading("Registration")
        for name, live in self._registrations.items():
            self._add_registration(name, live)
        navigation.add_plan(self._page, self._case)
        fetal.add_findings(self._page, self._case)
        self._add_events()
        self._add_versions()
        write_files({self._folder / PAGE: self._page.content()})
        return [self._folder / PAGE, *self._written]

    def _add_summary(self) -> None:
        page = self._page
        page.paragraph("Sonostream is research software, not a medical device. Do not base a treatment on this page.")
        rows = [("Read from", self._stored.path.name), ("File last written", _date(self._stored.saved_at))]
        if self._timeline.spans:
            rows.append(("Recording began", _date(self._timeline.start_s)))
        page.table(rows)
        for name, live in self._registrations.items():
            if live.result and not live.result.trusted:
                page.warning(f"The registration of {name or 'the CT'} is NOT TRUSTED.")
        if self._case.roster.probes and not self._registrations:
            page.paragraph("No CT was loaded.")
        navigation.add_check_summary(page, self._case)
        is_cut_off = self._stored.folder.is_unfinished if self._stored.folder else self._is_recording_cut_off()
        if is_cut_off:
            page.warning("The case was not ended cleanly, so its last moments may be missing.")
        if self._stored.latest is None and self._stored.info.model_digest != self._model.digest:
            page.warning("The volume was made again from the frames, with weights that may differ from the server's.")
        for note in self._case.notes:
            page.warning(note)
        if self._case.scans.count:
            page.paragraph(f"3-D scans in the case: {self._case.scans.count}.")

    def _is_recording_cut_off(self) -> bool:
        return self._stored.recording is not None and self._stored.recording.cut_off

    def _add_probe(self, name: str, probe: ProbeQueue) -> None:
        page = self._page
        pipeline = probe.pipeline
        if _tips(probe) and not probe.counts().received:
            page.heading(f"Tracker {name}")
            self._add_tools(probe)
            return
        page.heading(f"Probe {name}")
        if probe.origin == "replay":
            page.paragraph("Its frames came from a recording or a simulator, not from a live scanner.")
        page.warning(pipeline.verdict() or pipeline.warning)
        try:
            mesh = ridge_surface(pipeline.volume.channel())
        except SonostreamError as error:
            page.paragraph(f"There is no surface. {error}")
        else:
            self._add_surface(name, mesh)
        page.heading("Frames since the last reset", level=3)
        skipped = [(reason, count, pipeline.problems.get(reason, "")) for reason, count in pipeline.skipped.items()]
        page.table([("compounded", pipeline.compounded), *skipped])
        self._add_calibration(probe)

    def _add_surface(self, probe: str, mesh: Mesh) -> None:
        path = self._new_path(f"{probe}-surface", ".stl")
        write_mesh(path, mesh)
        scanned = np.hstack(mesh.sampled(_DRAWN_POINTS, np.random.default_rng(0)))
        self._scanned_mm[probe] = scanned[:, :3]
        ct = self._trusted_bones(probe)
        caption = (
            f"The scanned bone, in orange, along the reference frame's axes: {mesh.area_mm2:.0f} mm² in {path.name}."
        )
        if len(ct):
            caption += " Behind it, in blue, is the CT where its registration is trusted."
        self._page.picture(surface_views(scanned, ct), caption)

    def _trusted_bones(self, probe: str) -> Array:
        """The points and normals of the CTs that are registered to a probe's volume, in the reference frame."""
        bones = [np.empty((0, 6))]
        for name, live in self._registrations.items():
            if live.probe == probe and live.result and live.result.trusted:
                ct = self._case.registrations.find(name)
                rows = surface_from_wire(self._case.registrations.surfaces[ct.surface])
                rows = rows[ct.plan.rows_of(name, len(rows))]
                matrix = np.array(live.result.ct_to_reference)
                bones.append(np.hstack([transform_points(matrix, rows[:, :3]), rows[:, 3:] @ matrix[:3, :3].T]))
        return np.vstack(bones)

    def _add_calibration(self, probe: ProbeQueue) -> None:
        page = self._page
        config = probe.config
        page.heading("Calibration", level=3)
        error = f"{config.calibration_error_mm:g} mm on each axis" if config.calibration_error_mm else "not stated"
        page.table([("Its error", error), ("Lag", f"{config.lag_s:g} s"), ("Voxels", f"{config.spacing_mm:g} mm")])
        transforms: dict[str, Rows | Matrix] = {
            **config.transforms,
            **probe.pipeline.calibrations(),
            **probe.tracker.calibrations(),
        }
        for depth in config.depths:
            transforms |= {f"{name} at {depth.depth_mm:g} mm": rows for name, rows in depth.transforms.items()}
        if probe.name in self._case.roster.recalibrations:
            page.paragraph("It was sent to the running server, in place of the one that the probe came with.")
        self._add_tools(probe)
        if not transforms and probe.pipeline.compounded:
            page.paragraph("The poses came with the calibration already applied.")
        elif not transforms:
            page.paragraph("There was none.")
        for name, rows in transforms.items():
            page.preformatted(f"{name}\n{descriptions.matrix(rows)}")

    def _add_tools(self, probe: ProbeQueue) -> None:
        if rows := [_tip_row(name, tip_to_marker) for name, tip_to_marker in _tips(probe).items()]:
            self._page.table(rows, header=("Tool", "Tip, from its marker", "Length"))

    def _add_registration(self, name: str, live: LiveRegistration) -> None:
        page = self._page
        page.heading(name or "The CT", level=3)
        navigation.add_bone_slices(page, self._case, live, self._scanned_mm.get(live.probe or "", np.empty((0, 3))))
        result = live.result
        if result is None:
            page.paragraph(f"The case holds no result for it. {live.problem}")
            return
        verdict, _, details = descriptions.registration(result).partition("\n")
        if result.trusted:
            page.paragraph(verdict)
        else:
            page.warning(verdict)
        page.preformatted(details)
        if live.locked:
            page.paragraph("It was locked.")
        elif not live.current:
            page.paragraph("The last frames are not in it.")
        if result.expected_error_mm is not None:  # A bone that the scan does not reach has no pose.
            path = self._new_path(name or "ct", ".tfm" if result.trusted else "-NOT-TRUSTED.tfm")
            write_transform(path, result.ct_to_reference)
            page.paragraph(f"In 3D Slicer, apply {path.name} to the CT.")

    def _add_events(self) -> None:
        timeline = self._timeline
        if timeline.moments:
            self._page.heading("What happened")
            self._page.table(
                (time.strftime("%H:%M:%S", time.localtime(timeline.start_s + moment.time_s)), moment.text)
                for moment in timeline.moments
            )

    def _add_versions(self) -> None:
        info = self._stored.info
        self._page.heading("Versions")
        self._page.table(
            [
                ("This report", f"Sonostream {version('sonostream')}"),
                ("The case's bone model", info.model),
                ("Its weights' SHA-256", info.model_digest or "not recorded"),
                ("The case's id", info.id),
            ]
        )

    def _new_path(self, name: str, ending: str) -> Path:
        """A file for a name that users chose, which differs from the others on any disk."""
        taken = {path.name.casefold() for path in self._written}
        stem = next(stem for stem in numbered(safe_stem(name)) if f"{stem}{ending}".casefold() not in taken)
        self._written.append(self._folder / f"{stem}{ending}")
        return self._written[-1]


def _date(at_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(at_s))


def _tips(probe: ProbeQueue) -> dict[str, Rows | Matrix]:
    configured = {name: rows for name, rows in probe.config.transforms.items() if is_tip_calibration(name)}
    return {**configured, **probe.tracker.calibrations()}


def _tip_row(name: str, tip_to_marker: Rows | Matrix) -> tuple[str, str, str]:
    tip_mm = np.array(tip_to_marker)[:3, 3]
    place = ", ".join(f"{value:z.2f}" for value in tip_mm)
    return TransformName.parse(name).end, f"{place} mm", f"{np.linalg.norm(tip_mm):.1f} mm"
