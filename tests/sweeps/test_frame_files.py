import io
import json

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import encaps, uid

from sonostream import SonostreamError, open_sweep, read_volume
from sonostream.clients.sources import OpenedSweep
from sonostream.stream.formats.sweeps.opening import holds_volumes
from sonostream.stream.formats.sweeps.pictures import natural_order

from exports import cine, pose_rows, region, write_pictures, write_table, write_video
from scenes import plate_image

IMAGES = [plate_image(8 + 2 * n, n) for n in range(12)]
ENCODERS = {
    uid.JPEGLosslessSV1: lambda image: imagecodecs.jpeg8_encode(image, lossless=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda image: imagecodecs.jpeg2k_encode(image, 0, codecformat="j2k", mct=False),
}


def pixels_of(path):
    return np.array([frame.pixels for frame in open_sweep(path)])


def depths(images):
    return [int(np.atleast_3d(image).mean(axis=(1, 2)).argmax()) for image in images]


@pytest.mark.parametrize(
    "names", ["a2.png A10.png a100.png", "161.95.png 162.005.png 162.1.png", "s1.9.png s1.10.png", "x.png x1.png"]
)
def test_pictures_come_in_natural_order(names):
    assert natural_order(names.split()[::-1]) == list(range(len(names.split())))[::-1]


@pytest.mark.parametrize("suffix", ["png", "TIF", "bmp"])
def test_a_folder_gives_its_pictures_and_nothing_else(tmp_path, suffix):
    write_pictures(tmp_path, IMAGES, f"f{{}}.{suffix}")
    Image.fromarray(IMAGES[3]).convert("P").save(tmp_path / f"f3.{suffix}")
    for stray in ("._f1.png", "Thumbs.db", "poses.csv", "result.nrrd"):
        (tmp_path / stray).write_bytes(b"no picture")
    assert np.array_equal(pixels_of(tmp_path), IMAGES) and not holds_volumes(tmp_path)
    (tmp_path / f"f7.{suffix}").write_bytes((tmp_path / f"f7.{suffix}").read_bytes()[:300])
    with pytest.raises(SonostreamError, match="f7"):
        pixels_of(tmp_path)


def test_a_tiff_gives_its_pages_but_never_fractions_as_black(tmp_path):
    first, *rest = map(Image.fromarray, IMAGES)
    first.save(tmp_path / "stack.tiff", save_all=True, append_images=rest)
    assert np.array_equal(pixels_of(tmp_path / "stack.tiff"), IMAGES)
    Image.fromarray(IMAGES[0] / np.float32(255)).save(tmp_path / "float.tif")
    with pytest.raises(SonostreamError, match="8 or 16 bits"):
        pixels_of(tmp_path / "float.tif")


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.AVI", "mjpeg", "yuvj420p"),
        ("a.avi", "ffv1", "gray"),
        ("a.mkv", "ffv1", "gray"),
    ],
)
def test_a_video_gives_its_frames_greys_and_times(tmp_path, name, codec, pixel_format):
    sweep = open_sweep(write_video(tmp_path / name, IMAGES, codec, pixel_format, fps=20))
    frames = list(sweep)
    assert len(sweep) == 12 and not sweep.warning
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(12) / 20)
    assert depths(frame.pixels for frame in frames) == pytest.approx(depths(IMAGES), abs=1)
    assert frames[-1].pixels[-20:].mean() == pytest.approx(IMAGES[-1][-20:].mean(), abs=2)


