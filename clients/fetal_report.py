"""A detection as text, pictures, markups and a one-page report."""

import base64
import html
import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from sonostream.engine.arrays import Array
from sonostream.engine.fetal.anatomy import ANATOMIES
from sonostream.engine.fetal.boxes import Box
from sonostream.engine.fetal.findings import Detection, Finding
from sonostream.stream.formats.files.outputs import replacing
from sonostream.stream.formats.geometry.markups import write_markups

_WIDTH = 720
_YELLOW = (255, 221, 51)
_STYLE = """body { font: 11pt sans-serif; max-width: 180mm; margin: 8mm auto }
h1 { font-size: 16pt; overflow-wrap: anywhere }
main { display: grid; grid-template-columns: 1fr 1fr; gap: 5mm } figure { margin: 0 } img { width: 100% }"""


def describe(finding: Finding) -> str:
    if not finding.found:
        return f"not found (probability {finding.probability:.2f})"
    parts = [
        "found, but its edges cannot be seen" if finding.value_mm is None else _size(finding.value_mm, finding.centile)
    ]
    if finding.other_side_mm:
        parts.append(f"other side {finding.other_side_mm:.1f} mm")
    if head := finding.head:
        parts += [f"BPD {_size(head.bpd_mm, head.bpd_centile)}", f"OFD {_size(head.ofd_mm, head.ofd_centile)}"]
        parts += [f"the median at {head.age_weeks:.1f} weeks"] if head.age_weeks else []
    return f"{', '.join(parts)} (probability {finding.probability:.2f})"


def _size(value_mm: float, centile: float | None) -> str:
    if centile is None:
        return f"{value_mm:.1f} mm"
    return f"{value_mm:.1f} mm, centile {'under 1' if centile < 1 else 'over 99' if centile > 99 else f'{centile:.0f}'}"


def plane_picture(finding: Finding, pixels: Array) -> Image.Image:
    """The standard plane, with its calipers and a 10 mm bar."""
    view, zoom = finding.view, _WIDTH / pixels.shape[1]
    assert view is not None
    picture = (
        Image.fromarray(pixels).resize((_WIDTH, round(len(pixels) * zoom)), Image.Resampling.BICUBIC).convert("RGB")
    )
    draw, to_pixel = ImageDraw.Draw(picture), np.linalg.pinv(np.array([view.right_mm, view.down_mm]))
    pairs = [pair for pair in (finding.calipers_mm, finding.head and finding.head.bpd_calipers_mm) if pair]
    ends = [((np.array(pair) - view.corner_mm) @ to_pixel + 0.5) * zoom for pair in pairs]
    for x, y in (point for pair in ends for point in pair):
        draw.line([(x - 7, y), (x + 7, y)], _YELLOW, 2)
        draw.line([(x, y - 7), (x, y + 7)], _YELLOW, 2)
    if len(ends) == 2:
        angles, (long, short) = np.arange(90) * np.pi / 45, (np.diff(pair, axis=0)[0] / 2 for pair in ends)
        for x, y in ends[0].mean(axis=0) + np.outer(np.cos(angles), long) + np.outer(np.sin(angles), short):
            draw.circle((x, y), 1.2, _YELLOW)
    bar, bottom = 10 / np.linalg.norm(view.right_mm) * zoom, picture.height - 14
    draw.line([(14, bottom), (14 + bar, bottom)], "white", 3)
    draw.text((14, bottom - 26), "10 mm", "white", font_size=18, stroke_width=2, stroke_fill="black")
    if finding.value_mm:
        draw.text((14, 10), f"{finding.value_mm:.1f} mm", _YELLOW, font_size=28, stroke_width=2, stroke_fill="black")
    return picture


def write_report(folder: Path, name: str, detection: Detection) -> None:
    """Writes KEY.png, calipers.mrk.json and report.html, and removes an earlier report's other pictures."""
    folder.mkdir(parents=True, exist_ok=True)
    result, figures = detection.result, []
    for key in ANATOMIES.keys() - detection.pictures.keys():
        (folder / f"{key}.png").unlink(missing_ok=True)
    for key, finding in result.findings.items():
        anatomy, image = ANATOMIES[key], ""
        if key in detection.pictures:
            plane_picture(finding, detection.pictures[key]).save(content := io.BytesIO(), "PNG")
            (folder / f"{key}.png").write_bytes(content.getvalue())
            encoded = base64.b64encode(content.getvalue()).decode()
            image = f'<img alt="The {anatomy.plane} plane" src="data:image/png;base64,{encoded}">'
        figures.append(f"<figure>{image}<figcaption><b>{anatomy.title}:</b> {describe(finding)}</figcaption></figure>")
    charts = f"Centiles are INTERGROWTH-21st's at {result.weeks:g} weeks. " if result.weeks else ""
    page = f"""<!doctype html><html lang="en"><meta charset="utf-8">
<title>Fetal brain measurements</title><style>{_STYLE}</style>
<h1>Fetal brain measurements: {html.escape(name)}</h1><main>{"".join(figures)}</main>
<p>{charts}{html.escape(result.note)} Sonostream is research software, not a medical device.</p></html>"""
    with replacing(folder / "report.html") as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    boxes = {
        key: [Box.from_calipers(np.array(f.calipers_mm[0]), np.array(f.calipers_mm[1]), np.array(f.axes[2]))]
        for key, f in result.findings.items()
        if f.calipers_mm and f.axes
    }
    write_markups(folder / "calipers.mrk.json", boxes)
