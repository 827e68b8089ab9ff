"""What the monitor draws of the CT, the tools and the plan, and when it must not. Two balls stand for bones."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from theatre import BACKS_MM, BALLS, CENTRES_MM, FORWARDS, RADIUS_MM, TRUTH, markers, registration

from sonostream import Frame, Pose, Volume
from sonostream.clients.monitor import colours
from sonostream.clients.monitor.figures import NOTHING
from sonostream.clients.monitor.tool_choice import ToolAtWork
from sonostream.simulators.bone.phantom import rigid

from operator_actions import painted_in, pixels, said, values
from scenes import SCALE, plate_frame, plate_image

MINUS = "\N{MINUS SIGN}"
BEAD_MM = CENTRES_MM["L4"] + (25, 0, 0)


def ct_with_a_bead():
    """The balls, and a bright bead on the patient's right of L4. Its axes run to L, P and S, as DICOM's do."""
    voxel_to_ct = rigid((0, 0, 180), (60, 70, 60))
    indices = np.moveaxis(np.indices((120, 100, 100)), 0, -1)[..., ::-1]
    points_mm = indices @ voxel_to_ct[:3, :3].T + voxel_to_ct[:3, 3]
    in_bead = np.linalg.norm(points_mm - BEAD_MM, axis=-1) < 4
    in_ball = np.any([np.linalg.norm(points_mm - centre, axis=-1) < RADIUS_MM for centre in CENTRES_MM.values()], 0)
    return Volume((2000 * in_bead + 200 * in_ball).astype(np.int16), voxel_to_ct)


def frame_through(bone, **fields):
    """A frame whose middle is the bone's centre."""
    pose = TRUTH[bone] @ rigid((0, 0, 0), CENTRES_MM[bone] - (15.9, 19.9, 0)) @ SCALE
    return Frame(plate_image(seed=99), {"ImageToReference": pose}, **fields)


def shows_guidance(window):
    has_numbers = {*values(window.cards.guidance).values(), *values(window.cards.tools).values()} != {NOTHING}
    has_tool = any(pane.caption().units_per_mm and len(painted_in(pane, colours.TOOL)) for pane in window.stage.panes)
    assert has_numbers == has_tool
    return has_tool


def test_a_guided_tool_has_its_three_figures_and_a_signed_distance(theatre, look):
    theatre.prepare()
    theatre.show("L4", BACKS_MM["L4"] + (3, -10, 0))
    window = look()
    assert window.banner.notice[:2] == ("NAVIGATING", "good")
    assert window.cards.guidance.card.title == "L4 screw"
    assert values(window.cards.guidance) == {"Entry": "3.0", "Angle": "0.0", "To go": "25.0"}
    assert values(window.cards.tools) == {"Stylus": "+10.2"}

    theatre.show("L4", CENTRES_MM["L4"] + (0, 4, 0))
    window = look()
    assert values(window.cards.guidance)["Past"] == "4.0"
    assert f"Stylus {MINUS}11.0 mm inside L4" in said(window)


def test_a_tool_at_a_bone_that_could_hide_a_bump_gets_a_caution(theatre, look, monkeypatch):
    def widened(*given):
        return msgspec.structs.replace(registration(*given), error_bound_mm=12.0)

    monkeypatch.setattr("theatre.registration", widened)
    theatre.prepare()
    theatre.show("L4", BACKS_MM["L4"])
    window = look()
    assert window.banner.notice[:2] == ("CAUTION", "warning")
    assert window.banner.notice.detail.startswith("Off by up to 12 mm if the marker moved.")
    assert values(window.cards.registration) == {"Off by up to": "12"}


