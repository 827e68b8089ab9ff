"""A video, as a sweep without poses. Its clock starts at its first frame."""

import math
import re
from array import array
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from sonostream.engine.arrays import Array
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame
from sonostream.engine.picture.pixels import MAX_SIDE_PX, check_layout
from sonostream.stream.formats.sweeps.sweep import USUAL_FPS, Sweep, check_frame_count, cut_off_warning

_OPTIONS = {
    # FFmpeg goes by content, and would otherwise follow a playlist with a video's name to other files and hosts.
    "format_whitelist": "mov,avi,asf,matroska,mpegts,mpeg,mpegvideo,h264,hevc",
    "protocol_whitelist": "none",
    "max_pixels": str(MAX_SIDE_PX**2),
}
# Before version 19, PyAV refuses a title that is not UTF-8 unless told otherwise.
_ANY_TITLE: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


class VideoFile(Sweep):
    """A video's frames as a player shows them: turned upright, and stretched until their pixels are square.

    content: opens the video, where it is not the whole file.
    """

    kind = "video"

    def __init__(self, path: Path, content: Callable[[], AbstractContextManager[IO[bytes]]] | None = None) -> None:
        self._path = path
        self._content = content or (lambda: path.open("rb"))
        self._stretch = 1.0
        self._read_first_picture()
        self._read_index()

    def keep_stored_pixels(self) -> None:
        super().keep_stored_pixels()
        self._stretch = 1.0

    def __len__(self) -> int:
        return len(self._times_s)

    def times_s(self) -> Array:
        return self._times_s

    def __iter__(self) -> Iterator[Frame]:
        index = 0
        with self._opened() as (container, stream):
            stream.codec_context.options = {**stream.codec_context.options, "err_detect": "explode"}
            for packet in container.demux(stream):
                for picture in self._decoded(packet):
                    if picture.is_corrupt or index == self._whole:
                        raise SonostreamError(f"It is damaged at frame {index}.")
                    yield Frame(self._pixels(picture), time_s=float(self._times_s[index]))
                    index += 1
            if index < self._whole:
                # Which frames are lost is unknown, so the rest may have the wrong times and poses.
                raise SonostreamError(f"It is damaged: only {index} of its {self._whole} frames can be decoded.")

    def _read_first_picture(self) -> None:
        """Find where the video starts. One that was cut from another may begin with frames that lack their key."""
        with self._opened() as (container, stream):
            codec = stream.codec_context
            if codec is not None and codec.width:  # Otherwise the size is unknown until a frame is decoded.
                check_layout((codec.height, codec.width), "uint8")
            picture = _first_picture(container, stream)
            self._first_stamp = -math.inf if picture.pts is None or _is_avi(container) else picture.pts
            self._stretch = float(stream.sample_aspect_ratio or 1)
            if not 1 / 4 <= self._stretch <= 4:
                raise SonostreamError(f"Its pixels are {self._stretch:.3g} times as wide as high.")
            self.stored_aspect = 1 / self._stretch if picture.rotation % 180 else self._stretch

    def _read_index(self) -> None:
        """Count the frames and find their times, without decoding them."""
        stamps = array("d")
        packets = 0
        undecodable = 0
        end = 0
        with self._opened() as (container, stream):
            for packet in container.demux(stream):
                if not packet.size or packet.is_corrupt:
                    continue
                packets += 1
                end = max(end, (packet.pts or 0) + (packet.duration or 0))
                if not self._is_before_start(packet):
                    stamps.append(np.nan if packet.pts is None else packet.pts)
                elif not packet.is_discard:
                    undecodable += 1
            if not stamps:
                raise SonostreamError("It holds no whole frame.")
            if _is_avi(container):  # Its header also counts frames that were dropped while recording.
                lost = stream.frames - 1 - int(np.nanmax([np.max(stamps), len(stamps) - 1]))
            else:
                lost = stream.frames - packets
            lost = max(lost, 0)
            check_frame_count(len(stamps) + lost, lambda _: len(stamps))
            step_s = 1 / float(stream.average_rate or USUAL_FPS)
            times_s = np.sort(stamps) * float(stream.time_base or 0)
            missing_s = _declared_end_s(container, stream) - end * float(stream.time_base or 0)

        if np.isfinite(times_s).all():
            times_s -= times_s[0]
        else:
            times_s = np.arange(len(stamps)) * step_s
        self._whole = len(stamps)
        self._times_s = np.append(times_s, times_s[-1] + np.arange(1, lost + 1) * step_s)
        self.warning = cut_off_warning(self._path, self._whole, len(self))
        if not lost and missing_s > 1.5 * np.diff(times_s).max(initial=step_s):
            self.warning = f"{self._path} is cut off: its last {missing_s:.2f} s are missing."
        if undecodable:
            start = (
                f"{self._path} begins with {undecodable} frames that cannot be decoded; its clock starts after them."
            )
            self.warning = f"{start} {self.warning}".strip()

    def _is_before_start(self, packet: av.Packet) -> bool:
        return packet.is_discard or (packet.pts is not None and packet.pts < self._first_stamp)

    def _decoded(self, packet: av.Packet) -> list[Any]:
        if packet.is_corrupt:
            return []
        try:
            return packet.decode()
        except av.FFmpegError:
            if self._is_before_start(packet):
                return []
            raise

    def _pixels(self, picture: av.VideoFrame) -> Array:
        width = round(picture.width * self._stretch)
        pixels = picture.to_ndarray(format=_pixel_format(picture.format), width=width, height=picture.height)
        return np.rot90(pixels, picture.rotation // 90)

    @contextmanager
    def _opened(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        try:
            with self._content() as file, av.open(file, "r", options=_OPTIONS, **_ANY_TITLE) as container:
                if not container.streams.video:
                    raise SonostreamError("It holds no video.")
                stream = container.streams.video[0]
                if stream.codec_context is None:
                    raise SonostreamError("Its compression is unknown.")
                yield container, stream
        except SonostreamError as error:
            raise SonostreamError(f"Cannot read the video {self._path}. {error}") from error
        except PermissionError:
            raise
        except (av.FFmpegError, OSError) as error:
            raise SonostreamError(f"Cannot read the video {self._path}: it is damaged ({error.strerror}).") from error


def _first_picture(container: InputContainer, stream: VideoStream) -> Any:
    for packet in container.demux(stream):
        try:
            pictures = packet.decode()
        except av.InvalidDataError:
            continue
        if pictures:
            return pictures[0]
    raise SonostreamError("It holds no whole frame.")


def _declared_end_s(container: InputContainer, stream: VideoStream) -> float:
    """When a Matroska file says that its video ends, or 0. It gives no count of frames."""
    if "matroska" not in container.format.name:
        return 0.0
    if tag := re.fullmatch(r"(\d{1,4}):(\d\d):(\d\d\.\d+)", stream.metadata.get("DURATION", "")):
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    if len(container.streams) > 1:
        return 0.0  # The sound may go on for longer.
    return (container.duration or 0) / av.time_base


def _is_avi(container: InputContainer) -> bool:
    """AVI stores no times, only the order of its packets."""
    return container.format.name == "avi"


def _pixel_format(stored: av.VideoFormat) -> str:
    if stored.name == "gray":
        return "gray"
    if stored.name.startswith("gray"):
        return "gray16le"
    return "rgb24"
