"""Saves what a lab would have on its disk, and apart from it the truth that no lab has."""

import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import nrrd
import numpy as np

from sonostream.engine.events import Frame, Pose
from sonostream.engine.volume.dense import Volume
from sonostream.simulators.lab.bench import CalibrationBench
from sonostream.simulators.lab.patient import SimulatedPatient
from sonostream.stream.formats.configurations.config_file import toml_content
from sonostream.stream.formats.configurations.plus_phantom import phantom_content
from sonostream.stream.formats.files.outputs import make_folder, write_files
from sonostream.stream.formats.geometry.markups import Markup, nodes_content
from sonostream.stream.formats.sequences.writer import SequenceWriter
from sonostream.stream.formats.volumes.images import write_volume

_NO_IMAGE = np.zeros((16, 16), np.uint8)


def write_lab(folder: Path, bench: CalibrationBench, patient: SimulatedPatient) -> list[Path]:
    """Save the phantom's definition, the patient's CT, labels, plan and landmarks, and the truth. Returns the paths."""
    contents = {
        folder / "phantom.xml": phantom_content(bench.phantom),
        folder / "bones.seg.nrrd": _segmentation(patient.labels, list(patient.bones)),
        folder / "plan.mrk.json": nodes_content(_plan(patient)),
        folder / "landmarks.mrk.json": nodes_content([_landmarks(patient)]),
        folder / "truth" / "calibration.toml": toml_content(patient.equipment.config),
        folder / "truth" / "poses.json": _true_poses(bench, patient),
    }
    make_folder(folder / "truth")
    write_volume(folder / "ct.nrrd", patient.ct)
    write_files(contents)
    return [folder / "ct.nrrd", *contents]


def write_recording(path: Path, events: Iterable[Frame | Pose]) -> None:
    """Save events as a PLUS sequence. Poses get an image that is marked invalid, as a tracker's file has."""
    with SequenceWriter(path) as writer:
        for event in events:
            if isinstance(event, Frame):
                writer.write(event)
            else:
                writer.write(Frame(_NO_IMAGE, event.transforms, event.time_s, image_valid=False))


def _plan(patient: SimulatedPatient) -> list[Markup]:
    return [
        Markup(
            kind="Line",
            name=name,
            key=None,
            points=np.array([screw.entry_mm, screw.target_mm]),
            labels=["entry", "target"],
            normal=None,
        )
        for name, screw in patient.screws.items()
    ]


def _landmarks(patient: SimulatedPatient) -> Markup:
    points = np.array([landmark.point_mm for landmark in patient.landmarks.values()])
    labels = list(patient.landmarks)
    return Markup(kind="Fiducial", name="landmarks", key=None, points=points, labels=labels, normal=None)


def _segmentation(labels: Volume, names: Sequence[str]) -> bytes:
    """A label map as 3D Slicer's .seg.nrrd. The labels count from 1."""
    header: dict[str, object] = {
        "space": "right-anterior-superior",
        "space directions": labels.voxel_to_reference[:3, :3].T,
        "space origin": labels.voxel_to_reference[:3, 3],
        "kinds": ["domain"] * 3,
    }
    for number, name in enumerate(names):
        fields = {"ID": name, "Name": name, "LabelValue": number + 1, "Layer": 0}
        header |= {f"Segment{number}_{key}": value for key, value in fields.items()}
    content = io.BytesIO()
    nrrd.write(content, labels.voxels, header, compression_level=1, index_order="C")
    return content.getvalue()


def _true_poses(bench: CalibrationBench, patient: SimulatedPatient) -> bytes:
    truth = {
        "tip_mm": patient.equipment.tip_mm.tolist(),
        "phantom_to_reference": bench.phantom_to_reference.tolist(),
        "ct_to_reference": {name: matrix.tolist() for name, matrix in patient.ct_to_reference.items()},
    }
    return json.dumps(truth, indent=1).encode()
