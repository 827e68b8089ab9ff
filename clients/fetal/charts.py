"""Growth charts as SVG, with a case's values on them."""

import html
from dataclasses import dataclass

import numpy as np

from sonostream.clients.fetal.values import ValueRow
from sonostream.engine.arrays import Array
from sonostream.engine.fetal.growth import CENTILE_LINES, CHARTS, Chart

_WIDTH = 240
_HEIGHT = 190
_LEFT = 30
_RIGHT = 212
_TOP = 22
_BOTTOM = 160
_CASE = "#c8321e"
_STEPS_MM = (1, 2, 5, 10, 20, 50, 100, 200, 500)
_MOST_TICKS = 8
_TICK_WEEKS = 4


@dataclass(frozen=True)
class _Axes:
    """Takes weeks and millimetres to positions in the drawing."""

    weeks: tuple[float, float]
    most_mm: float

    def x(self, weeks: float) -> float:
        return round(float(np.interp(weeks, self.weeks, (_LEFT, _RIGHT))), 1)

    def y(self, value_mm: float) -> float:
        return round(float(np.interp(value_mm, (0, self.most_mm), (_BOTTOM, _TOP))), 1)


def centile_curves(chart: Chart) -> tuple[Array, dict[str, Array]]:
    """Ages over the whole of a chart, and each centile's millimetres at them."""
    ages = np.linspace(*chart.weeks, 40)
    return ages, {name: np.array([chart.value_mm(age, z) for age in ages]) for name, z in CENTILE_LINES.items()}


def chart_ticks_mm(chart: Chart, values_mm: list[float]) -> Array:
    """Round sizes from zero to beyond both a chart's lines and these values."""
    highest_mm = 1.03 * max([centile_curves(chart)[1]["97th"].max(), *values_mm])
    step_mm = next((step for step in _STEPS_MM if highest_mm / step <= _MOST_TICKS), highest_mm / _MOST_TICKS)
    return np.asarray(step_mm * np.arange(np.ceil(highest_mm / step_mm) + 1))


def charts_svg(rows: list[ValueRow], weeks: float | None) -> list[str]:
    """A chart for each measurement that has one. An age outside a chart's weeks gets none."""
    charts = []
    for name, chart in CHARTS.items():
        own = [row for row in rows if row.name == name and row.value]
        if own and (weeks is None or chart.covers(weeks)):
            charts.append((rows.index(own[0]), _chart_svg(chart, own, weeks)))
    return [svg for _, svg in sorted(charts)]


def _chart_svg(chart: Chart, rows: list[ValueRow], weeks: float | None) -> str:
    ages, curves = centile_curves(chart)
    ticks_mm = chart_ticks_mm(chart, [row.value.value_mm for row in rows if row.value])
    axes = _Axes(chart.weeks, most_mm=ticks_mm[-1])
    title = rows[0].title.removesuffix(f", {rows[0].side}")

    parts = [_text(_LEFT, 12, f"{title}, mm", anchor="start", style='font-weight="bold" font-size="10"')]
    parts += _grid(axes, ticks_mm)
    band = _points(axes, [*ages, *ages[::-1]], [*curves["3rd"], *curves["97th"][::-1]])
    parts.append(f'<polygon points="{band}" fill="#4a7fb5" fill-opacity="0.18"/>')
    for name, values_mm in curves.items():
        parts.append(f'<polyline points="{_points(axes, ages, values_mm)}" fill="none" stroke="#35618f"/>')
        parts.append(_text(_RIGHT + 3, axes.y(values_mm[-1]) + 3, name, anchor="start", style='font-size="7"'))
    for index, row in enumerate(rows):
        parts += _case(axes, row, weeks, label_left=index > 0)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" font-size="9" '
        f'font-family="sans-serif" role="img" aria-label="{html.escape(title)}">{"".join(parts)}</svg>'
    )


def _grid(axes: _Axes, ticks_mm: Array) -> list[str]:
    parts = [_text((_LEFT + _RIGHT) / 2, _BOTTOM + 24, "weeks")]
    for value_mm in ticks_mm:
        y = axes.y(value_mm)
        parts.append(_line(_LEFT, y, _RIGHT, y, 'stroke="#ddd"'))
        parts.append(_text(_LEFT - 4, y + 3, f"{value_mm:.0f}", anchor="end"))
    for week in range(int(axes.weeks[0]), int(axes.weeks[1]) + 1):
        if week % _TICK_WEEKS == 0:
            parts.append(_line(axes.x(week), _TOP, axes.x(week), _BOTTOM, 'stroke="#ddd"'))
            parts.append(_text(axes.x(week), _BOTTOM + 12, str(week)))
    return parts


def _case(axes: _Axes, row: ValueRow, weeks: float | None, label_left: bool) -> list[str]:
    """A point with a bar of two uncertainties each way or, without an age, a level line."""
    assert row.value is not None
    y = axes.y(row.value.value_mm)
    x = axes.x(weeks or sum(axes.weeks) / 2)
    if weeks is None:
        parts = [_line(_LEFT, y, _RIGHT, y, f'stroke="{_CASE}" stroke-dasharray="4 2"')]
    else:
        reach_mm = 2 * (row.value.uncertainty_mm or 0)
        low, high = (axes.y(row.value.value_mm + sign * reach_mm) for sign in (-1, 1))
        parts = [_line(x, low, x, high, f'stroke="{_CASE}"'), f'<circle cx="{x}" cy="{y}" r="2.6" fill="{_CASE}"/>']
    if row.side and label_left:
        parts.append(_text(x - 5, y - 2, row.side, anchor="end", style=f'fill="{_CASE}"'))
    elif row.side:
        parts.append(_text(x + 5, y - 2, row.side, anchor="start", style=f'fill="{_CASE}"'))
    return parts


def _points(axes: _Axes, ages: Array | list[float], values_mm: Array | list[float]) -> str:
    return " ".join(f"{axes.x(age)},{axes.y(mm)}" for age, mm in zip(ages, values_mm, strict=True))


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" {style}/>'


def _text(x: float, y: float, text: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" {style}>{html.escape(text)}</text>'
