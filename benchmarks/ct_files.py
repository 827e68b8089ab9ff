"""The memory and time to read a large CT in each format, and to refuse files that declare more than they hold.

Run `python benchmarks/ct_files.py [SLICES]`. The CT is simulated, 512 x 512 x 900 by default: two long bones in noisy
soft tissue. Each figure is a fresh process's, start-up included.
"""

import gzip
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
from pydicom import Dataset, uid

from sonostream import Volume, write_volume

SIDE = 512
VOXEL_MM = 0.7
MEASURE = """
import re, resource, sys
import sonostream
try:
    getattr(sonostream, sys.argv[1])(sys.argv[2])
    outcome = "read"
except sonostream.SonostreamError:
    outcome = "refused"
usage = resource.getrusage(resource.RUSAGE_SELF)
peak_kb = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(f"{outcome:8}{int(peak_kb) / 1000:6.0f} MB{usage.ru_utime + usage.ru_stime:7.2f} s of CPU", end="")
"""


def simulated_ct(slices: int) -> tuple[Volume, Volume]:
    """The CT and its label map."""
    y, x = (np.indices((SIDE, SIDE)) - SIDE / 2) * VOXEL_MM
    body = np.hypot(x / 170, y / 110) < 1
    labels = (np.hypot(x - 90, y) < 16) + 2 * (np.hypot(x + 90, y) < 16)
    plane = np.where(labels > 0, 1200, np.where(body, 40, -1000))
    rng = np.random.default_rng(0)
    voxels = np.empty((slices, SIDE, SIDE), np.int16)
    for index in range(slices):
        voxels[index] = plane + rng.integers(-20, 20, plane.shape)
    matrix = np.diag([-VOXEL_MM, -VOXEL_MM, VOXEL_MM, 1])
    return Volume(voxels, matrix), Volume(np.broadcast_to(labels.astype(np.uint8), voxels.shape), matrix)


def write_dicom(folder: Path, ct: Volume) -> None:
    """A classic series, from which one slice is missing."""
    folder.mkdir()
    for index, plane in enumerate(ct.voxels):
        if index == 10:
            continue
        dataset = Dataset()
        dataset.SOPClassUID = uid.CTImageStorage
        dataset.SeriesInstanceUID = "1.2.3"
        dataset.ImagePositionPatient = [0, 0, round(index * VOXEL_MM, 3)]
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.PixelSpacing = [VOXEL_MM, VOXEL_MM]
        dataset.RescaleIntercept = -1024
        dataset.RescaleSlope = 1
        dataset.set_pixel_data((plane + 1024).astype(np.uint16), "MONOCHROME2", 12)
        dataset.save_as(folder / f"{index}.dcm", enforce_file_format=True)


def write_files(folder: Path, slices: int) -> None:
    ct, labels = simulated_ct(slices)
    write_dicom(folder / "dicom", ct)
    write_volume(folder / "labels.nii.gz", labels)
    for name in ("ct.nii", "ct.nii.gz", "ct.nrrd", "ct.mha"):
        write_volume(folder / name, ct)
        content = (folder / name).read_bytes()
        (folder / f"half-{name}").write_bytes(content[: len(content) // 2])
    header = nibabel.Nifti1Header()
    header.set_data_shape((999, 999, 999))
    (folder / "999.nii").write_bytes(header.binaryblock + bytes(132))
    (folder / "999.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(132)))


def measure(function: str, path: Path) -> None:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", MEASURE, function, path], capture_output=True, text=True, check=True)
    print(f"{function:12}{path.name:16}{done.stdout}{time.perf_counter() - start:7.2f} s", flush=True)


def main() -> None:
    slices = int(sys.argv[1]) if len(sys.argv) > 1 else 900
    print(f"The voxels take {2 * slices * SIDE**2 / 1e6:.0f} MB.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, slices)
        for path in sorted(folder.iterdir()):
            measure("read_volume", path)
        for path in (folder / "dicom", folder / "labels.nii.gz"):
            measure("read_ct", path)


if __name__ == "__main__":
    main()
