"""The INTERGROWTH-21st growth charts.

Cerebellum: Rodriguez-Sibaja et al., doi 10.1002/uog.22017. Cisterna magna and atrium: Napolitano et al.,
doi 10.1002/uog.21990. Head: Papageorghiou et al., Lancet 2014;384:869. Coefficients as in the R package gigs.
In the equations, `g` is the gestational age in weeks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, log
from statistics import NormalDist

CENTILE_LINES = {"3rd": -1.881, "50th": 0.0, "97th": 1.881}
"""The lines that a chart is drawn with, and their z-scores."""


@dataclass(frozen=True)
class Chart:
    """One measurement's normal range, by gestational age.

    weeks: the first and the last at which the published equations hold.
    mean, deviation: by week, of the millimetres or, if `logarithmic`, of their logarithm.
    """

    weeks: tuple[float, float]
    mean: Callable[[float], float]
    deviation: Callable[[float], float]
    logarithmic: bool = False

    def covers(self, weeks: float) -> bool:
        """Whether the equations hold at this age."""
        return self.weeks[0] <= weeks <= self.weeks[1]

    def value_mm(self, weeks: float, z: float = 0.0) -> float:
        """The size that lies `z` standard deviations above the median."""
        value = self.mean(weeks) + z * self.deviation(weeks)
        return exp(value) if self.logarithmic else value

    def z_score(self, weeks: float, value_mm: float) -> float | None:
        """How many standard deviations a size lies above the median. None outside the chart's weeks."""
        if not self.covers(weeks) or value_mm <= 0:
            return None
        value = log(value_mm) if self.logarithmic else value_mm
        return (value - self.mean(weeks)) / self.deviation(weeks)

    def centile(self, weeks: float, value_mm: float) -> float | None:
        """The percentage of fetuses that are smaller. None outside the chart's weeks."""
        z = self.z_score(weeks, value_mm)
        return None if z is None else 100 * NormalDist().cdf(z)

    def age_weeks(self, value_mm: float) -> float | None:
        """The week at which this is the median, for a chart that rises. None outside the chart."""
        low, high = self.weeks
        if not self.value_mm(low) <= value_mm <= self.value_mm(high):
            return None
        while high - low > 1e-3:
            middle = (low + high) / 2
            if self.value_mm(middle) < value_mm:
                low = middle
            else:
                high = middle
        return low


CHARTS = {
    "cerebellum": Chart(
        weeks=(14, 40),
        mean=lambda g: -13.10907 + 20.8941 * (g / 10) ** 0.5 + 0.5035914 * (g / 10) ** 3,
        deviation=lambda g: 0.4719837 + 0.0500382 * (g / 10) ** 3,
    ),
    "cisterna_magna": Chart(
        weeks=(15, 36),
        mean=lambda g: 2.098095 - 239.0659 / g**2 - 1.547e-7 * g**3,
        deviation=lambda g: 0.2297936 + 8.1872 / g**2,
        logarithmic=True,
    ),
    "lateral_ventricles": Chart(
        weeks=(15, 36),
        mean=lambda g: 4.389214 + 38.10015 / g + 2.0063e-6 * g**3,
        deviation=lambda g: 0.6707227 + 0.034258 * g,
    ),
    "head": Chart(
        weeks=(14, 40),
        mean=lambda g: -28.2849 + g**2 * (1.69267 - 0.397485 * log(g)),
        deviation=lambda g: 1.98735 + g**3 * (0.0136772 - 0.00726264 * log(g) + 0.000976253 * log(g) ** 2),
    ),
    "bpd": Chart(
        weeks=(14, 40),
        mean=lambda g: 5.60878 + 0.158369 * g**2 - 0.00256379 * g**3,
        deviation=lambda g: exp(0.101242 + g**3 * (0.00150557 - 0.000771535 * log(g) + 0.0000999638 * log(g) ** 2)),
    ),
    "ofd": Chart(
        weeks=(14, 40),
        mean=lambda g: -12.4097 + g**2 * (0.626342 - 0.148075 * log(g)),
        deviation=lambda g: exp(-0.880034 + g**2 * (0.0631165 - 0.0317136 * log(g) + 0.00408302 * log(g) ** 2)),
    ),
}


def centile(chart: str, weeks: float | None, value_mm: float) -> float | None:
    """A size's centile, to one decimal. None without an age, or a chart that covers it."""
    if weeks is None or chart not in CHARTS:
        return None
    exact = CHARTS[chart].centile(weeks, value_mm)
    return None if exact is None else round(exact, 1)


def z_score(chart: str, weeks: float | None, value_mm: float) -> float | None:
    """A size's z-score, to two decimals. None without an age, or a chart that covers it."""
    if weeks is None or chart not in CHARTS:
        return None
    exact = CHARTS[chart].z_score(weeks, value_mm)
    return None if exact is None else round(exact, 2)