def test_a_needle_is_drawn_with_its_shaft_beside_the_stylus(theatre, look):
    theatre.prepare()
    needle = markers("L4", BACKS_MM["L4"] + (0, -5, 0), np.array([0.6, 0.8, 0]), "Needle")
    theatre.send(Pose(needle | markers("L3", BACKS_MM["L3"] + (0, -60, 0)), 0.0))
    window = look()
    assert values(window.cards.tools) == {"Needle": "+5.0", "Stylus": "+60.0"}
    assert window.cards.guidance.card.aside == "Needle"
    view = window.stage.slice_views[2]  # Across z, so x runs to the right and y down.
    tip_mm = view.scene.plane.place(BACKS_MM["L4"] + (0, -5, 0))[:2]
    drawn_mm = painted_in(view, colours.TOOL) - tip_mm
    assert np.abs(drawn_mm @ (0.8, -0.6)).max() < 3
    along_mm = drawn_mm @ (0.6, 0.8)
    assert (along_mm < -5).sum() > 5 * (along_mm > 5).sum()  # The shaft is thick, and the line ahead is dotted.
    assert along_mm.min() < -30


def test_the_ct_is_sliced_along_the_patients_axes_with_letters_and_a_true_scale(theatre, look):
    theatre.prepare()
    theatre.show("L4", CENTRES_MM["L4"])
    window = look()
    assert [view.scene.title for view in window.stage.slice_views] == ["CT across x", "CT across y", "CT across z"]
    assert not any(view.scene.letters for view in window.stage.slice_views)

    theatre.load_ct_image(ct_with_a_bead())
    axial, sagittal, coronal = look().stage.slice_views
    assert (axial.scene.title, axial.scene.letters) == ("Axial", ("R", "L", "A", "P"))
    assert (sagittal.scene.title, sagittal.scene.letters) == ("Sagittal", ("A", "P", "S", "I"))
    assert (coronal.scene.title, coronal.scene.letters) == ("Coronal", ("R", "L", "S", "I"))
    for view in (axial, coronal):
        assert painted_in(view, "#ffffff").mean(axis=0) == pytest.approx((-25, 0), abs=0.4)
    assert np.linalg.norm(painted_in(axial, colours.CT), axis=1) == pytest.approx(RADIUS_MM, abs=0.6)


def test_slices_along_the_tool_hold_its_shaft_and_the_plan(theatre, look):
    theatre.prepare()
    theatre.load_ct_image(ct_with_a_bead())
    direction = np.array([0.28, 0.96, 0])
    theatre.show("L4", BACKS_MM["L4"], direction)
    look().show_page("navigate")
    along, side_on, down = look().stage.slice_views
    for view in (along, side_on):
        assert np.abs(painted_in(view, colours.TOOL)[:, 0]).max() < 2
        assert view.scene.letters[2:] == ("P", "A")
    assert down.scene.letters == ("L", "R", "S", "I")  # As the surgeon sees a patient who lies face down.
    assert down.scene.plane.axes[2] == pytest.approx(direction)
    target_mm = along.scene.plane.place(CENTRES_MM["L4"])[:2]
    assert target_mm[0] == pytest.approx(-0.28 * RADIUS_MM, abs=0.01)
    assert np.linalg.norm(painted_in(along, colours.PLAN) - target_mm, axis=1).min() < 3


@pytest.mark.parametrize("untrusted", [[], ["L3"]])
def test_a_tool_on_the_wrong_level_never_looks_like_a_hit(theatre, look, untrusted):
    theatre.prepare()
    theatre.register(dict.fromkeys(TRUTH, TRUTH["L3"]), untrusted)
    theatre.choose_screw("L4 screw")
    theatre.show("L3", CENTRES_MM["L3"] - 5 * FORWARDS)
    look().show_page("navigate")
    window = look()
    assert window.banner.notice[:2] == ("CAUTION", "warning")
    assert "L3" in window.banner.notice.detail
    assert values(window.cards.guidance)["Entry"] == "40.0"
    along, side_on, _ = window.stage.slice_views
    assert not len(painted_in(along, colours.PLAN))
    assert np.abs(painted_in(side_on, colours.PLAN)[:, 0]) == pytest.approx(40, abs=5)


def test_of_many_tools_the_tracked_and_calibrated_ones_are_listed(theatre, look):
    theatre.prepare()
    theatre.register(untrusted=TRUTH)
    others = {f"{name}ToTracker": rigid((0, 0, 0), (n, 5, 900)) for n, name in enumerate(("Awl", "Burr", "Drill"))}
    theatre.send(Pose(markers("L4", BACKS_MM["L4"]) | others, 0.0))
    card = look().cards.tools.card
    assert card.aside == "3 of 4"
    captions = {figure.label: figure.caption for figure in card.figures}
    assert captions == {"Awl": "not calibrated", "Burr": "not calibrated", "Stylus": "not trusted"}


