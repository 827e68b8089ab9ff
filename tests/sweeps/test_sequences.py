import contextlib
import gzip
import re
import tracemalloc

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from sonostream import (
    Frame,
    PoseOptions,
    SequenceWriter,
    SonostreamError,
    open_sweep,
    with_poses,
)
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.formats.sweeps.opening import holds_volumes

from exports import pose_rows, write_pictures, write_table

POSE = rigid((10, 20, 30), (1.5, -2, 300))


def written(path, shape=(20, 30), dtype="u1", count=3, **options):
    rng = np.random.default_rng(0)
    frames = [
        Frame(
            rng.integers(0, 250, shape).astype(dtype),
            {"ProbeToTracker": POSE},
            n / 7,
            {"ProbeToTracker": "OK" if n else "MISSING"},
            n != 2,
        )
        for n in range(count)
    ]
    with SequenceWriter(path, **options) as writer:
        for frame in frames:
            writer.write(frame)
    return frames


def assert_same(path, frames):
    for read, frame in zip(open_sweep(path), frames, strict=True):
        assert np.array_equal(read.pixels, frame.pixels)
        assert np.array_equal(read.transforms["ProbeToTracker"], POSE)
        assert (read.time_s, read.statuses, read.image_valid) == (frame.time_s, frame.statuses, frame.image_valid)


@given(
    st.sampled_from(["s.igs.mha", "é s.mhd", "s.nrrd", "S.MHA"]),
    st.sampled_from([(20, 30), (17, 16, 3), (16, 16, 4)]),
    st.sampled_from(["u1", "u2", "i2"]),
    st.booleans(),
    st.sampled_from(["MF", "UF", "MN", "UN"]),
)
def test_sequences_round_trip(tmp_path, name, shape, dtype, compress, orientation):
    assert_same(tmp_path / name, written(tmp_path / name, shape, dtype, compress=compress, orientation=orientation))


@pytest.mark.parametrize("name", ["s.mha", "s.mhd", "s.nrrd"])
def test_itk_reads_our_sequences_in_their_stored_orientation(tmp_path, name):
    frames = written(tmp_path / name, orientation="UF")
    stored = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / name))
    stored = np.moveaxis(stored, -1, 0) if stored.shape[-1] == 3 else stored  # ITK takes a NRRD list for channels.
    assert np.array_equal(stored, [frame.pixels[:, ::-1] for frame in frames])


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header.replace(b"\n", b"\r\n"),
        lambda header: b"\xef\xbb\xbf" + header,
        lambda header: header.replace(b" = ", b"   =   ").replace(b"30 20", b"30     20"),
        lambda header: header.replace(b"Kinds = domain domain list\n", b"").replace(
            b"UltrasoundImageOrientation = MF\n", b""
        ),
        lambda header: header.replace(b"Seq_Frame0001_ProbeToTrackerTransformStatus = OK\n", b""),
    ],
)
def test_headers_as_users_save_them(tmp_path, change):
    frames = written(path := tmp_path / "s.mha")
    header, last, pixels = path.read_bytes().partition(b"LOCAL\n")
    path.write_bytes(change(header + last) + pixels)
    assert_same(path, frames)


@pytest.mark.parametrize("compress", [True, False])
def test_a_cut_off_recording_gives_its_whole_frames_and_says_so(tmp_path, compress):
    frames = written(path := tmp_path / "s.mha", compress=compress)
    path.write_bytes(path.read_bytes()[:-300])
    assert_same(path, frames[:2])
    list(sweep := open_sweep(path))
    assert "only 2 of its 3 frames" in sweep.warning


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"BRIGHTNESS", b"RF_IQ_LINE", "RF data"),
        (b"MET_UCHAR", b"MET_DOUBLE", "pixel type"),
        (b"domain domain list", b"domain list domain", "no sequence of images"),
        (b"30 20 3", b"30 20 3000000", "declares 3,000,000 frames but holds 3"),
        (b"LOCAL\n", b"f%03d.raw 1 3 1\n", "each in a file of their own"),
        (b"30 20 3", b"0 0 3", "only tracker poses"),
        (b"30 20 3", b"30 19 3", "more pixels"),
        (b"30 20 3", b"90000 90000 3", "4096"),
        (b"LOCAL\n", b"gone.raw\n", "gone.raw is missing"),
        (b"LOCAL\n", b"LOCAL\nxx", "damaged"),
    ],
)
def test_unreadable_sequences_name_the_cause(tmp_path, old, new, cause):
    written(path := tmp_path / "s.mha")
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(SonostreamError, match=cause):
        list(open_sweep(path))


