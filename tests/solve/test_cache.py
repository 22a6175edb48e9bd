"""The disk cache changes how long a solve takes, and nothing else."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from emlpc import basis
from emlpc.algebra.memo import forget
from emlpc.solve import cache
from emlpc.solve.nullspace import svd

EAGER = """
import os, signal, sys
import numpy as np
from emlpc import basis
from emlpc.solve import cache
cache.SLOW, cache.BYTES_PER_SECOND = 0, np.inf
"""


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    """Store every result, however quick."""
    monkeypatch.setattr(cache, "SLOW", 0)
    monkeypatch.setattr(cache, "BYTES_PER_SECOND", np.inf)


@pytest.fixture
def solves(monkeypatch):
    """Grows by one for each SVD that is really computed."""
    calls, solved = [], svd.solved
    monkeypatch.setattr(svd, "solved", lambda *arguments: calls.append(1) or solved(*arguments))
    return calls


def afresh(group="SE(2)", rep="T(2,2)", source="", solver="svd"):
    forget()
    return basis(group, rep, source, solver=solver).dense()


def stored(folder):
    return sorted(path for path in (folder / "solves").iterdir() if path.is_file())


def test_a_stored_solve_is_not_repeated(solves):
    assert np.array_equal(afresh(), afresh())
    assert len(solves) == 1


@pytest.mark.parametrize(
    ("group", "rep", "solver"),
    [
        ("SU(3)", "T(2,2)", "auto"),
        ("Cube", "V**3", "auto"),
        ("E(2)", "T(3,3)", "auto"),
        ("O(3)", "V**4", "krylov"),
    ],
)
def test_every_solver_reads_back_the_same_bits(group, rep, solver, cache_folder):
    first = afresh(group, rep, solver=solver)
    entries = {path: path.stat().st_ino for path in stored(cache_folder)}
    assert entries
    assert np.array_equal(afresh(group, rep, solver=solver), first)
    assert {path: path.stat().st_ino for path in stored(cache_folder)} == entries


def test_quick_solves_are_not_stored(monkeypatch, cache_folder):
    monkeypatch.setattr(cache, "SLOW", 1000)
    afresh()
    assert not list(cache_folder.glob("solves/*"))


def test_the_key_is_the_content_and_not_the_name(solves):
    def dimension(name, body):
        return afresh(name, "V**2", f"group {name} on 2 {{ {body} }}").shape[1]

    assert dimension("G", "lie diag([1, -1])") == dimension("H", "lie other = diag([1, -1])") == 2
    assert len(solves) == 1
    assert dimension("G", "lie diag([1, 2])") == 0
    assert dimension("G", "discrete diag([1, -1])") == 2
    assert dimension("G", "discrete diag([1, -1])  tolerance 1e-6") == 2
    assert len(solves) == 4


def test_another_version_of_the_solver_has_its_own_entries(solves, monkeypatch):
    afresh()
    monkeypatch.setattr(cache, "_version", lambda: b"later")
    afresh()
    assert len(solves) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, other: b"",
        lambda data, other: data[: len(data) // 2],
        lambda data, other: data[:500] + bytes([data[500] ^ 1]) + data[501:],
        lambda data, other: data + b"\n",
        lambda data, other: other,
    ],
    ids=["empty", "truncated", "one bit", "appended", "another solve's"],
)
def test_a_damaged_entry_is_solved_again_and_replaced(damage, solves, cache_folder):
    expected = afresh()
    [path] = stored(cache_folder)
    afresh(rep="T(1,1)")
    [other] = set(stored(cache_folder)) - {path}
    path.write_bytes(damage(path.read_bytes(), other.read_bytes()))
    assert np.array_equal(afresh(), expected)
    assert np.array_equal(afresh(), expected)
    assert len(solves) == 3


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, monkeypatch, cache_folder, capsys):
    expected = afresh()
    [path] = stored(cache_folder)
    path.unlink()
    (path / "in the way").mkdir(parents=True)
    assert np.array_equal(afresh(), expected)
    (tmp_path / "file").touch()
    monkeypatch.setenv("EMLPC_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert np.array_equal(afresh(), expected)
    assert capsys.readouterr() == ("", "")


def test_the_oldest_entries_make_room(monkeypatch, cache_folder):
    afresh()
    [entry] = stored(cache_folder)
    monkeypatch.setattr(cache.SOLVES, "capacity", 10**6)
    monkeypatch.setattr(cache.SOLVES, "_until_trim", 0)
    for age in (1, 2):
        (old := entry.with_name(f"old{age}")).write_bytes(bytes(600_000))
        os.utime(old, (0, 100 - age))
    afresh(rep="T(1,1)")
    assert [path.name for path in stored(cache_folder) if "old" in path.name] == ["old1"]
    assert len(stored(cache_folder)) == 3


def test_a_kill_while_writing_leaves_no_entry(solves, cache_folder):
    dying = "os.fsync = lambda file: (os.ftruncate(file, 100), os.kill(os.getpid(), signal.SIGKILL))"
    script = f"{EAGER}{dying}\nbasis('SE(2)', 'T(2,2)', solver='svd')"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert [path.stat().st_size for path in cache_folder.glob("solves/.*/new/*")] == [100]
    assert stored(cache_folder) == []
    assert np.array_equal(afresh(), afresh())
    assert len(solves) == 1


def test_processes_that_read_write_and_delete_at_once_agree(tmp_path, cache_folder):
    script = f"""{EAGER}
from pathlib import Path
from emlpc.algebra.memo import forget
basis("Trivial(1)", "V")
print(flush=True), input()
found = []
for round in range(15):
    forget()
    found.append(basis("SO(3)", "V**6").dense())
    for path in sorted(Path(os.environ["EMLPC_CACHE_DIR"]).glob("solves/[0-9a-f]*"))[round % 2 :: 2]:
        path.unlink(missing_ok=True)
np.save(sys.argv[1], found)
"""
    results = [tmp_path / f"{k}.npy" for k in range(3)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    processes = [subprocess.Popen([sys.executable, "-c", script, path], **pipes) for path in results]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    for process in processes:
        process.communicate()
        assert process.returncode == 0
    expected = afresh("SO(3)", "V**6", solver="auto")
    assert all((np.load(path) == expected).all() for path in results)
