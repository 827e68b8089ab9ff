"""Mends transform names that OpenIGTLink has cut to 20 bytes."""

from sonostream.engine.config import MAX_TRANSFORMS, Config
from sonostream.engine.tracking.names import TransformName, parsed
from sonostream.stream.igtl.framing import NAME_BYTES


class CutNames:
    """Completes the last frame of a cut name, from the frames that the configuration and other names hold.

    `ReferenceToOpticalTr` joins `ProbeToOpticalTracke`, since only one known frame begins with `OpticalTr`.
    cut: the names that arrived at the full 20 bytes, with no fuller name in their metadata.
    """

    def __init__(self, config: Config) -> None:
        self.cut: set[str] = set()
        self._frames = {config.image_frame, config.reference_frame}
        for name in config.transforms:
            self._frames.update(TransformName.parse(name))

    def learn(self, text: str) -> None:
        """Remember the frames of a name."""
        name = parsed(text)
        if name and len(self._frames) < 4 * MAX_TRANSFORMS:
            self._frames.update(name)

    def mend(self, text: str) -> str:
        """The name, completed if it may have been cut and can be completed in only one way."""
        self.learn(text)
        if len(text.encode()) < NAME_BYTES:
            return text
        if len(self.cut) < MAX_TRANSFORMS:
            self.cut.add(text)
        name = parsed(text)
        if name is None:
            return text
        completions = [frame for frame in self._frames if frame.startswith(name.end) and frame != name.start]
        longest = max(completions, key=len, default=name.end)
        if all(longest.startswith(frame) for frame in completions):
            return str(TransformName(name.start, longest))
        return text
