import bz2
import contextlib
import gzip
import tracemalloc

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from damage import DAMAGE, damaged
from hypothesis import given
from hypothesis import strategies as st

from sonostream import Frame, SequenceWriter, SonostreamError, Volume, read_ct, read_scan, read_volume, write_volume
from sonostream.engine.arrays import LPS_TO_RAS, affine
from sonostream.simulators.bone.phantom import rigid
from sonostream.stream.formats.volumes.facts import describe
from sonostream.stream.formats.volumes.scans import read_scans

NAMES = ["v.nrrd", "v.nii", "v.nii.gz", "v.mha"]
OBLIQUE = rigid((10, 20, 30), (15, -20, 300)) @ np.diag([0.5, 0.8, 1.25, 1])
VOXELS = np.arange(10 * 11 * 32).reshape(10, 11, 32) % 101


def as_itk_places(image):
    axes = np.reshape(image.GetDirection(), (3, 3)).T * np.array(image.GetSpacing())[:, None]
    return Volume(sitk.GetArrayFromImage(image), LPS_TO_RAS @ affine(axes, image.GetOrigin()))


def assert_same(volume, voxels, matrix):
    assert np.array_equal(volume.voxels, voxels)
    assert np.allclose(volume.voxel_to_reference, matrix, atol=1e-4)


@contextlib.contextmanager
def at_most(limit_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", ">u2", "i4", "i8", "f4", "f8"])
@pytest.mark.parametrize("mirror", [1, -1])
def test_itk_reads_what_we_write_and_the_other_way_round(tmp_path, name, dtype, mirror):
    matrix = OBLIQUE @ np.diag([1, mirror, 1, 1])
    write_volume(tmp_path / name, Volume(VOXELS.astype(dtype), matrix))
    image = sitk.ReadImage(tmp_path / name)
    assert_same(as_itk_places(image), VOXELS, matrix)
    for compressed in (False, True):
        sitk.WriteImage(image, tmp_path / name, compressed)
        assert_same(read_volume(tmp_path / name), VOXELS, matrix)


@pytest.mark.parametrize("name", ["v.nhdr", "v.mhd", "v.hdr"])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_header_with_its_data_file(tmp_path, name, compressed):
    write_volume(tmp_path / "whole.mha", Volume(VOXELS.astype(np.int16), OBLIQUE))
    sitk.WriteImage(sitk.ReadImage(tmp_path / "whole.mha"), tmp_path / name, compressed)
    assert_same(read_volume(tmp_path / name), VOXELS, OBLIQUE)
    (data_file,) = (path for path in tmp_path.glob("v.*") if path.name != name)
    data_file.unlink()
    with pytest.raises(SonostreamError, match=f"No such file.*{data_file.name}"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize("name", [*NAMES, "é V.NRRD", "V.MHA", "V.NII.GZ"])
def test_a_sheared_grid_round_trips(tmp_path, name):
    sheared = OBLIQUE.copy()
    sheared[1, 2] += 0.4
    write_volume(tmp_path / name, Volume(VOXELS > 50, sheared))
    assert_same(read_volume(tmp_path / name), VOXELS > 50, sheared)


def nrrd_file(path, content, **fields):
    fields = {"type": "short", "dimension": 3, "sizes": "32 11 10", "encoding": "raw", "endian": "little"} | fields
    lines = "".join(f"{key.replace('_', ' ')}: {value}\n" for key, value in fields.items())
    path.write_bytes(f"NRRD0004\n{lines}\n".encode() + content)
    return path


RAW = VOXELS.astype("<i2").tobytes()


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        (VOXELS.astype(">i2").tobytes(), {"endian": "big"}),
        (" ".join(map(str, VOXELS.ravel())).encode(), {"encoding": "ascii"}),
        (bz2.compress(RAW), {"encoding": "bzip2"}),
        (gzip.compress(b"abc" + RAW[:99]) + gzip.compress(RAW[99:]), {"encoding": "gzip", "byte_skip": 3}),
        (b"a line\npadding" + RAW, {"line_skip": 1, "byte_skip": -1}),
    ],
    ids=["big-endian", "text", "bzip2", "two gzip members", "skips"],
)
def test_nrrd_encodings(tmp_path, content, fields):
    volume = read_volume(nrrd_file(tmp_path / "v.nrrd", content, spacings="1 2 3", **fields))
    assert_same(volume, VOXELS, np.diag([-1, -2, 3, 1]))


