import contextlib
import io
import logging
import shutil
import tracemalloc

import dicom_files as files
import imagecodecs
import numpy as np
import pytest
from damage import DAMAGE, damaged
from dicom_files import AXIAL, BALL_LPS, BALL_RAS, PATIENT, along_z, centre_of, item, save, tilted, write_series
from hypothesis import given
from hypothesis import strategies as st
from pydicom import encaps, uid

from sonostream import SonostreamError, read_ct, read_scan, read_volume
from sonostream.stream.formats.volumes.bones import read_bones
from sonostream.stream.formats.volumes.facts import describe
from sonostream.stream.formats.volumes.scans import read_scans

EVEN = along_z(np.arange(0, 44, 2))
TWO_STEPS = along_z([*np.arange(-60, 21, 3), *np.arange(21, 44, 2.75)])
SAGITTAL = (0, 1, 0, 0, 0, -1)
LAYOUTS = {
    "even": (EVEN, AXIAL, 6),
    "descending": (EVEN[::-1], AXIAL, 6),
    "shuffled": ([EVEN[n] for n in np.random.default_rng(0).permutation(len(EVEN))], AXIAL, 6),
    "tilted": (EVEN, tilted(25), 6),
    "rounded": (along_z(np.arange(-20, 44, 0.625)), AXIAL, 1),
    "rounded and tilted, with a gap": (along_z([*np.arange(-20, 0, 0.625), *np.arange(10, 44, 0.625)]), tilted(-15), 1),
    "one missing": (EVEN[:10] + EVEN[11:], AXIAL, 6),
    "two steps": (TWO_STEPS, AXIAL, 6),
    "two steps, tilted": (TWO_STEPS, tilted(20), 6),
    "thin in the middle": (along_z([-10, -5, 0, 5, *np.arange(10, 35), 35, 40, 45]), AXIAL, 6),
    "overlapping blocks": (along_z([*np.arange(0, 23, 2), *np.arange(20.3, 44, 2)]), AXIAL, 6),
    "shifted block": (EVEN[:11] + [(-3.3, 2.2, z) for _, _, z in EVEN[11:]], AXIAL, 6),
    "sagittal": ([(x, 0, 36) for x in np.arange(0, 24, 1.5)], SAGITTAL, 6),
}


def assert_holds_the_ball(volume):
    assert centre_of(volume) == pytest.approx(BALL_RAS, abs=0.1)
    bone_mm3 = np.sum(volume.voxels + 1000.0) / 2000 * abs(np.linalg.det(volume.voxel_to_reference))
    assert bone_mm3 == pytest.approx(1503, rel=0.03)
    assert volume.voxels.dtype == np.int16


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_slice_and_frame_lies_where_its_header_says(tmp_path, layout):
    corners, orientation, digits = LAYOUTS[layout]
    assert_holds_the_ball(read_volume(write_series(tmp_path / "ct", corners, orientation, digits=digits)))
    assert_holds_the_ball(read_volume(save(files.enhanced(corners, orientation, digits), tmp_path / "enhanced.dcm")))


@given(st.lists(st.sampled_from([0.5, 0.8, 1, 1.25, 2, 2.5]), min_size=1, max_size=4), st.integers(-25, 25))
def test_any_mixture_of_steps_and_tilt_keeps_the_ball_in_place(tmp_path, steps, degrees):
    depths = np.cumsum(np.concatenate([np.full(int(46 / len(steps) / step), step) for step in steps]))
    volume = read_volume(save(files.enhanced(along_z(depths), tilted(degrees)), tmp_path / "ct.dcm"))
    assert centre_of(volume) == pytest.approx(BALL_RAS, abs=0.15)


def test_only_uneven_slices_are_resampled_and_info_says_so(tmp_path):
    rounded = describe(write_series(tmp_path / "rounded", along_z(np.arange(0, 40, 0.625)), digits=1))
    assert (rounded["size"], rounded["warning"]) == ([30, 40, 64], "")
    assert rounded["voxel_mm"] == pytest.approx([0.9, 0.75, 0.625], abs=0.001)
    assert "resampled" in describe(write_series(tmp_path / "uneven", TWO_STEPS))["warning"]


def test_a_wide_gap_is_air_and_not_invented_bone(tmp_path):
    folder = write_series(tmp_path, along_z([*range(0, 23, 2), *range(200, 211, 2)]))
    volume = read_volume(folder)
    assert volume.sample(BALL_RAS[None]) > 900
    assert volume.sample(BALL_RAS + np.outer([4, 50, 150], [0, 0, 1])) == pytest.approx(-1000)
    assert "left empty" in describe(folder)["warning"]


