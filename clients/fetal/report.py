"""The report on one fetus: a page that needs no other file, its pictures, and its calipers for 3D Slicer."""

import base64
import html
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np

from sonostream.clients.descriptions import printable
from sonostream.clients.fetal.ages import age_text
from sonostream.clients.fetal.charts import charts_svg
from sonostream.clients.fetal.pictures import PlanePicture, head_pictures, plane_pictures
from sonostream.clients.fetal.report_files import PAGE_START, write_report_files
from sonostream.clients.fetal.screens import without_screen
from sonostream.clients.fetal.values import each_side, head_age_weeks, size_doubt, table_rows, value_rows
from sonostream.engine.arrays import Array
from sonostream.engine.fetal.boxes import Annotation, Box
from sonostream.engine.fetal.findings import Detection, Finding, Findings, HeadPose
from sonostream.engine.volume.dense import Volume
from sonostream.stream.formats.files.private import safe_stem
from sonostream.stream.formats.geometry import markups

_STYLE = """@page { margin: 12mm } body { font: 10pt sans-serif; max-width: 186mm; margin: 8mm auto }
h1 { font-size: 16pt; margin: 0 0 3mm } h2 { font-size: 12pt; margin: 5mm 0 2mm; break-after: avoid }
table { border-collapse: collapse } th { text-align: left } td, th { padding: 0.7mm 4mm 0.7mm 0; vertical-align: top }
.facts td { overflow-wrap: anywhere } .facts th { white-space: nowrap }
.values { width: 100% } .values td { border-top: 1px solid #ccc } .values .number { text-align: right }
.number { white-space: nowrap } .values { font-size: 9pt }
figure { display: inline-block; width: 32%; margin: 0 1% 2mm 0; vertical-align: top; break-inside: avoid }
img, svg { width: 100% } figcaption, .small { font-size: 8pt }"""
_VALUES_NOTE = (
    "An uncertainty is one standard deviation of the value. The probability is that of the place, and not of the "
    "value. Both diameters of the head are outer to outer. No value is filled in from a chart."
)
_CHARTS_NOTE = (
    "INTERGROWTH-21st. Head: Papageorghiou et al., Lancet 2014;384:869. Cerebellum: Rodriguez-Sibaja et al., "
    "doi 10.1002/uog.22017. Cisterna magna and atrium: Napolitano et al., doi 10.1002/uog.21990."
)


@dataclass(frozen=True)
class ReportSource:
    """What was measured. Nothing in it may come from a file's header but sizes.

    name: the file's, without its folders.
    details: its kind and its size, in words.
    shows_screen: it is 2-D, so its pictures may show the patient's name.
    writing: where in them there may be text.
    volume, head: the 3-D scan, or the best of a series, and where the head lies in it.
    caution: what the reader of its values should know.
    """

    name: str
    details: str = ""
    shows_screen: bool = False
    writing: Array | None = None
    volume: Volume | None = None
    head: HeadPose | None = None
    caution: str = ""

    @classmethod
    def of_volume(cls, name: str, volume: Volume, head: HeadPose | None, count: int = 1) -> "ReportSource":
        """A 3-D scan, or a series of `count`."""
        shape = " × ".join(map(str, volume.voxels.shape[::-1]))
        sides = [f"{mm:.3g}" for mm in volume.spacing_mm]
        voxel = sides[0] if len(set(sides)) == 1 else " × ".join(sides)
        kind = "3-D scan" if count == 1 else f"{count} 3-D scans"
        return cls(name, details=f"{kind} of {shape} voxels of {voxel} mm", volume=volume, head=head)

    @classmethod
    def of_planes(cls, name: str, pixel_mm: float, writing: Array | None, count: int = 1) -> "ReportSource":
        """A 2-D plane, or a series of `count`."""
        kind = "2-D plane" if count == 1 else f"{count} 2-D frames"
        return cls(name, details=f"{kind} with pixels of {pixel_mm:.4g} mm", shows_screen=True, writing=writing)

    def cautions(self, result: Findings) -> str:
        """Every reason to doubt an answer for this source, or nothing."""
        return f"{self.caution} {size_doubt(result)}".strip()


