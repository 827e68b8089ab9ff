"""One plane, as other scanners and programs would save it."""

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from sonostream import SonostreamError, measure_plane
from sonostream.clients.jobs.detect import DetectJob
from sonostream.clients.jobs.job import no_bar
from sonostream.engine.fetal.greys import plane_grey
from sonostream.stream.formats.volumes.planes import NoPixelSizeError, PlaneFile

import exports
import fetus

HEAD_MM = pytest.approx(fetus.true_mm("head"), abs=6)
LEFT = (0, 0, 479, 399)
RIGHT = (480, 0, 959, 399)


def measured(path, keywords=("head",), **options):
    return DetectJob(path, keywords, **options).run(no_bar)


def head_mm(path, **options):
    return measured(path, **options).result.findings["head"].value_mm


def dicom(folder, frames, *regions):
    exports.cine(frames, regions).save_as(folder / "screen.dcm", enforce_file_format=True)
    return folder / "screen.dcm"


@pytest.mark.parametrize(
    "stored",
    [
        fetus.gold,
        lambda grey: (grey[..., None] * [1, 0.75, 0]).astype(np.uint8),
        lambda grey: grey / 255,
        lambda grey: np.where(grey, grey, np.nan),
        lambda grey: (grey.astype(int) * 256 - 32768).astype(np.int16),
        lambda grey: np.pad(grey.astype(int), 40, constant_values=-2000),
    ],
)
def test_a_tint_or_a_number_type_does_not_change_the_head(stored):
    plain = measure_plane(fetus.head_plane(), fetus.PIXEL_MM, "head").result.findings["head"]
    head = measure_plane(stored(fetus.head_plane()), fetus.PIXEL_MM, "head").result.findings["head"]
    assert head.value_mm == pytest.approx(plain.value_mm, abs=1.5)


def test_doppler_colour_on_a_grey_picture_is_no_echo():
    screen = np.stack([fetus.head_plane()] * 3, axis=-1)
    screen[180:220, 200:280] = (255, 60, 0)
    assert np.array_equal(plane_grey(screen), screen.min(axis=2))


@pytest.mark.parametrize(("black", "margin"), [(16, 16), (0, 90), (0, 255)])
def test_a_head_that_a_plain_margin_of_any_grey_cuts_off_gets_no_size(black, margin):
    screen = (black + fetus.head_plane() * (1 - black / 255)).astype(np.uint8)
    screen[:, 335:] = margin
    head = measure_plane(screen, fetus.PIXEL_MM, "head").result.findings["head"]
    assert head.refusal == "seen, but partly cut off or in shadow"
    assert head.value_mm is None


def test_either_of_two_panels_at_one_scale_is_measured(tmp_path):
    screen = np.hstack([np.zeros_like(fetus.head_plane()), fetus.head_plane()])
    left = exports.region(LEFT, fetus.PIXEL_MM)
    right = exports.region(RIGHT, fetus.PIXEL_MM)
    assert head_mm(dicom(tmp_path, [screen], left, right)) == HEAD_MM
    right.RegionDataType = 2  # Colour flow.
    assert head_mm(dicom(tmp_path, [screen], left, right)) == HEAD_MM


@pytest.mark.parametrize("other", [LEFT, (0, 0, 959, 399)])
def test_panels_at_two_scales_need_a_pixel_size(tmp_path, other):
    screen = np.hstack([np.zeros_like(fetus.head_plane()), fetus.head_plane()])
    path = dicom(tmp_path, [screen], exports.region(other, 0.1), exports.region(RIGHT, fetus.PIXEL_MM))
    with pytest.raises(NoPixelSizeError, match=r"pixels of 0\.1 mm and 0\.25 mm"):
        PlaneFile(path)
    assert head_mm(path, pixel_mm=fetus.PIXEL_MM) == HEAD_MM


def test_a_head_in_a_zooms_overview_is_not_measured_at_the_zooms_scale(tmp_path):
    screen = np.pad(fetus.head_plane(), ((0, 900), (0, 900)))
    path = dicom(tmp_path, [screen], exports.region((0, 0, 1379, 1299), 0.1), exports.region(LEFT, fetus.PIXEL_MM))
    assert head_mm(path) is None


def test_a_picture_that_was_shrunk_under_its_header_needs_a_pixel_size(tmp_path):
    path = dicom(tmp_path, [fetus.head_plane()], exports.region((200, 100, 959, 799), fetus.PIXEL_MM / 2))
    with pytest.raises(NoPixelSizeError, match="shrunk or cropped"):
        PlaneFile(path)
    assert head_mm(path, pixel_mm=fetus.PIXEL_MM) == HEAD_MM
    assert head_mm(dicom(tmp_path, [fetus.head_plane()], exports.region((0, 0, 480, 400), fetus.PIXEL_MM))) == HEAD_MM


@pytest.mark.parametrize("name", ["plane.nii.gz", "plane.nrrd"])
@pytest.mark.parametrize("shape", [(400, 480), (1, 400, 480)])
def test_one_slice_in_a_volumes_format_is_a_plane_unless_its_size_is_a_screens(tmp_path, name, shape):
    image = sitk.GetImageFromArray(fetus.head_plane().reshape(shape))
    image.SetSpacing([fetus.PIXEL_MM] * len(shape))
    sitk.WriteImage(image, tmp_path / name)
    assert head_mm(tmp_path / name) == HEAD_MM
    image.SetSpacing([25.4 / 96] * len(shape))
    sitk.WriteImage(image, tmp_path / name)
    with pytest.raises(NoPixelSizeError, match="96 dots per inch"):
        PlaneFile(tmp_path / name)


@pytest.mark.parametrize("pixel_mm", [0.035, 1])
def test_an_impossible_head_is_refused_whatever_was_asked_for(tmp_path, pixel_mm):
    Image.fromarray(fetus.head_plane()).save(tmp_path / "plane.png")
    with pytest.raises(SonostreamError, match=r"makes the head \d+ mm round"):
        measured(tmp_path / "plane.png", ("cavum",), pixel_mm=pixel_mm)


def test_a_picture_of_another_type_is_told_which_are_read(tmp_path):
    Image.fromarray(fetus.head_plane()).save(tmp_path / "plane.gif")
    with pytest.raises(SonostreamError, match="A plane must be PNG"):
        measured(tmp_path / "plane.gif", pixel_mm=fetus.PIXEL_MM)


def test_a_head_below_another_is_named_in_the_report(tmp_path):
    Image.fromarray(np.vstack([fetus.head_plane()] * 2)).save(tmp_path / "split.png")
    measured(tmp_path / "split.png", pixel_mm=fetus.PIXEL_MM, out=tmp_path / "out")
    assert "two heads" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_loop_whose_zoom_changes_is_doubted(tmp_path):
    plane = fetus.head_plane()
    smaller = np.pad(fetus.head_plane((0.3125, 0.3125)), ((40, 40), (48, 48)))
    region = exports.region(LEFT, fetus.PIXEL_MM)
    assert "If the zoom changes" in measured(dicom(tmp_path, [plane, smaller], region)).note
    assert not measured(dicom(tmp_path, [plane, np.roll(plane, 9, axis=1)], region)).note