@pytest.mark.parametrize(
    ("space", "unit", "scales"),
    [
        ("right-anterior-superior", "mm", (1, 1, 1)),
        ("LAS", "mm", (-1, 1, 1)),
        ("left-posterior-superior", "cm", (-10, -10, 10)),
    ],
)
def test_nrrd_spaces_and_units(tmp_path, space, unit, scales):
    placed = {"space_directions": "(0,2,0) (1,0,0) (0,0,3)", "space_origin": "(4,5,6)", "space_units": f'"{unit}" ' * 3}
    volume = read_volume(nrrd_file(tmp_path / "v.nrrd", RAW, space=space, **placed))
    assert_same(volume, VOXELS, np.diag([*scales, 1]) @ affine(np.array([[0, 2, 0], [1, 0, 0], [0, 0, 3]]), (4, 5, 6)))


def test_sequences_of_volumes_in_each_layout(tmp_path):
    moments = np.array([VOXELS + n for n in range(3)], "<i2")
    directions = "(0.5,0,0) (0,0.6,0) (0,0,0.7)"
    last = {"sizes": "32 11 10 3", "kinds": "domain domain domain list", "space_directions": f"{directions} none"}
    first = {"sizes": "3 32 11 10", "kinds": "list domain domain domain", "space_directions": f"none {directions}"}
    paths = [
        nrrd_file(tmp_path / "new.seq.nrrd", moments.tobytes(), dimension=4, **last),
        nrrd_file(tmp_path / "old.seq.nrrd", np.moveaxis(moments, 0, -1).tobytes(), dimension=4, **first),
    ]
    image = sitk.GetImageFromArray(moments, isVector=False)
    image.SetSpacing((0.5, 0.6, 0.7, 1))
    for name in NAMES:
        sitk.WriteImage(image, tmp_path / name)
        paths.append(tmp_path / name)
    for path in paths:
        for scan, voxels in zip(read_scans(path), moments, strict=True):
            assert_same(scan, voxels, np.diag([-0.5, -0.6, 0.7, 1]))
        assert describe(path)["size"] == [32, 11, 10, 3]
        with pytest.raises(SonostreamError, match="holds 3 volumes"):
            read_ct(path)


@pytest.mark.parametrize("name", NAMES)
def test_colour_and_flat_images_are_not_volumes(tmp_path, name):
    for pixels in (np.zeros((8, 9, 10, 3), np.uint8), np.zeros((9, 10), np.uint8)):
        sitk.WriteImage(sitk.GetImageFromArray(pixels, isVector=pixels.ndim == 4), tmp_path / name)
        with pytest.raises(SonostreamError, match="not a 3-D volume with one value per voxel"):
            read_volume(tmp_path / name)


@pytest.mark.parametrize("name", ["s.igs.mha", "s.igs.nrrd"])
def test_a_sweep_is_not_taken_for_a_ct(tmp_path, name):
    with SequenceWriter(tmp_path / name) as writer:
        for number in range(3):
            writer.write(Frame(np.full((20, 20), 250, np.uint8), time_s=number))
    with pytest.raises(SonostreamError, match="is a sweep"):
        read_ct(tmp_path / name)


def nifti_file(path, sform, qform, codes=(2, 1), kind=nibabel.Nifti1Image):
    image = kind(VOXELS.astype(np.int16).T, None)
    image.set_sform(sform, codes[0])
    image.set_qform(qform, codes[1])
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize("other", [rigid((0, 0, 0), (3, 4, 0)), np.diag([-1, 1, 1, 1]), rigid((0, 0, 5), (0, 0, 0))])
def test_an_sform_and_a_qform_that_disagree_are_named(tmp_path, other):
    path = nifti_file(tmp_path / "v.nii.gz", OBLIQUE, OBLIQUE @ other)
    for read in (read_volume, read_ct, read_scan):
        with pytest.raises(SonostreamError, match=r"sform and the qform, which disagree by up to [\d.]+ mm"):
            read(path)
    assert "disagree" in describe(path)["missing"][0]
    assert_same(read_volume(nifti_file(path, OBLIQUE, OBLIQUE @ other, (2, 0))), VOXELS, OBLIQUE)
    assert_same(read_volume(nifti_file(path, OBLIQUE @ other, OBLIQUE, (0, 1))), VOXELS, OBLIQUE)


def test_a_tilted_sform_outranks_the_qform_that_cannot_hold_it(tmp_path):
    sheared = OBLIQUE.copy()
    sheared[1, 2] += 0.5
    path = nifti_file(tmp_path / "v.nii", sheared, sheared, kind=nibabel.Nifti2Image)
    assert_same(read_volume(path), VOXELS, sheared)
    with pytest.raises(SonostreamError, match="disagree"):
        read_volume(nifti_file(path, sheared, OBLIQUE @ np.diag([-1, 1, 1, 1])))


