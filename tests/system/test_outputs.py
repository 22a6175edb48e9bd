"""An output is whole or absent, and the user's files survive, whenever a run dies and whoever else runs."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from emlpc.diagnostics import CompileError
from emlpc.system import folders
from emlpc.system.files import atomic_file
from emlpc.system.folders import write_package

# A build that dies, or waits for a line, at one of four moments: before and after each of its renames.
BUILD = """
import os, pathlib, signal, sys
from emlpc.system.folders import write_package
how, moments = sys.argv[1], iter(range(int(sys.argv[2]), -9, -1))
def moment():
    if next(moments) == 0:
        os.kill(os.getpid(), signal.SIGKILL) if how == "die" else input("waiting\\n")
rename = pathlib.Path.rename
pathlib.Path.rename = lambda *paths: (moment(), rename(*paths), moment())
write_package(pathlib.Path("out"), {"model.py": b"second"})
"""
BEFORE, BETWEEN, AFTER = "0", "1", "3"


@pytest.fixture(autouse=True)
def earlier_build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_package(Path("out"), {"model.py": b"first"})
    Path("out/notes").mkdir()
    Path("out/notes/mine.txt").write_text("mine")


def killed(when):
    assert subprocess.run([sys.executable, "-c", BUILD, "die", when]).returncode == -signal.SIGKILL
    [left] = Path().glob(".emlpc-*")
    return left


def assert_holds(content, *others):
    assert sorted(os.listdir()) == sorted(["out", *others])
    assert Path("out/model.py").read_bytes() == content
    assert Path("out/notes/mine.txt").read_text() == "mine"


def write_file(name):
    with atomic_file(name) as temporary:
        temporary.write_text("text")


@pytest.mark.parametrize("when", [BEFORE, BETWEEN, AFTER])
def test_the_build_after_a_killed_one_keeps_the_users_files(when):
    killed(when)
    assert Path("out").exists() == (when != BETWEEN)
    write_package(Path("out"), {"model.py": b"third"})
    assert_holds(b"third")


@pytest.mark.parametrize("made_again", [False, True])
def test_any_output_beside_it_restores_the_earlier_folder(made_again):
    killed(BETWEEN)
    if made_again:
        Path("out").mkdir()
    write_file("other")
    assert_holds(b"first", "other")


def test_an_earlier_folder_whose_place_is_taken_is_kept_and_named(caplog):
    left = killed(BETWEEN)
    Path("out").mkdir()
    Path("out/new.txt").write_text("new")
    write_file("other")
    assert os.listdir("out") == ["new.txt"]
    assert (left / "old/out/notes/mine.txt").read_text() == "mine"
    assert str(left / "old" / "out") in caplog.text


def test_an_error_between_the_renames_puts_the_folder_back(monkeypatch):
    rename = Path.rename

    def refuse_the_new_one(path, target):
        if path.parent.name == "new":
            raise PermissionError(13, "Permission denied")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", refuse_the_new_one)
    with pytest.raises(CompileError, match="Permission denied"):
        write_package(Path("out"), {"model.py": b"second"})
    assert_holds(b"first")


def test_a_live_build_is_left_alone_even_between_its_renames(monkeypatch):
    monkeypatch.setattr(folders, "_PATIENCE_SECONDS", 0.1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", BUILD, "wait", BETWEEN], **pipes) as live:
        assert live.stdout.readline() == "waiting\n"
        write_file("other")
        write_package(Path("package"), {})
        with pytest.raises(CompileError, match="another run of emlpc is writing `out`"):
            write_package(Path("out"), {"model.py": b"third"})
        live.communicate("\n")
    assert live.returncode == 0
    assert_holds(b"second", "other", "package")


def test_builds_of_one_folder_at_once_take_turns():
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: write_package(Path("out"), {"model.py": b"same"}), range(12)))
    write_file("other")
    assert Path("out/notes/mine.txt").read_text() == "mine"
    assert Path("out/model.py").read_bytes() == b"same"


def test_only_emlpcs_own_stale_folders_are_cleared():
    stale, starting = f".emlpc-{'0' * 16}", f".emlpc-{'1' * 16}"
    for name in stale, starting, ".emlpc-settings":
        Path(name).mkdir()
    for name in stale, ".emlpc-settings":
        os.utime(name, (0, 0))
    write_file("other")
    assert_holds(b"first", "other", starting, ".emlpc-settings")


@pytest.mark.parametrize(("inside", "output"), [("out", "."), ("out/notes", ".."), ("out", "../link")])
def test_a_folder_that_holds_the_working_directory_is_refused(inside, output, tmp_path, monkeypatch):
    Path("link").symlink_to("out")
    monkeypatch.chdir(inside)
    with pytest.raises(CompileError, match="holds the working directory"):
        write_package(Path(output), {"model.py": b"second"})
    monkeypatch.chdir(tmp_path)
    assert_holds(b"first", "link")


def test_outputs_are_prepared_in_an_ordinary_folder():
    """On Windows, a file keeps the access list of the folder that it was made in."""
    with atomic_file("other") as temporary:
        temporary.write_text("text")
        modes = {stat.S_IMODE(folder.stat().st_mode) for folder in temporary.parents[:2]}
    assert modes == {stat.S_IMODE(Path("out/notes").stat().st_mode)}


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("kept", [0o600, 0o444, 0o664])
def test_a_file_that_is_written_again_keeps_its_mode(kept):
    write_file("other")
    os.chmod("other", kept)
    os.utime("other", (0, 0))
    with atomic_file("other") as temporary:
        temporary.write_text("secret")
        assert mode(temporary.parents[1]) == 0o700  # nobody else can read it meanwhile
    assert mode("other") == kept
    assert os.stat("other").st_mtime > 0 and Path("other").read_text() == "secret"


def test_a_package_that_is_built_again_keeps_its_modes():
    os.chmod("out", 0o750)
    os.chmod("out/model.py", 0o600)
    write_package(Path("out"), {"model.py": b"second"})
    assert (mode("out"), mode("out/model.py")) == (0o750, 0o600)
    assert_holds(b"second")


def test_only_an_ordinary_file_is_replaced():
    os.mkfifo("pipe")
    with pytest.raises(CompileError, match="not an ordinary file"):
        write_file("pipe")
    assert Path("pipe").is_fifo()


def test_one_run_can_prepare_two_outputs_at_once():
    with atomic_file("first") as temporary:
        temporary.write_text("text")
        write_file("second")
    assert_holds(b"first", "first", "second")
