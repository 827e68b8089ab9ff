"""The subjects of `simulate` that share one lab: its files, its calibrations and its patient."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from sonostream.clients import descriptions
from sonostream.clients.cli import terminal
from sonostream.engine.errors import SonostreamError
from sonostream.engine.events import Frame, Pose
from sonostream.simulators.lab.bench import CalibrationBench
from sonostream.simulators.lab.equipment import Equipment
from sonostream.simulators.lab.files import write_lab, write_recording
from sonostream.simulators.lab.patient import USUAL_LANDMARK, USUAL_SCREW, SimulatedPatient
from sonostream.simulators.replay import paced
from sonostream.stream.formats.configurations.config_file import read_config
from sonostream.stream.sender import Sender

_USUAL_FRAMES = 300
_PATIENCE_S = 30.0


def save_lab(equipment: Equipment, folder: Path | None) -> None:
    """Write the lab's files, and name them."""
    if folder is None:
        raise SonostreamError("The lab's files need a folder. Give -o DIR.")
    written = write_lab(folder, CalibrationBench(equipment), SimulatedPatient(equipment))
    print("Saved", ", ".join(map(str, written)))


def movement(
    subject: str, equipment: Equipment, frames: int | None, name: str | None, hold_s: float
) -> Iterator[Frame | Pose]:
    """What the tracker and the scanner report of one subject."""
    count = frames or _USUAL_FRAMES
    match subject:
        case "pivot":
            return CalibrationBench(equipment).pivoting(count)
        case "touches":
            return CalibrationBench(equipment).touching()
        case "wires":
            return CalibrationBench(equipment).scanning(count)
        case "tip":
            return CalibrationBench(equipment).showing_the_tip(count)
        case "spine":
            return SimulatedPatient(equipment).sweeping(count)
        case "landmark":
            return SimulatedPatient(equipment).touching(name or USUAL_LANDMARK, hold_s)
        case _:
            return SimulatedPatient(equipment).drilling(name or USUAL_SCREW, hold_s)


def save(events: Iterable[Frame | Pose], path: Path) -> None:
    """Write events as a PLUS sequence."""
    write_recording(path, terminal.tracked(events, "Simulating", None))
    print(f"Saved {path}")


def send(
    events: Iterable[Frame | Pose], config: Path | None, server: str | None, probe: str, speed: float | None
) -> None:
    """Send events to a server, and print what became of any frames. Before a calibration, all of them are skipped."""
    with Sender(read_config(config) if config else None, server, probe, "replay", _PATIENCE_S) as sender:
        for event in terminal.tracked(paced(events, speed, poses_too=True), "Sending", None):
            sender.send(event)
    if sender.fates:
        print(descriptions.fates(sender.fates.pop("compounded", 0), sender.fates, sender.problems))
