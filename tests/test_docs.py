import re
import shutil
from pathlib import Path

import numpy as np

from sonostream import open_sweep, read_config, read_mesh, write_volume
from sonostream.simulators.fetal.scan import simulate_scan
from sonostream.stream import connection
from sonostream.stream.formats.transform_files import read_transform

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_api_examples_run_and_are_short(recording, serving, tmp_path, monkeypatch):
    for path, name in zip(recording, ("sweep.mha", "sweep.toml", "sweep.truth.npz", "sweep.truth.stl"), strict=True):
        shutil.copy(path, tmp_path / name)
    write_volume(tmp_path / "head.nii.gz", simulate_scan(0, 22, shape=None).volume)
    monkeypatch.chdir(tmp_path)
    with serving() as server:
        monkeypatch.setattr(connection, "DEFAULT_PORT", server.port)
        for example in examples("api.md", "python"):
            assert example.count("\n") < 10
            exec(example, {})
    assert len(read_mesh("bone.stl").faces) > 10_000
    assert np.allclose(read_transform(Path("ct.tfm")), np.eye(4), atol=0.4)
    assert len(open_sweep("copy.igs.nrrd")) == 150


def test_the_example_configuration_is_valid(tmp_path):
    (tmp_path / "c.toml").write_text(examples("configuration.md", "toml")[0])
    assert read_config(tmp_path / "c.toml").probe.fan((0.1, 0.1)).apex_px == (320, -380)
