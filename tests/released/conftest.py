import gzip
import json
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def stored():
    """The folder of files that version 0.1.0 wrote."""
    return Path(__file__).parent / "0.1.0"


@pytest.fixture(scope="session")
def expected(stored):
    """What 0.1.0 said of those files."""
    return json.loads((stored / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def unpack(stored, tmp_path):
    """Puts the recording `closed` or `killed` in the folder `cases`, under a name that 0.1.0 gives."""

    def unpack_recording(name):
        path = tmp_path / "cases" / f"20270102-090000-Study_{name}.mcap"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.decompress((stored / f"{name}.mcap.gz").read_bytes()))
        return path

    return unpack_recording


@pytest.fixture
def command(batches_here, tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in the test's folder. Returns its output, parsed if it is JSON."""
    from sonostream.clients.cli.main import app

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        assert not app([str(argument) for argument in arguments], standalone_mode=False)
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run
