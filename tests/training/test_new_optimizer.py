"""An optimiser is one file, which both engines compile, and whose state a checkpoint keeps."""

import sys

import numpy as np
import pytest

import emlpc
from emlpc.training import optimizers
from emlpc.training.update import learning_rates
from tests.training.runs import run_in
from tests.training.samples import compiled

# Adagrad with one sum for each output copy, so its state has another shape than the weight.
COLUMNS = """
import numpy as np

from emlpc.ir import build
from emlpc.training.optimizers import LATEST, Optimizer


def start(weights):
    return {"sums": {name: np.ones((1, 1, x.shape[2])) for name, x in weights.items()}}


def update(gradient, state, now, layouts):
    sums, moves = layouts["sums"].split(state["sums"].tensor), {}
    for name, x in layouts[LATEST].split(gradient.tensor).items():
        squares = build.reduce(build.multiply(x, x), [0, 1])
        sums[name] = build.add(sums[name], build.reshape(squares, sums[name].shape))
        moves[name] = (build.Formula(x) * build.Formula(sums[name]) ** -0.5).tensor
    move = build.Formula(layouts[LATEST].joined(moves))
    return {LATEST: state[LATEST] - now["rate"] * move, "sums": build.Formula(layouts["sums"].joined(sums))}


OPTIMIZER = Optimizer(start, update, clip=None)
"""
MAP = "model Map over O(2) { input x: 3*V output y: 2*V = linear(x, 2*V) }"


@pytest.mark.parametrize("engine", ["native", "jax"])
def test_a_new_file_is_a_new_optimiser(engine, tmp_path, monkeypatch):
    (tmp_path / "columns.py").write_text(COLUMNS)
    monkeypatch.setattr(optimizers, "__path__", [*optimizers.__path__, str(tmp_path)])
    monkeypatch.delitem(sys.modules, f"{optimizers.__name__}.columns", raising=False)
    rng = np.random.default_rng(0)
    x, y, w = rng.normal(size=(8, 3, 2)), rng.normal(size=(8, 2, 2)), rng.normal(size=(3, 1, 2))
    [name] = compiled(MAP).network.graph.weights

    def interrupt(report):
        if report.step == 4:
            raise KeyboardInterrupt

    arguments, path = (compiled(MAP), {"x": x, "y": y}), tmp_path / "m"
    options = {"epochs": 10, "lr": 0.3, "validation": 0, "dtype": "float64", "engine": engine}
    with pytest.raises(KeyboardInterrupt):
        emlpc.fit(
            *arguments, params={name: w}, optimizer="columns", checkpoint=path, callback=interrupt, **options
        )
    with pytest.raises(emlpc.CompileError, match="has optimizer = columns, not adam"):
        emlpc.fit(*arguments, checkpoint=path, resume=True, optimizer="adam")
    _, found = emlpc.fit(*arguments, checkpoint=path, resume=True)

    sums = np.ones(2)
    for rate in learning_rates(np.arange(10), 10, 0.3):
        gradient = 2 * np.einsum("ria,roa->io", x, np.einsum("ria,io->roa", x, w[:, 0]) - y) / y.size
        sums += (gradient**2).sum(0)
        w = w - rate * (gradient / np.sqrt(sums))[:, None]
    np.testing.assert_allclose(found[name], w, rtol=1e-12)
    np.testing.assert_allclose(run_in(path).state["sums"][name].ravel(), sums, rtol=1e-12)
