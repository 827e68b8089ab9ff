"""The monitor's drawing rate, lag, processor share and memory, and what monitors cost the server.

The case is the simulated spine, in a CT of 512 x 512 x 600 voxels, on a feed at 60 Hz.

Usage: monitor.py [SECONDS], for each of six runs. Run it on Linux with nothing else running, and with a display of
at least 1920 x 1080: `xvfb-run -s "-screen 0 1920x1080x24 -noreset"`.
"""

import itertools
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np

from sonostream import Control, Sender

from timing import COMMAND, heading, memory_mb, row, serving

CT_SHAPE = (600, 512, 512)
CT_VOXEL_MM = 0.5
SIZES = ("1366x768", "1920x1080")
SCREW = "L4 left"


def watch(address, title, page, size, seconds, launched_at):
    """Open a monitor in this process, and report on the different frames and poses that it draws."""
    from sonostream.clients.monitor import launch

    drawn = []
    lags_ms = {}  # By the frame's number.
    began = {}

    def tick(window):
        state = window.state
        now = time.time()
        began.setdefault("opened", now)
        if not any(bone.picture for bone in state.bones.values()):
            return
        began.setdefault("at", now)
        began.setdefault("cpu", time.process_time())
        shown = (state.update and state.update.seq, *(tool.tip_mm for tool in state.tools.values()))
        if shown not in drawn[-1:]:
            drawn.append(shown)
        if state.live:
            lags_ms.setdefault(state.update.seq, 1000 * (now - state.update.time_s))
        elapsed_s = now - began["at"]
        if elapsed_s > float(seconds) and window.isVisible():
            cpu_s = time.process_time() - began["cpu"]
            row(
                title,
                size,
                window.banner.notice.text,
                began["opened"] - float(launched_at),
                len(drawn) / elapsed_s,
                1000 * cpu_s / len(drawn),
                cpu_s / elapsed_s,
                float(np.median(list(lags_ms.values()))) if lags_ms else "",
                memory_mb(os.getpid(), "VmHWM"),
            )
            window.close()
            assert not [name for name in sys.modules if "numba" in name or "OpenGL" in name]

    launch.show(address, None, tick, launch.WindowLayout(page, tuple(map(int, size.split("x")))))


def large_ct(small):
    """The same CT in the middle of a full-size one, whose soft tissue is noise."""
    from scipy.ndimage import zoom

    from sonostream import Volume

    bone = zoom(small.voxels, small.spacing_mm[::-1] / CT_VOXEL_MM, order=1, grid_mode=True, mode="nearest")
    voxels = np.random.default_rng(0).integers(0, 80, CT_SHAPE, np.int16)
    corner = np.subtract(CT_SHAPE, bone.shape) // 2
    voxels[tuple(map(slice, corner, corner + bone.shape))] = bone
    voxel_to_ct = np.diag([CT_VOXEL_MM, CT_VOXEL_MM, CT_VOXEL_MM, 1])
    voxel_to_ct[:3, 3] = small.voxel_to_reference[:3, 3] - small.spacing_mm / 2 - (corner[::-1] - 0.5) * CT_VOXEL_MM
    return Volume(voxels, voxel_to_ct)


def prepare(patient, frames, sender, control):
    """Sweep the spine, register each level, and load the CT's picture and the plan."""
    from sonostream.engine.navigation.figures import Screw
    from sonostream.engine.registration.surfaces import Surface, from_mesh

    for frame in frames:
        sender.send(replace(frame, time_s=time.time()))
        sender.flush()
        time.sleep(1 / 60)
    control.load_ct(Surface.of_bones({name: from_mesh(mesh) for name, mesh in patient.bones.items()}), each_bone=True)
    control.load_ct_image(large_ct(patient.ct))
    _, entry_mm, target_mm = patient.screws[SCREW]
    control.load_plan([Screw(SCREW, tuple(entry_mm.tolist()), tuple(target_mm.tolist()))])
    while not all(live.result for live in control.status().registrations.values()):
        time.sleep(0.5)


def back_and_forth(events):
    """The events forwards and backwards for ever, from the last."""
    return itertools.cycle(events[-2:0:-1] + events)


def feed(sender, events, control, going):
    """Send at 60 Hz while `going()`. Returns the server's median latency."""
    latencies = []
    start = time.monotonic()
    for n, event in enumerate(events):
        sender.send(replace(event, time_s=time.time()))
        if n % 30 == 29:
            latencies.append(control.status().details["live"].latency_ms)
            if not going():
                return np.median(latencies)
        time.sleep(max(start + (n + 1) / 60 - time.monotonic(), 0))


def lasting(seconds):
    """A function that is true for this long."""
    end = time.monotonic() + seconds
    return lambda: time.monotonic() < end


def time_monitors(address, sender, control, sweep, drilling, seconds):
    """One monitor at a time, while the probe sweeps, while a tool is guided, and while both move."""
    both = (
        replace(frame, transforms=pose.transforms | frame.transforms)
        for frame, pose in zip(sweep, drilling, strict=True)
    )
    heading(
        "Work",
        "Window",
        "State",
        "Opens, s",
        "Frames a second",
        "CPU ms a frame",
        "Share of a core",
        "Lag, ms",
        "Peak MB",
    )
    for title, page, events in (
        ("Sweeping", "scan", sweep),
        ("Both", "navigate", both),
        ("Guiding", "navigate", drilling),
    ):
        for size in SIZES:
            arguments = (address, title, page, size, str(seconds), str(time.time()))
            with subprocess.Popen([sys.executable, __file__, *arguments]) as monitor:
                try:
                    feed(sender, events, control, lambda monitor=monitor: monitor.poll() is None)
                finally:
                    monitor.kill()


def time_server(address, sender, control, sweep):
    """The server's latency alone, and with five monitors of which one is frozen."""
    alone_ms = feed(sender, sweep, control, lasting(10))
    monitors = [subprocess.Popen([*COMMAND, "monitor", "--server", address]) for _ in range(5)]
    try:
        feed(sender, sweep, control, lasting(12))
        monitors[0].send_signal(signal.SIGSTOP)
        watched_ms = feed(sender, sweep, control, lasting(10))
    finally:
        for monitor in monitors:
            monitor.kill()
    print(f"Server latency: {alone_ms:.1f} ms alone, {watched_ms:.1f} ms with five monitors, one frozen")
    print("Skipped frames:", control.status().probes["live"].skipped, flush=True)


def main(seconds=60):
    from sonostream.simulators.lab.equipment import Equipment
    from sonostream.simulators.lab.patient import SimulatedPatient

    patient = SimulatedPatient(Equipment(0))
    frames = list(patient.sweeping())
    with (
        serving() as (_, address),
        Sender(patient.equipment.config, address) as sender,
        Control(address, 60) as control,
    ):
        sweep = back_and_forth(frames)
        prepare(patient, frames, sender, control)
        time_monitors(address, sender, control, sweep, back_and_forth(list(patient.drilling(SCREW, 0))), seconds)
    with serving() as (_, address), Sender(patient.equipment.config, address) as sender, Control(address) as control:
        time_server(address, sender, control, sweep)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        watch(*sys.argv[1:])
    else:
        main(*map(int, sys.argv[1:]))
