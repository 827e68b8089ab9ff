"""A frame's map and compounding on one core, through the Python API."""

import itertools
import warnings
from dataclasses import replace

import numpy as np

from sonostream import Config, Pipeline, Scan, Volume
from sonostream.engine.bone.models import load_model
from sonostream.simulators.bone.phantom import rigid

from timing import each_ms, heading, real_or_simulated, row, simulated, yardstick_ms

ROUNDS = 5
# Measured on a 2.8 GHz Xeon, where the yardstick took 5.75 ms.
PLUS_MS = {"Foroughi filter and linear compounding": 73, "its fastest settings": 16}
PLUS_YARDSTICK_MS = 5.75


def report(name, config, frames, model="default", spacing_mm=0.5):
    """Print one row of times. Returns the median, as a multiple of the yardstick's."""
    config = Config(config.transforms, spacing_mm=spacing_mm)
    loaded = load_model(model)
    each_ms(Pipeline(config, loaded).process, frames[:5])
    frame_ms = []
    blur_ms = []
    for _ in range(ROUNDS):  # Each round grows a new volume. Alternating lets both see the same machine.
        pipeline = Pipeline(config, loaded)
        frame_ms += each_ms(pipeline.process, frames)
        blur_ms += yardstick_ms()
    assert pipeline.compounded == len(frames), pipeline.problems
    yardsticks = np.median(frame_ms) / np.median(blur_ms)
    size_mb = pipeline.volume.size_bytes // 10**6
    round_means = np.reshape(frame_ms, (ROUNDS, -1)).mean(axis=1)
    spread = f"{round_means.min():.2f} to {round_means.max():.2f}"
    row(name, np.median(frame_ms), spread, np.percentile(frame_ms, 99), yardsticks, size_mb)
    return yardsticks


def straight(frames, turn_deg, count=None):
    """The same pictures, along a straight line in steps of 0.3 mm."""
    pictures = itertools.islice(itertools.cycle(frames), count or len(frames))
    turn = rigid(turn_deg, (0, 0, 0))
    return [
        replace(frame, transforms={"ProbeToReference": turn @ rigid((0, 0, 0), (0, 0, 0.3 * n))})
        for n, frame in enumerate(pictures)
    ]


def report_growth(config, frames):
    """Compare the cost of a late frame with that of an early one."""
    pipeline = Pipeline(config)
    long = straight(frames[100:140], (35, 25, 15), 10_020)
    times = []
    yardsticks = []
    for part in (long[:120], long[120:]):
        times.append(np.median(each_ms(pipeline.process, part)[-40:]))
        yardsticks.append(np.median(yardstick_ms()))
    assert pipeline.compounded == len(long), pipeline.problems
    print(
        f"\nThe 10,000th frame costs {times[1] / times[0]:.2f} times the 100th, in a volume that has grown to "
        f"{pipeline.volume.size_bytes // 10**6} MB. The yardstick changed by {yardsticks[1] / yardsticks[0]:.2f}."
    )


def report_scans():
    """Tracked volumes of 200 x 200 x 200 voxels of 0.3 mm, stacked from a simulated sweep's frames."""
    _, frames = simulated((200, 200))
    pipeline = Pipeline()
    scans = []
    for number in range(20):
        voxels = np.array([frame.pixels for frame in frames[number : number + 200]])
        pose = rigid((35, 25, 15), (0, 0, 0)) @ rigid((0, 0, 0), (0, 0, 2.0 * number)) @ np.diag([0.3, 0.3, 0.3, 1])
        scans.append(Scan(Volume(voxels, np.eye(4)), {"ImageToReference": pose}, time_s=number / 10))
    times = each_ms(pipeline.handle, scans)[3:]
    assert pipeline.compounded == len(scans), pipeline.problems
    yardsticks = np.median(times) / np.median(yardstick_ms())
    row("A 3-D probe's 200 x 200 x 200, 60 mm", np.median(times), "", max(times), yardsticks, "")


