"""Cine loops, videos and folders as scanners and converters save them."""

import struct
import zlib
from contextlib import suppress
from fractions import Fraction

import av
import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom import encaps, uid

from sonostream import Config, SonostreamError, open_sweep, with_poses
from sonostream.clients.sources import OpenedSweep, Reading
from sonostream.engine.config import Depth
from sonostream.stream.formats.configurations.config_file import write_config
from sonostream.stream.formats.sweeps.opening import holds_volumes

from exports import cine, region, write_pictures, write_video

IMAGES = np.array([np.random.default_rng(n).integers(20 * n, 20 * n + 20, (32, 48), np.uint8) for n in range(12)])
WHOLE = (0, 0, 47, 31)


def saved(dataset, path, **fields):
    for name, value in fields.items():
        setattr(dataset, name, value)
    dataset.save_as(path, enforce_file_format=True)
    return path


def compressed(dataset, syntax, parts, **options):
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encaps.encapsulate([bytes(part) for part in parts], **options)
    dataset["PixelData"].VR = "OB"
    dataset["PixelData"].is_undefined_length = True
    return dataset


def item(**fields):
    dataset = pydicom.Dataset()
    dataset.update(fields)
    return dataset


def pixels_of(path):
    return np.array([frame.pixels for frame in open_sweep(path)])


def calibration(across_mm, down_mm=None):
    rows = ((across_mm, 0, 0, 0), (0, down_mm or across_mm, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1))
    return {"ImageToProbe": rows}


def opened(path, config, **options):
    write_config(path.with_suffix(".toml"), config)
    return OpenedSweep(path, Reading(config=path.with_suffix(".toml"), **options))


def at_heights(heights_mm):
    return [item(PlanePositionVolumeSequence=[item(ImagePositionVolume=[0, 0, z])]) for z in heights_mm]


@pytest.mark.parametrize(
    ("fields", "is_volume"),
    [
        ({"SliceThickness": 1.5}, False),
        ({"FrameTime": None, "FrameTimeVector": [0] + [30] * 11, "SliceThickness": 2}, False),
        ({"FrameTime": None, "CineRate": 20, "SpacingBetweenSlices": 2}, False),
        ({"FrameTime": None, "SliceThickness": 1, "PixelSpacing": [1, 1]}, False),
        ({"FrameTime": None, "PerFrameFunctionalGroupsSequence": at_heights([0] * 12)}, False),
        ({"FrameTime": None}, False),
        ({"FrameTime": None, "SpacingBetweenSlices": 0.6, "PixelSpacing": [0.5, 0.5]}, True),
        ({"FrameTime": None, "SpacingBetweenSlices": 1, "PixelSpacing": [0.5, 0.5]}, True),
        ({"PerFrameFunctionalGroupsSequence": at_heights(range(12))}, True),
        ({"Modality": "CT"}, True),
    ],
)
def test_a_cine_loop_is_told_from_a_volume(tmp_path, fields, is_volume):
    assert holds_volumes(saved(cine(IMAGES), tmp_path / "a.dcm", **fields)) == is_volume


def test_an_enhanced_cine_gives_its_pixel_size_and_times(tmp_path):
    shared = [item(PixelMeasuresSequence=[item(PixelSpacing=[0.3, 0.2], SliceThickness=2)])]
    frames = at_heights([0] * 12)
    for n, frame in enumerate(frames):
        frame.TemporalPositionSequence = [item(TemporalPositionTimeOffset=5 + n / 8)]
    groups = {"SharedFunctionalGroupsSequence": shared, "PerFrameFunctionalGroupsSequence": frames}
    sweep = open_sweep(saved(cine(IMAGES), tmp_path / "a.dcm", FrameTime=None, **groups))
    assert sweep.config.pixel_mm == (0.2, 0.3)
    assert sweep.times_s() == pytest.approx(np.arange(12) / 8)


