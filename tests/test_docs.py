import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer
from onnx import TensorProto, helper
from PIL import Image

from sonostream import Frame, Pipeline, open_sweep, read_config, read_mesh, read_volume, with_poses, write_volume
from sonostream.clients.cli.main import app
from sonostream.simulators.bone.ct import simulated_ct
from sonostream.simulators.fetal.scan import simulate_scan
from sonostream.stream import connection
from sonostream.stream.formats.geometry.transform_files import read_transform

from exports import pose_rows, write_pictures, write_table
from scenes import plate_frame, plate_image

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ["../README.md", *sorted(page.name for page in DOCS.glob("*.md"))]
# These need a scanner, a phantom, a display or minutes, or open ports. Other tests run them.
CALIBRATIONS = ("calibrate-lag", "calibrate-pivot", "calibrate-phantom", "calibrate-probe")
ONLY_PARSED = ("serve", "monitor", "check", "train", *CALIBRATIONS)


# Each released manual's examples, by page and language.
RELEASED = [json.loads(path.read_bytes()) for path in sorted(Path(__file__).parent.glob("released/*/manual.json"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def released_examples(page, language):
    return [text for manual in RELEASED for text in manual.get(Path(page).name, {}).get(language, [])]


def every_example(page, language):
    """Today's examples, then those of released manuals that differ from them."""
    return list(dict.fromkeys(examples(page, language) + released_examples(page, language)))


def test_the_api_examples_run_and_are_short(recording, serving, tmp_path, monkeypatch):
    for path, name in zip(recording, ("sweep.mha", "sweep.toml", "sweep.truth.npz", "sweep.truth.stl"), strict=True):
        shutil.copy(path, tmp_path / name)
    write_volume(tmp_path / "head.nii.gz", simulate_scan(0, 22, shape=None).volume)
    monkeypatch.chdir(tmp_path)
    with serving() as server:
        monkeypatch.setattr(connection, "DEFAULT_PORT", server.port)
        for example in every_example("api.md", "python"):
            assert example.count("\n") < 10
            exec(example, {})
    assert len(read_mesh("bone.stl").faces) > 10_000
    assert np.allclose(read_transform(Path("ct.tfm")), np.eye(4), atol=0.4)
    assert len(open_sweep("copy.igs.nrrd")) == 150


def commands(page):
    """The arguments of each distinct command on a page, today or in a released manual."""
    lines = [shlex.split(line, comments=True) for block in every_example(page, "sh") for line in block.splitlines()]
    distinct = dict.fromkeys(tuple(words[1:]) for words in lines if words[:1] == ["sonostream"])
    return [list(words) for words in distinct]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_examples_of_commands_have_real_options(page):
    for words in commands(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert not command.make_parser(command.context_class(command)).parse_args(words)[1]


def write_network(path):
    """A stand-in for a user's segmentation network, whose answer is the picture itself."""
    shape = [1, 1, 128, 128]
    image, answer = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in ("image", "answer"))
    graph = helper.make_graph([helper.make_node("Identity", ["image"], ["answer"])], "network", [image], [answer])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    Path(path).write_bytes(model.SerializeToString())


def test_the_examples_of_commands_run(recording, phantom, frames, serving, batches_here, tmp_path, monkeypatch):
    (tmp_path / "user/ct").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "user")
    names = ("sweep.mha sweep.igs.mha", "probe.toml", "labels.npz", "femur.stl ct/frames.stl")
    for path, name in ((path, name) for path, own in zip(recording, names, strict=True) for name in own.split()):
        shutil.copy(path, name)
    matrix = " ".join(map(str, np.ravel(phantom.config.transforms["ImageToProbe"])))
    Path("plus-config.xml").write_text(
        f'<PlusConfiguration><CoordinateDefinitions><Transform From="Image" To="Probe" Matrix="{matrix}"/>'
        "</CoordinateDefinitions></PlusConfiguration>"
    )
    write_pictures(Path("frames"), [frame.pixels for frame in frames])
    write_table(Path("poses.csv"), *pose_rows([frame.transforms["ProbeToReference"] for frame in frames], "quaternion"))
    shutil.copytree("frames", "cases/frames")
    for name in ("plane.png", "frame.png"):
        Image.fromarray(frames[0].pixels).save(name)
    write_network("unet.onnx")
    write_volume("ct.nii.gz", simulated_ct(phantom.mesh))
    write_volume("head.nii.gz", simulate_scan(0, 22, shape=None).volume)
    with serving() as server:
        monkeypatch.setattr(connection, "DEFAULT_PORT", server.port)
        for page in sorted(PAGES, key=lambda page: page == "recordings.md"):
            for words in (words for words in commands(page) if words[0] not in ONLY_PARSED):
                expanded = [str(own) for word in words for own in (Path().glob(word) if "*" in word else [word])]
                assert not app(expanded, standalone_mode=False), words
    assert np.allclose(read_transform(Path("ct.tfm")), np.eye(4), atol=0.4)
    assert np.allclose(read_volume("volumes/frames.nrrd").voxels, read_volume("bone.nrrd").voxels)
    assert ',"ok",' in Path("registrations.csv").read_text(encoding="utf-8") and Path("report/report.html").exists()


POSE_TABLES = {examples("recordings.md", "csv")[0], *released_examples("recordings.md", "csv")}


@pytest.mark.parametrize("text", sorted(POSE_TABLES), ids=len)
def test_the_example_table_pairs_by_file(tmp_path, text):
    (tmp_path / "poses.csv").write_text(text)
    sweep = open_sweep(write_pictures(tmp_path / "frames", np.zeros((3, 20, 20), np.uint8)))
    _, first, second = with_poses(sweep, tmp_path / "poses.csv")
    assert [frame.transforms["ProbeToReference"][2, 3] for frame in (first, second)] == [103.2, 103.5]


def test_every_link_between_pages_leads_somewhere():
    for page in (DOCS / name for name in PAGES):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], page


def test_the_example_configurations_are_valid(tmp_path):
    configs = []
    for text in every_example("configuration.md", "toml"):
        (tmp_path / "c.toml").write_text(text, encoding="utf-8")
        configs.append(read_config(tmp_path / "c.toml"))
    fans = [config.probe.fan((0.1, 0.1)) for config in configs if config.probe.geometry == "curvilinear"]
    assert (320, -380) in [fan.apex_px for fan in fans]


def test_the_reference_is_current_and_describes_every_name():
    maker = runpy.run_path(str(DOCS / "make_reference.py"))
    assert not [name for name, thing in maker["documented"]().items() if not thing.__doc__]
    assert (DOCS / "reference.md").read_text(encoding="utf-8") == maker["reference"](), "Run `make docs`."


def test_the_example_cue_rules_out_bone_in_the_skin():
    names = {}
    exec(examples("extending.md", "python")[0], names)
    shallow = Frame(plate_image(depth_mm=3), plate_frame().transforms)
    assert names["pipeline"].process(shallow).map.probability.max() < 0.5
    assert Pipeline(prior=names["not_in_the_skin"]).process(plate_frame()).map.probability.max() > 0.5