def test_without_a_tool_the_slices_show_the_chosen_path(theatre, look):
    theatre.prepare()
    look().show_page("navigate")
    assert look().stage.slice_views[0].scene.title == "Along L3 screw"
    theatre.choose_screw("L4 screw")
    scene = look().stage.slice_views[0].scene
    assert scene.title == "Along L4 screw"
    assert scene.plane.place(scene.path_mm)[:, [0, 2]] == pytest.approx(0, abs=1e-6)


def test_the_cts_outline_lies_on_the_live_frame_only_while_it_is_trusted_and_tracked(theatre, look):
    theatre.prepare()
    for _ in range(4):  # The first frames after so long a leap are not believed.
        theatre.send(frame_through("L4"))
    view = look().stage.frame_view
    assert np.linalg.norm(view.ct_outline_mm().mean(axis=1), axis=1) == pytest.approx(RADIUS_MM, abs=0.1)
    assert np.ptp(painted_in(view, colours.CT), axis=0) == pytest.approx(2 * RADIUS_MM, abs=0.8)

    theatre.register(untrusted=["L4"])
    assert not len(painted_in(look().stage.frame_view, colours.CT))
    theatre.register()
    assert len(look().stage.frame_view.ct_outline_mm())
    theatre.send(frame_through("L4", statuses={"ImageToReference": "MISSING"}))
    assert not len(painted_in(look().stage.frame_view, colours.CT))


@pytest.mark.parametrize("page", ["scan", "navigate"])
@pytest.mark.parametrize(
    ("fault", "headline"),
    [
        ("hidden tool", "NO GUIDANCE"),
        ("hidden reference", "NO GUIDANCE"),
        ("silent tracker", "NO GUIDANCE"),
        ("its bone is doubted", "NO GUIDANCE"),
        ("all are doubted", "NOT TRUSTED"),
        ("failed check", "NOT TRUSTED"),
        ("lost server", "NO SERVER"),
    ],
)
def test_guidance_goes_with_trust_or_tracking_and_nothing_moves(theatre, look, page, fault, headline):
    theatre.prepare()
    theatre.now += 2  # The probe has been put down.
    tip_mm = BACKS_MM["L4"] - 5 * FORWARDS
    theatre.show("L4", tip_mm)
    look().show_page(page)
    window = look()
    assert shows_guidance(window)
    parts = [window.banner, window.strip, window.toolbar, *window.cards.children(), *window.stage.panes]
    places = [part.geometry() for part in parts]
    camera = window.stage.volume_view.camera
    centre_mm = window.stage.slice_views[0].scene.plane.origin_mm

    if fault.startswith("hidden"):
        theatre.show("L4", tip_mm, statuses={f"{'Stylus' if 'tool' in fault else 'Reference'}ToTracker": "MISSING"})
    elif fault == "silent tracker":
        theatre.now += 2
    elif "doubted" in fault:
        theatre.register(untrusted=["L4"] if "its" in fault else TRUTH)
        theatre.show("L4", tip_mm)
    elif fault == "failed check":
        theatre.touch("L4", off_mm=3)
    look()
    if fault == "lost server":
        window.display(replace(window.state, status=None, problem="It is gone."))
    assert window.banner.notice.text == headline
    assert not shows_guidance(window)
    assert [part.geometry() for part in parts] == places
    assert window.stage.volume_view.camera is camera
    if page == "navigate":
        assert window.stage.slice_views[0].scene.plane.origin_mm == pytest.approx(centre_mm)
        assert window.stage.slice_views[0].scene.notice


