"""The jobs on a sweep: its bone maps, its volume, and its copy as a PLUS sequence."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sonostream.clients import descriptions
from sonostream.clients.jobs.job import Bar, Job, Outcome
from sonostream.clients.sources import OpenedSweep, Reading
from sonostream.engine.arrays import Array
from sonostream.engine.bone.spec import model_spec
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError, UnusableFrameError
from sonostream.engine.events import Drop, Frame, Scan
from sonostream.engine.volume.dense import Channel, Volume
from sonostream.stream.formats.configurations.config_file import write_config
from sonostream.stream.formats.files.outputs import keep_inputs
from sonostream.stream.formats.sequences.writer import SequenceWriter
from sonostream.stream.formats.sweeps.opening import FrameWriter, create_sweep, holds_volumes, volume_error
from sonostream.stream.formats.sweeps.sweep import Sweep

if TYPE_CHECKING:
    from sonostream.engine.bone.models import BoneModel
    from sonostream.engine.picture.locator import Locator
    from sonostream.engine.pipeline import Pipeline, Prior

# PlusServer drops a frame whose time is not above zero. A shift this small keeps a tracker's file on the same clock.
_EARLIEST_TIME_S = 0.001


def warm_model(
    name: str | Path, bar: Bar, cancelled: Callable[[], bool] = lambda: False, live: bool = True
) -> "BoneModel":
    """Load a bone model and compile the kernels that it needs. live: as for `warm_up_steps`."""
    from sonostream.engine.bone.models import load_model
    from sonostream.engine.warmup import warm_up_steps

    model = load_model(name)
    steps = warm_up_steps(model, live)
    with bar("Preparing kernels (slow only the first time)", len(steps)) as advance:
        for step in steps:
            if not cancelled():
                step()
            advance()
    return model


@dataclass(frozen=True)
class MapBone(Job):
    """Makes the bone map of each frame, or of each plane of a 3-D image.

    cues: also each cue's own map, in files beside the output. model_only: the network's answer is the map.
    """

    reading: Reading
    output: Path
    model: str | Path = "default"
    cues: bool = False
    model_only: bool | None = None

    def writes(self) -> list[Path]:
        return [self.output]

    def work(self, bar: Bar) -> Outcome:
        keep_inputs(self.output, *self.reads())
        source = _open_readable(self.input, self.reading)
        if source.sweep.holds_scans and self.cues:
            raise SonostreamError("--cues is for sweeps of 2-D frames.")
        from sonostream.engine.picture.locator import Locator

        with ExitStack() as stack:
            if source.sweep.holds_scans:
                scan_writer = stack.enter_context(SequenceWriter(self.output, orientation=source.sweep.orientation))
            else:
                files = _MapFiles(self.output, source.sweep, self.reads(), stack)
            model = warm_model(model_spec(self.model, bool(self.model_only)), bar, live=False)
            mapper = _Mapper(Locator(source.config), model, self.cues)
            advance = stack.enter_context(bar("Mapping", len(source.sweep)))
            read = 0
            for image in source.images():
                if isinstance(image, Frame):
                    files.write(image, mapper.maps(image))
                elif isinstance(image, Scan):
                    scan_writer.write(mapper.scan_map(image))
                read += 1
                advance()
            if mapper.problem and not mapper.mapped:
                raise descriptions.unmappable(mapper.problem)

        counts = {"frames": mapper.mapped + mapper.unmapped, "mapped": mapper.mapped}
        return Outcome(
            result=counts,
            text=f"Saved {self.output}",
            columns=counts | _model_columns(model),
            note=_joined([source.warning, *mapper.notes()]),
            whole=read >= len(source.sweep),
        )


class _Mapper:
    """Maps the frames of one sweep, and counts them. problem: why the latest that got no map got none."""

    def __init__(self, locator: "Locator", model: "BoneModel", cues: bool) -> None:
        self._locator = locator
        self._model = model
        self._cues = cues
        self.mapped = 0
        self.unmapped = 0
        self.problem: UnusableFrameError | None = None
        self._covered = 0
        self._cover = ""

    def maps(self, frame: Frame, is_plane: bool = False) -> dict[str, Array]:
        """The frame's 8-bit map under the empty name, and any cues' under theirs. Empty if none can be made."""
        try:
            located = self._locator.locate_plane(frame) if is_plane else self._locator.locate(frame)
        except UnusableFrameError as error:
            self.unmapped += 1
            self.problem = error.detached()
            return {}
        if located.problem:
            self._covered += 1
            self._cover = str(located.problem)
        result = self._model.map(located.grey, located.grid)
        cells = {"": result.probability}
        if self._cues:
            cells |= result.cues() | {"visibility": result.visibility}
        self.mapped += 1
        return {name: result.as_picture(own) for name, own in cells.items()}

    def scan_map(self, scan: Scan) -> Scan:
        """A scan with the maps of its planes in place of its voxels."""
        voxels = np.zeros(scan.volume.voxels.shape, np.uint8)
        for index, pixels in enumerate(scan.volume.voxels):
            plane = Frame(pixels, scan.transforms, scan.time_s, scan.statuses)
            voxels[index] = self.maps(plane, is_plane=True).get("", 0)
        return replace(scan, volume=Volume(voxels, scan.volume.voxel_to_reference))

    def notes(self) -> Iterator[str]:
        if self.problem:
            empty = "1 frame has an empty map" if self.unmapped == 1 else f"{self.unmapped} frames have empty maps"
            yield f"{empty}. {self.problem}"
        if self._covered == 1:
            yield f"1 frame shows no tissue or is partly covered. {self._cover}"
        elif self._covered:
            yield f"{self._covered} frames show no tissue or are partly covered. {self._cover}"


class _MapFiles:
    """The file of a sweep's maps, under the empty name, and one file for each cue that comes."""

    def __init__(self, output: Path, sweep: Sweep, inputs: list[Path], stack: ExitStack) -> None:
        self._output = output
        self._sweep = sweep
        self._inputs = inputs
        self._stack = stack
        self._writers: dict[str, FrameWriter] = {"": stack.enter_context(create_sweep(output, sweep))}
        self._count = 0

    def write(self, frame: Frame, maps: dict[str, Array]) -> None:
        """Add a frame's maps. A file for which it has none gets a blank, marked invalid."""
        for name in maps:
            if name not in self._writers:
                self._add_cue(name, frame)
        for name, writer in self._writers.items():
            writer.write(replace(frame, pixels=maps[name]) if name in maps else _blank(frame))
        self._count += 1

    def _add_cue(self, name: str, frame: Frame) -> None:
        path = self._output.with_stem(f"{self._output.stem}-{name}")
        keep_inputs(path, *self._inputs)
        self._writers[name] = self._stack.enter_context(create_sweep(path, self._sweep))
        for _ in range(self._count):
            self._writers[name].write(_blank(frame))