def test_a_change_of_the_field_of_view_within_a_series(tmp_path):
    write_series(tmp_path, EVEN[:11])
    write_series(tmp_path, [(-8, -5, z) for _, _, z in EVEN[11:]], prefix="wide", pixel_mm=(1.1, 1.1), shape=(36, 36))
    assert_holds_the_ball(read_volume(tmp_path))


def test_an_export_with_everything_else_in_it(tmp_path):
    series = write_series(tmp_path / "DICOM" / "ST0" / "SE0", EVEN)
    shutil.copy(series / "IM7", series / "IM7 copy")
    save(files.ct_slice((0, 0, 0), SAGITTAL), series / "unmarked localiser")
    write_series(tmp_path / "scouts", EVEN[:6], SeriesInstanceUID="1.2.4", ImageType=["ORIGINAL", "LOCALIZER"])
    save(files.image(uid.SecondaryCaptureImageStorage, np.zeros((20, 20), np.uint8)), tmp_path / "dose.dcm")
    report = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2.9")
    report.save_as(tmp_path / "report.dcm", enforce_file_format=True, implicit_vr=True, little_endian=True)
    (tmp_path / "README.txt").write_text("Burned for you")
    (series / "._IM0").write_bytes(bytes(200))
    assert_holds_the_ball(read_volume(tmp_path))


def test_of_several_series_one_is_chosen_by_any_of_its_files(tmp_path):
    write_series(tmp_path, EVEN, SeriesNumber=2)
    write_series(tmp_path, along_z(range(100, 108)), prefix="other", SeriesInstanceUID="1.2.4", SeriesNumber=5)
    with pytest.raises(SonostreamError, match=r"(?s)2 DICOM series.*CT series 2, 22 slices.*IM0.*other0") as refusal:
        read_ct(tmp_path)
    assert "Secret" not in str(refusal.value)
    (tmp_path / "other3").write_bytes((tmp_path / "other3").read_bytes()[:-100])
    assert_holds_the_ball(read_volume(tmp_path / "IM13"))


def test_slices_that_are_each_a_series_are_refused_with_the_cause(tmp_path):
    for number in range(6):
        write_series(tmp_path, along_z([number]), prefix=f"slice{number}-", SeriesInstanceUID=f"1.2.{number}")
    with pytest.raises(SonostreamError, match="Each of its 6 slices is a series of its own"):
        read_ct(tmp_path)


def test_repeated_passes_are_several_volumes(tmp_path):
    write_series(tmp_path, EVEN, AcquisitionNumber=2, RescaleIntercept=-1000)
    write_series(tmp_path, EVEN, prefix="later name", AcquisitionNumber=1)
    assert [scan.voxels.min() for scan in read_scans(tmp_path)] == [-1000, -976]
    with pytest.raises(SonostreamError, match="holds 2 volumes"):
        read_ct(tmp_path)


def test_slices_that_are_not_parallel_are_refused(tmp_path):
    for number in range(12):
        save(files.ct_slice((0, 0, 0), tilted(3 * number)), tmp_path / f"{number}.dcm")
    with pytest.raises(SonostreamError, match="not parallel"):
        read_volume(tmp_path)


ENCODERS = {
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", bitspersample=12),
}


@pytest.mark.parametrize(
    "syntax", [*ENCODERS, uid.RLELossless, uid.DeflatedExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, "bare"]
)
def test_signed_pixels_in_any_transfer_syntax(tmp_path, syntax):
    for number, corner in enumerate(EVEN):
        values = files.stored(files.ball(corner)).astype(np.int16) - 1024
        dataset = files.ct_slice(corner, RescaleIntercept=0, PixelRepresentation=1, PixelData=values.tobytes())
        if syntax == "bare":
            del dataset.file_meta
            dataset.save_as(tmp_path / f"{number}", implicit_vr=True, little_endian=True)
            continue
        if syntax in ENCODERS:
            bits = 16 if syntax == uid.JPEGLSLossless else 12
            dataset.update({"BitsStored": bits, "HighBit": bits - 1})
            dataset.PixelData = encaps.encapsulate([ENCODERS[syntax](values.view(np.uint16) & (1 << bits) - 1)])
        if syntax == uid.RLELossless:
            dataset.compress(syntax)
        dataset.file_meta.TransferSyntaxUID = syntax
        save(dataset, tmp_path / f"{number}.dcm")
    assert_holds_the_ball(read_volume(tmp_path))