@given(st.sampled_from(["s.mha", "s.nrrd"]), st.integers(0, 1500), st.integers(0, 30), st.binary(max_size=12))
@pytest.mark.parser
def test_a_damaged_sequence_is_read_or_refused_but_never_crashes(tmp_path, name, at, length, junk):
    written(path := tmp_path / name)
    content = path.read_bytes()
    path.write_bytes(content[:at] + junk + content[at + length :])
    with contextlib.suppress(SonostreamError):
        assert all(frame.pixels.ndim in (2, 3) for frame in open_sweep(path))


def test_reading_holds_one_frame_at_a_time(tmp_path):
    written(path := tmp_path / "s.mha", (300, 300), count=150)
    tracemalloc.start()
    assert sum(1 for _ in open_sweep(path)) == 150
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 300 * 300


def test_a_failed_write_leaves_the_old_file(tmp_path):
    frames = written(path := tmp_path / "s.mha")
    with pytest.raises(SonostreamError, match="Frame 1"), SequenceWriter(path) as writer:
        writer.write(frames[0])
        writer.write(Frame(np.zeros((40, 40), np.uint8)))
    assert_same(path, frames)
    assert list(tmp_path.iterdir()) == [path]


IMAGES = np.random.default_rng(1).integers(0, 255, (4, 20, 30), np.uint8)
POSES = np.array([rigid((10, 20, 30), (100, 50, 56 + n)) for n in range(4)])


@pytest.mark.parametrize(("digits", "first"), [(10, 0), (1, 0), (4, 1), (4, 250)])
def test_frames_may_be_numbered_with_any_width_and_from_any_number(tmp_path, digits, first):
    frames = written(path := tmp_path / "s.mha")
    renumbered = re.sub(
        rb"Seq_Frame(\d+)_", lambda match: b"Seq_Frame%0*d_" % (digits, first + int(match[1])), path.read_bytes()
    )
    path.write_bytes(renumbered)
    assert_same(path, frames)


def test_a_sequence_that_itk_saved_again_is_still_a_sweep(tmp_path):
    frames = written(tmp_path / "s.mha")
    image = sitk.ReadImage(tmp_path / "s.mha")
    sitk.WriteImage(image, tmp_path / "again.nrrd")
    assert b"domain domain domain" in (tmp_path / "again.nrrd").read_bytes()
    assert not holds_volumes(tmp_path / "again.nrrd")
    assert_same(tmp_path / "again.nrrd", frames)


@pytest.mark.parametrize("name", ["s.nrrd", "s.nhdr", "s.mhd", "s.mha", "s.nii.gz"])
@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.25, 0.5, 1), (0.25, 0.5, 0.75)])
def test_a_stack_of_pictures_is_a_sweep_once_it_has_poses(tmp_path, name, spacing):
    image = sitk.GetImageFromArray(IMAGES)
    image.SetSpacing(spacing)
    sitk.WriteImage(image, tmp_path / name, useCompression=True)
    table = write_table(tmp_path / "poses.csv", *pose_rows(POSES, "matrix"), time=np.arange(4) + 0.5)
    sweep = with_poses(open_sweep(tmp_path / name, as_frames=True), table)
    assert np.array_equal([frame.pixels for frame in sweep], IMAGES)
    assert np.allclose([frame.transforms["ProbeToReference"] for frame in sweep], POSES)
    assert sweep.config.pixel_mm == (None if spacing[0] == 1 else (0.25, 0.5))
    assert holds_volumes(tmp_path / name)


def test_a_volume_is_not_taken_for_frames_without_poses(tmp_path):
    image = sitk.GetImageFromArray(IMAGES)
    image.SetSpacing((0.5, 0.5, 0.5))
    sitk.WriteImage(image, tmp_path / "v.nrrd")
    with pytest.raises(SonostreamError, match="a volume, not a sweep"):
        open_sweep(tmp_path / "v.nrrd")


