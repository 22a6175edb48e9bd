"""What commands print: never a control character, and never a traceback when it cannot be written."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from emlpc.cli.main import main

ESCAPES = """
group G(s) on 2 { discrete m = diag([1, -1]) rep R(s) on 1 { m = -1 } }
model M(s = "\x1b[2J\x9b") over G(s) {
  input x: R(s) + V
  output y: R(s) = x |> linear(R(s) + Scalar) |> linear(R(s))
}"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.emlp").write_text(ESCAPES, "utf-8")


@pytest.mark.parametrize(
    "line",
    [
        "explain m.emlp",
        "explain m.emlp --dump typed",
        "explain m.emlp --dump blocks",
        "build m.emlp -o \x1b[2J",
    ],
    ids=range(4),
)
def test_a_control_character_is_printed_as_an_escape(line, capsys):
    assert main(line.split()) == 0
    printed = "".join(capsys.readouterr())
    assert "\\x1b[2J" in printed
    assert "\x1b" not in printed and "\x9b" not in printed


def run(line, stdout):
    command = [sys.executable, "-m", "emlpc", *line.split()]
    source = b"# a comment\n" * 2000
    done = subprocess.run(command, input=source, stdout=stdout, stderr=subprocess.PIPE)
    return done.returncode, done.stderr.decode()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no full device")
@pytest.mark.parametrize("line", ["check m.emlp --json", "fmt -", "--help"])
def test_a_full_disk_is_a_message(line):
    with open("/dev/full", "w") as full:
        status, errors = run(line, full)
    assert status == 1
    assert errors.strip() == "error[E0005]: cannot write to standard output: No space left on device"


def test_a_closed_pipe_ends_the_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        assert run("--version", pipe) == (1, "")
