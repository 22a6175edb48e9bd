"""Running one cell: make its data, train with `emlpc.fit`, and measure on the test data."""

from functools import cache
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np

import emlpc
from examples.paper import tasks
from examples.paper.cells import Cell
from examples.paper.tasks import Arrays

_VALIDATION, _TEST = 1000, 5000  # rows of a regression task
_SWINGS = 100, 500  # chunks to validate on, and trajectories to test on
_MOLECULES = 50  # of the training file, held out for validation
_ERROR_FLOOR = 1e-5


def run(cell: Cell, ethanol: Path | None = None) -> dict[str, Any]:
    """`error` is the test error that the tables give. The seed draws the data too."""
    file = "ethanol" if cell.task == "ethanol" else cell.experiment.replace("tuned", "regression")
    source, settings = Path(__file__).with_name(f"{file}.emlp"), {"optimizer": "adam", **cell.settings}
    start = process_time()
    model = emlpc.compile(source, model=cell.model, **cell.parameters)
    seconds = process_time() - start
    training, validation, test = _molecules(cell, ethanol) if cell.task == "ethanol" else _drawn(cell)
    reports: list[Any] = []
    start = process_time()
    model, params = emlpc.fit(
        model, training, validation=validation, seed=cell.seed, callback=reports.append, **settings
    )
    seconds += process_time() - start
    found = emlpc.predict(model, params, test)
    wanted = {name: test[name].reshape(values.shape) for name, values in found.items()}
    measure = {"pendulum": _rollout_errors, "ethanol": _force_errors}.get(cell.task, _squared_error)
    return {"steps": reports[-1].step, "cpu_seconds": round(seconds, 1), **measure(found, wanted)}


def _drawn(cell: Cell) -> tuple[Arrays, Arrays, Arrays]:
    draw = tasks.TASKS[cell.task]
    training, validation, test = (np.random.default_rng([cell.seed, part]) for part in range(3))
    if cell.task == "pendulum":
        return draw(training, cell.rows), draw(validation, _SWINGS[0]), _test_swings(cell.seed)
    return draw(training, cell.rows), draw(validation, _VALIDATION), draw(test, _TEST)


@cache
def _test_swings(seed: int) -> Arrays:
    return tasks.swings(np.random.default_rng([seed, 2]), _SWINGS[1])


def _molecules(cell: Cell, folder: Path | None) -> tuple[Arrays, Arrays, Arrays]:
    assert folder
    with np.load(folder / "ethanol_train.npz") as known, np.load(folder / "ethanol_test.npz") as test:
        training = {name: values[: cell.rows] for name, values in known.items()}
        return training, {name: values[-_MOLECULES:] for name, values in known.items()}, dict(test)


def _rounded(values: Any) -> Any:
    return [*map(_rounded, values)] if np.ndim(values) else float(f"{values:.4g}")


def _squared_error(found: Arrays, wanted: Arrays) -> dict[str, Any]:
    [name] = found
    return {"error": _rounded(np.mean((found[name] - wanted[name]) ** 2))}


def _force_errors(found: Arrays, wanted: Arrays) -> dict[str, Any]:
    """Mean absolute errors, in meV/Å and meV."""
    errors = {name: _rounded(1000 * np.mean(np.abs(found[name] - wanted[name]))) for name in found}
    return {"error": errors["force"], "energy_error": errors["energy"]}


def _rollout_errors(found: Arrays, wanted: Arrays) -> dict[str, Any]:
    """‖a − b‖ / (‖a‖ + ‖b‖), as a geometric mean. A rollout that blows up has the greatest error, 1.

    A drift is the median, over rollouts, of the largest change in a quantity that the pendulum conserves.
    """
    a, b = (np.concatenate([states["q"], states["p"]], -1) for states in (found, wanted))
    q, p = (found[name].reshape(*a.shape[:2], 2, 3) for name in "qp")
    with np.errstate(invalid="ignore"):
        lengths = np.linalg.norm([a - b, a, b], axis=-1)
        logs = np.log(np.nan_to_num(lengths[0] / (lengths[1] + lengths[2]), nan=1.0).clip(_ERROR_FLOOR))
        conserved = {"energy_drift": tasks.energy(q, p), "momentum_drift": tasks.angular_momentum(q, p)}
        drifts = {name: np.abs(values - values[:, :1]).max(1) for name, values in conserved.items()}
    return {
        "error": _rounded(np.exp(logs.mean())),
        **{name: _rounded(np.median(np.nan_to_num(drift, nan=np.inf))) for name, drift in drifts.items()},
        "by_time": _rounded(np.exp(logs.mean(0))[4::5]),
    }
