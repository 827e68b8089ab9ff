"""What every reader of recorded frames offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from sonostream.engine.arrays import Array
from sonostream.engine.config import Config
from sonostream.engine.events import Frame

USUAL_FPS = 30.0
"""For frames that have no times."""


class Sweep(ABC):
    """Frames, read one at a time. It can be iterated again."""

    kind: str
    """The format, for people."""
    orientation = "MF"
    """How the pixels are stored. Frames always come as MF."""
    config = Config()
    """What the file itself says, such as the pixel size."""
    images_per_frame = 1
    """More where a scanner's screen was split."""
    warning = ""
    """After iterating: what the user should be told, such as that the file was cut off."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...

    def times_s(self) -> Array | None:
        """Every frame's time, if the file has them."""
        return None