def test_uncompressed_colour_with_half_the_chroma(tmp_path):
    dataset = cine(np.repeat(IMAGES[..., None], 3, axis=3), (), "RGB")
    pairs = IMAGES.reshape(-1, 2)
    dataset.PixelData = np.hstack([pairs, np.full_like(pairs, 128)]).tobytes()
    path = saved(dataset, tmp_path / "a.dcm", PhotometricInterpretation="YBR_FULL_422")
    assert np.array_equal(pixels_of(path), np.repeat(IMAGES[..., None], 3, axis=3))


def test_colour_stored_plane_by_plane(tmp_path):
    colour = np.stack([IMAGES, IMAGES // 2, 255 - IMAGES], axis=3)
    planes = np.moveaxis(colour, 3, 1).tobytes()
    path = saved(cine(colour, (), "RGB"), tmp_path / "a.dcm", PlanarConfiguration=1, PixelData=planes)
    assert np.array_equal(pixels_of(path), colour)


@pytest.mark.parametrize("options", [{"has_bot": True}, {"has_bot": False}, {"fragments_per_frame": 3}])
def test_a_compressed_cine_gives_its_whole_frames_even_when_cut(tmp_path, options):
    dataset = compressed(cine(IMAGES), uid.JPEGLSLossless, map(imagecodecs.jpegls_encode, IMAGES), **options)
    path = saved(dataset, tmp_path / "a.dcm")
    assert np.array_equal(pixels_of(path), IMAGES)
    path.write_bytes(path.read_bytes()[:-1500])
    sweep = open_sweep(path)
    assert np.array_equal([frame.pixels for frame in sweep], IMAGES[:10])
    assert "only 10 of its 12" in sweep.warning


def test_a_folder_of_dicom_pictures_is_a_sweep_in_the_order_of_their_numbers(tmp_path):
    def picture(n, pixel_mm=0.2):
        dataset = cine([IMAGES[n]], [region(WHOLE, pixel_mm)])
        return saved(dataset, tmp_path / f"IM{5 * n % 12}", InstanceNumber=n + 1, SeriesInstanceUID="1.2")

    for n in range(12):
        picture(n)
    assert not holds_volumes(tmp_path)
    assert np.array_equal(pixels_of(tmp_path), IMAGES)
    assert open_sweep(tmp_path).config.pixel_mm == (0.2, 0.2)
    picture(7, pixel_mm=0.3)
    with pytest.raises(SonostreamError, match="IM11 states another pixel size"):
        pixels_of(tmp_path)


def test_a_folder_with_a_metaimage_for_each_frame_is_a_sweep(tmp_path):
    for name, pixels in [*((f"acq_{n}.mhd", own) for n, own in enumerate(IMAGES)), ("acq.mask.mhd", IMAGES[0])]:
        image = sitk.GetImageFromArray(pixels[None])
        image.SetSpacing((0.2, 0.25, 0.2))
        sitk.WriteImage(image, tmp_path / name, useCompression=True)
    assert not holds_volumes(tmp_path)
    assert np.array_equal(pixels_of(tmp_path), IMAGES)
    assert open_sweep(tmp_path).config.pixel_mm == (0.2, 0.25)


def test_a_files_pixel_size_must_agree_with_the_calibration(tmp_path):
    path = saved(cine(IMAGES, [region(WHOLE, 0.2)]), tmp_path / "a.dcm")
    assert not opened(path, Config(calibration(0.203))).warning
    assert "0.2 mm, but the calibration has 0.21 mm" in opened(path, Config(calibration(0.21))).warning
    for wrong in (calibration(0.25), calibration(0.2, 0.18)):
        with pytest.raises(SonostreamError, match=r"states a pixel size of 0\.2 mm, but .*--pixel-mm"):
            opened(path, Config(wrong, pixel_mm=(0.25, 0.25)))
        with pytest.raises(SonostreamError, match=r"states a pixel size of 0\.2 mm"):
            with_poses(open_sweep(path), "poses.csv", Config(wrong))
    assert not opened(path, Config(calibration(0.25)), pixel_mm=0.25).warning


def test_a_files_pixel_size_chooses_among_the_depths(tmp_path):
    path = saved(cine(IMAGES, [region(WHOLE, 0.2)]), tmp_path / "a.dcm")
    config = Config(depths=tuple(Depth(200 * size, calibration(size)) for size in (0.15, 0.2, 0.3)))
    chosen = opened(path, config).config
    assert [depth.depth_mm for depth in chosen.depths] == [40]
    assert chosen.transforms == calibration(0.2)


def test_a_dicom_pixel_aspect_applies_to_the_users_pixel_size(tmp_path):
    path = saved(cine(IMAGES), tmp_path / "a.dcm", PixelAspectRatio=[2, 3])
    assert OpenedSweep(path, Reading(pixel_mm=0.2)).config.pixel_mm == pytest.approx((0.3, 0.2))


def test_an_anamorphic_video_is_stretched_unless_the_calibration_is_for_its_stored_pixels(tmp_path):
    rows, columns = np.mgrid[:64, :48]
    squeezed_disc = np.uint8(200 * (np.hypot((columns - 23.5) * 2, rows - 31.5) < 20))
    path = write_video(tmp_path / "a.mp4", [squeezed_disc] * 3, aspect=Fraction(2), crf="4")
    for sweep in (open_sweep(path), opened(path, Config(calibration(0.2))).sweep):
        disc = next(iter(sweep)).pixels[..., 0] > 100
        assert disc.shape == (64, 96)
        assert disc.any(axis=0).sum() == disc.any(axis=1).sum() == 40
    assert next(iter(opened(path, Config(calibration(0.4, 0.2))).sweep)).pixels.shape == (64, 48, 3)


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv"])
def test_a_video_that_was_cut_from_another_starts_at_its_first_whole_picture(tmp_path, name):
    images = [np.full((32, 48), 20 + 4 * n, np.uint8) for n in range(48)]
    settings = {"x264-params": "keyint=12:min-keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0", "crf": "4"}
    with av.open(write_video(tmp_path / "a.mp4", images, **settings)) as whole, av.open(tmp_path / name, "w") as cut:
        stream = cut.add_stream_from_template(whole.streams.video[0])
        packets = [packet for packet in whole.demux() if packet.size]
        start = [n for n, packet in enumerate(packets) if packet.is_keyframe][1]
        assert packets[start + 1].pts < packets[start].pts
        for packet in packets[start:]:
            packet.stream = stream
            cut.mux(packet)
    sweep = open_sweep(tmp_path / name)
    assert [frame.pixels.mean() for frame in sweep] == pytest.approx([image.mean() for image in images[12:]], abs=1.9)
    assert sweep.times_s() == pytest.approx(np.arange(36) / 30, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "frames", "shape"),
    [
        ("ybr422.dcm", 3, (48, 64, 3)),
        ("cine_thickness.dcm", 40, (48, 64)),
        ("vector_thickness.dcm", 3, (48, 64)),
        ("cut.mp4", 48, (48, 64, 3)),
        ("anamorphic.mp4", 30, (48, 91, 3)),
    ],
)
def test_awkward_public_files(data, name, frames, shape):
    assert not holds_volumes(data / "awkward" / name)
    assert pixels_of(data / "awkward" / name).shape == (frames, *shape)


def boastful_png(tmp_path, side):
    content = bytearray((write_pictures(tmp_path, IMAGES[:1]) / "frame0.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "frame0.png").write_bytes(content)
    return tmp_path / "frame0.png"


def boastful_jpeg(tmp_path, in_dicom):
    content = bytearray(imagecodecs.jpeg8_encode(IMAGES[0]))
    size_at = content.index(b"\xff\xc0") + 5
    content[size_at : size_at + 4] = struct.pack(">HH", 4000, 4000)
    if in_dicom:
        return saved(compressed(cine(IMAGES), uid.JPEGBaseline8Bit, [content] * 12), tmp_path / "a.dcm")
    (tmp_path / "a.jpg").write_bytes(content)
    return tmp_path / "a.jpg"


def boastful_avi(tmp_path):
    content = bytearray(write_video(tmp_path / "a.avi", IMAGES, "ffv1", "gray").read_bytes())
    length_at = content.index(b"strh") + 40
    content[length_at : length_at + 4] = struct.pack("<I", 9_000_000)
    (tmp_path / "a.avi").write_bytes(content)
    return tmp_path / "a.avi"


def boastful_cine(tmp_path, syntax):
    dataset = cine(IMAGES)
    if syntax.is_compressed:
        compressed(dataset, syntax, map(imagecodecs.jpegls_encode, IMAGES))
    dataset.file_meta.TransferSyntaxUID = syntax
    return saved(dataset, tmp_path / "a.dcm", NumberOfFrames=9_000_000)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: boastful_png(folder, 9000), "declares 9000 x 9000"),
        (lambda folder: boastful_png(folder, 90_000), "declares over"),
        (lambda folder: boastful_jpeg(folder, in_dicom=False), "declares 4000 x 4000"),
        (lambda folder: boastful_jpeg(folder, in_dicom=True), "declares 4000 x 4000"),
        (boastful_avi, "declares 9,000,000 frames but holds 12"),
        (lambda folder: boastful_cine(folder, uid.ExplicitVRLittleEndian), "but holds 12"),
        (lambda folder: boastful_cine(folder, uid.DeflatedExplicitVRLittleEndian), "but holds 12"),
        (lambda folder: boastful_cine(folder, uid.JPEGLSLossless), "but holds 12"),
    ],
)
def test_a_file_that_declares_far_more_than_it_holds_is_refused(tmp_path, make, cause):
    with pytest.raises(SonostreamError, match=cause):
        next(iter(open_sweep(make(tmp_path))))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    few = IMAGES[:3, :16, :16]
    jpegs = compressed(cine(few), uid.JPEGLSLossless, map(imagecodecs.jpegls_encode, few))
    return [
        saved(cine(few, [region(WHOLE, 0.2)]), folder / "plain.dcm", FrameTimeVector=[0, 30, 30]),
        saved(jpegs, folder / "jpeg.dcm", PerFrameFunctionalGroupsSequence=at_heights([0] * 3)),
        write_video(folder / "a.mp4", few),
        write_video(folder / "a.mkv", few, "ffv1", "gray"),
        write_pictures(folder, few[:1], "a{}.tif") / "a0.tif",
        write_pictures(folder, few[:1], "a{}.png") / "a0.png",
    ]


