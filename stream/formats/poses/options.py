"""What the user says of a pose table, where the table itself cannot."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from sonostream.engine.errors import SonostreamError
from sonostream.stream.formats.poses.units import UNITS, Quantity

Pairing = Literal["file", "time", "order"]

_EULER = re.compile(r"rotvec|(?!.*(.)\1)([xyz]{3}|[XYZ]{3})")


@dataclass(frozen=True)
class PoseOptions:
    """How to read a pose table. Each field is the command line's option of the same name; see docs/recordings.md."""

    units: str = ""
    euler: str | None = None
    quaternion: str | None = None
    columns: str | Sequence[str] | None = None
    pair: Pairing | None = None
    fps: float | None = None
    first_frame_time: float | None = None
    lag_s: float | None = None
    probe_tool: str | None = None
    reference_tool: str | None = None

    def __post_init__(self) -> None:
        given = self._given_units()
        counts = [len(given & names.keys()) for names in UNITS.values()]
        if max(counts) > 1 or sum(counts) != len(given):
            choices = "; ".join(", ".join(names) for names in UNITS.values())
            raise SonostreamError(f"--units is {self.units}. Give at most one of each kind: {choices}.")
        if self.euler and not _EULER.fullmatch(self.euler):
            raise SonostreamError(
                f"--euler is {self.euler}. Give three axes in the order applied, such as xyz for fixed axes or ZYX "
                "for moving ones, or rotvec."
            )
        if self.quaternion not in (None, "wxyz", "xyzw"):
            raise SonostreamError(f"--quaternion is {self.quaternion}; give wxyz or xyzw.")
        if self.pair not in (None, *get_args(Pairing)):
            raise SonostreamError(f"--pair is {self.pair}; give file, time or order.")
        if self.fps is not None and not 0.1 <= self.fps <= 10_000:
            raise SonostreamError(f"--fps is {self.fps:g}; give 0.1 to 10000.")
        if not math.isfinite(self.first_frame_time or 0):
            raise SonostreamError(f"--first-frame-time is {self.first_frame_time}; give a time on the table's clock.")

    def unit(self, quantity: Quantity) -> str | None:
        """The unit that was given for lengths, angles or times."""
        return next(iter(self._given_units() & UNITS[quantity].keys()), None)

    def column_names(self) -> list[str] | None:
        """The names that were given for the columns, as a list or with commas between them."""
        if not self.columns:
            return None
        return self.columns.split(",") if isinstance(self.columns, str) else list(self.columns)

    def _given_units(self) -> set[str]:
        return set(self.units.lower().replace(",", " ").split())
