"""The jobs on a sweep: its bone maps, and its volume."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sonostream.clients import descriptions
from sonostream.clients.jobs.job import Bar, Job, Outcome
from sonostream.clients.sources import Reading, Source
from sonostream.engine.errors import SonostreamError, UnusableFrameError
from sonostream.engine.events import Frame
from sonostream.engine.volume.dense import Channel, Volume
from sonostream.stream.formats.files.outputs import keep_inputs

if TYPE_CHECKING:
    from sonostream.engine.bone.models import BoneModel
    from sonostream.engine.pipeline import Pipeline, Prior


def warm_model(name: str | Path, bar: Bar, cancelled: Callable[[], bool] = lambda: False) -> "BoneModel":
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


def _about(model: "BoneModel") -> dict[str, Any]:
    return {"model": model.name, "model_sha256": model.digest}


@dataclass(frozen=True)
class MapBone(Job):
    reading: Reading
    output: Path
    model: str | Path = "default"
    cues: bool = False

    def writes(self) -> list[Path]:
        return [self.output]

    def run(self, bar: Bar) -> Outcome:
        import numpy as np

        from sonostream.engine.picture.locator import Locator
        from sonostream.stream.formats.sweeps.opening import FrameWriter, create_sweep

        keep_inputs(self.output, *self.reads(), self.input)
        source = Source(self.input, self.reading)
        sweep, locator, count, mapped, problem = source.sweep, Locator(source.config), 0, 0, None
        with ExitStack() as stack:
            maps = stack.enter_context(create_sweep(self.output, sweep))
            cue_maps: dict[str, FrameWriter] = {}
            model, advance = warm_model(self.model, bar), stack.enter_context(bar("Mapping", len(sweep)))
            for count, frame in enumerate(sweep, 1):
                advance()
                blank = replace(frame, pixels=np.zeros(frame.pixels.shape[:2], np.uint8), image_valid=False)
                try:
                    located = locator.locate(frame)
                except UnusableFrameError as error:
                    problem = error
                    for writer in (maps, *cue_maps.values()):
                        writer.write(blank)
                    continue
                result, mapped = model.map(located.grey, located.grid), mapped + 1
                maps.write(replace(frame, pixels=result.as_picture(result.probability)))
                for name, cells in (result.cues() | {"visibility": result.visibility} if self.cues else {}).items():
                    if name not in cue_maps:
                        path = self.output.with_stem(f"{self.output.stem}-{name}")
                        cue_maps[name] = stack.enter_context(create_sweep(path, sweep))
                        for _ in range(count - 1):
                            cue_maps[name].write(blank)
                    cue_maps[name].write(replace(frame, pixels=result.as_picture(cells)))
            if problem and not mapped:
                raise descriptions.unmappable(problem)
        note = f"{sweep.warning} {f'{count - mapped} frames have empty maps. {problem}' if problem else ''}".strip()
        counts = {"frames": count, "mapped": mapped}
        return Outcome(counts, f"Saved {self.output}", counts | _about(model), note, count >= len(sweep))


@dataclass(frozen=True)
class Reconstruct(Job):
    """model: by default a recording's own, or the shipped one."""

    reading: Reading
    output: Path
    channel: Channel = "bone"
    surface: Path | None = None
    points: Path | None = None
    model: str | Path | None = None
    ct_prior: Path | None = None
    ct_transform: Path | None = None

    def writes(self) -> list[Path]:
        return [path for path in (self.output, self.surface, self.points) if path]

    def run(self, bar: Bar) -> Outcome:
        from sonostream.clients.outputs import Outputs
        from sonostream.engine.pipeline import Pipeline
        from sonostream.stream.protocol import Counts

        outputs = Outputs(self.output, self.channel, self.surface, self.points, inputs=(self.input, *self.reads()))
        source = Source(self.input, self.reading)
        model = warm_model(self.model or source.model, bar)

        def compounded(prior: "Prior | None") -> "Pipeline":
            pipeline = Pipeline(source.config, model, prior)
            with bar("Reconstructing", len(source.sweep)) as advance:
                for event in source.events():
                    pipeline.handle(event)
                    if isinstance(event, Frame):
                        advance()
            descriptions.require_frames(pipeline.compounded, pipeline.skipped, pipeline.problems)
            return pipeline

        pipeline = compounded(self._prior(lambda: compounded(None).volume.snapshot()))
        skipped = pipeline.skipped
        counts = Counts(pipeline.compounded + skipped.total(), pipeline.compounded, 0, dict(skipped))
        summary = descriptions.fates(pipeline.compounded, skipped, pipeline.problems)
        columns = {"frames": counts.received, "compounded": counts.compounded, "skipped": skipped.total()}
        return Outcome(
            counts,
            f"{pipeline.compounded} frames compounded.\n{outputs.write(pipeline.volume.snapshot)}",
            columns | {"spacing_mm": source.config.spacing_mm} | _about(model),
            f"{source.sweep.warning}\n{summary if skipped else ''}".strip(),
            counts.received >= len(source.sweep),
        )

    def _prior(self, first_pass: Callable[[], Volume]) -> "Prior | None":
        if not self.ct_prior:
            return None
        import numpy as np

        from sonostream.engine.registration.prior import CtPrior
        from sonostream.engine.registration.register import register
        from sonostream.engine.registration.target import Target
        from sonostream.stream.formats.geometry.transform_files import read_transform
        from sonostream.stream.formats.volumes.ct import read_ct

        target = Target(read_ct(self.ct_prior))
        if self.ct_transform:
            return CtPrior(target, read_transform(self.ct_transform))
        result = register(first_pass(), target)
        if not result.trusted:
            doubts = " ".join(result.doubts)
            raise SonostreamError(f"The CT cannot serve as a prior: its registration is not trusted. {doubts}")
        return CtPrior(target, np.array(result.ct_to_reference))