@pytest.mark.parametrize(("name", "codec", "pixel_format"), [("a.mp4", "mpeg4", "yuv420p"), ("a.avi", "ffv1", "gray")])
def test_a_cut_video_gives_its_whole_frames_and_says_so(tmp_path, name, codec, pixel_format):
    path = write_video(tmp_path / name, IMAGES, codec, pixel_format, container_options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    frames = list(sweep := open_sweep(path))
    assert 0 < len(frames) < len(sweep) == 12 and "cut off" in sweep.warning
    assert depths(frame.pixels for frame in frames) == pytest.approx(depths(IMAGES[: len(frames)]), abs=1)


def test_a_cut_matroska_file_is_told_by_its_duration(tmp_path):
    path = write_video(tmp_path / "a.mkv", IMAGES, "ffv1", "gray", fps=20)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    frames = list(sweep := open_sweep(path))
    assert f"cut off: its last {(12 - len(frames)) / 20:.2f} s are missing" in sweep.warning


def test_a_videos_title_need_not_be_utf_8(tmp_path):
    content = write_video(tmp_path / "a.avi", IMAGES, "ffv1", "gray").read_bytes()
    assert b"Lavf" in content
    (tmp_path / "a.avi").write_bytes(content.replace(b"Lavf", "Fuß!".encode("cp1252")))
    assert np.array_equal([frame.pixels for frame in open_sweep(tmp_path / "a.avi")], IMAGES)


def test_a_playlist_with_a_videos_name_is_not_followed(tmp_path):
    write_video(tmp_path / "real.avi", IMAGES, "ffv1", "gray")
    (tmp_path / "list.avi").write_text("ffconcat version 1.0\nfile real.avi\n")
    with pytest.raises(SonostreamError, match="Cannot read the video"):
        open_sweep(tmp_path / "list.avi")


def encapsulated(dataset, syntax, parts, photometry):
    dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation = syntax, photometry
    dataset.PixelData = encaps.encapsulate(parts)
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    return dataset


def saved_by_pillow(image, kind, **options):
    Image.fromarray(image).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def saved_and_read(dataset, tmp_path):
    dataset.save_as(path := tmp_path / "IM_0001", enforce_file_format=True)
    assert open_sweep(path).times_s() == pytest.approx(np.arange(12) / 20) and not holds_volumes(path)
    return pixels_of(path)


@pytest.mark.parametrize("photometry", ["MONOCHROME2", "RGB"])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.ExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        *ENCODERS,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_a_lossless_cine_gives_the_same_pixels(tmp_path, syntax, photometry):
    images = [np.stack([a, a // 2, 255 - a], axis=2) if photometry == "RGB" else a for a in IMAGES]
    dataset = cine(images, (), photometry)
    if syntax in ENCODERS:
        encapsulated(dataset, syntax, [bytes(ENCODERS[syntax](image)) for image in images], photometry)
    elif syntax == uid.RLELossless:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    assert np.array_equal(saved_and_read(dataset, tmp_path), images)


@pytest.mark.parametrize("photometry", ["MONOCHROME1", "PALETTE COLOR"])
def test_a_cine_is_read_as_it_was_shown(tmp_path, photometry):
    dataset = cine([255 - image for image in IMAGES], (), photometry)
    for colour in ("Red", "Green", "Blue"):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", np.uint16(257 * np.arange(256)[::-1]).tobytes())
    assert np.array_equal(saved_and_read(dataset, tmp_path).reshape(12, 200, 160, -1)[..., 0], IMAGES)


def test_lossy_cines_are_read_as_jpeg_and_as_video(tmp_path):
    colour = [np.repeat(image[..., None], 3, axis=2) for image in IMAGES]
    jpegs = [saved_by_pillow(image, "JPEG", quality=95, subsampling="4:2:2") for image in colour]
    video = write_video(tmp_path / "a.mp4", IMAGES, crf="8").read_bytes()
    for syntax, parts, name in (
        (uid.JPEGBaseline8Bit, jpegs, "YBR_FULL_422"),
        (uid.MPEG4HP41, [video], "YBR_PARTIAL_420"),
    ):
        encapsulated(cine(colour, (), "RGB"), syntax, parts, name).save_as(tmp_path / "a.dcm", enforce_file_format=True)
        assert np.abs(pixels_of(tmp_path / "a.dcm").astype(int) - colour).mean() < 3


def test_a_cut_cine_gives_its_whole_frames_and_says_so(tmp_path):
    cine(IMAGES).save_as(path := tmp_path / "a.dcm", enforce_file_format=True)
    path.write_bytes(path.read_bytes()[: -IMAGES[0].size * 3 // 2])
    assert len(list(sweep := open_sweep(path))) == 10 and "only 10 of its 12" in sweep.warning


def test_a_cines_regions_give_the_pixel_size_and_the_imaged_area(cli, tmp_path):
    screens = [np.pad(image, ((30, 50), (40, 0)), constant_values=250) for image in IMAGES[5:8]]
    regions = [region((0, 231, 199, 279), 3, spatial_format=3), region((40, 30, 199, 229), 0.2)]
    cine(screens, regions).save_as(path := tmp_path / "a.dcm", enforce_file_format=True)
    cli("bone", path, "-o", "maps.mha")
    maps = pixels_of(tmp_path / "maps.mha")
    assert depths(maps) == pytest.approx([120, 130, 140], abs=3) and not maps[:, :30].any()
    facts = cli("info", path, "--json")
    assert "Secret" not in facts and json.loads(facts)["pixel_mm"] == [0.2, 0.2]
    assert "--poses" in json.loads(facts)["missing"][0]
    dataset = pydicom.dcmread(path)
    dataset.SequenceOfUltrasoundRegions.append(region((0, 30, 39, 229), 0.2))
    dataset.save_as(path)
    with pytest.raises(SonostreamError, match="side by side"):
        OpenedSweep(path)


def test_pictures_and_a_table_work_wherever_a_sweep_does(cli, recording, frames, reconstructed, address, tmp_path):
    _, config, labels, bone = recording
    poses = [frame.transforms["ProbeToReference"] for frame in frames]
    write_pictures(tmp_path / "frames", [frame.pixels for frame in frames])
    write_table(tmp_path / "poses.csv", *pose_rows(poses, "quaternion"))
    given = ("frames", "--config", config, "--poses", "poses.csv")
    assert "--poses" in cli("reconstruct", *given[:3], "-o", "v.nrrd", fails=True)
    facts = json.loads(cli("info", *given, "--json"))
    assert (facts["frames"], facts["paired_by"], facts["missing"]) == (150, "order", [])
    cli("replay", *given, "--speed", "max", "--server", address)
    cli("save", "live.nrrd", "--server", address)
    cli("convert", *given, "-o", "copy.igs.mha")
    assert sitk.ReadImage(tmp_path / "copy.igs.mha").GetSize() == (320, 240, 150)
    cli("reconstruct", "copy.igs.mha", "--config", "copy.igs.mha.toml", "-o", "copy.nrrd")
    for name in ("live.nrrd", "copy.nrrd"):
        assert np.allclose(read_volume(tmp_path / name).voxels, reconstructed.volume.snapshot().voxels, atol=0.01)
    by_labels = json.loads(cli("evaluate", "bone", *given[:3], "--labels", labels, "--json"))
    by_ct = json.loads(cli("evaluate", "bone", *given, "--ct", bone, "--json"))
    assert by_labels["f1"] > 0.85 and by_ct["f1"] == pytest.approx(by_labels["f1"], abs=0.05)
    assert by_ct["surface_error_mm"] < 0.5 and by_ct["surface_coverage"] > 0.8
