"""Asks the server for things, and tells it what to do."""

import logging
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

import numpy as np
from msgspec.structs import replace

from sonostream.engine.arguments import check_kind, refuse_path
from sonostream.engine.arrays import Array, Matrix, as_builtins
from sonostream.engine.config import Config
from sonostream.engine.errors import SonostreamError
from sonostream.engine.navigation.ct_picture import ct_picture, require_same_bone
from sonostream.engine.navigation.figures import TOLERANCE_MM, Landmark, Screw
from sonostream.engine.registration.frames import FrameSurfaces
from sonostream.engine.volume.boxes import SparseChannel, dense_boxes, main_box
from sonostream.engine.volume.dense import BRICK, Bricks, Channel, Volume
from sonostream.stream import protocol, results
from sonostream.stream.connection import Connection, Where
from sonostream.stream.parts import Part, array_from
from sonostream.stream.results import NumberedDetection, Update

if TYPE_CHECKING:
    from sonostream.engine.registration.surfaces import Surface

_Reply = TypeVar("_Reply", bound=protocol.Reply)

_TRANSFER_PATIENCE_S = 30.0
_ORDER_PATIENCE_S = 300.0  # An order may have to save a large volume first.

log = logging.getLogger("sonostream")


class Pull(NamedTuple):
    """Every page of one request for bricks: the first page's header, the bricks under the floor, and the others."""

    header: protocol.BricksHeader
    empty: list[Bricks]
    filled: list[Bricks]


class SurfacesPull(NamedTuple):
    """Frames' bone points. numbers: (frames,), each frame's own, which it keeps when others are thinned out."""

    header: protocol.SurfacesHeader
    numbers: Array
    frames: FrameSurfaces


