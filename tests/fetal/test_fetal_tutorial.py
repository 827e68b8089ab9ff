"""The fetal tutorial's commands, in order, and the output that it shows for them."""

import re
import shlex
from pathlib import Path

import pytest
from test_docs import examples

from sonostream.clients.cli.main import app

PAGE = "tutorial-fetal.md"
NUMBER = r"[-+]?\d+(?:\.\d+)?"


def sizes_mm(line):
    return [float(size) for size in re.findall(r"([\d.]+) ± [\d.]+ mm", line)]


def test_the_fetal_tutorial_prints_what_it_shows(tmp_path, monkeypatch, capsys, batches_here):
    monkeypatch.chdir(tmp_path)
    (table,) = examples(PAGE, "csv")
    Path("scans.csv").write_text(table)
    for block in examples(PAGE, "console"):
        for step in block.split("$ sonostream ")[1:]:
            command, *shown = step.splitlines()
            assert not app(shlex.split(command), standalone_mode=False)
            output = capsys.readouterr().out.replace(str(tmp_path), "...").replace("\\", "/")
            printed = {re.sub(NUMBER, "#", line): line for line in output.splitlines()}
            for line in set(shown) - {"..."}:
                assert re.sub(NUMBER, "#", line) in printed, output
                assert sizes_mm(printed[re.sub(NUMBER, "#", line)]) == pytest.approx(sizes_mm(line), rel=0.04, abs=1)
    assert Path("reports/second/report.html").exists()
