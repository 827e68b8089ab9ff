"""One fetus's sizes and one scan's look, drawn at random."""

from dataclasses import dataclass

import numpy as np

from sonostream.engine.fetal.growth import CHARTS


@dataclass(frozen=True)
class Sizes:
    """In millimetres. Each varies on its own, and about one in six is far into the abnormal."""

    weeks: float
    length: float
    width: float
    cerebellum: float
    cisterna_magna: float
    atria: tuple[float, float]

    @classmethod
    def random(cls, rng: np.random.Generator, weeks: float) -> "Sizes":
        def drawn(key: str, spread: float, abnormal: tuple[float, float] | None = None) -> float:
            chart = CHARTS[key]
            if abnormal and rng.random() < 0.17:
                return chart.value_mm(weeks) * rng.uniform(*abnormal)
            return chart.value_mm(weeks, float(np.clip(rng.normal(0, spread), -2.6, 2.6)))

        length = drawn("ofd", 1.2)
        width = float(np.clip(drawn("bpd", 1.4), 0.68 * length, 0.9 * length))
        atrium = float(np.clip(drawn("lateral_ventricles", 1.0, (1.3, 3.2)), 3.2, 0.29 * width))
        other = min(atrium * np.exp(rng.normal(0, 0.08)), 0.29 * width)
        cerebellum = min(drawn("cerebellum", 1.3, (0.65, 1.2)), 0.6 * width)
        cistern = float(np.clip(drawn("cisterna_magna", 1.0, (0.35, 2.4)), 1.6, 0.17 * length))
        return cls(weeks, length, width, cerebellum, cistern, (atrium, other))


class Variety:
    """Draws from a lifelike range, or, if `wild`, from a wider one that leaves a detector nothing to lean on."""

    def __init__(self, rng: np.random.Generator, wild: bool) -> None:
        self.rng, self.wild = rng, wild

    def __call__(self, low: float, high: float, wild_low: float | None = None, wild_high: float | None = None) -> float:
        if self.wild:
            low, high = low if wild_low is None else wild_low, high if wild_high is None else wild_high
        return max(self.rng.uniform(low, high), min(low, 0) if wild_low is None else 0)

    def odd(self, chance: float) -> bool:
        """Sometimes true, and only if wild."""
        return bool(self.rng.random() < chance and self.wild)
