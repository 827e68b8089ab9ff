"""A batch's table of scans, as people type it and spreadsheets save it."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonostream import SonostreamError
from sonostream.clients.batch.input_table import InputTable
from sonostream.clients.fetal.ages import age_text, parse_age

AGE = pytest.approx(22 + 3 / 7, abs=1e-3)


@pytest.mark.parametrize(
    "text",
    ["22+3", " 22 + 3 ", "22w3d", "22W 3D", "22 weeks, 3 days", "22 3/7", "22+3/7", "157d", "22,4286", "22+3 wk"],
)
def test_an_age_is_read_however_it_is_written(text):
    assert parse_age(text) == AGE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("22+7", "0 to 6 days"),
        ("22 3", "not an age"),
        ("22-Mar", "not an age"),
        ("nan", "not an age"),
        ("157", "8 and 44"),
    ],
)
def test_what_is_no_age_is_refused(text, cause):
    with pytest.raises(SonostreamError, match=cause):
        parse_age(text)


@given(st.integers(8 * 7, 44 * 7))
def test_an_age_reads_back_as_it_is_shown(days):
    assert parse_age(age_text(days / 7)) == pytest.approx(days / 7, abs=1e-3)


def table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "scans.csv").write_bytes(text.encode(encoding))
    return InputTable(tmp_path / "scans.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,weeks,pixel_mm\nÜb 1.png,22+3,0.125\n", "utf-8"),
        ("sep=;\r\nMy study;;\r\n\r\nFile name;GA (weeks);Pixel size (mm)\r\nÜb 1.png;22+3;0,125\r\n;;\r\n", "cp1252"),
        ("Image\tGA weeks\tGA days\tmm/px\nÜb 1.png\t22\t3\t1.25E-01\nTotal\t\t\t0.125\n", "utf-16"),
        ('filename,age,gestational age (days),pixel spacing\n,years,d,mm\n"Üb 1.png",,157,"0,125 mm"\n', "utf-8-sig"),
        ("name,age,GA,path,pixel_mm\nAnna,31,'22+3,Üb 1.png,.125,,\n", "utf-8"),
    ],
)
def test_a_table_is_read_as_spreadsheets_save_it(tmp_path, text, encoding):
    read = table(tmp_path, text, encoding)
    assert read.files == [tmp_path / "Üb 1.png"]
    row = read.row_for(tmp_path / "Üb 1.png")
    assert (row.weeks, row.pixel_mm) == (AGE, 0.125)


def test_a_mothers_age_is_not_taken_for_the_fetuss_beside_a_gestational_one(tmp_path):
    row = table(tmp_path, "file,age,GA (days)\na.png,31,157\n").row_for(tmp_path / "a.png")
    assert (row.weeks, row.others) == (AGE, {"age": 31})


def test_other_columns_are_numbers_only_where_that_loses_nothing(tmp_path):
    read = table(tmp_path, 'file,voxel_mm,id,visit,hc,note\na.nii,0.5 x 0.4 x 0.8,007,1.10,56.81,"=1+1\nagain"\n')
    row = read.row_for(tmp_path / "a.nii")
    assert row.voxel_mm == (0.5, 0.4, 0.8)
    assert row.others == {"id": "007", "visit": "1.10", "hc": 56.81, "note": "=1+1\nagain"}


def test_a_row_fits_a_scan_elsewhere_by_its_name_unless_it_fits_two(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/c.png").touch()
    read = table(tmp_path, "file,weeks\nA.PNG,20\nb,21\nsub\\c.png,22\n")
    assert [read.row_for(tmp_path / name).weeks for name in ("x/a.png", "x/b.nii.gz", "sub/c.png")] == [20, 21, 22]
    with pytest.raises(SonostreamError, match="has no row for"):
        read.check([tmp_path / "x/c.png"])
    with pytest.raises(SonostreamError, match="fits both"):
        read.check([tmp_path / "x/a.png", tmp_path / "y/a.png"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png,22\n", "No row names a column `file`"),
        ("file,weeks\n", "lists no file"),
        ("file,weeks\na.png,22\nb.png,soon\n", "Line 3: 'soon' is not an age"),
        ("file,weeks\na.png,22\na.png,23\n", "Line 3: It lists 'a.png' again"),
        ("file,weeks,pixel_mm\na.png,22,0,125\n", "decimal commas"),
        ("file,pixel size (cm)\na.png,0.01\n", r"'pixel size \(cm\)' is not understood"),
        ("file,pixel size\n,cm\na.png,0.01\n", "Line 2: It names no file"),
        ("file,GA at scan\na.png,22\n", "'GA at scan' is not understood"),
        ("file,weeks,GA\na.png,22,23\n", "could both be"),
        ("file,weeks,GA days\na.png,30,157\n", "disagree"),
        ("file,pixel_mm\na.png,125\n", "not a size in millimetres"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(SonostreamError, match=cause):
        table(tmp_path, text)


@pytest.mark.parser
@given(st.lists(st.lists(st.text('0123456789+-.,;"wdxe /\\\0\n٣', max_size=6), max_size=6), max_size=4))
def test_any_table_is_read_or_refused(tmp_path, rows):
    text = "file,weeks,days,pixel_mm,voxel_mm\n" + "\n".join(map(",".join, rows))
    with contextlib.suppress(SonostreamError):
        read = table(tmp_path, text)
        for row in map(read.row_for, read.files):
            assert row.weeks is None or 8 <= row.weeks <= 44
            assert row.pixel_mm is None or 0 < row.pixel_mm < 10
