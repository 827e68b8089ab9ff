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
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError, UnusableFrameError
from sonostream.engine.events import Frame
from sonostream.engine.volume.dense import Channel
from sonostream.stream.formats.configurations.config_file import write_config
from sonostream.stream.formats.files.outputs import keep_inputs
from sonostream.stream.formats.sequences.writer import SequenceWriter
from sonostream.stream.formats.sweeps.opening import FrameWriter, create_sweep
from sonostream.stream.formats.sweeps.sweep import Sweep

if TYPE_CHECKING:
    from sonostream.engine.bone.models import BoneModel
    from sonostream.engine.pipeline import Pipeline, Prior

# PlusServer drops a frame whose time is not above zero. A shift this small keeps a tracker's file on the same clock.
_EARLIEST_TIME_S = 0.001


def warm_model(name: str | Path, bar: Bar, cancelled: Callable[[], bool] = lambda: False) -> "BoneModel":
    """Load a bone model and compile the kernels that it needs."""
    from sonostream.engine.bone.models import load_model
    from sonostream.engine.warmup import warm_up_steps

    model = load_model(name)
    steps = warm_up_steps(model)
    with bar("Preparing kernels (slow only the first time)", len(steps)) as advance:
        for step in steps:
            if not cancelled():
                step()
            advance()
    return model


@dataclass(frozen=True)
class MapBone(Job):
    """Makes each frame's bone map. cues: also each cue's own map, in files beside the output."""

    reading: Reading
    output: Path
    model: str | Path = "default"
    cues: bool = False

    def writes(self) -> list[Path]:
        return [self.output]

    def work(self, bar: Bar) -> Outcome:
        keep_inputs(self.output, *self.reads())
        source = _open_readable(self.input, self.reading)
        from sonostream.engine.picture.locator import Locator

        locator = Locator(source.config)
        mapped = 0
        problem = None
        covered = 0
        cover = ""
        with ExitStack() as stack:
            files = _MapFiles(self.output, source.sweep, self.reads(), stack)
            model = warm_model(self.model, bar)
            advance = stack.enter_context(bar("Mapping", len(source.sweep)))
            for frame in source.sweep:
                advance()
                try:
                    located = locator.locate(frame)
                except UnusableFrameError as error:
                    problem = error.detached()
                    files.write_blank(frame)
                    continue
                if located.problem:
                    covered += 1
                    cover = str(located.problem)
                result = model.map(located.grey, located.grid)
                cells = {"": result.probability}
                if self.cues:
                    cells |= result.cues() | {"visibility": result.visibility}
                files.write(frame, {name: result.as_picture(own) for name, own in cells.items()})
                mapped += 1
            if problem and not mapped:
                raise descriptions.unmappable(problem)

        notes = [source.warning]
        if problem:
            notes.append(f"{files.count - mapped} frames have empty maps. {problem}")
        if covered:
            notes.append(f"{covered} frames show no tissue or are partly covered. {cover}")
        counts = {"frames": files.count, "mapped": mapped}
        return Outcome(
            result=counts,
            text=f"Saved {self.output}",
            columns=counts | _model_columns(model),
            note=_joined(notes),
            whole=files.count >= len(source.sweep),
        )


class _MapFiles:
    """The file of a sweep's maps, under the empty name, and one file for each cue that comes."""

    def __init__(self, output: Path, sweep: Sweep, inputs: list[Path], stack: ExitStack) -> None:
        self._output = output
        self._sweep = sweep
        self._inputs = inputs
        self._stack = stack
        self._writers: dict[str, FrameWriter] = {"": stack.enter_context(create_sweep(output, sweep))}
        self.count = 0

    def write(self, frame: Frame, maps: dict[str, Array]) -> None:
        for name, pixels in maps.items():
            if name not in self._writers:
                self._add_cue(name, frame)
            self._writers[name].write(replace(frame, pixels=pixels))
        self.count += 1

    def write_blank(self, frame: Frame) -> None:
        for writer in self._writers.values():
            writer.write(_blank(frame))
        self.count += 1

    def _add_cue(self, name: str, frame: Frame) -> None:
        path = self._output.with_stem(f"{self._output.stem}-{name}")
        keep_inputs(path, *self._inputs)
        self._writers[name] = self._stack.enter_context(create_sweep(path, self._sweep))
        for _ in range(self.count):
            self._writers[name].write(_blank(frame))


@dataclass(frozen=True)
class Reconstruct(Job):
    """Compounds a sweep into a volume.

    model: by default a recording's own, or the shipped one.
    region_mm: R, A and S of two opposite corners. Only what lies between them is saved.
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

    def writes(self) -> list[Path]:
        return [path for path in (self.output, self.surface, self.points) if path]

    def work(self, bar: Bar) -> Outcome:
        source = _open_readable(self.input, self.reading)
        from sonostream.clients.outputs import Outputs
        from sonostream.stream.status import Counts

        outputs = Outputs(
            self.output,
            channel=self.channel,
            surface=self.surface,
            points=self.points,
            inputs=(self.input, *self.reads()),
            region_mm=self.region_mm,
        )
        model = warm_model(self.model or source.model, bar)
        prior = self._prior(first_pass=lambda: self._compound(source, model, None, bar))
        pipeline = self._compound(source, model, prior, bar)
        saved = outputs.save(pipeline.volume.channel)

        skipped = pipeline.skipped
        received = pipeline.compounded + skipped.total()
        notes = [source.warning, *self._recording_notes(source, model), pipeline.warning]
        if skipped:
            notes.append(descriptions.fates(pipeline.compounded, skipped, pipeline.problems))
        columns = {
            "frames": received,
            "compounded": pipeline.compounded,
            "skipped": skipped.total(),
            "spacing_mm": source.config.spacing_mm,
        }
        return Outcome(
            result=Counts(received=received, compounded=pipeline.compounded, waiting=0, skipped=dict(skipped)),
            text=f"{pipeline.compounded} frames compounded.\n{saved}",
            columns=columns | _model_columns(model),
            note=_joined(notes),
            whole=received >= len(source.sweep),
        )

    def _compound(self, source: OpenedSweep, model: "BoneModel", prior: "Prior | None", bar: Bar) -> "Pipeline":
        from sonostream.engine.pipeline import Pipeline

        pipeline = Pipeline(source.config, model, prior)
        total = len(source.sweep)
        frames = 0
        with bar("Reconstructing", total) as advance:
            for event in source.events(earlier_work=self._is_as_recorded(source, model)):
                pipeline.handle(event)
                if isinstance(event, Frame) and frames < total:  # The total leaves out the frames before a reset.
                    frames += 1
                    advance()
        descriptions.require_frames(pipeline.compounded, pipeline.skipped, pipeline.problems)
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
            for frame in _after_time_zero(source.sweep):
                writer.write(frame)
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
        next(iter(source.sweep), None)
    return source


def _after_time_zero(frames: Iterable[Frame]) -> Iterator[Frame]:
    """The frames, all shifted in time by the same amount if the first is not after zero."""
    shift_s = None
    for frame in frames:
        if shift_s is None:
            shift_s = 0.0 if frame.time_s > 0 else _EARLIEST_TIME_S - frame.time_s
        yield replace(frame, time_s=frame.time_s + shift_s)


def _blank(frame: Frame) -> Frame:
    return replace(frame, pixels=np.zeros(frame.pixels.shape[:2], np.uint8), image_valid=False)


def _model_columns(model: "BoneModel") -> dict[str, Any]:
    return {"model": model.name, "model_sha256": model.digest}


def _joined(notes: list[str]) -> str:
    return "\n".join(filter(None, notes))