@dataclass(frozen=True)
class Reconstruct(Job):
    """Compounds a sweep into a volume.

    model: by default a recording's own, or the shipped one.
    region_mm: R, A and S of two opposite corners. Only what lies between them is saved.
    model_only: the network's answer is the map.
    fill_holes: fill the gaps between frames in the intensity channel. By default, as the configuration says.
    """

    reading: Reading
    output: Path
    channel: Channel = "bone"
    surface: Path | None = None
    points: Path | None = None
    model: str | Path | None = None
    ct_prior: Path | None = None
    ct_transform: Path | None = None
    region_mm: tuple[float, ...] | None = None
    model_only: bool | None = None
    fill_holes: bool | None = None

    def writes(self) -> list[Path]:
        return [path for path in (self.output, self.surface, self.points) if path]

    def work(self, bar: Bar) -> Outcome:
        source = _open_readable(self.input, self.reading)
        if not (self.reading.poses or self.reading.beam) and self.input.is_file() and holds_volumes(self.input):
            raise volume_error(self.input)
        from sonostream.clients.outputs import Outputs
        from sonostream.stream.status import Counts

        outputs = Outputs(
            self.output,
            channel=self.channel,
            surface=self.surface,
            points=self.points,
            inputs=(self.input, *self.reads()),
            region_mm=self.region_mm,
            fill_holes=source.config.fill_holes if self.fill_holes is None else self.fill_holes,
        )
        model = warm_model(model_spec(self.model or source.model, bool(self.model_only)), bar, live=False)
        prior = self._prior(first_pass=lambda: self._compound(source, model, None, bar))
        pipeline = self._compound(source, model, prior, bar)
        saved = outputs.save(pipeline.volume.channel)

        skipped = pipeline.skipped
        received = pipeline.compounded + skipped.total()
        notes = [source.warning, *self._recording_notes(source, model), pipeline.warning]
        if skipped:
            notes.append(descriptions.skips(skipped, pipeline.problems))
        columns = {
            "frames": received,
            "compounded": pipeline.compounded,
            "skipped": skipped.total(),
            "spacing_mm": source.config.spacing_mm,
        }
        return Outcome(
            result=Counts(received=received, compounded=pipeline.compounded, waiting=0, skipped=dict(skipped)),
            text=f"{descriptions.frames(pipeline.compounded)} compounded.\n{saved}",
            columns=columns | _model_columns(model),
            note=_joined(notes),
            whole=received >= len(source.sweep),
        )

    def _compound(self, source: OpenedSweep, model: "BoneModel", prior: "Prior | None", bar: Bar) -> "Pipeline":
        from sonostream.engine.pipeline import Pipeline

        pipeline = Pipeline(source.config, model, prior, bone_only=self.channel == "bone")
        total = len(source.sweep)
        frames = 0
        with bar("Reconstructing", total) as advance:
            for event in source.events(earlier_work=self._is_as_recorded(source, model)):
                pipeline.handle(event)
                # The total leaves out the frames before a reset.
                if isinstance(event, Frame | Scan | Drop) and frames < total:
                    frames += 1
                    advance()
        descriptions.require_frames(pipeline.compounded, pipeline.skipped, pipeline.problems, source.warning)
        if verdict := pipeline.verdict():
            raise SonostreamError(verdict)
        return pipeline

    def _is_as_recorded(self, source: OpenedSweep, model: "BoneModel") -> bool:
        """Whether a recording's frames are compounded just as the server did, so that its earlier volume fits."""
        recording = source.recording
        if recording is None or self.reading.poses or self.ct_prior:
            return False
        return source.config == recording.config and recording.model_digest in ("", model.digest)

    def _recording_notes(self, source: OpenedSweep, model: "BoneModel") -> Iterator[str]:
        """How the result differs from the volume that the server had."""
        recording = source.recording
        if recording is None:
            return
        if recording.model_digest not in ("", model.digest):
            yield (
                f"The bone model differs from the recording's: {model.name} has the digest {model.digest[:12]}, but "
                f"it was made with {recording.model}, {recording.model_digest[:12]}. The volume is not the server's."
            )
        if recording.began_mid_case and not self._is_as_recorded(source, model):
            yield (
                "The recording began in mid-case. The frames from before it are left out, since they were "
                "compounded with other settings."
            )

    def _prior(self, first_pass: Callable[[], "Pipeline"]) -> "Prior | None":
        """The CT as a cue. Without its transform, a first pass is registered to it."""
        if not self.ct_prior:
            return None
        from sonostream.engine.registration.prior import CtPrior
        from sonostream.engine.registration.register import register
        from sonostream.engine.registration.target import Target
        from sonostream.stream.formats.geometry.transform_files import read_transform
        from sonostream.stream.formats.volumes.ct import read_ct

        target = Target(read_ct(self.ct_prior))
        if self.ct_transform:
            return CtPrior(target, read_transform(self.ct_transform))
        result = register(first_pass().volume.channel(), target)
        if not result.trusted:
            doubts = " ".join(result.doubts)
            raise SonostreamError(f"The CT cannot serve as a prior: its registration is not trusted. {doubts}")
        return CtPrior(target, np.array(result.ct_to_reference))


