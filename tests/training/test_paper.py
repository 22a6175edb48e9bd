"""The experiments' data has the symmetries that their models assume, and their driver runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from emlpc.pipeline import check
from emlpc.syntax import read_source
from examples.paper import cells, runs, tasks

FOLDER = Path(tasks.__file__).parent
DOCS = FOLDER.parents[1] / "docs"


class Given:
    """Stands in for a generator whose normal draws are known."""

    def __init__(self, *draws):
        self.draws = list(draws)

    def normal(self, size):
        return np.reshape(self.draws.pop(0), size)


def test_the_targets_at_points_that_are_easy_by_hand():
    x = np.array([[3.0, 4, 0, 0, 0], [0, 2, 0, 0, 0]])
    assert tasks.o5(Given(x), 1)["y"] == pytest.approx(np.sin(5) - 4 + 0.8)
    position = np.outer([1.0, 0, 0, 0, 0], [1, 2, 0])
    wanted = np.log(2) * np.array([[4, -2, 0], [-2, 1, 0], [0, 0, 5]])
    np.testing.assert_allclose(tasks.inertia(Given(np.zeros(5), position), 1)["inertia"][0], wanted)


def test_the_amplitude_is_a_polynomial_in_minkowski_products():
    data = tasks.scattering(np.random.default_rng(0), 9)
    g = np.einsum("nau,u,nbu->abn", data["x"], [1, -1, -1, -1], data["x"])
    a, b = g[0, 2] - g[0, 0], g[1, 3] - g[1, 1]
    np.testing.assert_allclose(data["y"], 4 * (g[0, 1] * g[2, 3] - b * g[0, 2] - a * g[1, 3] + 4 * a * b))


def test_the_pendulum_conserves_energy_and_angular_momentum():
    path = tasks.swings(np.random.default_rng(0), 3)
    assert np.ptp(path["q"], axis=1).min() > 0.1
    for quantity in tasks.energy, tasks.angular_momentum:
        assert np.ptp(quantity(**path), axis=1).max() < 1e-7


def test_the_rollout_error_of_a_known_mistake():
    path = {name: x.reshape(3, -1, 6) for name, x in tasks.swings(np.random.default_rng(0), 3).items()}
    assert runs._rollout_errors({name: 3 * x for name, x in path.items()}, path)["error"] == 0.5
    assert (
        runs._rollout_errors({name: np.full_like(x, np.inf) for name, x in path.items()}, path)["error"] == 1
    )


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.emlp")), ids=lambda path: path.stem)
def test_the_models_draw_no_warning(path):
    assert check(read_source(path)) == []


def test_the_driver_runs_a_cell_once_and_it_meets_its_target(tmp_path, capsys):
    driver = pytest.importorskip("examples.paper.__main__")  # it needs matplotlib
    for _ in range(2):
        driver.main(["best", "-o", str(tmp_path), "--only", "*/inertia/*/seed=0"])
    [result] = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert result["error"] < 1e-4
    assert "| inertia | 300 | `Masses` |" in capsys.readouterr().out


@pytest.mark.parametrize("experiment", cells.EXPERIMENTS)
def test_the_manual_gives_the_recorded_results(experiment, tmp_path, capsys):
    driver = pytest.importorskip("examples.paper.__main__")  # it needs matplotlib
    shutil.copy(DOCS / "results" / "results.jsonl", tmp_path)
    driver.main([experiment, "-o", str(tmp_path), "--only"])
    assert capsys.readouterr().out in (DOCS / "results.md").read_text(encoding="utf-8")