class Control:
    """A connection for requests. Use it from one thread, in a `with` block.

    `probe` may be left out where only one has frames.

    Nothing that it sends can reach the wrong patient. A command is meant for the case that it saw last. A CT or
    a 3-D scan is meant for the case that it saw first, or began or joined since. Once that case has ended, the
    server refuses them.
    """

    def __init__(self, server: Where = None, timeout_s: float = 3.0) -> None:
        self.connection = Connection(server)
        self._timeout_s = timeout_s
        self._last_id = 0
        self._joined_case: str | None = None
        self._seen_case: str | None = None

    def status(self) -> protocol.Status:
        """The case, the probes' counts, the registration and the rest of the server's state."""
        status, _ = self.request(protocol.GetStatus(), protocol.Status)
        self._see(status.case.id)
        return status

    def greet(self) -> protocol.Welcome:
        """The server's id, its publishing port and the id of its case. Any client may ask."""
        welcome, _ = self.request(protocol.Greet(), protocol.Welcome)
        self._see(welcome.case)
        return welcome

    def join_case(self) -> str:
        """Makes the current case the one that later CTs and 3-D scans are meant for. Returns its id."""
        self._joined_case = self.greet().case
        return self._joined_case

    def pause(self, probe: str | None = None) -> str:
        """Stops compounding; frames still get maps. Returns the probe's name."""
        return self._order(protocol.GiveCommand("pause", probe=probe)).probe

    def resume(self, probe: str | None = None) -> str:
        """Compounds again after a pause. Returns the probe's name."""
        return self._order(protocol.GiveCommand("resume", probe=probe)).probe

    def reset(self, probe: str | None = None, save: bool = True) -> list[str]:
        """Empties the probe's volume and counts. Returns the files on the server that the volume was saved in.

        save: a live volume is saved whatever this says.
        """
        return self._order(protocol.GiveCommand("reset", save=save, probe=probe)).saved

    def new_case(self, name: str | None = None) -> list[str]:
        """Saves and ends the case, and begins the next patient's. Returns the files that the volumes were saved in."""
        if name is not None:
            check_case_name(name)
        done = self._order(protocol.NewCase(name))
        self._joined_case = done.case
        self._seen_case = done.case
        return done.saved

    def record(self, on: bool = True) -> None:
        """Starts or stops recording the raw frames."""
        self._order(protocol.SetRecording(on))

    def latest(self, probe: str | None = None, cue: str | None = None) -> Update:
        """The last frame that got a map. cue: give that cue's own map instead."""
        return Update.from_wire(*self.request(protocol.GetLatest(cue, probe=probe), protocol.ResultHeader))

    def channel(self, channel: Channel = "bone", probe: str | None = None) -> SparseChannel:
        """One channel of the volume as bricks, with every frame that was compounded before this call."""
        pull = self.bricks(protocol.GetBricks(channel, probe=probe))
        return SparseChannel(Bricks.joined(pull.filled), pull.header.spacing_mm)

    def snapshot(self, channel: Channel = "bone", probe: str | None = None) -> Volume:
        """One channel as a dense volume. Of places too far apart for one box, it is the one with the most bone."""
        return main_box(lambda wanted: self.channel(wanted, probe), channel)

    def snapshots(self, channel: Channel = "bone", probe: str | None = None) -> Iterator[Volume]:
        """One channel as dense volumes that together hold all of it. There is usually one."""
        return dense_boxes(lambda wanted: self.channel(wanted, probe), channel)

    def surfaces(self, probe: str | None = None, epoch: str = "", since: int = 0) -> SurfacesPull:
        """The bone points of each frame from number `since` on, or of all if `epoch` is not the volume's."""
        header, parts = self.request(protocol.GetSurfaces(epoch, since, probe=probe), protocol.SurfacesHeader)
        return SurfacesPull(header, *results.surfaces_from_wire(header, parts))

    def load_ct(
        self,
        surface: "Surface",
        start: Matrix | None = None,
        probe: str | None = None,
        bone: str = "",
        each_bone: bool = False,
        target_mm: Sequence[float] | None = None,
    ) -> None:
        """Has the server register the volume to this CT, and again whenever the volume has grown.

        The result appears as `status().registration`, and in every heartbeat.

        start: a rough `ct_to_reference`.
        bone: a name for the CT. Those of other names stay, in `status().registrations`.
        each_bone: give each of the CT's bones a pose of its own.
        target_mm: the point of the CT at which to state the error.
        """
        from sonostream.engine.registration.surfaces import Surface

        check_kind(surface, Surface, "a CT's surface, as read_ct gives")
        request = protocol.LoadCt(
            start=None if start is None else np.ravel(start).tolist(),
            bone=bone,
            plan=surface.plan(each_bone, target_mm),
            probe=probe,
            case=self._own_case(),
        )
        done, _ = self.request(request, protocol.Done, surface.rows(), patience_s=_TRANSFER_PATIENCE_S)
        _warn(done.problem)

    def ct(self, bone: str | None = None) -> Array:
        """The surface of a bone, or of the CT that was loaded last, as (n, 6): each point, then its normal."""
        header, parts = self.request(protocol.GetCt(bone), protocol.CtHeader, patience_s=_TRANSFER_PATIENCE_S)
        rows = results.surface_from_wire(parts[0])
        return rows[header.plan.rows_of(bone or "", len(rows))]

    def lock_registration(self, locked: bool = True) -> None:
        """Keeps the registration in use as it is, or lets it follow the volume again. A bump still withdraws trust."""
        self._order(protocol.LockRegistration(locked))

    def keep_since_bump(self, probe: str | None = None) -> list[str]:
        """As `reset`, but registration goes on from the frames since the reference marker was bumped."""
        return self._order(protocol.GiveCommand("reset", since_bump=True, probe=probe)).saved

    def load_ct_image(self, ct: Volume, bone: str | None = None) -> None:
        """Gives a loaded CT its picture, for monitors and the report. It goes when that CT is replaced.

        ct: in Hounsfield units. Only its voxels around the bone are sent, as `ct_image` returns them.
        bone: by default, the CT that was loaded last.
        """
        case = self._own_case()
        loaded, parts = self.request(protocol.GetCt(bone), protocol.CtHeader, patience_s=_TRANSFER_PATIENCE_S)
        rows = results.surface_from_wire(parts[0])
        picked = rows[: len(rows) - loaded.plan.rest_count]
        require_same_bone(ct, picked)
        picture = ct_picture(ct, bone_mm=picked[:, :3])
        request = protocol.LoadCtImage(results.ct_image_header(picture), loaded.bone, case=case)
        done, _ = self.request(request, protocol.Done, picture.voxels, patience_s=_ORDER_PATIENCE_S)
        _warn(done.problem)

    def ct_image(self, bone: str | None = None) -> Volume:
        """The picture of a bone's CT, or of the one loaded last: uint8 greys, whose x, y and z run to R, A and S."""
        request = protocol.GetCtImage(bone)
        header, parts = self.request(request, protocol.CtImageHeader, patience_s=_TRANSFER_PATIENCE_S)
        return results.ct_image_from_wire(header.image, parts[0])

    def load_plan(self, screws: Iterable[Screw]) -> None:
        """Gives the case its screws, in place of any earlier ones. Each must lie at a bone of a loaded CT."""
        refuse_path(screws, "screws, as read_plan gives")
        self._order(protocol.LoadPlan(list(screws)), self._own_case())

    def choose_screw(self, name: str | None) -> None:
        """Guides every tool to this screw or, with None, each to the nearest."""
        self._order(protocol.ChooseScrew(name))

    def load_landmarks(self, landmarks: Iterable[Landmark], tolerance_mm: float = TOLERANCE_MM) -> None:
        """Gives the case its landmarks, in place of any earlier ones. A failed check still stands."""
        refuse_path(landmarks, "landmarks, as read_landmarks gives")
        self._order(protocol.LoadLandmarks(list(landmarks), tolerance_mm), self._own_case())

    def check_landmark(
        self, landmark: str | None = None, tool: str | None = None, probe: str | None = None
    ) -> protocol.Checked:
        """Records the error of the landmark on which the tip has rested for the last half second.

        A check that fails withdraws trust. One that cannot be made, as with a moving tip, raises SonostreamError.

        landmark: its name, unless there is only one.
        tool: by default the stylus, or else the only calibrated tool.
        """
        request = protocol.CheckLandmark(landmark, tool, probe=probe, case=self._case_for_an_order())
        checked, _ = self.request(request, protocol.Checked, patience_s=_ORDER_PATIENCE_S)
        _warn(checked.problem)
        return checked

    def navigation(self, probe: str | None = None) -> protocol.Navigation:
        """The tools as they are now. By default, those of the probe whose tools were tracked last."""
        navigation, _ = self.request(protocol.GetNavigation(probe=probe), protocol.Navigation)
        return navigation

    def config(self, probe: str | None = None) -> Config:
        """The configuration that a probe has now."""
        reply, _ = self.request(protocol.GetConfig(probe=probe), protocol.ConfigReply)
        return reply.config

    def calibrate(self, config: Config, probe: str | None = None) -> list[str]:
        """Has a probe go on with this configuration, in this case and the next. Its senders stay.

        If it changes how frames are placed, the volume is saved and emptied, and the files are returned.
        A tool's new tip leaves the volume and its registration as they are.
        """
        return self._order(protocol.Calibrate(as_builtins(config), probe=probe)).saved

    def send_volume(self, volume: Volume) -> int:
        """Adds a 3-D scan to the case, and returns its number."""
        check_kind(volume, Volume, "a Volume, as read_scan gives")
        header = replace(results.volume_header(volume), case=self._own_case())
        stored, _ = self.request(header, protocol.Stored, volume.voxels, patience_s=_TRANSFER_PATIENCE_S)
        _warn(stored.problem)
        return stored.volume

    def held_volume(self, number: int) -> Volume:
        """One of the case's 3-D scans."""
        request = protocol.GetVolume(number, case=self._seen_case)
        header, parts = self.request(request, protocol.HeldScan, patience_s=_TRANSFER_PATIENCE_S)
        return results.volume_from_wire(header.volume, parts[0])

    def detect(
        self,
        keywords: Iterable[str] = (),
        weeks: float | None = None,
        volume: int | None = None,
        *,
        follow: bool = False,
        plane: protocol.ChosenPlane | None = None,
    ) -> NumberedDetection:
        """Queries a 3-D scan of the case, by default the latest. Returns its number and the answer.

        follow: start from the case's last answer.
        plane: measure on exactly this plane, without searching.
        """
        keys = [keywords] if isinstance(keywords, str) else list(keywords)
        query = protocol.Detect(keys, weeks, volume, follow, plane, case=self._case_for_an_order())
        header, parts = self.request(query, protocol.FindingsHeader, patience_s=_ORDER_PATIENCE_S)
        return NumberedDetection(header.volume, results.detection_from_wire(header, parts))

    def findings(self) -> NumberedDetection:
        """The latest answer to any client's query in this case, with its scan's number."""
        header, parts = self.request(protocol.GetFindings(case=self._seen_case), protocol.FindingsHeader)
        return NumberedDetection(header.volume, results.detection_from_wire(header, parts))

    def bricks(self, request: protocol.GetBricks) -> Pull:
        """Asks for page after page of bricks. It starts again if the volume does."""
        pull: Pull | None = None
        while True:
            header, parts = self.request(request, protocol.BricksHeader)
            if pull is None or header.epoch != pull.header.epoch:
                pull = Pull(header, empty=[], filled=[])
            positions = array_from(parts[0], (header.count, 3), "int32")
            values = array_from(parts[1], (header.filled, BRICK, BRICK, BRICK), "float32")
            pull.filled.append(Bricks(positions[: header.filled], values))
            pull.empty.append(Bricks(positions[header.filled :], values[:0]))
            if header.next_start is None:
                return pull
            since = request.since if header.epoch == request.epoch else 0
            request = replace(request, probe=header.probe, epoch=header.epoch, since=since, start=header.next_start)

    def request(
        self, request: protocol.Request, expected: type[_Reply], *arrays: Array, patience_s: float = 0
    ) -> tuple[_Reply, list[Part]]:
        """Sends any request, and returns its reply and the reply's parts."""
        deadline = time.monotonic() + max(self._timeout_s, patience_s)
        if not self.connection.writable(min(self._timeout_s, 1.0)):
            raise self.connection.silence()
        self._last_id += 1
        request = replace(request, id=self._last_id, token=self.connection.token())
        if not self.connection.try_send(protocol.encode(request, *arrays)):
            raise self.connection.silence()
        while answer := self.connection.receive(deadline - time.monotonic()):
            reply, parts = answer
            if isinstance(reply, protocol.Failure) and reply.id in (0, self._last_id):
                raise SonostreamError(reply.message)
            if isinstance(reply, expected) and reply.id == self._last_id:
                return reply, parts
        raise self.connection.silence()

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _see(self, case: str) -> None:
        self._seen_case = case
        self._joined_case = self._joined_case or case

    def _own_case(self) -> str:
        return self._joined_case or self.join_case()

    def _case_for_an_order(self) -> str:
        """The case that was seen last. It greets first, or a server that is still starting would act too late."""
        welcome, _ = self.request(protocol.Greet(), protocol.Welcome)
        if self._seen_case is None:
            self._see(welcome.case)
        return self._seen_case or welcome.case

    def _order(self, request: protocol.Change, case: str | None = None) -> protocol.Done:
        request = replace(request, case=case or self._case_for_an_order())
        done, _ = self.request(request, protocol.Done, patience_s=_ORDER_PATIENCE_S)
        _warn(done.problem)
        return done


def check_case_name(name: str) -> None:
    """Refuses a name that a case cannot have."""
    if not re.fullmatch(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,100}", name):
        raise SonostreamError("A case's name is 1 to 100 printable characters.")


def _warn(problem: str) -> None:
    if problem:
        log.warning("%s", problem)