@dataclass(frozen=True)
class Convert(Job):
    """Writes a sweep as a PLUS sequence, and its configuration beside it."""

    reading: Reading
    output: Path

    def writes(self) -> list[Path]:
        return [self.output]

    def work(self, bar: Bar) -> Outcome:
        keep_inputs(self.output, *filter(None, [self.input, self.reading.poses]))
        source = OpenedSweep(self.input, self.reading)
        with SequenceWriter(self.output) as writer, bar("Converting", len(source.sweep)) as advance:
            for image in _after_time_zero(source.images()):
                writer.write(image)
                advance()
        written = [self.output]
        beside = self.output.with_name(f"{self.output.name}.toml")
        is_own_config = self.reading.config is not None and self.reading.config.resolve() == beside.resolve()
        if (source.configured or source.config != Config()) and not is_own_config:
            write_config(beside, source.config)
            written.append(beside)
        names = [str(path) for path in written]
        return Outcome(result={"saved": names}, text=f"Saved {', '.join(names)}", note=source.warning)


def _open_readable(path: Path, reading: Reading) -> OpenedSweep:
    """Open a sweep and read its first frame, so that a damaged file is refused before the slow start."""
    source = OpenedSweep(path, reading)
    if not source.recording:
        next(source.images(), None)
    return source


def _after_time_zero(images: Iterable[Frame | Scan | Drop]) -> Iterator[Frame | Scan]:
    """The images that have pixels, all shifted in time by the same amount if the first is not after zero."""
    shift_s = None
    for image in images:
        if isinstance(image, Drop):
            continue
        if shift_s is None:
            shift_s = 0.0 if image.time_s > 0 else _EARLIEST_TIME_S - image.time_s
        yield replace(image, time_s=image.time_s + shift_s)


def _blank(frame: Frame) -> Frame:
    return replace(frame, pixels=np.zeros(frame.pixels.shape[:2], np.uint8), image_valid=False)


def _model_columns(model: "BoneModel") -> dict[str, Any]:
    return {"model": model.name, "model_sha256": model.digest}


def _joined(notes: list[str]) -> str:
    return "\n".join(filter(None, notes))
