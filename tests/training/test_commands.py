import csv
import json
import socket
from pathlib import Path

import numpy as np
import pytest

import emlpc
from emlpc.cli.main import main
from tests.training.runs import run_in
from tests.training.samples import LINE, lines

OSCILLATOR = """
    model Oscillator over O(2) {
      input q: V
      input p: V
      let energy = concat(q, p) |> inner |> linear(Scalar)
      output dq: V = grad(energy, p)
      output dp: V = -grad(energy, q)
    }"""


@pytest.fixture
def emlpc_(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds `m.emlp` and `d.npz`. Returns its stdout, or its stderr."""
    monkeypatch.chdir(tmp_path)
    Path("m.emlp").write_text(LINE)
    np.savez("d.npz", **lines(40))

    def run(line, status=0):
        try:
            found = main(line.split())
        except SystemExit as stopped:
            found = stopped.code
        out, errors = capsys.readouterr()
        assert found == status, errors
        return errors if status else out

    return run


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


def test_train_test_predict_and_go_on_from_the_checkpoint(emlpc_):
    np.savetxt("d.csv", np.column_stack([*lines(40).values()]), delimiter=";", header="mass;x_0;x_1;size;u;v")
    found = json.loads(
        emlpc_("train m.emlp d.csv -o c --columns y=u,v --test d.csv --epochs 300 --lr 0.02 --json")
    )
    emlpc_("predict c d.npz -o out/y.npz")
    emlpc_("predict c d.csv -o y.csv --columns y=u,v")
    with np.load("out/y.npz") as out:
        errors = out["y"] - lines(40)["y"]
        mse, mae = np.mean(errors**2), np.mean(abs(errors))
        assert found["test"]["y"] == pytest.approx({"mse": mse, "mae": mae, "rmse": mse**0.5})
        header, *rows = rows_of("y.csv")
        assert header == ["size", "u", "v"]
        np.testing.assert_array_equal(np.array(rows, float), np.hstack([out["size"], out["y"]]))
    assert max(found["test"][name]["mae"] for name in ("size", "y")) < 0.01

    again = json.loads(emlpc_("train c d.npz -o c --test d.npz --epochs 1 --lr 1e-9 --json"))
    assert again["test"]["size"]["mae"] == pytest.approx(found["test"]["size"]["mae"], abs=1e-5)


def test_classification_reports_accuracy_and_draws_its_curve(emlpc_):
    pytest.importorskip("matplotlib")
    Path("m.emlp").write_text(
        "model M over O(2) { input x: V output label: 3*Scalar = linear(norm(x), 3*Scalar) }"
    )
    x = np.random.default_rng(0).normal(size=(300, 2))
    np.savez("d.npz", x=x, label=np.digitize(np.linalg.norm(x, axis=1), [1, 2]))
    out = emlpc_(
        "train m.emlp d.npz -o c --test d.npz --loss label=cross_entropy --lr 0.2 --epochs 200 --plot l.png"
    )
    accuracy = np.mean(
        emlpc.predict(*emlpc.load("c"), "d.npz")["label"].argmax(1) == np.load("d.npz")["label"]
    )
    assert accuracy > 0.95
    assert f"label: test accuracy {accuracy:.4g}" in out
    assert Path("l.png").read_bytes().startswith(b"\x89PNG")


def test_a_hamiltonian_learned_through_the_solver_rolls_out(emlpc_):
    def swings(times):  # of a mass 100 on a spring 400
        q, v = 50 * np.random.default_rng(0).normal(size=(2, 30, 1, 2))
        angle = 2 * 0.25 * np.arange(times)[:, None]
        return {
            "q": q * np.cos(angle) + v * np.sin(angle),
            "p": 200 * (v * np.cos(angle) - q * np.sin(angle)),
        }

    Path("m.emlp").write_text(OSCILLATOR)
    np.savez("d.npz", **swings(3))
    np.savez("start.npz", **{name: path[:, 0] for name, path in swings(1).items()})
    emlpc_("train m.emlp d.npz -o c --ode 0.25 --epochs 400 --lr 0.05")
    assert run_in("c").settings.init == 0.5
    emlpc_("predict c start.npz -o path.csv --steps 40")
    header, *rows = rows_of("path.csv")
    table = np.array(rows, float).reshape(30, 41, 6)
    assert header == ["trajectory", "time", "q_0", "q_1", "p_0", "p_1"]
    assert table[7, 40, :2].tolist() == [7, 10.0]
    np.testing.assert_allclose(table[..., 2:4], swings(41)["q"], atol=0.5)

    rates = emlpc.predict(*emlpc.load("c"), "start.npz")
    np.testing.assert_allclose(rates["dp"], -400 * swings(1)["q"][:, 0], atol=50)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("train m.emlp d.npz -o c --test absent.npz", 1, "cannot read `absent.npz`"),
        ("train m.emlp d.npz -o d.npz", 1, "exists, and is not a checkpoint"),
        ("train m.emlp d.npz -o d.npz/c", 1, "cannot write"),
        ("train m.emlp d.npz -o c --lr -1", 2, "--lr must be a positive number"),
        ("train m.emlp d.npz -o c --weight y=much", 2, "--weight must be a number"),
        ("train m.emlp d.npz -o c --loss y=hinge", 2, "--loss must be one of mse"),
        ("train m.emlp d.npz -o c --plot curve.txt", 2, "--plot must end in"),
        ("train m.emlp d.npz -o c --hosts 2", 2, "go together"),
        ("train m.emlp d.npz -o c --hosts 2 --host 2 --coordinator 127.0.0.1:1", 2, "--host from 0"),
        ("predict m.emlp d.npz -o y.npz", 1, "holds no weights"),
        ("predict d.npz d.npz -o y.npz", 1, "is not a checkpoint"),
        ("predict c d.npz -o d.npz", 2, "would replace DATA"),
        ("predict c d.npz -o y.json", 2, "must end in .npz or .csv"),
    ],
)
def test_mistakes_are_found_before_any_work(emlpc_, line, status, message):
    assert message in emlpc_(line, status)
    assert sorted(path.name for path in Path().iterdir()) == ["d.npz", "m.emlp"]


def test_a_coordinator_port_that_is_taken(emlpc_):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = f"--hosts 2 --host 0 --coordinator 127.0.0.1:{taken.getsockname()[1]}"
        assert "host 0 cannot listen" in emlpc_(f"train m.emlp d.npz -o c {flags}", 1)
