"""An answer's values as rows, and as words for the terminal, the monitor and the report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import quantiles
from typing import Any

from sonostream.clients.fetal.ages import age_text
from sonostream.engine.fetal.anatomy import ANATOMIES, HEAD, title_for
from sonostream.engine.fetal.findings import Finding, Findings, FollowedValue, Measurement, Side
from sonostream.engine.fetal.growth import CHARTS
from sonostream.engine.fetal.measurements import measurements_of, with_age
from sonostream.engine.fetal.voxel_size import VoxelSizeError

_NOT_LOOKED_FOR = "looked for only in volumes"
ONLY_EXPECTED = "expected place only, not shown to be present"
_DOUBTFUL_Z = 5
_DOUBTFUL_HEAD_MM = 400
_SMALLEST_HEAD_MM = 35  # That of about 10 weeks. Centimetres that are taken for millimetres give less.
_LARGEST_HEAD_MM = 550  # Severe hydrocephalus can pass 450.
_GOOD_VIEW = 0.8
_MOST_CHANGE = 1.12
_TITLES = {"bpd": "Biparietal diameter", "ofd": "Occipitofrontal diameter"}


@dataclass(frozen=True)
class ValueRow:
    """One value of one anatomy on one side, or an anatomy that has none.

    name: the measurement's, which is also its chart's.
    value: of a series, the one from its best views.
    is_on_plane: the answer is for 2-D planes, where no anatomy is merely located.
    """

    key: str
    name: str
    side: Side | None
    finding: Finding
    value: Measurement | FollowedValue | None
    is_on_plane: bool = False

    @property
    def title(self) -> str:
        """Such as "Atrium of the lateral ventricle, left"."""
        return side_title(_TITLES.get(self.name) or title_for(self.key), self.side)


def side_title(title: str, side: Side | None) -> str:
    """A title, with its side if it has one."""
    return f"{title}, {side}" if side else title


def each_side(finding: Finding) -> tuple[Finding, ...]:
    """A pair's findings, or else the finding itself."""
    return finding.sides or (finding,)


def is_only_expected(finding: Finding) -> bool:
    """Whether a finding is a place with nothing to show that its anatomy is there, as one of 0.1.0 with no value is."""
    return finding.found and finding.presence != "seen" and finding.value_mm is None


def value_rows(result: Findings) -> list[ValueRow]:
    """A row for each value, in the order asked."""
    result = with_age(result, result.weeks)  # An answer that 0.1.0 stored has no z-scores.
    rows = []
    for key, finding in result.findings.items():
        own = [row for side in each_side(finding) for row in _rows_of(key, side)]
        followed = [value for value in result.followed.values if value.key == key] if result.followed else []
        if followed:
            followed.sort(key=lambda value: value.side != finding.side)
            own = [replace(own[0], name=value.name, side=value.side, value=value) for value in followed]
        rows += own
    is_on_plane = result.models.keys() == {"planes"}
    return [replace(row, is_on_plane=is_on_plane) for row in rows]


def _rows_of(key: str, finding: Finding) -> list[ValueRow]:
    row = ValueRow(key=key, name=key, side=finding.side, finding=finding, value=None)
    return [replace(row, name=value.name, value=value) for value in measurements_of(key, finding)] or [row]


def size_text(value: Measurement | FollowedValue) -> str:
    """Such as "24.1 ± 0.6 mm"."""
    if value.uncertainty_mm is None:
        return f"{value.value_mm:.1f} mm"
    return f"{value.value_mm:.1f} ± {_deviation_text(value.uncertainty_mm)} mm"


def _deviation_text(deviation_mm: float) -> str:
    return f"{max(deviation_mm, 0.1):.1f}"


def _z_text(z_score: float) -> str:
    return f"{round(z_score, 1) + 0.0:+.1f}"  # Adding zero turns -0.0 into 0.0.


def _centile_text(centile: float) -> str:
    if centile < 1:
        return "under 1"
    if centile > 99:
        return "over 99"
    return f"{centile:.0f}"


