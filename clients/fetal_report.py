"""A detection as text, pictures, markups and a one-page report."""

import base64
import hashlib
import html
import io
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import ANATOMIES
from sonostream.engine.fetal.boxes import Annotation, Box
from sonostream.engine.fetal.findings import Detection, Finding, Findings, Point, View
from sonostream.stream.formats.files.outputs import make_folder, write_files
from sonostream.stream.formats.geometry import markups

_WIDTH_PX = 720
_MARGIN_PX = 14
_CROSS_PX = 7
_BAR_MM = 10
_ELLIPSE_DOTS = 90
_YELLOW = (255, 221, 51)
_PAGE_START = '<!doctype html><html lang="en"><meta charset="utf-8">\n<title>Fetal brain measurements</title>'
_OWN_MARKUPS_START = b'{\n "@schema"'  # 3D Slicer indents by four.
_DIGESTS = "sonostream-files"
_MAX_OWN_BYTES = 32 << 20
_STYLE = """body { font: 11pt sans-serif; max-width: 180mm; margin: 8mm auto }
h1 { font-size: 16pt; overflow-wrap: anywhere }
main { display: grid; grid-template-columns: 1fr 1fr; gap: 5mm } figure { margin: 0 } img { width: 100% }"""


def describe(finding: Finding) -> str:
    """A finding in one line."""
    if not finding.found:
        return f"not found (probability {finding.probability:.2f})"
    if finding.value_mm is None:
        parts = ["found, but its edges cannot be seen"]
    else:
        parts = [_size(finding.value_mm, finding.centile)]
    if finding.other_side_mm:
        parts.append(f"other side {finding.other_side_mm:.1f} mm")
    if head := finding.head:
        parts.append(f"BPD {_size(head.bpd_mm, head.bpd_centile)}")
        parts.append(f"OFD {_size(head.ofd_mm, head.ofd_centile)}")
        if head.age_weeks:
            parts.append(f"the median at {head.age_weeks:.1f} weeks")
    return f"{', '.join(parts)} (probability {finding.probability:.2f})"


def _size(value_mm: float, centile: float | None) -> str:
    size = f"{value_mm:.1f} mm"
    if centile is None:
        return size
    if centile < 1:
        return f"{size}, centile under 1"
    if centile > 99:
        return f"{size}, centile over 99"
    return f"{size}, centile {centile:.0f}"


def plane_picture(finding: Finding, pixels: Array) -> Image.Image:
    """Draw a finding's standard plane, with its calipers and a scale bar. pixels: (rows, columns) uint8."""
    view = finding.view
    assert view is not None
    rows, columns = pixels.shape
    zoom = _WIDTH_PX / columns
    picture = Image.fromarray(pixels).resize((_WIDTH_PX, round(rows * zoom)), Image.Resampling.BICUBIC).convert("RGB")
    draw = ImageDraw.Draw(picture)
    if finding.calipers_mm:
        ends = _on_picture(finding.calipers_mm, view, zoom)
        _draw_crosses(draw, ends)
        if finding.head:
            bpd_ends = _on_picture(finding.head.bpd_calipers_mm, view, zoom)
            _draw_crosses(draw, bpd_ends)
            _draw_ellipse(draw, ends, bpd_ends)
    bar_px = _BAR_MM / np.linalg.norm(view.right_mm) * zoom
    bottom = picture.height - _MARGIN_PX
    draw.line([(_MARGIN_PX, bottom), (_MARGIN_PX + bar_px, bottom)], fill="white", width=3)
    _draw_text(draw, bottom - 26, f"{_BAR_MM} mm", "white", size=18)
    if finding.value_mm:
        _draw_text(draw, 10, f"{finding.value_mm:.1f} mm", _YELLOW, size=28)
    return picture


def _on_picture(points_mm: tuple[Point, Point], view: View, zoom: float) -> Array:
    to_pixel = np.linalg.pinv(np.array([view.right_mm, view.down_mm]))
    return ((np.array(points_mm) - view.corner_mm) @ to_pixel + 0.5) * zoom


def _draw_crosses(draw: ImageDraw.ImageDraw, points: Array) -> None:
    for x, y in points:
        draw.line([(x - _CROSS_PX, y), (x + _CROSS_PX, y)], fill=_YELLOW, width=2)
        draw.line([(x, y - _CROSS_PX), (x, y + _CROSS_PX)], fill=_YELLOW, width=2)


def _draw_ellipse(draw: ImageDraw.ImageDraw, long_ends: Array, short_ends: Array) -> None:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_DOTS, endpoint=False)
    along = np.outer(np.cos(angles), (long_ends[1] - long_ends[0]) / 2)
    across = np.outer(np.sin(angles), (short_ends[1] - short_ends[0]) / 2)
    for x, y in long_ends.mean(axis=0) + along + across:
        draw.circle((x, y), radius=1.2, fill=_YELLOW)