@pytest.mark.parametrize(
    ("slope", "intercept", "dtype"), [(1, -1024, np.int16), (0.5, 3, np.float32), (1, 32700, np.float32)]
)
def test_nifti_values_are_rescaled_and_metres_become_millimetres(tmp_path, slope, intercept, dtype):
    image = nibabel.Nifti1Image(VOXELS.astype(np.uint16).T, np.diag([1e-3, 1e-3, 1e-3, 1]) @ OBLIQUE)
    image.header.set_slope_inter(slope, intercept)
    image.header.set_xyzt_units("meter")
    nibabel.save(image, tmp_path / "v.nii")
    volume = read_volume(tmp_path / "v.nii")
    assert_same(volume, VOXELS * slope + intercept, OBLIQUE)
    assert volume.voxels.dtype == dtype


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("share", [0.02, 0.5, 0.999])
def test_a_cut_volume_is_refused(tmp_path, name, share):
    noise = np.random.default_rng(0).integers(0, 999, (10, 11, 12), np.int16)
    write_volume(path := tmp_path / name, Volume(noise, OBLIQUE))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(SonostreamError, match="cut off"):
        read_volume(path)


@pytest.mark.parametrize("name", ["v.nrrd", "v.nii.gz", "v.mha"])
def test_a_large_volume_is_in_memory_once_and_a_cut_one_never(tmp_path, name):
    voxels = np.broadcast_to(np.arange(512, dtype=np.int16), (140, 512, 512))
    with at_most(voxels.nbytes / 10):
        write_volume(path := tmp_path / name, Volume(voxels, OBLIQUE))
    with at_most(1.1 * voxels.nbytes):
        assert read_volume(path).voxels[-1, -1, -1] == 511
    path.write_bytes(path.read_bytes()[:-2000])
    with at_most(voxels.nbytes / 10), pytest.raises(SonostreamError, match="cut off"):
        read_volume(path)


def test_a_tiny_file_that_declares_999_cubed_voxels_takes_no_memory(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((999, 999, 999))
    (tmp_path / "v.nii").write_bytes(header.binaryblock + bytes(132))
    (tmp_path / "v.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(132)))
    for encoding, content in {"raw": RAW, "gzip": gzip.compress(RAW), "bzip2": bz2.compress(RAW), "text": b"1"}.items():
        nrrd_file(tmp_path / f"{encoding}.nrrd", content, sizes="999 999 999", encoding=encoding)
    write_volume(mha := tmp_path / "v.mha", Volume(VOXELS, OBLIQUE))
    mha.write_bytes(mha.read_bytes().replace(b"32 11 10", b"999 999 999"))
    for path in tmp_path.iterdir():
        with at_most(10e6), pytest.raises(SonostreamError, match="cut off"):
            read_volume(path)


@pytest.mark.parametrize("name", ["v.nrrd", "v.nii.gz", "v.mha"])
def test_a_wrong_checksum_is_noticed(tmp_path, name):
    write_volume(path := tmp_path / name, Volume(VOXELS, OBLIQUE))
    content = bytearray(path.read_bytes())
    content[-2 if name == "v.mha" else -6] ^= 1
    path.write_bytes(content)
    with pytest.raises(SonostreamError, match="damaged"):
        read_volume(path)


@pytest.mark.parametrize("name", ["ct.mnc", "ct.zip", "ct", "ct.h5"])
def test_an_unknown_type_is_refused_with_a_list_of_the_known(tmp_path, capfd, name):
    (tmp_path / name).write_bytes(b"\x89HDF\r\n" + bytes(300))
    for read in (read_volume, read_scan, read_ct):
        with pytest.raises(SonostreamError, match=r"NIfTI.*NRRD.*MetaImage.*DICOM") as refusal:
            read(tmp_path / name)
    assert ".vtp" in str(refusal.value)
    assert capfd.readouterr() == ("", "")


@given(st.sampled_from(NAMES), DAMAGE)
@pytest.mark.parser
def test_a_damaged_volume_is_read_or_refused(tmp_path, name, damage):
    write_volume(path := tmp_path / name, Volume(VOXELS[:2, :3, :4].astype(np.uint8), OBLIQUE))
    path.write_bytes(damaged(path.read_bytes(), damage))
    with contextlib.suppress(SonostreamError):
        volume = read_volume(path)
        assert volume.voxels.ndim == 3
        assert np.isfinite(np.linalg.inv(volume.voxel_to_reference)).all()
        assert describe(path)["size"] == list(volume.voxels.shape[::-1])