def _without_value(row: ValueRow) -> str:
    is_only_located = row.key not in ANATOMIES or not ANATOMIES[row.key].measured
    if is_only_located and row.is_on_plane:
        return _NOT_LOOKED_FOR
    if not row.finding.found:
        return row.finding.refusal or "not found"
    if is_only_expected(row.finding):
        return ONLY_EXPECTED
    return row.finding.refusal or "seen, but its edges are unclear"


def _has_probability(row: ValueRow) -> bool:
    """Beside a place that is only expected, a probability would be taken for that of the anatomy being there."""
    if row.finding.refusal and not row.finding.found:
        return False
    if row.value is None:
        return _without_value(row) not in (_NOT_LOOKED_FOR, ONLY_EXPECTED)
    return not (isinstance(row.value, Measurement) and row.value.origin == "corrected")


def _basis(value: Measurement | FollowedValue) -> str:
    """Where a value comes from."""
    if isinstance(value, Measurement):
        return value.origin if value.origin == "automatic" else f"{value.origin} by the user"
    if value.spread_mm is None:
        return f"the best view of {value.measured}"
    return f"the best {len(value.best)} views of {value.measured}, spread {value.spread_mm:.1f} mm"


def _outside_chart(row: ValueRow, weeks: float | None) -> str:
    chart = CHARTS.get(row.name)
    if weeks is None or chart is None or chart.covers(weeks):
        return ""
    return f"its chart covers only {chart.weeks[0]:g} to {chart.weeks[1]:g} weeks"


def row_text(row: ValueRow, weeks: float | None) -> str:
    """A row in one line."""
    value = row.value
    probability = f"(probability {row.finding.probability:.2f})"
    if value is None and not _has_probability(row):
        return f"{row.title}: {_without_value(row)}"
    if value is None:
        return f"{row.title}: {_without_value(row)} {probability}"
    parts = [size_text(value)]
    if value.z_score is not None and value.centile is not None:
        parts += [f"z {_z_text(value.z_score)}", f"centile {_centile_text(value.centile)}"]
    if outside := _outside_chart(row, weeks):
        parts.append(outside)
    is_automatic = isinstance(value, Measurement) and value.origin == "automatic"
    if not is_automatic:
        parts.append(_basis(value))
    line = f"{row.title}: {', '.join(parts)}"
    return f"{line} {probability}" if is_automatic and row.name == row.key else line


def finding_text(key: str, finding: Finding, weeks: float | None) -> str:
    """One side's finding in one line. The head's diameters follow its circumference."""
    first, *others = _rows_of(key, finding)
    sizes = [f"{row.name.upper()} {size_text(row.value)}" for row in others if row.value]
    return "; ".join([row_text(first, weeks), *sizes])


def head_age_weeks(rows: list[ValueRow]) -> float | None:
    """The age at which the head's circumference would be the median."""
    for row in rows:
        if row.name == HEAD and row.value:
            return CHARTS[HEAD].age_weeks(row.value.value_mm)
    return None


def size_doubt(result: Findings) -> str:
    """A caution if the head is far from its chart, as a mistyped age or pixel size makes it. Otherwise it is empty."""
    head = _circumference(result)
    if head and abs(head.z_score or 0) > _DOUBTFUL_Z:
        return f"The head is over {_DOUBTFUL_Z} standard deviations from its chart. Check the age and the scale."
    if head and head.value_mm > _DOUBTFUL_HEAD_MM:
        return "The head is far larger than is usual at term. Check the scale."
    return ""


def change_doubt(heads: Sequence[Finding]) -> str:
    """A caution if the good views of a series cannot all be of one head at one scale. Otherwise it is empty."""
    sizes_mm = [head.value_mm for head in heads if head.value_mm and (head.view_quality or 0) >= _GOOD_VIEW]
    if len(sizes_mm) < 2:
        return ""
    low_mm, *_, high_mm = quantiles(sizes_mm, n=10, method="inclusive")
    if high_mm <= _MOST_CHANGE * low_mm:
        return ""
    return (
        f"The head measures from {low_mm:.0f} to {high_mm:.0f} mm round in good views. If the zoom changes, or they "
        "are not all of one fetus, the values are wrong."
    )


