"""Frames and poses, saved as labs and scanners save them."""

import av
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from scipy.spatial.transform import Rotation


def write_pictures(folder, images, name="frame{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for n, pixels in enumerate(images):
        Image.fromarray(pixels).save(folder / name.format(n), compress_level=1)
    return folder


def write_video(
    path, images, codec="libx264", pixel_format="yuv420p", fps=30, container_options=None, aspect=None, **options
):
    with av.open(path, "w", options=container_options or {}) as container:
        stream = container.add_stream(codec, fps, options=options, pix_fmt=pixel_format)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for n, pixels in enumerate(images):
            pixels = np.pad(pixels, [(0, side % 2) for side in pixels.shape], "edge")
            if not n:
                stream.codec_context.height, stream.codec_context.width = pixels.shape
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        container.mux(stream.encode())
    return path


def region(box, pixel_mm, spatial_format=1):
    item = pydicom.Dataset()
    item.RegionSpatialFormat, item.RegionDataType = spatial_format, 1
    item.RegionLocationMinX0, item.RegionLocationMinY0, item.RegionLocationMaxX1, item.RegionLocationMaxY1 = box
    item.PhysicalUnitsXDirection = item.PhysicalUnitsYDirection = 3
    item.PhysicalDeltaX = item.PhysicalDeltaY = pixel_mm / 10
    return item


def cine(images, regions=(), photometry="MONOCHROME2"):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
    dataset.Modality = "US"
    dataset.PatientName = "Secret^Patient"
    dataset.FrameTime = 50
    dataset.set_pixel_data(np.stack(images) if len(images) > 1 else images[0], photometry, 8)
    dataset.SequenceOfUltrasoundRegions = list(regions)
    return dataset


def pose_rows(matrices, form):
    """The header and the rows of numbers."""
    matrices = np.array(matrices)
    if form == "matrix":
        return [f"m{i}{j}" for i in range(4) for j in range(4)], matrices.reshape(-1, 16).tolist()
    rotations = Rotation.from_matrix(matrices[:, :3, :3])
    if form == "quaternion":
        names, turns = ["qw", "qx", "qy", "qz"], np.roll(rotations.as_quat(), 1, axis=1)
    else:
        names, turns = ["rx", "ry", "rz"], rotations.as_euler("xyz", degrees=True)
    return ["x", "y", "z", *names], np.hstack([matrices[:, :3, 3], turns]).tolist()


def write_table(path, header, rows, **more_columns):
    rows = [[*(own[n] for own in more_columns.values()), *row] for n, row in enumerate(rows)]
    lines = [",".join(map(str, row)) for row in ([*more_columns, *header], *rows)]
    path.write_text("\n".join([*lines, ""]), encoding="utf-8")
    return path
