"""Navigation on the simulated patient, through a real server.

Usage: navigation.py [accuracy] [speed]. Run the second on Linux, with nothing else running.
"""

import itertools
import sys
import threading
import time
from dataclasses import replace

import numpy as np
from monitor import large_ct
from speed_server import at_60_hz, measured, subscribe

from sonostream import Control, Landmark, Screw, Sender, ToolSubscriber
from sonostream.engine.registration.poses import translation
from sonostream.engine.registration.surfaces import Surface, from_mesh
from sonostream.simulators.lab.equipment import Equipment
from sonostream.simulators.lab.patient import SimulatedPatient

from timing import heading, row, serving

SEEDS = (11, 12, 13)
SLIP_MM = 3.0
FRAMES = 600


def load(control, patient):
    control.load_ct(Surface.of_bones({name: from_mesh(mesh) for name, mesh in patient.bones.items()}), each_bone=True)
    control.load_plan(
        Screw(name, tuple(screw.entry_mm.tolist()), tuple(screw.target_mm.tolist()))
        for name, screw in patient.screws.items()
    )
    control.load_landmarks(Landmark(name, tuple(own.point_mm.tolist())) for name, own in patient.landmarks.items())


def send(sender, events):
    for event in events:
        sender.send(event)
    sender.flush()


def registered(control):
    """Wait for the registration of every frame so far. Returns whether each bone is trusted."""
    while not all(live.current for live in control.status().registrations.values()):
        time.sleep(0.1)
    return [bool(live.result and live.result.trusted) for live in control.status().registrations.values()]


def slipped(config, axis, sign):
    """The configuration, with the image 3 mm out along one of its own axes."""
    image_to_probe = np.array(config.transforms["ImageToProbe"])
    across, down = (image_to_probe[:3, :2] / np.linalg.norm(image_to_probe[:3, :2], axis=0)).T
    move = translation(sign * SLIP_MM * (across, down, np.cross(across, down))[axis])
    return type(config)(config.transforms | {"ImageToProbe": (move @ image_to_probe).tolist()})


def trial(address, patient, frames, config):
    """Whether each bone's fit is trusted, how far the tip is shown from each target it is truly on, and the checks."""
    with Control(address, 60) as control:
        control.new_case()
        with Sender(config, address, source="replay", timeout_s=60) as sender:
            send(sender, frames)
            load(control, patient)
            trusted = registered(control)
            misses_mm = []
            for name in patient.screws:
                send(sender, list(patient.drilling(name, hold_s=0.2))[-3:])
                if guidance := control.navigation().tools["Stylus"].guidance:
                    assert guidance.screw == name
                    misses_mm.append(guidance.tip_to_target_mm)
            checks = []
            for name in patient.landmarks:
                send(sender, list(patient.touching(name, hold_s=1))[-25:])
                checks.append(control.check_landmark(name).check)
    return trusted, misses_mm, checks


def accuracy():
    trials = {"Right": [], "3 mm out across the image": [], "3 mm out in depth": [], "3 mm out of the plane": []}
    with serving() as (_, address):
        for seed in SEEDS:
            patient = SimulatedPatient(Equipment(seed))
            frames = list(patient.sweeping())
            config = patient.equipment.config
            trials["Right"].append(trial(address, patient, frames, config))
            for (axis, name), sign in itertools.product(enumerate(list(trials)[1:]), (1, -1)):
                trials[name].append(trial(address, patient, frames, slipped(config, axis, sign)))
    heading("Calibration", "Fits trusted", "Tip from target: mean, worst mm", "Landmark errors mm", "Checks failed")
    for name, own in trials.items():
        trusted, misses_mm, checks = (list(itertools.chain(*column)) for column in zip(*own, strict=True))
        errors_mm = [check.error_mm for check in checks]
        row(
            name,
            f"{sum(trusted)} of {len(trusted)}",
            f"{np.mean(misses_mm):.2f}, {max(misses_mm):.2f}" if misses_mm else "no guidance",
            f"{min(errors_mm):.2f} to {max(errors_mm):.2f}",
            f"{sum(not check.passed for check in checks)} of {len(checks)}",
        )


def subscribe_to_tools(address):
    with ToolSubscriber(address) as subscriber:
        yield
        last_s = None
        while (navigation := subscriber.receive(3)) and (last_s is None or time.time() - last_s < 2):
            if navigation.time_s != last_s and navigation.tools["Stylus"].guidance:
                last_s = navigation.time_s
                yield last_s


def speed():
    patient = SimulatedPatient(Equipment(SEEDS[0]))
    frames = list(patient.sweeping())
    stylus = list(patient.drilling("L4 left", hold_s=0))
    ct = large_ct(patient.ct)
    heading("At 60 Hz, recording", "Median ms", "99th percentile ms", "Arrived", "Server's peak MB")
    with (
        serving("--record", "cases") as (server, address),
        Control(address, 60) as control,
        Sender(patient.equipment.config, address, source="replay", timeout_s=60) as sender,
    ):
        send(sender, frames)
        load(control, patient)
        registered(control)
        control.lock_registration()
        with measured("Tools, with no frames", subscribe_to_tools, address, FRAMES, server):
            send(sender, at_60_hz(stylus, FRAMES))

        both = [
            replace(frame, transforms=pose.transforms | frame.transforms)
            for frame, pose in zip(frames, itertools.cycle(stylus))
        ]
        with measured("Frames", subscribe, address, FRAMES, server):
            send(sender, at_60_hz(both, FRAMES))
        with ToolSubscriber(address), measured("Frames, with tools published", subscribe, address, FRAMES, server):
            send(sender, at_60_hz(both, FRAMES))

        def load_picture():
            with Control(address, 60) as other:
                other.load_ct_image(ct)
                other.ct_image()

        loading = threading.Thread(target=load_picture)
        with measured("Frames, while a 512 x 512 x 600 CT is loaded and fetched", subscribe, address, FRAMES, server):
            loading.start()
            send(sender, at_60_hz(both, FRAMES))
            loading.join()


if __name__ == "__main__":
    for part in sys.argv[1:] or ("accuracy", "speed"):
        {"accuracy": accuracy, "speed": speed}[part]()
