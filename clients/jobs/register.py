"""The jobs that register a scan's file to a CT's."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from sonostream.clients import descriptions
from sonostream.clients.jobs.job import Bar, Job, Outcome, stamp
from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.files.outputs import check_output, explained, keep_inputs, make_folder
from sonostream.stream.formats.files.private import safe_stem

if TYPE_CHECKING:
    from sonostream.clients.sources import Reading
    from sonostream.engine.registration.result import Registration
    from sonostream.engine.registration.scan import AnyScan
    from sonostream.engine.registration.surfaces import Surface
    from sonostream.engine.registration.target import Target


@dataclass(frozen=True)
class CtChoice:
    """A CT's file or folder, and which of its bone to use. The fields are `read_ct`'s arguments."""

    ct: Path
    labels: tuple[int | str, ...] | None = None
    region: tuple[float, ...] | None = None
    threshold_hu: float | None = None

    def surface(self, each_bone: bool = False) -> "Surface":
        """Read the chosen bone's surface. each_bone: refuse a CT that does not name its bones."""
        from sonostream.engine.registration.surfaces import NotHounsfieldError
        from sonostream.stream.formats.volumes.ct import read_ct

        try:
            surface = read_ct(self.ct, labels=self.labels, region=self.region, threshold_hu=self.threshold_hu)
        except NotHounsfieldError as error:
            advice = "Give --threshold, or --label for a label map. If this is the scan, give it first and the CT last."
            raise SonostreamError(f"{error} {advice}") from None
        if each_bone and not all(surface.by_bone()):
            raise SonostreamError(f"{self.ct} is neither a mesh nor a label map. Segment the bones first.")
        return surface

    def keys(self) -> dict[str, str]:
        """The label of each named bone of a NIfTI label map, which is what the JSON calls it."""
        from sonostream.stream.formats.volumes.bones import named_segments, read_ct_image

        if not self.ct.name.lower().endswith((".nii", ".nii.gz")):
            return {}
        return {name: f"{label:.10g}" for name, label in named_segments(read_ct_image(self.ct), self.ct).items()}


@lru_cache(maxsize=1)
def _target(choice: CtChoice, each_bone: bool, file_stamp: object) -> "Target":
    """A prepared CT, kept for the next input of a batch until the file changes."""
    surface = choice.surface(each_bone)  # Before the slow import, so that a bad file is refused at once.
    from sonostream.engine.registration.target import Target

    return Target(surface)


def check_transform_output(output: Path | None, *inputs: Path) -> None:
    """Check, before any work is done, that the transform can be saved and would replace no input."""
    from sonostream.stream.formats.geometry.transform_files import SUFFIXES

    if output:
        keep_inputs(output, *inputs)
        check_output(output, SUFFIXES)


def check_pose_folder(folder: Path) -> None:
    """Check, before any work is done, that no file has the name of the folder for the bones' transforms."""
    if folder.exists() and not folder.is_dir():
        raise SonostreamError(f"Cannot write to the folder {folder}: it is a file.")


def saved(result: "Registration", output: Path | None) -> Outcome:
    """Put a registration into words and columns and, given a file, write its transform there."""
    from sonostream.stream.formats.geometry.transform_files import write_transform

    text = descriptions.registration(result)
    if output:
        write_transform(output, result.ct_to_reference)
        text += f"\nSaved {output}"
    columns: dict[str, Any] = {
        "trusted": result.trusted,
        "expected_error_mm": result.expected_error_mm,
        "error_bound_mm": result.error_bound_mm,
        "residual_mm": result.residual_mm,
        "fitting_share": result.fitting_share,
        "uncertainty_mm": result.weakest.uncertainty_mm,
        "uncertainty_deg": result.weakest.uncertainty_deg,
        "doubts": " ".join(result.doubts),
    }
    for row, values in enumerate(result.ct_to_reference[:3]):
        for column, value in enumerate(values):
            columns[f"m{row}{column}"] = value
    return Outcome(result, text=text, columns=columns)


