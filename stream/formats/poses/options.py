"""What the user says of a pose table, where the table itself cannot."""

import re
from dataclasses import dataclass
from typing import Literal

from sonostream.engine.errors import SonostreamError

Quantity = Literal["length", "angle", "time"]
Pairing = Literal["file", "time", "order"]

UNITS: dict[Quantity, dict[str, float]] = {
    "length": {"mm": 1, "cm": 10, "m": 1000, "in": 25.4},
    "angle": {"deg": 1, "rad": 57.29577951308232},
    "time": {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9},
}
"""In millimetres, degrees and seconds."""


@dataclass(frozen=True)
class PoseOptions:
    """Each is the command line's option of the same name. See docs/recordings.md."""

    units: str = ""
    euler: str | None = None
    quaternion: str | None = None
    columns: str | None = None
    pair: Pairing | None = None
    fps: float | None = None
    first_frame_time: float | None = None
    lag_s: float | None = None

    def __post_init__(self) -> None:
        counts = [len(self._units() & names.keys()) for names in UNITS.values()]
        if max(counts) > 1 or sum(counts) != len(self._units()):
            choices = "; ".join(", ".join(names) for names in UNITS.values())
            raise SonostreamError(f"--units is {self.units}. Give at most one of each kind: {choices}.")
        if self.euler and not re.fullmatch(r"rotvec|(?!.*(.)\1)([xyz]{3}|[XYZ]{3})", self.euler):
            raise SonostreamError(
                f"--euler is {self.euler}. Give three axes in the order applied, such as xyz for fixed axes or ZYX "
                "for moving ones, or rotvec."
            )
        if self.quaternion not in (None, "wxyz", "xyzw"):
            raise SonostreamError(f"--quaternion is {self.quaternion}; give wxyz or xyzw.")
        if self.fps is not None and not 0.1 <= self.fps <= 10_000:
            raise SonostreamError(f"--fps is {self.fps:g}; give 0.1 to 10000.")

    def unit(self, quantity: Quantity) -> str | None:
        return next(iter(self._units() & UNITS[quantity].keys()), None)

    def _units(self) -> set[str]:
        return set(self.units.lower().replace(",", " ").split())
