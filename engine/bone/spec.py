"""How a bone model is named: `default`, `classic`, `paper` or a path, with options as in `net.onnx#only,class=2`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from sonostream.engine.errors import SonostreamError

Scale = Literal["probabilities", "logits"]
"""What a network's scores are."""

_OPTIONS = "only, flip, probabilities, logits, class=N and size=ROWSxCOLUMNS"


@dataclass(frozen=True)
class ModelSpec:
    """A model's source and how to run it.

    only: the network's answer is the map, with no other cue.
    flip: the network takes and gives its rows from the bottom up.
    scale: what its answers are, if that is not to be found out.
    bone_class: which of its classes is bone.
    size: the rows and columns of display pixels to give a network whose size is not fixed.
    """

    source: str
    only: bool = False
    flip: bool = False
    scale: Scale | None = None
    bone_class: int | None = None
    size: tuple[int, int] | None = None

    @classmethod
    def parse(cls, text: str | Path) -> "ModelSpec":
        """Read a spec. A `#` in the name of a file or a folder stays part of the path."""
        text = str(text)
        source, mark, options = text.rpartition("#")
        if not mark or re.search(r"[./\\]", options):
            return cls(text)
        spec = cls(source)
        for option in options.split(","):
            spec = spec._with(option.strip())
        return spec

    def _with(self, option: str) -> "ModelSpec":
        if option == "only":
            return replace(self, only=True)
        if option == "flip":
            return replace(self, flip=True)
        if option == "probabilities":
            return replace(self, scale="probabilities")
        if option == "logits":
            return replace(self, scale="logits")
        if found := re.fullmatch(r"class=(\d{1,3})", option):
            return replace(self, bone_class=int(found[1]))
        if found := re.fullmatch(r"size=([1-9]\d{1,3})(?:x([1-9]\d{1,3}))?", option):
            return replace(self, size=(int(found[1]), int(found[2] or found[1])))
        raise SonostreamError(f"A model has no option {option!r}. Its options are {_OPTIONS}.")

    @property
    def options(self) -> str:
        """What follows the source, with its `#`, always in one order."""
        words: list[str] = []
        if self.only:
            words.append("only")
        if self.flip:
            words.append("flip")
        if self.scale:
            words.append(self.scale)
        if self.bone_class is not None:
            words.append(f"class={self.bone_class}")
        if self.size:
            words.append(f"size={self.size[0]}x{self.size[1]}")
        return "#" + ",".join(words) if words else ""

    def __str__(self) -> str:
        return self.source + self.options


def model_spec(name: str | Path, only: bool) -> str:
    """The spec of this model, run alone if `only` is set."""
    spec = ModelSpec.parse(name)
    return str(replace(spec, only=spec.only or only))
