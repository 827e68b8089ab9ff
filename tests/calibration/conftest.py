import pytest

from sonostream import SonostreamError
from sonostream.clients.cli.main import app


@pytest.fixture
def quiet_command(tmp_path, monkeypatch):
    """Runs a command in this process, in the test's folder. Any thread may call it."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: app(list(map(str, words)), standalone_mode=False)


@pytest.fixture
def command(quiet_command, capsys):
    """Runs a command in this process. Returns what it printed or, if it is to fail, its error."""

    def run(*words, fails=False):
        capsys.readouterr()
        if fails:
            with pytest.raises(SonostreamError) as refusal:
                quiet_command(*words)
            return str(refusal.value)
        quiet_command(*words)
        return capsys.readouterr().out

    return run
