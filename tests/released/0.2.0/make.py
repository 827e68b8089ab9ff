"""Makes the files in this folder, from simulated data. It runs only with Sonostream 0.2.0."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import onnx
from msgspec import inspect

import sonostream
from sonostream import Control, Landmark, Pose, Screw, Sender, Volume, read_config, read_volume
from sonostream.clients.fetal.drafts import Draft, Edit, draft_path, write_draft
from sonostream.engine.bone.models import SHIPPED
from sonostream.engine.fetal.model import FetalModel, load_fetal_model
from sonostream.engine.registration.surfaces import Surface, from_mesh
from sonostream.simulators.bone.ct import simulated_ct
from sonostream.simulators.bone.phantom import BonePhantom
from sonostream.simulators.bone.probes import SimulatedProbe
from sonostream.stream import protocol

HERE = Path(__file__).resolve().parent
HEAD = HERE.parent / "0.1.0/head.nii.gz"
COMMAND = [sys.executable, "-m", "sonostream"]
PHANTOM = BonePhantom(probe=SimulatedProbe.linear(40, 32, (80, 100)), frames=90, seed=5)


def run(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def write_json(name, value):
    text = json.dumps(msgspec.to_builtins(value), indent=1, ensure_ascii=False)
    (HERE / name).write_text(text + "\n", encoding="utf-8")


def send_frames(sender, indices):
    for index in indices:
        sender.send(PHANTOM.frame(index)[0])
    sender.flush()


def wait_for_trust(control):
    while True:
        registration = control.status().registration
        if registration.result and registration.result.trusted and registration.current:
            return
        time.sleep(0.2)


def touch(sender, point_mm):
    """Rest a stylus on the point for a second."""
    rng = np.random.default_rng(0)
    for step in range(30):
        pose = np.eye(4)
        pose[:3, 3] = point_mm + rng.normal(0, 0.02, 3)
        sender.send(Pose({"StylusTipToReference": pose}, time_s=4 + step / 30))
        time.sleep(1 / 30)
    sender.flush()


def navigate(control, sender):
    """Register a CT with its picture, lock the result, load a plan, and check a landmark."""
    surface = from_mesh(PHANTOM.mesh)
    step = len(surface.points) // 3000
    control.load_ct(Surface(surface.points[::step], surface.normals[::step]))
    ct = simulated_ct(PHANTOM.mesh)
    coarse = np.ascontiguousarray(ct.voxels[::3, ::3, ::3] // 100 * 100)
    control.load_ct_image(Volume(coarse, ct.voxel_to_reference @ np.diag([3, 3, 3, 1])))
    wait_for_trust(control)
    control.lock_registration()
    scanned_mm = control.surfaces().frames.points_mm()
    nearest = np.linalg.norm(surface.points - np.median(scanned_mm, axis=0), axis=1).argmin()
    point_mm = surface.points[nearest].astype(float)
    control.load_plan([Screw("Vis n° 1", tuple(point_mm), tuple(point_mm - 15 * surface.normals[nearest]))])
    control.load_landmarks([Landmark("Épine", tuple(point_mm))])
    touch(sender, point_mm)
    control.check_landmark()


def operate(address):
    """A case whose recording begins midway. Returns what the server said of it at the end."""
    config = msgspec.structs.replace(PHANTOM.config, spacing_mm=4)
    head = read_volume(HEAD)
    with Control(address) as control:
        with Sender(config, address, "left", "replay") as sender:
            send_frames(sender, range(75))
            control.record()
            send_frames(sender, range(75, 90))
            run("save", HERE / "bone.nrrd", "--server", address)
            navigate(control, sender)
            _, detection = control.detect("head", weeks=17, volume=control.send_volume(head))
        while control.status().case.unsaved_s:
            time.sleep(0.2)
        corrections(head, detection.result.findings["head"])
        return {"status": control.status(), "findings": detection.result}


def killed_case():
    command = [*COMMAND, "serve", "--port", "0", "--save-dir", "cases", "--case", "Étude 2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            said = operate(address=server.stdout.readline().split()[-1])
        finally:
            server.kill()
    with tarfile.open(HERE / "cases.tar.xz", "w:xz") as archive:
        archive.add("cases", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))
    return said


def corrections(head, finding):
    """A user has given an age, confirmed the head, and marked the cerebellum as not visible."""
    edits = (Edit("head", None, finding), Edit("cerebellum", None, None))
    write_draft(draft_path(head), Draft(weeks=17.5, edits=edits))
    (HERE / "corrections").mkdir(exist_ok=True)
    shutil.copyfile(draft_path(head), HERE / "corrections" / draft_path(head).name)


def bone_model():
    shutil.copy(SHIPPED / "bone.onnx", HERE)
    run("bone", HERE.parent / "0.1.0/frame.png", "--pixel-mm", 0.4, "-o", HERE / "frame.map.png")


def rounded(network):
    """The ONNX network with few distinct weights, so that it compresses."""
    model = onnx.load_from_string(network)
    for tensor in model.graph.initializer:
        weights = onnx.numpy_helper.to_array(tensor)
        if weights.size > 5000:
            step = 0.4 * weights.std()
            coarse = (np.round(weights / step) + 0.0) * step
            tensor.CopyFrom(onnx.numpy_helper.from_array(coarse.astype(weights.dtype), tensor.name))
    return model.SerializeToString()


def fetal_model():
    """Saves two of the shipped detectors as a user's model. Returns what it finds in a small head."""
    shipped = load_fetal_model().detectors
    detectors = {
        key: replace(shipped[key], refiner_onnx=rounded(shipped[key].refiner_onnx)) for key in ("head", "cerebellum")
    }
    with (HERE / "fetal.npz").open("wb") as file:
        FetalModel(detectors, "This model is a coarse copy of one that learned from simulation.").save(file)
    return json.loads(run("detect", HEAD, "head", "cerebellum", "--model", HERE / "fetal.npz", "--json"))


