"""A finished case, read-only, at any of its moments."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from theatre import BACKS_MM, LANDMARKS, TRUTH, Theatre, balls_ct

from sonostream import SonostreamError, write_report
from sonostream.engine.registration.surfaces import from_mesh
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream import protocol
from sonostream.stream.cases.viewer import CaseViewer
from sonostream.stream.parts import flattened
from sonostream.stream.recording.ct_playback import send_recorded_ct
from sonostream.stream.recording.records import About, CtLoaded, Record
from sonostream.stream.recording.writer import Recorder

CT = balls_ct()
NUDGED = {bone: pose @ rigid((0, 0, 0), (0.4, 0, 0)) for bone, pose in TRUTH.items()}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def finished_case(model, folder, record=True, fail=True):
    with Theatre(model, folder, record=record) as theatre:
        theatre.prepare()
        theatre.load_ct_image(CT)
        theatre.touch("L4")
        theatre.scan(4)
        theatre.register(NUDGED)
        if fail:
            theatre.touch("L3", off_mm=4)
        return folder / theatre.status().case.folder, theatre.ct_image()


@pytest.mark.parametrize("as_recording", [False, True])
def test_each_moment_has_the_transform_the_tools_and_the_trust_of_its_time(model, tmp_path, as_recording):
    folder, picture = finished_case(model, tmp_path)
    before = contents(folder)
    with CaseViewer(next(folder.glob("*.mcap")) if as_recording else folder, model) as viewer:
        times_s = {text: time_s + 1e-6 for time_s, text in viewer.moments}
        end = viewer.status()
        assert viewer.time_s == viewer.duration_s > 0 and end.probes["p"].compounded == 7
        assert np.allclose(end.registration.result.ct_to_reference, NUDGED["L4"])
        assert "L3 back was 3.6 mm off" in end.registration.result.doubts[0]
        assert np.array_equal(viewer.ct_image().voxels, picture.voxels)

        while not viewer.seek(times_s["The check of L4 back passed, at 0.0 mm."], budget_s=0):
            assert viewer.time_s < viewer.duration_s
        then = viewer.status()
        assert then.probes["p"].compounded == 3 and then.registration.result.trusted
        assert np.allclose(then.registration.result.ct_to_reference, TRUTH["L4"])
        assert np.allclose(viewer.navigation().tools["Stylus"].in_ct.tip_mm, BACKS_MM["L4"])
        assert viewer.latest().seq == 3 and viewer.snapshot().voxels.max() > 0.5
        assert np.array_equal(viewer.ct_image().voxels, picture.voxels)

        viewer.seek(0)
        assert viewer.status().registrations == {}
        with pytest.raises(SonostreamError, match="finished"):
            viewer.reset()
    assert contents(folder) == before


def test_a_case_that_was_not_recorded_shows_its_end(model, tmp_path):
    folder, picture = finished_case(model, tmp_path, record=False)
    with CaseViewer(folder, model) as viewer:
        assert viewer.duration_s == 0 and viewer.seek(5)
        assert [check.passed for check in viewer.status().navigation.checks] == [True, False]
        assert np.array_equal(viewer.ct_image().voxels, picture.voxels)


def test_a_recording_that_began_in_mid_case_holds_the_ct_the_plan_and_a_failure(model, tmp_path):
    with Theatre(model, tmp_path) as theatre:
        theatre.prepare()
        theatre.load_ct_image(CT)
        theatre.touch("L3", off_mm=4)
        theatre.record()
    with CaseViewer(next(tmp_path.glob("*/*.mcap")), model) as viewer:
        status = viewer.status()
        assert status.registration.image and len(status.navigation.screws) == 2
        assert not status.registration.result.trusted


def test_a_recording_of_the_first_format_is_registered_again(model, phantom, frames, tmp_path):
    recorder = Recorder.begin(tmp_path / "old.mcap", About(format="1"))
    recorder.write(Record(probe="p", source="replay", config=phantom.config))
    recorder.write(Record(ct=CtLoaded()), from_mesh(phantom.mesh).rows().tobytes())
    for seq, frame in enumerate(frames, 1):
        header = protocol.FrameHeader("s", seq, frame.pixels.shape, "uint8", frame.time_s, flattened(frame.transforms))
        recorder.write(Record(probe="p", sender="s", seq=seq, frame=header), frame.pixels.tobytes())
    recorder.close()
    recorder.wait()
    with CaseViewer(tmp_path / "old.mcap", model) as viewer:
        status = viewer.status()
    assert status.registration.result.trusted and "made again" in status.case.notes[0]
    assert np.allclose(status.registration.result.ct_to_reference, np.eye(4), atol=0.5)


def test_a_recording_that_version_0_1_0_made_is_viewed_and_reported_with_its_ct(model, tmp_path):
    path = tmp_path / "closed.mcap"
    path.write_bytes(gzip.decompress((Path(__file__).parents[1] / "released/0.1.0/closed.mcap.gz").read_bytes()))
    with CaseViewer(path, model) as viewer:
        (reset_s,) = (time_s for time_s, text in viewer.moments if "reset" in text)
        viewer.seek(reset_s - 1e-5)
        assert viewer.snapshot().voxels.max() > 0.5 and len(viewer.ct()) > 1000
        assert viewer.status().registration.result.ct_to_reference
    page = write_report(path, tmp_path / "out", model)[0].read_text(encoding="utf-8")
    assert "made again from the frames, and may differ" in page and "The CT: axial, sagittal and coronal" in page


def test_a_replay_brings_its_ct_and_its_plan(model, tmp_path):
    folder, picture = finished_case(model, tmp_path / "first")
    (recording,) = folder.glob("*.mcap")
    with Theatre(model, tmp_path / "second") as theatre:
        assert send_recorded_ct(recording, theatre, "replay") == ""
        status = theatre.status()
        assert list(status.registrations) == ["L3", "L4"]
        assert np.array_equal(theatre.ct_image().voxels, picture.voxels)
        assert len(status.navigation.landmarks) == len(LANDMARKS)
        assert "already has a CT" in send_recorded_ct(recording, theatre, "replay")
