"""One fetus's sizes and one scan's look, drawn at random."""

from dataclasses import dataclass

import numpy as np

from sonostream.engine.fetal.growth import CHARTS

_ABNORMAL_SHARE = 0.17
_MOST_Z = 2.6

Range = tuple[float, float]


@dataclass(frozen=True)
class Sizes:
    """A head's sizes in millimetres. Each varies on its own, and about one in six is far into the abnormal."""

    weeks: float
    length: float
    width: float
    cerebellum: float
    cisterna_magna: float
    atria: tuple[float, float]

    @classmethod
    def random(cls, rng: np.random.Generator, weeks: float) -> "Sizes":
        """Draw from the growth charts for this age."""

        def drawn(chart: str, z_spread: float, abnormal_factors: Range | None = None) -> float:
            if abnormal_factors and rng.random() < _ABNORMAL_SHARE:
                return CHARTS[chart].value_mm(weeks) * rng.uniform(*abnormal_factors)
            z = float(np.clip(rng.normal(0, z_spread), -_MOST_Z, _MOST_Z))
            return CHARTS[chart].value_mm(weeks, z)

        length = drawn("ofd", 1.2)
        width = float(np.clip(drawn("bpd", 1.4), 0.68 * length, 0.9 * length))
        widest_atrium = 0.29 * width
        atrium = float(np.clip(drawn("lateral_ventricles", 1.0, (1.3, 3.2)), 3.2, widest_atrium))
        other_atrium = min(atrium * np.exp(rng.normal(0, 0.08)), widest_atrium)
        return cls(
            weeks=weeks,
            length=length,
            width=width,
            cerebellum=min(drawn("cerebellum", 1.3, (0.65, 1.2)), 0.6 * width),
            cisterna_magna=float(np.clip(drawn("cisterna_magna", 1.0, (0.35, 2.4)), 1.6, 0.17 * length)),
            atria=(atrium, other_atrium),
        )

    @property
    def maturity(self) -> float:
        """0 at 13 weeks and 1 at 35."""
        return (self.weeks - 13) / 22


class Variety:
    """Draws from lifelike ranges or, if `wild`, from wider ones that leave a detector no single cue to rely on."""

    def __init__(self, rng: np.random.Generator, wild: bool) -> None:
        self.rng = rng
        self.wild = wild

    def __call__(self, low: float, high: float, wild: Range | None = None) -> float:
        """A uniform draw. A wild range that reaches below zero gives exactly zero that often."""
        if self.wild and wild:
            return max(self.rng.uniform(*wild), 0.0)
        return self.rng.uniform(low, high)

    def odd(self, chance: float) -> bool:
        """True with this chance, and only if wild."""
        return bool(self.rng.random() < chance and self.wild)