def test_values_beyond_16_bits_are_not_wrapped(tmp_path):
    volume = read_volume(write_series(tmp_path, EVEN, RescaleSlope=20))
    assert (volume.voxels.min(), volume.voxels.max()) == (24 * 20 - 1024, 2024 * 20 - 1024)


def test_enhanced_ultrasound_has_its_own_positions(tmp_path):
    depths = np.arange(0, 44, 0.6)
    dataset = files.image(
        uid.EnhancedUSVolumeStorage,
        np.array([255 * files.ball(corner) for corner in along_z(depths)], np.uint8),
        SharedFunctionalGroupsSequence=[
            item(
                PlaneOrientationVolumeSequence=[item(ImageOrientationVolume=list(AXIAL))],
                PixelMeasuresSequence=[item(PixelSpacing=list(files.PIXEL_MM))],
            )
        ],
        PerFrameFunctionalGroupsSequence=[
            item(PlanePositionVolumeSequence=[item(ImagePositionVolume=[0, 0, float(z)])]) for z in depths
        ],
    )
    scan = read_scan(save(dataset, tmp_path / "us.dcm"))
    assert scan.spacing_mm == pytest.approx([0.9, 0.75, 0.6])
    assert centre_of(scan, 0) == pytest.approx(BALL_RAS, abs=0.1)


def test_an_older_multi_frame_file_may_list_its_depths(tmp_path):
    pixels = np.array([files.stored(files.ball(corner)) for corner in TWO_STEPS])
    dataset = files.ct_slice(TWO_STEPS[0], NumberOfFrames=len(pixels), PixelData=pixels.tobytes(), SliceThickness=3)
    dataset.SliceLocationVector = files.text(depth for _, _, depth in TWO_STEPS)
    assert_holds_the_ball(read_volume(save(dataset, tmp_path / "ct.dcm")))


def test_an_older_ultrasound_file_is_a_volume_only_without_frame_times(tmp_path):
    pixels = np.ones((40, 30, 30), np.uint8)
    kind = uid.UltrasoundMultiFrameImageStorage
    sized = {"PixelSpacing": [0.5, 0.4], "SliceThickness": 0.7}
    assert read_scan(save(files.image(kind, pixels, **sized), tmp_path / "a")).spacing_mm == pytest.approx(
        [0.4, 0.5, 0.7]
    )
    with pytest.raises(SonostreamError, match="is a cine loop"):
        read_scan(save(files.image(kind, pixels, Modality="US", FrameTime=30, **sized), tmp_path / "b"))
    with pytest.raises(SonostreamError, match="no voxel size"):
        read_scan(unsized := save(files.image(kind, pixels, PixelSpacing=[0.5, 0.4]), tmp_path / "c"))
    assert read_scan(unsized, [0.6]).spacing_mm == pytest.approx(0.6)


BALLS = [("fémur", BALL_LPS, 7), ("tibia", np.add(BALL_LPS, [3, 2, 24]), 6), ("lesion", np.add(BALL_LPS, [6, 0, 2]), 5)]


@pytest.mark.parametrize(
    ("depths", "degrees", "kind"),
    [
        (np.arange(0, 70, 1.25), 0, "BINARY"),
        (np.arange(0, 70, 1.25), 20, "FRACTIONAL"),
        ([*np.arange(0, 34, 1.0), *np.arange(34, 70, 2.0)], 0, "BINARY"),
        ([*np.arange(0, 22, 1.5), *np.arange(22, 70, 1.1)], -10, "BINARY"),
    ],
)
def test_each_segment_of_a_dicom_seg_lies_in_its_place(tmp_path, depths, degrees, kind):
    path = save(files.segmentation(BALLS, along_z(depths), tilted(degrees), kind), tmp_path / "seg.dcm")
    bones = read_bones(path)
    assert [(bone.name, bone.label) for bone in bones] == [("fémur", 1), ("tibia", 2), ("lesion", 3)]
    for bone, (_, centre, radius_mm) in zip(bones, BALLS, strict=True):
        mask = bone.shape.volume
        assert centre_of(mask, 0) == pytest.approx(centre * [-1, -1, 1], abs=0.55)
        mask_mm3 = mask.voxels.sum() * abs(np.linalg.det(mask.voxel_to_reference))
        assert mask_mm3 == pytest.approx(4 / 3 * np.pi * radius_mm**3, rel=0.08)
    surface = read_ct(path, labels=["Fémur"])
    assert np.median(np.linalg.norm(surface.points - BALL_RAS, axis=1)) == pytest.approx(7, abs=0.3)


