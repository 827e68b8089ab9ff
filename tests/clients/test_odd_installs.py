"""Terminals, encodings and folders that are not the developer's."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sonostream.clients.descriptions import printable

from scenes import plate_image

HOSTILE = "a\x1b[2J\x07\r\x9b\u202eb\nc"


def run(folder, *arguments, **variables):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, timeout=280)
    assert b"Traceback" not in done.stderr
    return done


@given(st.text())
def test_printable_text_has_no_control_character_and_is_otherwise_unchanged(text):
    assert not any(ord(character) < 32 or 127 <= ord(character) < 160 for character in printable(text))
    if text.isprintable():
        assert printable(text) == text


@pytest.mark.parametrize(
    "arguments",
    [
        ("bone", "plate.png", "--pixel-mm", "0.2", "-o", f"{HOSTILE}.png"),
        ("info", f"{HOSTILE}.mha"),
        ("bone", "plate.png", f"{HOSTILE}.png", "--pixel-mm", "0.2", "-o", "out", "--jobs", "1"),
        ("info", "plate.png", HOSTILE),
    ],
    ids=["result", "error", "batch", "usage"],
)
def test_control_characters_in_a_name_are_never_printed_raw(tmp_path, arguments):
    Image.fromarray(plate_image()).save(tmp_path / "plate.png")
    done = run(tmp_path, "-m", "sonostream", *arguments, PYTHONIOENCODING="utf-8")
    printed = (done.stdout + done.stderr).decode()
    assert r"a\x1b[2J" in printed
    assert not set(printed) & set("\x1b\x07\r\x9b\u202e")
    assert "b\nc" not in printed


def test_the_log_is_protected_too(tmp_path):
    script = (
        "import logging; from sonostream.clients.cli import terminal; terminal.protect_streams(); "
        "logging.warning('Probe %s', 'a\\x1b[2Jb')"
    )
    assert run(tmp_path, "-c", script).stderr.strip().endswith(rb"Probe a\x1b[2Jb")


def test_output_redirected_in_code_page_1252_survives_any_name(tmp_path):
    Image.fromarray(plate_image()).save(tmp_path / "Łukasz é.png")
    command = ("-m", "sonostream", "bone", "Łukasz é.png", "--pixel-mm", "0.2")
    done = run(tmp_path, *command, "-o", "Łukasz é map.png", PYTHONIOENCODING="cp1252")
    assert done.returncode == 0
    assert r"\u0141ukasz é map.png" in done.stdout.decode("cp1252")
    done = run(tmp_path, *command, "-o", "Łukasz", "--json", PYTHONIOENCODING="cp1252")
    assert json.loads(done.stdout)["csv"] == str(tmp_path / "Łukasz/results.csv")


def test_kernels_run_where_no_cache_folder_can_be_written(tmp_path):
    """A file stands where each folder would be made, which stops even the administrator."""
    (tmp_path / "kernels.py").write_text(
        "from sonostream.engine.jit import kernel\n"
        "@kernel\ndef double(x): return 2 * x\n"
        "@kernel\ndef triple(x): return 3 * x\n"
        "print(double(triple(7)))\n"
    )
    (tmp_path / "__pycache__").touch()
    blocked = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "__pycache__"))
    done = run(tmp_path, "kernels.py", **blocked)
    assert done.stdout.strip() == b"42"
    assert done.stderr.count(b"set NUMBA_CACHE_DIR") == 1

    done = run(tmp_path, "kernels.py", **blocked | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")})
    assert not done.stderr
    assert len(list(tmp_path.glob("cache/*/*.nbc"))) == 2
