"""Damage to the files that Sonostream keeps for itself: cases, keys, corrections and journals."""

import gzip
import json
import shutil
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pytest
from damage import DAMAGE, anywhere, damaged, with_odd_value
from hypothesis import given, settings
from hypothesis import strategies as st
from theatre import Theatre, balls_ct

from sonostream import SonostreamError, open_sweep
from sonostream.clients.batch.journal import Journal, JournalEntry
from sonostream.clients.fetal.review import Review, Structure
from sonostream.engine.fetal.findings import Detection, Findings
from sonostream.stream.keys import ClientKey, ServerKeys, add_clients, read_keys

from scenes import small_scan

pytestmark = pytest.mark.parser

RELEASED = Path(__file__).parents[1] / "released/0.1.0"


def contents_of(theatre):
    """What a user can get from a case, by its kind."""
    questions = {
        "volume": lambda: theatre.snapshot("coverage").voxels,
        "scan": lambda: theatre.held_volume(1).voxels,
        "ct": theatre.ct,
        "picture": lambda: theatre.ct_image().voxels,
        "frames": lambda: theatre.surfaces().frames.points_mm(),
    }
    contents = {}
    for name, ask in questions.items():
        with suppress(SonostreamError):
            contents[name] = ask().tobytes()
    return contents


@pytest.fixture(scope="module")
def saved_case(model, tmp_path_factory):
    """A folder of cases, and what its one case holds."""
    folder = tmp_path_factory.mktemp("cases")
    with Theatre(model, folder) as theatre:
        theatre.prepare()
        theatre.load_ct_image(balls_ct())
        theatre.send_volume(small_scan())
        return folder, contents_of(theatre)


@settings(max_examples=min(settings.default.max_examples // 2, 2000))
@given(st.data())
def test_a_damaged_case_comes_back_whole_or_says_what_is_lost(model, saved_case, data):
    source, whole = saved_case
    with TemporaryDirectory() as temporary:
        folder = shutil.copytree(source, Path(temporary, "cases"))
        files = [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]
        path = data.draw(st.sampled_from(sorted(files, key=lambda path: (path.name[:2], path.stat().st_size))))
        content = path.read_bytes()
        path.write_bytes(damaged(content, data.draw(DAMAGE | anywhere(content))))
        try:
            theatre = Theatre(model, folder, resume=True)
        except SonostreamError as error:
            assert path.name == "current" and "Name a case" in str(error)
            return
        with theatre:
            contents = contents_of(theatre)
            notes = theatre.status().case.notes
    for name in whole:
        if name == "scan":  # It is read only when it is asked for.
            assert contents.get(name) in (whole[name], None)
        else:
            assert contents.get(name) == whole[name] or any(path.stem in note for note in notes)


@pytest.fixture(scope="module")
def old_recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("old") / "whole.mcap"
    path.write_bytes(gzip.decompress((RELEASED / "closed.mcap.gz").read_bytes()))
    return path


@given(st.data())
def test_a_damaged_recording_of_format_1_is_read_or_refused(old_recording, tmp_path, data):
    path = tmp_path / "old.mcap"
    content = old_recording.read_bytes()
    path.write_bytes(damaged(content, data.draw(DAMAGE | anywhere(content))))
    with suppress(SonostreamError):
        assert all(frame.pixels.ndim == 2 for frame in open_sweep(path))


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    add_clients(folder, {"viewer": "viewer"})
    return folder


@given(st.sampled_from([("server.key", ServerKeys), ("viewer.key", ClientKey)]), DAMAGE)
def test_a_damaged_key_file_gives_its_own_keys_or_is_refused(keys, tmp_path, sample, damage):
    name, kind = sample
    (tmp_path / name).write_bytes(damaged((keys / name).read_bytes(), damage))
    with suppress(SonostreamError):
        assert read_keys(tmp_path / name, kind).public == read_keys(keys / name, kind).public


@pytest.fixture(scope="module")
def corrected():
    """A scan in which nothing was found, its answer, and the file and the content of a user's corrections."""
    scan = small_scan(seed=77)
    review = Review(scan, Detection(Findings(findings={}, weeks=None, note=""), {}))
    view = review.view_through(np.array([12.0, 12, 12]), np.array([0.0, 0, 1]))
    review.set_age(22)
    review.place(Structure("cerebellum"), np.array([[2.0, 12, 12], [22, 12, 12]]), view)
    review.put(Structure("lateral_ventricles", "left"), None)
    return scan, review.detection, review.path, review.path.read_bytes()


@given(st.data(), st.booleans())
def test_damaged_corrections_are_shown_or_set_aside(corrected, data, is_still_json):
    scan, detection, path, content = corrected
    if is_still_json:
        path.write_text(json.dumps(with_odd_value(json.loads(content), data)))
    else:
        path.write_bytes(damaged(content, data.draw(DAMAGE)))
    try:
        review = Review(scan, detection)
    except SonostreamError as error:
        assert "were moved to" in str(error) and not path.exists()
        for kept in path.parent.glob(f"{path.stem}.damaged-*"):
            kept.unlink()
    else:
        assert msgspec.json.encode(review.corrected().result)


@pytest.mark.parametrize(("field", "value"), [("shape", [-1, 9]), ("shape", [9, 2**62]), ("calipers_mm", [[0, 0, 0]])])
def test_corrections_with_an_impossible_view_or_one_caliper_are_set_aside(corrected, field, value):
    scan, detection, path, content = corrected
    draft = json.loads(content)
    finding = draft["edits"][0]["finding"]
    part = finding["view"] if field == "shape" else finding["measurements"][0]
    part[field] = value
    path.write_text(json.dumps(draft))
    with pytest.raises(SonostreamError, match="corrections are damaged"):
        Review(scan, detection)


@pytest.fixture(scope="module")
def journal_file(tmp_path_factory):
    with closing(Journal(tmp_path_factory.mktemp("batch") / "results.csv")) as journal:
        journal.put("Job", Path("a.mha"), JournalEntry("a", "print", {"input": "a.mha", "status": "ok", "mm": [1, 2]}))
    return journal.path


@given(st.data())
def test_a_damaged_journal_is_read_or_refused(journal_file, tmp_path, data):
    content = journal_file.read_bytes()
    used = np.flatnonzero(np.frombuffer(content, np.uint8)).tolist()
    _, *damage = data.draw(DAMAGE)
    (tmp_path / "r.csv.journal").write_bytes(damaged(content, (data.draw(st.sampled_from(used)), *damage)))
    with suppress(SonostreamError), closing(Journal(tmp_path / "r.csv")) as journal:
        entry = journal.entry("Job", Path("a.mha"))
        assert entry is None or isinstance(entry.row, dict)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (b'"status"', b'"status '),
        (b'{"input"', b'["input"'),
        (b"primary key", b"\x80rimary key"),
        (b"print{", b"\xffrint{"),
    ],
)
def test_a_journal_with_a_damaged_row_or_schema_is_named(journal_file, tmp_path, right, wrong):
    (tmp_path / "r.csv.journal").write_bytes(journal_file.read_bytes().replace(right, wrong))
    with (
        pytest.raises(SonostreamError, match="Cannot use the journal"),
        closing(Journal(tmp_path / "r.csv")) as journal,
    ):
        journal.entry("Job", Path("a.mha"))