def check_head_size(result: Findings) -> None:
    """Refuse an answer that only a wrong scale can give."""
    head = _circumference(result)
    if head and not _SMALLEST_HEAD_MM <= head.value_mm <= _LARGEST_HEAD_MM:
        raise VoxelSizeError(f"The pixel size makes the head {head.value_mm:.0f} mm round, which is not believable.")


def _circumference(result: Findings) -> Measurement | FollowedValue | None:
    return next((row.value for row in value_rows(result) if row.name == HEAD), None)


def answer_text(result: Findings) -> str:
    """A whole answer, for the terminal."""
    rows = value_rows(result)
    lines = [row_text(row, result.weeks) for row in rows]
    if age := head_age_weeks(rows):
        lines.append(f"This circumference is the median at {age_text(age)} weeks.")
    if result.followed:
        lines.append(f"The head was found in {result.followed.with_head} of {result.followed.count} views.")
    return "\n".join([*lines, result.note])


def progress_text(result: Findings) -> str:
    """The values of a series so far, in one short line."""
    rows = [row for row in value_rows(result) if row.name == row.key]
    parts = []
    for row in rows:
        if isinstance(row.value, FollowedValue):
            spread = "" if row.value.spread_mm is None else f" (spread {row.value.spread_mm:.1f})"
            parts.append(f"{side_title(row.key.replace('_', ' '), row.side)} {size_text(row.value)}{spread}")
    return "; ".join(parts) or "no value yet"


def table_rows(result: Findings) -> list[list[str]]:
    """An answer as the cells of a table. The first row is its header."""
    table = [["Measurement", "Value, mm", "Uncertainty", "z-score", "Centile", "Probability", "Basis"]]
    for row in value_rows(result):
        value = row.value
        probability = f"{row.finding.probability:.2f}" if _has_probability(row) else ""
        if value is None:
            table.append([row.title, "", "", "", "", probability, _without_value(row)])
            continue
        table.append(
            [
                row.title,
                f"{value.value_mm:.1f}",
                "" if value.uncertainty_mm is None else f"± {_deviation_text(value.uncertainty_mm)}",
                "" if value.z_score is None else _z_text(value.z_score),
                "" if value.centile is None else _centile_text(value.centile),
                probability,
                "; ".join(filter(None, [_basis(value), _outside_chart(row, result.weeks)])),
            ]
        )
    return table


def batch_columns(result: Findings) -> dict[str, Any]:
    """An answer as columns of a batch's table. A pair has the reported side's columns, and then each side's."""
    rows = value_rows(result)
    columns: dict[str, Any] = {}
    for row in rows:
        columns.setdefault(f"{row.key}_found", result.findings[row.key].found)
        columns.setdefault(f"{row.key}_presence", result.findings[row.key].presence)
        columns.setdefault(f"{row.key}_probability", result.findings[row.key].probability)
        if f"{row.name}_mm" in columns:
            columns[f"{row.name}_other_side_mm"] = row.value.value_mm if row.value else None
        elif row.key not in ANATOMIES or ANATOMIES[row.key].measured:
            columns |= _value_columns(row.name, row)
        if row.side and row.value:
            columns |= _value_columns(f"{row.name}_{row.side}", row)
    if age := head_age_weeks(rows):
        columns["head_age_weeks"] = round(age, 1)
    if result.followed:
        columns["views"] = result.followed.count
        columns["views_with_head"] = result.followed.with_head
    columns["model_note"] = result.note
    return columns


def _value_columns(prefix: str, row: ValueRow) -> dict[str, float | None]:
    value = row.value
    columns = {
        f"{prefix}_mm": value.value_mm if value else None,
        f"{prefix}_uncertainty_mm": value.uncertainty_mm if value else None,
    }
    if row.name in CHARTS:
        columns[f"{prefix}_z_score"] = value.z_score if value else None
        columns[f"{prefix}_centile"] = value.centile if value else None
    if isinstance(value, FollowedValue):
        columns[f"{prefix}_spread_mm"] = value.spread_mm
    return columns