def test_a_stack_of_colour_pictures_keeps_its_colours(tmp_path):
    colour = np.stack([IMAGES, IMAGES // 2, IMAGES // 3], axis=3)
    sitk.WriteImage(sitk.GetImageFromArray(colour, isVector=True), tmp_path / "s.nrrd")
    assert np.array_equal([frame.pixels for frame in open_sweep(tmp_path / "s.nrrd")], colour)


def slicer_frames(path, list_first=False, unit="s", values="0 0.1 0.2 0.3"):
    def with_list(word, others):
        return f"{word} {others}" if list_first else f"{others} {word}"

    quoted_unit = f'"{unit}"'
    lines = [
        "NRRD0004",
        "type: unsigned char",
        "dimension: 4",
        "sizes: " + with_list("4", "30 20 1"),
        "space directions: " + with_list("none", "(-1,0,0) (0,-1,0) (0,0,1)"),
        "kinds: " + with_list("list", "domain domain domain"),
        "labels: " + with_list('"time"', '"" "" ""'),
        "units: " + with_list(quoted_unit, '"" "" ""'),
        "encoding: gzip",
        f"axis {0 if list_first else 3} index values:={values}",
    ]
    stored = np.moveaxis(IMAGES, 0, -1) if list_first else IMAGES
    path.write_bytes("\n".join([*lines, "", ""]).encode() + gzip.compress(stored.tobytes()))
    return path


def tracker_file(path, times_s, poses=POSES):
    lines = ["ObjectType = Image", "NDims = 3", f"DimSize = 0 0 {len(poses)}", "ElementType = MET_UCHAR"]
    for n, (time_s, pose) in enumerate(zip(times_s, poses, strict=True)):
        lines.append(f"Seq_Frame{n:04}_ProbeToReferenceTransform ={' '.join(map(str, pose.ravel()))} ")
        lines.append(f"Seq_Frame{n:04}_Timestamp = {time_s}")
    path.write_text("\n".join([*lines, "ElementDataFile = LOCAL"]))
    return path


def heights(sweep):
    return [frame.transforms["ProbeToReference"][2, 3] for frame in sweep]


@pytest.mark.parametrize("list_first", [False, True])
@pytest.mark.parametrize(("unit", "values"), [("s", "0 0.1 2e%2D1 0.3"), ("ms", "0 100 200 300")])
def test_slicers_frames_have_their_times_and_pair_by_them(tmp_path, list_first, unit, values):
    path = slicer_frames(tmp_path / "frames.seq.nrrd", list_first, unit, values)
    assert not holds_volumes(path)
    assert np.array_equal([frame.pixels for frame in open_sweep(path)], IMAGES)
    assert [frame.time_s for frame in open_sweep(path)] == pytest.approx([0, 0.1, 0.2, 0.3])
    slower = tracker_file(tmp_path / "poses.seq.mha", [0, 0.2, 0.4, 0.6])
    assert heights(with_poses(open_sweep(path), slower)) == pytest.approx([56, 56.5, 57, 57.5])


def test_the_files_that_slicer_itself_wrote(data):
    sweep = with_poses(open_sweep(data / "slicer/frames.seq.nrrd"), data / "slicer/poses.seq.mha")
    assert heights(sweep) == [56, 57, 58, 59]
    assert sweep.times_s().tolist() == [0, 0.1, 0.2, 0.3]
    assert holds_volumes(data / "slicer/volumes.seq.nrrd")


def test_frames_without_times_pair_in_order_with_a_trackers_sequence(tmp_path):
    folder = open_sweep(write_pictures(tmp_path / "frames", IMAGES))
    tracker = tracker_file(tmp_path / "poses.mha", [70, 70.1, 70.2, 70.3])
    assert heights(with_poses(folder, tracker)) == [56, 57, 58, 59]
    with pytest.raises(SonostreamError, match="3 poses for 4 frames"):
        with_poses(folder, tracker_file(tmp_path / "short.mha", [1, 2, 3], POSES[:3]))


@pytest.mark.parametrize("shift_s", [-4, 4, 3600])
def test_sequences_whose_clocks_disagree_are_refused(tmp_path, shift_s):
    times_s = 100 + np.arange(100) / 10
    with SequenceWriter(tmp_path / "video.mha") as writer:
        for time_s in times_s:
            writer.write(Frame(IMAGES[0], time_s=time_s))
    poses = [rigid((0, 0, 0), (100, 50, n)) for n in range(100)]
    tracker = tracker_file(tmp_path / "tracker.mha", times_s + shift_s, poses)
    with pytest.raises(SonostreamError, match=r"clocks .*disagree.*--first-frame-time"):
        with_poses(open_sweep(tmp_path / "video.mha"), tracker)
    options = PoseOptions(first_frame_time=100 + shift_s)
    sweep = with_poses(open_sweep(tmp_path / "video.mha"), tracker, options=options)
    assert heights(sweep) == pytest.approx(range(100), abs=1e-6)


@given(st.booleans(), st.integers(0, 400), st.integers(0, 12), st.binary(max_size=6) | st.sampled_from([b"9", b" 7"]))
@pytest.mark.parser
def test_a_damaged_slicer_sequence_is_read_or_refused(tmp_path, list_first, at, length, junk):
    content = slicer_frames(path := tmp_path / "a.seq.nrrd", list_first).read_bytes()
    path.write_bytes(content[:at] + junk + content[at + length :])
    holds_volumes(path)
    with contextlib.suppress(SonostreamError):
        assert all(np.isfinite(frame.time_s) for frame in open_sweep(path))
