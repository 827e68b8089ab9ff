"""The bone that each frame of a recorded sweep shows, for registration."""

from pathlib import Path
from typing import NamedTuple

from sonostream.clients import descriptions
from sonostream.clients.jobs.job import Bar
from sonostream.clients.jobs.sweeps import warm_model
from sonostream.clients.sources import OpenedSweep, Reading
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Command, Event, Frame, Restore, Scan
from sonostream.engine.pipeline import Pipeline
from sonostream.engine.registration.frames import FrameSurface, FrameSurfaces, frame_surface


class SweepSurfaces(NamedTuple):
    """A sweep's bone.

    note: what the user should be told of the sweep. doubt: why no registration of it can be trusted, if so.
    """

    frames: FrameSurfaces
    note: str
    doubt: str


def read_surfaces(path: Path, reading: Reading, model: str | Path | None, bar: Bar) -> SweepSurfaces:
    """Map every frame, as `reconstruct` does."""
    source = OpenedSweep(path, reading)
    pipeline = Pipeline(source.config, warm_model(model or source.model, bar, live=False), bone_only=True)
    as_recorded = source.recording is not None and source.config == source.recording.config and not reading.poses
    kept: list[FrameSurface] = []
    with bar("Finding bone", None if source.recording else len(source.sweep)) as advance:
        for event in source.events(earlier_work=as_recorded):
            epoch = pipeline.epoch
            result = pipeline.handle(event)
            if pipeline.epoch != epoch:
                kept = _kept_through(event, kept)
            if isinstance(event, Restore) and event.surfaces:
                kept = list(event.surfaces)
            if result and isinstance(event, Frame | Scan):
                kept += filter(None, (frame_surface(plane, event.time_s) for plane in result.planes or [result]))
                advance()
    if all(frame.paused for frame in kept):
        descriptions.require_frames(pipeline.compounded, pipeline.skipped, pipeline.problems, source.warning)
    if verdict := pipeline.verdict():
        raise SonostreamError(verdict)
    notes = [source.warning, pipeline.warning]
    if pipeline.skipped:
        notes.append(descriptions.fates(pipeline.compounded, pipeline.skipped, pipeline.problems))
    return SweepSurfaces(FrameSurfaces.of(kept), "\n".join(filter(None, notes)), source.doubt)


def _kept_through(restart: Event, frames: list[FrameSurface]) -> list[FrameSurface]:
    """The frames that outlive an event that empties the volume: those since a bump, if the operator kept them."""
    if isinstance(restart, Command) and restart.kept_frames:
        return frames[-restart.kept_frames :]
    return []
