"""What the report holds, and what it must not."""

import datetime
import hashlib
import re
from importlib.metadata import version
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageDraw

from sonostream import SonostreamError, write_volume
from sonostream.clients.fetal.charts import charts_svg
from sonostream.clients.fetal.screens import writing_in
from sonostream.clients.fetal.values import table_rows, value_rows
from sonostream.clients.jobs.detect import DetectJob
from sonostream.clients.jobs.job import no_bar
from sonostream.engine.fetal.findings import Finding, Findings
from sonostream.engine.fetal.measurements import distance, with_measurements
from sonostream.engine.fetal.model import SHIPPED
from sonostream.stream.formats.geometry.markups import read_markups, read_nodes

import fetus


def test_a_report_says_what_was_measured_when_and_with_what(tmp_path):
    write_volume(path := tmp_path / "Ward 7" / "<b>a&b.nrrd", fetus.scan().volume)
    result = DetectJob(path, keywords=("all",), weeks=22.43, out=tmp_path / "out").run(no_bar).result
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;a&amp;b.nrrd (3-D scan of 140 × 130 × 110" in page
    assert "Ward 7" not in page
    digest = hashlib.sha256(SHIPPED.read_bytes()).hexdigest()
    for fact in ("22+3", str(datetime.date.today()), f"Sonostream {version('sonostream')}", digest):
        assert fact in page
    (cerebellum,) = result.findings["cerebellum"].measurements
    cells = re.sub(r"(<[^>]+>)+", "|", page)
    assert f"|{cerebellum.value_mm:.1f}|± {cerebellum.uncertainty_mm:.1f}|" in cells
    charted = {row.name for row in value_rows(result) if row.value and row.value.z_score is not None}
    assert page.count("<svg") == len(charted) >= 4
    assert len(result.findings) == 10
    assert {"vermis.png", "midsagittal.png", "coronal.png"} <= {file.name for file in (tmp_path / "out").iterdir()}

    markups = tmp_path / "out/calipers.mrk.json"
    (line,) = (node for node in read_nodes(markups) if node.kind == "Line" and node.key == "cerebellum")
    assert np.allclose(line.points, cerebellum.calipers_mm, atol=0.01)
    with pytest.raises(SonostreamError, match="are automatic"):
        read_markups([markups])


@pytest.mark.parametrize("keywords", [(), ("head",)])
def test_no_writing_on_the_screen_reaches_a_report(tmp_path, keywords):
    """The scan itself is made no brighter than 200, so that any white in a picture is writing."""
    screen = Image.fromarray((fetus.head_plane() * (200 / 255)).astype(np.uint8))
    for corner in ((5, 5), (190, 20), (330, 370), (190, 190)):
        ImageDraw.Draw(screen).text(corner, "MILLER, HELEN 1991", fill=255, font_size=16)
    screen.save(tmp_path / "screen.png")
    DetectJob(tmp_path / "screen.png", keywords, pixel_mm=fetus.PIXEL_MM, out=tmp_path / "out").run(no_bar)
    assert (tmp_path / "out/head.png").exists()
    for path in tmp_path.glob("out/*.png"):
        above_the_scale_bar = np.asarray(Image.open(path))[:-50]
        assert above_the_scale_bar.min(axis=2).max() < 225


@pytest.mark.parametrize(("ink", "size"), [((200, 200, 200), 9), ((255, 255, 0), 16), ((60, 90, 255), 24)])
def test_small_and_coloured_writing_on_the_head_leaves_no_trace_of_its_letters(tmp_path, ink, size):
    def reported(name):
        screen = Image.fromarray(fetus.head_plane()).convert("RGB")
        ImageDraw.Draw(screen).text((170, 190), name, fill=ink, font_size=size)
        screen.save(tmp_path / "screen.png")
        DetectJob(tmp_path / "screen.png", ("head",), pixel_mm=fetus.PIXEL_MM, out=tmp_path / "out").run(no_bar)
        middle = np.asarray(Image.open(tmp_path / "out/head.png").convert("L"), float)[200:300, 150:450]
        return np.abs(np.diff(middle, 2, axis=1)).mean()

    assert reported("DOE, JANE 1990") < 1.15 * reported("")


def test_a_tinted_screen_keeps_its_skull_and_loses_its_writing():
    screen = Image.fromarray(fetus.gold(fetus.head_plane()))
    assert writing_in(np.asarray(screen)).mean() < 1.6 * writing_in(fetus.head_plane()).mean()
    ImageDraw.Draw(screen).text((170, 190), "DOE, JANE", fill=(60, 90, 255), font_size=24)
    is_letter = (np.asarray(screen) == (60, 90, 255)).all(axis=2)
    assert writing_in(np.asarray(screen))[is_letter].all()


def atrium(width_mm, weeks):
    measurement = distance("lateral_ventricles", np.array([[0, 0, 0], [width_mm, 0, 0]]), uncertainty_mm=0.5)
    finding = with_measurements(Finding(found=True, probability=0.9), [measurement], weeks)
    return Findings({"lateral_ventricles": finding}, weeks, note="")


@pytest.mark.parametrize(("width_mm", "line", "z_score"), [(3.61, 0, "-1.9"), (6.22, 1, "+0.0"), (8.84, 2, "+1.9")])
def test_a_published_centile_lies_on_its_line_of_the_chart(width_mm, line, z_score):
    result = atrium(width_mm, weeks=21)
    assert table_rows(result)[1][1:4] == [f"{width_mm:.1f}", "± 0.5", z_score]
    (svg,) = charts_svg(value_rows(result), result.weeks)
    chart = ElementTree.fromstring(svg)
    point = chart.find("{*}circle").attrib
    curve = np.array([pair.split(",") for pair in chart.findall("{*}polyline")[line].get("points").split()], float)
    assert np.interp(float(point["cx"]), *curve.T) == pytest.approx(float(point["cy"]), abs=0.3)
    assert (float(point["cx"]) - curve[0, 0]) / np.ptp(curve[:, 0]) == pytest.approx((21 - 15) / (36 - 15), abs=0.01)


def test_outside_a_charts_weeks_there_is_no_chart_and_the_table_says_why():
    result = atrium(7, weeks=38)
    assert not charts_svg(value_rows(result), result.weeks)
    assert table_rows(result)[1][3:] == ["", "", "0.90", "automatic; its chart covers only 15 to 36 weeks"]
