"""How long `reconstruct` takes, and how much memory, to refuse a sweep that declares far more than it holds.

A child starts with this process's memory counted as its own, so the smallest figures are upper bounds.
"""

import os
import struct
import subprocess
import sys
import time
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import imagecodecs
import numpy as np
from pydicom import encaps, uid

from exports import cine, write_pictures, write_video

IMAGES = np.random.default_rng(0).integers(0, 255, (4, 64, 64), np.uint8)
MANY = 9_000_000


def sequences(home):
    def meta(size, compressed=False):
        header = f"NDims = 3\nDimSize = {size}\nCompressedData = {compressed}\nElementType = MET_UCHAR\n"
        pixels = zlib.compress(IMAGES) if compressed else IMAGES.tobytes()
        return f"{header}ElementDataFile = LOCAL\n".encode() + pixels

    def nrrd(sizes, kinds):
        return f"NRRD0004\ntype: uint16\nsizes: {sizes}\nkinds: {kinds}\nencoding: raw\n\n".encode() + IMAGES.tobytes()

    contents = {
        "many-frames.mha": meta(f"64 64 {MANY}"),
        "many-compressed-frames.mha": meta(f"64 64 {MANY}", compressed=True),
        "many-poses.mha": meta(f"0 0 {MANY}"),
        "large-frames.nrrd": nrrd("4 4096 4096 99", "vector domain domain list"),
        "interleaved.seq.nrrd": nrrd("99 4096 4096 1", "list domain domain domain"),
    }
    for name, content in contents.items():
        (home / name).write_bytes(content)
        yield home / name


def cines(home):
    huge_jpeg = bytearray(imagecodecs.jpeg8_encode(IMAGES[0]))
    size_at = huge_jpeg.index(b"\xff\xc0") + 5
    huge_jpeg[size_at : size_at + 4] = struct.pack(">HH", 12_000, 12_000)
    cases = {
        "many-frames.dcm": (None, {"NumberOfFrames": MANY}),
        "large-frames.dcm": (None, {"Rows": 4096, "Columns": 4096}),
        "many-jpegs.dcm": (imagecodecs.jpeg8_encode(IMAGES[0]), {"NumberOfFrames": MANY}),
        "large-jpegs.dcm": (huge_jpeg, {}),
    }
    for name, (jpeg, fields) in cases.items():
        dataset = cine(IMAGES)
        if jpeg is not None:
            dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
            dataset.PixelData = encaps.encapsulate([bytes(jpeg)] * len(IMAGES))
            dataset["PixelData"].is_undefined_length = True
        dataset.update(fields)
        dataset.save_as(home / name, enforce_file_format=True)
        yield home / name


def patched(path, mark, offset, replacement):
    content = bytearray(path.read_bytes())
    start = content.index(mark) + offset
    content[start : start + len(replacement)] = replacement
    path.write_bytes(content)
    return path


def videos_and_pictures(home):
    avi = write_video(home / "many-frames.avi", IMAGES, "ffv1", "gray")
    yield patched(avi, b"strh", 40, struct.pack("<I", MANY))
    avi = write_video(home / "large-frames.avi", IMAGES, "ffv1", "gray")
    yield patched(avi, b"strf", 12, struct.pack("<II", 16_000, 16_000))
    yield patched(write_video(home / "many-frames.mp4", IMAGES), b"stsz", 12, struct.pack(">I", 200_000_000))
    for side in (4000, 9000):
        png = write_pictures(home, IMAGES[:1], f"side-{side}.png") / f"side-{side}.png"
        patched(png, b"IHDR", 4, struct.pack(">II", side, side))
        yield patched(png, b"IHDR", 17, struct.pack(">I", zlib.crc32(png.read_bytes()[12:29])))
    jpeg = write_pictures(home, IMAGES[:1], "side-4000.jpg") / "side-4000.jpg"
    yield patched(jpeg, b"\xff\xc0", 5, struct.pack(">HH", 4000, 4000))
    bitmap = write_pictures(home, IMAGES[:1], "side-4000.bmp") / "side-4000.bmp"
    yield patched(bitmap, b"BM", 18, struct.pack("<II", 4000, 4000))


def main(home):
    print("| File | Seconds | CPU seconds | Peak MB | Message |\n|---|---|---|---|---|")
    for path in (*sequences(home), *cines(home), *videos_and_pictures(home)):
        start_s = time.perf_counter()
        command = [sys.executable, "-m", "sonostream", "reconstruct", path.name, "-o", "out.nrrd"]
        with subprocess.Popen(command, cwd=home, stderr=subprocess.PIPE, encoding="utf-8") as process:
            message = process.stderr.read().strip().splitlines()[-1]
            usage = os.wait4(process.pid, 0)[2]
        wall_s = time.perf_counter() - start_s
        cpu_s = usage.ru_utime + usage.ru_stime
        print(f"| {path.name} | {wall_s:.2f} | {cpu_s:.2f} | {usage.ru_maxrss / 1024:.0f} | {message} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
