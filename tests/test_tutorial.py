"""The tutorial's commands, in order, and the output that it shows for them."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

from test_docs import examples

from sonostream import Control, SonostreamError, read_config
from sonostream.clients.cli.main import app
from sonostream.stream import connection

from scenes import eventually


def steps():
    """Each command's arguments, and the lines that it is said to print."""
    for block in examples("tutorial.md", "console"):
        for step in block.split("$ sonostream ")[1:]:
            command, *shown = step.splitlines()
            yield shlex.split(command), [line for line in shown if line != "..."]


def without_measures(text):
    return re.sub(r"\d+\.\d+", "#", text)


def runs(words):
    """Whether a command works yet. The stylus takes a moment to reach its landmark."""
    try:
        return not app(words, standalone_mode=False)
    except SonostreamError:
        if words[0] != "check-landmark":
            raise
        return False


def test_the_tutorial_ends_with_a_checked_registration(serving, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        for words, shown in steps():
            if words[0] == "serve":
                server = stack.enter_context(serving(config=read_config(words[2]), record=True))
                monkeypatch.setattr(connection, "DEFAULT_PORT", server.port)
            elif "--hold" in words:
                command = [sys.executable, "-m", "sonostream", *words, "--server", server.address]
                stylus = stack.enter_context(subprocess.Popen(command))
                stack.callback(stylus.kill)
            else:
                eventually(lambda words=words: runs(words))
                printed = without_measures(capsys.readouterr().out).splitlines()
                assert all(without_measures(line) in printed for line in shown), printed
        with Control() as control:
            registrations = control.status().registrations
    assert {name: bone.result.trusted for name, bone in registrations.items()} == {"L3": True, "L4": True, "L5": True}
