"""Makes the files in this folder, from simulated data. It runs only with Sonostream 0.1.0, and needs PyTorch."""

import gzip
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import onnx
from PIL import Image

import sonostream
from sonostream import Control, Frame, Pose, Sender, Volume, read_config, read_mesh, write_volume
from sonostream.engine.bone.models import SHIPPED
from sonostream.engine.fetal.model import FetalModel, load_fetal_model
from sonostream.engine.registration.result import Registration, Weakest
from sonostream.engine.registration.surfaces import Surface
from sonostream.simulators.bone.files import write_phantom
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.simulators.fetal.scan import simulate_scan
from sonostream.stream import protocol
from sonostream.stream.formats.markups import write_markups

HERE = Path(__file__).resolve().parent
COMMAND = [sys.executable, "-m", "sonostream"]
PHANTOM = BonePhantom(probe=SimulatedProbe.linear(40, 32, (80, 100)), frames=300, seed=5)
STUDY = "/study"


def run(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def write_json(name, value):
    (HERE / name).write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def send(sender, indices):
    """Each pose goes ahead of its image, in a message of its own."""
    for index in indices:
        frame, _ = PHANTOM.frame(index)
        sender.send(Pose(frame.transforms, frame.time_s))
        sender.send(Frame(frame.pixels, {}, frame.time_s))
        sender.flush()


def record(name, killed):
    """Records a case with a CT, a reset and a pause. Returns what the server said of it at the end."""
    command = [*COMMAND, "serve", "--port", "0", "--record", name, "--case", f"Study {name}"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    address = server.stdout.readline().split()[-1]
    ct = sonostream.read_ct("sweep.truth.stl")
    step = len(ct.points) // (300 if killed else 2000)
    ct = Surface(ct.points[::step], ct.normals[::step])
    with Control(address) as control, Sender(PHANTOM.config, address, "left", "replay") as sender:
        control.load_ct(ct)
        send(sender, range(20, 26))
        run("save", f"{name}-before-reset.nrrd", "--points", f"{name}-before-reset.ply", "--server", address)
        control.reset()
        send(sender, range(26, 36))
        control.pause()
        send(sender, range(36, 39))
        control.resume()
        send(sender, range(39, 42 if killed else 70))
        run("save", f"{name}.nrrd", "--points", f"{name}.ply", "--server", address)
        status = control.status()
        time.sleep(1)
        if killed:
            server.kill()
    server.terminate()
    server.wait()
    (recording,) = Path(name).glob("*.mcap")
    (HERE / f"{name}.mcap.gz").write_bytes(gzip.compress(recording.read_bytes(), mtime=0))
    for cloud in (name, f"{name}-before-reset"):
        np.save(HERE / f"{cloud}.points.npy", read_mesh(f"{cloud}.ply").vertices[::3].astype(np.float16))
    return {"name": status.case.name, "counts": msgspec.to_builtins(status.probes["left"])}


def bone_model():
    """Fine-tunes on labels 1.6 mm below the true surface, so that its maps differ from the shipped model's."""
    with np.load("sweep.truth.npz") as truth:
        np.savez("deeper.npz", row=truth["row"] + 1.6 / truth["pixel_mm"], facing=truth["facing"])
    labelled = ("--sweep", "sweep.mha", "--labels", "deeper.npz", "--config", "sweep.toml")
    run("train", "bone", *labelled, "--steps", 200, "--simulated", 20, "-o", HERE / "bone.onnx")
    shutil.copy(SHIPPED / "bone.onnx", HERE / "shipped-bone.onnx")
    Image.fromarray(PHANTOM.frame(40)[0].pixels).save(HERE / "frame.png")
    run("bone", HERE / "frame.png", "--pixel-mm", 0.4, "--model", HERE / "bone.onnx", "-o", HERE / "frame.map.png")


def rounded(network):
    """The ONNX network with few distinct weights, so that it compresses."""
    model = onnx.load_from_string(network)
    for tensor in model.graph.initializer:
        weights = onnx.numpy_helper.to_array(tensor)
        if weights.size > 5000:
            step = weights.std() * (0.9 if weights.size > 100_000 else 0.4)
            coarse = (np.round(weights / step) + 0.0) * step
            tensor.CopyFrom(onnx.numpy_helper.from_array(coarse.astype(np.float32), tensor.name))
    return model.SerializeToString()


def fetal_model():
    """Saves two of the shipped detectors as a user's model. Returns what it finds in a small head."""
    shipped = load_fetal_model().detectors
    detectors = {
        key: replace(shipped[key], refiner_onnx=rounded(shipped[key].refiner_onnx)) for key in ("head", "cerebellum")
    }
    with (HERE / "fetal.npz").open("wb") as file:
        FetalModel(detectors, "This model is a coarse copy of one that learned from simulation.").save(file)
    scan = simulate_scan(3, 17, shape=(70, 70, 70))
    write_volume(HERE / "head.nii.gz", Volume(scan.volume.voxels // 8 * 8, scan.volume.voxel_to_reference))
    write_markups(HERE / "head.mrk.json", scan.annotation)
    query = ("detect", HERE / "head.nii.gz", "head", "cerebellum", "--model", HERE / "fetal.npz", "--weeks", 17)
    answer = json.loads(run(*query, "--out", "report", "--json"))
    shutil.copy("report/calipers.mrk.json", HERE)
    marked = {key: [box.calipers.tolist() for box in boxes] for key, boxes in scan.annotation.items()}
    return {"answer": answer, "marked_calipers_mm": marked}


def journal():
    """One batch of each kind, in one table. The folder's name is then replaced by STUDY."""
    for folder in ("a", "b"):
        Path(folder).mkdir()
        shutil.copy(HERE / "frame.png", folder)
    Path("case.mcap").write_bytes(gzip.decompress((HERE / "closed.mcap.gz").read_bytes()))
    shutil.copy(HERE / "head.nii.gz", ".")
    table = ("--csv", "results.csv")
    run("bone", "a/frame.png", "b/frame.png", "--pixel-mm", 0.4, "-o", "maps/{name}.png", *table)
    run("reconstruct", "case.mcap", "-o", "volumes", *table)
    run("register", "volumes/case.nrrd", "sweep.truth.stl", "-o", "fits", *table)
    run("detect", "head.nii.gz", "head", "--out", "reports", *table)
    with closing(sqlite3.connect("results.csv.journal", isolation_level=None)) as database:
        moved = "update jobs set input = cast(replace(input, ?1, ?2) as blob), row = replace(row, ?1, ?2)"
        database.execute(moved, (str(Path.cwd()), STUDY))
        database.execute("vacuum")
    shutil.copy("results.csv.journal", HERE)
    (HERE / "results.csv").write_bytes(Path("results.csv").read_bytes().replace(bytes(Path.cwd()), STUDY.encode()))


def configuration():
    (HERE / "probe.toml").write_text(
        """spacing_mm = 0.75
image_frame = "Picture"
reference_frame = "Patient"
tracker_error_mm = 0.3
calibration_error_mm = 0.2
lag_s = 0.04
pixel_mm = [0.1, 0.1]
clip_px = [10, 5, 600, 460]

[transforms]
PictureToProbe = [[0.1, 0, 0, -32], [0, 0.1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]

[probe]
geometry = "curvilinear"
face_px = [320, 20]
radius_mm = 40
depth_mm = 45
angles_deg = [-25, 25]
image_size_px = [640, 480]

[fan]
apex_px = [320, -380]
radius_px = [400, 850]
angles_deg = [-24, 24]
aspect = 1.0
"""
    )
    return msgspec.to_builtins(read_config(HERE / "probe.toml"))


def messages(findings):
    """One message of each type, with every field away from its default."""
    p = protocol
    matrix = [0.1, 0.0, 0.0, -32.0, 0.0, 0.1, 0.0, 2.5, 0.0, 0.0, 1.0, 7.0, 0.0, 0.0, 0.0, 1.0]
    poses, statuses = {"ProbeToTracker": matrix}, {"ProbeToTracker": "MISSING"}
    asked = {"id": 7, "probe": "left"}
    found = msgspec.convert(findings, p.Findings)
    weakest = Weakest((0.0, 0.6, 0.8), 1.5, (1.0, 0.0, 0.0), 2.5)
    rows = ((1.0, 0.0, 0.0, 4.0), (0.0, 1.0, 0.0, 5.0), (0.0, 0.0, 1.0, 6.0), (0.0, 0.0, 0.0, 1.0))
    registration = Registration(rows, False, ["Another pose fits as well."], 0.4, 0.97, weakest, 1.05, 2.0)
    volume = p.PutVolume((2, 3, 4), "uint8", matrix, **asked)
    query = p.Detect(["cerebellum"], 22.5, 3, **asked)
    details = p.Details("live", True, 0.5, 4096, {"paused": "Paused."}, "Careful.", 2.5, statuses, [1.0, 2.0, 3.0])
    status = p.Status(
        probes={"left": p.Counts(9, 5, 1, {"paused": 3})},
        details={"left": details},
        rejected_messages=2,
        case=p.CaseState("Study 7", "c1", True, "study.mcap", 1000, "The disk is full."),
        registration=p.LiveRegistration("left", registration, "Too little bone.", True, "ct1"),
        volumes=[p.HeldVolume(3, (2, 3, 4))],
        scanners=[p.Scanner("127.0.0.1:18944", "left", True, "No pose.", 1, {"IMAGE Image_Image": 9})],
        id=7,
    )
    result = p.ResultHeader(
        *("left", "s1", 4, 1.25, "paused", "Paused.", (2, 3), (0.1, 0.2), (1, 2), (0.5, 1.5), (2, 3), matrix),
        outline_px=[(0.0, 0.0), (3.0, 2.0)],
        cues=["network"],
        id=7,
    )
    config = msgspec.to_builtins(PHANTOM.config)
    requests = [
        p.Hello("s1", "left", "replay", 3, config),
        p.FrameHeader("s1", 4, (2, 3), "uint16", 1.25, poses, statuses, False),
        p.PoseHeader("s1", 5, 1.5, poses, statuses),
        p.Dropped("s1", 6, "earlier_case", "From before."),
        p.Bye("s1"),
        p.Greet(**asked),
        p.GetStatus(**asked),
        p.GetLatest("network", **asked),
        p.Do("reset", False, **asked),
        p.NewCase("Study 8", **asked),
        p.SetRecording(True, **asked),
        p.GetBricks("intensity", "e1", 2, 3, 0.25, (1.0, 2.0, 3.0), **asked),
        p.LoadCt(matrix, **asked),
        p.GetCt(**asked),
        p.PostRegistration("t", "e1", 2, registration, "", **asked),
        volume,
        p.GetVolume(3, **asked),
        query,
        p.GetJob("t", **asked),
        p.PostFindings("t", found, "", **asked),
    ]
    replies = [
        p.Welcome("server1", 18951, 8, 2, 5, "c1", id=7),
        p.Received(4, id=7),
        p.Fate(4, "paused", "Paused.", id=7),
        p.Failure("refused", "No.", id=7),
        p.Done("left", ["study-left-bone.nrrd"], id=7),
        status,
        p.BricksHeader("left", "e1", 2, 0.5, 3, 1, 64, id=7),
        result,
        p.CtHeader(matrix, "left", id=7),
        p.Stored(3, id=7),
        p.HeldScan(volume, id=7),
        p.Job(volume, query, id=7),
        p.FindingsHeader(3, found, id=7),
    ]
    assert list(map(type, requests + replies)) == [*get_args(p.ToServer), *get_args(p.ToClient)]
    return {
        direction: {message.__struct_config__.tag: p.encode(message)[0].hex() for message in group}
        for direction, group in (("requests", requests), ("replies", replies))
    }


def manual():
    """Each page's examples, by language."""
    root = Path(sonostream.__file__).parents[2]
    pages = {}
    for page in (root / "README.md", *sorted(root.glob("docs/*.md"))):
        for language, text in re.findall(r"```(python|sh|toml|csv)\n(.*?)```", page.read_text(), re.DOTALL):
            pages.setdefault(page.name, {}).setdefault(language, []).append(text)
    return pages


def main():
    write_phantom(Path("sweep.mha"), PHANTOM)
    expected = {"closed": record("closed", killed=False), "killed": record("killed", killed=True)}
    expected["configuration"] = configuration()
    expected["fetal"] = fetal_model()
    write_json("expected.json", expected)
    write_json("messages.json", messages(expected["fetal"]["answer"]))
    write_json("manual.json", manual())
    bone_model()
    journal()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