def example(kind, within=()):
    """A value of a type that msgspec has inspected. Only a struct within its own kind lacks optional fields."""
    match kind:
        case inspect.StructType():
            wanted = [field for field in kind.fields if field.required or kind.cls not in within]
            fields = {field.encode_name: example(field.type, (*within, kind.cls)) for field in wanted}
            return fields | ({kind.tag_field: kind.tag} if kind.tag else {})
        case inspect.NamedTupleType():
            return [example(field.type, within) for field in kind.fields]
        case inspect.UnionType():
            return example(next(own for own in kind.types if not isinstance(own, inspect.NoneType)), within)
        case inspect.TupleType():
            return [example(own, within) for own in kind.item_types]
        case inspect.ListType() | inspect.VarTupleType():
            return [example(kind.item_type, within)] * (kind.min_length or 1)
        case inspect.DictType():
            return {example(kind.key_type): example(kind.value_type, within)}
        case inspect.LiteralType():
            return kind.values[-1]
        case inspect.IntType():
            return min(max(3, kind.ge or 0), kind.le or 3)
        case inspect.FloatType():
            return min(max(0.75, kind.ge or 0), kind.le or 0.75)
        case inspect.BoolType():
            return True
        case inspect.StrType() | inspect.AnyType():
            return "ProbeToTracker"
    raise TypeError(kind)


def messages():
    """The header of one message of each type."""
    headers = {}
    for side, union in (("requests", protocol.ToServer), ("replies", protocol.ToClient)):
        headers[side] = {}
        for kind in get_args(union):
            fields = example(inspect.type_info(kind))
            if "config" in fields:
                fields["config"] = msgspec.to_builtins(PHANTOM.config)
            headers[side][fields["type"]] = protocol.encode(msgspec.convert(fields, kind))[0].hex()
    return headers


def configuration():
    (HERE / "probe.toml").write_text(
        """fill_holes = true

[transforms]
StylusTipToStylus = [[1, 0, 0, 150], [0, 1, 0, 0.5], [0, 0, 1, -2], [0, 0, 0, 1]]

[[depths]]
depth_mm = 40
face_width_px = 380
tick_px = 100
image_size_px = [640, 480]
clip_px = [10, 5, 600, 460]
fan = { apex_px = [320, -380], radius_px = [400, 850], angles_deg = [-24, 24] }
transforms.ImageToProbe = [[0.1, 0, 0, -32], [0, 0.1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]

[[depths]]
depth_mm = 60
transforms.ImageToProbe = [[0.15, 0, 0, -48], [0, 0.15, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
"""
    )
    return read_config(HERE / "probe.toml")


def manual():
    """Each page's examples, by language."""
    root = Path(sonostream.__file__).parents[2]
    pages = {}
    for page in (root / "README.md", *sorted(root.glob("docs/*.md"))):
        for language, text in re.findall(r"```(python|sh|toml|csv)\n(.*?)```", page.read_text(), re.DOTALL):
            pages.setdefault(page.name, {}).setdefault(language, []).append(text)
    return pages


def main():
    write_json("messages.json", messages())
    write_json("manual.json", manual())
    bone_model()
    write_json("expected.json", {"configuration": configuration(), "fetal": fetal_model(), "case": killed_case()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["HOME"] = scratch
        main()
