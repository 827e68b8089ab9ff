"""Files as NumPy and editors save them, and values as a caller in Python gives them."""

import av
import numpy as np
import pytest
from PIL import Image

from sonostream import (
    Config,
    Frame,
    PoseOptions,
    SequenceWriter,
    SonostreamError,
    Volume,
    open_sweep,
    read_scan,
    read_volume,
    with_poses,
    write_transform,
    write_volume,
)
from sonostream.stream.formats.files.text import read_text
from sonostream.stream.formats.poses.table import PoseTable

NAMES = ["x", "y", "z", "qw", "qx", "qy", "qz"]
PIXELS = np.zeros((32, 32), np.uint8)


def poses(count):
    return np.array([[50 + row, 0, 0, 1, 0, 0, 0] for row in range(count)], float)


def save_table(path, names, *columns, **options):
    np.savetxt(path, np.column_stack(columns), delimiter=",", header=",".join(names), comments="", **options)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["45°", '{"markups":[{"label":"Л4","position":[1,2,3]}]}', "½"])
def test_a_few_letters_that_are_not_ascii_stay_as_they_are(tmp_path, text, encoding):
    (tmp_path / "text").write_text(text, encoding)
    assert read_text(tmp_path / "text", 1000) == text


@pytest.mark.parametrize("style", ["%.18e", "%f", "%.1f"])
def test_frame_numbers_and_flags_may_be_written_as_floats(tmp_path, style):
    numbers = np.arange(12)
    path = save_table(tmp_path / "p.csv", ["frame", *NAMES, "valid"], numbers, poses(12), numbers != 3, fmt=style)
    table = PoseTable(path)
    assert table.numbers.tolist() == numbers.tolist() and table.files is None
    assert [row for row, status in enumerate(table.statuses) if status != "OK"] == [3]


def test_milliseconds_that_start_again_in_the_names_are_not_the_frames_times(tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for time_ms in range(9500, 10_500, 100):
        Image.fromarray(PIXELS).save(folder / f"1405{time_ms // 1000:02}_{time_ms % 1000:03}.png")
    table = save_table(tmp_path / "p.csv", ["time_ms", *NAMES], np.arange(60) * 50, poses(60))
    with pytest.raises(SonostreamError, match="no times of their own"):
        with_poses(open_sweep(folder), table, options=PoseOptions(first_frame_time=1000))


@pytest.mark.parametrize(("across_mm", "columns"), [(0.2, 32), (0.1, 64)])
def test_a_video_is_stretched_only_if_the_calibration_has_square_pixels(tmp_path, across_mm, columns):
    with av.open(tmp_path / "wide.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=30, width=32, height=32)
        stream.codec_context.sample_aspect_ratio = 2
        container.mux(stream.encode(av.VideoFrame.from_ndarray(PIXELS, "gray")) + stream.encode())
    config = Config({"ImageToProbe": np.diag([across_mm, 0.1, 0.1, 1])})
    table = save_table(tmp_path / "p.csv", NAMES, poses(1))
    assert with_poses(open_sweep(tmp_path / "wide.mp4"), table, config)[0].pixels.shape[:2] == (32, columns)


def test_arrays_and_lists_serve_for_tuples_matrices_and_names(tmp_path):
    given = Config({"ImageToProbe": np.eye(4)}, pixel_mm=np.array([0.1, 0.2]), clip_px=np.array([0, 0, 20, 20]))
    assert given == Config({"ImageToProbe": np.eye(4).tolist()}, pixel_mm=(0.1, 0.2), clip_px=(0, 0, 20, 20))
    write_volume(tmp_path / "v.nii", Volume(np.zeros((2, 3, 4), np.uint8), np.diag([1, 2, 3, 1]).tolist()))
    assert read_volume(tmp_path / "v.nii").spacing_mm.tolist() == [1, 2, 3]
    table = PoseTable(save_table(tmp_path / "p.csv", [], poses(2)), PoseOptions(columns=NAMES))
    assert table.matrices[:, 0, 3].tolist() == [50, 51]


def test_values_that_make_no_sense_are_refused_with_the_cause(tmp_path):
    with pytest.raises(SonostreamError, match=r"transforms is wrong.*length 4"):
        Config({"ImageToProbe": np.eye(4)[:3]})
    with pytest.raises(SonostreamError, match="pixel_mm is wrong"):
        Config(pixel_mm=0.1)
    with pytest.raises(SonostreamError, match="file, time or order"):
        PoseOptions(pair="Time")
    for matrix in (np.eye(4)[:3], np.zeros((4, 4)), np.full((4, 4), np.nan)):
        with pytest.raises(SonostreamError, match="can be inverted"):
            write_transform(tmp_path / "t.tfm", matrix)
    with pytest.raises(SonostreamError, match="MF, UF, MN or UN"):
        SequenceWriter(tmp_path / "s.mha", orientation="uf")
    with pytest.raises(SonostreamError, match=r"shape \(3, 4\)"), SequenceWriter(tmp_path / "s.mha") as writer:
        writer.write(Frame(PIXELS, {"ProbeToReference": np.eye(4)[:3]}))
    write_volume(tmp_path / "v.nrrd", Volume(np.zeros((9, 9, 9), np.uint8), np.eye(4)))
    for voxel_mm in ([0.5, 0.5], [0.5, 0.5, -0.5]):
        with pytest.raises(SonostreamError, match="one or three sizes above zero"):
            read_scan(tmp_path / "v.nrrd", voxel_mm)


def test_a_file_at_a_depth_that_a_pipeline_would_not_recognise_is_refused(tmp_path):
    def config(**marks):
        depths = [
            {"depth_mm": 400 * size, "transforms": {"ImageToProbe": np.diag([size, size, 1, 1])}} for size in (0.1, 0.2)
        ]
        return Config(depths=[depths[0], depths[1] | marks])

    write_volume(tmp_path / "stack.nii", Volume(np.stack([PIXELS] * 2), np.diag([0.2, 0.2, 1, 1])))
    sweep = open_sweep(tmp_path / "stack.nii", as_frames=True)
    table = save_table(tmp_path / "p.csv", NAMES, poses(2))
    with pytest.raises(SonostreamError, match=r"0\.2 mm, but the calibration has 0\.1 mm"):
        with_poses(sweep, table, config())
    assert len(with_poses(sweep, table, config(image_size_px=(32, 32)))) == 2