@pytest.mark.parser
@given(st.integers(0, 5), st.lists(st.tuples(st.integers(0, 2500), st.binary(min_size=1, max_size=4)), max_size=3))
def test_a_damaged_cine_video_or_picture_is_read_or_refused(tmp_path, samples, sample, edits):
    content = bytearray(samples[sample].read_bytes())
    for at, junk in edits:
        start = at % len(content)
        content[start : start + len(junk)] = junk
    (path := tmp_path / samples[sample].name).write_bytes(content)
    with suppress(SonostreamError):
        holds_volumes(path)
        assert all(frame.pixels.ndim in (2, 3) for frame in open_sweep(path))


def shrunk(tmp_path):
    """Frames of half the size that their header describes. Their pixels are 0.2 mm."""
    return saved(cine(IMAGES, [region((10, 4, 95, 63), 0.1)]), tmp_path / "a.dcm")


def test_a_cine_that_was_shrunk_under_its_header_is_refused(tmp_path):
    path = shrunk(tmp_path)
    assert open_sweep(path).config == Config()
    with pytest.raises(SonostreamError, match="shrunk or cropped"):
        OpenedSweep(path)
    with pytest.raises(SonostreamError, match="shrunk or cropped"):
        opened(path, Config(calibration(0.1)))
    with pytest.raises(SonostreamError, match="shrunk or cropped"):
        with_poses(open_sweep(path), tmp_path / "poses.csv", Config(calibration(0.1)))


def test_a_shrunk_cine_takes_its_true_size_and_a_calibration_for_that(tmp_path):
    path = shrunk(tmp_path)
    config = opened(path, Config(calibration(0.2)), pixel_mm=0.2).config
    assert config.pixel_mm == (0.2, 0.2)
    assert config.clip_px is None
    with pytest.raises(SonostreamError, match=r"You gave a pixel size of 0\.2 mm, but the calibration has 0\.1 mm"):
        opened(path, Config(calibration(0.1), pixel_mm=(0.2, 0.2)))