def saved_bones(results: "dict[str, Registration]", output: Path | None, keys: dict[str, str]) -> Outcome:
    """The same for several bones. Each one's file is `output` with its name added, or NAME.tfm in that folder.

    keys: what the JSON calls a bone, where that is not its name.
    """
    texts = []
    bones = {}
    stems: set[str] = set()
    for number, (name, result) in enumerate(results.items(), 1):
        stem = safe_stem(name)
        if stem.casefold() in stems:
            stem += f"-{number}"
        stems.add(stem.casefold())
        path = None
        if output:
            path = output.with_stem(f"{output.stem}-{stem}") if output.suffix else output / f"{stem}.tfm"
        texts.append(f"Bone {descriptions.printable(name)}:\n{_saved_bone(result, path)}")
        bones[keys.get(name, name)] = {"name": name, **msgspec.to_builtins(result)}
    doubts = [f"{name}: {doubt}" for name, result in results.items() for doubt in result.doubts]
    columns = {
        "trusted": not doubts,
        "bones": len(results),
        "trusted_bones": sum(result.trusted for result in results.values()),
        "doubts": " ".join(doubts),
    }
    return Outcome({"bones": bones}, text="\n\n".join(texts), columns=columns)


def _saved_bone(result: "Registration", path: Path | None) -> str:
    """Save one bone's transform, and return the words for it. A bone that the scan does not reach has none."""
    if path is None:
        return saved(result, None).text
    if result.expected_error_mm is not None:
        make_folder(path.parent)
        return saved(result, path).text
    text = saved(result, None).text
    if path.is_file():  # Beside the other bones' new files, it would pass for this registration's.
        with explained(path):
            path.unlink()
        text += f"\nRemoved {path}, which held an earlier pose."
    return text


def _doubted(result: "Registration", doubt: str) -> "Registration":
    """The result, untrusted if there is a doubt."""
    if not doubt:
        return result
    from sonostream.stream.cases.registrations import distrusted

    return distrusted(result, doubt)


@dataclass(frozen=True)
class Register(Job):
    """Register a sweep, a bone volume, a mesh or a point cloud to a CT.

    A batch knows a job by its fields that are set, so one that a scan does not need stays None.

    start: the file of a rough pose to stay near.
    output: the file for the transform.
    reading: how to read the input, if it is a sweep. model: its bone model, if not the usual one.
    since_bump: if the marker has moved, use only the frames since then.
    """

    choice: CtChoice
    start: Path | None = None
    output: Path | None = None
    reading: "Reading | None" = None
    model: str | Path | None = None
    target_mm: tuple[float, ...] | None = None
    each_bone: bool | None = None
    since_bump: bool | None = None

    def writes(self) -> list[Path]:
        return [self.output] if self.output else []

    def work(self, bar: Bar) -> Outcome:
        from sonostream.stream.formats.geometry.transform_files import read_transform

        if not self.each_bone or (self.output and self.output.suffix):
            check_transform_output(self.output, self.input, self.choice.ct)
        elif self.output:
            check_pose_folder(self.output)
        start = read_transform(self.start) if self.start else None
        target = _target(self.choice, bool(self.each_bone), stamp(self.choice.ct))
        scan, note, doubt = self._scan(bar)
        with bar("Registering", None):
            from sonostream.engine.registration.judgement import Judgement
            from sonostream.engine.registration.study import study, study_since_bump

            found = (study_since_bump if self.since_bump else study)(scan, target, start)
            if self.since_bump and not found.first_frame:
                note = (
                    f"{note}\n--since-bump found no frame at which the marker moved, so it kept every frame.".lstrip()
                )
            judgement = Judgement(found, self.target_mm)
            if self.each_bone:
                results = {name: _doubted(result, doubt) for name, result in judgement.of_each_bone().items()}
                outcome = saved_bones(results, self.output, self.choice.keys())
            else:
                outcome = saved(_doubted(judgement.as_one_piece(), doubt), self.output)
        return Outcome(outcome.result, outcome.text, outcome.columns, note)

    def _scan(self, bar: Bar) -> "tuple[AnyScan, str, str]":
        """The scan, what the user should be told of it, and any doubt that its recording holds."""
        if self.reading is None:
            from sonostream.stream.formats.volumes.ct import read_shape

            return read_shape(self.input), "", ""
        from sonostream.clients.jobs.sweep_surfaces import read_surfaces

        return read_surfaces(self.input, self.reading, self.model, bar)