def test_another_tools_figures_never_stand_in_for_one_that_is_hidden_for_a_moment(theatre, look):
    def state(stylus_mm, needle_mm, statuses=None):
        stylus = markers("L4", BACKS_MM["L4"] - stylus_mm * FORWARDS)
        needle = markers("L4", BACKS_MM["L4"] - needle_mm * FORWARDS, tool="Needle")
        theatre.send(Pose(stylus | needle, 0.0, statuses or {}))
        return look().state

    theatre.prepare()
    choice = ToolAtWork()
    assert choice.choose(state(20, 40), now=0) == "Stylus"
    assert choice.choose(state(21, 15), now=1) == "Stylus"
    hidden = state(21, 16, {"StylusToTracker": "MISSING"})
    assert choice.choose(hidden, now=2) is None
    assert choice.choose(hidden, now=5) == "Needle"
    assert choice.choose(state(2, 30), now=6) == "Stylus"


def test_a_status_that_doubts_the_bone_overrules_an_older_word_on_the_tool(theatre, look):
    theatre.prepare()
    theatre.show("L4", BACKS_MM["L4"])
    guided = look().state.reported_tools
    theatre.register(untrusted=TRUTH)
    window = look()
    window.display(replace(window.state, reported_tools=guided))
    assert not shows_guidance(window)


def test_trust_counts_for_more_than_frames(theatre, look):
    def headline():
        theatre.scan()
        return look().banner.notice[:2]

    assert headline() == ("LIVE", "good")
    theatre.load_ct(BALLS, each_bone=True)
    assert headline() == ("NOT REGISTERED", "idle")
    theatre.register()
    assert headline() == ("TRUSTED", "good")
    assert "No landmark has been checked" in look().banner.notice.detail
    theatre.register(untrusted=["L3"])
    assert headline() == ("PARTLY TRUSTED", "warning")
    assert "Not trusted: L3. Too little was scanned." in said(look())
    theatre.register(untrusted=TRUTH)
    assert headline() == ("NOT TRUSTED", "bad")
    banner = pixels(look().banner).reshape(-1, 3)
    assert tuple(np.median(banner, axis=0)) == colours.rgb(colours.BAD)
    assert not (banner == colours.rgb(colours.GOOD)).all(axis=1).any()


def test_a_recordings_registration_does_not_vouch_for_the_live_probe(theatre, look):
    theatre.prepare()
    state = look().state
    details = {"p": msgspec.structs.replace(state.details, source="replay"), "theatre": state.details}
    status = msgspec.structs.replace(state.status, details=details, probes=dict.fromkeys(details, state.counts))
    window = look()
    window.display(replace(state, status=status, probe="theatre"))
    assert window.banner.notice.text == "LIVE"


def test_picking_up_the_stylus_raises_no_alarm_and_leaves_the_views_as_they_are(theatre, look):
    theatre.scan(8)
    window = look()
    before = [pixels(view) for view in window.stage.slice_views]
    camera = window.stage.volume_view.camera
    theatre.send(plate_frame(50, 50, statuses={"ImageToReference": "OUT_OF_VIEW"}))
    window = look()
    assert window.banner.notice == ("PROBE NOT TRACKED", "warning", "The probe marker is hidden.")
    assert all(len(painted_in(view, colours.BONE)) for view in window.stage.slice_views)
    assert all(map(np.array_equal, before, map(pixels, window.stage.slice_views)))
    assert window.stage.volume_view.camera is camera

    theatre.load_ct(BALLS, each_bone=True)
    theatre.register()
    hidden = plate_frame(50, 51, statuses={"ImageToReference": "OUT_OF_VIEW"})
    theatre.send(replace(hidden, transforms=hidden.transforms | markers("L4", BACKS_MM["L4"])))
    assert look().banner.notice[:2] == ("NAVIGATING", "good")


def test_the_scans_slices_claim_no_anatomy_and_have_a_scale(theatre, look):
    theatre.scan(8)
    window = look()
    for view, axis in zip(window.stage.slice_views, "xyz", strict=True):
        assert view.caption().title == f"Scan across {axis} of the marker"
        assert not view.scene.letters
    across_z = window.stage.slice_views[2]
    plate_mm = painted_in(across_z, colours.BONE) + across_z.scene.plane.origin_mm[:2]
    assert plate_mm[:, 1].mean() == pytest.approx(20, abs=0.4)
    assert np.ptp(plate_mm[:, 0]) == pytest.approx(32, abs=2)
