"""How the window looks: its sizes, its colours and its words."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from skimage.color import rgb2lab
from theatre import BACKS_MM

from sonostream.clients.monitor import colours, words
from sonostream.clients.monitor.camera import Camera
from sonostream.clients.monitor.pictures import surface_picture
from sonostream.clients.monitor.state import Rates

from operator_actions import pixels, said, widgets
from scenes import plate_frame

# isort: split
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from sonostream.clients.monitor.painting import Painter

# Machado, Oliveira and Fernandes (2009), at full severity. They act on linear RGB.
VISIONS = {
    "normal": np.eye(3),
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
}


def ink_height(widget):
    """How many rows of a widget differ from its background."""
    picture = pixels(widget).astype(int)[4:-4, 12:-12]
    return (np.abs(picture - np.median(picture, axis=(0, 1))).max(axis=(1, 2)) > 80).sum()


def test_text_grows_with_the_window_and_shrinks_again(theatre, look):
    theatre.prepare()
    theatre.show("L4", BACKS_MM["L4"])
    window = look()
    parts = (window.banner, window.cards.guidance, window.strip, window.toolbar.findChild(widgets.QToolButton))
    designed = np.array([ink_height(part) for part in parts])
    window.resize(2732, 1536)
    look()
    assert [ink_height(part) for part in parts[:3]] == pytest.approx(2 * designed[:3], rel=0.15)
    assert parts[3].font().pixelSize() == 29
    assert window.message.font().pixelSize() == 32
    window.resize(1366, 768)
    look()
    assert [ink_height(part) for part in parts] == list(designed)


def test_any_view_can_be_enlarged_and_the_window_can_fill_the_screen(theatre, look):
    theatre.scan()
    window = look()
    stage = window.stage
    places = [pane.geometry() for pane in stage.panes]
    for number, pane in enumerate(stage.panes, start=1):
        QTest.keyClick(window, str(number))
        assert [other for other in stage.panes if other.isVisible()] == [pane]
        assert pane.geometry() == stage.rect()
    QTest.keyClick(window, Qt.Key.Key_Escape)
    assert [pane.geometry() for pane in stage.panes] == places
    QTest.mouseClick(stage.volume_view, Qt.MouseButton.LeftButton, pos=QPoint(40, 10))
    assert stage.volume_view.geometry() == stage.rect()
    QTest.keyClick(window, Qt.Key.Key_F11)
    assert window.isFullScreen()


def test_warnings_long_names_and_the_panel_move_nothing(theatre, look):
    theatre.scan()
    window = look()
    parts = [window, window.stage, window.cards, window.toolbar, *window.stage.panes]
    parts += window.toolbar.findChildren(widgets.QToolButton)
    places = [part.geometry() for part in parts]
    stage = pixels(window.stage)

    status = window.state.status
    case = msgspec.structs.replace(status.case, name="W" * 100, problem="The disk is full. " * 30, notes=["Note."] * 9)
    window.tasks.report_failure("It failed. " * 100)
    window.display(replace(window.state, status=msgspec.structs.replace(status, case=case)))
    assert window.banner.notice[:2] == ("NOT SAVING", "bad")
    assert window.strip.text[:2] == ("Note.", 8)
    assert np.array_equal(pixels(window.stage), stage)
    QTest.keyClick(window, Qt.Key.Key_F12)
    assert said(window).count("Note.") == 10
    assert window.message.text().endswith("(F12)")
    assert window.panel.text.text().count("It failed.") == 100
    window.grab()
    assert [part.geometry() for part in parts] == places


def test_the_panel_plots_the_last_minutes_rates(theatre, look):
    window = look()
    window.display(replace(window.state, history=(Rates(30, 2.5, 0), Rates(28, 3.0, 2))))
    assert window.panel.plots is None
    QTest.keyClick(window, Qt.Key.Key_F12)
    assert [list(curve.getData()[1]) for curve in window.panel.plots.curves] == [[30, 28], [2.5, 3], [0, 2]]


def test_no_legend_or_title_lies_on_a_picture(theatre, look, monkeypatch):
    theatre.prepare()
    theatre.show("L4", BACKS_MM["L4"])
    window = look()
    for pane in window.stage.panes:
        assert pane.caption().legend
        monkeypatch.setattr(pane, "paint_picture", lambda *_: None)
        rows = pixels(pane).any(axis=(1, 2))
        assert (~rows).sum() == pytest.approx(pane.picture_size()[1], abs=1)


def test_no_raw_name_reaches_the_screen_and_users_text_stays_text(theatre, look, monkeypatch):
    theatre.new_case("<b>A&B</b>\u202e")
    theatre.prepare()
    theatre.show("L4", BACKS_MM["L4"], statuses={"StylusToTracker": "OUT_OF_VIEW"})
    theatre.send(plate_frame(4, 9, statuses={"ImageToReference": "OUT_OF_VIEW"}))
    window = look()
    window.toolbar.by_name["Engineering panel"].trigger()
    painted = []
    draw = Painter.drawText
    monkeypatch.setattr(Painter, "drawText", lambda *given: (painted.append(given[-1]), draw(*given)))
    window.grab()
    items = [window.panel.cue.itemText(index) for index in range(window.panel.cue.count())]
    text = "\n".join([*painted, *items, said(window)])
    assert "1 skipped: probe not tracked. The probe marker is hidden." in text
    assert r"Case <b>A&B</b>\u202e" in painted
    assert not re.findall(r"\w+_\w+|\w+To[A-Z]\w+", text)
    labels = [window.message, window.panel.text, window.replay_bar.progress]
    assert {label.textFormat().name for label in labels} == {"PlainText"}


def test_every_reason_in_the_manual_has_words_of_its_own():
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")
    section = manual.partition("## Why a frame is skipped")[2].partition("\n## ")[0]
    reasons = re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)
    assert len(reasons) > 20
    unknown = words.reason("some_new_reason")
    assert unknown.label == "Some new reason"
    assert [name for name in reasons if words.reason(name).advice == unknown.advice] == []


@pytest.mark.parametrize("vision", VISIONS)
@pytest.mark.parametrize("names", [("GOOD", "WARNING", "BAD"), ("BONE", "CT", "TOOL", "PLAN", "BAD")])
def test_colours_that_are_seen_together_stay_apart_with_colour_blindness(vision, names):
    linear = (np.array([colours.rgb(getattr(colours, name)) for name in names]) / 255) ** 2.2
    seen = rgb2lab((linear @ np.transpose(VISIONS[vision])).clip(0, 1) ** (1 / 2.2))
    assert min(np.linalg.norm(first - second) for first, second in itertools.combinations(seen, 2)) > 20


def test_bone_keeps_its_colour_with_a_ct_and_a_misfit_is_striped_in_another():
    x, z = np.mgrid[0:40:0.25, 0:40:0.25].reshape(2, -1)
    plate_mm = np.column_stack([x, np.zeros_like(x), z])
    camera = Camera.facing(plate_mm, None)

    def middle(residual_mm):
        residuals_mm = None if residual_mm is None else np.full(len(x), residual_mm)
        return surface_picture(plate_mm, 0.5, camera, (120, 120), None, residuals_mm).pixels[50:70, 50:70].astype(int)

    assert np.array_equal(middle(1.0), middle(None))
    red, green, _ = np.moveaxis(middle(3.0), 2, 0)
    assert (green < 0.2 * red).all()
    assert red.max() > 2 * red.min()