def vtk_compounding(config):
    """Reslices each frame into a fixed box around the sweep's line, and sums it in NumPy."""
    from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
    from vtkmodules.vtkCommonDataModel import vtkImageData
    from vtkmodules.vtkCommonMath import vtkMatrix4x4
    from vtkmodules.vtkImagingCore import vtkImageReslice

    total = np.zeros((200, 96, 128), np.float32)
    axes = vtkMatrix4x4()
    image = vtkImageData()
    image.SetDimensions(640, 480, 1)
    image.SetSpacing(0.1, 0.1, 2)
    image.SetOrigin(*np.array(config.transforms["ImageToProbe"])[:3, 3])
    reslice = vtkImageReslice()
    reslice.SetInputData(image)
    reslice.SetResliceAxes(axes)
    reslice.SetInterpolationModeToLinear()
    reslice.SetEnableSMP(False)
    reslice.SetNumberOfThreads(1)
    reslice.SetOutputSpacing(0.5, 0.5, 0.5)
    reslice.SetOutputOrigin(-32, 0, -2)

    def insert(frame):
        pose = frame.transforms["ProbeToReference"]
        first = int(2 * pose[2, 3]) + 2
        image.GetPointData().SetScalars(numpy_to_vtk(frame.pixels.ravel()))
        axes.DeepCopy(np.linalg.inv(pose).ravel())
        reslice.SetOutputExtent(0, 127, 0, 95, first, first + 4)
        reslice.Update()
        total[first : first + 5] += vtk_to_numpy(reslice.GetOutput().GetPointData().GetScalars()).reshape(5, 96, 128)
        assert total[first + 2].any()

    return insert


def report_peers(config, frames, ours):
    """Time other programs on the same frames. ours: Sonostream's time, in yardsticks."""
    with warnings.catch_warnings(action="ignore"):
        from phasepack import phasesymmono

    heading("Peer, at 640 x 480 and 0.5 mm", "Median ms", "Yardsticks", "Times the first row")
    unit = np.median(yardstick_ms(50))
    for name, plus_ms in PLUS_MS.items():
        ratio = plus_ms / PLUS_YARDSTICK_MS
        row(f"PLUS, {name}: converted, not run", ratio * unit, ratio, ratio / ours)
    for name, work, some in (
        ("`phasepack.phasesymmono`, the map alone", lambda frame: phasesymmono(frame.pixels), frames[:10]),
        (
            "`vtkImageReslice`, grey compounding alone, axis-aligned",
            vtk_compounding(config),
            straight(frames, (0, 0, 0)),
        ),
    ):
        median = np.median(each_ms(work, some))
        row(name, median, median / unit, median / unit / ours)


def main():
    phantom, frames = simulated()
    config = phantom.config
    heading("Map and compounding", "Median ms", "Mean ms, by round", "99th percentile ms", "Yardsticks", "Volume MB")
    real, real_frames = real_or_simulated()
    ours = report("Real, 640 x 480", real.config, real_frames)
    report("Simulated, 640 x 480, 0.1 mm pixels, 0.5 mm voxels, freehand", config, frames)
    report("The same, axis-aligned", config, straight(frames, (0, 0, 0)))
    report("The same, oblique", config, straight(frames, (35, 25, 15)))
    for spacing_mm in (1, 0.25):
        report(f"{spacing_mm} mm voxels", config, frames, spacing_mm=spacing_mm)
    for model in ("classic", "paper"):
        report(f"`--model {model}`", config, frames, model)
    for name, (other, own) in (
        ("256 x 256, 40 mm deep", simulated((256, 256))),
        ("1920 x 1080, 48 mm deep", simulated((1080, 1920))),
        ("640 x 480, curvilinear, 90 mm deep", simulated(fan=True)),
    ):
        report(name, other.config, own)
    report_scans()
    report_growth(config, frames)
    report_peers(config, frames, ours)
