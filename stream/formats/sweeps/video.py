"""A video, as a sweep without poses. Its clock starts at its first frame."""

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
from sonostream.stream.formats.sequences.header import MAX_FRAMES
from sonostream.stream.formats.sweeps.sweep import USUAL_FPS, Sweep

# FFmpeg goes by content, and would otherwise follow a playlist with a video's name to other files and hosts.
_CONTAINERS = {"format_whitelist": "mov,avi,matroska,mpegts,mpeg,mpegvideo,h264,hevc", "protocol_whitelist": "none"}
# Before version 19, PyAV refuses a title that is not UTF-8 unless told otherwise.
_ANY_TITLE: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


class VideoFile(Sweep):
    """content: opens the video, where it is not the whole file."""

    kind = "video"

    def __init__(self, path: Path, content: Callable[[], AbstractContextManager[IO[bytes]]] | None = None) -> None:
        self._path, self._content = path, content or (lambda: path.open("rb"))
        stamps, packets = array("d"), 0
        with self._opened() as (container, stream):
            for packet in container.demux(stream):
                packets += packet.size > 0 and not packet.is_corrupt
                if packet.size and not (packet.is_discard or packet.is_corrupt):
                    stamps.append(np.nan if packet.pts is None else packet.pts)
            unit_s, fps = float(stream.time_base or 0), float(stream.average_rate or USUAL_FPS)
            if not stamps:
                raise SonostreamError(f"{path} holds no whole frame.")
            if container.format.name == "avi":  # Its header also counts frames that were dropped while recording.
                lost = stream.frames - 1 - int(np.nanmax([np.max(stamps), len(stamps) - 1]))
            else:
                lost = stream.frames - packets
        self._whole, self._count = len(stamps), len(stamps) + min(max(lost, 0), MAX_FRAMES)
        times_s = np.sort(stamps) * unit_s
        times_s = times_s - times_s[0] if np.isfinite(times_s).all() else np.arange(len(stamps)) / fps
        self._times_s = np.append(times_s, times_s[-1] + np.arange(1, self._count - self._whole + 1) / fps)

    def __len__(self) -> int:
        return self._count

    def times_s(self) -> Array:
        return self._times_s

    def __iter__(self) -> Iterator[Frame]:
        index = 0
        with self._opened() as (container, stream):
            stream.codec_context.options = {"err_detect": "explode"}
            for packet in container.demux(stream):
                for picture in () if packet.is_corrupt else packet.decode():
                    if picture.is_corrupt or index == self._whole:
                        raise SonostreamError(f"{self._path} is damaged at frame {index}.")
                    pixels = picture.to_ndarray(format=_pixel_format(picture.format))
                    yield Frame(np.rot90(pixels, picture.rotation // 90), time_s=float(self._times_s[index]))
                    index += 1
        if index < self._whole:  # Which frames are lost is unknown, so the rest may have the wrong times and poses.
            raise SonostreamError(f"{self._path} is damaged: only {index} of its {self._whole} frames can be decoded.")
        if index < self._count:
            self.warning = f"{self._path} is cut off: only {index} of its {self._count} frames are whole."

    @contextmanager
    def _opened(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        try:
            with (
                self._content() as file,
                av.open(file, "r", options=_CONTAINERS, **_ANY_TITLE) as container,
            ):
                if not container.streams.video:
                    raise SonostreamError(f"{self._path} holds no video.")
                yield container, container.streams.video[0]
        except av.FFmpegError as error:
            raise SonostreamError(f"Cannot read the video {self._path}: it is damaged ({error.strerror}).") from error


def _pixel_format(stored: av.VideoFormat) -> str:
    return "rgb24" if not stored.name.startswith("gray") else "gray" if stored.name == "gray" else "gray16le"
