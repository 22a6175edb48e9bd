"""`emlpc basis`, its pictures and its progress bar."""

import io
import json
import subprocess
import sys
import time

import numpy as np
import pytest

from emlpc import basis
from emlpc.algebra.memo import forget
from emlpc.cli import solve_bar
from emlpc.cli.main import main
from emlpc.solve.progress import listening, report


def test_json_and_the_saved_basis(tmp_path, capsys):
    assert main(["basis", "SO(3)", "V**4", "--json", "-o", str(tmp_path / "Q.npy")]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed.pop("residual") < 1e-13
    assert printed == {"size": 81, "dimension": 3, "solver": "irreducibles"}
    assert np.array_equal(np.load(tmp_path / "Q.npy"), basis("SO(3)", "V**4").dense())


def test_declarations_parameters_and_the_solver(tmp_path, capsys):
    (tmp_path / "spins.emlp").write_text("group Spin = SU(2)\nrep Pair = V**2")
    flags = ["--with", str(tmp_path / "spins.emlp"), "-D", "k=3", "--solver", "krylov"]
    assert main(["basis", "Spin", "Pair**k", *flags]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert (lines["size"], lines["dimension"], lines["solver"]) == ("64", "5 (complex)", "krylov")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["SO(3", "V"], "E0002"),
        (["SO(3)", "W"], "E0101"),
        (["V", "V"], "error["),
        (["SO(3)", "V", "--with", "missing.emlp"], "missing.emlp"),
        (["SO(3)", "V**12"], "--max-dense-bytes"),
        (["SO(3)", "10**30*V"], "--max-dense-bytes"),
        (["SO(3)", "V**6", "--max-dense-bytes", "50000"], "the limit is 50,000"),
    ],
)
def test_a_fault_leaves_the_old_output(arguments, words, tmp_path, capsys):
    (output := tmp_path / "Q.npy").write_text("old")
    assert main(["basis", *arguments, "-o", str(output)]) == 1
    printed = capsys.readouterr()
    assert printed.out == ""
    assert words in printed.err
    assert output.read_text() == "old"


@pytest.mark.parametrize("flags", [["-o", "Q.txt"], ["--plot", "P.bmp"], ["--solver", "qr"]])
def test_wrong_calls(flags):
    with pytest.raises(SystemExit, match="2"):
        main(["basis", "SO(3)", "V", *flags])


def test_small_solves_import_neither_scipy_nor_jax():
    script = """
import sys
from emlpc.cli.main import main
for group, rep in [("Lorentz", "T(3,3)"), ("S(6)", "V**5"), ("Z(64)", "V**2"), ("SE(3)", "T(2,2)")]:
    assert main(["basis", group, rep]) == 0
assert not {"scipy", "jax", "matplotlib", "rich"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.fixture
def plots():
    pytest.importorskip("matplotlib")
    from emlpc.cli import basis_plot

    return basis_plot


def test_shared_weights_are_circulant_for_shifts(plots):
    labels, negative = plots.sharing(basis("Z(6)", "V >> V"))
    assert np.array_equal(labels.reshape(6, 6), (np.arange(6) - np.arange(6)[:, None]) % 6)
    assert not negative.any()


def test_the_cross_product_has_one_weight_with_signs(plots):
    labels, negative = plots.sharing(basis("SO(3)", "V**2 >> V"))
    cross = np.cross(np.eye(3)[:, None], np.eye(3)).ravel()
    assert np.array_equal((labels == 0) * np.where(negative, -1, 1), cross)


def test_a_graph_layer_has_fifteen_panels(plots):
    figure = plots.draw(basis("S(5)", "V**2 >> V**2"), None, "")
    assert sum(axes.get_visible() for axes in figure.subfigs[1].axes) == 15


def test_a_filter_bank_holds_the_turns_of_one_filter(plots):
    found = basis("p4(5)", "V >> V*Orientation")
    sides = basis("p4(5)", "V").rep, basis("p4(5)", "V*Orientation").rep
    filters = [axes.images[0].get_array() for axes in plots.draw(found, sides, "").subfigs[1].axes]
    assert len(filters) == 4
    assert len(np.unique(filters[0].reshape(25, 3), axis=0)) == 25
    assert all(np.array_equal(np.rot90(filters[0], k), filters[k]) for k in range(4))


@pytest.mark.parametrize(
    ("group", "rep", "name", "start"),
    [
        ("U(2)", "(V >> V + conj(V))  # $x^$", "P.png", b"\x89PNG"),
        ("SO(3)", "0*V", "P.svg", b"<?xml"),
        ("SO(3)", "V", "P.pdf", b"%PDF"),
    ],
)
def test_pictures_are_written(group, rep, name, start, plots, tmp_path):
    assert main(["basis", group, rep, "--plot", str(tmp_path / name)]) == 0
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("group", "solver"), [("SO(3)", "auto"), ("Cube", "auto"), ("SE(2)", "svd"), ("SE(2)", "krylov")]
)
def test_every_solver_reports_progress(group, solver):
    forget()
    fractions = []
    with listening(lambda stage, fraction: fractions.append(fraction)):
        basis(group, "T(2,2)", solver=solver)
    assert fractions
    assert 0 <= min(fractions) <= max(fractions) <= 1


def test_the_bar_shows_on_a_terminal_once_a_solve_is_long(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(solve_bar, "PATIENCE", 1000)
    with solve_bar.solve_bar():
        report("joining orbits", 0.5)
    assert terminal.getvalue() == ""

    monkeypatch.setattr(solve_bar, "PATIENCE", 0.001)
    deadline = time.monotonic() + 60
    with solve_bar.solve_bar():
        report("joining orbits", 0.5)
        while "50%" not in terminal.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert "joining orbits" in terminal.getvalue()
    assert "50%" in terminal.getvalue()