def _draw_text(draw: ImageDraw.ImageDraw, top: int, text: str, colour: str | tuple[int, int, int], size: int) -> None:
    draw.text((_MARGIN_PX, top), text, fill=colour, font_size=size, stroke_width=2, stroke_fill="black")


def write_report(folder: Path, name: str, detection: Detection, inputs: Sequence[Path] = ()) -> Path:
    """Write KEY.png for each plane, calipers.mrk.json and report.html, and return the report's path.

    They take the place of the folder's earlier report. No other file is touched, and none of `inputs`: where one
    has the name, the new file is numbered.

    name: what was measured, for the heading.
    """
    make_folder(folder)
    result = detection.result
    earlier = [file for file in _earlier_report(folder) if not any(map(file.samefile, inputs))]

    def free(stem: str, suffix: str) -> Path:
        numbered = (f"{stem}-{number}" for number in itertools.count(2))
        paths = (folder / f"{own}{suffix}" for own in itertools.chain([stem], numbered))
        return next(path for path in paths if path in earlier or not (path.exists() or path.is_symlink()))

    pictures = {key: _png(result.findings[key], pixels) for key, pixels in detection.pictures.items()}
    files = {free(key, ".png"): content for key, content in pictures.items()}
    files[free("calipers", markups.SUFFIX)] = markups.markups_content(_annotation(result))
    page = _page(name, result, pictures, digests=[_digest(content) for content in files.values()])
    report = free("report", ".html")
    write_files(files | {report: page.encode(errors="replace")})
    for file in earlier:
        if file != report and file not in files:
            file.unlink(missing_ok=True)
    return report


def _earlier_report(folder: Path) -> list[Path]:
    """An earlier report's page, and those of its files that nobody has changed since.

    A page lists its files' digests. One from version 0.1.0 does not, but it holds each picture, and its markups
    are known by their layout.
    """
    own_name = re.compile(rf"(report|calipers|{'|'.join(ANATOMIES)})(-\d+)?\.(html|png|mrk\.json)")
    contents = {
        file: file.read_bytes()
        for file in folder.iterdir()
        if own_name.fullmatch(file.name) and file.is_file() and not file.is_symlink() and _is_readable(file)
    }
    start = _PAGE_START.encode()
    pages = {
        file: page for file, page in contents.items() if page[: 2 * len(start)].replace(b"\r", b"").startswith(start)
    }
    own = list(pages)
    for file, content in contents.items():
        marks = (_digest(content).encode(), b"base64," + base64.b64encode(content) + b'"')
        if file not in pages and any(mark in page for mark in marks for page in pages.values()):
            own.append(file)
    if any(_DIGESTS.encode() not in page for page in pages.values()):
        calipers = folder / f"calipers{markups.SUFFIX}"
        if contents.get(calipers, b"").replace(b"\r", b"").startswith(_OWN_MARKUPS_START):
            own.append(calipers)
    return own


def _is_readable(file: Path) -> bool:
    return os.access(file, os.R_OK) and file.stat().st_size <= _MAX_OWN_BYTES


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _png(finding: Finding, pixels: Array) -> bytes:
    content = io.BytesIO()
    plane_picture(finding, pixels).save(content, "PNG")
    return content.getvalue()


def _annotation(result: Findings) -> Annotation:
    annotation = {}
    for key, finding in result.findings.items():
        if finding.calipers_mm and finding.axes:
            first, second = np.array(finding.calipers_mm)
            annotation[key] = [Box.from_calipers(first, second, normal=np.array(finding.axes[2]))]
    return annotation


def _page(name: str, result: Findings, pictures: dict[str, bytes], digests: list[str]) -> str:
    figures = []
    for key, finding in result.findings.items():
        anatomy = ANATOMIES[key]
        image = ""
        if key in pictures:
            encoded = base64.b64encode(pictures[key]).decode()
            image = f'<img alt="The {anatomy.plane} plane" src="data:image/png;base64,{encoded}">'
        figures.append(f"<figure>{image}<figcaption><b>{anatomy.title}:</b> {describe(finding)}</figcaption></figure>")
    charts = f"Centiles are INTERGROWTH-21st's at {result.weeks:g} weeks. " if result.weeks else ""
    return f"""{_PAGE_START}<style>{_STYLE}</style>
<meta name="{_DIGESTS}" content="{" ".join(digests)}">
<h1>Fetal brain measurements: {html.escape(name)}</h1><main>{"".join(figures)}</main>
<p>{charts}{html.escape(result.note)} Sonostream is research software, not a medical device.</p></html>"""
