import contextlib
import tracemalloc

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from sonostream import (
    Frame,
    SequenceWriter,
    SonostreamError,
    Volume,
    open_sweep,
    read_config,
    read_mesh,
    read_volume,
    write_mesh,
    write_transform,
    write_volume,
)
from sonostream.engine.config import Fan, Probe
from sonostream.engine.mesh import Mesh
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.formats.configurations.config_file import write_config
from sonostream.stream.formats.geometry.transform_files import read_transform

POSE = rigid((10, 20, 30), (1.5, -2, 300))
XML = """<PlusConfiguration>
  <Device><VolumeReconstruction OutputSpacing="0.8 0.8 1" ReferenceCoordinateFrame="Tracker"
    ClipRectangleOrigin="10 20" ClipRectangleSize="100 200"
    FanAngles="30 -30" FanOrigin="60 5" FanDepth="180"/></Device>
  <ScanConversion TransducerGeometry="CURVILINEAR" RadiusStartMm="40" RadiusStopMm="100" ThetaStartDeg="-25"
    ThetaStopDeg="25" TransducerCenterPixel="320 10" OutputImageSpacingMmPerPixel="0.2 0.3"/>
  <CoordinateDefinitions>
    <Transform From="Image" To="Probe" Error="0.8" Matrix="0.2 0 0 1  0 0.2 0 2  0 0 0 3  0 0 0 1"/>
  </CoordinateDefinitions>
</PlusConfiguration>"""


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
        (b"domain domain list", b"domain domain domain", "not a sweep"),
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


def test_plus_xml_and_toml_give_the_same_configuration(tmp_path):
    (tmp_path / "c.XML").write_text(" " + XML, encoding="utf-8")
    config = read_config(tmp_path / "c.XML")
    assert (config.spacing_mm, config.reference_frame, config.clip_px) == (0.8, "Tracker", (10, 20, 101, 201))
    assert config.fan == Fan((60, 5), (0, 180), (-30, 30))
    assert config.probe == Probe("curvilinear", (320, 10), 60, None, 40, (-25, 25))
    assert config.transforms["ImageToProbe"][1] == (0, 0.2, 0, 2)
    assert (config.pixel_mm, config.calibration_error_mm) == ((0.2, 0.3), 0.5)
    write_config(toml := tmp_path / "c.toml", config)
    toml.write_text(toml.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_config(toml) == config


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("c.toml", "spacing = 1", "unknown field `spacing`"),
        ("c.toml", "spacing_mm = 0,5", "line 1"),
        ("c.toml", "spacing_mm = 0.0005", "0.1 to 5 mm"),
        ("c.xml", XML.replace("0.2 0 0 1", "0,2 0 0 1"), "decimal points"),
        ("c.xml", XML[:-5], "not valid XML"),
    ],
)
def test_bad_configurations_name_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(SonostreamError, match=cause):
        read_config(tmp_path / name)


@given(
    st.booleans(),
    st.integers(0, 700),
    st.integers(0, 8),
    st.sampled_from([b"", b"0", b"-", b"1e99", b"nan", b'"', b" "]) | st.binary(max_size=4),
)
@pytest.mark.parser
def test_a_damaged_configuration_is_read_or_refused(tmp_path, as_toml, at, length, junk):
    (path := tmp_path / "c.xml").write_text(XML)
    if as_toml:
        write_config(tmp_path / "c.toml", read_config(path))
        path = tmp_path / "c.toml"
    content = path.read_bytes()
    path.write_bytes(content[:at] + junk + content[at + length :])
    with contextlib.suppress(SonostreamError):
        assert 0.1 <= read_config(path).spacing_mm <= 5


@pytest.mark.parametrize("name", ["v.nrrd", "v.nii.gz", "v.nii", "v.mha", "é V.NRRD", "V.MHA"])
def test_a_bright_voxel_is_in_the_same_place_in_every_format(tmp_path, name):
    voxels = np.zeros((4, 5, 6), np.float32)
    voxels[1, 2, 3] = 1
    volume = Volume(voxels, rigid((0, 0, 0), (10, 20, 30)) @ np.diag([0.5, 0.5, 0.5, 1]))
    write_volume(tmp_path / name, volume)
    read = read_volume(tmp_path / name)
    assert np.array_equal(read.voxels, voxels)
    assert np.allclose(read.voxel_to_reference, volume.voxel_to_reference)
    if name.islower():
        assert sitk.ReadImage(tmp_path / name).TransformIndexToPhysicalPoint((3, 2, 1)) == (-11.5, -21, 30.5)


def test_meshes_say_that_they_are_ras_and_untagged_ones_are_lps(tmp_path):
    mesh = Mesh(np.array([[1.0, 2, 3], [4, 5, 6], [7, 8, 10]]), np.array([[0, 1, 2]]))
    for name, shape in (("m.stl", mesh), ("m.PLY", mesh), ("cloud.ply", Mesh(mesh.vertices))):
        write_mesh(path := tmp_path / name, shape)
        assert np.array_equal(read_mesh(path).vertices, mesh.vertices)
        assert len(read_mesh(path).faces) == len(shape.faces)
        path.write_bytes(path.read_bytes().replace(b"SPACE=RAS", b"untagged "))
        assert np.array_equal(read_mesh(path).vertices, mesh.vertices * [-1, -1, 1])


@pytest.mark.parametrize("name", ["t.tfm", "t.h5"])
def test_a_transform_file_takes_reference_points_to_the_ct_in_lps(tmp_path, name):
    write_transform(tmp_path / name, POSE)
    in_ct, lps = np.array([5.0, 6, 7, 1]), np.array([-1, -1, 1])
    assert np.allclose(sitk.ReadTransform(tmp_path / name).TransformPoint((POSE @ in_ct)[:3] * lps), in_ct[:3] * lps)
    assert np.allclose(read_transform(tmp_path / name), POSE)
