"""Calibration through the commands, from simulated and from real recordings."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from sonostream import SonostreamError, read_config
from sonostream.engine.arrays import transform_points
from sonostream.engine.calibration.pivot import tip_frame
from sonostream.simulators.bone.phantom import rigid
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.lab.bench import PHANTOM, CalibrationBench
from sonostream.simulators.lab.equipment import Equipment
from sonostream.simulators.lab.files import write_recording
from sonostream.stream.formats.configurations.plus_phantom import has_phantom, phantom_content, read_phantom

CORNERS = np.array([(0, 0, 0), (419, 0, 0), (0, 359, 0), (419, 359, 0)], float)


def words(numbers):
    return " ".join(map(str, np.ravel(numbers)))


def write_phantom(path, transforms=None):
    definitions = "".join(
        f'<Transform From="{start}" To="{end}" Matrix="{words(matrix)}"/>'
        for (start, end), matrix in (transforms or {}).items()
    )
    patterns = ""
    for pattern in PHANTOM.patterns:
        wires = (f'<Wire EndPointFront="{words(front)}" EndPointBack="{words(back)}"/>' for front, back in pattern.ends)
        patterns += f'<Pattern Type="NWire">{"".join(wires)}</Pattern>'
    landmarks = "".join(f'<Landmark Position="{words(point)}"/>' for point in PHANTOM.landmarks)
    path.write_text(
        f"<PlusConfiguration><!-- Zoë's bench --><CoordinateDefinitions>{definitions}</CoordinateDefinitions>"
        f"<PhantomDefinition><Geometry>{patterns}<Landmarks>{landmarks}</Landmarks></Geometry></PhantomDefinition>"
        "</PlusConfiguration>",
        encoding="utf-8",
    )


def assert_places_the_image(rows, bench):
    assert transform_points(np.array(rows), CORNERS) == pytest.approx(
        transform_points(bench.equipment.image_to_probe, CORNERS), abs=0.4
    )


def test_a_bare_probe_is_calibrated_in_three_steps(command, tmp_path):
    bench = CalibrationBench(Equipment(seed=4, noise_mm=0.08))
    write_phantom(tmp_path / "bench.xml")
    write_recording(tmp_path / "pivot.mha", bench.pivoting())
    write_recording(tmp_path / "touches.mha", bench.touching())
    write_recording(tmp_path / "wires.mha", bench.scanning(60))
    assert "Run calibrate-pivot first" in command(
        "calibrate-phantom", "touches.mha", "--config", "bench.xml", fails=True
    )
    assert "from Phantom to Probe" in command("calibrate-probe", "wires.mha", "--config", "bench.xml", fails=True)

    command("calibrate-pivot", "pivot.mha", "--config", "bench.xml", "-o", "stylus.xml")
    command("calibrate-phantom", "touches.mha", "--config", "stylus.xml", "-o", "phantom.xml")
    result = json.loads(
        command("calibrate-probe", "wires.mha", "--config", "phantom.xml", "-o", "probe.toml", "--json")
    )

    config = read_config(tmp_path / "probe.toml")
    assert_places_the_image(config.transforms["ImageToProbe"], bench)
    assert np.allclose(result["image_to_probe"], config.transforms["ImageToProbe"])
    assert config.calibration_error_mm == pytest.approx(result["error_mm"] / 1.6, abs=0.001)
    assert "<!-- Zoë's bench -->" in (tmp_path / "phantom.xml").read_text(encoding="utf-8")
    assert Image.open(tmp_path / "probe.errors.png").size == (1000, 480)


def test_a_new_calibration_replaces_an_old_chain_and_depths_add_up(command, tmp_path):
    bench = CalibrationBench(Equipment(seed=5, noise_mm=0.08))
    phantom = {("Phantom", "Reference"): bench.phantom_to_reference}
    old_chain = {("Image", "Transducer"): np.diag([0.3, 0.3, 0.3, 1]), ("Transducer", "Probe"): np.eye(4)}
    write_phantom(tmp_path / "new.xml", phantom)
    write_phantom(tmp_path / "old.xml", phantom | old_chain)
    write_recording(tmp_path / "wires.mha", bench.scanning(40))
    probe = ("calibrate-probe", "wires.mha", "--config")

    command(*probe, "old.xml", "-o", "copy.xml")
    transforms = read_config(tmp_path / "copy.xml").transforms
    assert set(transforms) == {"PhantomToReference", "TransducerToProbe", "ImageToProbe"}
    assert_places_the_image(transforms["ImageToProbe"], bench)

    command(*probe, "new.xml", "-o", "probe.toml", "--depth-mm", 40)
    command(*probe, "new.xml", "-o", "probe.toml", "--depth-mm", 60, "--add-to", "probe.toml")
    assert [depth.depth_mm for depth in read_config(tmp_path / "probe.toml").depths] == [40, 60]
    assert "Give --depth-mm" in command(*probe, "new.xml", "-o", "probe.toml", "--add-to", "probe.toml", fails=True)
    before = (tmp_path / "old.xml").read_bytes()
    assert "input" in command(*probe, "old.xml", "-o", "old.xml", fails=True)
    assert (tmp_path / "old.xml").read_bytes() == before


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 0, 1, 2)], ids=["xyzw", "wxyz"])
def test_a_table_without_a_header_is_read_in_the_order_that_swivels(command, tmp_path, order):
    bench = CalibrationBench(Equipment(seed=6, noise_mm=0.08))
    poses = np.array([pose.transforms["StylusToTracker"] for pose in bench.pivoting()])
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat()[:, order]
    np.savetxt(tmp_path / "poses.txt", np.hstack([poses[:, :3, 3], quaternions]))
    assert json.loads(command("calibrate-pivot", "poses.txt", "--json"))["tip_mm"] == pytest.approx(
        bench.equipment.tip_mm, abs=0.3
    )


def write_table(path, poses, tools):
    """tools: the name in the table of each transform."""
    header = [
        "time",
        *(f"{tool}_{axis}" for tool in tools.values() for axis in ("x", "y", "z", "qx", "qy", "qz", "qw")),
    ]
    rows = []
    for pose in poses:
        matrices = [pose.transforms[name] for name in tools]
        numbers = [(*matrix[:3, 3], *Rotation.from_matrix(matrix[:3, :3]).as_quat()) for matrix in matrices]
        rows.append([pose.time_s, *np.ravel(numbers)])
    np.savetxt(path, rows, delimiter=",", header=",".join(header), comments="")


def test_a_table_gives_the_stylus_and_not_the_probe(command, tmp_path):
    bench = CalibrationBench(Equipment(seed=6))
    poses = [
        replace(pose, transforms=pose.transforms | {"Probe": rigid((9, 0, 0), (9, 9, 900))})
        for pose in bench.pivoting()
    ]
    tools = {"Probe": "probe", "StylusToTracker": "stylus", "ReferenceToTracker": "reference"}
    write_table(tmp_path / "poses.csv", poses, tools)
    (tmp_path / "images").mkdir()
    for source in (["poses.csv"], ["images", "--poses", "poses.csv"]):
        tip_mm = json.loads(command("calibrate-pivot", *source, "--json"))["tip_mm"]
        assert tip_mm == pytest.approx(bench.equipment.tip_mm, abs=0.3)
    assert "Needle does not name one of its tools" in command(
        "calibrate-pivot", "poses.csv", "--tool", "Needle", fails=True
    )


def test_touches_in_a_table_need_their_reference_marker(command, tmp_path):
    bench = CalibrationBench(Equipment(seed=6))
    poses = list(bench.touching())
    write_phantom(tmp_path / "bench.xml", {("StylusTip", "Stylus"): tip_frame(bench.equipment.tip_mm)})
    write_table(tmp_path / "both.csv", poses, {"StylusToTracker": "stylus", "ReferenceToTracker": "reference"})
    write_table(tmp_path / "alone.csv", poses, {"StylusToTracker": "stylus"})
    found = json.loads(command("calibrate-phantom", "both.csv", "--config", "bench.xml", "--json"))
    assert found["phantom_to_reference"] == pytest.approx(bench.phantom_to_reference, abs=0.2)
    assert "no reference marker" in command("calibrate-phantom", "alone.csv", "--config", "bench.xml", fails=True)
    command("calibrate-phantom", "alone.csv", "--config", "bench.xml", "--reference-tool", "none")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("calibrate-pivot pivot.mha --units m", "is no table"),
        ("calibrate-pivot pivot.mha --headless", "given no recording"),
        ("calibrate-probe pivot.mha --lag 0.1", "Give --poses"),
        ("calibrate-probe --lag 0.1", "are for a recording"),
        ("simulate pivot -o other.mha --weeks 20", "--weeks is not for pivot"),
        ("simulate pivot -o other.mha --speed 2", "-o writes a file instead"),
        ("simulate screw -o other.mha --name T9", "no screw T9"),
    ],
)
def test_no_option_is_ignored(command, words, cause):
    command("simulate", "pivot", "-o", "pivot.mha", "--frames", 30)
    assert cause in command(*words.split(), fails=True)


def test_the_servers_recording_of_a_stylus_alone_gives_its_tip(command, serving, tmp_path):
    with serving(record=True) as server:
        command("simulate", "pivot", "--server", server.address, "--speed", "max")
    (recording,) = tmp_path.rglob("*.mcap")
    tip_mm = json.loads(command("calibrate-pivot", recording, "--json"))["tip_mm"]
    assert tip_mm == pytest.approx(Equipment().tip_mm, abs=0.3)


def test_with_no_phantom_the_stylus_calibrates_the_probe(command, tmp_path):
    equipment = Equipment(seed=2, probe=SimulatedProbe.linear(50, 43, (180, 210)))
    write_recording(tmp_path / "pivot.mha", CalibrationBench(equipment).pivoting())
    write_recording(tmp_path / "tip.mha", CalibrationBench(equipment).showing_the_tip(160))
    assert "from StylusTip to Probe" in command("calibrate-probe", "tip.mha", fails=True)
    command("calibrate-pivot", "pivot.mha", "-o", "lab.toml")
    command("calibrate-probe", "tip.mha", "--config", "lab.toml", "-o", "lab.toml")
    difference = read_config(tmp_path / "lab.toml").transforms["ImageToProbe"] - equipment.image_to_probe
    assert np.linalg.norm(transform_points(difference, CORNERS / 2), axis=1).max() < 0.8


@pytest.mark.parser
@given(start=st.integers(0, 1500), length=st.integers(0, 30), text=st.text(' "<>/=.-0123456789enaif', max_size=8))
def test_a_damaged_phantom_is_read_or_refused(tmp_path, start, length, text):
    whole = phantom_content(PHANTOM).decode()
    (tmp_path / "phantom.xml").write_text(whole[:start] + text + whole[start + length :])
    with suppress(SonostreamError):
        phantom = read_phantom(tmp_path / "phantom.xml")
        assert np.isfinite(phantom.landmarks).all()
        assert all(np.isfinite(pattern.crossing(np.array([0.5]))).all() for pattern in phantom.patterns)


@pytest.mark.parametrize(("name", "within_mm"), [("pivot.txt", 0.01), ("pivot-outliers.txt", 0.4)])
def test_a_real_stylus_has_its_published_tip(command, data, name, within_mm):
    tip_mm = json.loads(command("calibrate-pivot", data / "calibration" / name, "--json"))["tip_mm"]
    assert np.linalg.norm(np.subtract(tip_mm, (-17.780, 1.111, -156.865))) < within_mm


def test_a_real_phantom_lies_where_plus_found_it(command, data):
    known = data / "calibration/landmarks-plus-result.xml"
    result = json.loads(
        command("calibrate-phantom", data / "calibration/landmarks.igs.mha", "--config", known, "--json")
    )
    difference = np.subtract(result["phantom_to_reference"], read_config(known).transforms["PhantomToReference"])
    corners = np.array([(104.3, 5, 20, 1), (104.3, 45, 0, 1), (-34.3, -5, 20, 1), (-34.3, 45, 0, 1)])
    assert np.linalg.norm(corners @ difference.T, axis=1).max() < 1
    assert result["error_mm"] < 0.25


def test_a_real_probe_has_the_calibration_that_plus_found(command, data):
    folder = Path(data, "calibration")
    sweeps = (folder / "nwire.igs.mha", "--validate", folder / "nwire-validation.igs.mha")
    result = json.loads(command("calibrate-probe", *sweeps, "--config", folder / "nwire.xml", "--json"))
    known = ElementTree.parse(folder / "nwire-plus-result.xml").find(".//Transform").get("Matrix")
    difference = np.subtract(result["image_to_probe"], np.array(known.split(), float).reshape(4, 4))
    assert np.linalg.norm(transform_points(difference, CORNERS * 1.7), axis=1).max() < 0.4
    assert result["error_mm"] < 0.58 and result["used"] == 190


def test_a_phantom_that_is_commented_out_is_none(tmp_path):
    path = tmp_path / "bench.xml"
    path.write_text("<PlusConfiguration><!-- <PhantomDefinition/> --></PlusConfiguration>")
    assert not has_phantom(path)


def test_the_frames_keep_the_names_that_a_plus_file_gives_them(command, tmp_path):
    names = {
        "StylusToTracker": "PointerToTracker",
        "ProbeToTracker": "L14ToTracker",
        "ReferenceToTracker": "TankToTracker",
    }

    def renamed(events):
        for event in events:
            yield replace(event, transforms={names[name]: pose for name, pose in event.transforms.items()}, statuses={})

    bench = CalibrationBench(Equipment(seed=4, noise_mm=0.08))
    write_recording(tmp_path / "pivot.mha", renamed(list(bench.pivoting())[::4]))
    write_recording(tmp_path / "touches.mha", renamed(list(bench.touching())[::3]))
    write_recording(tmp_path / "wires.mha", renamed(bench.scanning(24)))
    elements = """
        <VolumeReconstruction ReferenceCoordinateFrame="Tracker"/>
        <vtkPivotCalibrationAlgo ObjectMarkerCoordinateFrame="Pointer" ObjectPivotPointCoordinateFrame="Point"/>
        <vtkPlusPhantomLandmarkRegistrationAlgo
            PhantomCoordinateFrame="Wires" ReferenceCoordinateFrame="Tank" StylusTipCoordinateFrame="Point"/>
        <vtkPlusProbeCalibrationAlgo
            ImageCoordinateFrame="US" ProbeCoordinateFrame="L14" PhantomCoordinateFrame="Wires"/>
    """
    content = phantom_content(PHANTOM).replace(b"<PhantomDefinition>", elements.encode() + b"<PhantomDefinition>")
    (tmp_path / "bench.xml").write_bytes(content)

    command("calibrate-pivot", "pivot.mha", "--config", "bench.xml", "-o", "stylus.xml")
    command("calibrate-phantom", "touches.mha", "--config", "stylus.xml", "-o", "phantom.xml")
    command("calibrate-probe", "wires.mha", "--config", "phantom.xml", "-o", "probe.toml")

    config = read_config(tmp_path / "probe.toml")
    assert set(config.transforms) == {"PointToPointer", "WiresToTank", "USToL14"}
    assert config.image_frame == "US"
    assert_places_the_image(config.transforms["USToL14"], bench)