def test_a_label_map_seg_and_a_folder_with_a_seg_for_each_bone(tmp_path):
    for name, centre, radius_mm in BALLS[:2]:
        save(
            files.segmentation([("Segment 1", centre, radius_mm)], along_z(range(70))),
            tmp_path / "each" / f"{name}.dcm",
        )
    assert [bone.name for bone in read_bones(tmp_path / "each")] == ["fémur", "tibia"]
    dataset = files.enhanced(EVEN)
    dataset.PixelData = np.array([5 * (files.ball(corner) > 0.5) for corner in EVEN], np.uint16).tobytes()
    for group in dataset.PerFrameFunctionalGroupsSequence:
        del group.PixelValueTransformationSequence
    segments = [item(SegmentNumber=0, SegmentLabel="Background"), item(SegmentNumber=5, SegmentLabel="patella")]
    dataset.update({"SegmentationType": "LABELMAP", "SegmentSequence": segments})
    (bone,) = read_bones(save(dataset, tmp_path / "labels.dcm"))
    assert (bone.name, bone.label) == ("patella", 5)
    assert centre_of(bone.shape.volume, 0) == pytest.approx(BALL_RAS, abs=0.2)


@pytest.mark.parametrize("kept_bytes", [140, 400, 2000])
def test_a_slice_that_is_cut_off_is_named_and_not_passed_over(tmp_path, kept_bytes):
    victim = write_series(tmp_path, EVEN) / "IM9"
    victim.write_bytes(victim.read_bytes()[:kept_bytes])
    with pytest.raises(SonostreamError, match=r"IM9\. It is (cut off|damaged)"):
        read_volume(tmp_path)


def test_a_file_that_declares_more_than_it_holds_takes_no_memory(tmp_path):
    large = files.enhanced(EVEN)
    large.update({"Rows": 5000, "Columns": 5000})
    far = files.enhanced([*EVEN, (0, 0, 900_000)])
    tracemalloc.start()
    for dataset, cause in ((large, "cut off"), (far, "too far apart")):
        with pytest.raises(SonostreamError, match=cause):
            read_volume(save(dataset, tmp_path / "ct.dcm"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_a_series_is_in_memory_once(tmp_path):
    write_series(tmp_path, along_z([*range(60), *range(61, 100)]), shape=(256, 256))
    tracemalloc.start()
    volume = read_volume(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * volume.voxels.nbytes


@pytest.mark.parametrize(
    ("name", "bright_lps"),
    [("enhanced_tilt.dcm", (8, 7.52, 67.26)), ("enhanced_gap.dcm", (8, 8, 40)), ("ct_two_steps", (8, 8, 177))],
)
def test_the_bright_voxel_of_the_awkward_samples(data, name, bright_lps):
    volume = read_volume(data / "awkward" / name)
    z, y, x = np.unravel_index(volume.voxels.argmax(), volume.voxels.shape)
    assert (volume.voxel_to_reference @ [x, y, z, 1])[:3] * [-1, -1, 1] == pytest.approx(bright_lps, abs=0.01)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dicom")
    datasets = [files.enhanced(EVEN[8:14]), files.segmentation(BALLS[:2], along_z(range(0, 60, 5)))]
    return [save(dataset, folder / "sample").read_bytes() for dataset in datasets]


@pytest.fixture
def logged():
    """Everything that is logged. `make fuzz` has no caplog."""
    handler = logging.StreamHandler(io.StringIO())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)


@given(st.integers(0, 1), DAMAGE)
@pytest.mark.parser
@pytest.mark.filterwarnings("ignore::UserWarning")  # As the reader does, where pytest does not undo it.
def test_a_damaged_dicom_volume_is_read_or_refused_and_names_no_patient(tmp_path, samples, logged, which, damage):
    (path := tmp_path / "ct.dcm").write_bytes(damaged(samples[which], damage))
    try:
        said = str(describe(path))
    except SonostreamError as refusal:
        said = str(refusal)
    assert PATIENT not in said + logged.getvalue()
    with contextlib.suppress(SonostreamError):
        assert np.isfinite(read_volume(path).voxel_to_reference).all()