def write_report(folder: Path, source: ReportSource, detection: Detection, inputs: Sequence[Path] = ()) -> Path:
    """Write report.html, a PNG of each plane and calipers.mrk.json, and return the page's path.

    They take the place of the folder's earlier report. No other file is touched, and none of `inputs`.
    A series gets no markups, since its best views are of different moments.
    """
    result = detection.result
    shown = without_screen(detection, source.writing) if source.shows_screen else detection
    pictures = plane_pictures(shown, None if result.followed else source.volume)
    if source.volume is not None and source.head is not None:
        pictures += head_pictures(source.volume, source.head)
    files = {f"{safe_stem(picture.name)}.png": picture.png for picture in pictures}
    if not result.followed:
        files[f"calipers{markups.SUFFIX}"] = markups.markups_content(*annotations(result))
    return write_report_files(folder, files, lambda tag: _page(source, result, pictures, tag), inputs)


def annotations(result: Findings) -> tuple[Annotation, Annotation]:
    """The calipers that the user has confirmed or corrected, and the automatic ones."""
    confirmed: Annotation = {}
    automatic: Annotation = {}
    for key, finding in result.findings.items():
        for side in each_side(finding):
            if side.calipers_mm and side.axes:
                first, second = np.array(side.calipers_mm)
                box = Box.from_calipers(first, second, normal=np.array(side.axes[2]))
                (confirmed if is_confirmed(side) else automatic).setdefault(key, []).append(box)
    return confirmed, automatic


def is_confirmed(finding: Finding) -> bool:
    """Whether the user has placed or checked a finding's calipers."""
    return bool(finding.measurements) and finding.measurements[0].origin != "automatic"


def _page(source: ReportSource, result: Findings, pictures: list[PlanePicture], tag: str) -> str:
    parts = [
        f"{PAGE_START}<style>{_STYLE}</style>",
        tag,
        "<h1>Fetal brain measurements</h1>",
        _facts(_about_the_case(source, result)),
        "<h2>Values</h2>",
        _values(result),
        _small(_VALUES_NOTE),
    ]
    if charts := charts_svg(value_rows(result), result.weeks):
        legend = "Each bar is two uncertainties each way." if result.weeks else "With no age, each value is a line."
        parts.append("<h2>Growth charts</h2>")
        parts.append("".join(f"<figure>{chart}</figure>" for chart in charts))
        parts.append(_small(f"{legend} {_CHARTS_NOTE}"))
    if pictures:
        parts.append(f"<h2>{'Best views' if result.followed else 'Planes'}</h2>")
        parts.append("".join(_figure(picture) for picture in pictures))
    models = {f"SHA-256, {job}": digest for job, digest in result.models.items()}
    parts += [
        "<h2>Models</h2>",
        f"<p>{_text(result.note)}</p>",
        f'<div class="small">{_facts(models)}</div>',
        "</html>\n",
    ]
    return "\n".join(parts)


def _about_the_case(source: ReportSource, result: Findings) -> dict[str, str]:
    facts = {"Source": f"{source.name} ({source.details})" if source.details else source.name}
    if result.followed:
        facts["Series"] = f"The head was found in {result.followed.with_head} of {result.followed.count} views."
    facts["Gestational age"] = "Not given, so there are no z-scores"
    if result.weeks:
        facts["Gestational age"] = f"{age_text(result.weeks)} ({result.weeks:.1f} weeks), as given"
    if age := head_age_weeks(value_rows(result)):
        facts["Head's size"] = f"The median at {age_text(age)}"
    if caution := source.cautions(result):
        facts["Caution"] = caution
    facts["Date of report"] = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %z")
    facts["Software"] = f"Sonostream {version('sonostream')}. It is research software, not a medical device."
    return facts


def _text(text: str) -> str:
    return html.escape(printable(text))


def _small(text: str) -> str:
    return f'<p class="small">{_text(text)}</p>'


def _facts(facts: dict[str, str]) -> str:
    rows = "".join(f"<tr><th>{_text(name)}</th><td>{_text(value)}</td></tr>" for name, value in facts.items())
    return f'<table class="facts">{rows}</table>'


def _values(result: Findings) -> str:
    lines = []
    for index, (title, *numbers, basis) in enumerate(table_rows(result)):
        tag = "td" if index else "th"
        cells = "".join(f'<{tag} class="number">{_text(number)}</{tag}>' for number in numbers)
        lines.append(f"<tr><{tag}>{_text(title)}</{tag}>{cells}<{tag}>{_text(basis)}</{tag}></tr>")
    return f'<table class="values">{"".join(lines)}</table>'


def _figure(picture: PlanePicture) -> str:
    image = f'<img alt="{_text(picture.caption)}" src="data:image/png;base64,{base64.b64encode(picture.png).decode()}">'
    return f"<figure>{image}<figcaption>{_text(picture.caption)}</figcaption></figure>"
