"""DICOM files of the tests' own making, whose slices are cut from a ball that lies in a known place."""

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

PATIENT = "Secret^Patient"
AXIAL = (1, 0, 0, 0, 1, 0)
BALL_LPS = np.array([11.0, 14.0, 22.0])
BALL_RAS = BALL_LPS * [-1, -1, 1]
SHAPE = (40, 30)
PIXEL_MM = (0.75, 0.9)


def item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def text(numbers):
    return [f"{number:.6f}" for number in numbers]


def tilted(degrees):
    return (1, 0, 0, 0, np.cos(np.radians(degrees)), -np.sin(np.radians(degrees)))


def along_z(depths):
    return [(0, 0, depth) for depth in depths]


def ball(corner, orientation=AXIAL, centre=BALL_LPS, radius_mm=7, pixel_mm=PIXEL_MM, shape=SHAPE):
    """One slice through a ball with a soft edge, from 0 to 1."""
    rows, columns = np.indices(shape)[..., None]
    points = corner + columns * pixel_mm[1] * np.array(orientation[:3]) + rows * pixel_mm[0] * np.array(orientation[3:])
    return np.clip(0.5 + (radius_mm - np.linalg.norm(points - centre, axis=-1)) / 3, 0, 1)


def stored(inside):
    """Air outside and 1000 HU inside, with an intercept of -1024."""
    return (24 + 2000 * inside).round().astype(np.uint16)


def centre_of(volume, floor=-1000):
    """The centre of mass of what exceeds the floor, in RAS."""
    weights = np.maximum(volume.voxels.astype(float) - floor, 0)
    z, y, x = (np.sum(index * weights) / weights.sum() for index in np.indices(weights.shape))
    return (volume.voxel_to_reference @ [x, y, z, 1])[:3]


def image(kind, pixels, **fields):
    dataset = item(SOPClassUID=kind, SOPInstanceUID=uid.generate_uid(), SeriesInstanceUID="1.2.3", Modality="CT")
    dataset.update({"PatientName": PATIENT, "SeriesDescription": PATIENT})
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.update({"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"})
    dataset.Rows, dataset.Columns = pixels.shape[-2:]
    if pixels.ndim == 3:
        dataset.NumberOfFrames = len(pixels)
    dataset.BitsAllocated = dataset.BitsStored = 1 if pixels.dtype == bool else 8 * pixels.itemsize
    dataset.HighBit = dataset.BitsStored - 1
    dataset.PixelRepresentation = int(pixels.dtype.kind == "i")
    dataset.PixelData = pydicom.pixels.pack_bits(pixels.ravel()) if pixels.dtype == bool else pixels.tobytes()
    dataset.update(fields)
    return dataset


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def ct_slice(corner, orientation=AXIAL, pixel_mm=PIXEL_MM, shape=SHAPE, **fields):
    pixels = stored(ball(corner, orientation, pixel_mm=pixel_mm, shape=shape))
    placed = {
        "ImagePositionPatient": text(corner),
        "ImageOrientationPatient": text(orientation),
        "PixelSpacing": text(pixel_mm),
        "RescaleIntercept": -1024,
        "RescaleSlope": 1,
    }
    return image(uid.CTImageStorage, pixels, **placed | fields)


def write_series(folder, corners, orientation=AXIAL, prefix="IM", digits=6, **fields):
    """A classic series, with no suffix on its files. digits: what the positions in the headers are rounded to."""
    for number, corner in enumerate(corners):
        dataset = ct_slice(corner, orientation, **fields)
        dataset.ImagePositionPatient = text(np.round(corner, digits))
        save(dataset, folder / f"{prefix}{number}")
    return folder


def shared_groups(orientation, **measures):
    return [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=text(orientation))],
            PixelMeasuresSequence=[item(PixelSpacing=text(PIXEL_MM), **measures)],
        )
    ]


def enhanced(corners, orientation=AXIAL, digits=6):
    """An enhanced CT, in which each frame has an intercept of its own."""
    pixels = np.array([stored(ball(corner, orientation)) + n for n, corner in enumerate(corners)], np.uint16)
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=text(np.round(corner, digits)))],
            PixelValueTransformationSequence=[item(RescaleIntercept=-1024 - n, RescaleSlope=1)],
        )
        for n, corner in enumerate(corners)
    ]
    return image(
        uid.EnhancedCTImageStorage,
        pixels,
        SharedFunctionalGroupsSequence=shared_groups(orientation),
        PerFrameFunctionalGroupsSequence=frames,
    )


def segmentation(balls, corners, orientation=AXIAL, kind="BINARY", shape=(41, 31)):
    """A DICOM SEG that leaves out empty frames and shuffles the rest. balls: (name, LPS centre, radius) of each."""
    frames = []
    for number, (_, centre, radius_mm) in enumerate(balls, 1):
        for corner in corners:
            inside = ball(corner, orientation, centre, radius_mm, shape=shape)
            group = item(
                PlanePositionSequence=[item(ImagePositionPatient=text(corner))],
                SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
            )
            if (inside > 0.5).any():
                frames.append((inside, group))
    frames = [frames[n] for n in np.random.default_rng(0).permutation(len(frames))]
    pixels = np.array([inside for inside, _ in frames])
    return image(
        uid.SegmentationStorage,
        pixels > 0.5 if kind == "BINARY" else (pixels * 200).round().astype(np.uint8),
        Modality="SEG",
        SpecificCharacterSet="ISO_IR 192",
        SegmentationType=kind,
        MaximumFractionalValue=200,
        SegmentSequence=[item(SegmentNumber=n, SegmentLabel=name) for n, (name, _, _) in enumerate(balls, 1)],
        SharedFunctionalGroupsSequence=shared_groups(orientation, SliceThickness=1),
        PerFrameFunctionalGroupsSequence=[group for _, group in frames],
    )
